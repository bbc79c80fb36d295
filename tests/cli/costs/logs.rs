//! Logs of nccl-tests. The times here are made up.

use debubble_model::NcclLog;
use debubble_sim::Nanos;
use debubble_sim::internal::LinkCurve;

const LOG: &str = include_str!("../../../examples/links.nccl-tests.txt");

fn curves(text: &str) -> Vec<LinkCurve> {
    NcclLog::parse(text).unwrap().table.links
}

#[test]
fn each_test_gives_a_curve_with_its_group() {
    let read = NcclLog::parse(LOG).unwrap();
    let summary: Vec<_> = read.table.links.iter().map(|curve| (curve.gpus, curve.nodes, curve.times[1])).collect();
    assert_eq!(
        summary,
        [(Some(2), Some(1), (10_000_000, Nanos(40_000))), (Some(2), Some(2), (10_000_000, Nanos(250_000)))]
    );
    assert!(read.warnings.is_empty());
}

#[test]
fn launchers_and_other_output_change_nothing() {
    let prefixes =
        ["0: ", " 12: ", "[1,0]<stdout>:", "[2024-05-01 10:00:00] ", "\u{1b}[36m(head, rank=0, pid=77)\u{1b}[0m "];
    for prefix in prefixes {
        let noisy = |line| format!("{prefix}{line}\r\nfirst:100:101 [0] NCCL INFO comm 0x1 rank 0 nranks 2\n");
        assert_eq!(curves(&LOG.lines().map(noisy).collect::<String>()), curves(LOG), "{prefix}");
    }
    assert_eq!(curves(&LOG.replace('\n', "\r")), curves(LOG));
    let empty_size = "  0  0  float  sum  -1  0.20  0.00  0.00  0  0.20  0.00  0.00  N/A\n# Out of";
    assert_eq!(curves(&LOG.replace("# Out of", empty_size)), curves(LOG));
}

#[test]
fn unnamed_tests_are_told_by_their_columns() {
    let cases = [
        ("4096 1024 float sum 50.00 8.00 14.00 2e-07 51.00 8.00 14.00 2e-07", "all_reduce"),
        ("4096 1024 float sum -1 50.00 8.00 14.00 0 51.00 8.00 14.00 0", "all_reduce"),
        ("4096 128 float 50.00 8.00 7.00 0e+00 51.00 8.00 7.00 0e+00", "all_gather"),
        ("4096 128 float none -1 50.00 8.00 7.00 0 51.00 8.00 7.00 0", "all_gather"),
        ("4096 128 float sum 50.00 8.00 7.00 1e-07 51.00 8.00 7.00 1e-07", "reduce_scatter"),
        ("4096 128 float none -1 50.00 8.00 7.00 0 51.00 8.00 7.00 N/A", "all_to_all"),
        ("4096 1024 float 0 50.00 8.00 8.00 0e+00 51.00 8.00 8.00 0e+00", "broadcast"),
        ("4096 1024 float sum 0 50.00 8.00 8.00 0 51.00 8.00 8.00 0", "reduce"),
        ("4096 1024 float sum -1 50.00 8.00 8.00 0 51.00 8.00 8.00 N/A", "send"),
        ("4096 1024 float 50.00 8.00 8.00 0e+00 51.00 8.00 8.00 N/A", "send"),
    ];
    for (row, operation) in cases {
        let read = NcclLog::parse(row).unwrap();
        let curve = &read.table.links[0];
        assert_eq!((curve.operation.name(), &curve.times[..]), (operation, &[(4096, Nanos(50_000))][..]), "{row}");
        assert!(read.warnings.iter().any(|warning| warning.kind == "unnamed_test"));
    }
    // A long time has no decimals, and is no root.
    assert_eq!(
        curves("4096 1024 float sum 11085 96.87 181.62 5e-07 10994 97.67 183.13 5e-07")[0].times[0].1,
        Nanos(11_085_000)
    );
}

#[test]
fn a_log_cut_off_anywhere_never_gives_a_wrong_time() {
    let whole = curves(LOG);
    for end in 0..LOG.len() {
        let Ok(read) = NcclLog::parse(&LOG[..end]) else { continue };
        for (curve, whole) in read.table.links.iter().zip(&whole) {
            assert!(whole.times.starts_with(&curve.times), "cut at {end}");
        }
    }
    let read = NcclLog::parse(&LOG[..LOG.find("2500.0").unwrap() + 2]).unwrap();
    assert_eq!(read.warnings[0].message, "line 12: sendrecv_perf was cut off after 2 sizes");
}

#[test]
fn a_row_that_other_output_broke_into_is_reported() {
    let read = NcclLog::parse(&LOG.replacen("-1    12.50", "-1first:1:1 [0] NCCL INFO Launch\n 12.50", 1)).unwrap();
    assert_eq!(read.table.links[0].times.len(), 2);
    assert!(read.warnings[0].message.contains("line 7 is damaged"));
}

#[test]
fn damage_is_refused_with_its_line() {
    let error = |text: &str| NcclLog::parse(text).unwrap_err().to_string();
    assert!(error(&LOG.replacen("-1    40.00", "-1    4o.00", 1)).starts_with("line 8: this row needs"));
    assert!(error(&LOG.replacen("-1    40.00", "-1    -40.00", 1)).starts_with("line 8"));
    assert!(error(&LOG[..LOG.find("     1000000").unwrap()]).contains("cut off"));
}

#[test]
fn null_is_absent_in_a_table() {
    let parse = |text: &str| debubble_model::Table::parse(text).unwrap();
    let with_nulls = r#"{"format": "debubble-table", "version": 1, "source": {"gpu": null, "details": null}, "model": null,
        "points": [{"key": {"part": null, "tensor_parallel": null, "context": null, "batch": 1, "tokens": 8},
            "out_of_memory": null, "costs": {"update": null, "forward": {"mean_ns": 1, "host_ns": null}}}],
        "stages": [{"microbatches": null, "costs": {"forward": {"mean_ns": 1}}}],
        "links": [{"unit": null, "gpus": null, "operation": "send", "times_ns": [[1, 1]]}]}"#;
    let without = r#"{"format": "debubble-table", "version": 1,
        "points": [{"key": {"batch": 1, "tokens": 8}, "costs": {"forward": {"mean_ns": 1}}}],
        "stages": [{"costs": {"forward": {"mean_ns": 1}}}], "links": [{"operation": "send", "times_ns": [[1, 1]]}]}"#;
    assert_eq!(parse(with_nulls), parse(without));
    let empty =
        r#"{"format": "debubble-table", "version": 1, "source": null, "points": null, "stages": null, "links": null}"#;
    assert_eq!(parse(empty), debubble_model::Table::default());
}
