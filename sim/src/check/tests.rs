//! The checker against slow, obvious versions, on random programs under every assumption.

use std::collections::{BTreeSet, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::graph::{Dependency, Node};
use crate::{Assumptions, Bytes, Deadlock, Finding, Graph, OpId, Program, ProgramFile, Queues, Reason, check};

const WORKERS: usize = 3;

/// Ops are added to all workers in one global order, which cannot hang until `swaps` disturb it.
fn program(swaps: usize) -> impl Strategy<Value = Program> {
    let end = || (0..3usize, 0..12usize);
    let event = (0..10usize, 0..WORKERS, 1..WORKERS, 0..2usize, end(), end());
    let swap = (0..WORKERS, 0..30usize, 0..30usize);
    (prop::collection::vec(event, 1..24), prop::collection::vec(swap, 0..=swaps)).prop_map(|(events, swaps)| {
        let mut rows: Vec<Vec<Value>> = vec![Vec::new(); WORKERS];
        for (kind, worker, distance, choice, near, far) in events {
            let (peer, comm, event) = ((worker + distance) % WORKERS, ["world", "other"][choice], ["e", "f"][choice]);
            let touching = |mut op: Value, touch: usize| {
                if touch < 4 {
                    op[["reads", "writes"][touch % 2]] = json!([if touch < 2 { "x" } else { "y" }]);
                }
                op
            };
            let on = |mut op: Value, (stream, touch): (usize, usize)| {
                op["stream"] = json!(["compute", "a", "b"][stream]);
                touching(op, touch)
            };
            let message = |op, peer| json!({"op": op, "peer": peer, "bytes": 4 * distance});
            let with_comm = |mut op: Value| {
                op["comm"] = json!(comm);
                op
            };
            match kind {
                0 => rows[worker].push(on(json!({"op": "compute", "time": choice}), (near.0, near.1 % 4))),
                1 => rows[worker].push(on(json!({"op": "record", "event": event}), (near.0, 4))),
                2 => rows[worker].push(on(json!({"op": "wait", "event": event}), (near.0, 4))),
                3 => rows[worker].push([json!({"op": "sync"}), json!({"op": "sync", "stream": "a"})][choice].clone()),
                4 => (0..WORKERS).for_each(|member| {
                    let end = if member == worker { near } else { far };
                    rows[member].push(on(with_comm(json!({"op": "all_reduce", "bytes": 4})), end));
                }),
                5 => {
                    [(worker, peer, near), (peer, worker, far)].into_iter().for_each(|(own, other, (stream, touch))| {
                        let ops =
                            [touching(message("send", other), touch), touching(message("recv", other), 11 - touch)];
                        rows[own].push(on(with_comm(json!({"op": "group", "ops": ops})), (stream, 4)));
                    })
                }
                _ => {
                    rows[worker].push(on(with_comm(message("send", peer)), near));
                    rows[peer].push(on(with_comm(message("recv", worker)), far));
                }
            }
        }
        for (worker, one, other) in swaps {
            let length = rows[worker].len();
            if length > 0 {
                rows[worker].swap(one % length, other % length);
            }
        }
        let text = json!({"version": 1, "comms": {"other": [0, 1, 2]}, "workers": rows}).to_string();
        ProgramFile::parse(&text).unwrap().program
    })
}

fn assumptions() -> impl Strategy<Value = Assumptions> {
    let queues = prop::sample::select(&[Queues::Independent, Queues::Independent, Queues::One, Queues::Serial][..]);
    (prop::option::of(0..20u64), any::<bool>(), queues).prop_map(|(buffer, cold, queues)| Assumptions {
        buffer: buffer.map(Bytes),
        cold,
        queues,
        ..Assumptions::default()
    })
}

/// Every op that has surely ended when `op` gets its turn.
fn ended_before(graph: &Graph<'_>, op: OpId) -> HashSet<OpId> {
    let mut seen = HashSet::new();
    let mut stack = vec![Node::ready(op)];
    while let Some(node) = stack.pop() {
        if seen.insert(node) {
            graph.dependencies(node, |dependency| {
                if let Dependency::After(earlier, _) = dependency {
                    stack.push(earlier);
                }
            });
        }
    }
    let has_ended = |op: &OpId| {
        let mut found = seen.contains(&Node::end(*op));
        graph.dependencies(Node::end(*op), |dependency| {
            found |= matches!(dependency, Dependency::After(leader, Reason::Together) if seen.contains(&leader));
        });
        found
    };
    graph.program().ops().map(|op| op.id()).filter(has_ended).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn races_are_those_that_comparing_every_pair_finds(program in program(1), assumptions in assumptions()) {
        let graph = Graph::new(&program, assumptions);
        let timeline = graph.simulate();
        let ended: Vec<_> = program.ops().filter(|op| timeline.span(op.id()).is_some()).collect();
        let before: Vec<_> = program.ops().map(|op| ended_before(&graph, op.id())).collect();
        let is_ordered = |one: OpId, other: OpId| before[one.index()].contains(&other) || before[other.index()].contains(&one);
        let mut expected = BTreeSet::new();
        for (writer, other) in ended.iter().flat_map(|writer| ended.iter().map(move |other| (writer, other))) {
            if writer.worker() == other.worker() && writer.id() != other.id() && !is_ordered(writer.id(), other.id()) {
                let shared = writer.writes().iter().filter(|buffer| other.reads().contains(buffer) || other.writes().contains(buffer));
                expected.extend(shared.map(|buffer| (writer.worker(), *buffer)));
            }
        }

        let mut found = BTreeSet::new();
        for finding in check(&timeline, None).findings {
            if let Finding::DataRace { buffer, first, second } = finding {
                prop_assert!(!is_ordered(first, second));
                prop_assert!(found.insert((program.op(first).worker(), buffer)));
            }
        }
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn every_stall_is_explained_by_a_closed_cycle_of_stuck_ops(program in program(4), assumptions in assumptions()) {
        let graph = Graph::new(&program, assumptions);
        let timeline = graph.simulate();
        let deadlocks = super::deadlock::find(&timeline);
        prop_assert_eq!(deadlocks.is_empty(), timeline.is_complete());
        for deadlock in deadlocks {
            let Deadlock::Cycle(links) = deadlock else { panic!("every op has a partner: {deadlock:?}") };
            prop_assert!(links[0].is_meeting());
            for (link, next) in links.iter().zip(links.iter().cycle().skip(1)) {
                prop_assert_eq!(link.waits_for, next.op);
                prop_assert!(timeline.span(link.op).is_none());
                let [worker, awaited] = [link.op, link.waits_for].map(|op| program.op(op).worker());
                prop_assert_eq!(link.is_meeting(), worker != awaited || matches!(link.reason, Reason::Connect(_)));
                if matches!(link.reason, Reason::Partner | Reason::Together) {
                    prop_assert_eq!(graph.leader(link.op), graph.leader(link.waits_for));
                }
            }
        }
    }

    #[test]
    fn margins_are_those_that_trying_everything_finds(program in program(2)) {
        let plain = Assumptions::default();
        if plain.completes(&program) {
            let hanging = plain.stricter_that_hang(&program);
            prop_assert!(hanging.iter().all(|stricter| !stricter.completes(&program)));
            let is_named = |cold, queues| hanging.contains(&Assumptions { cold, queues, ..plain });
            let hangs = |cold, queues| !Assumptions { cold, queues, ..plain }.completes(&program);
            prop_assert_eq!(is_named(true, Queues::Independent), hangs(true, Queues::Independent));
            prop_assert_eq!(is_named(false, Queues::One), hangs(false, Queues::One));
            prop_assert_eq!(!hanging.is_empty(), hangs(true, Queues::Serial));
        } else {
            let least = (0..=64).map(Bytes).find(|size| Assumptions { buffer: Some(*size), ..plain }.completes(&program));
            prop_assert_eq!(plain.buffer_need(&program).map(|need| need.bytes), least);
        }
    }
}
