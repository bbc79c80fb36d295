//! The costs of each stage of one split, for a whole microbatch or a slice of one.
//!
//! A stage is its layers with their tensor-parallel collectives, and, where the model is known,
//! the embedding on the first stage and the head on the last. Times from a table of stages already
//! hold all of those.

use debubble_sim::{Bytes, Collective, LinkOp, Measurement, ModelPart, ModelShape, Nanos, Traffic, WorkerId};

use super::model::{CostError, CostModel, ResolvedCosts, StageTable};
use super::rules::{Basis, Cost, Sheet};
use super::shares::{Shares, weigh};
use super::{Costs, Layout, StageCosts, leaves_node};

const DEFAULT_FORWARD: Nanos = Nanos::from_millis(1);

/// Weights are bf16, and their gradients are summed in float32.
const WEIGHT_BYTES: u64 = 2;
const GRADIENT_BYTES: u64 = 4;

/// A layer has one all-reduce after attention and one after the feed-forward block, and as many in I.
const ALL_REDUCES_PER_PASS: f64 = 2.0;

/// The most stages times microbatches that get times of their own.
const OWN_TIMES_LIMIT: usize = 1 << 22;

/// A part of a microbatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    /// Sequences.
    pub batch: u32,
    /// Tokens of each.
    pub tokens: u32,
    /// The tokens before those.
    pub context: u32,
}

impl Slice {
    fn size(self) -> u64 {
        u64::from(self.batch) * u64::from(self.tokens)
    }
}

