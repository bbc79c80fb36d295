//! What the best plan would gain from an order of actions that the framework does not have.

use debubble_schedules::internal::PreparedJob;
use debubble_schedules::{Pipeline, PyTorchVersion, Search, SearchMonitor, Transfers};
use debubble_sim::{Bytes, Nanos};
use serde::Serialize;

use super::job::PlanJob;
use super::layout::PlanLayout;
use crate::error::Result;
use crate::monitor::Monitor;

/// A tenth of what `search` does, which is a few tenths of a second.
const WORK: u64 = 2_500_000;
/// Past so many forwards, tuning the transfers would take longer than all the rest.
const MOST_FORWARDS: u64 = 20_000;
/// A smaller gain is not worth a schedule of one's own.
const LEAST_GAIN: f64 = 0.005;

/// A searched order with tuned transfers, for the best plan's layout.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SearchedOrder {
    /// The time of its step.
    pub step_time_ns: Nanos,
    /// The share of the best plan's step that it saves.
    pub gain: f64,
    /// What its fullest GPU has in use at its peak.
    pub peak_memory_bytes: Bytes,
    /// The file that it was written to.
    pub output: Option<String>,
    #[serde(skip)]
    pipeline: Pipeline,
}

struct Stop<'a>(&'a dyn Monitor);

impl SearchMonitor for Stop<'_> {
    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }
}

impl SearchedOrder {
    /// `None` unless it is clearly faster, and fits.
    pub(super) fn find(
        job: &PlanJob,
        best: &PreparedJob<'_>,
        plan: &PlanLayout,
        monitor: &dyn Monitor,
    ) -> Option<Self> {
        let (ranks, microbatches) = (plan.job.pipeline_parallel, plan.job.microbatches);
        // Expert overlap pairs forwards with backwards, which another order would undo.
        if ranks == 1 || plan.job.ep_overlap || u64::from(plan.job.stages()) * u64::from(microbatches) > MOST_FORWARDS {
            return None;
        }
        let mut search = Search::new(ranks, microbatches);
        search.lowering = tuned(best);
        // The search does not count what a layer needs only while it runs.
        search.memory_limit = Some(job.memory_limit - best.memory().iter().map(|rank| rank.working).max()?);
        search.work = Some(WORK);
        let found = search.run(&[best.costs()], &Stop(monitor)).ok()?;

        let mut options = plan.options.clone();
        options.layout = Some(best.layout().to_string());
        let peak = job.loaded.predictor.prepare_with(&options, found.pipeline.clone()).ok()?.peak_memory();
        let gain = 1.0 - found.time.as_seconds() / plan.step_time_ns.as_seconds();
        let order =
            Self { step_time_ns: found.time, gain, peak_memory_bytes: peak, output: None, pipeline: found.pipeline };
        (gain >= LEAST_GAIN && peak <= job.memory_limit).then_some(order)
    }

    /// As a `compute_comms` file for PyTorch 2.11.
    pub(super) fn to_csv(&self, best: &PreparedJob<'_>) -> Result<String> {
        Ok(self.pipeline.place(&best.costs(), tuned(best))?.for_pytorch(PyTorchVersion::V2_11).to_csv()?)
    }
}

fn tuned(job: &PreparedJob<'_>) -> debubble_schedules::Lowering {
    let mut lowering = job.lowering();
    (lowering.transfers, lowering.simulated_replicas, lowering.skips_safety_check) = (Transfers::Tuned, Some(1), false);
    lowering
}
