//! `--compute train`: the parameters are held against a reference, and the allocator against the simulation.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use debubble_gpu::{Compute, Observation, Optimizer, TrainSetup};
use debubble_schedules::StageCosts;
use debubble_schedules::internal::Layer;
use debubble_sim::{ActionKind, Assumptions, Bytes, Graph, OpRef, Program};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::schedule::{Schedule, ScheduleArgs};

/// How many workers' peaks the text lists.
const SHOWN: usize = 8;

pub fn optimizer_parser() -> impl TypedValueParser<Value = Optimizer> {
    let all = || Optimizer::ALL.iter().copied();
    PossibleValuesParser::new(all().map(Optimizer::name))
        .map(move |name| all().find(|optimizer| optimizer.name().eq_ignore_ascii_case(&name)).unwrap_or_default())
}

pub fn check_options(trains: bool, optimizer: Option<Optimizer>, steps: u32) -> Result<()> {
    let most = TrainSetup::MAX_STEPS;
    if !trains && optimizer.is_some() {
        return Err(Error::input("--optimizer needs --compute train"));
    }
    if trains && steps > most {
        return Err(Error::input(format_args!("training takes at most {most} steps, since rounding errors add up")));
    }
    Ok(())
}

/// The schedule as it must be for training: a stage with two copies has their gradients summed.
pub fn load(args: &ScheduleArgs) -> Result<Schedule> {
    let mut args = args.clone();
    args.pipeline.sum_copies = true;
    args.load()
}

/// The network that a schedule is to train, and what the simulation expects of its memory.
pub struct TrainJob {
    setup: TrainSetup,
    simulated_peaks: Option<Vec<Bytes>>,
}

/// What came of training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Training {
    pub optimizer: Optimizer,
    pub steps: u32,
    /// Relative by norm, on the worst stage of the worst worker. `None` if a parameter is not finite.
    pub parameter_error: Option<f64>,
    pub worst_worker: u32,
    pub worst_stage: u32,
    pub tolerance: f64,
    /// How far the reference moved the stage that moved least, in the same measure.
    pub parameter_movement: f64,
    /// By worker.
    pub peak_activation_bytes: Vec<u64>,
    /// `None` if the program has sizes of its own, or never ends in the simulation.
    pub simulated_peak_activation_bytes: Option<Vec<u64>>,
}

impl TrainJob {
    /// Refuses a schedule that cannot be trained. It needs no GPU.
    pub fn new(args: &ScheduleArgs, schedule: &Schedule, optimizer: Optimizer) -> Result<Self> {
        let mut setup = TrainSetup::new(optimizer);
        setup.recompute = args.pipeline.recompute && schedule.pipeline.is_some();
        let layers = (0..).zip(schedule.layered.iter().flat_map(|model| &model.layers));
        setup.frozen_stages = layers.filter(|(_, layer)| !has_parameters(layer)).map(|(stage, _)| stage).collect();
        setup.check_program(&schedule.program)?;
        let simulated_peaks = with_network_sizes(schedule, &setup)?.as_ref().and_then(peak_activations);
        Ok(Self { setup, simulated_peaks })
    }

    pub fn compute(&self) -> Compute {
        Compute::Train(self.setup.clone())
    }

    /// Judges the last of `runs`. If that one stalled, there is nothing to judge.
    pub fn judge(&self, program: &Program, runs: &[Observation]) -> Result<Option<Training>> {
        let Some(trained) = runs.last().and_then(|run| run.readings.trained.as_ref()) else { return Ok(None) };
        let accuracy = trained.accuracy(program, &self.setup)?;
        Ok(Some(Training {
            optimizer: self.setup.optimizer,
            steps: trained.steps(),
            parameter_error: accuracy.error.is_finite().then_some(accuracy.error),
            worst_worker: accuracy.worker.0,
            worst_stage: accuracy.stage,
            tolerance: TrainSetup::TOLERANCE,
            parameter_movement: accuracy.movement,
            peak_activation_bytes: trained.peak_activations().map(|peak| peak.0).collect(),
            simulated_peak_activation_bytes: (self.simulated_peaks.as_ref())
                .map(|peaks| peaks.iter().map(|peak| peak.0).collect()),
        }))
    }
}

