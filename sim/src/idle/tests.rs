use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::IdleCause::{self, *};
use crate::{
    Assumptions, Bytes, Collective, Graph, Nanos, Op, OpKind, Program, ProgramBuilder, Queues, Span, Timeline, WorkerId,
};

fn program(workers: impl IntoIterator<Item = Vec<Op>, IntoIter: ExactSizeIterator>) -> Program {
    let workers = workers.into_iter();
    let mut builder = ProgramBuilder::new(workers.len()).unwrap();
    for ops in workers {
        let mut worker = builder.next_worker();
        ops.into_iter().for_each(|op| _ = worker.push(op).unwrap());
    }
    builder.finish().unwrap()
}

fn compute(time: u64) -> Op {
    Op::compute(Nanos(time))
}

fn send(peer: u32, time: u64) -> Op {
    Op::send(WorkerId(peer), 0).time(Nanos(time))
}

fn recv(peer: u32) -> Op {
    Op::recv(WorkerId(peer), 0)
}

/// Checks the causes of one worker's idle time, and the step without the largest of them.
#[track_caller]
fn check(timeline: &Timeline<'_>, worker: u32, expected: &[(IdleCause, u64)], without_largest: u64) {
    let idle = timeline.idle();
    let time = idle.of(WorkerId(worker));
    let found: Vec<_> = time.parts().map(|(cause, time)| (cause, time.0)).filter(|(_, time)| *time > 0).collect();
    assert_eq!(found, expected);
    assert_eq!(timeline.step_time_without(time.largest().unwrap(), &idle), Nanos(without_largest));
}

#[track_caller]
fn check_program(program: &Program, worker: u32, expected: &[(IdleCause, u64)], without_largest: u64) {
    check(&Graph::new(program, Assumptions::default()).simulate(), worker, expected, without_largest);
}

#[test]
fn a_delay_keeps_its_cause_downstream() {
    let relay = program([
        vec![Op::host(Nanos(50)), compute(10), send(1, 3)],
        vec![recv(0), compute(10), send(2, 3)],
        vec![recv(1), compute(10)],
    ]);
    check_program(&relay, 2, &[(FillAndDrain, 20), (Transfer, 6), (Host, 50)], 36);
}

#[test]
fn a_slower_stage_is_charged_what_it_has_more() {
    let stages = program([
        (0..4).flat_map(|_| [compute(30), send(1, 0)]).collect(),
        (0..4).flat_map(|_| [recv(0), compute(10)]).collect(),
    ]);
    check_program(&stages, 1, &[(FillAndDrain, 30), (SlowerStage, 60)], 100);
}

#[test]
fn equal_workers_that_take_turns_wait_on_a_dependency() {
    let turns = program([
        (0..3).flat_map(|_| [compute(10), send(1, 0), recv(1)]).collect(),
        (0..3).flat_map(|_| [recv(0), compute(10), send(0, 0)]).collect(),
    ]);
    check_program(&turns, 1, &[(FillAndDrain, 10), (Dependency, 20)], 40);
}

#[test]
fn a_send_behind_a_waiting_receive_is_queueing() {
    let blocked = program([
        vec![recv(2).on("nccl"), compute(10), Op::record("made"), Op::wait("made").on("nccl"), send(1, 2).on("nccl")],
        vec![recv(0), compute(100)],
        vec![compute(60), send(0, 2)],
    ]);
    check_program(&blocked, 1, &[(FillAndDrain, 10), (Transfer, 2), (Queueing, 52)], 112);
}

#[test]
fn late_starts_in_a_measured_timeline_are_overhead() {
    let alone = program([vec![compute(10), compute(10)]]);
    let graph = Graph::new(&alone, Assumptions::default());
    let span = |ready, start, end| Some(Span { ready: Nanos(ready), start: Nanos(start), end: Nanos(end) });
    check(&Timeline::from_spans(&graph, [span(2, 2, 12), span(13, 15, 26)]), 0, &[(Overhead, 5)], 21);
}

#[test]
fn workers_that_share_a_long_relay_or_a_collective_all_get_its_time() {
    let all_reduce = || Op::collective(Collective::AllReduce, 0).time(Nanos(1));
    let shared =
        program((0..40).map(|_| (0..50).map(|_| Op::host(Nanos(2))).chain([all_reduce(), compute(5)]).collect()));
    for worker in [0, 39] {
        check_program(&shared, worker, &[(Transfer, 1), (Host, 100)], 6);
    }
}

#[test]
fn a_measured_run_that_got_past_a_deadlock_is_still_explained() {
    let crossed = program([vec![send(1, 0), recv(1), compute(5)], vec![send(0, 0), recv(0), compute(5)]]);
    let graph = Graph::new(&crossed, Assumptions::default());
    let spans = crossed.ops().map(|op| Some(Span { ready: Nanos(3), start: Nanos(3), end: Nanos(3) + op.time() }));
    assert_eq!(Timeline::from_spans(&graph, spans).idle().total().total(), Nanos(6));
}

