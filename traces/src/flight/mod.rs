//! Reading a hang from PyTorch's Flight Recorder dumps.
//!
//! A dump lists one rank's latest calls, and says which have ended. It shows no compute, streams or
//! events, so the hang is not simulated: the calls of all ranks are paired up (`job`), and then
//! each unfinished call is asked what it is waiting for (`waits`).

mod divergence;
mod dump;
mod format;
mod hang;
mod job;
mod pickle;
mod waits;
mod words;

use debubble_sim::internal::name_workers;
use debubble_sim::{Warning, WorkerId};

use dump::State;
pub use dump::{Dump, DumpError};
use job::{Job, Pairing};

/// What the dumps of a job show. It is safe only if there are neither faults nor doubts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What went wrong, the earliest first.
    pub faults: Vec<DumpFault>,
    /// What the dumps cannot tell.
    pub doubts: Vec<String>,
    /// What they lack, though the verdict does not depend on it.
    pub warnings: Vec<Warning>,
    /// The ranks that left a dump.
    pub ranks: Vec<WorkerId>,
    /// The ranks that left none.
    pub missing: Vec<WorkerId>,
    /// The ranks with unfinished calls that no fault blames.
    pub waiting: Vec<WorkerId>,
    /// How many calls the dumps hold. A batch is one.
    pub calls: usize,
    /// How many of them have not ended.
    pub unfinished: usize,
}

/// A finding in dumps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DumpFault {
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

impl Diagnosis {
    /// Puts the dumps of one job together, taking them to be from the time of a hang or of its end.
    pub fn of(dumps: Vec<Dump>) -> Result<Self, DumpError> {
        let job = Job::new(dumps)?;
        let divergence = divergence::find(&job);
        let (hangs, unknowns) = hang::find(&job, &divergence);
        let mut faults = [divergence.faults, hangs].concat();
        let mut doubts = [doubts(&job), unknowns, divergence::skew(&job)].concat();

        let unfinished = || (0..job.calls.len()).filter(|call| job.calls[*call].state != State::Ended);
        if faults.is_empty() && doubts.is_empty() {
            faults = divergence::unreceived(&job);
            doubts.extend(unfinished().next().map(|call| format!("why {} has not ended", job.tell_in_full(call))));
        }
        faults.sort_by_key(|fault| fault.records.iter().filter_map(|record| record.time_created_ns).min());

        let mut culprits: Vec<WorkerId> = faults.iter().flat_map(|fault| &fault.culprits).copied().collect();
        culprits.sort_unstable();
        let mut waiting = job.ranks_of(unfinished());
        waiting.retain(|rank| culprits.binary_search(rank).is_err());
        Ok(Self {
            faults,
            doubts,
            warnings: warnings(&job),
            ranks: job.ranks.iter().map(|rank| rank.id).collect(),
            missing: job.missing.clone(),
            waiting,
            calls: job.calls.len(),
            unfinished: unfinished().count(),
        })
    }
}

fn doubts(job: &Job) -> Vec<String> {
    let mut doubts = Vec::new();
    if !job.missing.is_empty() {
        doubts.push(format!("there is no dump of {}", name_workers("rank", &job.missing)));
    }
    let blank: Vec<WorkerId> = job.ranks.iter().filter(|rank| rank.is_blank()).map(|rank| rank.id).collect();
    if !blank.is_empty() {
        doubts.push(format!("there are no entries for {}, though calls were made", name_workers("rank", &blank)));
    } else if job.calls.is_empty() {
        doubts.push("the dumps are empty; set TORCH_NCCL_TRACE_BUFFER_SIZE to record calls".into());
    }
    let guessed = job.channels.iter().filter(|channel| channel.pairing == Pairing::Guessed).count();
    if guessed > 0 {
        doubts.push(format!(
            "the start of {guessed} channel{} is lost, so their sends and receives were paired by which have ended",
            if guessed == 1 { "" } else { "s" }
        ));
    }
    doubts.extend(job.doubts.iter().cloned());
    doubts
}

fn warnings(job: &Job) -> Vec<Warning> {
    let cut: Vec<WorkerId> = job.ranks.iter().filter(|rank| !rank.is_whole).map(|rank| rank.id).collect();
    let message = format!(
        "the earliest calls of {} are lost and were not checked; a larger TORCH_NCCL_TRACE_BUFFER_SIZE keeps more",
        name_workers("rank", &cut)
    );
    Vec::from_iter((!cut.is_empty()).then(|| Warning::new("history_lost", message)))
}
