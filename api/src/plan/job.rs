//! What is planned for, with its files read.

use debubble_launch::{LaunchError, LaunchFlags, write_launch};
use debubble_model::job::{JobError, JobOptions, check_ranges};
use debubble_planner::{Planner, without_layout};
use debubble_schedules::Pipeline;
use debubble_schedules::internal::PreparedJob;
use debubble_sim::{Bytes, Warning};

use super::PlanSpec;
use super::arguments::Arguments;
use crate::error::{Error, Result};
use crate::files::Files;
use crate::job::LoadedJob;
use crate::predict::token_count;

const DEFAULT_TOP: u32 = 3;
const MOST_PLANS: u32 = 1000;
const MOST_GPU_COUNTS: usize = 64;

pub(super) struct PlanJob {
    pub loaded: LoadedJob,
    /// What every plan keeps, but for its GPUs.
    pub given: JobOptions,
    pub gpu_counts: Vec<u32>,
    pub top: usize,
    pub memory_limit: Bytes,
    pub train_tokens: f64,
    pub arguments: Arguments,
    pub has_launch_file: bool,
    has_schedule: bool,
}

impl PlanJob {
    pub(super) fn new(spec: &PlanSpec, files: &Files) -> Result<Self> {
        let (mut job, counts) = (spec.job.clone(), spec.gpus.as_ref().map(|counts| counts.0.clone()));
        job.gpus = counts.as_ref().map(|counts| counts[0]).or(job.gpus);
        let mut loaded = job.load(files)?;
        // A launch file's layout is the one to beat, so only the options beside it are held to.
        let mut given = job.options()?.or(without_layout(&loaded.options));
        given.schedule = loaded.options.schedule.clone().filter(|_| job.parallel.schedule.is_some());

        let hardware = loaded.predictor.hardware();
        let gpu_counts = counts.unwrap_or_else(|| vec![given.gpus.unwrap_or(hardware.gpus_per_node)]);
        let (top, most_gpus) = (spec.top.unwrap_or(DEFAULT_TOP), gpu_counts.iter().copied().max().unwrap_or(1));
        if top > MOST_PLANS {
            return Err(Error::in_field("top", format!("it is over the limit of {MOST_PLANS}")));
        }
        if gpu_counts.len() > MOST_GPU_COUNTS {
            return Err(Error::in_field("gpus", format!("the list is over the limit of {MOST_GPU_COUNTS} counts")));
        }
        given.gpus = Some(most_gpus);
        check_ranges(&given)?;
        if given.global_batch.is_none() {
            let own = job.launch.as_ref().and_then(|_| loaded.prepare().ok()).map(|own| own.job().global_batch);
            let message =
                format!("without --global-batch, a step is taken to have {most_gpus} sequences: one for each GPU");
            loaded.warnings.extend(own.is_none().then(|| Warning::new("assumed_batch", message)));
            given.global_batch = own.or(Some(most_gpus));
        }
        Ok(Self {
            memory_limit: spec.memory_limit.unwrap_or_else(|| loaded.predictor.usable_memory()),
            train_tokens: spec.train_tokens.as_deref().map_or(Ok(1e12), token_count).map_err(Error::input)?,
            arguments: Arguments::new(spec, &loaded.options),
            has_launch_file: job.launch.is_some(),
            has_schedule: job.parallel.schedule.is_some(),
            top: top as usize,
            loaded,
            given,
            gpu_counts,
        })
    }

    /// Calls `then` with the planner for so many GPUs.
    pub(super) fn with_planner<T>(&self, gpus: u32, then: impl FnOnce(&Planner<'_>) -> T) -> T {
        let mut given = self.given.clone();
        given.gpus = Some(gpus);
        // A schedule that the user insists on is planned for even if the framework lacks it.
        let can_launch = |job: &PreparedJob<'_>| self.has_schedule || self.launch_flags(job).is_ok();
        let (predictor, pipeline) = (&self.loaded.predictor, self.pipeline());
        then(&Planner { predictor, given, pipeline, memory_limit: self.memory_limit, can_launch: &can_launch })
    }

    pub(super) fn prepare(&self, options: &JobOptions) -> Result<PreparedJob<'_>, JobError> {
        match self.pipeline() {
            Some(pipeline) => self.loaded.predictor.prepare_with(options, pipeline.clone()),
            None => self.loaded.predictor.prepare(options),
        }
    }

    /// An order that was given beside any launch file, and that every plan must therefore keep.
    fn pipeline(&self) -> Option<&Pipeline> {
        self.loaded.pipeline.as_ref().filter(|_| self.has_schedule)
    }

    pub(super) fn launch_flags(&self, job: &PreparedJob<'_>) -> Result<LaunchFlags, LaunchError> {
        let (predictor, schedule) = (&self.loaded.predictor, job.schedule_name().unwrap_or("custom"));
        write_launch(predictor.model(), job.job(), schedule, job.layout().layers(), predictor.hardware().gpus_per_node)
    }
}
