//! `debubble compare`.

use crate::common::{Folder, debubble};
use serde_json::Value;

fn rows(result: &Value, field: &str) -> Vec<Value> {
    result[field].as_array().unwrap_or_else(|| panic!("no {field} in {result}")).clone()
}

#[test]
fn the_table_ranks_those_that_fit_first_and_says_why_others_are_out() {
    let run = debubble("compare -p 3 -m 6 -v 1,2 --transfer-time 100us --activation 1GiB --memory-limit 3GiB");
    assert_eq!(run.status, 0, "{run:?}");
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn each_row_is_what_simulate_gives_for_the_same_model() {
    let options = "--layers 24 --transfer-time 300us --activation 1MiB --transfers pytorch-2.11 --json";
    let result = debubble(&format!("compare -p 2,4 -m 4-8:4 -v 1-2 {options}")).json();
    let rows = rows(&result, "schedules");
    assert_eq!(rows.len(), 4 * 11);
    for row in rows.iter().step_by(5) {
        let (name, p, m, v) = (row["name"].as_str().unwrap(), &row["workers"], &row["microbatches"], &row["chunks"]);
        let alone = debubble(&format!("simulate {name} -p {p} -m {m} -v {v} {options}")).json();
        assert_eq!((&row["step_time_ns"], &row["bubble"]), (&alone["step_time_ns"], &alone["bubble"]), "{row}");
    }
    let each = |row: &Value| row["step_time_ns"].as_f64().unwrap() / row["microbatches"].as_f64().unwrap();
    assert!(rows.iter().map(each).is_sorted());
    assert!(result["left_out"][0]["reason"].as_str().unwrap().contains("PyTorch"), "{result}");
}

#[test]
fn under_megatron_it_keeps_to_megatron_and_gives_its_flags() {
    let result = debubble("compare -m 10 --layers 18 --transfers batched --json").json();
    assert!(rows(&result, "schedules").iter().all(|row| row["name"] == "1f1b" || row["name"] == "interleaved"));
    let flags = result["megatron_flags"].as_str().unwrap();
    assert!(flags.starts_with("--pipeline-model-parallel-size 4 --pipeline-model-parallel-layout 'E"), "{flags}");
    assert!(
        flags.ends_with("--microbatch-group-size-per-virtual-pipeline-stage 5 --no-overlap-p2p-communication"),
        "{flags}"
    );

    let result = debubble("compare -v 1,2 --transfers megatron-overlap --json").json();
    assert_eq!(rows(&result, "schedules").len(), 2);
    assert_eq!(result["megatron_flags"], "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2");
}

#[test]
fn when_nothing_fits_it_names_the_least_memory() {
    let run = debubble("compare --activation 1GiB --memory-limit 1GiB");
    assert!(run.status == 1 && run.stderr.contains("the least that would do is 2 GiB"), "{run:?}");
}

#[test]
fn sizes_that_rounding_would_change_draw_a_warning() {
    let warns = |size| debubble(&format!("compare --activation {size}")).stderr.contains("too small to divide");
    assert_eq!(["2", "4", "1GB"].map(warns), [true, false, false]);
}

#[test]
fn it_draws_the_best_timelines_and_charts_them_all() {
    let folder = Folder::new();
    assert_eq!(folder.run("compare -v 1 --activation 1GiB -o lines.svg --top 2 --chart chart.svg").status, 0);
    let (lines, chart) = (folder.read("lines.svg"), folder.read("chart.svg"));
    assert!(lines.contains("dualpipe") && lines.contains("zb-h1") && !lines.contains("gpipe"));
    assert_eq!(chart.matches("<circle").count(), 5);
    assert!(chart.contains("gpipe"));
}

#[test]
fn bad_requests_are_refused() {
    debubble("compare -p 0").refuses_with("neither a count");
    debubble("compare -m 8-4").refuses_with("is empty");
    debubble("compare -m 1-4000000000").refuses_with("limit");
    debubble("compare -p 1-100 -m 1-100").refuses_with("limit");
    debubble("compare --forward 1,2,3").refuses_with("--forward");
    debubble("compare --memory-limit 1GiB").refuses_with("needs the size of activations");
    debubble("compare --chart chart.svg").refuses_with("needs the size of activations");
    debubble("compare --activation 1 --chart chart.png").refuses_with("must end in .svg");
}
