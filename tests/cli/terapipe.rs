//! `terapipe` on the command line.

use crate::common::debubble;
use serde_json::json;

const MS: u64 = 1_000_000;

#[test]
fn the_longest_slice_sets_the_bubble() {
    let step = |slices| {
        let line = format!("simulate terapipe -p 4 -m 1 --tokens 8 --forward 8 --slices {slices} --json");
        debubble(&line).json()["step_time_ns"].clone()
    };
    // A token takes 3 ms on a stage: all eight once, and the longest slice three times more.
    for (slices, longest) in [("1", 8), ("4", 2), ("3", 3), ("1,5,2", 5), ("auto", 1)] {
        assert_eq!(step(slices), 3 * (8 + 3 * longest) * MS, "{slices}");
    }
}

#[test]
fn slices_go_backward_in_reverse() {
    let csv = debubble("export terapipe -p 2 -m 1 --slices 3 --to pytorch").stdout;
    assert_eq!(csv.lines().next(), Some("0F0,0F1,0F2,0B2,0B1,0B0"));
}

#[test]
fn the_choice_can_be_given_back() {
    let job = "simulate terapipe -p 8 -m 1 --layers 40 --microbatch-size 2 --tokens 2048 \
               --costs examples/gpt3-13b.h200.json --json";
    let chosen = debubble(job).json();
    let again = debubble(&format!("{job} --slices {}", chosen["slices_option"].as_str().unwrap())).json();
    assert_eq!(chosen, again);
    assert!(chosen["step_time_ns"].as_u64() < debubble(&format!("{job} --slices 1")).json()["step_time_ns"].as_u64());
}

#[test]
fn sequences_can_be_sliced_apart() {
    let run = debubble("simulate terapipe --microbatch-size 3 --tokens 8 --slices 2x5,3+1x8 --json");
    let slice = |batch, tokens, context| json!({"batch": batch, "tokens": tokens, "context": context});
    assert_eq!(run.json()["slices"], json!([slice(2, 5, 0), slice(2, 3, 5), slice(1, 8, 0)]));
    assert!(run.stderr.contains("no layer table"));
}

#[test]
fn slices_must_cover_the_microbatch() {
    let refused = |options, words| debubble(&format!("check terapipe --tokens 8 {options}")).refuses_with(words);
    refused("--slices 4,3", "adds up to 7 tokens, and a sequence has 8");
    refused("--slices 2x8", "has 2 sequences, and a microbatch has 1");
    refused("--slices 9", "8 tokens cannot be cut into 9 slices");
    refused("--slices 4,0,4", "`0` is no count");
    refused("-v 2", "leave out -v");
    refused("-m 4000000000", "limit");
}
