//! The cost options with their files read.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use debubble_model::architecture::Architecture;
use debubble_model::hardware::Hardware;
use debubble_schedules::Shape;
use debubble_schedules::internal::{CostError, CostModel, CostOptions, Layout, ResolvedCosts};
use debubble_sim::internal::{Cluster, LinkSpeed, Noise, Symmetry, Timing};
use debubble_sim::{Nanos, Warning};

use super::sources::{load_costs, load_with, operator_table};
use super::spec::{ClusterSpec, CostSpec};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::spec::PerStage;

/// What everything costs, and how a program is timed.
#[derive(Clone)]
pub(crate) struct Pricing {
    pub options: CostOptions,
    pub model: CostModel,
    pub timing: Timing,
    /// The stages that the costs are given for, if not those of the schedule.
    pub cost_stages: Option<u32>,
    /// What was amiss in the options and their files.
    pub warnings: Vec<Warning>,
    /// Whether ranks that do the same are simulated once.
    folds: bool,
}

impl CostSpec {
    pub(crate) fn resolve(&self, files: &Files) -> Result<Pricing> {
        let mut options = self.options()?;
        let mut warnings: Vec<Warning> = self.list_warnings().collect();
        if self.model.is_some() || !self.costs.is_empty() {
            self.add_files(&mut options, files, &mut warnings)?;
        }
        let model = CostModel::new(options.clone())?;
        Ok(Pricing {
            timing: self.cluster.timing(&model),
            cost_stages: self.cost_stages,
            options,
            model,
            warnings,
            folds: false,
        })
    }

    /// Adds the tables and the model. Only they need the shipped operator times, whose reading outlasts a small simulation.
    fn add_files(&self, options: &mut CostOptions, files: &Files, warnings: &mut Vec<Warning>) -> Result<()> {
        let mut hardware = Hardware::preset("h100").expect("it is shipped");
        for input in &self.costs {
            match load_costs(input, &mut hardware, files, warnings)? {
                Some(table) => options.tables.push((input.to_string(), table)),
                None if self.model.is_none() => {
                    return Err(Error::at(input, "an operator table needs --model, to say what to time"));
                }
                None => {}
            }
        }
        if let Some(model) = &self.model {
            add_model(options, &load_with(model, files, Architecture::from_any_config)?, &hardware)?;
        }
        Ok(())
    }

    fn list_warnings(&self) -> impl Iterator<Item = Warning> {
        let Self { forward, backward, backward_input, backward_weight, forward_backward, update, .. } = self;
        let times = [forward, backward, backward_input, backward_weight, forward_backward, update];
        let sizes = [&self.activation, &self.kept_for_weight, &self.weights, &self.gradients, &self.optimizer_state];
        let of_times = times.into_iter().flatten().filter_map(|list| list.warning.clone());
        of_times.chain(sizes.into_iter().flatten().filter_map(|list| list.warning.clone()))
    }

    fn options(&self) -> Result<CostOptions> {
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
        options.layout = parsed(&self.layout, "layout")?;
        options.microbatch_size = self.microbatch_size;
        options.tokens = self.tokens;
        options.cluster = self.cluster.cluster()?;
        Ok(options)
    }
}

/// Sets the model, the default links, and the times of its layers unless the user has their own.
fn add_model(options: &mut CostOptions, model: &Architecture, hardware: &Hardware) -> Result<()> {
    options.model = Some(model.into());
    options.cluster.default_links = Some(hardware.links);
    // This refuses sizes that are past a limit, before anything is worked out from them.
    CostModel::new(options.clone())?;
    // Times from two GPUs must not mix, so the user's own replace the operators' whole.
    if options.tables.iter().any(|(_, table)| !table.points.is_empty()) {
        return Ok(());
    }
    let (name, mut table) = operator_table(model, hardware, options);
    if !options.forward.is_empty() {
        // The sizes of a dense layer tell its activations by themselves.
        let is_dense = options.model.as_ref().is_some_and(|shape| shape.other_layer.is_none());
        if is_dense {
            return Ok(());
        }
        table = table.layer_activations();
    }
    options.tables.push((name, table));
    Ok(())
}

