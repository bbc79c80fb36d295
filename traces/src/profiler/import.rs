//! PyTorch profiler traces of a pipeline, as a table of each stage's times and the schedule that ran.

use std::collections::BTreeSet;
use std::io::{self, Write};

use debubble_model::Table;
use debubble_schedules::Work;
use debubble_schedules::internal::Step;
use debubble_sim::{Nanos, Warning};
use foldhash::HashSet;
use indexmap::IndexMap;

use super::error::TraceError;
use super::layout::Layout;
use super::passes::Label;
use super::samples::Samples;
use super::trace::Trace;
use super::warnings;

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
    /// What the table leaves out or guesses.
    pub warnings: Vec<Warning>,
}

impl ProfiledRun {
    /// Joins the traces of a run. Those that do not know their rank are taken in the order given.
    pub fn new(traces: Vec<Trace>) -> Result<Self, TraceError> {
        let layout = Layout::new(traces)?;
        let traces = &layout.traces;
        let (workers, rows): (Vec<&Trace>, Vec<Vec<Step>>) = slowest_of_each_worker(traces).unzip();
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
        Ok(Self { table, rows, steps, warnings: warnings::about_table(&layout) })
    }

    /// Writes the schedule that ran as a PyTorch CSV, with its sends and receives if the traces name them.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let cells = |row: &[Step]| row.iter().map(Step::to_string).collect::<Vec<_>>().join(",");
        self.rows.iter().try_for_each(|row| writeln!(out, "{}", cells(row)))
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
    /// A step ends where an action or a message comes again.
    fn first_step(&self) -> Vec<Step> {
        let mut seen = HashSet::default();
        let is_new =
            |step: &Step| !matches!(step, Step::Compute(_) | Step::Send(_) | Step::Recv(_)) || seen.insert(*step);
        let mut row: Vec<Step> = self.cells().map(|(step, _)| step).take_while(is_new).collect();
        while row.pop_if(|last| matches!(last, Step::Unshard(_))).is_some() {}
        row
    }

    fn step_count(&self) -> usize {
        let work = || self.cells().filter_map(|(step, _)| step.work());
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
