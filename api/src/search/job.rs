//! Running a search, and writing its winner.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use debubble_schedules::internal::{Layout, ResolvedCosts};
use debubble_schedules::{Costs, PyTorchVersion, Search, SearchError, SearchMonitor, SearchResult, Shape};
use debubble_sim::Nanos;
use rayon::prelude::*;

use super::report::SearchReport;
use super::spec::{Objective, SearchSpec};
use crate::command::Command;
use crate::costs::Pricing;
use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::monitor::{Monitor, Progress};
use crate::schedule::pipeline::{self, PipelineJob};
use crate::schedule::unused_options;
use crate::shapes::{ChunkChoice, rounding};
use crate::simulate::SimulateReport;
use crate::spec::Spec;
use crate::verdict::Checks;

struct SearchJob<'a> {
    search: Search,
    chunks: ChunkChoice,
    pipelines: PipelineJob<'a>,
    checks: Checks,
}

/// One way to split the model into stages.
struct Split {
    layout: Option<Layout>,
    resolved: ResolvedCosts,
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
        let pricing = self.costs.resolve(&files)?;
        let job = self.resolve(&pricing)?;
        let found = job.find(&Timer::new(monitor, self.time_limit));
        if monitor.should_stop() && !self.finishes_on_stop() {
            return Err(Error::cancelled());
        }
        let (found, Split { layout, resolved }) = found?;

        let title = pipeline::title("the best found", &found.pipeline);
        let pipelines = job.pipelines.with_chunks(found.pipeline.stages() / job.search.workers);
        let mut schedule = pipelines.lower(title, found.pipeline.clone(), resolved)?.priced(&pricing)?;
        // The search may have weighed an option that its winner has no use for.
        let given: Vec<_> = self.given().into_iter().filter(|option| !WEIGHED.contains(option)).collect();
        let unused = unused_options(&given, "a search", &schedule, &pricing);
        schedule.warnings.splice(..0, unused.into_iter().map(|(_, warning)| warning));
        let winner =
            SimulateReport::new(schedule, &pricing, job.checks, true, |picture| drawing.draw(picture, &files))?;

        let objective = self.objective.unwrap_or(Objective::Step);
        let mut report = SearchReport::new(winner, &found, objective, job.chunks.own_stages, layout.as_ref());
        report.megatron_flags = job.megatron_flags(&found, layout.as_ref());
        if report.winner.verdict.is_safe() {
            report.notes = job.write_csv(&report.winner, &csv_files, &files)?;
        }
        files.commit().map(|()| report)
    }
}

const WEIGHED: [&str; 2] = ["kept_for_weight", "forward_backward"];

impl SearchSpec {
    fn resolve<'a>(&self, pricing: &'a Pricing) -> Result<SearchJob<'a>> {
        if self.pipeline.lead.is_some() || self.pipeline.group_size.is_some() {
            return Err(Error::input("search chooses the order itself; leave out --lead and --group-size"));
        }
        if self.pipeline.forward_only {
            let advice = "with --forward-only there is no backward to put in order; try `debubble compare`";
            return Err(Error::input(advice));
        }
        let checks = self.assumptions.resolve();
        let pipelines = self.pipeline.resolve(pricing, checks.assumptions)?;
        let mut search = Search::new(self.shape.workers(), self.shape.microbatches());
        search.lowering = pipelines.lowering;
        search.assumptions = checks.assumptions;
        search.memory_limit = checks.memory_limit;
        if self.objective == Some(Objective::Span) {
            search.objective = debubble_schedules::Objective::Span;
        }
        search.seed = self.seed.unwrap_or(0);
        search.work = search.work.filter(|_| self.time_limit.is_none());
        let chunks = ChunkChoice::new(search.workers, self.shape.chunks.as_slice(), pricing)?;
        Ok(SearchJob { search, chunks, pipelines, checks })
    }
}

