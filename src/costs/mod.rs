//! The cost options, and reading the files that they name.

mod facts;
mod links;
mod per_stage;
mod sources;

use std::path::PathBuf;
use std::sync::OnceLock;

use debubble_model::Table;
use debubble_schedules::internal::{CostModel, CostOptions, Layout, ResolvedCosts, Slice, SliceCosts};
use debubble_sim::{Bytes, Nanos, Warning};

pub use links::LINK_OPTIONS;
pub use per_stage::{PerStage, list_items};
pub use sources::{load_model, load_table, shipped_table};

use crate::error::{Error, Result};
use links::ClusterArgs;

pub type Resolved = ResolvedCosts;

fn count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Costs (a list has one value for each stage; with layers, values are for one layer)")]
pub struct CostArgs {
    /// A latency table (ours or TeraPipe's) or an nccl-tests log; may be repeated; options override it
    #[arg(long, value_name = "FILE")]
    pub costs: Vec<PathBuf>,
    /// A preset such as llama3-8b, or a Hugging Face config.json
    #[arg(long, value_name = "NAME|FILE")]
    pub model: Option<String>,
    /// Spread so many layers over the stages, earlier ones taking any extra
    #[arg(long, value_name = "N", value_parser = count())]
    pub layers: Option<u32>,
    /// The layers of each stage, as in 3,4,4,3, or a Megatron layout string
    #[arg(long, value_name = "SPLIT")]
    pub layout: Option<Layout>,
    /// Sequences in a microbatch [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub microbatch_size: Option<u32>,
    /// Tokens in a sequence [default: the model's usual length, or the longest in the table]
    #[arg(long, value_name = "N", value_parser = count())]
    pub tokens: Option<u32>,
    /// F [default: 1ms]
    #[arg(long, value_name = "TIME,...")]
    pub forward: Option<PerStage<Nanos>>,
    /// B, the whole backward [default: I + W]
    #[arg(long, value_name = "TIME,...")]
    pub backward: Option<PerStage<Nanos>>,
    /// I, the input gradient [default: with B, what W leaves of it, or half; else F]
    #[arg(long, value_name = "TIME,...")]
    pub backward_input: Option<PerStage<Nanos>>,
    /// W, the weight gradient [default: with B, what I leaves of it, or half; else F]
    #[arg(long, value_name = "TIME,...")]
    pub backward_weight: Option<PerStage<Nanos>>,
    /// An overlapped pair, by the stage of its forward [default: the sum of its halves]
    #[arg(long, value_name = "TIME,...")]
    pub forward_backward: Option<PerStage<Nanos>>,
    /// The optimizer [default: the table's, else 0]
    #[arg(long, value_name = "TIME,...")]
    pub update: Option<PerStage<Nanos>>,
    /// Memory taken when F starts, and freed when B or W ends [default: 0]
    #[arg(long, value_name = "SIZE,...")]
    pub activation: Option<PerStage<Bytes>>,
    /// The part of the activation that outlives I [default: all of it]
    #[arg(long, value_name = "SIZE,...")]
    pub kept_for_weight: Option<PerStage<Bytes>>,
    /// The size of the parameters [default: the model's, else 0]
    #[arg(long, value_name = "SIZE,...")]
    pub weights: Option<PerStage<Bytes>>,
    /// The size of their gradients [default: the model's, else as the weights]
    #[arg(long, value_name = "SIZE,...")]
    pub gradients: Option<PerStage<Bytes>>,
    /// The size of the optimizer's state [default: 6 times the weights]
    #[arg(long, value_name = "SIZE,...")]
    pub optimizer_state: Option<PerStage<Bytes>>,
    /// The size of one message [default: the model's, else 0]
    #[arg(long, value_name = "SIZE")]
    pub message: Option<Bytes>,
    /// One message between two workers [default: from the links, else 0]
    #[arg(long, value_name = "TIME")]
    pub transfer_time: Option<Nanos>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// A table that is in no file, with a name for it.
    #[arg(skip)]
    pub measured: Option<(String, Table)>,
    #[arg(skip)]
    loaded: OnceLock<Loaded>,
}

/// The options with their files read.
#[derive(Clone)]
struct Loaded {
    model: CostModel,
    /// What was amiss in the files.
    warnings: Vec<Warning>,
}

impl CostArgs {
    /// The costs of a pipeline of so many stages.
    pub fn resolve(&self, stages: u32) -> Result<Resolved> {
        self.resolve_as(stages, stages)
    }

