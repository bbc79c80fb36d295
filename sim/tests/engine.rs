//! The engine and the checker against the slow oracle, on random programs.

mod support;

use debubble_sim::internal::Overhead;
use debubble_sim::{Assumptions, Bytes, Graph, Nanos, Program, ProgramFile, Queues, Span, Timeline, check};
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
    fn the_shortcut_for_plain_ops_changes_nothing(draft in any_draft(), assumptions in assumptions()) {
        let program = draft.program();
        let graph = Graph::new(&program, assumptions);
        prop_assert_eq!(spans_of(&graph.simulate()), spans_of(&graph.simulate_with(&Overhead::default())));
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
    assert_eq!(Graph::new(&program, Assumptions::default()).simulate_with(&overhead).step_time(), Nanos(3_011_126));
}
