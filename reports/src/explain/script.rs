//! Pointing at the lines of the script that issued a program's ops.

use std::collections::BTreeMap;

use debubble_sim::{OpId, Program};
use serde::Deserialize;

use crate::printable;

/// The most callers that are shown for one op.
const CALLERS: usize = 3;

/// A program whose ops may have a `source`, and the code at those places.
#[derive(Clone, Copy, Debug)]
pub(super) struct Script<'a> {
    pub program: &'a Program,
    pub lines: Option<&'a BTreeMap<String, String>>,
}

/// The `source` in an op's JSON: its own place, and then its callers'.
pub(super) fn places(op: &str) -> Vec<String> {
    #[derive(Default, Deserialize)]
    struct Op {
        source: Vec<String>,
    }
    serde_json::from_str::<Op>(op).unwrap_or_default().source
}

impl Script<'_> {
    /// Each op's line and callers, by worker. `None` if no op has a source.
    pub fn quote(self, marks: impl Iterator<Item = (OpId, Vec<String>)>) -> Option<String> {
        let mut marks: Vec<_> = marks.filter(|(_, places)| !places.is_empty()).collect();
        marks.sort_by_key(|(op, _)| *op);
        let mut marks: Vec<_> = marks.into_iter().map(|(op, places)| (self.program.op(op).worker(), places)).collect();
        marks.dedup();
        let mut lines = Vec::new();
        for (worker, places) in &marks {
            // Callers that all ops share do not tell them apart, so the nearest is enough.
            let is_shared = |place: &String| marks.iter().all(|(_, others)| others[1..].contains(place));
            let callers = places[1..].iter().enumerate().filter(|(depth, place)| *depth == 0 || !is_shared(place));
            lines.push(format!("  --> worker {worker}, {}", self.line(&places[0])));
            lines.extend(callers.take(CALLERS).map(|(_, place)| format!("        called from {}", self.line(place))));
        }
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn line(self, place: &str) -> String {
        match self.lines.and_then(|lines| lines.get(place)).filter(|code| !code.is_empty()) {
            Some(code) => printable(format_args!("{place}: {code}")),
            None => printable(place),
        }
    }
}
