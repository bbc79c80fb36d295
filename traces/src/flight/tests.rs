//! What PyTorch's versions, backends and options do to dumps. The entries are made up after its source.

use debubble_sim::WorkerId;
use serde_json::{Value, json};

use super::{Dump, DumpReport};

const ENDED: &str = "completed";
const ISSUED: &str = "scheduled";

/// A record's number, name, `collective_seq_id`, `p2p_seq_id` and state.
type Entry<'a> = (u64, &'a str, u64, u64, &'a str);

/// A dump of a world of `ranks`, with the last enqueued and the last completed number.
fn file(ranks: u32, status: (i64, i64), entries: &[Entry<'_>]) -> Value {
    let entry = |(record, name, collective, transfer, state): &Entry<'_>| {
        json!({
            "record_id": record, "pg_id": 0, "process_group": ["0", "default_pg"], "profiling_name": name,
            "collective_seq_id": collective, "p2p_seq_id": transfer, "state": state, "time_created_ns": record,
            "input_sizes": [[8]], "input_dtypes": ["Float"], "output_sizes": [[8]], "output_dtypes": ["Float"],
            "frames": null, "retired": null,
        })
    };
    json!({
        "version": "2.10", "entries": entries.iter().map(entry).collect::<Vec<_>>(),
        "pg_config": {"0": {"desc": "default_pg", "ranks": format!("{:?}", Vec::from_iter(0..ranks))}},
        "pg_status": {"0": {"last_enqueued_collective": status.0.to_string(), "last_completed_collective": status.1}},
    })
}

fn set(mut file: Value, field: &str, value: &Value) -> Value {
    file["entries"].as_array_mut().unwrap().iter_mut().for_each(|entry| entry[field] = value.clone());
    file
}

fn parse(rank: u32, file: &Value) -> Dump {
    Dump::parse(WorkerId(rank), file.to_string().as_bytes()).unwrap()
}

/// `safe`, `inconclusive`, or each finding with its culprits.
fn verdict(files: impl IntoIterator<Item = Value>) -> String {
    let report = DumpReport::of((0..).zip(files).map(|(rank, file)| parse(rank, &file)).collect()).unwrap();
    let findings = report.findings.iter().map(|finding| format!("{} {}", finding.kind, json!(finding.culprits)));
    match (findings.collect::<Vec<_>>().join(", "), report.unknowns.is_empty()) {
        (findings, _) if !findings.is_empty() => findings,
        (_, true) => "safe".into(),
        (_, false) => "inconclusive".into(),
    }
}

/// What `dump` makes of the names of a send to the other of two ranks, and of a receive from it.
fn both(backend: &str, dump: impl Fn(&str, &str) -> Value) -> [Value; 2] {
    [(0, 1), (1, 0)]
        .map(|(own, peer)| dump(&format!("{backend}:send {own}->{peer}"), &format!("{backend}:recv {own}<-{peer}")))
}

#[test]
fn an_empty_only_active_dump_is_read_by_its_status() {
    let waiting = || file(2, (9, 8), &[(40, "nccl:all_reduce", 9, 0, ISSUED)]);
    assert_eq!(verdict([waiting(), file(2, (8, 8), &[])]), "deadlock [1]");
    assert_eq!(verdict([waiting(), file(2, (9, 9), &[])]), "stalled [0]");
    assert_eq!(verdict([waiting(), file(2, (9, 8), &[])]), "inconclusive");
    assert_eq!(verdict([file(2, (9, 9), &[]), file(2, (9, 9), &[])]), "inconclusive");
}

#[test]
fn only_active_dumps_keep_the_members_of_ended_batches() {
    let batches = |status, last: &[Entry<'_>]| {
        both("nccl", |send, recv| {
            let ended =
                [(1, send, 1, 1, ISSUED), (2, recv, 1, 1, ISSUED), (4, send, 1, 2, ISSUED), (6, recv, 1, 3, ISSUED)];
            file(2, status, &[&ended, last].concat())
        })
    };
    assert_eq!(verdict(batches((3, 3), &[])), "inconclusive");
    let [waiting, _] = batches((2, 3), &[(8, "nccl:all_reduce", 2, 3, ISSUED)]);
    let [_, idle] = batches((3, 3), &[]);
    assert_eq!(verdict([waiting, idle]), "deadlock [1]");

    let hanging = |send: &str, recv: &str| {
        file(2, (2, 1), &[(4, send, 1, 2, ISSUED), (5, recv, 1, 2, ISSUED), (6, "nccl:coalesced", 1, 2, ISSUED)])
    };
    assert_eq!(verdict(both("nccl", hanging)), "stalled [0,1]");
    let crossed = |send: &str, recv: &str| file(2, (6, 4), &[(7, send, 1, 5, ISSUED), (8, recv, 1, 6, ISSUED)]);
    assert_eq!(verdict(both("nccl", crossed)), "deadlock [0,1]");
}

