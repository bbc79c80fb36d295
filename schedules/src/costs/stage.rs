//! The time and the memory of one stage.
//!
//! A stage is its layers with their tensor-parallel collectives, and, where the model is known,
//! the embedding on the first stage and the head on the last. Times from a table of stages already
//! hold all of those.

use debubble_model::{Estimator, Measurement, ModelPart, ModelShape};
use debubble_sim::internal::{LinkOp, Traffic, limits};
use debubble_sim::{Collective, Nanos};

use super::error::CostError;
use super::layer::Layer;
use super::model::StageTable;
use super::rules::{Cost, PartialCosts, Source};
use super::shares::weigh;
use super::split::{Slice, SliceCosts};

const DEFAULT_FORWARD: Nanos = Nanos::from_millis(1);

/// Weights are bf16, and their gradients are summed in float32.
const WEIGHT_BYTES: u64 = 2;
const GRADIENT_BYTES: u64 = 4;

/// A layer has one all-reduce after attention and one after the feed-forward block, and as many in I.
const ALL_REDUCES_PER_PASS: f64 = 2.0;

/// How much of the model a stage holds.
#[derive(Clone, Copy)]
struct Extent<'a> {
    own: &'a [(usize, f64)],
    traced: &'a [(usize, f64)],
}

impl Extent<'_> {
    fn units(self) -> f64 {
        weigh(self.own, |_| 1)
    }
}

impl<'m> SliceCosts<'m> {
    /// Whether an option, a table or the model gives the size of the activations.
    pub fn knows_activations(&self) -> bool {
        self.known(self.extent(0), self.whole(), None).get(Cost::Activation).is_some()
    }

