"""`capture --fix`. Each script is also changed as the advice says, and captured again."""

import textwrap
from pathlib import Path

import cases
import pytest

import debubble

START = "ranks, y = dist.get_world_size(), x.clone(); before, after = (rank - 1) % ranks, (rank + 1) % ranks\n"
BATCH = "[w.wait() for w in dist.batch_isend_irecv([dist.P2POp(*each) for each in {}])]"
RING = BATCH.format("[(dist.irecv, y, before), (dist.isend, x, after)]")

# The ranks, the script from its line 4, the advice, and the script after it.
REPAIRS = {
    "a blocking ring that is cut short by its hang": (
        4,
        """
        for step in range(50):
            dist.recv(y, before)
            dist.send(x, after)
            x = y + 1
        """,
        ["workers 0-3: put the recv at train.py:5 and the send at train.py:6 in one batch_isend_irecv"],
        f"for step in range(50):\n    {RING}\n    x = y + 1",
    ),
    "a halo exchange within one tensor": (
        3,
        """
        dist.recv(x[:1], before)
        dist.send(x[3:], after)
        """,
        ["workers 0-2: put the recv at train.py:4 and the send at train.py:5 in one batch_isend_irecv"],
        BATCH.format("[(dist.irecv, x[:1], before), (dist.isend, x[3:], after)]"),
    ),
    "all receive from all, and then send": (
        3,
        """
        works = [dist.irecv(y.clone(), peer) for peer in (before, after)]
        works += [dist.isend(x, peer) for peer in (before, after)]
        [work.wait() for work in works]
        """,
        ["workers 0-2: put the recv at train.py:4 and the send at train.py:5 in one batch_isend_irecv"],
        BATCH.format("[(call, y.clone(), peer) for call in (dist.irecv, dist.isend) for peer in (before, after)]"),
    ),
    "a receive that is posted before DDP's backward": (
        2,
        """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).cuda())
        if rank: (work,) = dist.batch_isend_irecv([dist.P2POp(dist.irecv, y, 0)])
        model(x).sum().backward()
        if not rank: (work,) = dist.batch_isend_irecv([dist.P2POp(dist.isend, x, 1)])
        work.wait()
        """,
        ["worker 1: move the batch_isend_irecv at train.py:5 to after the all_reduce at train.py:6"],
        """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).cuda())
        model(x).sum().backward()
        if rank: (work,) = dist.batch_isend_irecv([dist.P2POp(dist.irecv, y, 0)])
        if not rank: (work,) = dist.batch_isend_irecv([dist.P2POp(dist.isend, x, 1)])
        work.wait()
        """,
    ),
    "collectives in opposite orders, and then a ring": (
        3,
        """
        if rank: dist.broadcast(y, 0)
        dist.all_reduce(x)
        if not rank: dist.broadcast(y, 0)
        dist.send(x.clone(), after)
        dist.recv(y, before)
        """,
        [
            "workers 1 and 2: move the broadcast at train.py:4 to after the all_reduce at train.py:5",
            "workers 0-2: put the send at train.py:7 and the recv at train.py:8 in one batch_isend_irecv",
        ],
        f"dist.all_reduce(x)\ndist.broadcast(y, 0)\n{RING}",
    ),
    "groups in opposite orders, on one line": (
        2,
        """
        groups = [dist.new_group(), dist.new_group()]
        for index in (rank, 1 - rank): dist.all_reduce([x, y][index], group=groups[index])
        """,
        [
            (
                "worker 1: move the all_reduce on `group 2 of ranks 0,1` at train.py:5 "
                "to after the all_reduce on `group 1 of ranks 0,1` at train.py:5"
            )
        ],
        """
        groups = [dist.new_group(), dist.new_group()]
        for index in (0, 1): dist.all_reduce([x, y][index], group=groups[index])
        """,
    ),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_the_advice_ends_the_hang(checked, name):
    ranks, text, advice, changed = REPAIRS[name]
    result = checked(START + textwrap.dedent(text).lstrip(), ranks, fix=True)
    printed = str(result).split("after these changes\n")[-1].splitlines()
    assert result.verdict == "unsafe" and [line.strip() for line in printed if line[:2] == "  "] == advice, result
    assert ("capture it again" in printed[-1]) == any(rank.ending != "finished" for rank in result.ranks)
    again = checked(START + textwrap.dedent(changed).lstrip(), ranks)
    assert again.verdict == "safe", again


@pytest.mark.parametrize(
    ("text", "words"),
    [
        # Each of these would be safe in a batch, and compute something else.
        ("dist.recv(y, before)\ndist.send(y, after)", "must make `send to 0 at train.py:5` before `recv from 0"),
        ("dist.recv(y, before)\ndist.send(y[1:] * 2, after)", "use of its tensors"),
        ("dist.send(x, after)\nx.data += 1\ndist.recv(y, before)", "use of its tensors"),
        ("dist.send(x, after)\ndist.recv(x, before)", "use of its tensors"),
        (
            "y.requires_grad_().sum().backward()\ndist.send(y.grad, after)\ny.sum().backward()\ndist.recv(x, before)",
            "use of its tensors",
        ),
        ("dist.recv_object_list([0], before)\ndist.send_object_list([0], after)", "before it waits at train.py:4"),
        ("rank or dist.all_reduce(x)", "Worker 1 must make a call that meets `all_reduce at train.py:4`"),
        ("dist.all_reduce(x[rank:])", "must have the same size"),
        ("dist.broadcast(x, rank)", "with the same root"),
    ],
)
def test_without_a_sound_repair_it_says_what_must_change(checked, text, words):
    result = checked(START + text, fix=True)
    assert words in result.fix.get("reason", "") and result.fix.reason in str(result), result


@pytest.mark.skipif(not cases.REFERENCE, reason="the reference scripts are not here")
def test_a_prefetch_moves_behind_the_collective_that_it_blocks(tmp_path):
    case = cases.reference_cases()["eager_prefetch.py"]
    assert debubble.check(cases.record(case), fix=True).fix.changes == [
        {
            "worker": 1,
            "description": "move the recv at eager_prefetch.py:28 to after the all_reduce at eager_prefetch.py:31",
        }
    ]
    lines = Path(case["script"]).read_text().splitlines(keepends=True)
    (changed := tmp_path / "changed.py").write_text("".join(lines[:26] + lines[28:31] + lines[26:28] + lines[31:]))
    assert debubble.check(cases.record(case | {"script": str(changed)})).verdict == "safe"
