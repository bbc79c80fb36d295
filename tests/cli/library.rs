//! `debubble-api`, as another program uses it.

use std::sync::atomic::{AtomicUsize, Ordering};

use debubble_api::{
    CheckSpec, Command, CompareSpec, ErrorKind, Input, Monitor, Nanos, Outcome, PictureFormat, Progress, Report,
    SearchSpec, SimulateSpec, Spec, TextStyle,
};
use serde_json::{Value, json};

use crate::common::debubble;

fn spec<S: Spec>(fields: Value) -> debubble_api::Result<S> {
    S::from_fields(fields.as_object().unwrap())
}

#[test]
fn a_report_is_what_the_command_line_prints() {
    let line = "simulate zb-h1 -p 2 -m 3 --forward 2ms,3ms --transfer-time 100us --one-queue";
    let fields = json!({
        "schedule": "zb-h1", "workers": 2, "microbatches": "3", "forward": [2, 3],
        "transfer_time": 0.1, "one_queue": true, "cold": false, "model": null,
    });
    let spec: SimulateSpec = serde_json::from_value(fields).unwrap();
    let report = std::thread::spawn(move || spec.run(&())).join().unwrap().unwrap();
    assert_eq!(json!(report), debubble(&format!("{line} --json")).json());

    let (mut text, mut picture) = (Vec::new(), Vec::new());
    report.write_text(TextStyle::default(), &mut text).unwrap();
    assert_eq!(String::from_utf8(text).unwrap(), debubble(line).stdout);
    report.write_picture(PictureFormat::Svg, &mut picture).unwrap();
    assert!(String::from_utf8(picture).unwrap().contains("zb-h1, 2 workers"));
}

#[test]
fn a_file_may_be_in_memory() {
    let report = CheckSpec::new(Input::text("mine", "0F0,0B0\n1B0,1F0\n")).run(&()).unwrap();
    assert_eq!(report.outcome(), Outcome::Unsafe);

    let program = json!({"version": 1, "workers": [[{"op": "compute", "time": "7ms"}]]});
    let report = spec::<SimulateSpec>(json!({"schedule": program})).unwrap().run(&()).unwrap();
    assert_eq!(report.step.unwrap().step_time, Nanos::from_millis(7));
}

#[test]
fn an_error_names_its_field_in_any_spelling() {
    let error = spec::<SimulateSpec>(json!({"transfer_time": "soon"})).unwrap_err();
    assert_eq!((error.kind(), error.field()), (ErrorKind::BadInput, Some("transfer_time")));
    assert!(spec::<SimulateSpec>(json!({"wrokers": 2})).unwrap_err().to_string().contains("did you mean `workers`"));

    let error =
        spec::<SimulateSpec>(json!({"schedule": "1f1b", "memory_limit": "1GiB"})).unwrap().run(&()).unwrap_err();
    assert_eq!(error.field(), Some("memory_limit"));
    let keywords = "memory_limit= needs the size of activations; give activation= or model=";
    assert_eq!(error.spelled(|field| format!("{field}=")), keywords);

    let error = SimulateSpec::new("--layers").run(&()).unwrap_err();
    assert_eq!(error.field(), None, "the user's own text is no field: {error}");
}

#[test]
fn a_field_that_is_set_in_rust_is_checked_too() {
    let mut spec = SimulateSpec::new("1f1b");
    spec.schedule.shape.workers = Some(0);
    assert_eq!(spec.run(&()).unwrap_err().field(), Some("workers"));
    assert_eq!(SimulateSpec::default().run(&()).unwrap_err().field(), Some("schedule"));
}

/// Asks to stop once it has been told of any progress.
#[derive(Default)]
struct Impatient(AtomicUsize);

impl Monitor for Impatient {
    fn should_stop(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }

    fn progress(&self, _: &Progress) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn a_monitor_stops_long_work() {
    let compare: CompareSpec = spec(json!({"microbatches": "8-200"})).unwrap();
    assert_eq!(compare.run(&Impatient::default()).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(SearchSpec::default().run(&Impatient::default()).unwrap_err().kind(), ErrorKind::Cancelled);

    let timed: SearchSpec = spec(json!({"timeout": "1h"})).unwrap();
    assert_eq!(timed.run(&Impatient::default()).unwrap().outcome(), Outcome::Safe);
}
