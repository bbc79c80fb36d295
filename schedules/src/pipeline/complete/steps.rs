//! The checks of a file's own transfers, gathers and reductions.

use std::collections::BTreeMap;

use super::Checker;
use crate::pipeline::placed::Cell;
use crate::pipeline::{Direction, Message, Step, stages_of};

/// Where the steps of one message first appear.
#[derive(Clone, Copy, Default)]
struct MessageCells {
    sent: Option<Cell>,
    awaited: Option<Cell>,
    received: Option<Cell>,
}

impl Checker<'_> {
    pub(super) fn transfers(&mut self) {
        let placed = self.placed;
        let pipeline = &placed.pipeline;
        let mut messages = vec![MessageCells::default(); pipeline.message_count()];
        for (cell, step) in placed.cells() {
            let (Step::Send(message) | Step::WaitSend(message) | Step::Recv(message)) = step else { continue };
            if pipeline.peer(cell.worker, step).is_none() {
                self.report(
                    &[cell],
                    format_args!("{step} is no message between a stage here and one on another worker"),
                );
                continue;
            }
            let cells = &mut messages[pipeline.message_index(message)];
            let slot = match step {
                Step::Send(_) => &mut cells.sent,
                Step::Recv(_) => &mut cells.received,
                _ => &mut cells.awaited,
            };
            let first = *slot.get_or_insert(cell);
            if first != cell {
                self.repeats(cell, first);
            } else if matches!(step, Step::WaitSend(_)) && cells.sent.is_none() {
                self.report(&[cell], format_args!("{step} has no {} before it", Step::Send(message)));
            } else if matches!(step, Step::Send(_)) {
                let producer = self.producer(message);
                self.follows(cell, producer);
            }
        }
        for (cell, step) in placed.cells() {
            for (message, _) in step.actions().filter_map(|action| pipeline.input(cell.worker, action)) {
                match messages[pipeline.message_index(message)].received {
                    None => self.report(&[cell], format_args!("{step} has no {} for its input", Step::Recv(message))),
                    received => self.follows(cell, received),
                }
            }
        }
    }

    fn producer(&mut self, message: Message) -> Option<Cell> {
        let parts = self.parts(message.producer(), message.microbatch);
        if message.direction == Direction::Forward { parts.forward } else { parts.backward }
    }

    pub(super) fn reductions(&mut self) {
        let placed = self.placed;
        let mut reduced = BTreeMap::new();
        let mut held = vec![Vec::new(); placed.rows.len()];
        for (worker, row) in placed.pipeline.workers() {
            held[worker.index()] = stages_of(row);
        }
        for (cell, step) in placed.cells() {
            let (Step::Unshard(stage) | Step::Reshard(stage) | Step::ReduceGrad(stage) | Step::WaitReduceGrad(stage)) =
                step
            else {
                continue;
            };
            match (step, reduced.get(&(cell.worker, stage)).copied()) {
                _ if held[cell.worker.index()].binary_search(&stage).is_err() => {
                    self.report(&[cell], format_args!("{step} is for a stage that is not on this worker"));
                }
                (Step::ReduceGrad(_), Some(first)) => self.repeats(cell, first),
                (Step::ReduceGrad(_), None) => _ = reduced.insert((cell.worker, stage), cell),
                (Step::WaitReduceGrad(_), None) => {
                    self.report(&[cell], format_args!("{step} has no {} before it", Step::ReduceGrad(stage)));
                }
                _ => {}
            }
        }
    }

    pub(super) fn gathers(&mut self) {
        let mut gathered = BTreeMap::new();
        for (cell, step) in self.placed.cells() {
            let sharded = match step {
                Step::Unshard(stage) => {
                    if let Some(first) = gathered.insert((cell.worker, stage), cell) {
                        self.repeats(cell, first);
                    }
                    None
                }
                Step::Reshard(stage) => gathered.remove(&(cell.worker, stage)).is_none().then_some(stage),
                _ => step
                    .actions()
                    .map(|action| action.stage)
                    .find(|stage| !gathered.contains_key(&(cell.worker, *stage))),
            };
            if let Some(stage) = sharded {
                self.report(
                    &[cell],
                    format_args!("{step} finds its weights sharded; put {} before it", Step::Unshard(stage)),
                );
            }
        }
    }
}
