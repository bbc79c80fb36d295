//! Searching, and putting the answer together.

use debubble_model::job::{Framework, JobError, JobOptions, Sharding, check_ranges};
use debubble_model::layer::TypicalError;
use debubble_planner::{Found, PlanMonitor, Planner, Stopped, without_layout};
use debubble_schedules::Pipeline;
use debubble_schedules::internal::PreparedJob;
use debubble_sim::internal::Origin;
use debubble_sim::{Bytes, Nanos, Warning};

use super::PlanSpec;
use super::arguments::Arguments;
use super::layout::PlanLayout;
use super::order::SearchedOrder;
use super::report::{PlanReport, Remedies, ScalingPoint, flag_changes};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::job::LoadedJob;
use crate::monitor::{Monitor, Progress};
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
    has_launch_file: bool,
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

    pub(super) fn run(&self, monitor: &dyn Monitor) -> Result<PlanReport> {
        let mut report = PlanReport::new(self.title(), self.memory_limit, self.train_tokens, &self.loaded);
        let is_scaling = self.gpu_counts.len() > 1;
        for &gpus in &self.gpu_counts {
            let top = if is_scaling { 1 } else { self.top };
            let found = self.with_planner(gpus, |planner| planner.search(top, &Watch { monitor, gpus }))?;
            (report.considered, report.simulated) =
                (report.considered + found.considered, report.simulated + found.simulated);
            let plans = found.plans.iter().map(|plan| self.describe(&plan.options)).collect::<Result<Vec<_>>>()?;
            report.scaling.extend(is_scaling.then(|| ScalingPoint::new(gpus, plans.first())));
            report.plans.extend(plans);
        }
        report.plans.sort_by_key(|plan| plan.step_time_ns);
        if self.has_launch_file {
            self.add_current(&mut report);
        }
        match report.plans.first().map(|best| best.options.clone()) {
            Some(best) => self.add_on_best(&self.prepare(&best)?, &mut report, monitor),
            None => report.remedies = Some(self.remedies(monitor)?),
        }
        Ok(report)
    }

    fn title(&self) -> String {
        let (predictor, given) = (&self.loaded.predictor, &self.given);
        let counts: Vec<String> = self.gpu_counts.iter().map(u32::to_string).collect();
        format!(
            "{} on {} × {}, with {}: {} sequences of {} tokens in a step",
            predictor.model().name,
            counts.join(", "),
            predictor.hardware().gpu.name,
            if given.framework == Some(Framework::Torchtitan) { "torchtitan" } else { "Megatron" },
            given.global_batch.unwrap_or(1),
            given.tokens.unwrap_or(predictor.model().tokens),
        )
    }

    /// The launch file's own layout, and the flags that turn it into the best plan.
    fn add_current(&self, report: &mut PlanReport) {
        match self.loaded.prepare().and_then(|own| self.describe_prepared(&own, &self.loaded.options)) {
            Ok(current) => {
                report.changes = report.plans.first().map(|best| flag_changes(&current, best));
                report.current = Some(current);
            }
            Err(error) => {
                let message = format!("the launch file's own layout cannot run here, so it is not shown: {error}");
                report.warnings.push(Warning::new("invalid_layout", message));
            }
        }
    }

    fn add_on_best(&self, best: &PreparedJob<'_>, report: &mut PlanReport, monitor: &dyn Monitor) {
        let (costs, warnings) = best.sources();
        let is_measured = costs.first().is_some_and(|kernels| kernels.origin == Origin::Measured);
        report.typical_error = is_measured.then(|| TypicalError::of(self.loaded.predictor.model(), best.job()));
        report.warnings.extend(best.doubts().into_iter().chain(warnings));
        report.costs = costs;
        if report.plans.iter().any(|plan| plan.job.is_megatron() && plan.job.sharding == Sharding::Full) {
            let message = "few published runs use Megatron's FSDP, so plans with it are less certain; \
                           --sharding optimizer leaves them out";
            report.warnings.push(Warning::new("unchecked_sharding", message));
        }
        if report.scaling.is_empty() {
            PlanLayout::compare_neighbours(&mut report.plans, report.typical_error);
            monitor.progress(&Progress::new("searching for a better order of the best plan's actions"));
            report.searched_order = SearchedOrder::find(self, best, &report.plans[0], monitor);
        }
    }

    /// Where no layout is even valid, that is bad input.
    fn remedies(&self, monitor: &dyn Monitor) -> Result<Remedies> {
        let gpus = self.gpu_counts.iter().copied().max().unwrap_or(1);
        let watch = Watch { monitor, gpus };
        monitor.progress(&Progress::new("nothing fits; looking for what would"));
        self.with_planner(gpus, |planner| {
            if !(Planner { memory_limit: Bytes(u64::MAX), ..planner.clone() }).has_any(&watch)? {
                return Err(self.why_invalid(&planner.given));
            }
            let found = planner.remedies(self.loaded.predictor.hardware().gpus_per_node, &watch)?;
            Ok(Remedies { gpus: found.gpus, options: found.options })
        })
    }

    /// The rule that the given options break when all others have their defaults.
    fn why_invalid(&self, given: &JobOptions) -> Error {
        const NONE: &str = "the framework can run no layout with these options";
        match self.prepare(given).map(|job| self.launch_flags(&job)) {
            Err(error) => Error::in_field(error.field, format_args!("{NONE}; for one, {}", error.message)),
            Ok(Err(error)) => Error::input(format_args!("{NONE}; for one, {error}")),
            Ok(Ok(_)) => Error::input(NONE),
        }
    }
}

/// Passes the search's progress on to the caller.
pub(super) struct Watch<'a> {
    pub monitor: &'a dyn Monitor,
    pub gpus: u32,
}

impl PlanMonitor for Watch<'_> {
    fn should_stop(&self) -> bool {
        self.monitor.should_stop()
    }

    fn report(&self, found: &Found, bound: Nanos) {
        let (gpus, plans, simulated) = (self.gpus, found.plans.len(), found.simulated);
        let message =
            format!("{gpus} GPUs: {plans} plans found, {simulated} layouts simulated; the rest take {bound} or more");
        self.monitor.progress(&Progress::new(message));
    }
}

impl From<Stopped> for Error {
    fn from(_: Stopped) -> Self {
        Self::cancelled()
    }
}