#[test]
fn gloo_is_safe_only_if_every_rank_has_every_collective() {
    let gloo = |count: usize, ranks: &str| {
        let entries = [(0, "gloo:all_reduce", 1, 0, ISSUED), (1, "gloo:barrier", 2, 0, ISSUED)];
        let mut file = set(file(2, (2, 2), &entries[..count]), "retired", &json!(true));
        file["pg_config"] = json!({"": {"desc": "", "ranks": ranks}});
        file
    };
    assert_eq!(verdict([gloo(2, "[0, 1]"), gloo(2, "[0, 1]")]), "safe");
    for (count, ranks) in [(1, "[0, 1]"), (0, "[0, 1]"), (1, "[]")] {
        assert_eq!(verdict([gloo(2, ranks), gloo(count, ranks)]), "inconclusive");
    }
}

#[test]
fn only_stack_traces_show_the_batches_of_pytorch_2_16() {
    let crossed = |caller: Option<&str>| {
        let frames =
            json!(caller.map(|name| [name, "main"].map(|name| json!({"name": name, "filename": "a.py", "line": 1}))));
        let file = |send: &str, recv: &str| file(2, (2, -1), &[(0, send, 0, 1, ISSUED), (1, recv, 0, 2, ISSUED)]);
        verdict(both("nccl2", |send, recv| set(file(send, recv), "frames", &frames)))
    };
    assert_eq!(crossed(Some("batch_isend_irecv")), "stalled [0,1]");
    assert_eq!(crossed(Some("isend")), "deadlock [0,1]");
    assert_eq!(crossed(None), "inconclusive");
}

#[test]
fn batches_of_pytorch_2_5_do_not_count_as_collectives() {
    let job = |first_record: u64, last: &str| {
        let rank = |names: &[&str]| {
            let batches = names
                .iter()
                .zip(1..)
                .flat_map(|(name, number)| [(*name, number, ISSUED), ("nccl:coalesced", number, ENDED)]);
            let last = if names.len() == 2 { last } else { "nccl:all_reduce" };
            let calls = batches.chain([(last, names.len() as u64 + 1, ENDED)]);
            let entries =
                (first_record..).zip(calls).map(|(record, (name, number, state))| (record, name, number, 0, state));
            file(3, (3, 3), &entries.collect::<Vec<_>>())
        };
        verdict([rank(&["nccl:send 0->1"]), rank(&["nccl:recv 1<-0", "nccl:send 1->2"]), rank(&["nccl:recv 2<-1"])])
    };
    assert_eq!(job(0, "nccl:all_reduce"), "safe");
    assert_eq!(job(0, "nccl:broadcast"), "collective_mismatch [1]");
    assert_eq!(job(50, "nccl:all_reduce"), "inconclusive");
}

#[test]
fn an_all_to_all_must_add_up_once_all_members_are_there() {
    let rank = |ranks, expects: u64| {
        set(file(ranks, (1, -1), &[(0, "nccl:all_to_all", 1, 0, ISSUED)]), "output_sizes", &json!([[expects]]))
    };
    assert_eq!(verdict([rank(2, 4), rank(2, 12)]), "stalled [0,1]");
    assert_eq!(verdict([rank(2, 4), rank(2, 8)]), "size_mismatch [0,1]");
    assert_eq!(verdict([rank(3, 4), rank(3, 8)]), "inconclusive");
}

#[test]
fn the_latest_attempt_is_taken_whole() {
    let at = |path: &str, rank, time| {
        (path.into(), parse(rank, &file(2, (1, 1), &[(time, "nccl:all_reduce", 1, 0, ENDED)])))
    };
    let files = vec![
        at("a/quorum_9/0", 0, 5),
        at("b/quorum_9/1", 1, 5),
        at("a/quorum_10/0", 0, 7),
        at("a/quorum_10/0.json", 0, 7),
    ];
    let (dumps, warning) = Dump::latest_attempt(files).unwrap();
    assert_eq!(dumps.iter().map(|dump| (dump.rank.0, dump.latest_time())).collect::<Vec<_>>(), [(0, Some(7))]);
    assert!(warning.unwrap().message.contains("in quorum_10, were checked; for quorum_9"));
    assert!(Dump::latest_attempt(vec![at("x_0", 0, 1), at("y_0", 0, 2)]).unwrap_err().0.contains("x_0 and y_0"));
}