/// The costs of any slice on each stage. What no table says of a slice is its share of the tokens.
#[derive(Clone, Debug)]
pub struct SliceCosts<'m> {
    pub(super) model: &'m CostModel,
    pub(super) stages: usize,
    pub(super) layout: Option<Layout>,
    /// Whether the stages are those of a pipeline, and not layers that one worker runs in turn.
    pub(super) is_pipeline: bool,
    own_stages: usize,
    /// In the units that options are given in: layers, or else the stages of the user's own shape.
    own: Shares,
    /// In the stages of a stage table.
    traced: Shares,
}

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
    pub(super) fn new(
        model: &'m CostModel,
        own_stages: u32,
        stages: u32,
        layout: Option<Layout>,
    ) -> Result<Self, CostError> {
        for (cost, list) in Cost::ALL.iter().zip(&model.given) {
            if list.len() > 1 && list.len() != own_stages as usize {
                let (option, count) = (cost.name(), list.len());
                return Err(CostError(format!(
                    "--{option} has {count} values; give one, or one for each of the {own_stages} stages"
                )));
            }
        }
        let traced_stages = model.stage_table.as_ref().map_or(0, |table| table.stages.len() as u32);
        let own = match &layout {
            Some(layout) => {
                let given = model.options.layout.as_ref().filter(|given| given.layers().len() == own_stages as usize);
                let old = given.cloned().unwrap_or_else(|| Layout::even(layout.total(), own_stages));
                Shares::new(old.layers(), layout.layers(), |_| 1)
            }
            None => Shares::of_equal_stages(own_stages, stages),
        };
        let traced = match &layout {
            _ if traced_stages == 0 => Shares::default(),
            Some(layout) if layout.total() >= traced_stages => {
                let old = Layout::even(layout.total(), traced_stages);
                Shares::new(old.layers(), layout.layers(), |stage| old.layers()[stage])
            }
            _ => Shares::of_equal_stages(traced_stages, stages),
        };
        let costs = Self {
            model,
            stages: stages as usize,
            layout,
            is_pipeline: true,
            own_stages: own_stages as usize,
            own,
            traced,
        };
        (0..costs.stages).try_for_each(|stage| costs.check(stage))?;
        Ok(costs)
    }

    /// Sequences in a microbatch.
    pub fn batch(&self) -> u32 {
        self.model.microbatch_size()
    }

    /// Tokens in a sequence.
    pub fn tokens(&self) -> u32 {
        self.model.tokens().unwrap_or(1)
    }

    /// The largest count that divides every measured length, or 1 with no table.
    pub fn token_step(&self) -> u32 {
        fn divisor(a: u32, b: u32) -> u32 {
            if b == 0 { a } else { divisor(b, a % b) }
        }
        self.model.layer_table.as_ref().map_or(1, |table| table.layer.measured_tokens().fold(0, divisor))
    }

    /// The layers of a stage, or 1 where that is not known.
    pub fn layers(&self, stage: u32) -> u32 {
        self.layout.as_ref().map_or(1, |layout| layout.layers()[stage as usize])
    }

    /// The costs of a slice on a stage.
    pub fn stage(&self, stage: u32, slice: Slice) -> StageCosts {
        self.sheet(stage as usize, slice, None).to_costs(self.layers(stage))
    }

    /// The size of a slice's message from each tensor-parallel GPU.
    pub fn message_bytes(&self, slice: Slice) -> Bytes {
        match (self.whole_message(slice), &self.model.stage_table) {
            (Some(whole), _) => whole / u64::from(self.model.cluster.tensor_parallel),
            (None, Some(table)) => {
                let largest = table.stages.iter().filter_map(|stage| stage.message).max().unwrap_or_default();
                Bytes(self.share(largest.0, slice))
            }
            (None, None) => Bytes(0),
        }
    }

    /// How long a slice's message takes between two workers.
    pub fn transfer_time(&self, slice: Slice, from: WorkerId, to: WorkerId) -> Nanos {
        self.message_time(slice, 1 + u32::from(leaves_node(&self.model.cluster, from, to)))
    }

    pub(super) fn resolve(&self) -> Result<ResolvedCosts, CostError> {
        let whole = self.whole();
        let stages = |microbatch| {
            let costs = |stage| self.sheet(stage, whole, microbatch).to_costs(self.layers(stage as u32));
            (0..self.stages).map(costs).collect::<Vec<_>>()
        };
        let traced = self.model.stage_table.iter().flat_map(|table| &table.stages);
        let microbatches = traced.map(|stage| stage.microbatches.len()).max().unwrap_or(0);
        if microbatches.saturating_mul(self.stages) > OWN_TIMES_LIMIT {
            return Err(CostError(format!(
                "stages times measured microbatches are over the limit of {OWN_TIMES_LIMIT}"
            )));
        }
        let measured = self.traced_transfers().filter(|times| times.len() + 1 == self.stages);
        let costs = Costs {
            stages: stages(None),
            transfer: self.message_time(whole, 1),
            message: self.message_bytes(whole),
            transfer_between_nodes: self.model.cluster.gpus_per_node.map(|_| self.message_time(whole, 2)),
            transfer_by_boundary: measured.unwrap_or_default(),
            by_microbatch: (0..microbatches).map(|microbatch| stages(Some(microbatch))).collect(),
            cluster: self.model.cluster.clone(),
        };
        let (notes, warnings) = self.describe(&[whole]);
        Ok(ResolvedCosts { costs, notes, warnings, knows_activations: self.knows_activations() })
    }

    /// Whether an option, a table or the model gives the size of the activations.
    pub fn knows_activations(&self) -> bool {
        self.known(self.extent(0), self.whole(), None).get(Cost::Activation).is_some()
    }

    pub(super) fn whole(&self) -> Slice {
        Slice { batch: self.batch(), tokens: self.tokens(), context: 0 }
    }

    fn share(&self, whole: u64, slice: Slice) -> u64 {
        (whole as f64 * self.fraction(slice)).round() as u64
    }

    fn fraction(&self, slice: Slice) -> f64 {
        slice.size() as f64 / self.whole().size() as f64
    }

    fn extent(&self, stage: usize) -> Extent<'_> {
        Extent { own: self.own.of(stage), traced: self.traced.of(stage) }
    }

    fn check(&self, stage: usize) -> Result<(), CostError> {
        let known = self.known(self.extent(stage), self.whole(), None);
        let Some((part, whole)) = known.contradiction() else { return Ok(()) };
        let show = |cost: Cost| format!("--{} is {}", cost.name(), super::notes::amount(cost, known.amount(cost)));
        Err(CostError(format!(
            "on stage {stage}, {} and {}, but the first is a part of the second",
            show(part),
            show(whole)
        )))
    }

    /// Everything that a stage holds.
    pub(super) fn sheet(&self, stage: usize, slice: Slice, microbatch: Option<usize>) -> Sheet {
        let mut sheet = self.layer_sheet(self.extent(stage), slice, microbatch);
        let Some(shape) = &self.model.options.model else { return sheet };
        let is_last = stage + 1 == self.stages;
        if stage == 0 {
            sheet.append(&self.end(shape, ModelPart::Embedding, slice));
        }
        if is_last {
            let head = self.end(shape, ModelPart::Head, slice);
            sheet.append(&if shape.tied_embeddings && stage == 0 { without_weights(head) } else { head });
        }
        for _ in 0..self.layout.as_ref().map_or(0, |layout| layout.multi_token_heads()[stage]) {
            sheet.append(&self.layer_sheet(Extent { own: &self.last_layer(), traced: &[] }, slice, microbatch));
            sheet.append(&without_weights(self.end(shape, ModelPart::Head, slice)));
        }
        sheet
    }

    fn last_layer(&self) -> [(usize, f64); 1] {
        [(self.own_stages - 1, 1.0)]
    }

    fn layer_sheet(&self, extent: Extent<'_>, slice: Slice, microbatch: Option<usize>) -> Sheet {
        let mut sheet = self.completed(extent, slice, microbatch);
        let in_each_pass =
            (self.all_reduce_time(slice).0 as f64 * ALL_REDUCES_PER_PASS * extent.units()).round() as u64;
        for cost in [Cost::Forward, Cost::Backward, Cost::Input, Cost::Pair, Cost::Pair] {
            sheet.add(cost, in_each_pass);
        }
        sheet
    }

    fn completed(&self, extent: Extent<'_>, slice: Slice, microbatch: Option<usize>) -> Sheet {
        let default_forward = DEFAULT_FORWARD.0 as f64 * extent.units() * self.fraction(slice);
        self.known(extent, slice, microbatch).completed(default_forward.round() as u64)
    }

    /// What the options, the tables and the model's shape say of some layers.
    fn known(&self, extent: Extent<'_>, slice: Slice, microbatch: Option<usize>) -> Sheet {
        let model = self.model;
        let fraction = self.fraction(slice);
        let scaled =
            |cost: Cost, amount: f64| (if cost.follows_tokens() { amount * fraction } else { amount }).round() as u64;
        let given = Sheet::from_fn(|cost| {
            let list = &model.given[cost as usize];
            let last = list.len().checked_sub(1)?;
            let gpus = if cost.is_memory() { model.cluster.tensor_parallel } else { 1 };
            Some((scaled(cost, weigh(extent.own, |stage| list[stage.min(last)]) / f64::from(gpus)), Basis::Given))
        });
        let layer = self.part(ModelPart::Layer, slice);
        given.over(Sheet::from_fn(|cost| {
            let traced = model.stage_table.as_ref().and_then(|table| table.amount(cost, extent.traced, microbatch));
            let of_layers =
                layer.get(cost).map(|(amount, basis)| ((amount as f64 * extent.units()).round() as u64, basis));
            traced.map(|amount| (scaled(cost, amount), Basis::StageTable)).or(of_layers)
        }))
    }

    /// What the layer table and the model's shape say of one part.
    fn part(&self, part: ModelPart, slice: Slice) -> Sheet {
        let model = self.model;
        let gpus = model.cluster.tensor_parallel;
        let context = if part == ModelPart::Layer { slice.context } else { 0 };
        let measured = self.estimator(part).map(|estimator| estimator.at(slice.batch, slice.tokens, context));
        Sheet::from_fn(|cost| {
            let usable = measured.as_ref().filter(|_| cost.is_memory() || model.stage_table.is_none());
            let from_shape = model.options.model.as_ref().and_then(|shape| match cost {
                Cost::Activation => Some(shape.activation_bytes(part, slice.size(), gpus).0),
                Cost::Weights => Some(shape.parameters(part) * WEIGHT_BYTES / u64::from(gpus)),
                Cost::Gradients => Some(shape.parameters(part) * GRADIENT_BYTES / u64::from(gpus)),
                _ => None,
            });
            let from_table = usable.and_then(|costs| cost.measured(costs)).map(|amount| (amount, Basis::LayerTable));
            from_table.or(from_shape.map(|amount| (amount, Basis::Shape)))
        })
    }

    pub(super) fn estimator(&self, part: ModelPart) -> Option<&'m debubble_sim::Estimator> {
        let table = self.model.layer_table.as_ref()?;
        match part {
            ModelPart::Embedding => table.embedding.as_ref(),
            ModelPart::Head => table.head.as_ref(),
            _ => Some(&table.layer),
        }
    }

    /// The embedding or the head. What was not measured follows a layer, by their parameters; the
    /// embedding only looks rows up, so it has no passes to speak of.
    fn end(&self, shape: &ModelShape, part: ModelPart, slice: Slice) -> Sheet {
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
        let like_layer = |cost| ((layer.amount(cost) as f64 * ratio).round() as u64, Basis::Shape);
        let mut sheet = Sheet::from_fn(|cost| if follows_layer(cost) { Some(like_layer(cost)) } else { own.get(cost) })
            .completed(0);
        let passes = if part == ModelPart::Head { &[Cost::Backward, Cost::Input][..] } else { &[Cost::Forward] };
        passes.iter().for_each(|pass| sheet.add(*pass, self.all_reduce_time(slice).0));
        sheet
    }

    /// What one layer hands to the next, over all tensor-parallel GPUs.
    pub(super) fn whole_message(&self, slice: Slice) -> Option<Bytes> {
        let given = self.model.options.message.map(|whole| Bytes(self.share(whole.0, slice)));
        given.or(self.model.options.model.as_ref().map(|shape| shape.message_bytes(slice.size())))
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

    pub(super) fn message(&self, slice: Slice, nodes: u32) -> Traffic {
        let mut traffic = Traffic::new(LinkOp::Send, self.message_bytes(slice), 2, nodes);
        traffic.tokens = self.model.tokens().map(|_| slice.size().div_ceil(self.model.cluster.tensor_parallel.into()));
        traffic
    }

    fn message_time(&self, slice: Slice, nodes: u32) -> Nanos {
        let mean =
            |times: Vec<Nanos>| Nanos(self.share(times.iter().copied().sum::<Nanos>().0 / times.len() as u64, slice));
        let given = self.model.options.transfer_time.or_else(|| self.traced_transfers().map(mean));
        given.unwrap_or_else(|| self.model.cluster.time(self.message(slice, nodes)))
    }

    /// The time of a message at each boundary of the stage table, unless an option or a log overrides it.
    pub(super) fn traced_transfers(&self) -> Option<Vec<Nanos>> {
        let (cluster, table) = (&self.model.cluster, self.model.stage_table.as_ref()?);
        let has_sends = cluster.curves.iter().any(|(_, curve)| curve.operation == LinkOp::Send);
        let has_links = has_sends || cluster.inside_node.is_set() || cluster.between_nodes.is_set();
        let times =
            || table.stages.iter().take(table.stages.len() - 1).map(|stage| stage.transfer.map(|timing| timing.mean));
        let count = times().flatten().count() as u64;
        let mean = (count > 0 && !has_links && self.model.options.transfer_time.is_none())
            .then(|| times().flatten().sum::<Nanos>() / count)?;
        Some(times().map(|time| time.unwrap_or(mean)).collect())
    }
}

/// A part whose weights another part of the model already holds.
fn without_weights(sheet: Sheet) -> Sheet {
    Sheet::from_fn(|cost| sheet.get(cost).filter(|_| cost.follows_tokens()))
}

impl StageTable {
    /// A cost over some of its stages, if any of them measured it. The others follow the default rules.
    fn amount(&self, cost: Cost, shares: &[(usize, f64)], microbatch: Option<usize>) -> Option<f64> {
        let sheet = |stage: usize| {
            let stage = &self.stages[stage];
            let own: Option<&Measurement> = microbatch.and_then(|index| stage.microbatches.get(index));
            let measured = |cost: Cost| own.and_then(|own| cost.measured(own)).or(cost.measured(&stage.costs));
            Sheet::from_fn(|cost| measured(cost).map(|amount| (amount, Basis::StageTable)))
        };
        let is_measured = |stage: usize| sheet(stage).get(cost).is_some();
        let is_any_measured =
            shares.iter().any(|(stage, _)| is_measured(*stage)) || shares.is_empty() && is_measured(0);
        is_any_measured.then(|| weigh(shares, |stage| sheet(stage).completed(0).amount(cost)))
    }
}