fn has_parameters(layer: &Layer) -> bool {
    layer.weights > Bytes(0) && !layer.gradients.is_empty()
}

/// The program that the schedule gives when it is told the sizes of the network's activations. A program
/// file cannot be told, so it counts only if it has those sizes already.
fn with_network_sizes(schedule: &Schedule, setup: &TrainSetup) -> Result<Option<Program>> {
    if let Some(loaded) = &schedule.pipeline {
        let mut costs = loaded.costs.clone();
        costs.message = TrainSetup::INPUT;
        costs.map_stages(|given| {
            let mut stage = StageCosts::new(given.forward, given.backward_input, given.backward_weight);
            (stage.activation, stage.kept_for_weight) = (TrainSetup::ACTIVATION, TrainSetup::KEPT_FOR_WEIGHT);
            stage
        });
        let costs = if setup.recompute { costs.with_recomputation() } else { costs };
        return loaded.program_with(&costs).map(Some).map_err(Error::input);
    }
    if let Some(model) = &schedule.layered {
        let mut layers = model.layers.clone();
        layers.iter_mut().for_each(|layer| layer.activation = TrainSetup::ACTIVATION);
        return (model.lower)(&layers).map(Some).map_err(Error::input);
    }
    let is_forward = |op: &OpRef<'_>| op.actions().map(|action| action.kind).eq([ActionKind::Forward]);
    let mut forwards = schedule.program.ops().filter(is_forward);
    Ok(forwards.all(|op| op.allocates().activations == TrainSetup::ACTIVATION).then(|| schedule.program.clone()))
}

fn peak_activations(program: &Program) -> Option<Vec<Bytes>> {
    let graph = Graph::new(program, Assumptions::default());
    let timeline = graph.simulate();
    let peak = |worker| timeline.memory(worker).map(|sample| sample.held.activations).max().unwrap_or_default();
    timeline.is_complete().then(|| program.workers().map(peak).collect())
}

impl Training {
    pub fn parameters_agree(&self) -> bool {
        self.parameter_error.is_some_and(|error| error <= self.tolerance)
    }

    /// `None` if there is no simulated peak.
    pub fn peaks_agree(&self) -> Option<bool> {
        self.simulated_peak_activation_bytes.as_ref().map(|simulated| *simulated == self.peak_activation_bytes)
    }

    /// What differs, if anything does.
    pub fn fault(&self) -> Option<&'static str> {
        if !self.parameters_agree() {
            return Some("the parameters are not those of one device");
        }
        (self.peaks_agree() == Some(false)).then_some("the peak of activations is not the simulated one")
    }

    /// Lines of the text result, each with its label.
    pub fn lines(&self) -> [(&'static str, String); 3] {
        let Self { steps, parameter_movement, tolerance, worst_worker, worst_stage, .. } = self;
        let (optimizer, noun) = (self.optimizer.name(), if *steps == 1 { "step" } else { "steps" });
        let place = format!("stage {worst_stage} of worker {worst_worker}");
        let parameters = match self.parameter_error {
            Some(error) => format!("{error:.1e} from one device's at worst, on {place}; the limit is {tolerance:e}"),
            None => format!("not finite on {place}"),
        };
        let simulated = match &self.simulated_peak_activation_bytes {
            Some(peaks) if *peaks == self.peak_activation_bytes => "as simulated".into(),
            Some(peaks) => format!("where the simulation has {}", list(peaks)),
            None => "with no simulated peak for this network".into(),
        };
        [
            (
                "training",
                format!("{steps} {noun} of {optimizer}, which moved every stage by {parameter_movement:.1e} or more"),
            ),
            ("parameters", parameters),
            ("activations", format!("peaks of {} bytes, {simulated}", list(&self.peak_activation_bytes))),
        ]
    }
}

fn list(peaks: &[u64]) -> String {
    let shown: Vec<String> = peaks.iter().take(SHOWN).map(u64::to_string).collect();
    format!("{}{}", shown.join(", "), if peaks.len() > SHOWN { ", ..." } else { "" })
}
