//! Whether a pipeline does its whole job: every action once, and each after its input.
//!
//! A program cannot show these problems, since it knows nothing of stages. Whether workers wait for
//! each other in a cycle is the checker's business.

use std::collections::BTreeMap;

use debubble_sim::{Action, ActionKind, Finding, Program, Warning};

use super::placed::Cell;
use super::{Direction, Message, Pipeline, PlacedPipeline, Step};

/// How many problems are spelt out. One slip in a script that writes schedules can make thousands.
const LISTED: usize = 8;

impl Pipeline {
    /// Every way in which it is incomplete. The findings point at ops of `program`, its lowering.
    pub fn findings(&self, program: &Program) -> Vec<Finding> {
        let steps = PlacedPipeline { pipeline: self.clone(), rows: self.steps() };
        let mut checker = Checker::new(&steps);
        checker.actions();
        checker.into_findings(program)
    }
}

impl PlacedPipeline {
    /// Every way in which it is incomplete. The findings point at ops of `program`, its lowering.
    pub fn findings(&self, program: &Program) -> Vec<Finding> {
        let mut checker = Checker::new(self);
        checker.actions();
        checker.transfers();
        checker.reductions();
        checker.into_findings(program)
    }

    /// What is amiss besides, if the weights are sharded.
    #[doc(hidden)]
    pub fn sharding_findings(&self, program: &Program) -> Vec<Finding> {
        let mut checker = Checker::new(self);
        checker.gathers();
        checker.into_findings(program)
    }

    /// What PyTorch would get wrong or refuse, though no worker hangs.
    pub fn warnings(&self) -> Vec<Warning> {
        // For each stage that has gradients: whether the latest of them have been reduced.
        let mut is_reduced = BTreeMap::new();
        let (mut sends, mut waits) = (0, 0);
        for (cell, step) in self.cells() {
            match step {
                Step::ReduceGrad(stage) => _ = is_reduced.insert((stage, cell.worker), true),
                Step::Send(_) => sends += 1,
                Step::WaitSend(_) => waits += 1,
                _ => {}
            }
            for action in step.actions().filter(|action| action.kind != ActionKind::Forward) {
                is_reduced.insert((action.stage, cell.worker), false);
            }
        }
        let mut warnings = Vec::new();
        let unreduced = is_reduced.iter().filter(|(_, is_reduced)| !**is_reduced);
        if let Some(missing) = list(unreduced.map(|((stage, _), _)| Step::ReduceGrad(*stage))) {
            let message = format!(
                "without REDUCE_GRAD after a stage's last backward, PyTorch leaves its gradients {} times too large \
                 and raises no error; add {missing}",
                self.pipeline.microbatches()
            );
            warnings.push(Warning::new("missing_reduce_grad", message));
        }
        if (1..sends).contains(&waits) {
            let message = format!(
                "only {waits} of the {sends} sends have a WAIT_SEND: PyTorch 2.16 wants one for each, and 2.11 none"
            );
            warnings.push(Warning::new("missing_wait_send", message));
        }
        warnings
    }
}

/// Where the three parts of one microbatch's work on one stage first appear.
#[derive(Clone, Copy, Default)]
struct Parts {
    forward: Option<Cell>,
    /// B or I.
    backward: Option<Cell>,
    weight: Option<Cell>,
    is_whole: bool,
}

#[derive(Clone, Copy, Default)]
struct MessageCells {
    sent: Option<Cell>,
    awaited: Option<Cell>,
    received: Option<Cell>,
}

struct Checker<'a> {
    placed: &'a PlacedPipeline,
    parts: Vec<Parts>,
    problems: Vec<(String, Vec<Cell>)>,
    unlisted: usize,
}

impl<'a> Checker<'a> {
    fn new(placed: &'a PlacedPipeline) -> Self {
        let parts = vec![Parts::default(); placed.pipeline.message_count() / 2];
        Self { placed, parts, problems: Vec::new(), unlisted: 0 }
    }

    fn parts(&mut self, stage: u32, microbatch: u32) -> &mut Parts {
        &mut self.parts[stage as usize * self.placed.pipeline.microbatches() as usize + microbatch as usize]
    }

    fn report(&mut self, cells: &[Cell], message: std::fmt::Arguments<'_>) {
        if self.problems.len() < LISTED {
            self.problems.push((format!("worker {}: {message}", cells[0].worker), cells.to_vec()));
        } else {
            self.unlisted += 1;
        }
    }

    fn repeats(&mut self, cell: Cell, first: Cell) {
        let (step, earlier) = (self.placed.step(cell), self.placed.step(first));
        if step == earlier {
            self.report(&[cell, first], format_args!("{step} runs a second time"));
        } else {
            self.report(&[cell, first], format_args!("{step} repeats work that {earlier} does"));
        }
    }

