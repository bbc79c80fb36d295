//! The default rules: from what was given and what was measured to every cost of one stage.

use debubble_model::{MeasuredTime, Measurement};
use debubble_sim::{Bytes, Memory, Nanos};

use super::StageCosts;

/// A float32 copy of each bf16 weight, and Adam's two moments.
const OPTIMIZER_PER_WEIGHT: u64 = 6;

/// The costs that options and tables can give, in the order of [`Cost::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    Forward,
    Backward,
    Input,
    Weight,
    Pair,
    Update,
    Activation,
    Kept,
    Weights,
    Gradients,
    Optimizer,
}

impl Cost {
    pub(super) const ALL: [Self; 11] = {
        use Cost::*;
        [Forward, Backward, Input, Weight, Pair, Update, Activation, Kept, Weights, Gradients, Optimizer]
    };

    /// The name of its option.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Input => "backward-input",
            Self::Weight => "backward-weight",
            Self::Pair => "forward-backward",
            Self::Update => "update",
            Self::Activation => "activation",
            Self::Kept => "kept-for-weight",
            Self::Weights => "weights",
            Self::Gradients => "gradients",
            Self::Optimizer => "optimizer-state",
        }
    }

    pub(super) fn is_memory(self) -> bool {
        self as usize >= Self::Activation as usize
    }

    /// An amount of it, with its unit.
    pub(super) fn format(self, amount: u64) -> String {
        if self.is_memory() { Bytes(amount).to_string() } else { Nanos(amount).to_string() }
    }

    /// Whether it grows with the tokens of a microbatch.
    pub(super) fn follows_tokens(self) -> bool {
        !matches!(self, Self::Update | Self::Weights | Self::Gradients | Self::Optimizer)
    }

    pub(super) fn measured(self, costs: &Measurement) -> Option<u64> {
        let mean = |timing: Option<MeasuredTime>| timing.map(|timing| timing.mean.0);
        match self {
            Self::Forward => mean(costs.forward),
            Self::Backward => mean(costs.backward),
            Self::Input => mean(costs.backward_input),
            Self::Weight => mean(costs.backward_weight),
            Self::Update => mean(costs.update),
            Self::Activation => costs.activation.map(|bytes| bytes.0),
            Self::Kept => costs.kept_for_weight.map(|bytes| bytes.0),
            _ => None,
        }
    }
}

