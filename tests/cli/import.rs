//! `debubble import`, on traces written as the PyTorch profiler writes them.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use crate::common::Folder;
use serde_json::{Value, json};

/// One rank's trace. Times are in microseconds.
struct Trace {
    rank: u32,
    events: Vec<Value>,
}

impl Trace {
    fn new(rank: u32) -> Self {
        Self { rank, events: Vec::new() }
    }

    fn range(&mut self, name: &str, start: f64, length: f64) -> &mut Self {
        for (category, thread) in [("user_annotation", 1), ("gpu_user_annotation", 7)] {
            self.events
                .push(json!({"ph": "X", "cat": category, "name": name, "tid": thread, "ts": start, "dur": length}));
        }
        self
    }

    /// Launched from another thread than the ranges', as the backward's kernels are.
    fn kernel(&mut self, name: &str, launched: f64, start: f64, length: f64) -> &mut Self {
        let args = json!({"correlation": self.events.len()});
        self.events.extend([
            json!({"ph": "X", "cat": "cuda_runtime", "name": "launch", "tid": 2, "ts": launched, "dur": 0, "args": args}),
            json!({"ph": "X", "cat": "kernel", "name": name, "tid": 7, "ts": start, "dur": length, "args": args}),
        ]);
        self
    }

    /// Ranges one after another, each with one kernel of so many milliseconds that runs long after.
    fn of(rank: u32, ranges: &[(&str, f64)]) -> Self {
        let mut trace = Self::new(rank);
        let mut device = 1e6;
        for (index, (name, millis)) in ranges.iter().enumerate() {
            let host = 100.0 * index as f64;
            trace.range(name, host, 50.0).kernel("gemm", host + 1.0, device, millis * 1e3);
            device += millis * 1e3;
        }
        trace
    }

    fn text(&self) -> String {
        let (device, info) = (json!({"name": "Test GPU"}), json!({"rank": self.rank}));
        json!({"deviceProperties": [device], "distributedInfo": info, "traceEvents": self.events}).to_string()
    }
}

fn mean_ms(costs: &Value, name: &str) -> f64 {
    costs[name]["mean_ns"].as_f64().unwrap() / 1e6
}

#[test]
fn the_table_and_the_schedule_give_back_the_step() {
    let first = [("PP:0F0", 1.0), ("PP:0F1", 3.0), ("PP:0B0", 2.0), ("PP:0B1", 2.0), ("Optimizer.step#Adam.step", 4.0)];
    let last = [("PP:1F0", 1.0), ("PP:1B0", 1.0), ("PP:1F1", 1.0), ("PP:1B1", 5.0)];
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(Trace::of(1, &last).text().as_bytes()).unwrap();
    let folder = Folder::new();
    folder.write("a.json.gz", packed.finish().unwrap()).write("b.json", Trace::of(0, &first).text());

    let run = folder.run("import . -o table --schedule ran.csv");
    assert!(run.status == 0 && run.stderr.is_empty() && run.stdout.contains("Test GPU"), "{run:?}");
    assert_eq!(folder.read("ran.csv"), "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n");
    // 0F0, 0F1, 1F1, 1B1, 0B1 and the update. Mean times would give 1 ms less.
    let step = folder.run("simulate ran.csv --costs table --json").json()["step_time_ns"].clone();
    assert_eq!(step, (1 + 3 + 1 + 5 + 2 + 4) * 1_000_000);
}

#[test]
fn steps_are_averaged_on_the_slowest_replica() {
    let step = |millis| [("PP:0UNSHARD", 0.0), ("PP:0F0", millis), ("PP:0RESHARD", 0.0)];
    let folder = Folder::new();
    folder.write("a", Trace::of(0, &[step(1.0), step(2.0)].concat()).text());
    folder.write("b", Trace::of(1, &[step(3.0), step(6.0)].concat()).text());
    let table = folder.run("import a b --schedule ran.csv").json();
    assert_eq!(mean_ms(&table["stages"][0]["costs"], "forward"), 4.5);
    assert_eq!(folder.read("ran.csv"), "0UNSHARD,0F0,0RESHARD\n");
}

