//! Where each traced rank stands: in which pipeline, and with which stages.

use std::collections::{BTreeMap, BTreeSet};

use debubble_schedules::Work;
use debubble_schedules::internal::Step;
use debubble_sim::{Action, ActionKind};

use super::error::TraceError;
use super::passes::{Label, Source};
use super::trace::Trace;

/// The traces of one job, by rank, with the stage of every action filled in.
pub(crate) struct Layout {
    pub traces: Vec<Trace>,
    /// One for each trace.
    pub places: Vec<Place>,
    /// The workers of one pipeline, traced or not.
    pub workers: u32,
    /// Whether nothing but the order of ranks and passes told the stages.
    pub is_guessed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub rank: u32,
    /// Its position in its pipeline.
    pub worker: u32,
    /// Tells the pipelines apart. Tensor-parallel peers are in pipelines of their own.
    pub replica: u32,
}

impl Layout {
    /// Traces that do not know their rank are taken in the order given.
    pub fn new(mut traces: Vec<Trace>) -> Result<Self, TraceError> {
        check_alike(&traces)?;
        traces.sort_by_key(|trace| trace.rank);
        if let Some(rank) = traces.windows(2).find_map(|pair| pair[0].rank.filter(|_| pair[0].rank == pair[1].rank)) {
            return Err(TraceError::RepeatedRank(rank));
        }
        let known: Option<Vec<u32>> = traces.iter().map(|trace| trace.rank).collect();
        let ranks = known.unwrap_or_else(|| (0..traces.len() as u32).collect());
        let pipelines = by_groups(&traces).or_else(|| by_neighbours(&traces, &ranks));
        let is_staged = traces.iter().all(|trace| trace.source == Source::Staged);
        let is_pipeline = traces.iter().any(|trace| trace.source == Source::Unstaged || has_pipeline_shape(trace));
        let (places, workers) = match &pipelines {
            Some(pipelines) => in_pipelines(&ranks, pipelines),
            None if is_staged => in_replicas(&traces, &ranks, by_stages(&traces)),
            None if is_pipeline => in_replicas(&traces, &ranks, by_warm_up(&traces)),
            None => in_replicas(&traces, &ranks, vec![0; traces.len()]),
        };
        for (trace, place) in traces.iter_mut().zip(&places).filter(|_| !is_staged) {
            set_stages(trace, place.worker, workers);
        }
        Ok(Self { traces, places, workers, is_guessed: pipelines.is_none() && !is_staged && is_pipeline })
    }
}

fn check_alike(traces: &[Trace]) -> Result<(), TraceError> {
    let differ = |has: fn(&Trace) -> bool| traces.iter().any(has) && !traces.iter().all(has);
    if differ(|trace| trace.has_kernels) {
        Err(TraceError::Mixed("GPU kernels"))
    } else if differ(|trace| trace.source == Source::Staged) {
        Err(TraceError::Mixed("annotations that begin with `PP:`"))
    } else if differ(|trace| trace.source == Source::Unstaged) {
        Err(TraceError::Mixed("annotations such as `Forward 0`"))
    } else {
        Ok(())
    }
}

/// Old traces show an all-to-all as sends and receives, so those alone make no pipeline.
fn has_pipeline_shape(trace: &Trace) -> bool {
    trace.has_messages() && trace.actions_of_a_step().len() >= 4
}

fn by_groups(traces: &[Trace]) -> Option<Vec<Vec<u32>>> {
    traces.iter().map(|trace| trace.pipeline.clone()).collect()
}

/// A pipeline is the ranks that messages join, in rising order.
fn by_neighbours(traces: &[Trace], ranks: &[u32]) -> Option<Vec<Vec<u32>>> {
    let mut joined: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
    for (trace, rank) in traces.iter().zip(ranks) {
        trace.neighbours.first()?;
        for neighbour in &trace.neighbours {
            joined.entry(*rank).or_default().insert(*neighbour);
            joined.entry(*neighbour).or_default().insert(*rank);
        }
    }
    let pipeline = |rank: &u32| {
        let (mut members, mut open) = (BTreeSet::from([*rank]), vec![*rank]);
        while let Some(member) = open.pop() {
            open.extend(joined[&member].iter().filter(|other| members.insert(**other)));
        }
        Vec::from_iter(members)
    };
    Some(ranks.iter().map(pipeline).collect())
}

