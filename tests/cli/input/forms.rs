//! Other forms of a file or an option give the clean one's result.

use super::samples::{self, CONFIG, CSV, LOG, PROGRAM, TERAPIPE_TABLE, TRACE, gzip};
use crate::common::debubble;

#[test]
fn every_reader_takes_any_encoding_and_line_end() {
    for sample in samples::all() {
        let (text, marked) = (sample.text, format!("\u{feff}{}", sample.text));
        let (start, end) = text.as_bytes().split_at(10);
        sample.assert_same([
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            encoding_rs::WINDOWS_1252.encode(text).0.into_owned(),
            format!("\r\n{}\r\n\u{1a}", text.replace('\n', "\r\n\r\n")).into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            format!("```text\n{text}\n```\n").into_bytes(),
            text.lines().map(|line| format!("\u{1b}[1;32m{line}\u{1b}[0m\n")).collect::<String>().into_bytes(),
            [gzip(start), gzip(end)].concat(),
        ]);
    }
}

#[test]
fn json_may_be_written_by_hand() {
    for sample in samples::JSON {
        let (text, open) = (sample.text, sample.text.trim_end().strip_suffix('}').unwrap());
        sample.assert_same([
            format!("// a \"note\n# another {{\n/* and é\n more */{open} // the end\n}}"),
            format!("{open}, /* nothing */ }}"),
            text.replace("\":", "\":\u{a0}"),
            text.replace(":1,", ":1.0,").replace(": 1,", ": 1.0,").replace("24,", "24.00,"),
        ]);
    }
    PROGRAM.assert_same([PROGRAM.text.replace("compute", "Compute").replace("broadcast", "BROADCAST")]);
}

#[test]
fn text_in_json_is_left_as_it_is() {
    let name = r#"a // b /* c */ # NaN 1.0 \" ,] [[ "#;
    let folder = PROGRAM.folder(PROGRAM.text.replace("F0", name).as_bytes());
    let exported = folder.run("export in_0 --to program");
    assert!(exported.stdout.contains(name), "{exported:?}");
}

#[test]
fn what_python_and_the_profiler_write_is_no_fault_in_a_field_that_is_not_read() {
    CONFIG.assert_same([CONFIG.text.replacen('{', r#"{"time_step_limit": [NaN, -Infinity, Infinity],"#, 1)]);
    TRACE.assert_same([
        TRACE.text.replace(r#""correlation""#, r#""blocks per SM": inf, "correlation""#),
        TRACE.text.replace("gemm", "ge\u{1}mm\t"),
        TRACE.text.replace("PP:0F0", " pp: 0f0 "),
        TRACE.text.split_once(r#""traceEvents":"#).unwrap().1.trim_end().strip_suffix('}').unwrap().into(),
    ]);
    TERAPIPE_TABLE.with("0.002", "NaN").refuses_with("\"NaN\", expected a number");
}

#[test]
fn a_csv_may_come_from_a_word_processor_or_a_terminal() {
    let text = CSV.text;
    let rows = |shape: fn(&str) -> String| text.lines().map(shape).collect::<String>();
    CSV.assert_same([
        text.replace(',', "，"),
        text.replace('\n', "\u{2028}"),
        rows(|row| format!("\u{feff}{row}\u{200b}\n")),
        rows(|row| format!("“{}”\n", row.replace(',', "”,“"))),
        rows(|row| format!("+----+----+\n│ {} │\n+====+====+\n", row.replace(',', " │ "))),
        format!("0ms,1ms,2ms\n{text}"),
    ]);
    // A title that is mostly outside ASCII, with no mark to say that it is UTF-16.
    CSV.assert_same([format!("日程表\n{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()]);
}

#[test]
fn a_log_may_have_been_through_a_spreadsheet() {
    let joined = |between: &str| {
        let join = |line: &str| format!("\"{}\"\n", line.split_whitespace().collect::<Vec<_>>().join(between));
        LOG.text.lines().map(join).collect::<String>()
    };
    let outlier = "# 10000000 2500000 float sum -1 999.00 10.01 10.01 0 999.00 10.01 10.01 N/A\n# Out of";
    LOG.assert_same([
        joined("\",\""),
        joined("\";\""),
        joined("\"\t\""),
        LOG.text.to_uppercase(),
        LOG.text.replace("# Out of", outlier),
    ]);
    for text in [LOG.text.into(), joined("\",\"")] {
        LOG.run(text.replace("12.50", "12,50")).refuses_with("line 7: this row needs");
    }
}

#[test]
fn options_take_the_usual_spellings() {
    for (clean, others) in [
        ("--forward 2s", &["--forward 2sec", "--forward 2000msec", "--forward 2E3"][..]),
        ("--forward 1,2,3,4", &["--forward [1,2,3,4]", "--forward 1;2;3;4", "--forward 1,2,3,4,"]),
        ("--activation 2GiB", &["--activation 2Gi", "--activation 2147483648bytes"]),
        ("--layout 3,4,4,3", &["--layout [3,4,4,3]", "--layout 3|4|4|3", "--layout eT*3|(T*4|)*2,TTTl"]),
    ] {
        let run = |option| debubble(&format!("simulate 1f1b --json {option}")).json();
        others.iter().for_each(|other| assert_eq!(run(other), run(&clean), "{other}"));
    }
}
