//! A seeded mutation fuzzer. Every mutant goes to its parser, and some that are accepted go through the whole
//! command. `FUZZ_ROUNDS` and `FUZZ_SEED` make a longer or another run.

use std::panic::{self, RefUnwindSafe};

use debubble_schedules::internal::Layout;
use debubble_sim::internal::Bandwidth;
use debubble_sim::{Bytes, Nanos, WorkerId};
use debubble_traces::{Dump, DumpReport};
use fastrand::Rng;

use super::samples::{self, Sample};
use super::text::decode;
use crate::common::{Folder, Run};

/// Starting a process is slow, so it is done at most once in so many rounds.
const ROUNDS_FOR_A_COMMAND: u64 = 50;

const NUMBERS: &str = "0 0 1 1 2 3 7 -1 -0.0 0.5 1e-300 1e300 1e999 NaN null 4294967294 4294967295 4294967296 \
    1125899906842624 3153600000000000000 9223372036854775807 -9223372036854775808 18446744073709551615";

const TOKENS: &str =
    "{ } [ ] [] {} ( ) \" \"\" \\ , ; : | # * . .. - + x _ / /* // \n \r \t \0 é \u{a0} \u{feff} \u{2028} \u{1b}[ ```";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

fn pick(words: &'static str, rng: &mut Rng) -> &'static [u8] {
    rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap().as_bytes()
}

/// The first run of such bytes from a random place on.
fn find_run(bytes: &[u8], rng: &mut Rng, belongs: fn(&u8) -> bool) -> std::ops::Range<usize> {
    let from = rng.usize(..=bytes.len());
    let inside = from + bytes[from..].iter().take_while(|byte| !belongs(byte)).count();
    let before = bytes[..inside].iter().rev().take_while(|byte| belongs(byte)).count();
    inside - before..inside + bytes[inside..].iter().take_while(|byte| belongs(byte)).count()
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let (range, new) = match rng.u8(..12) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..bytes.len().min(at + rng.usize(..8)), Vec::new()),
        2 => (at..bytes.len().min(at + 1), vec![rng.u8(..)]),
        3 => (at..at, pick(TOKENS, rng).to_vec()),
        4..=8 => (find_run(bytes, rng, |byte| byte.is_ascii_digit() || *byte == b'.'), pick(NUMBERS, rng).to_vec()),
        // One word, line or innermost object in place of another.
        kind => {
            let belongs: [fn(&u8) -> bool; 3] = [
                |byte| byte.is_ascii_alphanumeric() || *byte == b'_',
                |byte| *byte != b'\n',
                |byte| !b"{}".contains(byte),
            ];
            let belongs = belongs[usize::from(kind - 9)];
            (find_run(bytes, rng, belongs), bytes[find_run(bytes, rng, belongs)].to_vec())
        }
    };
    bytes.splice(range, new);
}

fn fuzz(seed: &[u8], accepts: impl Fn(&[u8]) -> bool + RefUnwindSafe, run: impl Fn(&[u8]) -> Run) {
    assert!(accepts(seed), "{}", seed.escape_ascii());
    let mut rng = Rng::with_seed(setting("FUZZ_SEED", 1));
    let mut commands = 0;
    for round in 0..setting("FUZZ_ROUNDS", 600) {
        let mut bytes = seed.to_vec();
        (0..rng.u8(1..5)).for_each(|_| mutate(&mut bytes, &mut rng));
        let is_accepted = panic::catch_unwind(|| accepts(&bytes))
            .unwrap_or_else(|_| panic!("the parser panics on {}", bytes.escape_ascii()));
        if is_accepted && commands <= round / ROUNDS_FOR_A_COMMAND {
            commands += 1;
            let run = run(&bytes);
            assert!([0, 1, 2, 4].contains(&run.status), "{}\non {}", run.stderr, bytes.escape_ascii());
        }
    }
    assert!(commands > 0, "no mutant of {} was accepted", seed.escape_ascii());
}

fn fuzz_file(sample: &Sample, more_options: &str) {
    let accepts = |bytes: &[u8]| decode(bytes.to_vec()).is_ok_and(|text| (sample.accepts)(&text));
    fuzz(sample.text.as_bytes(), accepts, |bytes| {
        sample.folder(bytes).run(&format!("{} {more_options}", sample.command))
    });
}

const PICTURES: &str = "-o out.svg -o out.html -o out.json --show streams,critical-path,idle";

#[test]
fn schedules() {
    [&samples::CSV, &samples::PROGRAM, &samples::GRAPH].into_iter().for_each(|sample| fuzz_file(sample, PICTURES));
}

#[test]
fn models() {
    [&samples::LAYERS, &samples::CONFIG].into_iter().for_each(|sample| fuzz_file(sample, "--json"));
}

#[test]
fn tables_and_logs() {
    for sample in [&samples::TABLE, &samples::TERAPIPE_TABLE, &samples::TERAPIPE_LINKS, &samples::LOG] {
        fuzz_file(sample, "");
        fuzz_file(&Sample { command: "plot in_0 -o out.svg", ..*sample }, "");
    }
}

#[test]
fn traces() {
    fuzz_file(&samples::TRACE, "-o out.json --schedule out.csv");
}

#[test]
fn dumps() {
    fuzz_file(&samples::DUMP, "");
    let other = Dump::parse(WorkerId(1), include_bytes!("../../../examples/checking/hang/rank_1")).unwrap();
    let accepts = |bytes: &[u8]| {
        Dump::parse(WorkerId(0), bytes).is_ok_and(|dump| DumpReport::of(vec![dump, other.clone()]).is_ok())
    };
    fuzz(include_bytes!("../../../examples/checking/hang/rank_0"), accepts, |bytes| samples::DUMP.run(bytes));
}

#[test]
fn option_values() {
    type Accepts = fn(&str) -> bool;
    let options: [(&str, &str, Accepts); 9] = [
        ("simulate 1f1b --transfer-time", "1.5e3us", |text| text.parse::<Nanos>().is_ok()),
        ("simulate zb-h1 --activation", "1.5GiB", |text| text.parse::<Bytes>().is_ok()),
        ("simulate ddp --bandwidth", "400Gbit/s", |text| text.parse::<Bandwidth>().is_ok()),
        ("simulate 1f1b --layout", "Et*3|(t*4|)*2,t*3mL", |text| text.parse::<Layout>().is_ok()),
        ("simulate 1f1b --layout", "[3,4,4,3]", |text| text.parse::<Layout>().is_ok()),
        // These parsers are the binary's own.
        ("simulate 1f1b --forward", "[1,2ms,3.5,4s]", |_| true),
        ("simulate terapipe --microbatch-size 2 --slices", "1x1024,1024+1x2048", |_| true),
        ("simulate 1f1b -o out.svg --window", "1ms..25ms", |_| true),
        ("compare -p 2 -v 1 -m", "1,2-4:2", |_| true),
    ];
    for (command, value, accepts) in options {
        let accepts = |bytes: &[u8]| str::from_utf8(bytes).is_ok_and(|text| accepts(text) && !text.contains('\0'));
        let run = |bytes: &[u8]| Folder::new().run(&format!("{command} {}", String::from_utf8_lossy(bytes)));
        fuzz(value.as_bytes(), accepts, run);
    }
}