/// What a value rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Given,
    LayerTable,
    StageTable,
    Shape,
    /// The sum of I and W, or what one of them leaves of B.
    Arithmetic(&'static str),
    Default(&'static str),
}

/// Nanoseconds or bytes, and what they rest on.
pub(super) type Value = (u64, Source);

/// The costs of one stage, as far as they are known.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PartialCosts([Option<Value>; Cost::ALL.len()]);

impl PartialCosts {
    pub(super) fn from_fn(value: impl FnMut(Cost) -> Option<Value>) -> Self {
        Self(Cost::ALL.map(value))
    }

    pub(super) fn get(&self, cost: Cost) -> Option<Value> {
        self.0[cost as usize]
    }

    pub(super) fn amount(&self, cost: Cost) -> u64 {
        self.get(cost).map_or(0, |(amount, _)| amount)
    }

    /// Lays options over a table. What the table says only in relation to a cost that was given goes.
    pub(super) fn over(self, table: Self) -> Self {
        let is_given = |cost| self.get(cost).is_some();
        let is_known = |cost| is_given(cost) || table.get(cost).is_some();
        let has_new_half = is_given(Cost::Input) || is_given(Cost::Weight);
        let is_stale = |cost| match cost {
            Cost::Backward => has_new_half && is_known(Cost::Input) && is_known(Cost::Weight),
            Cost::Input | Cost::Weight => is_given(Cost::Backward),
            Cost::Kept => is_given(Cost::Activation),
            _ => false,
        };
        Self::from_fn(|cost| self.get(cost).or(table.get(cost).filter(|_| !is_stale(cost))))
    }

    /// The first cost that is larger than the one which it is a part of.
    pub(super) fn contradiction(&self) -> Option<(Cost, Cost)> {
        let is_given = |cost| matches!(self.get(cost), Some((_, Source::Given)));
        let is_split = self.get(Cost::Input).is_some() && self.get(Cost::Weight).is_some();
        let needs_rest = self.get(Cost::Backward).is_some() && !is_split;
        [
            (Cost::Input, Cost::Backward, needs_rest),
            (Cost::Weight, Cost::Backward, needs_rest),
            (Cost::Kept, Cost::Activation, true),
        ]
        .into_iter()
        .find(|(part, whole, matters)| *matters && is_given(*part) && self.amount(*part) > self.amount(*whole))
        .map(|(part, whole, _)| (part, whole))
    }

    /// Fills in what is missing. Only a pair may stay unknown.
    pub(super) fn completed(mut self, default_forward: u64) -> Self {
        use Source::{Arithmetic, Default};
        let forward = self.fill(Cost::Forward, default_forward, Default("1 ms"));
        if let Some((whole, _)) = self.get(Cost::Backward) {
            if self.get(Cost::Input).is_none() && self.get(Cost::Weight).is_none() {
                self.fill(Cost::Weight, whole / 2, Default("half of B"));
                self.fill(Cost::Input, whole - whole / 2, Default("half of B"));
            }
            self.fill(Cost::Input, whole.saturating_sub(self.amount(Cost::Weight)), Arithmetic("B - W"));
            self.fill(Cost::Weight, whole.saturating_sub(self.amount(Cost::Input)), Arithmetic("B - I"));
        }
        let [input, weight] = [Cost::Input, Cost::Weight].map(|half| self.fill(half, forward, Default("as F")));
        self.fill(Cost::Backward, input.saturating_add(weight), Arithmetic("I + W"));
        self.fill(Cost::Update, 0, Default("0"));
        let activation = self.fill(Cost::Activation, 0, Default("0"));
        self.fill(Cost::Kept, activation, Default("all of the activation"));
        let weights = self.fill(Cost::Weights, 0, Default("0"));
        self.fill(Cost::Gradients, weights, Default("as the weights"));
        self.fill(Cost::Optimizer, weights.saturating_mul(OPTIMIZER_PER_WEIGHT), Default("Adam in float32"));
        self
    }

    fn fill(&mut self, cost: Cost, amount: u64, source: Source) -> u64 {
        self.0[cost as usize].get_or_insert((amount, source)).0
    }

    /// Adds to a cost that is there, and keeps its source.
    pub(super) fn add(&mut self, cost: Cost, more: u64) {
        if let Some((amount, _)) = &mut self.0[cost as usize] {
            *amount = amount.saturating_add(more);
        }
    }

    /// Puts another completed piece of the model on the same stage.
    pub(super) fn append(&mut self, other: &Self) {
        for cost in Cost::ALL {
            self.add(cost, other.amount(cost));
        }
        if other.get(Cost::Pair).is_none() {
            self.add(Cost::Pair, other.amount(Cost::Forward).saturating_add(other.amount(Cost::Backward)));
        }
    }

    pub(super) fn to_costs(self, layers: u32) -> StageCosts {
        let time = |cost| Nanos(self.amount(cost));
        let size = |cost| Bytes(self.amount(cost));
        StageCosts {
            forward: time(Cost::Forward),
            backward: time(Cost::Backward),
            backward_input: time(Cost::Input),
            backward_weight: time(Cost::Weight),
            pair: self.get(Cost::Pair).map(|(amount, _)| Nanos(amount)),
            update: time(Cost::Update),
            activation: size(Cost::Activation),
            kept_for_weight: size(Cost::Kept).min(size(Cost::Activation)),
            recomputed: Bytes(0),
            resident: Memory {
                weights: size(Cost::Weights),
                gradients: size(Cost::Gradients),
                optimizer: size(Cost::Optimizer),
                ..Memory::default()
            },
            layers,
        }
    }
}
