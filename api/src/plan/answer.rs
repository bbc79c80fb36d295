//! Searching, and putting the answer together.

use debubble_model::job::{Framework, JobOptions, Sharding};
use debubble_model::layer::TypicalError;
use debubble_planner::{Found, PlanMonitor, Planner, Stopped};
use debubble_schedules::internal::PreparedJob;
use debubble_sim::internal::Origin;
use debubble_sim::{Bytes, Nanos, Warning};

use super::job::PlanJob;
use super::layout::PlanLayout;
use super::order::SearchedOrder;
use super::report::{PlanReport, Remedies, ScalingPoint, flag_changes};
use crate::error::{Error, Result};
use crate::monitor::{Monitor, Progress};

impl PlanJob {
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
        report.warnings.extend(best.warnings().into_iter().chain(warnings));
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
