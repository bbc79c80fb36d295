//! A cause before it is priced.

use debubble_sim::WorkerId;
use debubble_sim::internal::name_workers;
use serde::Serialize;

use crate::stragglers::job::Job;
use crate::stragglers::replay::Change;

/// Why a step is slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CauseKind {
    /// A rank computes more slowly than its peers on the same stage.
    SlowWorker,
    /// Some stages have more work than others.
    UnevenStages,
    /// Some microbatches take longer than others, on every stage.
    UnevenMicrobatches,
    /// Single passes take far longer than the rest, on one rank only.
    SlowPasses,
    /// A GPU waits for its host for much longer than is usual in the job.
    HostStall,
    /// All GPUs wait for their hosts, all the time.
    HostOverhead,
    /// Transfers between some ranks take longer than the same transfers elsewhere.
    SlowLink,
}

impl CauseKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::SlowWorker => "slow_worker",
            Self::UnevenStages => "uneven_stages",
            Self::UnevenMicrobatches => "uneven_microbatches",
            Self::SlowPasses => "slow_passes",
            Self::HostStall => "host_stall",
            Self::HostOverhead => "host_overhead",
            Self::SlowLink => "slow_link",
        }
    }
}

pub(in crate::stragglers) struct Suspect {
    pub kind: CauseKind,
    /// The worst first.
    pub ranks: Vec<usize>,
    pub message: String,
    pub evidence: Vec<String>,
    /// What removes it altogether.
    pub change: Change,
    pub cure: String,
    /// For a cure that does less than that: the layers of each stage, and what they change.
    pub split: Option<(Vec<u32>, Change)>,
}

impl Suspect {
    /// The most ranks or passes that evidence is given for.
    pub const SHOWN: usize = 4;

    pub fn new(kind: CauseKind, ranks: Vec<usize>, message: String, change: Change, cure: impl Into<String>) -> Self {
        Self { kind, ranks, message, evidence: Vec::new(), change, cure: cure.into(), split: None }
    }

    pub fn with_evidence(self, evidence: impl IntoIterator<Item = String>) -> Self {
        Self { evidence: evidence.into_iter().take(Self::SHOWN).collect(), ..self }
    }
}

impl Job {
    /// As in "ranks 0 and 4".
    pub(super) fn name_ranks(&self, ranks: &[usize]) -> String {
        let mut ranks: Vec<WorkerId> = ranks.iter().map(|rank| WorkerId(self.place(*rank).rank)).collect();
        ranks.sort_unstable();
        name_workers("rank", &ranks)
    }

    /// As in "2F5 on rank 8 in step 3".
    pub(super) fn name_pass(&self, pass: usize) -> String {
        let pass = &self.passes[pass];
        let name = pass.work.map_or_else(|| "the work outside forwards and backwards".into(), |work| work.to_string());
        format!("{name} on rank {} in step {}", self.place(pass.rank).rank, self.steps[pass.step].number)
    }
}
