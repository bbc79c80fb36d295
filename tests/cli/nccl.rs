//! `replay --via nccl` and `profile --links`. Ranks that share a GPU stay on loopback.

use std::process::{Child, Command, Output, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::common::{Folder, debubble};
use serde_json::Value;

/// Replays would take each other's time.
static GPU: Mutex<()> = Mutex::new(());

/// Long enough for two ranks to be well into their run.
const SET_UP: Duration = Duration::from_secs(5);

fn start(launcher: &str, line: &str) -> Child {
    let binary = crate::common::binary();
    let mut words = launcher.split_whitespace().chain(binary.to_str()).chain(line.split_whitespace());
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Signals a long replay or its rank process, and sees that both are soon gone. Returns its status and last words.
fn cut_short(signal: &str, of_rank: bool) -> (Option<i32>, String) {
    let _alone = GPU.lock();
    let replay = start("", "replay 1f1b -p 2 -m 100 --forward 100ms --via nccl --untimed");
    std::thread::sleep(SET_UP);
    let leader = replay.id().to_string();
    let rank = String::from_utf8(Command::new("pgrep").args(["-P", &leader]).output().unwrap().stdout).unwrap();
    let send = |signal, process: &str| Command::new("kill").args([signal, process.trim()]).output().unwrap().status;
    assert!(send(signal, if of_rank { &rank } else { &leader }).success());
    let began = Instant::now();
    let Output { status, stderr, .. } = replay.wait_with_output().unwrap();
    assert!(began.elapsed() < Duration::from_secs(5) && !send("-0", &rank).success());
    (status.code(), String::from_utf8(stderr).unwrap())
}

#[test]
fn without_a_gpu_it_exits_3_with_advice() {
    let output = start("env CUDA_VISIBLE_DEVICES=", "replay 1f1b --via nccl").wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("nvidia-smi"));
}

#[test]
fn options_that_only_nccl_has_are_refused_for_copies() {
    debubble("replay 1f1b --via copy --cold").refuses_with("--cold needs --via nccl");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_hang_ends_in_a_report() {
    let _alone = GPU.lock();
    let run = Folder::new()
        .write("p.json", include_str!("../../examples/checking/exchange.json").replace("1MiB", "128MiB"))
        .run("replay p.json --via nccl --allow-unsafe --json");
    let result = run.json();
    assert_eq!((run.status, &result["observed"], &result["agrees"]), (1, &"hangs".into(), &true.into()), "{run:?}");
    assert_eq!(result["stuck"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn ctrl_c_ends_in_a_report() {
    let (status, said) = cut_short("-INT", false);
    assert!(status == Some(130) && said.contains("worker 1 was at 1"), "{said}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_crashed_worker_ends_in_a_report() {
    let (status, said) = cut_short("-KILL", true);
    assert!(status == Some(3) && said.contains("died"), "{said}");
}

#[test]
#[ignore = "needs an NVIDIA GPU, torchrun and Open MPI"]
fn launchers_gather_one_result() {
    let _alone = GPU.lock();
    for (name, options) in [
        ("torchrun", "--standalone --no-python --nproc-per-node 2"),
        ("mpirun", "--allow-run-as-root --oversubscribe --bind-to none -np 2"),
    ] {
        let replay = start(&format!("{name} {options}"), "replay zb-v -p 2 -m 4 --via nccl --compute train --json");
        let output = replay.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let result: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(result["ranks"]["launcher"], name);
        assert!(result["training"]["parameter_error"].as_f64().unwrap() < 1e-5);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn measured_links_price_a_schedule() {
    let (_alone, folder) = (GPU.lock(), Folder::new());
    assert_eq!(folder.run("profile --links --largest 1MiB -o links.json").status, 0);
    let step = |size| {
        let result = folder.run(&format!("simulate 1f1b --costs links.json --message {size} --json")).json();
        result["step_time_ns"].as_u64().unwrap()
    };
    assert!(step("1KiB") < step("1MiB"));
}
