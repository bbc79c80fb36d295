//! PyTorch profiler traces of a pipeline, as a table of each stage's times and the schedule that ran.

mod doubts;
mod read;
mod samples;

use std::collections::BTreeSet;
use std::io::{self, Write};

use debubble_model::Table;
use debubble_schedules::Work;
use debubble_schedules::internal::Step;
use debubble_sim::{Action, JsonError, Nanos, Warning};
use foldhash::HashSet;
use indexmap::IndexMap;

pub use read::Trace;

use read::{Label, Range};
use samples::Samples;

/// Why traces give no table.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum TraceError {
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error("this is not a PyTorch profiler trace: it has no `traceEvents`")]
    NotATrace,
    #[error(
        "the trace has no annotations that say which stage and microbatch ran.\n\
         Schedule1F1B and Megatron-LM add none. Wrap each forward and backward, and profile again with CPU activity on:\n\
         \n    with torch.profiler.record_function(f\"PP:{{stage}}F{{microbatch}}\"):  # B for the backward\n\
         \ndocs/import.md has snippets for both."
    )]
    NotAnnotated,
    #[error("the `dur` of `{0}` is over the limit of 100 years")]
    TooLong(String),
    #[error("two traces are of rank {0}; give each rank once")]
    RepeatedRank(u32),
    #[error("no trace has a forward of stage {0} on its own; give a trace of every stage, with a whole step in it")]
    MissingStage(u32),
    #[error("only some of the traces have {0}, so they are not of one run")]
    Mixed(&'static str),
}

/// What the traces of one run say.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfiledRun {
    /// Each stage's times, as means over the steps. Of ranks that do the same work, the slowest counts.
    pub table: Table,
    /// What each worker did in the first step, in order.
    pub rows: Vec<Vec<Step>>,
    /// How many steps were seen.
    pub steps: usize,
    /// Reasons to doubt the table.
    pub warnings: Vec<Warning>,
}

impl ProfiledRun {
    /// Joins the traces of a run. Those that do not know their rank are taken in the order given.
    pub fn new(mut traces: Vec<Trace>) -> Result<Self, TraceError> {
        check_alike(&traces)?;
        traces.sort_by_key(|trace| trace.rank);
        if let Some(rank) = traces.windows(2).find_map(|pair| pair[0].rank.filter(|_| pair[0].rank == pair[1].rank)) {
            return Err(TraceError::RepeatedRank(rank));
        }
        for (trace, position) in traces.iter_mut().zip(0..).filter(|(trace, _)| !trace.names_stages) {
            trace.set_stage(position);
        }
        let (workers, rows): (Vec<&Trace>, Vec<Vec<Step>>) = slowest_of_each_worker(&traces).unzip();
        let steps = workers.iter().map(|trace| trace.step_count()).max().unwrap_or(0);
        let mut samples = Samples::default();
        workers.iter().for_each(|trace| trace.add_to(&mut samples));

        let mut table = Table::default();
        table.stages = samples.into_stages(rows.iter().flatten().filter_map(|step| last_stage_named(*step)).max())?;
        table.source.tool = Some("debubble import".into());
        let gpus: BTreeSet<&str> = traces.iter().filter_map(|trace| trace.gpu.as_deref()).collect();
        table.source.gpu = (!gpus.is_empty()).then(|| Vec::from_iter(gpus).join(" and "));
        table.source.details.extend([("ranks".into(), traces.len().to_string()), ("steps".into(), steps.to_string())]);
        let actions = rows.iter().flatten().filter_map(|step| step.work()).flat_map(|work| work.actions());
        let microbatches = actions.map(|action| u64::from(action.microbatch) + 1).max().unwrap_or(0);
        let shape = [("workers", rows.len() as u64), ("microbatches", microbatches)];
        table.source.details.extend(shape.map(|(name, count)| (name.into(), count.to_string())));
        Ok(Self { table, rows, steps, warnings: doubts::about(&traces) })
    }

