//! No command writes over what it reads, or replaces one output and then fails.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::samples::{CONFIG, CSV, GRAPH, LAYERS, PROGRAM, TABLE, TRACE};
use crate::common::{Folder, binary};

fn folder() -> Folder {
    let folder = Folder::new();
    fs::create_dir(folder.path("model")).unwrap();
    let files = [
        ("table.json", TABLE),
        ("layers.json", LAYERS),
        ("graph.json", GRAPH),
        ("program.json", PROGRAM),
        ("schedule.csv", CSV),
        ("model/config.json", CONFIG),
        ("trace.json", TRACE),
    ];
    files.iter().for_each(|(name, sample)| _ = folder.write(name, sample.text));
    folder
}

#[test]
fn an_input_is_never_an_output() {
    let folder = folder();
    symlink("table.json", folder.path("link.json")).unwrap();
    fs::hard_link(folder.path("table.json"), folder.path("twin.json")).unwrap();
    for (line, input) in [
        ("export 1f1b --costs table.json --layers 40 --to program -o table.json", "table.json"),
        ("simulate fsdp --layer-file layers.json -o layers.json", "layers.json"),
        ("export graph.json --to order -o ./graph.json", "graph.json"),
        ("check program.json --fix -o program.json", "program.json"),
        ("check schedule.csv --fix -o model/../schedule.csv", "schedule.csv"),
        ("simulate 1f1b --model model -o model/config.json", "model/config.json"),
        ("compare --costs table.json -o link.json", "table.json"),
        ("search --costs link.json -o table.json", "table.json"),
        ("simulate 1f1b --costs twin.json -o table.json", "table.json"),
        ("import trace.json -o trace.json", "trace.json"),
    ] {
        let before = folder.read(input);
        folder.run(line).refuses_with("write to another file");
        assert_eq!(folder.read(input), before, "{line}");
    }
}

#[test]
fn nor_is_the_file_behind_standard_input() {
    let folder = folder();
    let mut command = Command::new(binary());
    command.args(["simulate", "-", "-o", "program.json"]).current_dir(folder.path(""));
    let output = command.stdin(fs::File::open(folder.path("program.json")).unwrap()).output().unwrap();
    assert_eq!((output.status.code(), folder.read("program.json").as_str()), (Some(2), PROGRAM.text));
}

#[test]
fn two_outputs_are_never_one_file() {
    let folder = folder();
    folder.run("import trace.json -o x --schedule ./x").refuses_with("same file");
    folder.run("compare --activation 1GiB -o x.svg --chart model/../x.svg").refuses_with("same file");
    assert!(!folder.path("x").exists() && !folder.path("x.svg").exists());
    assert_eq!(folder.run("simulate 1f1b -o x.svg -o x.svg").status, 0);
}

#[test]
fn a_command_that_fails_has_replaced_nothing() {
    let folder = folder();
    symlink("/dev/full", folder.path("full.svg")).unwrap();
    for (line, output) in [
        ("simulate 1f1b -o old.svg -o full.svg", "old.svg"),
        ("search -p 2 -m 2 -o old.csv -o new.svg --only-workers 7", "old.csv"),
        ("compare -p 2 -m 2 --activation 1GiB -o old.svg --chart full.svg", "old.svg"),
        ("import trace.json --schedule old.csv -o full.svg", "old.csv"),
    ] {
        assert_eq!(folder.write(output, "old").run(line).status, 2, "{line}");
        assert_eq!(folder.read(output), "old", "{line}");
    }
}
