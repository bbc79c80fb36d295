//! What other schedules would gain, simulated with the mean times of the slowest replica.

use debubble_schedules::{Costs, Generator, Lowering, Pipeline, Shape, StageCosts};
use debubble_sim::{ActionKind, Assumptions, Graph, Nanos};
use serde::Serialize;

use super::job::{Job, Kind};
use super::replay::Replay;
use super::statistics::{means, median, sums};
use crate::profiler::nanos;

/// Another schedule for the same job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OtherSchedule {
    /// A built-in's name.
    pub schedule: &'static str,
    /// Stages on each worker.
    pub chunks: u32,
    /// How much shorter its simulated step is than that of the recorded order.
    #[serde(rename = "gain_ns")]
    pub gain: Nanos,
    /// What the traces cannot tell, and was guessed.
    pub assumes: Option<&'static str>,
}

const CANDIDATES: [(Generator, u32, Option<&str>); 3] = [
    (Generator::OneFOneB, 1, None),
    (Generator::Interleaved, 2, Some("each stage halves evenly")),
    (Generator::ZbH1, 1, Some("the backward splits into equal halves, at no cost")),
];

/// For a whole pipeline with one stage on each worker and whole backwards. The largest gain comes first.
pub(super) fn others(job: &Job, replay: &Replay) -> Option<Vec<OtherSchedule>> {
    let replicas = sums(job.work().map(|(_, pass)| (job.place(pass.rank).replica, pass.busy)));
    let (slowest, _) = replicas.iter().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let work = || job.work().map(|(_, pass)| pass).filter(|pass| job.place(pass.rank).replica == *slowest);
    let (workers, times) = (job.layout.workers, means(work().map(|pass| (pass.class(), pass.busy))));
    if workers < 2 || times.len() != 2 * workers as usize {
        return None;
    }
    let time = |stage, kind| times.get(&(stage, Kind::Action(kind))).copied();
    let stages: Vec<(f64, f64)> = (0..workers)
        .map(|stage| time(stage, ActionKind::Forward).zip(time(stage, ActionKind::Backward)))
        .collect::<Option<_>>()?;
    let messages = replay.transfers.iter().filter(|transfer| transfer.class == Some(Replay::MESSAGES));
    let transfer = nanos(median(messages.map(|transfer| transfer.time)).unwrap_or(0.0));
    let step_time = |pipeline: &Pipeline, chunks: u32| {
        let part = |time: f64| nanos(time / f64::from(chunks));
        let chunk = stages
            .iter()
            .map(|(forward, backward)| StageCosts::new(part(*forward), part(backward / 2.0), part(backward / 2.0)));
        let mut costs = Costs::new(chunk.cycle().take(stages.len() * chunks as usize).collect());
        costs.transfer = transfer;
        let program = pipeline.to_program(&costs, Lowering::default()).ok()?;
        let graph = Graph::new(&program, Assumptions::default());
        Some(graph.simulate()).filter(|timeline| timeline.is_complete()).map(|timeline| timeline.step_time())
    };

    let row =
        |stage| work().filter(|pass| pass.step == 0 && pass.stage == stage).filter_map(|pass| pass.work).collect();
    let recorded = Pipeline::new((0..workers).map(row).collect()).ok()?;
    let before = step_time(&recorded, 1)?;
    let other = |(generator, chunks, assumes): (Generator, u32, _)| {
        let mut shape = Shape::new(workers, recorded.microbatches());
        shape.chunks = Some(chunks);
        let after = step_time(&generator.generate(shape).ok()?, chunks).filter(|after| *after < before)?;
        Some(OtherSchedule { schedule: generator.name(), chunks, gain: before - after, assumes })
    };
    let mut others: Vec<OtherSchedule> = CANDIDATES.into_iter().filter_map(other).collect();
    others.sort_by_key(|other| std::cmp::Reverse(other.gain));
    Some(others)
}
