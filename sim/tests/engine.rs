//! The engine and the checker against the slow oracle, on random programs.

mod support;

use std::cell::Cell;

use debubble_sim::internal::{Contention, Noise, Overhead, Timing};
use debubble_sim::{
    Assumptions, Bytes, Finding, Graph, IdleCause, Nanos, Program, ProgramFile, Queues, Span, Timeline, WorkerId, check,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use support::oracle::{Oracle, Standard};
use support::programs::{Draft, any_draft, safe_draft};

fn assumptions() -> impl Strategy<Value = Assumptions> {
    let queues = select(&[Queues::Independent, Queues::Independent, Queues::One, Queues::Serial][..]);
    (prop::option::weighted(0.4, Just(Bytes(4000))), prop::bool::weighted(0.3), queues).prop_map(
        |(buffer, cold, queues)| {
            let mut assumptions = Assumptions::default();
            (assumptions.buffer, assumptions.cold, assumptions.queues) = (buffer, cold, queues);
            assumptions
        },
    )
}

fn spans_of(timeline: &Timeline<'_>) -> Vec<Option<Span>> {
    timeline.program().ops().map(|op| timeline.span(op.id())).collect()
}

fn simulate(program: &Program) -> Vec<Option<Span>> {
    spans_of(&Graph::new(program, Assumptions::default()).simulate())
}

fn findings(draft: &Draft, assumptions: Assumptions) -> Vec<&'static str> {
    let program = draft.program();
    check(&Graph::new(&program, assumptions).simulate(), None).findings.iter().map(|finding| finding.kind()).collect()
}

/// The findings once one call that `is_wanted` has been changed, if there is such a call.
fn findings_after(
    mut draft: Draft,
    choice: Index,
    is_wanted: fn(&Value) -> bool,
    change: fn(&mut Value),
) -> Option<Vec<&'static str>> {
    let (worker, position) = draft.pick(choice, is_wanted)?;
    change(&mut draft.workers[worker][position]);
    Some(findings(&draft, Assumptions::default()))
}

fn moves_data(op: &Value) -> bool {
    op.get("data").is_some()
}

