//! What is searched for.

use debubble_model::job::{JobError, JobOptions};
use debubble_schedules::Pipeline;
use debubble_schedules::internal::{Predictor, PreparedJob};
use debubble_sim::{Bytes, Nanos};

/// A model on a cluster, and what is fixed about its job.
#[derive(Clone)]
pub struct Planner<'a> {
    pub predictor: &'a Predictor,
    /// It needs `gpus` and `global_batch`. Those options of the layout that it leaves open are searched.
    pub given: JobOptions,
    /// An order of the user's own, in place of a built-in schedule.
    pub pipeline: Option<&'a Pipeline>,
    /// The highest peak that fits a GPU.
    pub memory_limit: Bytes,
    /// Whether the framework's flags can ask for a job.
    pub can_launch: &'a (dyn Fn(&PreparedJob<'_>) -> bool + Sync),
}

/// A layout that fits.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub options: JobOptions,
    pub step_time: Nanos,
    pub peak_memory: Bytes,
}

impl<'a> Planner<'a> {
    /// Splits a layout's layers over its stages, and times them.
    pub fn prepare(&self, options: &JobOptions) -> Result<PreparedJob<'a>, JobError> {
        match self.pipeline {
            Some(pipeline) => self.predictor.prepare_with(options, pipeline.clone()),
            None => self.predictor.prepare(options),
        }
    }
}
