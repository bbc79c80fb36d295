//! An order of Megatron's form, and what each worker exchanges with its neighbours between two actions.

use debubble_sim::{Action, ActionKind, WorkerId};

use super::templates::Transfer;
use crate::pipeline::{Direction, Pipeline, Work};

/// A row, split by direction.
pub(super) struct Phases {
    pub forwards: Vec<Action>,
    pub backwards: Vec<Action>,
    pub warm_up: usize,
}

/// Workers that each pass activations to the next, and the last to the first.
pub(super) struct Ring<'a> {
    pub pipeline: &'a Pipeline,
    pub rows: Vec<Phases>,
}

/// What a worker sends and receives in one direction between two actions.
#[derive(Clone, Copy, Default)]
pub(super) struct Exchange {
    pub send: Option<Transfer>,
    pub recv: Option<Transfer>,
}

impl<'a> Ring<'a> {
    pub(super) fn of(pipeline: &'a Pipeline) -> Result<Self, &'static str> {
        let mut rows: Vec<Phases> = Vec::new();
        for (worker, row) in pipeline.rows().iter().enumerate().rev() {
            let (mut forwards, mut backwards) = (Vec::new(), Vec::new());
            for work in row {
                match *work {
                    Work::Single(action) if action.stage as usize % pipeline.rows().len() != worker => {
                        return Err("it needs stage k on worker k mod p");
                    }
                    Work::Single(action) if action.kind == ActionKind::Forward => forwards.push(action),
                    Work::Single(action) if action.kind == ActionKind::Backward => backwards.push(action),
                    _ => return Err("it has no place for a split backward or an overlapped pair"),
                }
            }
            let leading =
                row.iter().zip(&forwards).take_while(|(work, forward)| **work == Work::Single(**forward)).count();
            // A last forward just before the first backward may belong to either phase.
            let is_all_warm_up = backwards.is_empty()
                || (leading == forwards.len() && rows.last().is_some_and(|next| next.warm_up + 2 >= leading));
            let warm_up = if is_all_warm_up { leading } else { leading.saturating_sub(1) };
            let phases = Phases { forwards, backwards, warm_up };
            if !phases.order().map(Work::Single).eq(row.iter().copied()) {
                return Err(
                    "it needs warm-up forwards, then a forward and a backward in turn, then the other backwards",
                );
            }
            rows.push(phases);
        }
        rows.reverse();
        Ok(Self { pipeline, rows })
    }

    fn actions(&self, worker: WorkerId, direction: Direction) -> &[Action] {
        let phases = &self.rows[worker.index()];
        if direction == Direction::Forward { &phases.forwards } else { &phases.backwards }
    }

    /// The exchange of a worker that has `done` so many actions in one direction. It sends its latest
    /// result and receives its next input. But the first worker in that direction is a whole round
    /// ahead of the last, and receives what that sends at the same time.
    pub(super) fn exchange(&self, worker: WorkerId, direction: Direction, done: usize) -> Exchange {
        let count = self.rows.len() as u32;
        let (upstream, is_first) = match direction {
            Direction::Forward => ((worker.0 + count - 1) % count, worker.0 == 0),
            Direction::Backward => ((worker.0 + 1) % count, worker.0 + 1 == count),
        };
        let result =
            |of: WorkerId, index: Option<usize>| self.pipeline.output(of, *self.actions(of, direction).get(index?)?);
        let lag = if is_first { self.rows.len() } else { 0 };
        let incoming = result(WorkerId(upstream), done.checked_sub(lag));
        Exchange {
            send: result(worker, done.checked_sub(1)).map(|(message, peer)| Transfer::Send(message, peer)),
            recv: incoming.map(|(message, _)| Transfer::Recv(message, WorkerId(upstream))),
        }
    }

    pub(super) fn receives_in_time(&self) -> bool {
        let mut is_received = vec![false; self.pipeline.message_count()];
        let mut in_time = |worker, direction| {
            self.actions(worker, direction).iter().enumerate().all(|(done, action)| {
                if let Some(Transfer::Recv(message, _)) = self.exchange(worker, direction, done).recv {
                    is_received[self.pipeline.message_index(message)] = true;
                }
                let input = self.pipeline.input(worker, *action);
                input.is_none_or(|(message, _)| is_received[self.pipeline.message_index(message)])
            })
        };
        self.pipeline
            .workers()
            .all(|(worker, _)| in_time(worker, Direction::Forward) && in_time(worker, Direction::Backward))
    }
}

impl Phases {
    pub(super) fn steady(&self) -> usize {
        (self.forwards.len() - self.warm_up).min(self.backwards.len())
    }

    fn order(&self) -> impl Iterator<Item = Action> {
        let (warm_up, later) = self.forwards.split_at(self.warm_up);
        let steady = later.iter().zip(&self.backwards).flat_map(|(forward, backward)| [forward, backward]);
        warm_up.iter().chain(steady).chain(&self.backwards[self.steady()..]).copied()
    }
}