    fn extent(&self, stage: usize) -> Extent<'_> {
        Extent { own: self.own.of(stage), traced: self.traced.of(stage) }
    }

    pub(super) fn check(&self, stage: usize) -> Result<(), CostError> {
        let known = self.known(self.extent(stage), self.whole(), None);
        if let Some(cost) = Cost::ALL.into_iter().find(|cost| cost.is_memory() && known.amount(*cost) > limits::BYTES) {
            return Err(CostError(format!(
                "on stage {stage}, --{} comes to more than the limit of 1 PiB",
                cost.name()
            )));
        }
        let Some((part, whole)) = known.contradiction() else { return Ok(()) };
        let show = |cost: Cost| format!("--{} is {}", cost.name(), cost.format(known.amount(cost)));
        Err(CostError(format!(
            "on stage {stage}, {} and {}, but the first is a part of the second",
            show(part),
            show(whole)
        )))
    }

    /// Everything that a stage holds.
    pub(super) fn whole_stage(&self, stage: usize, slice: Slice, microbatch: Option<usize>) -> PartialCosts {
        let mut costs = self.layer_costs(self.extent(stage), slice, microbatch);
        self.for_each_end(stage, slice, microbatch, |_, end| costs.append(&end));
        costs
    }

    /// A stage's layers. The embedding goes with the first, and the heads with the last.
    pub(super) fn layers_with_ends(&self, stage: usize) -> Vec<Layer> {
        let all = self.layer_costs(self.extent(stage), self.whole(), None);
        let mut layers = Layer::equal_parts(&all.to_costs(self.layers(stage as u32)));
        self.for_each_end(stage, self.whole(), None, |part, end| {
            let index = if part == ModelPart::Embedding { 0 } else { layers.len() - 1 };
            layers[index].add(&end.to_costs(1));
        });
        layers
    }

    /// Visits what a stage holds besides its layers.
    fn for_each_end(
        &self,
        stage: usize,
        slice: Slice,
        microbatch: Option<usize>,
        mut visit: impl FnMut(ModelPart, PartialCosts),
    ) {
        let Some(shape) = &self.model.options.model else { return };
        if stage == 0 {
            visit(ModelPart::Embedding, self.end(shape, ModelPart::Embedding, slice));
        }
        if stage + 1 == self.stages {
            let head = self.end(shape, ModelPart::Head, slice);
            let holds_embedding = stage == 0 || !self.is_pipeline;
            visit(ModelPart::Head, if shape.tied_embeddings && holds_embedding { without_weights(head) } else { head });
        }
        for _ in 0..self.layout.as_ref().map_or(0, |layout| layout.multi_token_heads()[stage]) {
            visit(
                ModelPart::Head,
                self.layer_costs(Extent { own: &self.last_layer(), traced: &[] }, slice, microbatch),
            );
            visit(ModelPart::Head, without_weights(self.end(shape, ModelPart::Head, slice)));
        }
    }

    fn last_layer(&self) -> [(usize, f64); 1] {
        [(self.own_stages - 1, 1.0)]
    }

    fn layer_costs(&self, extent: Extent<'_>, slice: Slice, microbatch: Option<usize>) -> PartialCosts {
        let mut costs = self.completed(extent, slice, microbatch);
        let in_each_pass =
            (self.all_reduce_time(slice).0 as f64 * ALL_REDUCES_PER_PASS * extent.units()).round() as u64;
        for cost in [Cost::Forward, Cost::Backward, Cost::Input, Cost::Pair, Cost::Pair] {
            costs.add(cost, in_each_pass);
        }
        costs
    }

    fn completed(&self, extent: Extent<'_>, slice: Slice, microbatch: Option<usize>) -> PartialCosts {
        let default_forward = DEFAULT_FORWARD.0 as f64 * extent.units() * self.fraction(slice);
        self.known(extent, slice, microbatch).completed(default_forward.round() as u64)
    }

    /// What the options, the tables and the model's shape say of some layers.
    fn known(&self, extent: Extent<'_>, slice: Slice, microbatch: Option<usize>) -> PartialCosts {
        let model = self.model;
        let fraction = self.fraction(slice);
        let scaled =
            |cost: Cost, amount: f64| (if cost.follows_tokens() { amount * fraction } else { amount }).round() as u64;
        let given = PartialCosts::from_fn(|cost| {
            let list = &model.given[cost as usize];
            let last = list.len().checked_sub(1)?;
            let gpus = if cost.is_memory() { model.cluster.tensor_parallel } else { 1 };
            Some((scaled(cost, weigh(extent.own, |stage| list[stage.min(last)]) / f64::from(gpus)), Source::Given))
        });
        let layer = self.part(ModelPart::Layer, slice);
        given.over(PartialCosts::from_fn(|cost| {
            let traced = model.stage_table.as_ref().and_then(|table| table.amount(cost, extent.traced, microbatch));
            let of_layers =
                layer.get(cost).map(|(amount, source)| ((amount as f64 * extent.units()).round() as u64, source));
            traced.map(|amount| (scaled(cost, amount), Source::StageTable)).or(of_layers)
        }))
    }

    /// What the layer table and the model's shape say of one part.
    fn part(&self, part: ModelPart, slice: Slice) -> PartialCosts {
        let model = self.model;
        let gpus = model.cluster.tensor_parallel;
        let context = if part == ModelPart::Layer { slice.context } else { 0 };
        let measured = self.estimator(part).map(|estimator| estimator.at(slice.batch, slice.tokens, context));
        PartialCosts::from_fn(|cost| {
            let usable = measured.as_ref().filter(|_| cost.is_memory() || model.stage_table.is_none());
            let from_shape = model.options.model.as_ref().and_then(|shape| match cost {
                Cost::Activation => Some(shape.activation_bytes(part, slice.size(), gpus).0),
                Cost::Weights => Some(shape.parameters(part) * WEIGHT_BYTES / u64::from(gpus)),
                Cost::Gradients => Some(shape.parameters(part) * GRADIENT_BYTES / u64::from(gpus)),
                _ => None,
            });
            let from_table = usable.and_then(|costs| cost.measured(costs)).map(|amount| (amount, Source::LayerTable));
            from_table.or(from_shape.map(|amount| (amount, Source::Shape)))
        })
    }

    pub(super) fn estimator(&self, part: ModelPart) -> Option<&'m Estimator> {
        let table = self.model.layer_table.as_ref()?;
        match part {
            ModelPart::Embedding => table.embedding.as_ref(),
            ModelPart::Head => table.head.as_ref(),
            _ => Some(&table.layer),
        }
    }

    /// The embedding or the head. What was not measured follows a layer, by their parameters; the
    /// embedding only looks rows up, so it has no passes to speak of.
    fn end(&self, shape: &ModelShape, part: ModelPart, slice: Slice) -> PartialCosts {
        let own = self.part(part, slice);
        let one_layer = Extent { own: &self.last_layer(), traced: &[] };
        let layer = self.completed(one_layer, Slice { context: 0, ..slice }, None);
        let ratio = shape.parameters(part) as f64 / shape.parameters(ModelPart::Layer) as f64;
        let is_timed = own.get(Cost::Forward).is_some() || self.model.stage_table.is_some();
        let follows_layer = |cost| match cost {
            Cost::Weights | Cost::Gradients | Cost::Optimizer => true,
            Cost::Update => !is_timed || !self.model.options.update.is_empty(),
            Cost::Forward | Cost::Backward | Cost::Input | Cost::Weight => !is_timed && part == ModelPart::Head,
            _ => false,
        };
        let like_layer = |cost| ((layer.amount(cost) as f64 * ratio).round() as u64, Source::Shape);
        let mut costs =
            PartialCosts::from_fn(|cost| if follows_layer(cost) { Some(like_layer(cost)) } else { own.get(cost) })
                .completed(0);
        let passes = if part == ModelPart::Head { &[Cost::Backward, Cost::Input][..] } else { &[Cost::Forward] };
        passes.iter().for_each(|pass| costs.add(*pass, self.all_reduce_time(slice).0));
        costs
    }

    /// One of a layer's tensor-parallel all-reduces, if it has any that are not yet in its time.
    pub(super) fn all_reduce(&self, slice: Slice) -> Option<Traffic> {
        let cluster = &self.model.cluster;
        let gpus = cluster.tensor_parallel;
        let counts_layers = self.layout.is_some() || self.model.layer_table.is_some();
        let nodes = cluster.gpus_per_node.map_or(1, |size| gpus.div_ceil(size));
        let bytes =
            self.whole_message(slice).filter(|_| gpus > 1 && counts_layers && self.model.stage_table.is_none())?;
        Some(Traffic::new(LinkOp::Collective(Collective::AllReduce), bytes, gpus, nodes))
    }

    fn all_reduce_time(&self, slice: Slice) -> Nanos {
        self.all_reduce(slice).map_or(Nanos::ZERO, |traffic| self.model.cluster.time(traffic))
    }
}

/// A part whose weights another part of the model already holds.
fn without_weights(costs: PartialCosts) -> PartialCosts {
    PartialCosts::from_fn(|cost| costs.get(cost).filter(|_| cost.follows_tokens()))
}

impl StageTable {
    /// A cost over some of its stages, if any of them measured it. The others follow the default rules.
    fn amount(&self, cost: Cost, shares: &[(usize, f64)], microbatch: Option<usize>) -> Option<f64> {
        let of_stage = |stage: usize| {
            let stage = &self.stages[stage];
            let own: Option<&Measurement> = microbatch.and_then(|index| stage.microbatches.get(index));
            let measured = |cost: Cost| own.and_then(|own| cost.measured(own)).or(cost.measured(&stage.costs));
            PartialCosts::from_fn(|cost| measured(cost).map(|amount| (amount, Source::StageTable)))
        };
        let is_measured = |stage: usize| of_stage(stage).get(cost).is_some();
        let is_any_measured =
            shares.iter().any(|(stage, _)| is_measured(*stage)) || shares.is_empty() && is_measured(0);
        is_any_measured.then(|| weigh(shares, |stage| of_stage(stage).completed(0).amount(cost)))
    }
}
