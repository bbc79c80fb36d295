//! What the user said about costs, checked and ready to be asked about any split of the model.

use std::sync::Arc;

use debubble_model::{Estimator, ModelPart, ModelShape, StageMeasurements, Table};
use debubble_sim::internal::{Cluster, Symmetry, limits};
use debubble_sim::{Bytes, Nanos};

use super::error::CostError;
use super::layout::{LIMIT, Layout};
use super::rules::Cost;

/// What the user said. A list is empty, or has one value, or one for each stage. Its values are
/// for one layer where the layers are known, and else for one stage.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CostOptions {
    /// F.
    pub forward: Vec<Nanos>,
    /// B.
    pub backward: Vec<Nanos>,
    /// I.
    pub backward_input: Vec<Nanos>,
    /// W.
    pub backward_weight: Vec<Nanos>,
    /// An overlapped pair.
    pub pair: Vec<Nanos>,
    /// The optimizer.
    pub update: Vec<Nanos>,
    /// What F keeps. Like every size here, it is shared among the tensor-parallel GPUs.
    pub activation: Vec<Bytes>,
    /// The part of that which outlives I.
    pub kept_for_weight: Vec<Bytes>,
    /// The parameters.
    pub weights: Vec<Bytes>,
    /// Their gradients.
    pub gradients: Vec<Bytes>,
    /// The optimizer's state.
    pub optimizer_state: Vec<Bytes>,
    /// The time of one message.
    pub transfer_time: Option<Nanos>,
    /// The size of one message.
    pub message: Option<Bytes>,
    /// The model's layers.
    pub layers: Option<u32>,
    /// Their split over the stages.
    pub layout: Option<Layout>,
    /// Sequences in a microbatch.
    pub microbatch_size: Option<u32>,
    /// Tokens in a sequence.
    pub tokens: Option<u32>,
    /// The model.
    pub model: Option<ModelShape>,
    /// Tables, each with the name of its file. Later points replace earlier ones.
    pub tables: Vec<(String, Table)>,
    /// The GPUs. The tables' link curves are added to it.
    pub cluster: Cluster,
    /// The replicas that stand for all. `None` leaves none out.
    pub symmetry: Option<Arc<Symmetry>>,
}

/// Works out the costs of any split of one model.
#[derive(Clone, Debug)]
pub struct CostModel {
    /// Without its tables and its cluster, which have moved into the fields below.
    pub(super) options: CostOptions,
    pub(super) cluster: Arc<Cluster>,
    pub(super) layer_table: Option<LayerTable>,
    pub(super) stage_table: Option<StageTable>,
    /// The lists of the options, in the order of [`Cost::ALL`].
    pub(super) given: [Vec<u64>; Cost::ALL.len()],
}

#[derive(Clone, Debug)]
pub(super) struct LayerTable {
    /// The files and the GPU.
    pub source: String,
    pub layer: Estimator,
    pub embedding: Option<Estimator>,
    pub head: Option<Estimator>,
}

#[derive(Clone, Debug)]
pub(super) struct StageTable {
    pub source: String,
    pub stages: Vec<StageMeasurements>,
}

impl CostModel {
    /// Checks the options against each other, and prepares their tables.
    pub fn new(mut options: CostOptions) -> Result<Self, CostError> {
        let tables = std::mem::take(&mut options.tables);
        let mut cluster = std::mem::take(&mut options.cluster);
        check_cluster(&cluster)?;
        check_model(&options, &cluster)?;
        for (file, table) in &tables {
            cluster.curves.extend(table.links.iter().map(|curve| (file.clone(), curve.clone())));
        }
        Ok(Self {
            layer_table: LayerTable::of(&tables, options.model.as_ref(), cluster.tensor_parallel)?,
            stage_table: StageTable::of(tables)?,
            given: Cost::ALL.map(|cost| options.list(cost)),
            cluster: Arc::new(cluster),
            options,
        })
    }

    /// The GPUs and their links.
    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    /// The model's layers, if they are known.
    pub fn layers(&self) -> Option<u32> {
        let CostOptions { layers, layout, model, .. } = &self.options;
        layers.or(layout.as_ref().map(Layout::total)).or(model.as_ref().map(|model| model.layers))
    }

    /// Sequences in a microbatch.
    pub fn microbatch_size(&self) -> u32 {
        self.options.microbatch_size.unwrap_or(1)
    }

    /// Tokens in a sequence: as given, or the model's usual length, or the longest in the table.
    pub fn tokens(&self) -> Option<u32> {
        let longest = || self.layer_table.as_ref()?.layer.measured_tokens().next_back();
        self.options.tokens.or(self.options.model.as_ref().map(|model| model.sequence)).or_else(longest)
    }

    /// Whether the forward's time is more than the default.
    pub fn knows_times(&self) -> bool {
        !self.options.forward.is_empty() || self.has_tables()
    }

    /// Whether a table gives the times of layers or stages.
    pub fn has_tables(&self) -> bool {
        self.layer_table.is_some() || self.stage_table.is_some()
    }

    /// How the layers are split over so many stages: as the layout says if it has that many, and
    /// else evenly. `None` if the layers are not known.
    pub fn layout(&self, stages: u32) -> Result<Option<Layout>, CostError> {
        match (&self.options.layout, self.layers()) {
            (Some(layout), _) if layout.layers().len() == stages as usize => Ok(Some(layout.clone())),
            (_, Some(layers)) if layers < stages => Err(CostError(format!(
                "{layers} layers cannot fill {stages} stages; use fewer workers or chunks, or say with --layout which stages stay empty"
            ))),
            (_, layers) => Ok(layers.map(|layers| Layout::even(layers, stages))),
        }
    }
}