    /// The costs of `stages`, when the command line's own shape has `own_stages`.
    pub fn resolve_as(&self, own_stages: u32, stages: u32) -> Result<Resolved> {
        self.with_file_warnings(|model| model.resolve(own_stages, stages))
    }

    /// The costs of another split of the layers.
    pub fn resolve_layout(&self, own_stages: u32, layout: &Layout) -> Result<Resolved> {
        self.with_file_warnings(|model| model.resolve_layout(own_stages, layout))
    }

    /// The costs of each layer of a model that is not split into stages.
    pub fn resolve_layers(&self, default_layers: u32) -> Result<Resolved> {
        self.with_file_warnings(|model| model.resolve_layers(model.layers().unwrap_or(default_layers)))
    }

    /// The costs of parts of a microbatch.
    pub fn slices(&self, stages: u32) -> Result<SliceCosts<'_>> {
        self.cost_model()?.slices(stages).map_err(Error::input)
    }

    /// The costs of a pipeline whose microbatches are these slices, over and over.
    pub fn resolve_slices(&self, stages: u32, slices: &[Slice]) -> Result<Resolved> {
        self.with_file_warnings(|model| model.slices(stages)?.resolve_slices(slices))
    }

    /// How the layers are split over so many stages, if they are known.
    pub fn layout(&self, stages: u32) -> Result<Option<Layout>> {
        self.cost_model()?.layout(stages).map_err(Error::input)
    }

    pub fn cost_model(&self) -> Result<&CostModel> {
        Ok(&self.loaded()?.model)
    }

    fn with_file_warnings<E: std::fmt::Display>(
        &self,
        resolve: impl FnOnce(&CostModel) -> Result<Resolved, E>,
    ) -> Result<Resolved> {
        let loaded = self.loaded()?;
        let mut resolved = resolve(&loaded.model).map_err(Error::input)?;
        resolved.warnings.splice(..0, loaded.warnings.iter().cloned());
        Ok(resolved)
    }

    fn loaded(&self) -> Result<&Loaded> {
        match self.loaded.get() {
            Some(loaded) => Ok(loaded),
            None => self.load().map(|loaded| self.loaded.get_or_init(|| loaded)),
        }
    }

    fn load(&self) -> Result<Loaded> {
        let mut options = self.options();
        let mut warnings: Vec<Warning> = self.doubts().collect();
        for path in &self.costs {
            options.tables.push((path.display().to_string(), load_table(path, &mut warnings)?));
        }
        options.tables.extend(self.measured.clone());
        options.model = self.model.as_deref().map(load_model).transpose()?;
        options.cluster.assumes_nominal_links = options.model.is_some();
        // Measurements from two cards must not mix, so the user's own replace the shipped ones whole.
        if options.tables.iter().all(|(_, table)| table.points.is_empty()) {
            options.tables.extend(options.model.as_ref().and_then(sources::shipped_table));
        }
        Ok(Loaded { model: CostModel::new(options).map_err(Error::input)?, warnings })
    }

    fn doubts(&self) -> impl Iterator<Item = Warning> {
        let Self { forward, backward, backward_input, backward_weight, forward_backward, update, .. } = self;
        let times = [forward, backward, backward_input, backward_weight, forward_backward, update];
        let sizes = [&self.activation, &self.kept_for_weight, &self.weights, &self.gradients, &self.optimizer_state];
        let of_times = times.into_iter().flatten().filter_map(|list| list.doubt.clone());
        of_times.chain(sizes.into_iter().flatten().filter_map(|list| list.doubt.clone()))
    }

    fn options(&self) -> CostOptions {
        fn list<T: Clone>(values: &Option<PerStage<T>>) -> Vec<T> {
            values.as_ref().map_or_else(Vec::new, |values| values.values.clone())
        }
        let mut options = CostOptions::default();
        options.forward = list(&self.forward);
        options.backward = list(&self.backward);
        options.backward_input = list(&self.backward_input);
        options.backward_weight = list(&self.backward_weight);
        options.pair = list(&self.forward_backward);
        options.update = list(&self.update);
        options.activation = list(&self.activation);
        options.kept_for_weight = list(&self.kept_for_weight);
        options.weights = list(&self.weights);
        options.gradients = list(&self.gradients);
        options.optimizer_state = list(&self.optimizer_state);
        options.transfer_time = self.transfer_time;
        options.message = self.message;
        options.layers = self.layers;
        options.layout = self.layout.clone();
        options.microbatch_size = self.microbatch_size;
        options.tokens = self.tokens;
        options.cluster = self.cluster.cluster();
        options
    }
}
