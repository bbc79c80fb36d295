//! Flight Recorder dumps: real ones, and those of a generated job with planted faults.

use serde_json::{Value, json};

use super::job::{Job, RANKS};
use crate::common::{Folder, debubble};

const WHOLE: usize = usize::MAX;

/// Hosts that wait for each call or run ahead, with ring buffers that keep all, a step, or less.
const SETTINGS: [(usize, usize); 4] = [(0, WHOLE), (6, WHOLE), (3, 70), (0, 9)];

fn check(job: &Job) -> (i32, Value) {
    let run = job.dumps().run("check . --json");
    (run.status, run.json())
}

/// Plants a fault, and expects it as the only finding in every setting.
#[track_caller]
fn finds(kind: &str, culprits: &[usize], plant: impl Fn(&mut Job)) {
    for (lead, ring) in SETTINGS {
        let mut job = Job::new(lead, ring);
        plant(&mut job);
        let (status, result) = check(&job);
        let findings = result["findings"].as_array().unwrap().iter();
        let found: Vec<Value> = findings.map(|finding| json!([finding["kind"], finding["culprits"]])).collect();
        assert_eq!((status, found), (1, vec![json!([kind, culprits])]), "lead {lead}, ring {ring}: {result:#}");
    }
}

#[test]
fn a_healthy_job_is_safe_as_far_as_its_dumps_can_tell() {
    assert_eq!(check(&Job::new(0, WHOLE)).1["verdict"], "safe");
    let (status, result) = check(&Job::new(0, 70));
    assert_eq!((status, &result["warnings"][0]["kind"]), (0, &json!("history_lost")));

    let mut job = Job::new(0, 9);
    job.calls.iter_mut().for_each(|calls| calls.retain(|call| call.group.kind != "world"));
    let (status, result) = check(&job);
    assert_eq!((status, &result["verdict"], &result["findings"]), (4, &json!("inconclusive"), &json!([])));
}

#[test]
fn a_rank_that_stops() {
    for (rank, kind, later) in [(37, "tp", 4), (101, "pp", 3), (0, "dp", 1)] {
        finds("deadlock", &[rank], |job| {
            let place = job.find(rank, kind, later);
            job.calls[rank].truncate(place);
        });
    }
}

#[test]
fn a_rank_that_skips_a_collective() {
    finds("deadlock", &[13], |job| {
        let place = job.find(13, "tp", 0);
        job.calls[13].remove(place);
    });
}

#[test]
fn a_rank_that_swaps_two_groups() {
    finds("deadlock", &[70], |job| {
        let place = job.find(70, "world", 0);
        job.calls[70].swap(place - 1, place);
    });
}

#[test]
fn a_rank_with_another_collective_or_size() {
    finds("collective_mismatch", &[90], |job| {
        let place = job.find(90, "dp", 1);
        job.calls[90][place].parts[0].0 = "all_reduce";
    });
    finds("size_mismatch", &[45], |job| {
        let place = job.find(45, "tp", 5);
        job.calls[45][place].elements /= 2;
    });
    finds("size_mismatch", &[5, 37], |job| {
        let place = job.find(5, "pp", 0);
        job.calls[5][place].elements /= 2;
    });
}

#[test]
fn a_broken_link_is_no_fault_of_the_schedule() {
    finds("stalled", &[64, 65, 66, 67, 68, 69, 70, 71], |job| {
        let place = job.find(66, "tp", 3);
        job.calls[66][place].is_broken = true;
    });
}

#[test]
fn a_missing_dump_is_a_suspect_and_no_proof() {
    for (lead, ring) in SETTINGS {
        let mut job = Job::new(lead, ring);
        let place = job.find(37, "tp", 4);
        job.calls[37].truncate(place);
        job.without_dump = vec![37];
        let (status, result) = check(&job);
        assert_eq!((status, &result["missing_ranks"]), (4, &json!([37])), "{result:#}");
        assert!(result["unknowns"].to_string().contains("whether rank 37 ever came to"));
    }
    let mut job = Job::new(0, WHOLE);
    job.without_dump = vec![RANKS - 1];
    assert_eq!(check(&job).0, 4);

    finds("size_mismatch", &[45], |job| {
        let place = job.find(45, "tp", 5);
        job.calls[45][place].elements /= 2;
        job.without_dump = vec![3, 100];
    });
}

