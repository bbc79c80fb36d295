//! Whether a pipeline does its whole job: every action once, and each after its input.
//!
//! A program cannot show these problems, since it knows nothing of stages. Whether workers wait for
//! each other in a cycle is the checker's business.

mod steps;
mod warnings;

use debubble_sim::{Action, ActionKind, Finding, Program};

use super::placed::Cell;
use super::{Pipeline, PlacedPipeline};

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

    /// What else is wrong, if the weights are sharded.
    #[doc(hidden)]
    pub fn sharding_findings(&self, program: &Program) -> Vec<Finding> {
        let mut checker = Checker::new(self);
        checker.gathers();
        checker.into_findings(program)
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

    /// Checks that `cell` follows `input`, if both are on one worker.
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
