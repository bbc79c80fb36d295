//! Running a search.

use std::time::{Duration, Instant};

use debubble_schedules::internal::Layout;
use debubble_schedules::{Search, SearchMonitor, SearchResult, Shape};
use debubble_sim::{Nanos, Warning};

use super::load::Winner;
use super::report::{GivenTime, SearchReport, WholeBackward};
use super::spec::{Objective, SearchSpec};
use super::splits::{Split, SplitSearch};
use crate::command::Command;
use crate::costs::Pricing;
use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::monitor::{Monitor, Progress};
use crate::schedule::{Schedule, pipeline, unused_options};
use crate::shapes::{ChunkChoice, DefaultShape, GivenSchedule, split_is_assumed};
use crate::simulate::SimulateReport;
use crate::spec::Spec;

/// The search may have weighed these options, though its winner has no use for them.
const WEIGHED: [&str; 2] = ["kept_for_weight", "forward_backward"];

/// The best order, and the best that keeps B whole if the first rests on an assumed split.
struct Found {
    best: SearchResult,
    split: Split,
    whole: Option<WholeBackward>,
}

impl Command for SearchSpec {
    type Report = SearchReport;

    fn finishes_on_stop(&self) -> bool {
        self.time_limit.is_some()
    }

    fn execute(&self, monitor: &dyn Monitor) -> Result<SearchReport> {
        let (files, (csv_files, pictures)) = (Files::default(), self.draw.without("csv"));
        let drawing = pictures.resolve(&files)?;
        csv_files.iter().try_for_each(|path| files.reserve(path))?;
        let pricing = self.costs.resolve(&files)?.folded()?;
        let shape = DefaultShape::read(self.schedule.as_ref(), &pricing, &files)?;
        let workers = self.shape.workers.unwrap_or(shape.workers());
        let chunks = ChunkChoice::new(workers, self.shape.chunks.as_slice(), shape.file.as_ref(), &pricing)?;
        let job = self.resolve(
            Search::new(workers, self.shape.microbatches.unwrap_or(shape.microbatches())),
            &chunks,
            &pricing,
        )?;
        let given = shape.file.as_ref().map(|file| time_given(file, &job)).transpose()?;
        let found = self.find(&job, monitor);
        if monitor.should_stop() && !self.finishes_on_stop() {
            return Err(Error::cancelled());
        }
        let Found { best, split, whole } = found?;

        let layout = split.layout.clone();
        let schedule = self.lower(&job, &best, split)?;
        let schedule = if drawing.is_empty() { schedule } else { schedule.unfolded()? };
        let winner =
            SimulateReport::new(schedule, &pricing, job.checks, true, |picture| drawing.draw(picture, &files))?;
        let objective = self.objective.unwrap_or(Objective::Step);
        let mut report = SearchReport::new(winner, &best, objective, chunks.own_stages, layout.as_ref());
        (report.best_whole_backward, report.given) = (whole, given);
        report.megatron_flags = megatron_flags(&job.search, &best, layout.as_ref()).and_then(Result::ok);
        if report.winner.verdict.is_safe() {
            let simulate_options = self.simulate_options(&job, &best, layout.as_ref());
            let (stage_order, assumptions) = (best.stage_order, job.checks.assumptions);
            let winner = Winner { report: &report.winner, stage_order, assumptions, simulate_options };
            report.files = winner.write_csv(&csv_files, &files)?;
        }
        files.commit().map(|()| report)
    }
}

