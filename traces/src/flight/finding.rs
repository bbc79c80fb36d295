//! What is wrong in a set of dumps.

use debubble_sim::WorkerId;

/// A finding in dumps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DumpFinding {
    /// Its kind in JSON.
    pub kind: &'static str,
    /// What is wrong, in a line.
    pub headline: String,
    /// How it comes about, a line for each step.
    pub steps: Vec<String>,
    /// What else to know.
    pub notes: Vec<String>,
    /// The ranks at fault, in rising order.
    pub culprits: Vec<WorkerId>,
    /// The calls involved.
    pub records: Vec<DumpRecord>,
}

/// One call in a dump.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct DumpRecord {
    /// Whose dump it is in.
    #[serde(rename = "worker")]
    pub rank: WorkerId,
    /// The `record_id` of its first entry.
    pub record_id: u64,
    /// What it does.
    pub name: String,
    /// The name of its process group.
    pub group: String,
    /// When it was made, by that rank's clock.
    pub time_created_ns: Option<i64>,
}