impl CostOptions {
    fn list(&self, cost: Cost) -> Vec<u64> {
        let times = |list: &[Nanos]| list.iter().map(|time| time.0).collect();
        let sizes = |list: &[Bytes]| list.iter().map(|size| size.0).collect();
        match cost {
            Cost::Forward => times(&self.forward),
            Cost::Backward => times(&self.backward),
            Cost::Input => times(&self.backward_input),
            Cost::Weight => times(&self.backward_weight),
            Cost::Pair => times(&self.pair),
            Cost::Update => times(&self.update),
            Cost::Activation => sizes(&self.activation),
            Cost::Kept => sizes(&self.kept_for_weight),
            Cost::Weights => sizes(&self.weights),
            Cost::Gradients => sizes(&self.gradients),
            Cost::Optimizer => sizes(&self.optimizer_state),
        }
    }
}

fn check_cluster(cluster: &Cluster) -> Result<(), CostError> {
    let Cluster { tensor_parallel, replicas, gpus_per_node, .. } = *cluster;
    let problem = match gpus_per_node {
        _ if !(1..=limits::WORKERS as u64).contains(&(u64::from(tensor_parallel) * u64::from(replicas))) => {
            format!("--tensor-parallel times --replicas must be between 1 and the limit of {}", limits::WORKERS)
        }
        Some(size) if size == 0 || !size.is_multiple_of(tensor_parallel) && !tensor_parallel.is_multiple_of(size) => {
            format!("workers of --tensor-parallel {tensor_parallel} do not fit evenly into --gpus-per-node {size}")
        }
        Some(size) if cluster.nics_per_node.is_some_and(|nics| !size.is_multiple_of(nics)) => {
            format!("--nics-per-node must divide --gpus-per-node {size}")
        }
        None if cluster.nics_per_node.is_some() || cluster.between_nodes.is_set() => {
            "a link between nodes needs --gpus-per-node; without it every GPU is in one node".into()
        }
        _ => return Ok(()),
    };
    Err(CostError(problem))
}

fn check_model(options: &CostOptions, cluster: &Cluster) -> Result<(), CostError> {
    if let Some(model) = &options.model {
        model.check_tensor_parallel(cluster.tensor_parallel).map_err(|error| CostError(error.to_string()))?;
    }
    let in_layout = options.layout.as_ref().map(Layout::total);
    let problem = match (in_layout, options.layers, &options.model) {
        _ if [options.layers, options.microbatch_size, options.tokens].contains(&Some(0)) => {
            "--layers, --microbatch-size and --tokens start at 1".into()
        }
        _ if options.microbatch_size.unwrap_or(1).checked_mul(options.tokens.unwrap_or(1)).is_none() => {
            format!("--microbatch-size times --tokens is over the limit of {}", u32::MAX)
        }
        _ if in_layout.max(options.layers) > Some(LIMIT as u32) => format!("the layers are over the limit of {LIMIT}"),
        (Some(held), Some(layers), _) if held != layers => {
            format!("--layout holds {held} layers, and --layers says {layers}")
        }
        (Some(held), None, Some(model)) if held != model.layers => format!(
            "--layout holds {held} layers, and {} has {}; add --layers {held} to change the model",
            model.name, model.layers
        ),
        _ => return Ok(()),
    };
    Err(CostError(problem))
}

fn source(file: &str, table: &Table) -> String {
    table.source.gpu.as_ref().map_or_else(|| file.into(), |gpu| format!("{file} on {gpu}"))
}

impl LayerTable {
    fn of(tables: &[(String, Table)], model: Option<&ModelShape>, gpus: u32) -> Result<Option<Self>, CostError> {
        let mut merged = Table::default();
        let mut sources = Vec::new();
        let mut known = model;
        for (file, table) in tables.iter().filter(|(_, table)| !table.points.is_empty()) {
            let fits = |part| known.zip(table.model.as_ref()).is_none_or(|(known, own)| known.has_same(part, own));
            if let (false, Some(known), Some(own)) = (fits(ModelPart::Layer), known, &table.model) {
                let (own, known) = (&own.name, &known.name);
                return Err(CostError(format!("{file} was measured for {own}, whose layers are not those of {known}")));
            }
            merged.points.extend(table.points.iter().filter(|(key, _)| fits(key.part)));
            sources.push(source(file, table));
            known = known.or(table.model.as_ref());
        }
        let source = sources.join(" and ");
        match Estimator::new(&merged, ModelPart::Layer, gpus) {
            None if sources.is_empty() => Ok(None),
            None => Err(CostError(format!("{source}: no point of a layer was measured without a context"))),
            Some(layer) => {
                let [embedding, head] =
                    [ModelPart::Embedding, ModelPart::Head].map(|part| Estimator::new(&merged, part, gpus));
                Ok(Some(Self { source, layer, embedding, head }))
            }
        }
    }
}

impl StageTable {
    fn of(tables: Vec<(String, Table)>) -> Result<Option<Self>, CostError> {
        let mut found = tables.into_iter().filter(|(_, table)| !table.stages.is_empty());
        match (found.next(), found.next()) {
            (Some((first, _)), Some((second, _))) => {
                Err(CostError(format!("{first} and {second} both give the times of the stages; keep one")))
            }
            (only, _) => Ok(only.map(|(file, table)| Self { source: source(&file, &table), stages: table.stages })),
        }
    }
}
