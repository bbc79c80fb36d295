//! The JSON of a job with many ranks, which would otherwise take far longer than its simulation.

use std::io::{self, Write};

use super::report::SimulateReport;
use crate::text::JsonText;

const WORKERS: &str = "\n  \"workers\": [";
const IN_LIST: &str = "\n    ";

/// Gives the same bytes as serialising the report, but spells a run of equal workers only once.
pub(super) fn write(report: &SimulateReport, out: &mut dyn Write) -> io::Result<()> {
    let mut rest = report.clone();
    let workers = rest.step.as_mut().map(|step| std::mem::take(&mut step.workers)).unwrap_or_default();
    let rest = serde_json::to_string_pretty(&rest)?;
    // No string holds a line break, so this finds the field itself.
    let (before, after) = rest.split_at(rest.find(WORKERS).map_or(rest.len(), |start| start + WORKERS.len()));
    JsonText(out).write_all(before.as_bytes())?;
    let mut comma = 1;
    for run in workers.chunk_by(PartialEq::eq) {
        let entry = format!(",\n{}", serde_json::to_string_pretty(&run[0])?).replace('\n', IN_LIST);
        run.iter().try_for_each(|_| out.write_all(&entry.as_bytes()[std::mem::take(&mut comma)..]))?;
    }
    writeln!(JsonText(out), "{}{after}", if workers.is_empty() { "" } else { "\n  " })
}
