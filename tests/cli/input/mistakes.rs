//! What cannot be read gets a message that names the cause, and is never misread in silence.

use super::samples::{
    self, CONFIG, CSV, DUMP, GRAPH, LAYERS, LOG, PROGRAM, TABLE, TERAPIPE_LINKS, TERAPIPE_TABLE, TRACE, gzip,
};
use crate::common::{Folder, debubble};

#[test]
fn a_misspelt_name_or_field_gets_a_suggestion() {
    for (sample, right, wrong) in [
        (&CSV, "0SEND_F0", "0SNED_F0"),
        (&PROGRAM, "version", "verison"),
        (&PROGRAM, "workers", "worker"),
        (&PROGRAM, "record", "recrod"),
        (&PROGRAM, "weights", "Weights"),
        (&GRAPH, "nccl", "ncll"),
        (&LAYERS, "repeat", "repeats"),
        (&TABLE, "format", "fromat"),
        (&TABLE, "tokens", "token"),
        (&TERAPIPE_TABLE, "forward_mean", "foward_mean"),
        (&TERAPIPE_TABLE, "update_mean", "update_meen"),
        (&TERAPIPE_LINKS, "tensor_sizes", "tensor_size"),
        (&CONFIG, "hidden_size", "hiden_sise"),
        (&CONFIG, "num_key_value_heads", "num_key_value_head"),
        (&CONFIG, "tie_word_embeddings", "Tie_Word_Embeddings"),
    ] {
        sample.with(right, wrong).refuses_with(&format!("did you mean `{right}`?"));
    }
    debubble("simulate examples/handover.program.jsno").refuses_with("did you mean `handover.program.json`?");
    debubble("simulate Schedule1F1C").refuses_with("did you mean `1f1b`?");
    debubble("simulate 1f1b --model meta-llama/Meta-Llama-3-8B").refuses_with("did you mean `llama3-8b`?");
}

#[test]
fn a_file_of_another_kind_is_named() {
    let packed = gzip(CSV.text.as_bytes());
    for sample in samples::all().filter(|sample| sample.command != DUMP.command) {
        for (content, cause) in [
            (&b""[..], "is empty"),
            (b"PK\x03\x04\x14\0", "spreadsheet"),
            (b"\n<!DOCTYPE html>", "web page"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
            (b"\x80\x02}.", "pickle"),
            (b"one\ntwo\0", "line 2 holds a NUL"),
            (&packed[..packed.len() / 2], "cut off"),
        ] {
            sample.run(content).refuses_with(cause);
        }
    }
    CSV.run(LOG.text).refuses_with("--costs");
    debubble("simulate 1f1b --costs examples").refuses_with("it is a folder");
}

#[test]
fn broken_json_says_what_to_mend() {
    for (from, to, cause) in [
        ("\"F0\"", "'F0'", "straight double quotes"),
        ("\"F0\"", "“F0”", "straight double quotes"),
        ("\"F0\"", "None", "json.dump"),
        ("\"1ms\"", "1ms", "a number with its unit"),
        ("\"time\": 2}", "\"time\": 2,5}", "decimal point"),
        ("\"done\"},", "\"done\"}", "comma may be missing"),
        ("\"F0\"", r#""C:\Users""#, "backslash"),
        ("\"peer\": 1", "\"peer\": -1", "whole number from 0"),
        ("\"version\": 1", "\"version\": \"1\"", "without quotes"),
        ("\"pp\": [0, 1]", "\"pp\": [0], \"pp\": [0, 1]", "`pp` is listed twice"),
    ] {
        PROGRAM.with(from, to).refuses_with(cause);
    }
    for sample in [&PROGRAM, &TABLE, &CONFIG, &TRACE] {
        sample.run(format!("warning: captured too\n{}", sample.text)).refuses_with("nothing may stand before");
        sample.run(sample.text.repeat(2)).refuses_with("nothing after it");
    }
    PROGRAM.run("[[\"0F0\"]]").refuses_with("this is a list");
    TERAPIPE_TABLE.with("2_2048_0", "1_1024_0").refuses_with("listed twice");
    TERAPIPE_TABLE.with("2_2048_0", "1_01024_0").refuses_with("listed twice");
    CONFIG.with("false", "\"false\"").refuses_with("must be true or false");
}

#[test]
fn no_cell_of_a_csv_is_dropped_in_silence() {
    CSV.with("0F1", "#REF!").refuses_with("line 1, column 14: cannot read `#REF!`");
    CSV.run("*0F0*,0B0\n*1F0*,1B0\n").refuses_with("cannot read `*0F0*`");
    let by_column = "         Rank 0  Rank 1\nStep 0:  0F0\nStep 1:  0F1     1F0\nStep 2:          1B0\n\
                     Step 3:  0B0     1F1\nStep 4:          1B1\nStep 5:  0B1\n";
    CSV.run(by_column).refuses_with("does not start under a `Rank` heading");
}

#[test]
fn a_damaged_measurement_draws_a_warning() {
    for (run, warning) in [
        (LOG.with("2500000     float", "2500000     flaot"), "line 8 is damaged"),
        (TRACE.with("\"ts\": 100,", "\"ts\": null,"), "`PP:0B0` is no action or has no times"),
    ] {
        assert!(run.status == 0 && run.stderr.contains(warning), "{run:?}");
    }
}

#[test]
fn options_that_could_mean_two_things_are_not_guessed_at() {
    let run = |option: &str| debubble(&format!("simulate gpipe -p 2 {option}"));
    for option in ["--forward 1,5ms", "--forward 100,200us", "--activation 1,024"] {
        assert!(run(option).stderr.contains("is read as 2 values"), "{option}");
    }
    for option in ["--forward 1,5", "--forward 1ms,5ms", "--update 0,5ms"] {
        assert_eq!(run(option).stderr, "", "{option}");
    }
    run("--activation 1 --memory-limit 3.5").refuses_with("add a unit");
    run("--bandwidth 50gb/s").refuses_with("for bytes");
    run("--forward -1ms").refuses_with("is negative");
    run("-m -3").refuses_with("is not a whole number");
    run("--activation 80G").refuses_with("not a size");
}

#[test]
fn falcons_unused_count_of_heads_is_passed_over() {
    let falcon = r#""model_type": "falcon", "hidden_size": 1024, "num_attention_heads": 16, "num_hidden_layers": 2"#;
    let with =
        |flag: &str, heads: u32| CONFIG.run(format!(r#"{{{falcon}, "{flag}": true, "num_kv_heads": {heads}}}"#)).stdout;
    assert_eq!(with("multi_query", 16), with("new_decoder_architecture", 1));
    assert_ne!(with("new_decoder_architecture", 16), with("new_decoder_architecture", 1));
}

#[test]
fn a_message_quotes_input_briefly_and_without_control_codes() {
    let run = PROGRAM.with("record", &format!("\\u001b[2J{}", "x".repeat(100_000)));
    run.refuses_with("unknown op `\\u{1b}[2jxxx");
    assert!(run.stderr.len() < 1000);
    Folder::new().run("simulate 1f1b --model confg.json").refuses_with("there is no such file");
}