impl SearchJob<'_> {
    fn find(&self, timer: &Timer<'_>) -> Result<(SearchResult, Split)> {
        let mut splits = self.splits(timer)?;
        let costs: Vec<Costs> = splits.iter().map(|split| self.as_run(split.resolved.costs.clone())).collect();
        let found = self.search.run_with(&costs, &self.pipelines.pricing.timing, timer)?;
        let split = splits.swap_remove(found.costs);
        Ok((found, split))
    }

    fn as_run(&self, costs: Costs) -> Costs {
        if self.pipelines.recompute { costs.with_recomputation() } else { costs }
    }

    /// The first number of chunks must work. The others are left out if they are too many for the layers, the sizes
    /// or the search.
    fn splits(&self, timer: &Timer<'_>) -> Result<Vec<Split>> {
        let splits = self.chunks.counts.par_iter().map(|&count| {
            let stages = u64::from(self.search.workers) * u64::from(count);
            self.search.check_stages(stages)?;
            self.splits_into(stages as u32, timer)
        });
        let mut splits = splits.collect::<Vec<_>>().into_iter();
        let mut kept = splits.next().expect("there is a number of chunks")?;
        let is_same_model = |other: &Vec<Split>| rounding(&kept[0].resolved.costs, &other[0].resolved.costs).is_none();
        let others: Vec<Split> = splits.flatten().filter(is_same_model).flatten().collect();
        kept.extend(others);
        Ok(kept)
    }

    fn splits_into(&self, stages: u32, timer: &Timer<'_>) -> Result<Vec<Split>> {
        let (pricing, own_stages) = (self.pipelines.pricing, self.chunks.own_stages);
        let resolved = pricing.model.resolve(own_stages, stages)?;
        self.checks.require_activations(resolved.knows_activations)?;
        let even = match pricing.layout(stages)? {
            Some(even) if pricing.options.layout.is_none() => even,
            layout => return Ok(vec![Split { layout, resolved }]),
        };
        let resolve = |layout: &Layout| pricing.model.resolve_layout(own_stages, layout);
        let costs_of = |layout: &Layout| Some(self.as_run(resolve(layout).ok()?.costs));
        let layouts = self.search.balance(&even, &costs_of, &pricing.timing, timer);
        layouts.into_iter().map(|layout| Ok(Split { resolved: resolve(&layout)?, layout: Some(layout) })).collect()
    }

    fn megatron_flags(&self, found: &SearchResult, layout: Option<&Layout>) -> Option<String> {
        let transfers = Some(self.search.lowering.transfers).filter(|transfers| transfers.is_megatrons())?;
        let mut shape = Shape::new(self.search.workers, self.search.microbatches);
        shape.chunks = Some(found.pipeline.stages() / self.search.workers);
        Some(found.best_built_in?.0.megatron_shape(shape).ok()?.megatron_flags(transfers, layout))
    }

    /// Only a `compute_comms` file can carry tuned transfers. Any other winner is written `compute_only`. It gives
    /// what there is to say about each file.
    fn write_csv(&self, winner: &SimulateReport, paths: &[PathBuf], files: &Files) -> Result<Vec<String>> {
        let Some(loaded) = winner.schedule.pipeline().filter(|_| !paths.is_empty()) else { return Ok(Vec::new()) };
        let (csv, note) = match &loaded.placed {
            Some(placed) => {
                let note =
                    "is a compute_comms file for PyTorch 2.11; `debubble export --to pytorch-2.16-comms` converts it";
                (placed.for_pytorch(PyTorchVersion::V2_11).to_csv()?, Some(note.into()))
            }
            None => (loaded.pipeline.to_csv()?, self.note_on_pytorch(winner)),
        };
        paths.iter().try_for_each(|path| files.write(path, |out| out.write_all(csv.as_bytes())))?;
        Ok(paths.iter().filter_map(|path| Some(format!("note: {} {}", path.display(), note.as_ref()?))).collect())
    }

    /// Set if the winner takes another time where PyTorch places its transfers.
    fn note_on_pytorch(&self, winner: &SimulateReport) -> Option<String> {
        let here = winner.step.as_ref().map(|step| step.step_time);
        let there = winner.schedule.step_time_in_pytorch(self.checks.assumptions).filter(|there| *there != here)?;
        let outcome = there.map_or("it hangs".into(), |time| format!("a step takes {time}"));
        Some(format!(
            "leaves the transfers to PyTorch, where {outcome}; to run it there, search with --transfers tuned or pytorch-2.11"
        ))
    }
}

impl From<SearchError> for Error {
    fn from(error: SearchError) -> Self {
        match error {
            SearchError::NothingFits { .. } | SearchError::NothingSafe => Self::new(ErrorKind::Unsafe, error),
            error => Self::input(error),
        }
    }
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
