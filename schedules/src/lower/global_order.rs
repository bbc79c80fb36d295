//! Putting all transfers in one global order, which can never deadlock.
//!
//! The pipeline is run without a program. When an action ends, its send joins its own row and the receive
//! joins the peer's, so that every row is a part of one order.

use debubble_sim::{Action, WorkerId};
use prefetch_index::prefetch_index;

use crate::pipeline::{Pipeline, Step, Work};

/// The dry run hops between more rows than a processor prefetches by itself, so it fetches the step this far on.
const LOOK_AHEAD: usize = 6;

/// What a worker does when its turn comes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    End,
    Start,
}

/// Decides whose turn it is.
pub(super) trait TurnOrder {
    fn next(&mut self) -> Option<(WorkerId, Turn)>;

    /// Gives a worker a turn to start a step.
    fn wake(&mut self, worker: WorkerId);

    /// Notes that a worker has started a step. Returns whether it ends in a later turn, and not at once.
    fn lasts(&mut self, worker: WorkerId, step: Step) -> bool;
}

struct Worker<'a> {
    /// From the step in hand onwards.
    ahead: &'a [Step],
    placed: Vec<Step>,
    is_waiting: bool,
}

struct DryRun<'a, A> {
    pipeline: &'a Pipeline,
    order: A,
    workers: Vec<Worker<'a>>,
    has_arrived: Vec<bool>,
}

/// Adds the sends and receives to `rows`, which hold the pipeline's work and no transfers.
pub(super) fn add_transfers(pipeline: &Pipeline, rows: &[Vec<Step>], mut order: impl TurnOrder) -> Vec<Vec<Step>> {
    pipeline.workers().for_each(|(id, _)| order.wake(id));
    let workers =
        rows.iter().map(|row| Worker { ahead: row, placed: Vec::with_capacity(3 * row.len()), is_waiting: false });
    let has_arrived = vec![false; pipeline.message_count()];
    let mut run = DryRun { pipeline, order, workers: workers.collect(), has_arrived };
    while let Some((id, turn)) = run.order.next() {
        if turn == Turn::End || run.start(id).is_some_and(|step| !run.order.lasts(id, step)) {
            run.end(id);
        }
    }
    let workers = (0..).map(WorkerId).zip(run.workers);
    workers.map(|(id, worker)| finish(pipeline, id, worker, &run.has_arrived)).collect()
}

impl<A: TurnOrder> DryRun<'_, A> {
    /// Starts a worker's next step, if it has one whose inputs have arrived.
    #[inline]
    fn start(&mut self, id: WorkerId) -> Option<Step> {
        let worker = &mut self.workers[id.index()];
        let step = worker.ahead.first()?;
        let is_missing = |action| {
            let input = self.pipeline.input(id, action);
            input.is_some_and(|(message, _)| !self.has_arrived[self.pipeline.message_index(message)])
        };
        worker.is_waiting = match *step {
            Step::Compute(Work::Single(action)) => is_missing(action),
            other => other.actions().any(is_missing),
        };
        if worker.is_waiting {
            return None;
        }
        prefetch_index(worker.ahead, LOOK_AHEAD);
        prefetch_index(&worker.placed, worker.placed.len() + 2 * LOOK_AHEAD);
        worker.placed.push(*step);
        Some(*step)
    }

    #[inline]
    fn end(&mut self, id: WorkerId) {
        let step = self.workers[id.index()].ahead.split_off_first().expect("a step that has started");
        match *step {
            Step::Compute(Work::Single(action)) => self.send_output(id, action),
            other => other.actions().for_each(|action| self.send_output(id, action)),
        }
        self.order.wake(id);
    }

    #[inline(always)]
    fn send_output(&mut self, id: WorkerId, action: Action) {
        let Some((message, peer)) = self.pipeline.output(id, action) else { return };
        self.workers[id.index()].placed.push(Step::Send(message));
        self.has_arrived[self.pipeline.message_index(message)] = true;
        let receiver = &mut self.workers[peer.index()];
        receiver.placed.push(Step::Recv(message));
        if std::mem::take(&mut receiver.is_waiting) {
            self.order.wake(peer);
        }
    }
}

/// Steps are left over only if the compute order itself is stuck. They get their transfers right
/// beside them, so that the program hangs where the order does.
fn finish(pipeline: &Pipeline, id: WorkerId, worker: Worker<'_>, has_arrived: &[bool]) -> Vec<Step> {
    let mut row = worker.placed;
    for step in worker.ahead {
        let inputs = step.actions().filter_map(|action| pipeline.input(id, action)).map(|(message, _)| message);
        row.extend(inputs.filter(|message| !has_arrived[pipeline.message_index(*message)]).map(Step::Recv));
        row.push(*step);
        let outputs = step.actions().filter_map(|action| pipeline.output(id, action));
        row.extend(outputs.map(|(message, _)| Step::Send(message)));
    }
    row
}
