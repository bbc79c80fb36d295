//! Input as people save and type it, input past the limits, and output that cannot be written.

#[cfg(unix)]
mod control_codes;
mod forms;
mod fuzz;
mod limits;
mod mistakes;
#[cfg(target_os = "linux")]
mod output;
#[cfg(target_os = "linux")]
mod overwriting;
mod samples;

// The binary's own decoding, so that the fuzzer need not start a process for each case.
#[allow(dead_code, reason = "only decoding is fuzzed")]
#[path = "../../../api/src/files/json.rs"]
mod json;
#[path = "../../../api/src/files/text.rs"]
mod text;
