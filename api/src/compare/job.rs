//! Timing each built-in in each shape.

use std::sync::atomic::{AtomicUsize, Ordering};

use debubble_reports::internal::{Candidate, LeftOut, RankedSchedule, Ranking};
use debubble_schedules::internal::ResolvedCosts;
use debubble_schedules::{Generator, Shape, Transfers};
use debubble_sim::{Graph, Timeline, Warning};
use rayon::prelude::*;

use super::report::CompareReport;
use crate::draw::Drawing;
use crate::error::{Error, Result};
use crate::files::Files;
use crate::monitor::{Monitor, Progress};
use crate::noise::NoiseSpec;
use crate::schedule::pipeline::PipelineJob;
use crate::schedule::{Schedule, unused_options};
use crate::shapes::{GivenSchedule, rounding, split_is_assumed, unsafe_because};
use crate::verdict::Checks;

/// The most actions that are in memory at once, unless one pipeline has more. They take about 2 GB.
const ACTIONS_AT_ONCE: u64 = 10_000_000;

pub(super) struct CompareJob<'a> {
    pub workers: Vec<u32>,
    pub microbatches: Vec<u32>,
    pub chunks: Vec<u32>,
    pub file: Option<GivenSchedule>,
    pub whole_backward: bool,
    /// For the schedules that take them.
    pub lead: Option<u32>,
    pub group_size: Option<u32>,
    pub pipelines: PipelineJob<'a>,
    pub checks: Checks,
    /// The costs of the first shape, which is the one that they are given for.
    pub first: ResolvedCosts,
    /// The options that were given.
    pub given: Vec<&'static str>,
    pub noise: NoiseSpec,
}

/// What is kept of one candidate.
struct Timed {
    figures: RankedSchedule,
    splits_backward: bool,
    warnings: Vec<Warning>,
    unused_options: Vec<(&'static str, Warning)>,
}

impl CompareJob<'_> {
    pub(super) fn run(&self, monitor: &dyn Monitor) -> Result<CompareReport> {
        let candidates = self.candidates();
        let (mut timed, mut left_out) = (Vec::new(), Vec::new());
        for (outcome, candidate) in self.time_all(&candidates, monitor)?.into_iter().zip(candidates) {
            match outcome {
                Ok(one) => timed.push(one),
                Err(error) => left_out.push(LeftOut::new(candidate, error.to_string())),
            }
        }
        let warnings = warnings(&timed);
        let whole = timed.iter().filter(|one| !one.splits_backward).map(|one| one.figures.clone()).collect();
        let best_whole = Ranking::new("", whole, Vec::new()).winner().cloned();
        let mut ranking =
            Ranking::new(self.transfers().name(), timed.into_iter().map(|one| one.figures).collect(), left_out);
        (ranking.memory_limit, ranking.costs) = (self.checks.memory_limit, self.first.notes.clone());
        ranking.megatron_flags = ranking.winner().and_then(|winner| self.megatron_flags(&winner.candidate));
        let split_is_assumed = split_is_assumed(&ranking.costs) && ranking.winner() != best_whole.as_ref();
        let best_whole_backward = best_whole.filter(|_| split_is_assumed);
        Ok(CompareReport { ranking, split_is_assumed, best_whole_backward, warnings })
    }

    fn transfers(&self) -> Transfers {
        self.pipelines.lowering.transfers
    }

    /// Each built-in in each shape, with the chunks that it can take. One that can take none of them stands for
    /// itself, so that the reason is given.
    fn candidates(&self) -> Vec<Candidate> {
        let mut candidates = Vec::from_iter(self.file.as_ref().map(|file| {
            let (workers, microbatches) = (file.pipeline.rows().len() as u32, file.pipeline.microbatches());
            Candidate::new(&file.name, workers, microbatches, file.chunks())
        }));
        for (&workers, &microbatches) in self.workers.iter().flat_map(|p| self.microbatches.iter().map(move |m| (p, m)))
        {
            for generator in Generator::ALL {
                // With one chunk, those that take any number only repeat gpipe, 1f1b and zb-h1.
                let takes = |count: &u32| generator.fixed_chunks().map_or(*count > 1, |fixed| fixed == *count);
                let mut counts: Vec<u32> = self.chunks.iter().copied().filter(takes).collect();
                counts.extend(counts.is_empty().then_some(self.chunks[0]));
                candidates
                    .extend(counts.iter().map(|count| Candidate::new(generator.name(), workers, microbatches, *count)));
            }
        }
        candidates
    }

    fn actions(one: &Candidate, replicas: u32) -> u64 {
        [one.workers, one.chunks, one.microbatches, replicas].map(u64::from).into_iter().fold(3, u64::saturating_mul)
    }

    /// Refuses to draw the `top` best if, whichever they turn out to be, they may not fit in memory together.
    pub(super) fn check_drawing(&self, top: usize) -> Result<()> {
        let mut sizes: Vec<u64> =
            self.candidates().iter().map(|one| Self::actions(one, self.first.costs.replicas())).collect();
        sizes.sort_unstable_by(|one, other| other.cmp(one));
        let fits = |count: &usize| {
            sizes.iter().take(*count).fold(0, |sum: u64, size| sum.saturating_add(*size)) <= ACTIONS_AT_ONCE
        };
        if top <= 1 || fits(&top) {
            return Ok(());
        }
        let most = (1..top).take_while(fits).last().unwrap_or(1);
        let cause =
            format!("{top} timelines of this size are over the limit of {ACTIONS_AT_ONCE} actions in a picture");
        Err(Error::input(format_args!("{cause}; give --top {most}, or a smaller -m or -v")))
    }