#[test]
fn explanations() {
    let text = |plant: &dyn Fn(&mut Job)| {
        let mut job = Job::new(2, WHOLE);
        plant(&mut job);
        job.dumps().run("check .").stdout
    };
    let stops = |job: &mut Job| job.calls[37].truncate(60);
    let plants: [&dyn Fn(&mut Job); 5] = [
        &stops,
        &|job| {
            let place = job.find(70, "world", 0);
            job.calls[70].swap(place - 1, place);
        },
        &|job| job.calls[3][0].elements = 7,
        &|job| job.calls[3][0].is_broken = true,
        &|job| {
            stops(job);
            job.without_dump.push(37);
        },
    ];
    insta::assert_snapshot!(plants.map(text).join("\n----\n"));
}

fn example(rank: usize) -> Vec<u8> {
    std::fs::read(format!("{}/examples/checking/hang/rank_{rank}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn real_dumps_say_the_same_pickled_or_as_json() {
    let pickled = debubble("check examples/checking/hang --json");
    assert_eq!((pickled.status, &pickled.json()["findings"][0]["ops"][0]["record_id"]), (1, &json!(6)));
    assert_eq!(pickled.stdout, debubble("check tests/cli/checking/hang-json --json").stdout);
}

#[test]
fn folders_as_they_are_found() {
    let folder = Folder::new();
    folder.run("check .").refuses_with("no Flight Recorder dumps here");
    folder.write("nccl_trace_rank_0", example(0)).write("nccl_trace_rank_1", "").write("train.log", "timeout");
    let run = folder.run("check .");
    assert!(
        run.status == 4 && run.stdout.contains("no dump of rank 1") && run.stderr.contains("passed over"),
        "{run:?}"
    );

    folder.write("nccl_trace_rank_1", &example(1)[..900]).run("check .").refuses_with("rank_1: at byte");
    folder.write("nccl_trace_rank_1", example(0)).run("check .").refuses_with("the file's name says rank 1");
    folder.write("nccl_trace_rank_1", example(1)).run("check . --serial").refuses_with("take no assumptions");
    folder.run("check . --fix").refuses_with("cannot be drawn or repaired");
    assert_eq!(
        folder.write("copy_1", example(1)).write("trace_1.json", r#"{"traceEvents": []}"#).run("check .").status,
        1
    );
    let other = r#"{"version": "2.10", "pg_config": {}, "entries": null}"#;
    folder.write("copy_1", other).run("check .").refuses_with("two dumps of rank 1 that differ");
}

/// Two ranks, each with entries of a name, a number and a state.
fn pair(ranks: [&[(&str, u64, &str)]; 2]) -> Value {
    let folder = Folder::new();
    for (rank, calls) in ranks.iter().enumerate() {
        let entries = calls.iter().enumerate().map(|(record, (name, number, state))| {
            let frames = [("send", "/lib/torch/distributed/c10d.py"), ("step", "train.py")]
                .map(|(name, file)| json!({"name": name, "filename": file, "line": 12}));
            json!({
                "record_id": record, "process_group": ["0", "default_pg"], "profiling_name": name, "state": state,
                "collective_seq_id": number, "p2p_seq_id": number, "frames": frames,
            })
        });
        let groups = json!({"0": {"desc": "default_pg", "ranks": "[0, 1]"}});
        let dump = json!({"version": "2.10", "pg_config": groups, "entries": entries.collect::<Vec<_>>()});
        folder.write(&format!("rank_{rank}.json"), dump.to_string());
    }
    folder.run("check . --json").json()
}

#[test]
fn what_ended_alone() {
    let result = pair([&[("nccl:send 0->1", 1, "completed")], &[]]);
    assert_eq!(result["findings"][0]["kind"], "incomplete");
    for early in [("nccl:recv 0<-1", 1, "completed"), ("nccl:all_reduce", 1, "completed")] {
        assert!(pair([&[early], &[]])["unknowns"][0].as_str().unwrap().contains("taken earlier"));
    }
}

#[test]
fn a_stall_blames_the_rank_that_never_started_and_names_the_line() {
    let result = pair([&[("nccl:all_reduce", 1, "started")], &[("nccl:all_reduce", 1, "scheduled")]]);
    assert_eq!(result["findings"][0]["culprits"], json!([1]));
    assert_eq!(result["findings"][0]["notes"][0], "rank 0 issued `all_reduce #1` in step at train.py:12");
}
