//! `replay --via nccl` and `profile --links`. Ranks that share a GPU stay on loopback.

use std::process::{Child, Command, Output, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::common::{Folder, debubble};
use serde_json::Value;

/// Replays would take each other's time.
static GPU: Mutex<()> = Mutex::new(());

fn start(launcher: &str, line: &str) -> Child {
    let binary = crate::common::binary();
    let mut words = launcher.split_whitespace().chain(binary.to_str()).chain(line.split_whitespace());
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Signals a long replay or its child process, and checks that both soon end. Returns the status and the error output.
fn interrupt(options: &str, signal: &str, signals_child: bool) -> (Option<i32>, String) {
    let _alone = GPU.lock();
    // A short replay tells how long this machine takes to set one up. Twice that is well into the long one.
    let began = Instant::now();
    start("", &format!("replay 1f1b -p 2 -m 2 {options}")).wait_with_output().unwrap();
    let set_up = began.elapsed();
    let replay = start("", &format!("replay 1f1b -p 2 -m 200 --forward 100ms {options}"));
    std::thread::sleep(2 * set_up);
    let parent = replay.id().to_string();
    let child = String::from_utf8(Command::new("pgrep").args(["-P", &parent]).output().unwrap().stdout).unwrap();
    assert!(!child.is_empty(), "{:?}", replay.wait_with_output());
    let process = if signals_child { child.trim() } else { &parent };
    assert!(Command::new("kill").args([signal, process]).status().unwrap().success());
    let began = Instant::now();
    // The child shares the pipe of standard error, so this also waits for the child to end.
    let Output { status, stderr, .. } = replay.wait_with_output().unwrap();
    assert!(began.elapsed() < Duration::from_secs(5));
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
#[cfg(target_os = "linux")]
fn rank_0_refuses_a_rank_with_another_secret_and_goes_on() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let rank = |rank: u32, secret: &str| {
        let job = format!("WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 DEBUBBLE_PORT={port} RANK={rank} DEBUBBLE_SECRET={secret}");
        start(&format!("env CUDA_VISIBLE_DEVICES= {job}"), "replay 1f1b -p 2 --via nccl --json")
    };
    let result = |rank: Child| {
        let Output { status, stdout, stderr } = rank.wait_with_output().unwrap();
        (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
    };
    let first = rank(0, "right");
    let (refused, accepted, first) = (result(rank(1, "wrong")), result(rank(1, "right")), result(first));
    assert!(refused.0 == Some(3) && refused.1.contains("DEBUBBLE_SECRET"), "{refused:?}");
    assert_eq!(accepted, (Some(0), String::new()));
    assert!(first.0 == Some(3) && first.1.contains("nvidia-smi"), "{first:?}");
}

#[test]
fn the_child_command_does_nothing_without_a_parent() {
    debubble("gpu-child").refuses_with("only debubble's own GPU commands");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_replay_by_copies_leaves_no_child_after_ctrl_c_or_a_kill() {
    assert_eq!(interrupt("--via copy", "-INT", false), (Some(130), "error: interrupted\n".into()));
    assert_eq!(interrupt("--via copy", "-KILL", false), (None, String::new()));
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
    let (status, said) = interrupt("--untimed", "-INT", false);
    assert!(status == Some(130) && said.contains("worker 1 was at 1"), "{said}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_crashed_worker_ends_in_a_report() {
    let (status, said) = interrupt("--untimed", "-KILL", true);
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
    assert_eq!(folder.run("profile --links -p 3 --communicator-size 2,3 --largest 1MiB -o links.json").status, 0);
    let table: Value = serde_json::from_str(&folder.read("links.json")).unwrap();
    let sends = table["links"].as_array().unwrap().iter().filter(|curve| curve["operation"] == "send");
    assert_eq!(sends.map(|curve| curve["gpus"].clone()).collect::<Vec<_>>(), [2, 3]);
    let step = |size| {
        let result = folder.run(&format!("simulate 1f1b --costs links.json --message {size} --json")).json();
        result["step_time_ns"].as_u64().unwrap()
    };
    assert!(step("1KiB") < step("1MiB"));
}
