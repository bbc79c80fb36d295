//! Layouts and edits that real logs have. The times are made up.

use debubble_sim::Nanos;
use serde_json::json;

use super::NcclLog;

const HEADER: &str = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
const END: &str = "# Out of bounds values : 0 OK\n";

/// The only curve's operation, GPUs, nodes and last time in microseconds, and the kinds of warning.
#[track_caller]
fn read(text: &str) -> (&'static str, Option<u32>, Option<u32>, u64, Vec<&'static str>) {
    let log = NcclLog::parse(text).unwrap();
    let [curve] = &log.table.links[..] else { panic!("{log:?}") };
    let warnings = log.warnings.iter().map(|warning| warning.kind).collect();
    (curve.operation.name(), curve.gpus, curve.nodes, curve.times.last().unwrap().1.0 / 1000, warnings)
}

/// Rank lines of nodes with `size` GPUs.
fn ranks(ranks: impl IntoIterator<Item = u32>, size: u32) -> String {
    let line = |rank| format!("# Rank {rank} Group 0 Pid 7 on node{} device {} [0x18] GPU\n", rank / size, rank % size);
    ranks.into_iter().map(line).collect()
}

/// 100 MB in 1 ms.
fn all_reduce(ranks: &str, gpus: f64) -> String {
    let busbw = 200.0 * (gpus - 1.0) / gpus;
    format!("all_reduce_perf\n{ranks}{HEADER}100000000 25000000 float sum -1 1000.0 100.00 {busbw:.2} 0 1 1 1 0\n{END}")
}

#[test]
fn the_host_s_times_give_way_to_the_bandwidth() {
    let rows = "8 2 float sum -1 7.40 0.00 0.00 0 7.20 0.00 0.00 0\n\
                100000000 25000000 float sum -1 7.79 200.00 300.00 0 7.59 200.00 300.00 0\n";
    let start = format!("all_reduce_perf\n{}{}", ranks(0..4, 8), HEADER.replace("time", "cputime"));
    assert_eq!(read(&format!("{start}{rows}{END}")), ("all_reduce", Some(4), Some(1), 500, vec!["host_times"]));
    assert_eq!(NcclLog::parse(rows).unwrap().table.links[0].times, [(100_000_000, Nanos(500_000))]);
    let only_small = format!("{start}{}\n{END}", rows.lines().next().unwrap());
    assert!(NcclLog::parse(&only_small).unwrap_err().message.contains("without -C"));
}

#[test]
fn the_first_layout_is_in_milliseconds() {
    let ranks = ranks(0..4, 4).replace("Group 0 Pid 7 ", "");
    for (columns, row, operation) in [
        ("op", "25000000 float sum 10.000 10.00 15.00 2e-07", "all_reduce"),
        ("op", "6250000 float sum 10.000 7.50 7.50 2e-07", "reduce_scatter"),
        ("", "6250000 float 10.000 7.50 7.50 0e+00", "all_gather"),
        ("root", "25000000 float 0 10.000 10.00 10.00 0e+00", "broadcast"),
    ] {
        let log = format!("{ranks}# bytes N type {columns} time algbw busbw res\n100000000 {row}\n{END}");
        assert_eq!(read(&log), (operation, Some(4), Some(1), 10_000, vec!["unnamed_test"]));
        assert_eq!(read(&format!("100000000 {row}")).3, 10_000);
    }
}

#[test]
fn rank_lines_that_were_cut_down() {
    let group = |ranks: String, gpus| {
        let (_, gpus, nodes, _, warnings) = read(&all_reduce(&ranks, gpus));
        (gpus.unwrap(), nodes.unwrap(), warnings == ["abridged_log"])
    };
    assert_eq!(group(ranks(0..16, 8), 16.0), (16, 2, false));
    assert_eq!(group(ranks([0, 1, 14, 15], 8), 16.0), (16, 2, true));
    assert_eq!(group(ranks([15], 4), 16.0), (16, 4, true));
    assert_eq!(group(ranks([1], 1), 2.0), (2, 2, true));
    assert_eq!(group(ranks(0..3, 8), 256.0), (256, 32, true));
    // With NCCL_TESTS_SPLIT the gaps are real.
    assert_eq!(group(ranks([0, 8], 8), 2.0), (2, 2, false));
    let split: String =
        (0..16).map(|rank| ranks([rank], 8).replace("Group 0", &format!("Group {}", rank % 8))).collect();
    assert_eq!(group(split, 2.0), (2, 2, false));
}

#[test]
fn mpirun_s_tags_may_stand_anywhere() {
    let log = all_reduce(&ranks(0..2, 1), 2.0);
    for tag in ["[1,0]<stdout>:", "[prterun-node0-77@1,0]<stdout>: "] {
        for at in 0..log.len() {
            assert_eq!(read(&format!("{}{tag}{}", &log[..at], &log[at..])), read(&log), "at {at}");
        }
    }
}

#[test]
fn unnamed_all_to_alls() {
    let old =
        |heading| format!("# size count type {heading} time algbw busbw error\n8000 250 float 8.00 1.00 0.88 0e+00\n");
    assert_eq!((read(&old("redop")).0, read(&old("")).0), ("all_to_all", "all_gather"));

    let log = NcclLog::parse(&format!("{HEADER}8000 250 float none -1 8.00 1.00 0.88 N/A 8.00 1.00 0.88 N/A\n{END}"));
    let log = log.unwrap();
    assert_eq!(log.table.links.len(), 2);
    assert!(log.warnings[0].message.contains("all_gather_perf and alltoall_perf look alike"));
}

#[test]
fn a_root_before_bandwidths_of_one_decimal() {
    assert_eq!(read(&format!("{HEADER}1000000000 250000000 float none 0 800.00 1250.0 1250.0 0 1 1 1 0\n")).3, 800);
}

#[test]
fn json_logs() {
    let log = |times| {
        let devices =
            [("a", 0), ("a", 1), ("b", 0), ("b", 1)].map(|(host, group)| json!({"hostname": host, "group": group}));
        let result = json!({"size": 8_000_000, "count": 2_000_000, "type": "float", "redop": "sum", "root": "    -1",
            "out_of_place": times, "in_place": null});
        let config = json!({"nthreads": 2, "ngpus": 2, "devices": devices});
        json!({"version": 3, "nccl_version": 22809, "args": ["./build/all_reduce_perf"], "config": config, "results": [result]}).to_string()
    };
    let plain = log(json!({"time": 100.0, "alg_bw": 80.0, "bus_bw": 140.0}));
    assert_eq!(read(&plain), ("all_reduce", Some(8), Some(2), 100, vec![]));
    assert_eq!(read(&log(json!({"cpu_time": 7.0, "alg_bw": 80.0, "bus_bw": 140.0}))).3, 100);
    assert!(NcclLog::parse(&plain[..plain.len() - 9]).unwrap_err().message.contains("cut off"));
    assert!(NcclLog::parse(&log(json!(null))).unwrap_err().message.contains("needs a size, a time"));
}