impl ClusterSpec {
    fn cluster(&self) -> Result<Cluster> {
        let mut cluster = Cluster::default();
        cluster.tensor_parallel = self.tensor_parallel.unwrap_or(1);
        cluster.replicas = self.replicas.unwrap_or(1);
        cluster.gpus_per_node = self.gpus_per_node;
        cluster.inside_node = LinkSpeed::new(self.latency, parsed(&self.bandwidth, "bandwidth")?);
        cluster.between_nodes =
            LinkSpeed::new(self.inter_node_latency, parsed(&self.inter_node_bandwidth, "inter_node_bandwidth")?);
        cluster.nics_per_node = self.nics_per_node;
        Ok(cluster)
    }

    fn timing(&self, model: &CostModel) -> Timing {
        let mut timing = Timing::default();
        timing.contention.shared_links =
            (self.share_links || self.nics_per_node.is_some()).then(|| model.cluster().clone());
        timing.contention.slowdown = self.overlap_slowdown.unwrap_or(1.0);
        timing
    }
}

pub(crate) fn parsed<T: FromStr<Err: Display>>(text: &Option<String>, field: &'static str) -> Result<Option<T>> {
    text.as_deref().map(str::parse).transpose().map_err(|error| Error::in_field(field, error))
}

impl Pricing {
    /// The same with other options, without reading any file again.
    pub(crate) fn with(&self, change: impl FnOnce(&mut CostOptions)) -> Result<Self> {
        let mut options = self.options.clone();
        change(&mut options);
        let model = CostModel::new(options.clone())?;
        Ok(Self { options, model, timing: self.timing.clone(), warnings: self.warnings.clone(), ..*self })
    }

    /// The same with slow workers and jitter. Which ranks can be folded depends on them, so this comes first.
    pub(crate) fn with_noise(mut self, noise: Noise) -> Self {
        self.timing.noise = noise;
        self
    }

    /// The same, for a command that only simulates: its programs hold each kind of replica once.
    pub(crate) fn folded(self) -> Result<Self> {
        let pricing = Self { folds: true, ..self };
        match pricing.symmetry(pricing.replicas()) {
            None => Ok(pricing),
            symmetry => pricing.with(|options| options.symmetry = symmetry),
        }
    }

    /// Those of so many replicas that stand for all. `None` if programs hold every one.
    pub(crate) fn symmetry(&self, replicas: u32) -> Option<Arc<Symmetry>> {
        self.timing.symmetry(replicas).filter(|_| self.folds)
    }

    /// Refuses a shape that is too large with these replicas.
    pub(crate) fn check_limits(&self, shape: Shape) -> Result<()> {
        let simulated = self.options.symmetry.as_ref().map_or(self.replicas(), |symmetry| symmetry.simulated());
        shape.check_limits(self.replicas(), simulated).map_err(Error::input)
    }

    /// The costs of a pipeline of so many stages.
    pub(crate) fn stages(&self, stages: u32) -> Result<ResolvedCosts> {
        Ok(self.model.resolve(self.cost_stages.unwrap_or(stages), stages)?)
    }

    /// How the layers are split over so many stages, if they are known.
    pub(crate) fn layout(&self, stages: u32) -> Result<Option<Layout>> {
        Ok(self.model.layout(stages)?)
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.model.cluster().replicas
    }

    pub(crate) fn transfer_time(&self) -> Option<Nanos> {
        self.options.transfer_time
    }

    /// For a command whose result holds each op's own time alone, a warning if the options ask for more.
    /// `subject` goes before "leaves out".
    pub(crate) fn contention_left_out(&self, subject: &str) -> Option<Warning> {
        let message =
            format!("{subject} leaves out shared links and --overlap-slowdown; only a simulation applies them");
        (!self.timing.contention.is_none()).then(|| Warning::new("contention_left_out", message))
    }
}

impl From<CostError> for Error {
    fn from(error: CostError) -> Self {
        Self::input(error)
    }
}