#[test]
fn waiting_for_a_peer_is_not_compute() {
    let mut trace = Trace::new(0);
    trace.range("Forward 0", 0.0, 10.0).kernel("ncclDevKernel_SendRecv", 1.0, 0.0, 9000.0);
    trace.kernel("gemm", 2.0, 9000.0, 1000.0).kernel("ncclDevKernel_AllReduce", 3.0, 10_000.0, 500.0);
    trace.kernel("gemm", 4.0, 10_500.0, 1000.0).kernel("side stream", 5.0, 11_000.0, 500.0);
    trace.kernel("ncclDevKernel_SendRecv", 6.0, 11_500.0, 9000.0).kernel("outside", 11.0, 30_000.0, 1000.0);
    let table = Folder::new().write("a", trace.text()).run("import a").json();
    assert_eq!(mean_ms(&table["stages"][0]["costs"], "forward"), 2.5);
}

#[test]
fn gpipe_takes_its_stages_from_the_ranks() {
    let folder = Folder::new();
    folder.write("a", Trace::of(1, &[("Forward 0", 5.0), ("Backward 0", 7.0)]).text());
    folder.write("b", Trace::of(0, &[("Forward 0", 1.0), ("Backward 0", 2.0)]).text());
    assert_eq!(mean_ms(&folder.run("import a b").json()["stages"][1]["costs"], "backward"), 7.0);
}

#[test]
fn doubtful_times_draw_a_warning() {
    let folder = Folder::new();
    let warns = |trace: &mut Trace, words| {
        let run = folder.write("a", trace.text()).run("import a");
        assert!(run.status == 0 && run.stderr.contains(words), "{run:?}");
    };
    warns(Trace::new(0).range("PP:0F0", 0.0, 10.0), "no GPU kernels");
    warns(Trace::new(0).range("PP:0F0", 0.0, 10.0).kernel("a", 1.0, 1.0, 1.0).kernel("b", 4.0, 4.0, 1.0), "only 50%");
    warns(&mut Trace::of(0, &[("PP:0F0", 1.0), ("PP:(0F1;0B0)OVERLAP_F_B", 1.0)]), "overlapped pairs");
    warns(&mut Trace::of(0, &[("PP:0F0", 1.0), ("PP:0X0", 1.0)]), "`PP:0X0` is no action");
}

#[test]
fn bad_traces_are_refused_and_nothing_is_lost() {
    let folder = Folder::new();
    let good = Trace::of(0, &[("PP:0F0", 1.0)]).text();
    folder.write("good", &good).write("table", "kept");
    for (text, words) in [
        (Trace::of(1, &[("nccl:coalesced", 1.0)]).text(), "record_function"),
        (Trace::of(1, &[("PP:2F0", 1.0)]).text(), "stage 1"),
        (Trace::of(1, &[("PP:1F0", 1.0), ("PP:1SEND_F0", 1.0)]).text(), "stage 2"),
        (Trace::of(1, &[("PP:4000000000F0", 1.0)]).text(), "stage 1"),
        (Trace::of(1, &[("Forward 0", 1.0)]).text(), "not of one run"),
        (good.clone(), "rank 0"),
        (good[..good.len() / 2].into(), "cut off"),
        ("{\"version\": 1}".into(), "not a PyTorch profiler trace"),
    ] {
        folder.write("bad", text).run("import good bad -o table").refuses_with(words);
    }
    folder.run("import -o good bad").refuses_with("write to another file");
    assert_eq!((folder.read("table"), folder.read("good")), ("kept".into(), good));
}

fn rows(text: &str) -> impl Iterator<Item = BTreeMap<&str, &str>> {
    let header = text.lines().next().unwrap();
    text.lines().skip(1).map(move |line| header.split(',').zip(line.split(',')).collect())
}

