//! Control codes in a user's names never reach the terminal.

use std::fs;

use super::samples::{CSV, DUMP, PROGRAM, TABLE, TRACE};
use crate::common::Folder;

/// Sets the window's title, and then clears the screen by a one-byte introducer.
const CODES: &str = "\u{1b}]0;x\u{7}\u{9b}2J";

#[test]
fn names_of_files_and_within_them_are_spelt_out() {
    let (folder, in_json) = (Folder::new(), r"\u001b]0;x\u0007\u009b2J");
    let trace = TRACE.text.replacen('{', &format!(r#"{{"deviceProperties": [{{"id": 0, "name": "{in_json}"}}],"#), 1);
    fs::create_dir(folder.path("dumps")).unwrap();
    folder.write("dumps/rank_0", DUMP.text).write(&format!("dumps/{CODES}.txt"), "notes");
    folder.write(&format!("{CODES}.csv"), CSV.text).write(&format!("{CODES}.json"), TABLE.text);
    folder.write("trace.json", trace).write("program.json", PROGRAM.text.replace("\"x\"", &format!("\"{in_json}\"")));
    let lines = [
        "simulate @.csv",
        "simulate 1f1b --costs @.json --layers 4",
        "simulate 1f1b --costs @.json --layers 4 --json",
        "simulate 1f1b --forward @",
        "simulate 1f1b @",
        "check @.missing",
        "check @.csv --fix -o fixed@.csv",
        "check dumps",
        "check dumps --json",
        "check program.json --serial --cold",
        "search -p 2 -m 2 --transfers tuned -o best@.csv",
        "plot @.json",
        "import trace.json -o table@.json",
    ];
    for line in lines {
        let run = folder.run(&line.replace('@', CODES));
        let printed = run.stdout + &run.stderr;
        assert!(!printed.is_empty() && !printed.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{line}: {printed:?}");
    }
    assert!(folder.run(&format!("simulate {CODES}.csv")).stdout.starts_with(r"\u{1b}]0;x\u{7}\u{9b}2J.csv"));
    let warnings = folder.run("check dumps --json").json()["warnings"].take();
    assert!(warnings.as_array().unwrap().iter().any(|warning| warning["message"].as_str().unwrap().contains(CODES)));
}
