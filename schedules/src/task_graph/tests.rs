use debubble_sim::{Assumptions, Finding, Graph, Nanos, check};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::step::Step;
use super::*;

/// Reads `name actor inputs transport [collective]` from each line. What nothing reads is an output.
fn graph(lines: &str) -> TaskGraph {
    let rows: Vec<Vec<&str>> = lines.split([';', '\n']).map(|line| line.split_whitespace().collect()).collect();
    let mut actors: Vec<&str> = rows.iter().map(|row| row[1]).collect();
    actors.sort_unstable();
    actors.dedup();
    let is_read = |name: &str| rows.iter().any(|row| row[2].split(',').any(|input| input == name));
    let task = |row: &Vec<&str>| {
        let transport = if is_read(row[0]) { row[3] } else { "host" };
        let inputs: Vec<&str> = row[2].split(',').collect();
        json!({"name": row[0], "actor": row[1], "inputs": inputs, "transport": transport, "collective": row.get(4)})
    };
    let outputs: Vec<&str> = rows.iter().map(|row| row[0]).filter(|name| !is_read(name)).collect();
    let tasks: Vec<Value> = rows.iter().map(task).collect();
    TaskGraph::parse(&json!({"version": 1, "actors": actors, "outputs": outputs, "tasks": tasks}).to_string()).unwrap()
}

/// Each actor's order, as `R0 C0 W0`, with `r` for a receive that stands alone.
fn spelt(order: &TaskOrder<'_>) -> Vec<String> {
    let spell = |step: &Step| match *step {
        Step::Read { task, .. } => format!("R{}", order.graph.task(task).position),
        Step::Compute(task) => format!("C{}", order.graph.task(task).position),
        Step::Write(task) => format!("W{}", order.graph.task(task).position),
        Step::Receive(_) => "r".into(),
    };
    order.rows.iter().map(|row| row.iter().map(spell).collect::<Vec<_>>().join(" ")).collect()
}

fn run(order: &TaskOrder<'_>) -> (Vec<Finding>, Nanos) {
    let program = order.to_program().unwrap();
    let graph = Graph::new(&program, Assumptions::default());
    let timeline = graph.simulate();
    let verdict = check(&timeline, None);
    assert!(verdict.warnings.iter().all(|warning| !warning.message.contains("record")), "{:?}", verdict.warnings);
    (verdict.findings, timeline.step_time())
}

#[test]
fn a_ring_receives_before_it_computes() {
    let ring = graph("a0 a input nccl; b0 b input nccl; c0 c input nccl; a1 a c0 host; b1 b a0 host; c1 c b0 host");
    assert_eq!(spelt(&ring.order(Overlap::Off)), ["R0 C0 W0 R1 C1 W1", "R1 R0 C0 W0 C1 W1", "R1 R0 C0 W0 C1 W1"]);
}

#[test]
fn a_join_gets_a_receive_for_each_message() {
    let join = graph("x a input nccl; y b x nccl; z c x nccl; sum a y,z host");
    let order = join.order(Overlap::Off);
    assert_eq!(spelt(&order)[0], "R0 C0 W0 r R1 C1 W1");
    assert_eq!(run(&order), (vec![], Nanos::from_millis(3)));
}

#[test]
fn a_read_moves_ahead_unless_its_data_depends_on_what_it_passes() {
    let free = graph("x a input nccl; p c x host; y b input nccl; q c y host");
    assert_eq!(spelt(&free.order(Overlap::On))[2], "R0 R1 C0 W0 C1 W1");

    let round_trip = graph("x a input host; y b x nccl; z a y host");
    let order = round_trip.order(Overlap::On);
    assert_eq!(spelt(&order)[0], "R0 C0 W0 R1 C1 W1");
    assert_eq!(order.held_back().collect::<Vec<_>>(), ["z"]);
}

#[test]
fn a_host_result_does_not_hold_up_its_writer() {
    // `x` is read only after `y`, which its writer makes later.
    let late = graph("x a input host; y a input host; p b y host; q b x host");
    assert_eq!(run(&late.order(Overlap::Off)), (vec![], Nanos::from_millis(4)));
}