/// Programs that cannot deadlock, because all workers issue their ops in one global order.
fn programs() -> impl Strategy<Value = Program> {
    let step = (0..7u8, 0..4u32, 1..4u32, 0..3usize, 0..3usize, prop_oneof![Just(0), 1..40u64]);
    (2..5u32, prop::collection::vec(step, 0..60)).prop_map(|(count, steps)| {
        let mut workers = vec![Vec::new(); count as usize];
        for (kind, worker, distance, stream, other, time) in steps {
            let (worker, streams) = (worker % count, ["compute", "a", "b"]);
            let (peer, stream, other) =
                ((worker + 1 + distance % (count - 1)) % count, streams[stream], streams[other]);
            let own = &mut workers[worker as usize];
            match kind {
                0 => own.push(compute(time)),
                1 => own.push(compute(time).on(stream)),
                2 => own.extend([Op::record("e").on(stream), Op::wait("e").on(other)]),
                3 => own.extend([Op::new(OpKind::SyncStream).on(stream), Op::host(Nanos(time))]),
                4 => {
                    let all_reduce = Op::collective(Collective::AllReduce, 0).time(Nanos(time)).on(stream);
                    workers.iter_mut().for_each(|ops| ops.push(all_reduce.clone()));
                }
                _ => {
                    own.push(send(peer, time).on(stream));
                    workers[peer as usize].push(recv(worker).on(other));
                }
            }
        }
        program(workers)
    })
}

fn assumptions() -> impl Strategy<Value = Assumptions> {
    let queues = prop::sample::select(&[Queues::Independent, Queues::One, Queues::Serial][..]);
    (any::<bool>(), any::<bool>(), queues).prop_map(|(buffered, cold, queues)| Assumptions {
        buffer: buffered.then_some(Bytes(1)),
        cold,
        queues,
        ..Assumptions::default()
    })
}

fn assert_adds_up(timeline: &Timeline<'_>) {
    let (idle, summary) = (timeline.idle(), timeline.summary());
    for (worker, figures) in timeline.program().workers().zip(&summary.workers) {
        assert_eq!(idle.of(worker).total().0 + figures.busy.0, summary.step_time.0);
        for gap in idle.gaps(worker) {
            assert_eq!(gap.causes.total().0, gap.end.0 - gap.start.0);
            let mut busy = timeline.busy_intervals(worker).into_iter().filter(|(start, end)| end > start);
            assert!(busy.all(|(start, end)| end <= gap.start || start >= gap.end));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn causes_add_up_and_a_simulation_has_no_overhead(program in programs(), assumptions in assumptions()) {
        let graph = Graph::new(&program, assumptions);
        let timeline = graph.simulate();
        assert_adds_up(&timeline);
        let idle = timeline.idle();
        prop_assert_eq!(idle.total()[Overhead], Nanos::ZERO);
        prop_assert_eq!(timeline.step_time_without(Overhead, &idle), timeline.step_time());
        prop_assert!(timeline.step_time_without(Queueing, &idle) <= timeline.step_time());
    }

    #[test]
    fn causes_add_up_when_ops_start_late_and_clocks_jitter(
        program in programs(),
        assumptions in assumptions(),
        jitter in prop::collection::vec(0..4u64, 7),
    ) {
        let graph = Graph::new(&program, assumptions);
        let late = crate::engine::Timing::from(crate::engine::Overhead { launch: Nanos(3), event: Nanos(2), ..Default::default() }).simulate(&graph);
        let mut jitter = jitter.into_iter().map(Nanos).cycle();
        let spans = program.ops().map(|op| {
            let (span, shift) = (late.span(op.id())?, jitter.next()?);
            Some(Span { ready: span.ready, start: span.start + shift, end: span.end + shift + jitter.next()? })
        });
        assert_adds_up(&Timeline::from_spans(&graph, spans));
        prop_assert_eq!(late.step_time_without(Overhead, &late.idle()), graph.simulate().step_time());
    }

    #[test]
    fn the_critical_path_covers_the_step_without_a_break(program in programs(), assumptions in assumptions()) {
        let graph = Graph::new(&program, assumptions);
        let timeline = graph.simulate();
        let mut clock = Nanos::ZERO;
        for op in timeline.critical_path() {
            let span = timeline.span(op).unwrap();
            prop_assert_eq!(span.start, clock);
            clock = span.end;
        }
        prop_assert_eq!(clock, timeline.step_time());
    }

    #[test]
    fn a_what_if_agrees_with_simulating_the_changed_program(original in programs(), is_host in any::<bool>()) {
        let is_free = |kind: OpKind| if is_host { kind == OpKind::Host } else { kind.communicates() };
        let changed = program(original.workers().map(|worker| {
            let ops = original.ops_of(worker);
            ops.map(|op| if is_free(op.kind()) { op.to_op().time(Nanos::ZERO) } else { op.to_op() }).collect()
        }));
        let graph = Graph::new(&original, Assumptions::default());
        let timeline = graph.simulate();
        prop_assert_eq!(
            timeline.step_time_without(if is_host { Host } else { Transfer }, &timeline.idle()),
            Graph::new(&changed, Assumptions::default()).simulate().step_time()
        );
    }
}
