//! What a verdict says besides, when its program was recorded from a script.

use std::io::{self, Write};

use debubble_sim::internal::name_workers;
use debubble_sim::{Assumptions, Deadlock, Finding, WorkerId};
use debubble_traces::{Capture, CapturedRank, RankEnding};

use super::hints::flags;
use super::report::Verdict;
use crate::command::Outcome;
use crate::text::counted;

impl Verdict {
    /// Says what the verdict covers, and what cut the run short. Without a finding, such a run is inconclusive.
    pub(super) fn cover(&mut self, capture: &Capture, given: Assumptions) {
        let calls = capture.ranks.iter().map(|rank| rank.calls).fold(0, u64::saturating_add);
        let (ranks, calls) = (counted(capture.ranks.len(), "rank", "ranks"), counted(calls as usize, "call", "calls"));
        let under = Some(flags(given)).filter(|flags| !flags.is_empty()).map(|flags| format!(" under {flags}"));
        self.scope = format!("{}: {ranks} made {calls}. This covers only the path that ran", under.unwrap_or_default());
        let mut unknowns = cut_short(capture);
        if self.findings.is_empty() && !capture.is_whole() {
            self.outcome = Outcome::Inconclusive;
            unknowns.extend(unknowns.is_empty().then(|| "the ranks waited for each other, for no known reason".into()));
        }
        (self.unknowns, self.ranks) = (Some(unknowns), Some(capture.ranks.clone()));
    }

    /// The traceback of the first rank that has one.
    pub(super) fn write_traceback(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut ranks = self.ranks.iter().flatten().enumerate();
        let first = ranks.find_map(|(index, rank)| Some((index, rank.traceback.as_ref()?)));
        first.map_or(Ok(()), |(index, traceback)| writeln!(out, "\nrank {index}: {traceback}"))
    }
}

/// A line for each set of ranks that stopped early in the same way. Those that only waited for others come last.
fn cut_short(capture: &Capture) -> Vec<String> {
    let mut sets: Vec<(&CapturedRank, Vec<WorkerId>)> = Vec::new();
    for (rank, id) in capture.ranks.iter().zip(0..) {
        match sets.iter_mut().find(|(first, _)| (&first.detail, &first.source) == (&rank.detail, &rank.source)) {
            _ if matches!(rank.ending, RankEnding::Finished | RankEnding::Hung) => {}
            Some((_, ranks)) => ranks.push(WorkerId(id)),
            None => sets.push((rank, vec![WorkerId(id)])),
        }
    }
    sets.sort_by_key(|(rank, _)| rank.ending == RankEnding::Waiting);
    sets.iter().map(|(rank, ranks)| format!("{} {}{}", name_workers("rank", ranks), rank.detail, at(rank))).collect()
}

fn at(rank: &CapturedRank) -> String {
    rank.source.first().map(|place| format!(", at {place}")).unwrap_or_default()
}

/// For an op with no partner: where the rank that never came had ended.
pub(super) fn absent_rank(capture: &Capture, finding: &Finding) -> Option<String> {
    let Finding::Deadlock(Deadlock::NoPartner { worker, .. }) = finding else { return None };
    let rank = &capture.ranks[worker.index()];
    let last = match rank.last_call.first() {
        _ if rank.ending == RankEnding::Hung => String::new(),
        Some(place) => format!("; its last call was at {place}"),
        None => "; it made no call".into(),
    };
    Some(format!("worker {worker} {}{}{last}", rank.detail, at(rank)))
}
