//! Findings as data and as pictures, and in programs of any size.

use serde_json::{Value, json};

use crate::common::{Folder, Run, debubble};

fn check(workers: Value, options: &str) -> Run {
    let program = json!({"version": 1, "workers": workers});
    Folder::new().write("p.json", program.to_string()).run(&format!("check p.json {options}"))
}

fn message(op: &str, peer: usize, data: impl ToString) -> Value {
    json!({"op": op, "peer": peer, "data": data.to_string(), "bytes": "1MiB"})
}

#[test]
fn a_cycle_as_data() {
    insta::assert_snapshot!(debubble("check examples/checking/crossed-sends.csv --message 4MiB --json").stdout);
}

#[test]
fn culprits_stand_apart_from_those_that_wait() {
    let all = json!({"op": "all_reduce"});
    let crossed = |peer| json!([message("send", peer, "x"), message("recv", peer, "x"), all]);
    let result = check(json!([[all], crossed(3), [all], crossed(1), [all]]), "--json").json();
    assert_eq!(result["findings"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&result["findings"][0]["culprits"], &result["findings"][0]["waiting"]),
        (&json!([1, 3]), &json!([0, 2, 4]))
    );
}

#[test]
fn a_collective_in_a_cycle_blames_no_bystander() {
    let all = json!({"op": "all_reduce"});
    let result = check(json!([[all], [all, message("send", 2, "x")], [message("recv", 1, "x"), all]]), "--json").json();
    assert_eq!((&result["findings"][0]["culprits"], &result["findings"][0]["waiting"]), (&json!([1, 2]), &json!([0])));
}

#[test]
fn the_size_at_which_a_hang_bites_counts_every_waiting_message() {
    let row = |peer| [vec![message("send", peer, "x"); 4], vec![message("recv", peer, "x"); 4]].concat();
    let need = json!({"messages": 4, "buffer_bytes": 4 << 20, "bites_above_message_bytes": 512 << 10});
    assert_eq!(check(json!([row(1), row(0)]), "--json").json()["findings"][0]["hidden_by_buffering"], need);
    assert_eq!(check(json!([row(1), row(0)]), "--buffer 4MiB").status, 0);
    assert_eq!(check(json!([row(1), row(0)]), "--buffer 4194303").status, 1);
}

#[test]
fn a_reply_orders_two_uses_of_a_buffer() {
    let program = |reply_stream| {
        json!({"version": 1, "comms": {"back": [0, 1]}, "workers": [
            [{"op": "send", "peer": 1, "stream": "out", "reads": ["x"]},
             {"op": "recv", "peer": 1, "comm": "back"}, {"op": "compute", "writes": ["x"]}],
            [{"op": "recv", "peer": 0}, {"op": "send", "peer": 0, "comm": "back", "stream": reply_stream}]]})
    };
    let status = |stream| Folder::new().write("p.json", program(stream).to_string()).run("check p.json").status;
    assert_eq!((status("compute"), status("side")), (0, 1));
}

#[test]
fn built_ins_stay_quiet() {
    let run = debubble("check 1f1b");
    assert_eq!((run.status, run.stdout.as_str(), run.stderr.as_str()), (0, "safe\n", ""));
}

#[test]
fn the_named_placement_works() {
    for options in ["interleaved --serial", "zb-v --one-queue", "1f1b --cold --serial"] {
        let result = debubble(&format!("check {options} --json")).json();
        let Some(name) = result["findings"][0]["safe_transfers"].as_str() else {
            assert_eq!(result["verdict"], "safe");
            continue;
        };
        assert_eq!(debubble(&format!("check {options} --transfers {name}")).status, 0);
    }
}

#[test]
fn the_stall_is_drawn() {
    let folder = Folder::new();
    folder.write("s.csv", include_str!("../../../examples/checking/crossed-sends.csv"));
    assert_eq!(folder.run("check s.csv -o stall.svg").status, 1);
    assert!(["0SEND_F1", "1SEND_B0"].iter().all(|name| folder.read("stall.svg").contains(name)));
}

#[test]
fn a_long_ring_takes_a_few_lines() {
    let count: usize = 5000;
    let row = |worker: usize| {
        [message("send", (worker + 1) % count, "x"), message("recv", (worker + count - 1) % count, "x")]
    };
    let run = check(json!((0..count).map(row).collect::<Vec<_>>()), "");
    assert!(run.stdout.contains("workers 0-4999 wait for each other") && run.stdout.lines().count() < 32, "{run:?}");
    assert!(run.stdout.len() < 4000);
}

#[test]
fn a_long_leg_takes_one_line() {
    let work = vec![json!({"op": "compute"}); 50_000];
    let row = |peer| [&[message("send", peer, "x")][..], &work, &[message("recv", peer, "x")]].concat();
    let run = check(json!([row(1), row(0)]), "");
    assert!(run.stdout.contains("which is 50001 ops behind") && run.stdout.len() < 2000, "{run:?}");
}

#[test]
fn thousands_of_findings_are_counted() {
    let sends: Vec<Value> = (0..3000).map(|number| message("send", 1, number)).collect();
    let recvs: Vec<Value> = (0..3000).map(|number| message("recv", 0, number + 1)).collect();
    let run = check(json!([sends, recvs]), "");
    assert!(run.stdout.contains("wrong_message: 2997 more") && run.stdout.lines().count() < 36, "{run:?}");
    assert_eq!(check(json!([sends, recvs]), "--json").json()["omitted_findings"], json!({"wrong_message": 2900}));
}

#[test]
fn odd_names_and_layouts_are_quoted_safely() {
    let name = format!("{}\u{1b}[2J", "é→".repeat(60));
    let program = json!({"version": 1, "workers": [[{"op": "compute", "name": name}, {"op": "recv", "name": name, "peer": 1}], []]});
    for text in
        [program.to_string(), format!("{program:#}"), format!("{program:#}").replace('\n', "\r\n").replace("  ", "\t")]
    {
        let run = Folder::new().write("p.json", text).run("check p.json");
        assert!(
            run.status == 1 && run.stdout.contains("^ has no partner") && !run.stdout.contains('\u{1b}'),
            "{run:?}"
        );
    }
}

#[test]
fn one_race_is_found_among_thousands_of_streams() {
    let touch = |how: &str, stream: usize| json!({"op": "compute", "stream": stream.to_string(), how: [(stream / 2).to_string()]});
    let mut ops: Vec<Value> = (0..20_000).map(|buffer| touch("writes", 2 * buffer)).collect();
    ops.push(json!({"op": "sync"}));
    ops.extend((0..20_000).map(|buffer| touch("reads", 2 * buffer + 1)));
    ops.push(touch("writes", 14));
    let result = check(json!([ops]), "--json").json();
    assert_eq!((result["findings"].as_array().unwrap().len(), &result["findings"][0]["buffer"]), (1, &json!("7")));
}