    /// Writes the schedule that ran as a PyTorch CSV, with its sends and receives if the traces name them.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let cells = |row: &[Step]| row.iter().map(Step::to_string).collect::<Vec<_>>().join(",");
        self.rows.iter().try_for_each(|row| writeln!(out, "{}", cells(row)))
    }
}

fn check_alike(traces: &[Trace]) -> Result<(), TraceError> {
    let differ = |has: fn(&Trace) -> bool| traces.iter().any(has) && !traces.iter().all(has);
    if differ(|trace| trace.has_kernels) {
        Err(TraceError::Mixed("GPU kernels"))
    } else if differ(|trace| trace.names_stages) {
        Err(TraceError::Mixed("annotations that begin with `PP:`"))
    } else {
        Ok(())
    }
}

/// Replicas and tensor-parallel peers do the same work, and a step waits for the slowest of them.
/// Each comes with its first step.
fn slowest_of_each_worker(traces: &[Trace]) -> impl Iterator<Item = (&Trace, Vec<Step>)> {
    let mut workers: IndexMap<Vec<Work>, (&Trace, Vec<Step>), foldhash::fast::RandomState> = IndexMap::default();
    for trace in traces {
        let row = trace.first_step();
        let work: Vec<Work> = row.iter().copied().filter_map(Step::work).collect();
        if workers.get(&work).is_none_or(|(slowest, _)| trace.busy_in_a_step() > slowest.busy_in_a_step()) {
            workers.insert(work, (trace, row));
        }
    }
    workers.into_values()
}

/// A message names the stage at its far end too, which shows up a missing trace.
fn last_stage_named(step: Step) -> Option<u32> {
    match step {
        Step::Send(message) | Step::Recv(message) => Some(message.boundary + 1),
        _ => step.work()?.actions().map(|action| action.stage).max(),
    }
}

impl Trace {
    fn steps(&self) -> impl Iterator<Item = (Step, &Range)> {
        self.ranges.iter().filter_map(|range| match range.label {
            Label::Step(step) => Some((step, range)),
            Label::Optimizer => None,
        })
    }

    fn actions(&self) -> impl Iterator<Item = (Action, &Range)> {
        self.steps().filter_map(|(step, range)| match step {
            Step::Compute(Work::Single(action)) => Some((action, range)),
            _ => None,
        })
    }

    fn set_stage(&mut self, stage: u32) {
        for range in &mut self.ranges {
            if let Label::Step(Step::Compute(Work::Single(action))) = &mut range.label {
                action.stage = stage;
            }
        }
    }

    /// A step ends where an action or a message comes again.
    fn first_step(&self) -> Vec<Step> {
        let mut seen = HashSet::default();
        let is_new =
            |step: &Step| !matches!(step, Step::Compute(_) | Step::Send(_) | Step::Recv(_)) || seen.insert(*step);
        let mut row: Vec<Step> = self.steps().map(|(step, _)| step).take_while(is_new).collect();
        while row.pop_if(|last| matches!(last, Step::Unshard(_))).is_some() {}
        row
    }

    fn step_count(&self) -> usize {
        let work = || self.steps().filter_map(|(step, _)| step.work());
        let first = work().next();
        work().filter(|other| Some(*other) == first).count()
    }

    fn busy_in_a_step(&self) -> Nanos {
        self.actions().map(|(_, range)| range.busy).sum::<Nanos>() / self.step_count().max(1) as u64
    }

    /// The optimizer's time is shared evenly among the rank's stages.
    fn add_to(&self, samples: &mut Samples) {
        self.actions().for_each(|(action, range)| samples.add(action, range));
        let stages: BTreeSet<u32> = self.actions().map(|(action, _)| action.stage).collect();
        let updates = self.ranges.iter().filter(|range| range.label == Label::Optimizer);
        if let Some(total) = updates.map(|range| range.busy).reduce(|sum, time| sum + time) {
            let shares = (stages.len() * self.step_count()) as u64;
            stages.into_iter().for_each(|stage| samples.add_update(stage, total / shares));
        }
    }
}
