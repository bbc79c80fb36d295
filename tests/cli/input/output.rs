//! Pipes, and output that cannot be written.

use std::fs::{self, File};
use std::io::pipe;
use std::process::{Command, Output, Stdio};

use super::samples::{CSV, TRACE};
use crate::common::{Folder, binary};

/// Each command that needs no GPU, with its exit status.
const PRINTING: [(&str, i32); 13] = [
    ("simulate 1f1b", 0),
    ("simulate 1f1b --json", 0),
    ("check 1f1b", 0),
    ("check 1f1b --activation 2 --memory-limit 1", 1),
    ("check 1f1b --fix", 0),
    ("export 1f1b --to program", 0),
    ("export 1f1b --to pytorch -o /dev/stdout", 0),
    ("export 1f1b --to graph", 0),
    ("compare -p 2 -m 2", 0),
    ("search -p 2 -m 2", 0),
    ("import in_0", 0),
    ("plot llama3-8b", 0),
    ("completions bash", 0),
];

/// Each writes more than 512 bytes to the file that ends it.
const WRITING: [&str; 9] = [
    "simulate 1f1b -o out.svg",
    "simulate 1f1b -o out.html",
    "simulate 1f1b -o out.json",
    "check 1f1b -o out.svg",
    "export 1f1b --to pytorch-2.11-comms -o out.csv",
    "compare -p 2 -m 2 --activation 1GiB --chart out.svg",
    "search -p 1 -m 100 -v 1 -o out.csv",
    "import in_0 -o out.json",
    "plot llama3-8b -o out.svg",
];

fn command(folder: &Folder, line: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(line.split_whitespace()).current_dir(folder.path(""));
    command
}

/// Runs a script in which `$0` is the binary.
fn shell(folder: &Folder, script: &str) -> Output {
    Command::new("sh").args(["-c", script]).arg(binary()).current_dir(folder.path("")).output().unwrap()
}

fn closed_pipe() -> Stdio {
    pipe().unwrap().1.into()
}

fn full_disk() -> Stdio {
    File::options().write(true).open("/dev/full").unwrap().into()
}

#[track_caller]
fn assert_refused(output: &Output, cause: &str) {
    assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
}

#[test]
fn a_closed_pipe_leaves_the_exit_status_as_it_is() {
    let folder = TRACE.folder(TRACE.text.as_bytes());
    for (line, status) in PRINTING.into_iter().chain([("--help", 0), ("simulate nothing", 2), ("nothing", 2)]) {
        let ended = command(&folder, line).stdout(closed_pipe()).stderr(closed_pipe()).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{line}");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let folder = TRACE.folder(TRACE.text.as_bytes());
    for (line, _) in PRINTING {
        assert_refused(&command(&folder, line).stdout(full_disk()).output().unwrap(), "No space left");
        let ended = command(&folder, line).stdout(full_disk()).stderr(full_disk()).status().unwrap();
        assert_eq!(ended.code(), Some(2), "{line}");
    }
}

/// A limit on the size of files makes a write fail half-way, or kills the process there.
#[test]
fn a_write_that_stops_half_way_leaves_the_old_file_and_nothing_else() {
    for line in WRITING {
        let (folder, name) = (TRACE.folder(TRACE.text.as_bytes()), line.rsplit(' ').next().unwrap());
        folder.write(name, "old");
        assert_refused(&shell(&folder, &format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" {line}")), "cannot write");
        assert_eq!(shell(&folder, &format!("ulimit -c 0; ulimit -f 1; exec \"$0\" {line}")).status.code(), None);
        assert_eq!((folder.read(name), folder.path("").read_dir().unwrap().count()), ("old".into(), 2), "{line}");
    }
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = Folder::new();
    let mut permissions = fs::metadata(folder.write("kept.csv", "old").path("kept.csv")).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(folder.path("kept.csv"), permissions).unwrap();
    folder.run("export 1f1b --to pytorch -o kept.csv").refuses_with("read-only");
    assert_eq!(folder.read("kept.csv"), "old");
}

#[test]
fn the_standard_streams_stand_in_for_files() {
    let folder = CSV.folder(CSV.text.as_bytes());
    let piped = shell(&folder, "\"$0\" export in_0 --to program -o - | \"$0\" check -");
    assert_eq!(String::from_utf8_lossy(&piped.stdout), folder.run("check in_0").stdout);

    folder.write("log", "before\n");
    shell(&folder, "\"$0\" export gpipe -p 1 -m 1 --to pytorch -o /dev/stdout >> log");
    assert_eq!(folder.read("log"), "before\n0F0,0B0\n");
}
