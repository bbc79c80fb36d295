//! From a cost model to the costs of one pipeline.

use debubble_sim::internal::CostNote;
use debubble_sim::{Nanos, Warning};

use super::error::CostError;
use super::layout::{LIMIT, Layout};
use super::model::CostModel;
use super::notes::Notes;
use super::replicas::Replicas;
use super::split::{Slice, SliceCosts};
use super::{Costs, Variation};

/// The most stages times microbatches that get times of their own.
const VARIANTS_LIMIT: usize = 1 << 22;

/// Costs, and how far to trust them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResolvedCosts {
    /// The costs.
    pub costs: Costs,
    /// Where each came from.
    pub notes: Vec<CostNote>,
    /// What was extrapolated or is missing.
    pub warnings: Vec<Warning>,
    /// Whether a memory limit can be checked.
    pub knows_activations: bool,
    /// Those of the notes and warnings that are about messages between nodes.
    between_nodes: (Vec<CostNote>, Vec<Warning>),
}

impl ResolvedCosts {
    /// For a pipeline that turns out to fit in one node. Costs are worked out before the stages are
    /// placed, and so allow for a worker for each stage.
    pub fn drop_notes_between_nodes(&mut self) {
        self.notes.retain(|note| !self.between_nodes.0.contains(note));
        self.warnings.retain(|warning| !self.between_nodes.1.contains(warning));
    }
}

impl CostModel {
    /// The costs of `stages`, from options that were given for a shape of `own_stages`. The whole
    /// model costs the same in both.
    pub fn resolve(&self, own_stages: u32, stages: u32) -> Result<ResolvedCosts, CostError> {
        self.split(own_stages, stages)?.resolve()
    }

    /// The same for any split of the layers.
    pub fn resolve_layout(&self, own_stages: u32, layout: &Layout) -> Result<ResolvedCosts, CostError> {
        if self.layers() != Some(layout.total()) {
            return Err(CostError(format!("the split {layout} does not hold the model's layers")));
        }
        SliceCosts::new(self, own_stages, layout.layers().len() as u32, Some(layout.clone()))?.resolve()
    }

    /// The costs of a model that every worker runs whole, with one stage for each of its `layers`.
    pub fn resolve_layers(&self, layers: u32) -> Result<ResolvedCosts, CostError> {
        let mut split = self.split(layers, layers)?;
        split.is_pipeline = false;
        split.resolve()
    }

    /// The costs of parts of a microbatch on so many stages.
    pub fn slices(&self, stages: u32) -> Result<SliceCosts<'_>, CostError> {
        if self.tokens().is_none() {
            return Err(CostError("slices need the length of a sequence; give --tokens, --costs or --model".into()));
        }
        self.split(stages, stages)
    }

    fn split(&self, own_stages: u32, stages: u32) -> Result<SliceCosts<'_>, CostError> {
        match self.options.layout.as_ref().map(|layout| layout.layers().len()) {
            Some(count) if count != own_stages as usize && count != stages as usize => Err(CostError(format!(
                "--layout has {count} stages, and the schedule has {own_stages}: its workers times its chunks"
            ))),
            _ if stages.max(own_stages) as usize > LIMIT => {
                Err(CostError(format!("the stages are over the limit of {LIMIT}")))
            }
            _ => SliceCosts::new(self, own_stages, stages, self.layout(stages)?),
        }
    }
}

impl SliceCosts<'_> {
    /// The costs of a pipeline whose microbatches are these slices, over and over.
    pub fn resolve_slices(&self, slices: &[Slice]) -> Result<ResolvedCosts, CostError> {
        if slices.is_empty() {
            return Err(CostError("a microbatch needs at least one slice".into()));
        }
        self.check_variants(slices.len())?;
        Ok(self.resolved(Variation::Slices(slices.iter().map(|slice| self.costs(*slice, None)).collect()), slices))
    }

    fn resolve(&self) -> Result<ResolvedCosts, CostError> {
        let traced = self.model.stage_table.iter().flat_map(|table| &table.stages);
        let microbatches = traced.map(|stage| stage.microbatches.len()).max().unwrap_or(0);
        self.check_variants(microbatches)?;
        let first = (0..microbatches).map(|microbatch| self.costs(self.whole(), Some(microbatch)));
        Ok(self.resolved(Variation::First(first.collect()), &[self.whole()]))
    }

    fn check_variants(&self, count: usize) -> Result<(), CostError> {
        if count.saturating_mul(self.stages) <= VARIANTS_LIMIT {
            return Ok(());
        }
        let stages = self.stages;
        Err(CostError(format!(
            "{stages} stages times {count} different microbatches are over the limit of {VARIANTS_LIMIT}"
        )))
    }

    fn resolved(&self, variation: Variation, slices: &[Slice]) -> ResolvedCosts {
        let Notes { sources: notes, warnings, between_nodes, .. } = self.describe(slices);
        let mut costs = Costs { variation, ..self.costs(self.whole(), None) };
        if self.is_pipeline && self.model.cluster.replicas > 1 && self.model.options.model.is_some() {
            costs.layers = (0..self.stages).map(|stage| self.layers_with_ends(stage)).collect();
        }
        ResolvedCosts { costs, notes, warnings, between_nodes, knows_activations: self.knows_activations() }
    }

    fn costs(&self, slice: Slice, microbatch: Option<usize>) -> Costs {
        let stage = |stage| self.whole_stage(stage, slice, microbatch).to_costs(self.layers(stage as u32));
        let measured = self.traced_transfers().filter(|times| times.len() + 1 == self.stages);
        Costs {
            stages: (0..self.stages).map(stage).collect(),
            transfer: self.message_time(slice, 1),
            message: self.message_bytes(slice),
            transfer_between_nodes: self.model.cluster.gpus_per_node.map(|_| self.message_time(slice, 2)),
            transfer_by_boundary: measured.into_iter().flatten().map(|time| Nanos(self.share(time.0, slice))).collect(),
            message_by_boundary: self.uneven_messages(slice),
            cluster: self.model.cluster.clone(),
            symmetry: self.model.options.symmetry.clone(),
            replicas: Replicas::of_cluster(&self.model.cluster),
            ..Costs::new(Vec::new())
        }
    }
}