    /// Holds that `cell` follows `input`, if both are on one worker.
    fn follows(&mut self, cell: Cell, input: Option<Cell>) {
        let Some(input) = input.filter(|input| input.worker == cell.worker && input.index >= cell.index) else {
            return;
        };
        let (step, needed) = (self.placed.step(cell), self.placed.step(input));
        if input == cell {
            self.report(&[cell], format_args!("one half of {step} needs the result of the other"));
        } else {
            self.report(&[cell, input], format_args!("{step} comes before {needed}, whose result it needs"));
        }
    }

    fn actions(&mut self) {
        let placed = self.placed;
        let actions = || placed.cells().flat_map(|(cell, step)| step.actions().map(move |action| (cell, action)));
        for (cell, action) in actions() {
            let parts = self.parts(action.stage, action.microbatch);
            parts.is_whole |= action.kind == ActionKind::Backward && parts.backward.is_none();
            let part = match action.kind {
                ActionKind::Forward => &mut parts.forward,
                ActionKind::BackwardWeight => &mut parts.weight,
                _ => &mut parts.backward,
            };
            let first = *part.get_or_insert(cell);
            if first != cell {
                self.repeats(cell, first);
            }
        }
        for (cell, action) in actions() {
            self.inputs(cell, action);
        }
        self.omissions();
    }

    fn inputs(&mut self, cell: Cell, action: Action) {
        let Action { kind, stage, microbatch } = action;
        let own = *self.parts(stage, microbatch);
        match (kind, own.backward) {
            (ActionKind::Forward, _) => {
                let before = stage.checked_sub(1).and_then(|stage| self.parts(stage, microbatch).forward);
                return self.follows(cell, before);
            }
            (ActionKind::BackwardWeight, Some(whole)) if own.is_whole => self.repeats(cell, whole),
            (ActionKind::BackwardWeight, input) => self.follows(cell, input),
            _ => {
                self.follows(cell, own.forward);
                if stage + 1 < self.placed.pipeline.stages() {
                    let after = self.parts(stage + 1, microbatch).backward;
                    self.follows(cell, after);
                }
            }
        }
        if let Some(forward) = own.forward.filter(|forward| forward.worker != cell.worker) {
            let (step, worker) = (self.placed.step(forward), forward.worker);
            self.report(&[cell, forward], format_args!("{action} needs what {step} kept, which is on worker {worker}"));
        }
    }

    fn omissions(&mut self) {
        let pipeline = &self.placed.pipeline;
        let missing = (0..).zip(&self.parts).flat_map(|(index, parts): (u32, _)| {
            let backward = match (parts.backward, parts.weight) {
                (None, None) if !pipeline.is_inference() => Some(ActionKind::Backward),
                (None, Some(_)) => Some(ActionKind::BackwardInput),
                (Some(_), None) if !parts.is_whole => Some(ActionKind::BackwardWeight),
                _ => None,
            };
            let kinds = parts.forward.is_none().then_some(ActionKind::Forward).into_iter().chain(backward);
            kinds.map(move |kind| Action::new(kind, index / pipeline.microbatches(), index % pipeline.microbatches()))
        });
        if let Some(missing) = list(missing) {
            self.problems.push((format!("no worker runs {missing}"), Vec::new()));
        }
    }

    fn transfers(&mut self) {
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

    fn reductions(&mut self) {
        let placed = self.placed;
        let mut reduced = BTreeMap::new();
        let mut held = vec![Vec::new(); placed.rows.len()];
        for (worker, row) in placed.pipeline.workers() {
            held[worker.index()] = super::stages_of(row);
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

    fn gathers(&mut self) {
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

    fn into_findings(mut self, program: &Program) -> Vec<Finding> {
        if self.unlisted > 0 {
            self.problems.push((format!("{} more actions are repeated or out of place", self.unlisted), Vec::new()));
        }
        let origins = if self.problems.is_empty() { Vec::new() } else { self.placed.origins(program) };
        let op_of = |cell: &Cell| origins.iter().find(|(_, origin)| origin == cell).map(|(op, _)| *op);
        let finding = |(message, cells): (String, Vec<Cell>)| Finding::Incomplete {
            message,
            ops: cells.iter().filter_map(op_of).collect(),
        };
        self.problems.into_iter().map(finding).collect()
    }
}

/// The first few items and a count of the rest, or `None` if there are none.
fn list(mut items: impl Iterator<Item = impl ToString>) -> Option<String> {
    let listed: Vec<String> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        _ if listed.is_empty() => None,
        0 => Some(listed.join(", ")),
        rest => Some(format!("{} and {rest} more", listed.join(", "))),
    }
}
