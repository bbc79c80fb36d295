//! Calls in a sentence.

use debubble_sim::WorkerId;

use super::dump::{Body, Transfer};
use super::finding::{DumpFinding, DumpRecord};
use super::job::{CallId, Job};

/// The most members of a batch, lines of a finding or records that are spelt out.
pub(super) const SHOWN: usize = 6;

impl Transfer {
    pub(super) fn name(&self) -> String {
        let verb = if self.is_send { "send to" } else { "recv from" };
        self.peer.map_or_else(|| format!("{verb} anyone"), |peer| format!("{verb} {peer}"))
    }
}

impl Job {
    fn name(&self, call: CallId) -> String {
        match &self.calls[call].body {
            Body::Collective { name, sequence, .. } => format!("{name} #{sequence}"),
            Body::Transfers(transfers) if transfers.len() == 1 => transfers[0].name(),
            Body::Transfers(transfers) => {
                let names: Vec<String> = transfers.iter().take(SHOWN).map(Transfer::name).collect();
                format!("batch {{{}{}}}", names.join(", "), if transfers.len() > SHOWN { ", ..." } else { "" })
            }
        }
    }

    pub(super) fn describe_group(&self, group: usize) -> String {
        let group = &self.groups[group];
        match group.description.as_str() {
            "" | "undefined" => format!("group {}", group.name),
            description => format!("group {} ({description})", group.name),
        }
    }

    /// A collective is known by its group and number, a transfer by its record.
    pub(super) fn describe(&self, id: CallId) -> String {
        let call = &self.calls[id];
        match call.body {
            Body::Collective { .. } => format!("`{}` of {}", self.name(id), self.describe_group(call.group)),
            Body::Transfers(_) => format!("`{}` (record {})", self.name(id), call.record),
        }
    }

    pub(super) fn describe_with_rank(&self, call: CallId) -> String {
        format!("{} on rank {}", self.describe(call), self.rank_of(call))
    }

    /// A finding with the records of these calls, and a note on where in the user's code the first were made.
    pub(super) fn finding(
        &self,
        kind: &'static str,
        headline: String,
        culprits: Vec<WorkerId>,
        calls: &[CallId],
    ) -> DumpFinding {
        let origin = |call: &CallId| {
            let caller = self.calls[*call].caller.as_ref()?;
            Some(format!("rank {} issued `{}` in {caller}", self.rank_of(*call), self.name(*call)))
        };
        let notes = calls.iter().filter_map(origin).take(2).collect();
        let records = calls.iter().map(|id| {
            let call = &self.calls[*id];
            DumpRecord {
                rank: self.rank_of(*id),
                record_id: call.record,
                name: self.name(*id),
                group: self.groups[call.group].name.clone(),
                time_created_ns: call.issued_ns,
            }
        });
        DumpFinding { kind, headline, steps: Vec::new(), notes, culprits, records: records.collect() }
    }
}
