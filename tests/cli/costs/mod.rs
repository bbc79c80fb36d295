//! Costs: the options, the tables, the models and the links.

mod contention;
mod links;
mod logs;
mod models;
mod options;
mod simgrid;
mod tables;

use crate::common::Run;
use serde_json::Value;

const MS: u64 = 1_000_000;

#[track_caller]
fn result(run: Run) -> Value {
    assert_eq!(run.status, 0, "{run:?}");
    run.json()
}

#[track_caller]
fn simulate(line: &str) -> Value {
    result(crate::common::debubble(&format!("simulate {line} --json")))
}

/// One field of each entry of a list in a result.
#[track_caller]
fn column(result: &Value, list: &str, field: &str) -> Vec<u64> {
    result[list].as_array().expect(list).iter().map(|entry| entry[field].as_u64().expect(field)).collect()
}

#[track_caller]
fn origin<'a>(result: &'a Value, cost: &str) -> &'a str {
    let note = result["costs"].as_array().unwrap().iter().find(|note| note["cost"] == cost);
    note.unwrap_or_else(|| panic!("no note on {cost}: {}", result["costs"]))["origin"].as_str().unwrap()
}

/// The messages of all warnings of one kind.
fn warnings(result: &Value, kind: &str) -> String {
    let of_kind = result["warnings"].as_array().unwrap().iter().filter(|warning| warning["kind"] == kind);
    of_kind.map(|warning| warning["message"].as_str().unwrap()).collect()
}