/// The job is that of ByteDance's StragglerAnalysis: 1F1B on 4 stages with 2 replicas, timed op by op.
#[test]
#[ignore = "needs the folder that DEBUBBLE_BYTEDANCE names"]
fn a_real_job_s_compute_spans_are_predicted_within_one_percent() {
    let data = std::path::PathBuf::from(std::env::var_os("DEBUBBLE_BYTEDANCE").expect("DEBUBBLE_BYTEDANCE is set"));
    let mut ops = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(data.join("trace_ST.csv.gz")).unwrap())
        .read_to_string(&mut ops)
        .unwrap();
    let mut steps: BTreeMap<&str, BTreeMap<u32, Trace>> = BTreeMap::new();
    for op in rows(&ops) {
        let kind = match op["optype"] {
            "forward-compute" => 'F',
            "backward-compute" => 'B',
            _ => continue,
        };
        let (rank, micros) = (op["rank"].parse().unwrap(), |name| op[name].parse::<f64>().unwrap() * 1e6);
        let (start, name) = (micros("start_ts"), format!("PP:{}{kind}{}", op["stage"], op["mb_id"]));
        let trace = steps.entry(op["step"]).or_default().entry(rank).or_insert_with(|| Trace::new(rank));
        trace.range(&name, start, 2.0).kernel("compute", start + 1.0, start, micros("duration"));
    }

    let summary = std::fs::read_to_string(data.join("steps_ST.csv")).unwrap();
    let mut errors = Vec::new();
    for step in rows(&summary) {
        let folder = Folder::new();
        steps[step["step"]].iter().for_each(|(rank, trace)| _ = folder.write(&format!("{rank}.json"), trace.text()));
        assert_eq!(folder.run("import . -o table --schedule ran.csv").status, 0);
        assert_eq!(folder.read("ran.csv"), folder.run("export 1f1b -p 4 -m 4 --to pytorch").stdout);
        let predicted = folder.run("simulate ran.csv --costs table --json").json()["longest_span_ns"].as_f64().unwrap();
        errors.push((predicted / 1e9 / step["compute_span_s"].parse::<f64>().unwrap() - 1.0).abs());
    }
    let worst = errors.iter().copied().reduce(f64::max).expect("there are steps");
    println!("{} steps, worst error {:.2}%", errors.len(), 100.0 * worst);
    assert!(worst < 0.01);
}

/// Megatron's interleaved schedule, with tensor-parallel collectives and a small kernel before each backward.
#[test]
fn chunks_are_found_without_annotations() {
    let folder = Folder::new();
    let order = folder.run("export interleaved -p 4 -v 3 -m 16 --to pytorch").stdout;
    let cells = |row: &str| {
        row.split(',')
            .filter(|cell| cell.contains(['F', 'B']) && !cell.contains('_'))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    for (rank, row) in (0..).zip(order.lines()) {
        let (mut trace, mut now) = (Trace::new(rank), 0.0);
        for cell in cells(row) {
            trace.kernel("ncclDevKernel_SendRecv", now, now, 10.0);
            if cell.contains('B') {
                trace.kernel("fill", now + 10.0, now + 10.0, 1.0).range(
                    "autograd::engine::evaluate_function: X",
                    now + 15.0,
                    500.0,
                );
            }
            trace.kernel("gemm", now + 20.0, now + 20.0, 100.0).kernel(
                "ncclDevKernel_AllReduce",
                now + 120.0,
                now + 120.0,
                50.0,
            );
            trace.kernel("gemm", now + 170.0, now + 170.0, 100.0);
            now += 1000.0;
        }
        folder.write(&format!("{rank}.json"), trace.text());
    }
    let table = folder.run("import . --schedule ran.csv").json();
    assert_eq!(
        folder.read("ran.csv").lines().map(cells).collect::<Vec<_>>(),
        order.lines().map(cells).collect::<Vec<_>>()
    );
    assert_eq!(mean_ms(&table["stages"][11]["costs"], "backward"), 0.25);
}
