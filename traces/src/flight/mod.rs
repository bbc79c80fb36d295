//! Reading a hang from PyTorch's Flight Recorder dumps.
//!
//! A dump lists one rank's latest calls, and says which have ended. It shows no compute, streams or
//! events, so the hang is not simulated: the calls of all ranks are paired up (`job`), and then
//! each unfinished call is asked what it is waiting for (`waits`).

mod attempts;
mod describe;
mod divergence;
mod dump;
mod finding;
mod format;
mod groups;
mod hang;
mod job;
mod pickle;
mod read;
#[cfg(test)]
mod tests;
mod waits;

use debubble_sim::internal::name_workers;
use debubble_sim::{Warning, WorkerId};

pub use dump::{Dump, DumpError};
use dump::{History, State};
pub use finding::{DumpFinding, DumpRecord};
use job::{Job, Pairing};

/// What the dumps of a job show. It is safe only if there are neither findings nor unknowns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DumpReport {
    /// What went wrong, the earliest first.
    pub findings: Vec<DumpFinding>,
    /// What the dumps cannot tell.
    pub unknowns: Vec<String>,
    /// What they lack, though the verdict does not depend on it.
    pub warnings: Vec<Warning>,
    /// The ranks that left a dump.
    pub ranks: Vec<WorkerId>,
    /// The ranks that left none.
    pub missing: Vec<WorkerId>,
    /// The ranks with unfinished calls that no finding blames.
    pub waiting: Vec<WorkerId>,
    /// How many calls the dumps hold. A batch is one.
    pub calls: usize,
    /// How many of them have not ended.
    pub unfinished: usize,
}

impl DumpReport {
    /// Puts the dumps of one job together, taking them to be from the time of a hang or of its end.
    pub fn of(dumps: Vec<Dump>) -> Result<Self, DumpError> {
        let job = Job::new(dumps)?;
        let divergence = divergence::find(&job);
        let (hangs, unclear_waits) = hang::find(&job, &divergence);
        let mut findings = [divergence.findings, hangs].concat();
        let mut unknowns = [unknowns(&job), unclear_waits, divergence::skew(&job)].concat();

        let unfinished = || (0..job.calls.len()).filter(|call| job.calls[*call].state != State::Ended);
        if findings.is_empty() && unknowns.is_empty() {
            findings = divergence::unreceived(&job);
            unknowns
                .extend(unfinished().next().map(|call| format!("why {} has not ended", job.describe_with_rank(call))));
        }
        findings.sort_by_key(|finding| finding.records.iter().filter_map(|record| record.time_created_ns).min());

        let mut culprits: Vec<WorkerId> = findings.iter().flat_map(|finding| &finding.culprits).copied().collect();
        culprits.sort_unstable();
        let mut waiting = job.ranks_of(unfinished());
        waiting.retain(|rank| culprits.binary_search(rank).is_err());
        Ok(Self {
            findings,
            unknowns,
            warnings: warnings(&job),
            ranks: job.ranks.iter().map(|rank| rank.id).collect(),
            missing: job.missing.clone(),
            waiting,
            calls: job.calls.len(),
            unfinished: unfinished().count(),
        })
    }
}

fn unknowns(job: &Job) -> Vec<String> {
    let mut unknowns = Vec::new();
    if !job.missing.is_empty() {
        unknowns.push(format!("there is no dump of {}", name_workers("rank", &job.missing)));
    }
    let blank: Vec<WorkerId> = job.ranks.iter().filter(|rank| rank.is_blank()).map(|rank| rank.id).collect();
    if !blank.is_empty() {
        unknowns.push(format!("there are no entries for {}, though calls were made", name_workers("rank", &blank)));
    } else if job.calls.is_empty() && job.ranks.iter().any(|rank| rank.history == History::OnlyActive) {
        unknowns.push("whether the calls matched: all have ended, and only-active dumps leave those out".into());
    } else if job.calls.is_empty() {
        unknowns.push("the dumps are empty; set TORCH_NCCL_TRACE_BUFFER_SIZE to record calls".into());
    }
    let guessed = job.channels.iter().filter(|channel| channel.pairing == Pairing::Guessed).count();
    if guessed > 0 {
        unknowns.push(format!(
            "the start of {guessed} channel{} is lost, so their sends and receives were paired by which have ended",
            if guessed == 1 { "" } else { "s" }
        ));
    }
    unknowns.extend(job.unknowns.iter().cloned());
    unknowns
}

fn warnings(job: &Job) -> Vec<Warning> {
    let ranks_with = |history| {
        let ranks: Vec<WorkerId> =
            job.ranks.iter().filter(|rank| rank.history == history).map(|rank| rank.id).collect();
        (!ranks.is_empty()).then(|| name_workers("rank", &ranks))
    };
    let lost = ranks_with(History::Latest).map(|ranks| {
        let advice = "a larger TORCH_NCCL_TRACE_BUFFER_SIZE keeps more";
        Warning::new("history_lost", format!("the earliest calls of {ranks} are lost and were not checked; {advice}"))
    });
    let only_active = ranks_with(History::OnlyActive).map(|ranks| {
        let advice = "TORCH_INCLUDE_ONLY_ACTIVE=0 keeps them";
        Warning::new(
            "only_active",
            format!("the dumps of {ranks} leave out calls that ended, so those were not checked; {advice}"),
        )
    });
    let gloo = "gloo records no sends or receives, and records a collective that timed out as ended";
    [lost, only_active, job.uses_gloo.then(|| Warning::new("gloo_dumps", gloo))].into_iter().flatten().collect()
}
