//! One split of the model into stages, and what a microbatch or a slice of one costs on it.

use debubble_sim::internal::{LinkOp, Traffic};
use debubble_sim::{Bytes, Nanos, WorkerId};

use super::error::CostError;
use super::layout::Layout;
use super::model::{CostModel, StageTable};
use super::rules::Cost;
use super::shares::Shares;
use super::{StageCosts, leaves_node};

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
    pub(super) fn size(self) -> u64 {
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
    pub(super) own_stages: usize,
    /// In the units that options are given in: layers, or else the stages of the user's own shape.
    pub(super) own: Shares,
    /// In the stages of a stage table.
    pub(super) traced: Shares,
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
                // A list stays with its stages, wherever the layers go.
                let given = [layout]
                    .into_iter()
                    .chain(&model.options.layout)
                    .find(|given| given.layers().len() == own_stages as usize);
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
        self.whole_stage(stage as usize, slice, None).to_costs(self.layers(stage))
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

    /// The size of a slice's message after each stage, if a table of just these stages measured different ones.
    pub(super) fn uneven_messages(&self, slice: Slice) -> Vec<Bytes> {
        let is_usable = |table: &&StageTable| table.stages.len() == self.stages && self.whole_message(slice).is_none();
        let stages =
            self.model.stage_table.as_ref().filter(is_usable).map_or(&[][..], |table| &table.stages[..self.stages - 1]);
        let largest = self.message_bytes(slice);
        let sizes: Vec<Bytes> =
            stages.iter().map(|stage| stage.message.map_or(largest, |size| Bytes(self.share(size.0, slice)))).collect();
        if sizes.iter().all(|size| *size == largest) { Vec::new() } else { sizes }
    }

    /// How long a slice's message takes between two workers.
    pub fn transfer_time(&self, slice: Slice, from: WorkerId, to: WorkerId) -> Nanos {
        self.message_time(slice, 1 + u32::from(leaves_node(&self.model.cluster, from, to)))
    }

    pub(super) fn whole(&self) -> Slice {
        Slice { batch: self.batch(), tokens: self.tokens(), context: 0 }
    }

    pub(super) fn share(&self, whole: u64, slice: Slice) -> u64 {
        (whole as f64 * self.fraction(slice)).round() as u64
    }

    pub(super) fn fraction(&self, slice: Slice) -> f64 {
        slice.size() as f64 / self.whole().size() as f64
    }

    /// What one layer hands to the next, over all tensor-parallel GPUs.
    pub(super) fn whole_message(&self, slice: Slice) -> Option<Bytes> {
        let given = self.model.options.message.map(|whole| Bytes(self.share(whole.0, slice)));
        given.or(self.model.options.model.as_ref().map(|shape| shape.message_bytes(slice.size())))
    }

    pub(super) fn message(&self, slice: Slice, nodes: u32) -> Traffic {
        let mut traffic = Traffic::new(LinkOp::Send, self.message_bytes(slice), 2, nodes);
        traffic.tokens = self.model.tokens().map(|_| slice.size().div_ceil(self.model.cluster.tensor_parallel.into()));
        traffic
    }

    pub(super) fn message_time(&self, slice: Slice, nodes: u32) -> Nanos {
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