fn in_pipelines(ranks: &[u32], pipelines: &[Vec<u32>]) -> (Vec<Place>, u32) {
    let place = |(rank, pipeline): (&u32, &Vec<u32>)| {
        let worker = pipeline.iter().position(|member| member == rank).unwrap_or(0) as u32;
        Place { rank: *rank, worker, replica: pipeline[0] }
    };
    let workers = pipelines.iter().map(Vec::len).max().unwrap_or(1);
    (ranks.iter().zip(pipelines).map(place).collect(), workers as u32)
}

/// A worker is known by the stage on which its step begins. In DualPipe two begin on each, with other microbatches.
fn by_stages(traces: &[Trace]) -> Vec<u32> {
    let first =
        |trace: &Trace| trace.actions_of_a_step().first().map_or((0, 0), |first| (first.stage, first.microbatch));
    let firsts: Vec<(u32, u32)> = traces.iter().map(first).collect();
    let distinct = Vec::from_iter(BTreeSet::from_iter(firsts.iter().copied()));
    let has_twins = distinct.windows(2).any(|pair| pair[0].0 == pair[1].0);
    firsts
        .iter()
        .map(|first| if has_twins { distinct.partition_point(|other| other < first) as u32 } else { first.0 })
        .collect()
}

/// In 1F1B, earlier stages run more forwards before their first backward. Where all run as many, each rank is a stage.
fn by_warm_up(traces: &[Trace]) -> Vec<u32> {
    let counts: Vec<u32> = traces.iter().map(|trace| warm_up(&trace.actions_of_a_step())).collect();
    let distinct = BTreeSet::from_iter(counts.iter().copied());
    if distinct.len() == 1 {
        return (0..traces.len() as u32).collect();
    }
    counts.iter().map(|count| distinct.range(count + 1..).count() as u32).collect()
}

fn warm_up(actions: &[Action]) -> u32 {
    actions.iter().take_while(|action| action.kind == ActionKind::Forward).count() as u32
}

/// The k-th rank of each worker is in replica k. Where ranks are numbered worker by worker or replica by replica, that
/// counts the ranks without a trace too.
fn in_replicas(traces: &[Trace], ranks: &[u32], workers: Vec<u32>) -> (Vec<Place>, u32) {
    let count = workers.iter().max().map_or(1, |last| last.saturating_add(1));
    let world = traces.iter().filter_map(|trace| trace.world_size).max().filter(|world| world.is_multiple_of(count));
    let all = |holds: &dyn Fn(u32) -> u32| ranks.iter().zip(&workers).all(|(rank, worker)| holds(*rank) == *worker);
    let width = world.map(|world| world / count).filter(|width| *width > 0 && all(&|rank| rank / width));
    let is_by_replica = all(&|rank| rank % count);
    let mut seen: BTreeMap<u32, u32> = BTreeMap::new();
    let place = |(rank, worker): (&u32, &u32)| {
        let counted = *seen.entry(*worker).and_modify(|seen| *seen += 1).or_default();
        let replica = width.map_or(if is_by_replica { rank / count } else { counted }, |width| rank % width);
        Place { rank: *rank, worker: *worker, replica }
    };
    (ranks.iter().zip(&workers).map(place).collect(), count)
}

/// Megatron's interleaved schedule runs 2(p - w - 1) + (v - 1)p + 1 forwards before its first backward, on worker w.
fn chunks(trace: &Trace, worker: u32, workers: u32) -> u32 {
    let actions = trace.actions_of_a_step();
    let (forwards, ahead) = (actions.len() as u32 / 2, warm_up(&actions));
    let extra = ahead.checked_sub(2 * (workers - worker - 1) + 1).filter(|extra| extra.is_multiple_of(workers));
    let is_possible = |chunks: &u32| {
        trace.source == Source::Autograd && workers > 1 && ahead < forwards && forwards.is_multiple_of(chunks * workers)
    };
    extra.map(|extra| extra / workers + 1).filter(is_possible).unwrap_or(1)
}

/// Until now, an action's microbatch counts the passes of its kind in its step.
fn set_stages(trace: &mut Trace, worker: u32, workers: u32) {
    let chunks = chunks(trace, worker, workers);
    for range in &mut trace.ranges {
        let Label::Step(Step::Compute(Work::Single(action))) = &mut range.label else { continue };
        let (round, place) = (action.microbatch / workers, action.microbatch % workers);
        let chunk = if action.kind == ActionKind::Forward { round % chunks } else { chunks - 1 - round % chunks };
        (action.stage, action.microbatch) = (chunk * workers + worker, round / chunks * workers + place);
    }
}