impl SearchSpec {
    fn resolve<'a>(
        &self,
        mut search: Search,
        chunks: &'a ChunkChoice,
        pricing: &'a Pricing,
    ) -> Result<SplitSearch<'a>> {
        if self.pipeline.lead.is_some() || self.pipeline.group_size.is_some() {
            return Err(Error::input("search chooses the order itself; leave out --lead and --group-size"));
        }
        if self.pipeline.forward_only {
            let advice = "with --forward-only there is no backward to put in order; try `debubble compare`";
            return Err(Error::input(advice));
        }
        let checks = self.assumptions.resolve();
        let pipelines = self.pipeline.resolve(pricing, checks.assumptions)?;
        search.lowering = pipelines.lowering;
        search.assumptions = checks.assumptions;
        search.memory_limit = checks.memory_limit;
        if self.objective == Some(Objective::Span) {
            search.objective = debubble_schedules::Objective::Span;
        }
        search.whole_backward = self.whole_backward;
        search.stage_order = self.stage_order.map(|order| match order {
            super::StagePlacement::Looped => debubble_schedules::StageOrder::Looped,
            super::StagePlacement::V => debubble_schedules::StageOrder::V,
        });
        search.seed = self.seed.unwrap_or(0);
        search.work = search.work.filter(|_| self.time_limit.is_none());
        Ok(SplitSearch { search, chunks, pipelines, checks })
    }

    /// A winner that splits B on an assumption is followed by a search that keeps B whole, in the last third of the time.
    fn find(&self, job: &SplitSearch<'_>, monitor: &dyn Monitor) -> Result<Found> {
        let is_assumed = split_is_assumed(&job.pipelines.pricing.stages(job.chunks.own_stages)?.notes);
        let may_need_second = is_assumed && !self.whole_backward && !job.search.lowering.transfers.is_megatrons();
        let whole_time = Timer::new(monitor, self.time_limit);
        let first_limit = self.time_limit.map(|limit| if may_need_second { limit - limit / 3 } else { limit });
        let (best, split) = job.run(&Timer::new(monitor, first_limit))?;
        if !(may_need_second && best.pipeline.splits_backward()) {
            return Ok(Found { best, split, whole: None });
        }
        let mut second = *job;
        second.search.whole_backward = true;
        match second.run(&whole_time) {
            Ok((mut whole, split)) if whole.time < best.time => {
                (whole.lower_bound, whole.best_built_in) =
                    (best.lower_bound.min(whole.lower_bound), best.best_built_in);
                Ok(Found { best: whole, split, whole: None })
            }
            Ok((whole, own)) => Ok(Found { best, split, whole: Some(WholeBackward::new(&whole, own.layout.as_ref())) }),
            Err(error) if error.kind() == ErrorKind::Unsafe => Ok(Found { best, split, whole: None }),
            Err(error) => Err(error),
        }
    }

    fn lower(&self, job: &SplitSearch<'_>, best: &SearchResult, split: Split) -> Result<Schedule> {
        let (title, pricing) = (pipeline::title("the best found", &best.pipeline), job.pipelines.pricing);
        let mut schedule = job.pipelines.lower(title, best.pipeline.clone(), split.resolved)?.priced(pricing)?;
        let given: Vec<_> = self.given().into_iter().filter(|option| !WEIGHED.contains(option)).collect();
        let unused = unused_options(&given, "a search", &schedule, pricing);
        schedule.warnings.splice(..0, unused.into_iter().map(|(_, warning)| warning));
        if let Some(Err(reason)) = megatron_flags(&job.search, best, None) {
            schedule
                .warnings
                .push(Warning::new("not_for_megatron", format!("no Megatron flags give this schedule: {reason}")));
        }
        Ok(schedule)
    }

    /// What `simulate` must be told, to give the winner the costs that it won with.
    fn simulate_options(&self, job: &SplitSearch<'_>, best: &SearchResult, layout: Option<&Layout>) -> Vec<String> {
        let own_stages = job.chunks.own_stages;
        let mut options = Vec::new();
        if let Some(layout) = layout.filter(|_| self.costs.layout.is_none()) {
            options.extend(["--layout".into(), layout.to_string()]);
        }
        if own_stages != best.pipeline.stages() && self.costs.cost_stages.is_none() {
            options.extend(["--cost-stages".into(), own_stages.to_string()]);
        }
        options
    }
}

fn time_given(file: &GivenSchedule, job: &SplitSearch<'_>) -> Result<GivenTime> {
    let (search, pipeline) = (&job.search, &file.pipeline);
    if (search.workers as usize, search.microbatches) != (pipeline.rows().len(), pipeline.microbatches()) {
        return Err(Error::at(&file.name, "a file brings its own shape; leave out -p and -m"));
    }
    let schedule = file.lower(&job.pipelines, job.chunks.own_stages).ok();
    let summary = schedule.and_then(|it| it.timing.summary_if_safe(&it.program, search.assumptions).ok());
    let is_span = search.objective == debubble_schedules::Objective::Span;
    let time = summary.map(|summary| if is_span { summary.longest_span } else { summary.step_time });
    Ok(GivenTime { file: file.name.clone(), time })
}

/// Under one of Megatron's placements, the flags that run the winner, or why Megatron cannot.
fn megatron_flags(search: &Search, found: &SearchResult, layout: Option<&Layout>) -> Option<Result<String>> {
    let transfers = Some(search.lowering.transfers).filter(|transfers| transfers.is_megatrons())?;
    let mut shape = Shape::new(search.workers, search.microbatches);
    shape.chunks = Some(found.pipeline.stages() / search.workers);
    let shape = found.best_built_in?.0.megatron_shape(shape).map_err(Error::from);
    Some(shape.map(|shape| shape.megatron_flags(transfers, layout)))
}

/// The caller's monitor, which also stops at the time limit.
struct Timer<'a> {
    monitor: &'a dyn Monitor,
    deadline: Option<Instant>,
}

impl<'a> Timer<'a> {
    fn new(monitor: &'a dyn Monitor, limit: Option<Nanos>) -> Self {
        monitor.progress(&Progress::new("searching"));
        Self { monitor, deadline: limit.and_then(|limit| Instant::now().checked_add(Duration::from_nanos(limit.0))) }
    }
}

impl SearchMonitor for Timer<'_> {
    fn should_stop(&self) -> bool {
        self.monitor.should_stop() || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn report(&self, best: Nanos, lower_bound: Nanos) {
        self.monitor.progress(&Progress::new(format!("searching: {best} so far, and nothing beats {lower_bound}")));
    }
}
