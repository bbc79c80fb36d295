//! Asking the Pumpkin constraint solver whether a small model has an order of some length.
//!
//! Each op has a start, within the window that the bound leaves it. Each two ops of a worker that
//! could go either way have a literal that says which is first, and the memory at each F is a sum over
//! those literals.
//!
//! The solver's numbers are `i32`, so times and sizes are divided by a common unit, rounding down. That
//! and its ignorance of backlogs on a channel only ever admit more orders, so "impossible" is a proof,
//! while an order that it finds has to be timed again.

use pumpkin_conflict_resolvers::resolvers::ResolutionResolver;
use pumpkin_constraints::less_than_or_equals;
use pumpkin_core::Solver;
use pumpkin_core::branching::branchers::autonomous_search::AutonomousSearch;
use pumpkin_core::branching::branchers::independent_variable_value_brancher::IndependentVariableValueBrancher;
use pumpkin_core::branching::value_selection::InDomainMin;
use pumpkin_core::branching::variable_selection::Smallest;
use pumpkin_core::proof::ConstraintTag;
use pumpkin_core::results::{ProblemSolution, SatisfactionResult};
use pumpkin_core::termination::TerminationCondition;
use pumpkin_core::variables::{DomainId, Literal, TransformableVariable};

use super::bound::{Windows, gcd};
use super::model::{F, I, Model, Order, Time, W};
use super::sweep::Sweeper;

/// The most ops that are worth handing to the solver.
pub(super) const OP_LIMIT: usize = 400;

pub(super) enum Answer {
    Impossible,
    /// An order, and its length, which rounding may have put past the target.
    Found(Order, Time),
    Unknown,
}

/// Looks for an order no longer than `target`. `stop` is asked before each of the solver's steps.
pub(super) fn solve(model: &Model, windows: &Windows, target: Time, stop: impl FnMut() -> bool) -> Answer {
    let Some(mut problem) = Problem::new(model, windows, target) else { return Answer::Impossible };
    problem.add_inputs();
    for worker in 0..model.workers() {
        problem.add_worker(worker);
    }
    let Problem { mut solver, starts, .. } = problem;
    let earliest_first = IndependentVariableValueBrancher::new(Smallest::new(&starts), InDomainMin);
    let (mut brancher, mut resolver) = (AutonomousSearch::new(earliest_first), ResolutionResolver::default());
    match solver.satisfy(&mut brancher, &mut Stop(stop), &mut resolver) {
        SatisfactionResult::Unsatisfiable(..) => Answer::Impossible,
        SatisfactionResult::Unknown(..) => Answer::Unknown,
        SatisfactionResult::Satisfiable(found) => {
            let solution = found.solution();
            let order = order_by_start(model, |op| solution.get_integer_value(starts[op]));
            let length = model.fits(&order).then(|| Sweeper::new(model).load(&order)).flatten();
            length.map_or(Answer::Unknown, |length| Answer::Found(order, length))
        }
    }
}

/// Ops that start together go in an order that has each after its inputs.
fn order_by_start(model: &Model, start: impl Fn(usize) -> i32) -> Order {
    let mut order = vec![Vec::new(); model.workers()];
    for microbatch in 0..model.microbatches {
        for queue in model.queue_sequence() {
            order[model.forward.queues[queue].worker].push(model.op(queue, microbatch) as u32);
        }
    }
    order.iter_mut().for_each(|row| row.sort_by_key(|&op| start(op as usize)));
    order
}

struct Stop<S>(S);

impl<S: FnMut() -> bool> TerminationCondition for Stop<S> {
    fn should_stop(&mut self) -> bool {
        self.0()
    }
}

/// The unit that divides all `values` if their `largest` sum then fits the solver, else a coarser one.
fn unit(values: impl Iterator<Item = i64>, largest: i64) -> i64 {
    let exact = values.fold(0, |unit, value| gcd(unit, value.abs())).max(1);
    exact * (largest / exact / (1 << 28) + 1)
}

struct Problem<'a> {
    model: &'a Model,
    solver: Solver,
    tag: ConstraintTag,
    time_unit: Time,
    /// Each op's earliest and latest start, in that unit.
    windows: Vec<(i32, i32)>,
    starts: Vec<DomainId>,
}

impl<'a> Problem<'a> {
    /// `None` if some op has no time left to start.
    fn new(model: &'a Model, windows: &Windows, target: Time) -> Option<Self> {
        let view = &model.forward;
        let links = view.queues.iter().filter_map(|queue| Some(queue.output?.time));
        let latest = |op: usize| target - windows.tails[op] - view.ops[op].time;
        let ops = 0..model.op_count();
        if ops.clone().any(|op| windows.heads[op] > latest(op)) {
            return None;
        }
        let horizon = ops.clone().map(|op| target - windows.tails[op]).max()?;
        let time_unit = unit(view.ops.iter().map(|op| op.time).chain(links), horizon);
        let windows: Vec<(i32, i32)> =
            ops.map(|op| ((windows.heads[op] / time_unit) as i32, (latest(op) / time_unit) as i32)).collect();
        let mut solver = Solver::default();
        let starts = windows.iter().map(|&(earliest, latest)| solver.new_bounded_integer(earliest, latest)).collect();
        Some(Self { model, tag: solver.new_constraint_tag(), solver, time_unit, windows, starts })
    }

