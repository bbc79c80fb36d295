//! Shared links and slowed compute, against cases worked out on paper.

use debubble_sim::internal::{Bandwidth, Cluster, Contention, LinkSpeed, Timing};
use debubble_sim::{
    Assumptions, Bytes, Collective, Graph, Nanos, Op, OpKind, Program, ProgramBuilder, ProgramFile, Queues, WorkerId,
};

use super::{MS, simulate};
use crate::common::debubble;

/// After `delay`, a message of `bytes` is relayed along `path`.
#[derive(Debug)]
pub struct Relay {
    pub delay: u64,
    pub bytes: u64,
    pub path: Vec<u32>,
}

/// When each relay arrives. Each has streams and a communicator of its own.
pub fn arrivals(cluster: &Cluster, workers: u32, relays: &[Relay]) -> Vec<u64> {
    let mut builder = ProgramBuilder::new(workers as usize).unwrap();
    let comms: Vec<_> = (0..relays.len())
        .map(|index| builder.comm(&format!("c{index}"), (0..workers).map(WorkerId)).unwrap())
        .collect();
    for id in 0..workers {
        let mut worker = builder.next_worker();
        for (index, relay) in relays.iter().enumerate() {
            let delay = (relay.path[0] == id).then(|| Op::compute(Nanos(relay.delay)));
            let hops = relay.path.windows(2).filter(|hop| hop.contains(&id)).map(|hop| match hop[0] == id {
                true => Op::send(WorkerId(hop[1]), relay.bytes).comm(comms[index]),
                false => Op::recv(WorkerId(hop[0]), relay.bytes).comm(comms[index]),
            });
            for op in delay.into_iter().chain(hops) {
                worker.push(op.on(index.to_string())).unwrap();
            }
        }
    }
    let mut program = builder.finish().unwrap();
    program
        .fill_transfer_times(|send| {
            let gpus = send.workers.iter().map(|worker| cluster.gpu_of(*worker));
            Some(cluster.time(cluster.traffic(debubble_sim::internal::LinkOp::Send, send.bytes, gpus)))
        })
        .unwrap();
    let graph = Graph::new(&program, Assumptions::default());
    let timeline = contention(Some(cluster), 1.0).simulate(&graph);
    let mut ends = vec![0; relays.len()];
    for op in program.ops() {
        let end = &mut ends[program.stream_name(op.stream()).parse::<usize>().unwrap()];
        *end = timeline.span(op.id()).unwrap().end.0.max(*end);
    }
    ends
}

fn contention(shared_links: Option<&Cluster>, slowdown: f64) -> Timing {
    let shared_links = shared_links.map(|cluster| cluster.clone().into());
    Timing { contention: Contention { shared_links, slowdown }, ..Timing::default() }
}

/// A byte a nanosecond everywhere.
fn cluster(latency: u64) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.inside_node = LinkSpeed::new(Some(Nanos(latency)), Some(Bandwidth(1_000_000_000)));
    cluster
}

/// Each send is its delay, its bytes, its sender and its receiver.
fn ends<const N: usize>(cluster: &Cluster, sends: [(u64, u64, u32, u32); N]) -> Vec<u64> {
    arrivals(cluster, 8, &sends.map(|(delay, bytes, from, to)| Relay { delay, bytes, path: vec![from, to] }))
}

#[test]
fn sends_through_one_port_divide_it() {
    assert_eq!(ends(&cluster(0), [(0, 100, 0, 1), (0, 100, 0, 2)]), [200, 200]);
    assert_eq!(ends(&cluster(0), [(0, 100, 1, 0), (0, 300, 2, 0)]), [200, 400]);
    // 40 bytes alone, then 60 at half speed, and the latecomer's last 40 alone.
    assert_eq!(ends(&cluster(0), [(0, 100, 0, 1), (40, 100, 0, 2)]), [160, 200]);
}

#[test]
fn directions_and_other_ports_are_independent_and_latency_is_not_shared() {
    assert_eq!(ends(&cluster(0), [(0, 100, 0, 1), (0, 100, 1, 0), (0, 100, 2, 3)]), [100, 100, 100]);
    assert_eq!(ends(&cluster(30), [(0, 100, 0, 1), (0, 100, 0, 2)]), [230, 230]);
}

#[test]
fn what_a_slow_send_leaves_goes_to_its_neighbour() {
    // Three sends leave worker 0 at a third each, so the fourth gets two thirds of worker 3's port.
    let sends = [(0, 100, 0, 1), (0, 100, 0, 2), (0, 100, 0, 3), (0, 100, 4, 3)];
    assert_eq!(ends(&cluster(0), sends), [300, 300, 300, 150]);
}

