//! Repairs of scrambled programs, held against what a repair must keep and against brute force.

use std::collections::{BTreeMap, BTreeSet};

use debubble_sim::{Assumptions, Graph, OpKind, Program, ProgramFile, Queues, check};
use fastrand::Rng;
use serde_json::{Value, json};

use super::program::{ProgramRepair, RepairError};

type Rows = Vec<Vec<Value>>;

fn parse(rows: &Rows) -> Program {
    ProgramFile::parse(&json!({"version": 1, "workers": rows}).to_string()).unwrap().program
}

fn is_safe(program: &Program, assumptions: Assumptions) -> bool {
    check(&Graph::new(program, assumptions).simulate(), None).is_safe()
}

fn is_message(op: &Value) -> bool {
    op.get("peer").is_some()
}

/// A safe program on one stream, after some neighbouring messages have changed places.
fn scrambled(rng: &mut Rng) -> Rows {
    let mut rows: Rows = vec![Vec::new(); rng.usize(2..5)];
    for number in 0..rng.usize(4..20) {
        let sender = rng.usize(..rows.len());
        let receiver = (sender + rng.usize(1..rows.len())) % rows.len();
        let name = format!("op{number}");
        if rng.u8(..4) == 0 {
            rows[sender].push(json!({"op": "compute", "name": name, "time": 1}));
        } else {
            rows[sender].push(json!({"op": "send", "peer": receiver, "data": name, "bytes": 8}));
            rows[receiver].push(json!({"op": "recv", "peer": sender, "data": name, "bytes": 8}));
        }
    }
    for _ in 0..rng.usize(1..4) {
        if let Some((worker, place)) = rng.choice(swaps(&rows)) {
            rows[worker].swap(place, place + 1);
        }
    }
    rows
}

fn swaps(rows: &Rows) -> Vec<(usize, usize)> {
    let places = rows.iter().enumerate().flat_map(|(worker, row)| (1..row.len()).map(move |next| (worker, next - 1)));
    places.filter(|(worker, place)| rows[*worker][*place..*place + 2].iter().all(is_message)).collect()
}

/// For each op, the compute that it must stay behind if it is no receive, or ahead of if it is one.
fn obligations(program: &Program) -> BTreeMap<String, BTreeSet<String>> {
    let ops = program.ops().filter(|op| op.kind() != OpKind::Group);
    let obligations = ops.map(|op| {
        let is_recv = matches!(op.kind(), OpKind::Recv(_));
        let work = program.ops_of(op.worker()).filter(|other| other.kind() == OpKind::Compute);
        (
            op.to_string(),
            work.filter(|other| (other.id() > op.id()) == is_recv).map(|other| other.to_string()).collect(),
        )
    });
    obligations.collect()
}

#[test]
fn repairs_are_safe_keep_the_work_and_are_found_where_one_swap_would_do() {
    let mut rng = Rng::with_seed(4);
    let (mut broken, mut repaired) = (0, 0);
    for _ in 0..1500 {
        let rows = scrambled(&mut rng);
        let program = parse(&rows);
        let mut assumptions = Assumptions::default();
        assumptions.queues = if rng.bool() { Queues::Serial } else { Queues::Independent };
        if is_safe(&program, assumptions) {
            assert_eq!(ProgramRepair::find(&program, assumptions).unwrap().changes, []);
            continue;
        }
        broken += 1;
        let Ok(repair) = ProgramRepair::find(&program, assumptions) else {
            for (worker, place) in swaps(&rows) {
                let mut swapped = rows.clone();
                swapped[worker].swap(place, place + 1);
                assert!(!is_safe(&parse(&swapped), assumptions), "missed a repair of {}", json!(rows));
            }
            continue;
        };
        repaired += 1;
        assert!(is_safe(&repair.program, assumptions));
        let (before, after) = (obligations(&program), obligations(&repair.program));
        assert!(before.keys().eq(after.keys()));
        assert!(before.iter().all(|(op, work)| work.is_subset(&after[op])), "{}", json!(rows));
    }
    assert!(broken > 500 && repaired * 100 >= broken * 99, "{repaired} of {broken}");
}

fn repair(rows: Value) -> Result<Vec<String>, RepairError> {
    let repair = ProgramRepair::find(&parse(&serde_json::from_value(rows).unwrap()), Assumptions::default())?;
    Ok(repair.changes.into_iter().map(|change| change.description).collect())
}

#[test]
fn nothing_is_sent_before_it_exists() {
    let relay = |peer, middle: Value, sent| json!([{"op": "recv", "peer": peer, "data": "x", "writes": ["in"]}, middle, {"op": "send", "peer": peer, "data": sent}]);
    for middle in [json!({"op": "compute"}), json!({"op": "sync"}), json!({"op": "record", "event": "e"})] {
        assert_eq!(repair(json!([relay(1, middle.clone(), "x"), relay(0, middle, "x")])), Err(RepairError::Cycle));
    }
    let in_place =
        |peer| json!([{"op": "send", "peer": peer, "reads": ["x"]}, {"op": "recv", "peer": peer, "writes": ["x"]}]);
    assert_eq!(repair(json!([in_place(1), in_place(0)])), Err(RepairError::Cycle));
}

#[test]
fn unlabelled_messages_keep_their_partners() {
    let rows = json!([
        [{"op": "send", "peer": 1, "bytes": 4}, {"op": "send", "peer": 1, "bytes": 8}],
        [{"op": "recv", "peer": 0, "bytes": 8}, {"op": "recv", "peer": 0, "bytes": 4}],
    ]);
    assert_eq!(repair(rows), Err(RepairError::Mismatch));
}

#[test]
fn an_early_receive_moves_down_with_its_record() {
    let rows = json!([
        [
            {"op": "recv", "peer": 1, "data": "grad", "stream": "net"},
            {"op": "record", "event": "arrived", "stream": "net"},
            {"op": "compute", "name": "F"},
            {"op": "record", "event": "made"},
            {"op": "wait", "event": "made", "stream": "net"},
            {"op": "send", "peer": 1, "data": "act", "stream": "net"},
            {"op": "wait", "event": "arrived"},
            {"op": "compute", "name": "B"},
        ],
        [{"op": "recv", "peer": 0, "data": "act"}, {"op": "compute"}, {"op": "send", "peer": 0, "data": "grad"}],
    ]);
    assert_eq!(repair(rows).unwrap(), ["`recv grad from 1` now comes after `send act to 1`"]);
}

#[test]
fn a_fault_in_a_loop_is_mended_everywhere() {
    let (workers, rounds) = (16, 500);
    let row = |worker: usize| {
        let round = [
            json!({"op": "compute"}),
            json!({"op": "send", "peer": (worker + 1) % workers}),
            json!({"op": "recv", "peer": (worker + workers - 1) % workers}),
        ];
        round.iter().cycle().take(3 * rounds).cloned().collect()
    };
    assert_eq!(repair(json!((0..workers).map(row).collect::<Rows>())).unwrap().len(), workers * rounds);
}