#[test]
fn collectives_that_wait_for_each_other_are_unsafe() {
    let chained = graph("x a input host sum; y b x host sum");
    let crossed = graph("x a input host one; y b input host two; p a input host two; q b input host one");
    for overlap in [Overlap::Off, Overlap::On] {
        assert_eq!(run(&chained.order(overlap)).0[0].kind(), "deadlock");
        assert_eq!(run(&crossed.order(overlap)).0[0].kind(), "wrong_message");
    }
}

/// Valid graphs: each entry is a task, or an all-reduce of two.
fn any_graph() -> impl Strategy<Value = String> {
    let entry = (0..4usize, prop::collection::vec(any::<prop::sample::Index>(), 1..3), any::<bool>(), 0..8);
    prop::collection::vec(entry, 1..24).prop_map(|entries| {
        let mut names = vec!["input".to_owned()];
        let mut lines = Vec::new();
        for (number, (actor, inputs, is_nccl, kind)) in entries.into_iter().enumerate() {
            let inputs = inputs.iter().map(|index| index.get(&names).as_str()).collect::<Vec<_>>().join(",");
            let transport = if is_nccl { "nccl" } else { "host" };
            let (members, collective) = if kind == 0 { (2, format!("sum{number}")) } else { (1, String::new()) };
            for member in 0..members {
                names.push(format!("t{number}.{member}"));
                lines.push(format!("t{number}.{member} a{} {inputs} {transport} {collective}", (actor + member) % 4));
            }
        }
        lines.join("\n")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_valid_graph_gets_a_safe_order_and_survives_writing(lines in any_graph()) {
        let graph = graph(&lines);
        let mut text = Vec::new();
        graph.write_json(&mut text).unwrap();
        let again = TaskGraph::parse(std::str::from_utf8(&text).unwrap()).unwrap();
        for overlap in [Overlap::Off, Overlap::On] {
            let order = graph.order(overlap);
            prop_assert_eq!(run(&order).0, vec![]);
            prop_assert_eq!(&order.rows, &again.order(overlap).rows);
        }
    }

    #[test]
    fn reads_are_held_back_only_if_moving_them_all_is_unsafe(lines in any_graph()) {
        let graph = graph(&lines);
        let mut all_moved = graph.order(Overlap::Off);
        all_moved.overlap = Overlap::On;
        all_moved.rows = all_moved.rows.iter().map(|row| move_as_ray_does(&graph, row)).collect();
        let order = graph.order(Overlap::On);
        if order.held_back().len() == 0 {
            prop_assert_eq!(order.rows, all_moved.rows);
        } else {
            prop_assert!(!reads_follow_their_writes(&all_moved) || !run(&all_moved).0.is_empty());
        }
    }
}

fn move_as_ray_does(graph: &TaskGraph, row: &[Step]) -> Vec<Step> {
    let uses_nccl = |step: Step| match step {
        Step::Read { task, .. } => graph.reads_nccl(task),
        Step::Write(task) => graph.is_nccl(task),
        other => matches!(other, Step::Receive(_)),
    };
    let mut row = row.to_vec();
    for index in 0..row.len() {
        let stop = row[..index].iter().rposition(|step| matches!(step, Step::Compute(_)) || uses_nccl(*step));
        if let (Step::Read { .. }, true, Some(stop)) = (row[index], uses_nccl(row[index]), stop)
            && matches!(row[stop], Step::Compute(_))
        {
            row[stop..=index].rotate_right(1);
        }
    }
    row
}

/// A program cannot show this fault: a `sync` on an event that is not yet recorded does nothing.
fn reads_follow_their_writes(order: &TaskOrder<'_>) -> bool {
    order.rows.iter().all(|row| {
        row.iter().enumerate().all(|(index, step)| match step {
            Step::Read { task, .. } => {
                order.graph.inputs[*task].iter().all(|input| !row[index..].contains(&Step::Write(*input)))
            }
            _ => true,
        })
    })
}
