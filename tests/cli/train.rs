//! `replay --compute train`.

use std::sync::Mutex;

use crate::common::{Folder, Run, debubble};
use serde_json::{Value, json};

/// Replays would take each other's time.
static GPU: Mutex<()> = Mutex::new(());

const SWAPPED: &str = include_str!("../../examples/training/swapped-receives.csv");

/// Times are no concern here.
fn train(folder: &Folder, schedule: &str) -> (Run, Value) {
    let _alone = GPU.lock();
    let run = folder.run(&format!("replay {schedule} --compute train --tolerance 100000 --json"));
    let training = run.json()["training"].clone();
    (run, training)
}

#[test]
fn a_schedule_that_cannot_be_trained_is_refused_with_the_reason() {
    debubble("replay inter-batch --compute train").refuses_with("no compute op has a forward");
    debubble("replay 1f1b --forward-only --compute train").refuses_with("no B or W");
    debubble("replay ddp --weights 0 --compute train").refuses_with("no layer has both weights and gradients");
}

#[test]
fn the_options_of_training_are_checked() {
    debubble("replay 1f1b --optimizer adam").refuses_with("--optimizer needs --compute train");
    debubble("replay 1f1b --compute train --steps 31").refuses_with("at most 30 steps");
}

#[test]
fn an_exported_program_says_what_its_transfers_carry() {
    let program = debubble("export dualpipe -p 2 -m 4 --sum-copies --to program").json();
    let ops = program["workers"][1].as_array().unwrap();
    let carried = |kind: &'static str| ops.iter().filter(move |op| op["op"] == kind).map(|op| op["carries"].clone());
    assert!(carried("recv").any(|tensor| tensor == json!({"kind": "activation", "stage": 0, "microbatch": 1})));
    let sums = [0, 1].map(|stage| json!({"kind": "gradients", "first_stage": stage, "last_stage": stage}));
    assert_eq!(carried("all_reduce").collect::<Vec<_>>(), sums);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_kind_of_transfer_trains_as_one_device_does() {
    for schedule in [
        "dualpipe -p 2 -m 4 --recompute --optimizer momentum",
        "zb-v -p 2 -m 4 --replicas 3 --shard --optimizer adam",
        "single-process-dp -p 3 --layers 2 --weights 1KiB",
    ] {
        let (run, training) = train(&Folder::new(), schedule);
        assert_eq!(run.status, 0, "{run:?}");
        assert!(training["parameter_error"].as_f64().unwrap() < 1e-5, "{training}");
        assert!(training["parameter_movement"].as_f64().unwrap() > 1e-2, "{training}");
        assert_eq!(training["peak_activation_bytes"], training["simulated_peak_activation_bytes"]);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn two_swapped_receives_spoil_the_parameters() {
    let folder = Folder::new();
    folder.write("swapped.csv", SWAPPED).write("sound.csv", SWAPPED.replace("1RECV_F1,1RECV_F0", "1RECV_F0,1RECV_F1"));
    assert_eq!(train(&folder, "sound.csv").0.status, 0);
    let (run, training) = train(&folder, "swapped.csv --allow-unsafe");
    assert!(run.status == 1 && training["parameter_error"].as_f64().unwrap() > 1e-2, "{run:?}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_safe_schedule_disagrees_if_its_gradients_or_its_memory_are_wrong() {
    let folder = Folder::new();
    folder.run("export dualpipe -p 2 -m 4 --to program -o apart.json");
    let (run, training) = train(&folder, "apart.json");
    assert!(run.status == 1 && training["parameter_error"].as_f64().unwrap() > 1e-2, "{run:?}");

    for (kept, status) in [(512, 0), (256, 1)] {
        folder
            .run(&format!("export zb-h1 -p 3 -m 6 --activation 768 --kept-for-weight {kept} --to program -o zb.json"));
        let (run, training) = train(&folder, "zb.json");
        assert!(run.status == status && training["parameter_error"].as_f64().unwrap() < 1e-5, "{run:?}");
    }
}
