//! The search for the fastest order of F, I and W within a memory limit.
//!
//! | File | Job |
//! | --- | --- |
//! | `job` | Scoring a pipeline with the ordinary checker and engine |
//! | `model`, `run` | A compact form of a pipeline, and its times under ideal transfers |
//! | `convert` | From costs and pipelines to that form, and back |
//! | `greedy`, `sweep` | Making orders, and improving them |
//! | `bound`, `solver` | What no order can beat |
//! | `baseline`, `subsearch` | The built-ins, and the parts into which the search is divided |
//! | `attempt`, `rounds` | Sharing the work out, the same way on any number of cores |
//! | `balance` | Splitting the layers over the stages |
//! | `megatron` | What Megatron can run |
//!
//! The compact form only proposes. An order wins by what the ordinary checker and engine say of it.

mod attempt;
mod balance;
mod baseline;
mod bound;
mod convert;
mod greedy;
mod job;
mod megatron;
mod model;
mod rounds;
mod run;
mod solver;
mod subsearch;
mod sweep;
#[cfg(test)]
mod tests;

use debubble_sim::internal::Timing;
use debubble_sim::{Assumptions, Bytes, Nanos};

use crate::costs::{Costs, StageCosts};
use crate::lower::Lowering;
use crate::pipeline::{Generator, Pipeline, PipelineError};
pub use convert::StageOrder;
use job::SearchJob;

/// What a search makes as short as it can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Objective {
    /// The step time.
    #[default]
    Step,
    /// The longest time from a worker's first action to its last, which is the step time if steps may overlap.
    Span,
}

/// What to search for.
///
/// ```
/// use debubble_schedules::{Costs, Search, StageCosts};
/// use debubble_sim::Nanos;
///
/// let unit = Nanos::from_millis(1);
/// let costs = Costs::new(vec![StageCosts::new(unit, unit, unit); 4]);
/// let found = Search::new(4, 8).run(&[costs], &())?;
/// assert_eq!((found.time, found.lower_bound), (unit * 27, unit * 27));
/// # Ok::<(), debubble_schedules::SearchError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Search {
    /// p.
    pub workers: u32,
    /// m.
    pub microbatches: u32,
    /// How the winner will be run, with the placement that its own stands for at its number of chunks.
    pub lowering: Lowering,
    /// What it must be safe under.
    pub assumptions: Assumptions,
    /// The memory of each worker.
    pub memory_limit: Option<Bytes>,
    /// What to make short.
    pub objective: Objective,
    /// With several chunks, the only stage order to try. `None` tries all.
    pub stage_order: Option<StageOrder>,
    /// Whether every backward stays whole, so that no order splits B into I and W.
    pub whole_backward: bool,
    /// The source of all randomness.
    pub seed: u64,
    /// About how many actions to time. The result then repeats exactly, on any number of cores.
    /// `None` goes on until the [`SearchMonitor`] stops it. Either way it ends on reaching the bound.
    pub work: Option<u64>,
}

/// Watches a search. `()` watches nothing.
pub trait SearchMonitor: Sync {
    /// Whether to end now, with the best so far. It is asked often, from every thread.
    fn should_stop(&self) -> bool {
        false
    }

    /// Hears of the best time so far and the lower bound, after each round.
    fn report(&self, _best: Nanos, _lower_bound: Nanos) {}
}

impl SearchMonitor for () {}

/// The winner of a search.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SearchResult {
    /// Its order.
    pub pipeline: Pipeline,
    /// Which of the costs that were offered it runs with.
    pub costs: usize,
    /// Where its stages are.
    pub stage_order: StageOrder,
    /// Its objective, by the ordinary engine.
    pub time: Nanos,
    /// What no order can beat, with any of the costs offered and any [`StageOrder`].
    pub lower_bound: Nanos,
    /// The best built-in that fits, with its objective.
    pub best_built_in: Option<(Generator, Nanos)>,
}

/// Why a search has no winner.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SearchError {
    /// No order fits the memory limit.
    #[error("nothing fits the memory limit; the least that would do is {least} ({} bytes)", least.0)]
    NothingFits {
        /// The least limit that one would fit.
        least: Bytes,
    },
    /// Every order tried hangs.
    #[error("no schedule is safe with these transfers under these assumptions")]
    NothingSafe,
    /// The shape or the costs are past what a search can take. The text says which.
    #[error("{0}")]
    TooLarge(String),
    /// No pipeline can be made or placed.
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
}

