//! Replays against a shell script that answers in place of the GPU's process.

use serde_json::{Value, json};

use crate::{
    Behaviour, ChildCommand, Command, ErrorKind, Input, Monitor, Nanos, Outcome, PlotReport, PlotSpec, ReplayReport,
    ReplaySpec, Report, TextStyle,
};

const SEND: &str =
    r#"{"version": 1, "workers": [[{"op": "send", "peer": 1, "time": "10ms"}], [{"op": "recv", "peer": 0}]]}"#;

/// Its child measures no overhead, and then reports these runs.
struct Script {
    runs: Vec<Value>,
    is_cancelled: bool,
}

impl Monitor for Script {
    fn should_stop(&self) -> bool {
        self.is_cancelled
    }

    fn gpu_child(&self) -> ChildCommand {
        let replies = [json!("Made-up GPU"), json!(debubble_gpu::Calibration::default()), json!(self.runs)];
        let script = ["-c", r#"printf '%s\n' "$@" >&0; exec cat >/dev/null"#, "sh"].map(String::from);
        ChildCommand::new("sh", script.into_iter().chain(replies.map(|reply| json!({"Ok": reply}).to_string())))
    }
}

fn run(end: Option<Nanos>) -> Value {
    let span = end.map(|end| debubble_sim::Span { ready: Nanos::ZERO, start: Nanos::ZERO, end });
    json!({"spans": [span, span], "stuck": if end.is_some() { vec![] } else { vec![0, 1] }, "wrong_messages": [], "readings": {}})
}

fn replay(spec: &ReplaySpec, millis: &[Option<u64>]) -> (ReplayReport, String) {
    let runs = millis.iter().map(|time| run(time.map(Nanos::from_millis))).collect();
    let (report, mut text) = (spec.run(&Script { runs, is_cancelled: false }).unwrap().unwrap(), Vec::new());
    report.write_text(TextStyle::default(), &mut text).unwrap();
    (report, String::from_utf8(text).unwrap())
}

fn send() -> ReplaySpec {
    ReplaySpec::new(Input::text("send.json", SEND))
}

#[test]
fn the_median_run_is_compared_and_can_be_saved_and_plotted() {
    let (folder, mut spec) = (tempfile::tempdir().unwrap(), send());
    spec.save = Some(folder.path().join("run.json"));
    let (report, text) = replay(&spec, &[Some(30), Some(10), Some(9)]);
    assert!(report.outcome() == Outcome::Safe && text.contains("10 ms, the median of 3 runs"), "{text}");
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!((&json["measured_step_time_ns"], &json["observed"]), (&json!(10_000_000), &json!("completes")));

    let PlotReport::Replay(saved) = PlotSpec::new(spec.save.unwrap()).run(&()).unwrap() else { panic!("a replay") };
    assert_eq!((&*saved.gpu, saved.measured_step_time), ("Made-up GPU", Some(Nanos::from_millis(10))));
}

#[test]
fn a_slow_run_and_a_hang_disagree() {
    let (report, text) = replay(&send(), &[Some(11)]);
    assert!(report.outcome() == Outcome::Unsafe && text.contains("off by more than 5%"), "{text}");

    let (report, text) = replay(&send(), &[Some(10), None]);
    assert_eq!((report.outcome(), report.run.unwrap().observed), (Outcome::Unsafe, Behaviour::Hangs));
    assert!(text.contains("worker 1    stream `compute` at") && text.contains("it hangs, where"), "{text}");
}

#[test]
fn cancelling_is_an_error_and_writes_nothing() {
    let (folder, mut spec) = (tempfile::tempdir().unwrap(), send());
    spec.save = Some(folder.path().join("run.json"));
    let error = spec.run(&Script { runs: Vec::new(), is_cancelled: true }).unwrap_err();
    assert_eq!((error.kind(), folder.path().read_dir().unwrap().count()), (ErrorKind::Cancelled, 0));
}
