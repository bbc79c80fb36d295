//! `--compute train`: the parameters are compared with a reference, and the peak memory with the simulation.

use debubble_gpu::{Compute, Observation, Optimizer, TrainSetup};
use debubble_schedules::StageCosts;
use debubble_schedules::internal::Layer;
use debubble_sim::internal::Timing;
use debubble_sim::{ActionKind, Assumptions, Bytes, Graph, OpRef, Program};
use serde::{Deserialize, Serialize};

use crate::costs::Pricing;
use crate::error::{Error, Result};
use crate::files::Files;
use crate::schedule::{Schedule, ScheduleSpec, Source};
use crate::spec::Spec;

/// The schedule as it must be for training: a stage with two copies has their gradients summed.
pub(crate) fn load(
    spec: &ScheduleSpec,
    pricing: &Pricing,
    assumptions: Assumptions,
    files: &Files,
) -> Result<Schedule> {
    let mut summed = spec.clone();
    summed.pipeline.sum_copies = true;
    summed.load_warning_of(&spec.given(), pricing, assumptions, files)
}

/// The network that a schedule is to train, and what the simulation expects of its memory.
pub(crate) struct TrainJob {
    setup: TrainSetup,
    simulated_peaks: Option<Vec<u64>>,
}

/// The result of training. An error is the norm of a difference, as a share of the norm of the stage's parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TrainingReport {
    /// The optimizer.
    pub optimizer: Optimizer,
    /// How many optimizer steps ran.
    pub steps: u32,
    /// The largest error against one device that ran the batch alone. `None` if a parameter is not finite.
    pub parameter_error: Option<f64>,
    /// The worker that has that error.
    pub worst_worker: u32,
    /// The stage that has that error.
    pub worst_stage: u32,
    /// The largest error that counts as equal.
    pub tolerance: f64,
    /// How far training moved the stage that moved least: about the error of not training at all.
    pub parameter_movement: f64,
    /// Each worker's peak, as its allocator counted it.
    pub peak_activation_bytes: Vec<u64>,
    /// The simulated peaks. `None` if the program has sizes of its own, or never ends in the simulation.
    pub simulated_peak_activation_bytes: Option<Vec<u64>>,
}

impl TrainJob {
    /// Refuses a schedule that cannot be trained. It needs no GPU.
    pub fn new(spec: &ScheduleSpec, schedule: &Schedule, optimizer: Optimizer) -> Result<Self> {
        let mut setup = TrainSetup::new(optimizer);
        setup.recompute = spec.pipeline.recompute && schedule.pipeline().is_some();
        if let Source::DataParallel(model) = &schedule.source {
            let frozen = (0..).zip(&model.layers).filter(|(_, layer)| !has_parameters(layer));
            setup.frozen_stages = frozen.map(|(stage, _)| stage).collect();
        }
        setup.check_program(&schedule.program)?;
        let simulated_peaks = with_network_sizes(schedule, &setup)?.as_ref().and_then(peak_activations);
        Ok(Self { setup, simulated_peaks })
    }

    pub fn compute(&self) -> Compute {
        Compute::Train(self.setup.clone())
    }

    /// Checks the last of `runs`. If that one stalled, there is nothing to check.
    pub fn check(&self, program: &Program, runs: &[Observation]) -> Result<Option<TrainingReport>> {
        let Some(trained) = runs.last().and_then(|run| run.readings.trained.as_ref()) else { return Ok(None) };
        let accuracy = trained.accuracy(program, &self.setup)?;
        Ok(Some(TrainingReport {
            optimizer: self.setup.optimizer,
            steps: trained.steps(),
            parameter_error: accuracy.error.is_finite().then_some(accuracy.error),
            worst_worker: accuracy.worker.0,
            worst_stage: accuracy.stage,
            tolerance: TrainSetup::TOLERANCE,
            parameter_movement: accuracy.movement,
            peak_activation_bytes: trained.peak_activations().map(|peak| peak.0).collect(),
            simulated_peak_activation_bytes: self.simulated_peaks.clone(),
        }))
    }
}

fn has_parameters(layer: &Layer) -> bool {
    layer.weights > Bytes(0) && !layer.gradients.is_empty()
}

/// The schedule lowered again with the sizes of the network's activations. A program file cannot be lowered
/// again, so it counts only if it has those sizes already.
fn with_network_sizes(schedule: &Schedule, setup: &TrainSetup) -> Result<Option<Program>> {
    match &schedule.source {
        Source::Pipeline(loaded) => {
            let mut costs = loaded.costs.clone();
            costs.message = TrainSetup::INPUT;
            costs.map_stages(|given| {
                let mut stage = StageCosts::new(given.forward, given.backward_input, given.backward_weight);
                (stage.activation, stage.kept_for_weight) = (TrainSetup::ACTIVATION, TrainSetup::KEPT_FOR_WEIGHT);
                stage
            });
            let costs = if setup.recompute { costs.with_recomputation() } else { costs };
            loaded.program_with(&costs).map(Some).map_err(Error::input)
        }
        Source::DataParallel(model) => {
            let mut layers = model.layers.clone();
            layers.iter_mut().for_each(|layer| layer.activation = TrainSetup::ACTIVATION);
            model.kind.to_program(&layers).map(Some).map_err(Error::input)
        }
        _ => {
            let is_forward = |op: &OpRef<'_>| op.actions().map(|action| action.kind).eq([ActionKind::Forward]);
            let mut forwards = schedule.program.ops().filter(is_forward);
            let has_sizes = forwards.all(|op| op.allocates().activations == TrainSetup::ACTIVATION);
            Ok(has_sizes.then(|| schedule.program.clone()))
        }
    }
}

fn peak_activations(program: &Program) -> Option<Vec<u64>> {
    let graph = Graph::new(program, Assumptions::default());
    let timeline = Timing::default().simulate(&graph);
    let peak = |worker| timeline.memory(worker).map(|sample| sample.held.activations.0).max().unwrap_or(0);
    timeline.is_complete().then(|| program.workers().map(peak).collect())
}

impl TrainingReport {
    /// Whether the parameters are those of one device that ran the batch alone.
    pub fn parameters_agree(&self) -> bool {
        self.parameter_error.is_some_and(|error| error <= self.tolerance)
    }

    /// Whether each worker's peak is the simulated one. `None` if there is no simulated peak.
    pub fn peaks_agree(&self) -> Option<bool> {
        self.simulated_peak_activation_bytes.as_ref().map(|simulated| *simulated == self.peak_activation_bytes)
    }
}
