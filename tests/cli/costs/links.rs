//! Which link times a transfer.

use debubble_sim::internal::{Cluster, LinkCurve, LinkOp, Traffic};
use debubble_sim::{Bytes, Collective, Nanos};

use super::{MS, origin, result, simulate, warnings};
use crate::common::Folder;

const LOG: &str = "--costs examples/links.nccl-tests.txt";

/// The time that one microbatch spends in messages on its way through four workers, in microseconds.
fn one_way(options: &str) -> u64 {
    (simulate(&format!("gpipe -p 4 -m 1 {options}"))["step_time_ns"].as_u64().unwrap() - 12 * MS) / 2000
}

#[test]
fn messages_use_the_link_that_they_cross() {
    assert_eq!(one_way(&format!("{LOG} --message 10MB")), 3 * 40);
    assert_eq!(one_way(&format!("{LOG} --message 55MB")), 3 * 175);
    assert_eq!(one_way(&format!("{LOG} --message 10MB --gpus-per-node 2")), 2 * 40 + 250);
    assert_eq!(one_way(&format!("{LOG} --message 10MB --gpus-per-node 2 --replicas 2")), 3 * 250);
    assert_eq!(one_way(&format!("{LOG} --message 20MB --gpus-per-node 4 --tensor-parallel 2")), 2 * 40 + 250);
}

#[test]
fn options_override_a_log() {
    assert_eq!(one_way(&format!("{LOG} --message 10MB --transfer-time 7us")), 3 * 7);
    assert_eq!(one_way(&format!("{LOG} --message 10MB --latency 5us --bandwidth 10GB/s")), 3 * 1005);
    assert_eq!(
        one_way(&format!("{LOG} --message 10MB --gpus-per-node 2 --inter-node-bandwidth 8Gb/s")),
        2 * 40 + 10_000
    );
    assert_eq!(one_way(&format!("{LOG} --message 10MB --gpus-per-node 2 --bandwidth 10GB/s")), 2 * 1000 + 250);
    assert_eq!(one_way("--message 10MB --gpus-per-node 2 --bandwidth 10GB/s"), 3 * 1000);
}

#[test]
fn doubts_about_a_link_are_said() {
    let beyond = simulate(&format!("1f1b {LOG} --message 1GiB"));
    assert!(warnings(&beyond, "extrapolation").contains("the send of 1 GiB"));
    assert_eq!(origin(&beyond, "transfer-time"), "measured");
    assert!(warnings(&simulate(&format!("1f1b {LOG}")), "unknown_size").contains("--message"));
    let lacking = simulate(&format!("1f1b {LOG} --message 10MB --replicas 2 --weights 1GB"));
    assert!(warnings(&lacking, "missing_link").contains("all_reduce_perf"));
}

#[test]
fn a_job_that_fits_one_node_says_nothing_of_others() {
    let result = simulate(&format!("interleaved -p 4 -v 2 {LOG} --message 1GiB --gpus-per-node 4"));
    assert!(result.to_string().contains("in one node") && !result.to_string().contains("between nodes"));
}

#[test]
fn terapipes_communication_file_goes_by_tokens() {
    let folder = Folder::new();
    folder.write("c.json", r#"{"model_name": "m", "tensor_sizes": [100, 300], "mean": [0.001, 0.005], "std": [0, 0]}"#);
    let run = folder.run("simulate gpipe -p 2 -m 1 --costs c.json --microbatch-size 2 --tokens 100 --json");
    assert_eq!(result(run)["step_time_ns"], (6 + 2 * 3) * MS);
    let run = folder.run("simulate gpipe -p 2 -m 1 --costs c.json --json");
    assert!(warnings(&result(run), "unknown_size").contains("--tokens"));
}

#[test]
fn a_programs_own_times_stay_and_the_rest_come_from_the_links() {
    let worker = r#"[{"op": "all_reduce", "bytes": 4000000}, {"op": "all_gather", "bytes": 4000000, "time": 100}]"#;
    let folder = Folder::new();
    folder.write("p.json", format!(r#"{{"version": 1, "workers": [{}]}}"#, [worker; 4].join(",")));
    let step = |options: &str| result(folder.run(&format!("simulate p.json {options} --json")))["step_time_ns"].clone();
    assert_eq!(step(""), 100 * MS);
    assert_eq!(step("--latency 1ms --bandwidth 1GB/s"), (100 + 6 + 6) * MS);
    let layers = folder.write("t.json", r#"{"1_8_0": {"forward_mean": 1, "backward_mean": 1}}"#);
    assert!(layers.run("simulate p.json --costs t.json").stderr.contains("--costs has no effect"));
    // Two members on each node have two NICs between them, or one.
    let two_nodes = "--gpus-per-node 2 --bandwidth 100GB/s --inter-node-bandwidth 1GB/s";
    assert_eq!(step(two_nodes), (100 + 3) * MS);
    assert_eq!(step(&format!("{two_nodes} --nics-per-node 1")), (100 + 6) * MS);
}

#[test]
fn a_measured_collective_carries_over_to_other_groups_with_a_warning() {
    let mut cluster = Cluster::default();
    cluster.gpus_per_node = Some(4);
    for (gpus, nodes, time) in [(4, 1, 1500), (8, 2, 7000)] {
        let mut curve = LinkCurve::new(LinkOp::Collective(Collective::AllReduce), vec![(1000, Nanos(time))]);
        (curve.gpus, curve.nodes) = (Some(gpus), Some(nodes));
        cluster.curves.push(("log".into(), curve));
    }
    let answer = |collective, gpus, nodes| {
        let traffic = Traffic::new(LinkOp::Collective(collective), Bytes(1000), gpus, nodes);
        (cluster.time(traffic).0, cluster.describe("", traffic).1.is_some())
    };
    assert_eq!(answer(Collective::AllReduce, 4, 1), (1500, false));
    assert_eq!(answer(Collective::AllReduce, 8, 2), (7000, false));
    assert_eq!(answer(Collective::AllReduce, 2, 1), (1000, true));
    assert_eq!(answer(Collective::AllGather, 4, 1), (750, true));
    // 4/7 of the volume, through a quarter of the NICs.
    assert_eq!(answer(Collective::AllReduce, 2, 2), (7000 * 4 / 7 * 4, true));
    assert_eq!(answer(Collective::AllToAll, 4, 1), (0, true));
}