    fn time(&self, op: usize) -> i32 {
        (self.model.forward.ops[op].time / self.time_unit) as i32
    }

    /// `second` starts at least `delay` after `first` ends: always, or if `condition` holds.
    fn precede(&mut self, first: usize, second: usize, delay: Time, condition: Option<Literal>) {
        let terms = [self.starts[first].scaled(1), self.starts[second].scaled(-1)];
        let gap = self.time(first) + (delay / self.time_unit) as i32;
        let constraint = self.solver.add_constraint(less_than_or_equals(terms, -gap, self.tag));
        match condition {
            Some(literal) => constraint.implied_by(literal),
            None => constraint.post(),
        }
    }

    fn add_inputs(&mut self) {
        let (model, view) = (self.model, &self.model.forward);
        for (index, op) in view.ops.iter().enumerate() {
            if op.microbatch > 0 {
                self.precede(index - 1, index, 0, None);
            }
            for input in view.inputs(op.queue as usize) {
                let link = view.queues[input].output.filter(|link| link.queue == op.queue as usize);
                self.precede(model.op(input, op.microbatch as usize), index, link.map_or(0, |link| link.time), None);
            }
        }
    }

    fn add_worker(&mut self, worker: usize) {
        let model = self.model;
        let queues = model.chunks[worker].iter().flat_map(|stage| [F, I, W].map(|kind| 3 * stage + kind));
        let ops: Vec<usize> = queues.flat_map(|queue| model.op(queue, 0)..model.op(queue + 1, 0)).collect();
        // Whether the op of the row runs before that of the column. An op counts as before itself.
        let mut before = vec![vec![self.solver.get_true_literal(); ops.len()]; ops.len()];
        for (row, column) in (0..ops.len()).flat_map(|row| (row + 1..ops.len()).map(move |column| (row, column))) {
            before[row][column] = self.choose_first(ops[row], ops[column]);
            before[column][row] = !before[row][column];
        }
        // What runs after an op runs after the one before it in its queue.
        for row in (0..ops.len()).filter(|&row| model.forward.ops[ops[row]].microbatch > 0) {
            for (&later, &earlier) in before[row].iter().zip(&before[row - 1]) {
                if self.solver.get_literal_value(later) != Some(false)
                    && self.solver.get_literal_value(earlier) != Some(true)
                {
                    self.solver.add_clause([later.get_false_predicate(), earlier.get_true_predicate()], self.tag);
                }
            }
        }
        self.add_memory(worker, &ops, &before);
    }

    /// Whether `first` runs before `second`, which is an op of the same worker with a higher number.
    fn choose_first(&mut self, first: usize, second: usize) -> Literal {
        let may_precede =
            |a: usize, b: usize| self.windows[a].0 + self.time(a) <= self.windows[b].1 && !self.needs(a, b);
        let literal = match (may_precede(first, second), may_precede(second, first)) {
            (true, true) => self.solver.new_literal(),
            (true, false) => self.solver.get_true_literal(),
            (false, _) => self.solver.get_false_literal(),
        };
        for (a, b, literal) in [(first, second, literal), (second, first, !literal)] {
            let is_certain = self.needs(b, a) || self.windows[a].1 + self.time(a) <= self.windows[b].0;
            if !is_certain && self.solver.get_literal_value(literal) != Some(false) {
                self.precede(a, b, 0, Some(literal));
            }
        }
        literal
    }

    /// Whether a chain of inputs and queues leads from `earlier` to `later`.
    fn needs(&self, later: usize, earlier: usize) -> bool {
        let [later, earlier] = [later, earlier].map(|op| &self.model.forward.ops[op]);
        let [(stage, kind), (earlier_stage, earlier_kind)] =
            [later, earlier].map(|op| (op.queue / 3, op.queue as usize % 3));
        earlier.microbatch <= later.microbatch
            && match earlier_kind {
                F => kind != F || earlier_stage <= stage,
                I => kind != F && earlier_stage >= stage,
                _ => earlier.queue == later.queue,
            }
    }

    fn add_memory(&mut self, worker: usize, ops: &[usize], before: &[Vec<Literal>]) {
        let changes: Vec<i64> = ops.iter().map(|&op| self.model.forward.ops[op].memory).collect();
        let unit = unit(changes.iter().copied(), changes.iter().map(|change| change.abs()).sum());
        let everything: i64 = changes.iter().filter(|change| **change > 0).sum();
        if everything <= self.model.capacity[worker] {
            return;
        }
        for forward in (0..ops.len()).filter(|&op| changes[op] > 0) {
            let mut room = (self.model.capacity[worker] / unit) as i32;
            let mut terms = Vec::new();
            for (row, change) in before.iter().zip(&changes) {
                let change = change.div_euclid(unit) as i32;
                match self.solver.get_literal_value(row[forward]) {
                    Some(true) => room -= change,
                    None if change != 0 => terms.push(row[forward].get_integer_variable().scaled(change)),
                    _ => {}
                }
            }
            // The constant term keeps the sum from being empty.
            terms.push(self.solver.get_true_literal().get_integer_variable());
            self.solver.add_constraint(less_than_or_equals(terms, room + 1, self.tag)).post();
        }
    }
}