proptest! {
    #![proptest_config(support::seeded(300))]

    #[test]
    fn every_timeline_obeys_the_rules(draft in any_draft(), assumptions in assumptions()) {
        let program = draft.program();
        let graph = Graph::new(&program, assumptions);
        let timeline = graph.simulate();
        let spans = spans_of(&timeline);
        prop_assert_eq!(Oracle::new(&program, assumptions, &spans).verify(Standard::Exact), Ok(()));
        prop_assert_eq!(timeline.step_time(), spans.iter().flatten().map(|span| span.end).max().unwrap_or_default());
        let has_deadlock = check(&timeline, None).findings.iter().any(|finding| finding.kind() == "deadlock");
        prop_assert_eq!(has_deadlock, spans.contains(&None));
    }

    #[test]
    fn the_fast_path_equals_the_walk(draft in any_draft(), assumptions in assumptions()) {
        let program = draft.program();
        let graph = Graph::new(&program, assumptions);
        let noise = Noise { slow_workers: vec![(WorkerId(0), 1.0)], ..Noise::default() };
        prop_assert_eq!(spans_of(&graph.simulate()), spans_of(&Timing { noise, ..Timing::default() }.simulate(&graph)));
    }

    #[test]
    fn the_event_queue_equals_the_walk(draft in any_draft(), assumptions in assumptions(), delays: [u8; 6], jitter in select(&[0.0, 0.2][..])) {
        let program = draft.program();
        let graph = Graph::new(&program, assumptions);
        let mut timing = Timing { noise: Noise { jitter, ..Noise::default() }, ..Timing::default() };
        let Overhead { launch, post, marker, event, handshake, sync, .. } = &mut timing.overhead;
        [launch, post, marker, event, handshake, sync].into_iter().zip(delays).for_each(|(it, delay)| *it = Nanos(delay.into()));
        // The factor is enough to choose the event queue, and too small to add a nanosecond.
        let queued = Timing { contention: Contention { shared_links: None, slowdown: 1.0 + 1e-14 }, ..timing.clone() };
        prop_assert_eq!(spans_of(&timing.simulate(&graph)), spans_of(&queued.simulate(&graph)));
    }

    #[test]
    fn a_slow_worker_is_timed_as_if_its_compute_were_longer(mut draft in any_draft(), assumptions in assumptions()) {
        let program = draft.program();
        let noise = Noise { slow_workers: vec![(WorkerId(1), 3.0)], ..Noise::default() };
        let slowed = spans_of(&Timing { noise, ..Timing::default() }.simulate(&Graph::new(&program, assumptions)));
        for op in draft.workers[1].iter_mut().filter(|op| op["op"] == "compute") {
            op["time"] = json!(format!("{}ns", 3 * op["time"].as_str().unwrap().parse::<Nanos>().unwrap().0));
        }
        prop_assert_eq!(slowed, spans_of(&Graph::new(&draft.program(), assumptions).simulate()));
    }

    #[test]
    fn no_step_is_longer_without_a_cause_of_idle_time(draft in safe_draft(), assumptions in assumptions()) {
        let program = draft.program();
        let graph = Graph::new(&program, assumptions);
        let timeline = graph.simulate();
        let idle = timeline.idle();
        for cause in IdleCause::ALL {
            prop_assert!(timeline.step_time_without(*cause, &idle) <= timeline.step_time());
        }
    }

    #[test]
    fn the_oracle_notices_any_op_that_is_moved(draft in safe_draft(), choice: Index, earlier: bool) {
        let program = draft.program();
        let mut spans = simulate(&program);
        let span = choice.get_mut(&mut spans).as_mut().unwrap();
        span.end = if earlier && span.end > Nanos::ZERO { span.end - Nanos(1) } else { span.end + Nanos(1) };
        prop_assert!(Oracle::new(&program, Assumptions::default(), &spans).verify(Standard::Exact).is_err());
    }

    #[test]
    fn programs_in_one_global_order_are_safe(draft in safe_draft(), assumptions in assumptions()) {
        prop_assert_eq!(findings(&draft, assumptions), [""; 0]);
    }

    #[test]
    fn a_dropped_transfer_is_a_deadlock(draft in safe_draft(), choice: Index) {
        if let Some(found) = findings_after(draft, choice, moves_data, |op| *op = json!({"op": "compute"})) {
            prop_assert!(found.contains(&"deadlock"), "{found:?}");
        }
    }

    #[test]
    fn other_data_is_a_wrong_message_and_none_is_not(draft in safe_draft(), choice: Index) {
        if let Some(found) = findings_after(draft.clone(), choice, moves_data, |op| op["data"] = json!("other")) {
            prop_assert_eq!(found, ["wrong_message"]);
            prop_assert_eq!(findings_after(draft, choice, moves_data, |op| op["data"] = Value::Null), Some(vec![]));
        }
    }

    #[test]
    fn another_size_comes_before_other_data(draft in safe_draft(), choice: Index) {
        if let Some(found) = findings_after(draft, choice, moves_data, |op| (op["bytes"], op["data"]) = (json!(7), json!("other"))) {
            prop_assert_eq!(found, ["size_mismatch"]);
        }
    }

    #[test]
    fn another_collective_comes_before_another_size(draft in safe_draft(), choice: Index) {
        let change = |op: &mut Value| (op["op"], op["root"], op["bytes"]) = (json!("all_gather"), Value::Null, json!(7));
        if let Some(found) = findings_after(draft, choice, |op| op.get("root").is_some(), change) {
            prop_assert_eq!(found, ["collective_mismatch"]);
        }
    }

    #[test]
    fn a_program_reads_back_as_it_was_written(draft in any_draft()) {
        let program = draft.program();
        let mut text = Vec::new();
        program.write_json(&mut text).unwrap();
        let again = ProgramFile::parse(str::from_utf8(&text).unwrap()).unwrap().program;
        let ops = |program: &Program| program.ops().map(|op| (op.worker(), op.to_op())).collect::<Vec<_>>();
        prop_assert_eq!(ops(&again), ops(&program));
        prop_assert_eq!(simulate(&again), simulate(&program));
    }
}

#[test]
fn overhead_is_added_where_it_belongs() {
    let draft = Draft {
        workers: vec![
            vec![
                json!({"op": "compute", "time": "1ms"}),
                json!({"op": "record", "event": "e"}),
                json!({"op": "wait", "event": "e", "stream": "out"}),
                json!({"op": "send", "peer": 1, "time": "2ms", "stream": "out"}),
            ],
            vec![json!({"op": "recv", "peer": 0}), json!({"op": "sync"})],
        ],
    };
    let mut overhead = Overhead::default();
    (overhead.launch, overhead.marker, overhead.event) = (Nanos(1), Nanos(10), Nanos(100));
    (overhead.post, overhead.handshake, overhead.sync) = (Nanos(5), Nanos(1000), Nanos(10_000));
    let program = draft.program();
    let graph = Graph::new(&program, Assumptions::default());
    assert_eq!(Timing::from(overhead).simulate(&graph).step_time(), Nanos(3_011_126));
}

#[test]
fn jitter_has_the_mean_and_the_deviation_asked_for_and_repeats_with_its_seed() {
    let program = Draft { workers: vec![vec![json!({"op": "compute", "time": "1ms"}); 2000]; 2] }.program();
    let graph = Graph::new(&program, Assumptions::default());
    let shares = |seed| {
        let timing = Timing { noise: Noise { jitter: 0.2, seed, ..Noise::default() }, ..Timing::default() };
        let spans = spans_of(&timing.simulate(&graph)).into_iter().flatten();
        spans.map(|span| (span.end - span.start).0 as f64 / 1e6).collect::<Vec<_>>()
    };
    let drawn = shares(1);
    let mean = drawn.iter().sum::<f64>() / 4000.0;
    let deviation = (drawn.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / 4000.0).sqrt();
    assert!((mean - 1.0).abs() < 0.01 && (deviation - 0.2).abs() < 0.01, "{mean} {deviation}");
    assert!(drawn == shares(1) && drawn != shares(2) && drawn[..2000] != drawn[2000..]);
}