impl Search {
    /// The most actions in a pipeline that is searched, with every backward split.
    #[doc(hidden)]
    pub const ACTION_LIMIT: u64 = 1_000_000;
    /// The most in all the replicas that are simulated.
    const SIMULATED_ACTION_LIMIT: u64 = 4_000_000;
    /// The most workers.
    #[doc(hidden)]
    pub const WORKER_LIMIT: u32 = 4096;
    /// A second or two on two cores.
    const USUAL_WORK: u64 = 26_000_000;
    /// The work of lowering, checking and timing an op with the engine, where a sweep's is 1.
    const ENGINE_WORK: u64 = 4;
    /// The most that all times, or all sizes, may add up to. It leaves the model room to add them freely.
    const LARGEST: u64 = 1 << 58;

    /// A search for the shortest step with ideal transfers and no memory limit, for the usual amount of work.
    pub fn new(workers: u32, microbatches: u32) -> Self {
        Self {
            workers,
            microbatches,
            lowering: Lowering::default(),
            assumptions: Assumptions::default(),
            memory_limit: None,
            objective: Objective::default(),
            stage_order: None,
            whole_backward: false,
            seed: 0,
            work: Some(Self::USUAL_WORK),
        }
    }

    /// Finds the best order over all `costs`, which are ways to cut one model into a whole number of
    /// stages for each worker. Of equally good orders it takes a built-in, and then the earlier costs.
    pub fn run(&self, costs: &[Costs], monitor: &dyn SearchMonitor) -> Result<SearchResult, SearchError> {
        self.run_with(costs, &Timing::default(), monitor)
    }

    /// As [`Self::run`], with every order timed by `timing`. The bound holds only if that makes no op faster.
    #[doc(hidden)]
    pub fn run_with(
        &self,
        costs: &[Costs],
        timing: &Timing,
        monitor: &dyn SearchMonitor,
    ) -> Result<SearchResult, SearchError> {
        costs.iter().try_for_each(|costs| self.check_costs(costs))?;
        rounds::run(&SearchJob { search: *self, timing }, costs, monitor)
    }

    /// Refuses a number of stages that cannot be searched, before any costs are made for it.
    #[doc(hidden)]
    pub fn check_stages(&self, stages: u64) -> Result<(), SearchError> {
        let (workers, microbatches) = (u64::from(self.workers), u64::from(self.microbatches));
        if stages == 0 || microbatches == 0 || !stages.is_multiple_of(workers) {
            let reason = "a search needs a microbatch, and the same number of stages on each worker";
            return Err(PipelineError::Shape(reason.into()).into());
        }
        if self.workers > Self::WORKER_LIMIT || stages.saturating_mul(3 * microbatches) > Self::ACTION_LIMIT {
            return Err(SearchError::TooLarge(format!(
                "{workers} workers, {stages} stages and {microbatches} microbatches are over the search's limit of {} workers and {} actions",
                Self::WORKER_LIMIT,
                Self::ACTION_LIMIT
            )));
        }
        Ok(())
    }

    /// The stage orders to try for so many stages.
    fn stage_orders(&self, stages: usize) -> impl Iterator<Item = StageOrder> + use<> {
        let all = StageOrder::all(self.workers as usize, stages);
        // On one worker, or with one chunk, all come to the same.
        let wanted = self.stage_order.filter(|_| self.workers > 1 && stages > self.workers as usize);
        all.iter().copied().filter(move |order| wanted.is_none_or(|wanted| wanted == *order))
    }

    /// Refuses costs that cannot be searched.
    #[doc(hidden)]
    pub fn check_costs(&self, costs: &Costs) -> Result<(), SearchError> {
        self.check_stages(costs.stages.len() as u64)?;
        let replicas = costs.simulated_replicas();
        let actions = 3 * costs.stages.len() as u64 * u64::from(self.microbatches);
        if actions.saturating_mul(replicas.into()) > Self::SIMULATED_ACTION_LIMIT {
            let limit = Self::SIMULATED_ACTION_LIMIT;
            return Err(SearchError::TooLarge(format!(
                "{replicas} replicas of {actions} actions are over the search's limit of {limit} simulated actions"
            )));
        }
        let time = |stage: &StageCosts| {
            stage.forward
                + stage.backward
                + stage.backward_input
                + stage.backward_weight
                + stage.update
                + costs.transfer * 2
        };
        let size = |stage: &StageCosts| {
            stage.activation + stage.kept_for_weight + stage.recomputed + stage.resident.total() + costs.message * 2
        };
        let (time, size): (Nanos, Bytes) = (costs.stages.iter().map(time).sum(), costs.stages.iter().map(size).sum());
        if time.0.max(size.0).saturating_mul(self.microbatches.into()) > Self::LARGEST {
            return Err(SearchError::TooLarge(
                "the costs add up to more than the search's limit of 9 years or 256 PiB".into(),
            ));
        }
        Ok(())
    }
}
