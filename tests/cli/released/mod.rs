//! Holds the binary to the output of release 0.1.0, on the command lines of `tests/released/commands.txt`.
//!
//! `docs/development.md` says how to accept a deliberate change, and how the output was recorded.

mod differences;
mod outputs;
mod rust_api;

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;

use differences::{Promise, differences};
use outputs::{Outputs, Workspace};
use serde_json::json;

use crate::common::root;

fn data(name: &str) -> PathBuf {
    root().join("tests/released").join(name)
}

fn commands() -> Vec<(String, Promise)> {
    let text = fs::read_to_string(data("commands.txt")).unwrap();
    let mut commands = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (line, promise) = line.strip_prefix("~ ").map_or((line, Promise::Same), |line| (line, Promise::NoSlower));
        match line.strip_suffix(" [--json]") {
            Some(line) => commands.extend([(line.into(), promise), (format!("{line} --json"), promise)]),
            None => commands.push((line.into(), promise)),
        }
    }
    commands
}

fn recorded() -> BTreeMap<String, Outputs> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(fs::File::open(data("outputs.json.gz")).unwrap()).read_to_string(&mut text).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn record(workspace: &Workspace) {
    let outputs: BTreeMap<_, _> =
        commands().into_iter().map(|(line, _)| (line.clone(), workspace.run(&line))).collect();
    let file = fs::File::create(data("outputs.json.gz")).unwrap();
    let mut packer = flate2::write::GzEncoder::new(file, flate2::Compression::best());
    packer.write_all(&serde_json::to_vec(&outputs).unwrap()).unwrap();
    packer.finish().unwrap();
}

/// The last two columns of `accepted.tsv`. The digest makes any further change of an accepted command fail again.
fn fingerprint(differences: &[String]) -> String {
    let mut digest = flate2::Crc::new();
    digest.update(differences.concat().as_bytes());
    let first: String = differences[0].chars().take(120).collect();
    format!("{first}\t{:08x}", digest.sum())
}

#[test]
fn every_command_gives_what_the_release_gave() {
    let workspace = Workspace::new();
    if std::env::var_os("RECORD_RELEASE").is_some() {
        record(&workspace);
    }
    let (filter, reason) = (std::env::var("CASE").unwrap_or_default(), std::env::var("ACCEPT").ok());
    assert!(reason.is_none() || !filter.is_empty(), "ACCEPT needs CASE, a part of the command lines to accept");
    let commands: Vec<_> = commands().into_iter().filter(|(line, _)| line.contains(&filter)).collect();
    assert!(!commands.is_empty(), "no command line contains `{filter}`");

    let recorded = recorded();
    let mut accepted: Vec<String> = fs::read_to_string(data("accepted.tsv")).unwrap().lines().map(Into::into).collect();
    let mut failures = Vec::new();
    for (line, promise) in commands {
        let found = differences(&recorded[&line], &workspace.run(&line), promise);
        let is_about_it = |row: &String| row.split('\t').next() == Some(&line);
        if found.is_empty() || accepted.iter().any(|row| is_about_it(row) && row.ends_with(&fingerprint(&found))) {
            continue;
        }
        let shown = found[..found.len().min(5)].join("\n    ");
        let report = format!("debubble {line}: {} differences\n    {shown}", found.len());
        let Some(reason) = &reason else {
            failures.push(report);
            continue;
        };
        println!("accepted: {report}");
        accepted.retain(|row| !is_about_it(row));
        accepted.push(format!("{line}\t{reason}\t{}", fingerprint(&found)));
        fs::write(data("accepted.tsv"), accepted.join("\n") + "\n").unwrap();
    }
    let advice = "If a change is meant: CASE='part of the line' ACCEPT='the reason' cargo test --test cli released::";
    assert!(failures.is_empty(), "{}\n\n{advice}", failures.join("\n"));
}

#[test]
fn additions_and_rewordings_pass_and_other_changes_do_not() {
    let outputs = |status, stdout: serde_json::Value, stderr: &str| Outputs {
        status,
        texts: [("stdout".into(), stdout.to_string()), ("stderr".into(), stderr.into())].into(),
    };
    let result = json!({"step_time_ns": 5, "kinds": ["a"], "message": "waits 2 ms"});
    let released = outputs(0, result.clone(), "try --cold, 3 times");
    let count = |now: Outputs, promise| differences(&released, &now, promise).len();
    let with = |field: &str, value| {
        let mut result = result.clone();
        result[field] = value;
        outputs(0, result, "use --cold 3 times.")
    };
    assert_eq!(count(with("new", json!(1)), Promise::Same), 0);
    assert_eq!(count(with("message", json!("is idle for 2 ms")), Promise::Same), 0);
    assert_eq!(count(with("step_time_ns", json!(4)), Promise::NoSlower), 0);
    assert_eq!(count(with("step_time_ns", json!(6)), Promise::NoSlower), 1);
    assert_eq!(count(with("step_time_ns", json!(4)), Promise::Same), 1);
    assert_eq!(count(with("message", json!("waits 3 ms")), Promise::Same), 1);
    assert_eq!(count(with("kinds", json!(["b"])), Promise::Same), 1);
    assert_eq!(count(with("kinds", json!(["a", "a"])), Promise::Same), 1);
    assert_eq!(count(outputs(0, json!({}), "try --cold, 3 times"), Promise::NoSlower), 3);
    assert_eq!(count(outputs(1, result.clone(), "try --warm, 3 times"), Promise::Same), 2);
}