#[test]
fn null_means_absent_in_every_optional_field() {
    let written = |file: Value| {
        let mut text = Vec::new();
        ProgramFile::parse(&file.to_string()).unwrap().program.write_json(&mut text).unwrap();
        String::from_utf8(text).unwrap()
    };
    let mut op = json!({"op": "compute", "allocates": {"weights": 1}, "actions": [{"kind": "F", "stage": 0}]});
    let clean = written(json!({"version": 1, "workers": [[op]]}));
    for field in "name peer root event data bytes time comm stream carries frees reads writes ops".split(' ') {
        op[field] = Value::Null;
    }
    for part in ["gradients", "optimizer", "activations", "receive_buffers"] {
        op["allocates"][part] = Value::Null;
    }
    op["actions"][0]["microbatch"] = Value::Null;
    let file = json!({"format": null, "version": 1, "comms": null, "resident": null, "workers": [[op]]});
    assert_eq!(written(file), clean);
}

#[test]
fn a_cold_group_with_many_peers_obeys_the_rules() {
    const PEERS: usize = 40;
    let sends: Vec<Value> = (1..=PEERS).map(|peer| json!({"op": "send", "peer": peer, "time": "1us"})).collect();
    let receiver =
        |peer| vec![json!({"op": "host", "time": format!("{}us", peer * 7 % 41)}), json!({"op": "recv", "peer": 0})];
    let mut draft = Draft { workers: vec![vec![json!({"op": "group", "ops": sends})]] };
    draft.workers.extend((1..=PEERS).map(receiver));
    let mut cold = Assumptions::default();
    cold.cold = true;
    let program = draft.program();
    let graph = Graph::new(&program, cold);
    let queued = Timing { contention: Contention { shared_links: None, slowdown: 2.0 }, ..Timing::default() };
    for timeline in [graph.simulate(), queued.simulate(&graph)] {
        assert_eq!(Oracle::new(&program, cold, &spans_of(&timeline)).verify(Standard::Exact), Ok(()));
        assert_eq!(timeline.step_time(), Nanos::from_micros(41));
    }

    // Worker 2 now makes its call only after worker 1's has returned, which waits for it.
    draft.workers[1].push(json!({"op": "send", "peer": 2, "comm": "other", "stream": "a"}));
    draft.workers[2].insert(0, json!({"op": "recv", "peer": 1, "comm": "other", "stream": "a"}));
    assert_eq!(findings(&draft, Assumptions::default()), [""; 0]);
    let program = draft.program();
    let verdict = check(&Graph::new(&program, cold).simulate(), None);
    let [Finding::Deadlock(cycle)] = &verdict.findings[..] else { panic!("{verdict:?}") };
    assert_eq!(cycle.culprits(&program), [WorkerId(1), WorkerId(2)]);
}

/// What the one pass handles: each worker computes on one stream, and uses each communicator on one.
fn like_a_pipeline(mut draft: Draft) -> Draft {
    for ops in &mut draft.workers {
        ops.retain(|op| ["compute", "record", "wait", "send", "recv"].iter().any(|kind| op["op"] == *kind));
        for (index, op) in ops.iter_mut().enumerate() {
            if op["op"] == "compute" {
                (op["stream"], op["allocates"], op["frees"]) = (json!("compute"), json!(index % 5), json!(index % 3));
            } else if moves_data(op) {
                op["stream"] = json!(if op["comm"] == "world" { "a" } else { "b" });
            }
            if op["op"] == "recv" {
                op["allocates"] = json!(2);
            }
        }
        ops.splice(..0, ["e", "f"].map(|event| json!({"op": "record", "event": event})));
    }
    draft
}

#[test]
fn a_quick_summary_is_that_of_the_timeline_and_only_a_clean_program_has_one() {
    let answers = Cell::new(0);
    proptest!(support::seeded(400), |(draft in any_draft(), is_changed in prop::bool::weighted(0.8))| {
        let program = if is_changed { like_a_pipeline(draft) } else { draft }.program();
        if let Some(summary) = Timing::default().quick_summary(&program, Assumptions::default()) {
            let graph = Graph::new(&program, Assumptions::default());
            let timeline = graph.simulate();
            prop_assert_eq!(check(&timeline, None), Default::default());
            prop_assert_eq!(summary, timeline.summary());
            answers.set(answers.get() + 1);
        }
    });
    assert!((200..380).contains(&answers.get()), "{answers:?}");
}