#[test]
fn gpus_share_their_nodes_nics() {
    let mut cluster = cluster(0);
    cluster.gpus_per_node = Some(4);
    let sends = [(0, 100, 0, 4), (0, 100, 1, 5), (0, 100, 2, 6), (0, 100, 0, 1)];
    assert_eq!(ends(&cluster, sends), [100, 100, 100, 100]);
    cluster.nics_per_node = Some(2);
    assert_eq!(ends(&cluster, sends), [200, 200, 100, 100]);
    cluster.nics_per_node = Some(1);
    assert_eq!(ends(&cluster, sends), [300, 300, 300, 100]);
    cluster.tensor_parallel = 4;
    assert_eq!(ends(&cluster, [(0, 100, 0, 1)]), [400]);
}

/// Both workers all-reduce for 100 ns, while 0 sends to 1 for 40 ns and computes for 100 ns.
fn overlapping() -> Program {
    let mut builder = ProgramBuilder::new(2).unwrap();
    let pair = builder.comm("pair", [WorkerId(0), WorkerId(1)]).unwrap();
    let all_reduce = Op::collective(Collective::AllReduce, 1).time(Nanos(100)).on("all");
    let first =
        [all_reduce.clone(), Op::send(WorkerId(1), 1).time(Nanos(40)).comm(pair).on("out"), Op::compute(Nanos(100))];
    for ops in [&first[..], &[all_reduce, Op::recv(WorkerId(0), 1).comm(pair)]] {
        let mut worker = builder.next_worker();
        ops.iter().for_each(|op| _ = worker.push(op.clone()).unwrap());
    }
    builder.finish().unwrap()
}

#[test]
fn collectives_share_too_and_compute_slows_only_under_a_transfer() {
    let program = overlapping();
    let graph = Graph::new(&program, Assumptions::default());
    let ends = |timing: Timing| {
        let timeline = timing.simulate(&graph);
        program.ops_of(WorkerId(0)).map(|op| timeline.span(op.id()).unwrap().end.0).collect::<Vec<_>>()
    };
    assert_eq!(ends(contention(Some(&Cluster::default()), 1.0)), [140, 80, 100]);
    assert_eq!(ends(contention(None, 2.0)), [100, 40, 150]);
    assert_eq!(ends(contention(Some(&Cluster::default()), 2.0)), [140, 80, 170]);
}

#[test]
fn where_nothing_slows_anything_the_event_queue_equals_the_sweep() {
    let schedules = [
        "1f1b --transfers batched",
        "interleaved --transfers pytorch-2.11",
        "zb-v --transfers blocking",
        "fsdp",
        "inter-batch",
        "single-process-dp",
        "gpipe --replicas 2 --weights 1MB",
    ];
    let mut variants = [Assumptions::default(); 5];
    (variants[1].cold, variants[2].buffer) = (true, Some(Bytes(1 << 30)));
    (variants[3].queues, variants[4].queues) = (Queues::One, Queues::Serial);
    let mut transfers = 0;
    for schedule in schedules {
        let text = debubble(&format!("export {schedule} --latency 130us --to program")).stdout;
        let program = ProgramFile::parse(&text).expect(schedule).program;
        for assumptions in variants {
            let graph = Graph::new(&program, assumptions);
            // The factor is enough to choose the event queue, and too small to add a nanosecond.
            let (swept, queued) = (graph.simulate(), contention(None, 1.0 + 1e-14).simulate(&graph));
            assert!(program.ops().all(|op| swept.span(op.id()) == queued.span(op.id())), "{schedule}, {assumptions:?}");
            transfers += program.ops().filter(|op| swept.is_complete() && matches!(op.kind(), OpKind::Send(_))).count();
        }
    }
    assert!(transfers > 1000);
}

#[test]
fn idle_time_on_cold_channels_has_the_same_causes_in_the_event_queue() {
    for schedule in ["1f1b", "interleaved --transfers megatron-overlap", "gpipe --transfers blocking"] {
        let line = format!("{schedule} --cold --transfer-time 500us");
        let (swept, queued) = (simulate(&line), simulate(&format!("{line} --overlap-slowdown 1.00000000000001")));
        for (field, value) in swept.as_object().unwrap().iter().filter(|(field, _)| *field != "costs") {
            assert_eq!(&queued[field], value, "{field} of {schedule}");
        }
    }
}

#[test]
fn contention_is_off_until_asked_for_and_then_says_what_it_cost() {
    // The second microbatch's forward on worker 0 runs under the first one's message, and so on.
    let line = "gpipe -p 2 -m 2 --forward 2 --backward 2 --transfer-time 1";
    assert_eq!(simulate(line)["step_time_ns"], 14 * MS);
    let slowed = simulate(&format!("{line} --overlap-slowdown 2"));
    assert_eq!(slowed["step_time_without_contention_ns"], 14 * MS);
    assert_eq!(slowed["step_time_ns"], 15 * MS);
    let two_nics = "gpipe -p 2 -m 1 --replicas 2 --gpus-per-node 2 --transfer-time 1";
    assert_eq!(simulate(&format!("{two_nics} --share-links"))["step_time_ns"], 8 * MS);
    assert_eq!(simulate(&format!("{two_nics} --nics-per-node 1"))["step_time_ns"], 10 * MS);
}
