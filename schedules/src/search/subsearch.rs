//! The parts into which a search is divided.

use super::attempt::{Best, Start};
use super::bound::{Windows, bound};
use super::convert::{self, StageOrder};
use super::greedy::Rule;
use super::model::{I, Model, Order, Time, W};
use super::sweep::Sweeper;
use super::{SearchJob, solver};
use crate::costs::Costs;
use crate::pipeline::Pipeline;

/// One set of costs with one [`StageOrder`]. It has its own lower bound.
pub(super) struct Partition {
    /// An index into the costs offered.
    pub costs: usize,
    pub stage_order: StageOrder,
    pub bound: Time,
    /// What the solver needs, if the partition is small enough for it.
    pub small: Option<(Model, Windows)>,
}

impl Partition {
    /// `None` if not even one microbatch fits.
    pub fn new(search: &SearchJob<'_>, index: usize, costs: &Costs, stage_order: StageOrder) -> Option<Self> {
        let relaxed = Some(search.relaxed(costs, stage_order)).filter(Model::is_feasible)?;
        let bound = bound(&relaxed);
        let small = (relaxed.op_count() <= solver::OP_LIMIT).then_some((relaxed, bound.windows));
        Some(Self { costs: index, stage_order, bound: bound.length, small })
    }
}

/// A partition with a choice of which backwards are whole, and the best that has been found on it.
pub(super) struct Subsearch {
    /// An index into the partitions.
    pub partition: usize,
    pub model: Model,
    /// By the model's own times.
    pub own: Best,
    /// By the engine's, where the two differ.
    pub simulated: Best,
    /// Built-in orders that no attempt has begun from yet, the best last.
    unused: Vec<(Order, Time)>,
    /// The same for the usual rules.
    unused_rules: Vec<Rule>,
    attempts: usize,
}

impl Subsearch {
    /// A split backward can do all that a whole one does, unless it takes more time or memory. Then
    /// whole ones are tried as well: throughout, and until the pipeline drains.
    pub fn all(search: &SearchJob<'_>, index: usize, partition: &Partition, costs: &Costs) -> Vec<Self> {
        let inputs = search.model_inputs(costs, partition.stage_order);
        let (microbatches, workers) = (inputs.microbatches, inputs.capacity.len());
        let mut wholes = vec![if search.whole_backward { microbatches } else { 0 }];
        if inputs
            .stages
            .iter()
            .any(|stage| stage.whole < stage.times[I] + stage.times[W] || stage.kept > stage.activation)
        {
            wholes.extend([2 * workers, workers, 0].map(|split| microbatches.saturating_sub(split)));
            wholes.dedup();
        }
        let models = wholes.into_iter().map(|whole| Model::new(inputs.clone(), whole)).filter(Model::is_feasible);
        let subsearch = |model| Self {
            partition: index,
            unused_rules: Rule::usual(&model),
            model,
            own: Best::default(),
            simulated: Best::default(),
            unused: Vec::new(),
            attempts: 0,
        };
        models.map(subsearch).collect()
    }

    /// Offers an order from elsewhere, and gives its length if it fits.
    pub fn adopt(&mut self, order: &Order) -> Option<Time> {
        let length = self.model.fits(order).then(|| Sweeper::new(&self.model).load(order))??;
        self.own.offer(order, length);
        Some(length)
    }

    /// Takes a built-in with these stages as a start.
    pub fn add_built_in(&mut self, pipeline: &Pipeline) {
        let order = convert::order(&self.model, pipeline);
        if let Some(length) = self.adopt(&order) {
            self.unused.insert(self.unused.partition_point(|(_, other)| *other > length), (order, length));
        }
    }

    pub fn is_untried(&self) -> bool {
        self.attempts == 0
    }

    /// Where the next attempt begins, and whether the engine times its orders. They take turns.
    pub fn next_start(&mut self, is_ideal: bool) -> (Start, bool) {
        let (turn, uses_engine) =
            if is_ideal { (self.attempts, false) } else { (self.attempts / 3, !self.attempts.is_multiple_of(3)) };
        // Two in a row that use the engine are of different kinds.
        let turn = turn + usize::from(uses_engine && self.attempts % 3 == 2);
        self.attempts += 1;
        let found = if uses_engine { &self.simulated } else { &self.own };
        let best_order = || found.order.as_ref().map(|(order, _)| Start::Order(order.clone()));
        let best_rule = || found.rule.map(|(rule, _)| Start::Rule(Some(rule)));
        let start = match turn % 7 {
            1 | 5 => best_order(),
            2 | 6 => best_rule(),
            3 => self.unused.pop().map(|(order, _)| Start::Order(order)).or_else(best_rule),
            _ => None,
        };
        (start.unwrap_or_else(|| Start::Rule(self.unused_rules.pop())), uses_engine)
    }
}
