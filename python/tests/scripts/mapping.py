"""Small jobs that probe how PyTorch maps calls to NCCL's communicators and streams. Most come in pairs that differ in one line.

usage: torchrun --nproc-per-node RANKS mapping.py NAME
"""

import os
import sys

import torch
import torch.distributed as dist

CASES = {}


def case(verdict, ranks=2, eager=False):
    def register(function):
        CASES[function.__name__] = {"verdict": verdict, "ranks": ranks, "eager": eager, "run": function}
        return function

    return register


def small():
    return torch.ones(4, device="cuda")


def connect(*groups):
    """Makes every communicator and channel, and loads the kernels, since each of those blocks the host."""
    x, rank = small(), dist.get_rank()
    for group in groups:
        dist.all_reduce(small(), group=group)
        dist.barrier(group)
        for sender in (0, 1):
            (dist.send if rank == sender else dist.recv)(x, 1 - rank, group)
    x[0].item()
    torch.cuda.synchronize()


def connected_groups():
    groups = dist.new_group(), dist.new_group()
    connect(*groups)
    return groups


@case("unsafe", ranks=3)
def ring_that_receives_first(rank):
    works = [dist.irecv(small(), (rank - 1) % 3), dist.isend(small(), (rank + 1) % 3)]
    [work.wait() for work in works]


@case("safe", ranks=4)
def ring_by_parity(rank):
    calls = [(dist.send, (rank + 1) % 4), (dist.recv, (rank - 1) % 4)]
    for call, peer in calls if rank % 2 else calls[::-1]:
        call(small(), peer)


def exchange(rank, inward, outward):
    x, y = small(), small()
    [work.wait() for work in (dist.irecv(x, 1 - rank, inward), dist.isend(y, 1 - rank, outward))]


@case("unsafe")
def exchange_on_one_pair(rank):
    connect(None)
    exchange(rank, None, None)


@case("safe")
def exchange_on_two_groups(rank):
    groups = connected_groups()
    exchange(rank, groups[rank], groups[1 - rank])


def batched(call, tensor, peer):
    return dist.batch_isend_irecv([dist.P2POp(call, tensor, peer)])[0]


def receive_before_collective(rank, post):
    x, y = small(), small()
    post(dist.isend if rank == 0 else dist.irecv, x, 1 - rank).wait()
    connect(None)
    work = rank == 1 and post(dist.irecv, x, 0)
    dist.all_reduce(y)
    (work or post(dist.isend, x, 1)).wait()


@case("safe")
def plain_receive_has_its_own_communicator(rank):
    receive_before_collective(rank, lambda call, *args: call(*args))


@case("unsafe", eager=True)
def eager_receive_shares_the_communicator(rank):
    receive_before_collective(rank, lambda call, *args: call(*args))


@case("unsafe")
def batched_receive_shares_the_communicator(rank):
    receive_before_collective(rank, batched)


def batch_meets_plain(rank):
    connect(None)
    (batched(dist.isend, small(), 1) if rank == 0 else dist.irecv(small(), 0)).wait()


case("unsafe")(batch_meets_plain)


@case("safe", eager=True)
def eager_batch_meets_plain(rank):
    batch_meets_plain(rank)


def opposite_orders(rank, groups, async_op, streams=(None, None)):
    works, tensors = [], [small(), small()]
    torch.cuda.synchronize()
    for index in (rank, 1 - rank):
        with torch.cuda.stream(streams[index]):
            works.append(dist.all_reduce(tensors[index], group=groups[index], async_op=async_op))
    [work.wait() for work in works if work]


@case("unsafe")
def opposite_orders_on_one_stream(rank):
    opposite_orders(rank, connected_groups(), False)


@case("safe")
def opposite_orders_on_two_streams(rank):
    opposite_orders(rank, connected_groups(), False, [torch.cuda.Stream(), torch.cuda.Stream()])


@case("safe")
def opposite_orders_async(rank):
    opposite_orders(rank, connected_groups(), True)


@case("unsafe")
def opposite_orders_at_first_use(rank):
    opposite_orders(rank, [dist.new_group(), dist.new_group()], True)


@case("unsafe", eager=True)
def eager_opposite_orders_at_first_use(rank):
    opposite_orders(rank, [dist.new_group(), dist.new_group()], True)


def request_and_reply(rank, between, use_side_stream=True):
    """Rank 1 posts its receive of the reply, does `between`, and only then sends the request."""
    requests, replies = connected_groups()
    x, y, side = small(), small(), torch.cuda.Stream()
    torch.cuda.synchronize()
    if rank == 0:
        dist.recv(x, 1, requests)
        dist.send(x, 1, replies)
    else:
        between(dist.irecv(y, 0, replies), y, side)
        with torch.cuda.stream(side if use_side_stream else None):
            dist.send(x, 0, requests)


@case("safe")
def wait_holds_only_its_stream(rank):
    request_and_reply(rank, lambda work, y, side: work.wait())


@case("unsafe")
def send_follows_the_current_stream(rank):
    request_and_reply(rank, lambda work, y, side: work.wait(), use_side_stream=False)


@case("unsafe")
def item_holds_the_host(rank):
    request_and_reply(rank, lambda work, y, side: (work.wait(), y[0].item()))


@case("unsafe")
def copy_to_the_gpu_holds_the_host(rank):
    request_and_reply(rank, lambda work, y, side: (work.wait(), torch.ones(4).cuda()))


@case("safe")
def item_of_a_cpu_tensor_does_not(rank):
    request_and_reply(rank, lambda work, y, side: (work.wait(), (torch.ones(4) * 2).sum().item()))


@case("unsafe")
def event_holds_the_side_stream(rank):
    request_and_reply(rank, lambda work, y, side: (work.wait(), side.wait_stream(torch.cuda.current_stream())))


@case("unsafe")
def device_sync_covers_nccl(rank):
    request_and_reply(rank, lambda work, y, side: torch.cuda.synchronize())


@case("safe")
def stream_sync_does_not(rank):
    request_and_reply(rank, lambda work, y, side: torch.cuda.current_stream().synchronize())


def crossed_with_side_stream(rank, call):
    first, second = connected_groups()
    x, y, side = small(), small(), torch.cuda.Stream()
    torch.cuda.synchronize()
    if rank == 0:
        call(x, first)
    with torch.cuda.stream(side):
        dist.all_reduce(y, group=second)
    if rank == 1:
        side.synchronize()
        call(x, first)


@case("unsafe")
def barrier_holds_the_host(rank):
    crossed_with_side_stream(rank, lambda x, group: dist.barrier(group))


@case("safe")
def all_reduce_does_not(rank):
    crossed_with_side_stream(rank, lambda x, group: dist.all_reduce(x, group=group))


@case("unsafe")
def each_direction_connects_at_first_use(rank):
    x, y = small(), small()
    dist.all_reduce(y)
    (dist.send if rank == 0 else dist.recv)(x, 1 - rank)
    work = rank == 0 and dist.irecv(x, 1)
    dist.all_reduce(y)
    y[0].item()
    (work or dist.isend(x, 0)).wait()


def group_made_by_members_alone(rank):
    if rank < 2:
        dist.all_reduce(small(), group=dist.new_group([0, 1]))
    dist.all_reduce(small())


case("safe", ranks=3)(group_made_by_members_alone)


@case("unsafe", ranks=3, eager=True)
def eager_group_made_by_members_alone(rank):
    group_made_by_members_alone(rank)


def main(cases):
    chosen = cases[sys.argv[1]]
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device if chosen["eager"] else None)
    chosen["run"](dist.get_rank())
    torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(CASES)
