//! `debubble profile`: what it refuses, and how it resumes.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::common::Folder;

const ONE_POINT: &str = "profile --model gpt3-1b --parts layer --microbatch-size 1 --tokens 64";

/// A table with made-up times, which has the point of `ONE_POINT` and one that did not fit.
const TABLE: &str = r#"{"format": "debubble-table", "version": 1,
 "source": {"tool": "debubble profile", "gpu": "Made-up GPU"},
 "model": {"name": "gpt3-1b", "architecture": "gpt", "layers": 24, "hidden": 2048, "ffn": 8192, "heads": 16,
           "kv_heads": 16, "head_dim": 128, "vocabulary": 50304, "sequence": 2048, "tied_embeddings": true},
 "points": [{"key": {"batch": 1, "tokens": 64}, "costs": {"forward": {"mean_ns": 1500000}, "backward": {"mean_ns": 3000000}}},
            {"key": {"batch": 1, "tokens": 999999}, "out_of_memory": true}]}"#;

fn command(folder: &Folder, line: &str) -> Command {
    let mut command = Command::new(crate::common::binary());
    command.args(line.split_whitespace()).current_dir(folder.path(""));
    command
}

#[test]
fn without_a_gpu_it_gives_advice_and_writes_nothing() {
    let folder = Folder::new();
    let output = command(&folder, &format!("{ONE_POINT} -o t.json")).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("NVIDIA driver"), "{output:?}");
    assert!(!folder.path("t.json").exists());
}

#[test]
fn a_finished_table_is_printed_and_converted_without_a_gpu() {
    let folder = Folder::new();
    let run = folder.write("t.json", TABLE).run(&format!("{ONE_POINT},999999 -o t.json --terapipe tera.json"));
    assert_eq!(run.status, 0, "{run:?}");
    assert!(run.stderr.contains("already has 2 of the 2 points"), "{run:?}");
    assert!(["Made-up GPU", "1.5 ms", "out of memory"].iter().all(|words| run.stdout.contains(words)), "{run:?}");
    let terapipe: serde_json::Value = serde_json::from_str(&folder.read("tera.json")).unwrap();
    assert_eq!(terapipe["1_64_0"]["forward_mean"], 0.0015);
    assert_eq!(folder.read("t.json"), TABLE);
}

#[test]
fn a_file_that_cannot_be_continued_is_left_alone() {
    for (content, words) in [
        (TABLE[..200].to_owned(), "left as it is"),
        ("my notes".into(), "left as it is"),
        (TABLE.replace("debubble profile", "debubble import"), "did not make this table"),
        (TABLE.replace("8192", "4096"), "other sizes"),
    ] {
        let folder = Folder::new();
        folder.write("t.json", &content).run(&format!("{ONE_POINT} -o t.json")).refuses_with(words);
        assert_eq!(folder.read("t.json"), content);
    }
}

#[test]
fn bad_options_are_refused_before_the_gpu_is_opened() {
    for (options, words) in [
        ("-o t.json --tensor-parallel 3", "cannot share"),
        ("-o t.json --repeats 0", "--repeats"),
        ("-o t.json --tensor-parallel 1,2 --terapipe tera.json", "one tensor-parallel size"),
        ("-o t.json --terapipe ./t.json", "the same file"),
        ("-o .", "plain file"),
    ] {
        Folder::new().run(&format!("{ONE_POINT} {options}")).refuses_with(words);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_killed_scan_resumes_without_measuring_twice() {
    let (folder, line) = (Folder::new(), format!("{ONE_POINT},128,256,512,1024,2048,16000000 -o t.json"));
    let points = || {
        let text = std::fs::read_to_string(folder.path("t.json")).unwrap_or("{}".into());
        serde_json::from_str::<serde_json::Value>(&text).unwrap()["points"].as_array().cloned().unwrap_or_default()
    };
    let mut first = command(&folder, &line).stderr(Stdio::null()).spawn().unwrap();
    while points().len() < 2 {
        assert_eq!(first.try_wait().unwrap(), None, "it ended early");
        std::thread::sleep(Duration::from_millis(10));
    }
    first.kill().unwrap();
    first.wait().unwrap();
    let before = points();

    let second = folder.run(&line);
    assert_eq!(second.status, 0, "{second:?}");
    assert_eq!(second.stderr.matches("] layer at").count(), 7 - before.len(), "{second:?}");
    let after = points();
    assert_eq!((after.len(), &after[..before.len()]), (7, &before[..]));
    assert_eq!(after[6]["out_of_memory"], true);
}
