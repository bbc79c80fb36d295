//! Input past a limit is refused. None of these would end, or fit in memory, if it were not.

use std::fs::File;

use super::samples::{CONFIG, CSV, DUMP, JSON, LAYERS, PROGRAM, TRACE, gzip};
use crate::common::{Folder, debubble};

#[test]
fn huge_numbers_are_refused_by_every_command() {
    let commands =
        ["simulate interleaved", "check interleaved", "export interleaved --to program", "replay interleaved"];
    for command in commands.into_iter().chain(["compare", "search", "simulate terapipe"]) {
        for option in ["-p", "-m", "-v", "--replicas", "--layers", "--tensor-parallel"] {
            if (command, option) != ("simulate terapipe", "-v") {
                debubble(&format!("{command} {option} 4000000000")).refuses_with("limit");
            }
        }
    }
    for line in [
        "simulate ddp -p 4000000000",
        "simulate ddp --layers 4000000000",
        "export ddp --layers 4000000 -p 100 --to program",
        "simulate fsdp -m 4000000000",
        "simulate single-process-dp -p 4000000000",
        "simulate inter-batch -m 4000000000",
        "simulate terapipe --tokens 4000000000 --slices 4000000000",
        "simulate 1f1b -p 2000000 -m 1",
        "simulate 1f1b -p 1048576 -m 1",
        "export 1f1b -p 1000 -m 1000 --replicas 1000 --to program",
        "simulate 1f1b --layout t*99999999999999999999999",
        "simulate 1f1b --layout ((((((((t*4000000)*1)*1)*1)*1)*1)*1)*1)*1",
        "compare -p 1-4000000000",
        "compare -m 8,4000000000",
        "compare -p 1-100 -m 1-100",
    ] {
        debubble(line).refuses_with("limit");
    }
}

#[test]
fn times_and_sizes_do_not_wrap() {
    for options in [
        "--forward 18446744073709551616ns",
        "--forward 1e400",
        "--forward 3000000000s",
        "--forward 1000000s --layers 4000000",
        "--activation 2PiB",
        "--activation 1PiB --layers 4000000",
        "--message 1PiB --bandwidth 1B/s",
        "--model llama3-8b --tokens 4000000000 --microbatch-size 4000000000",
    ] {
        debubble(&format!("simulate 1f1b {options}")).refuses_with("limit");
    }
}

#[test]
fn a_file_is_refused_by_its_size() {
    let folder = Folder::new();
    File::create(folder.path("sparse")).unwrap().set_len(3 << 30).unwrap();
    for command in ["simulate", "plot", "simulate 1f1b --model", "simulate ddp --layer-file"] {
        folder.run(&format!("{command} sparse")).refuses_with("over the limit of 2 GiB");
    }
}

#[test]
fn a_packed_file_is_refused_by_its_unpacked_size() {
    let mut packed = gzip(&[b' '; 1 << 20]).repeat(3000);
    // Its last member says 1 MiB, so only unpacking tells.
    PROGRAM.run(&packed).refuses_with("unpacked, it is over the limit of 2 GiB");
    *packed.last_mut().unwrap() = 0x90;
    PROGRAM.run(&packed).refuses_with("unpacks to a size over the limit of 2 GiB");
}

#[test]
fn deep_nesting_is_refused() {
    // A trace is read as a stream, which skips unknown fields however deep they are.
    for sample in JSON.into_iter().filter(|sample| sample.command != TRACE.command) {
        let deep = sample.text.replacen('{', &format!("{{\"x\": {}{},", "[".repeat(100_000), "]".repeat(100_000)), 1);
        sample.run(deep).refuses_with("nested over the limit of 100");
    }
    DUMP.run([&b"\x80\x02]"[..], &[0x85; 100_000], b"."].concat()).refuses_with("in_0");
}

#[test]
fn a_file_that_asks_for_too_much_is_refused() {
    let workers = (1 << 20) + 1;
    PROGRAM
        .run(format!("{{\"workers\": [{}], \"version\": 1}}", "[],".repeat(workers)))
        .refuses_with("limit of 1048576");
    CSV.run("0F0\n".repeat(workers)).refuses_with("rows are over the limit");
    LAYERS.with("\"repeat\": 8", "\"repeat\": 4000000000").refuses_with("limit");
    CONFIG.with("12", "4000000000").refuses_with("limit");
    TRACE.with("2000", "1e300").refuses_with("limit");
}