    /// An inner error is the reason for leaving a candidate out.
    fn time_all(&self, candidates: &[Candidate], monitor: &dyn Monitor) -> Result<Vec<Result<Timed>>> {
        let actions = |one| Self::actions(one, self.first.costs.simulated_replicas());
        let at_once = (ACTIONS_AT_ONCE / candidates.iter().map(actions).fold(1, u64::max)).max(1);
        let done = AtomicUsize::new(0);
        let time = |candidate: &Candidate| {
            if monitor.should_stop() {
                return Err(Error::cancelled());
            }
            monitor.progress(&Progress::counted("simulating", done.fetch_add(1, Ordering::Relaxed), candidates.len()));
            Ok(self.time(candidate))
        };
        candidates.chunks(at_once as usize).flat_map(|some| some.par_iter().map(time).collect::<Vec<_>>()).collect()
    }

    fn time(&self, candidate: &Candidate) -> Result<Timed> {
        let mut schedule = self.schedule(candidate)?;
        let splits_backward = schedule.pipeline().is_some_and(|loaded| loaded.pipeline.splits_backward());
        if self.whole_backward && splits_backward {
            return Err(Error::input("it splits B into I and W"));
        }
        let noise = self.noise.measure(&mut schedule, self.checks.assumptions, &())?;
        let summary = schedule.timing.summary_if_safe(&schedule.program, self.checks.assumptions);
        let mut figures = RankedSchedule::new(candidate.clone(), &summary.map_err(|found| unsafe_because(&found[0]))?);
        figures.peak_memory = figures.peak_memory.filter(|_| schedule.knows_activations);
        figures.noise = noise;
        figures.fits = self.checks.memory_limit.is_none_or(|limit| figures.peak_memory <= Some(limit));
        let unused_options = unused_options(&self.given, &candidate.name, &schedule, self.pipelines.pricing);
        Ok(Timed { figures, splits_backward, warnings: schedule.warnings.clone(), unused_options })
    }

    fn shape(&self, candidate: &Candidate) -> Result<(Generator, Shape)> {
        let generator = Generator::named(&candidate.name).ok_or_else(|| Error::input("it is no built-in"))?;
        let mut shape = Shape::new(candidate.workers, candidate.microbatches);
        shape.chunks = Some(candidate.chunks);
        shape.lead = self.lead.filter(|_| generator == Generator::OneFOneB);
        let takes_groups = matches!(generator, Generator::Interleaved | Generator::InterleavedZeroBubble);
        shape.group_size = self.group_size.filter(|_| takes_groups);
        if self.transfers().is_megatrons() {
            shape = generator.megatron_shape(shape).map_err(Error::input)?;
        }
        match generator.fixed_chunks() {
            Some(fixed) if fixed != candidate.chunks => Err(Error::input(format_args!("it needs -v {fixed}"))),
            None if candidate.chunks == 1 => Err(Error::input("it needs -v 2 or more")),
            _ => Ok((generator, shape)),
        }
    }

    fn schedule(&self, candidate: &Candidate) -> Result<Schedule> {
        if let Some(file) = self.file.as_ref().filter(|file| file.name == candidate.name) {
            return file.lower(&self.pipelines, self.first.costs.stages.len() as u32);
        }
        let (generator, shape) = self.shape(candidate)?;
        let (pipeline, pricing) = (generator.generate(shape)?, self.pipelines.pricing);
        if self.transfers().suits_pytorch() {
            pipeline.fits_pytorch()?;
        }
        let mut resolved = pricing.model.resolve(self.first.costs.stages.len() as u32, pipeline.stages())?;
        resolved.warnings.extend(rounding(&self.first.costs, &resolved.costs));
        self.pipelines.lower(candidate.name.clone(), pipeline, resolved)?.priced(pricing)
    }

    fn megatron_flags(&self, winner: &Candidate) -> Option<String> {
        let (_, shape) = self.shape(winner).ok().filter(|_| self.transfers().is_megatrons())?;
        let layout = self.pipelines.pricing.layout(winner.workers * winner.chunks).ok()?;
        Some(shape.megatron_flags(self.transfers(), layout.as_ref()))
    }

    /// Only figures are kept of a comparison, so the `top` best are made again.
    pub(super) fn draw(&self, ranking: &Ranking, top: usize, drawing: &Drawing, files: &Files) -> Result<()> {
        if drawing.is_empty() {
            return Ok(());
        }
        let best = &ranking.schedules[..ranking.schedules.len().min(top)];
        let typical = |one: &RankedSchedule| {
            let mut schedule = self.schedule(&one.candidate)?;
            self.noise.measure(&mut schedule, self.checks.assumptions, &())?;
            schedule.unfolded()
        };
        let schedules: Vec<Schedule> = best.iter().map(typical).collect::<Result<_>>()?;
        let graphs: Vec<Graph<'_>> =
            schedules.iter().map(|schedule| Graph::new(&schedule.program, self.checks.assumptions)).collect();
        let timelines: Vec<Timeline<'_>> =
            schedules.iter().zip(&graphs).map(|(schedule, graph)| schedule.simulate(graph)).collect();
        drawing.draw(ranking.picture(&timelines), files)
    }
}

/// The options that no candidate has a use for, and then each other warning once.
fn warnings(timed: &[Timed]) -> Vec<Warning> {
    let is_unused_by_all = |option| timed.iter().all(|one| one.unused_options.iter().any(|(own, _)| *own == option));
    let unused =
        timed.iter().take(1).flat_map(|one| &one.unused_options).filter(|(option, _)| is_unused_by_all(*option));
    let mut warnings = Vec::new();
    for warning in unused.map(|(_, warning)| warning).chain(timed.iter().flat_map(|one| &one.warnings)) {
        warnings.extend((!warnings.contains(warning)).then(|| warning.clone()));
    }
    warnings
}
