//! A replay beside its prediction.

use debubble_gpu::{Observation, RankLayout, SmClock};
use debubble_reports::internal::StepReport;
use debubble_sim::internal::{Agreement, CostNote, Overhead};
use debubble_sim::{Bytes, Nanos, OpRef, Program, Timeline, WorkerId};
use serde::Serialize;

use super::behaviour::Behaviour;
use super::saved;
use super::spec::{ComputeKind, Percent, Via};
use super::train::TrainingReport;
use super::transport::UntimedReason;
use crate::verdict::Verdict;

/// A step time this close to the prediction agrees, however short the step. It is the GPU's jitter.
const JITTER: Nanos = Nanos::from_micros(50);

/// The verdict on a schedule, and what it did on the GPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayReport {
    format: &'static str,
    version: u32,
    /// The schedule's name and shape.
    pub schedule: String,
    /// Whether the checker calls it safe.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// `None` if it is unsafe and was not run.
    #[serde(flatten)]
    pub run: Option<ReplayRun>,
}

/// What a schedule did on the GPU.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayRun {
    /// The GPU's name.
    pub gpu: String,
    /// How messages travelled.
    pub via: Via,
    /// Where NCCL's ranks ran, if NCCL was used.
    pub ranks: Option<RankLayout>,
    /// What NCCL moved for a transfer of no stated size.
    pub unsized_message_bytes: Option<Bytes>,
    /// What compute ops ran.
    pub compute: ComputeKind,
    /// What the simulation says that it does.
    pub expected: Behaviour,
    /// What it did.
    pub observed: Behaviour,
    /// Whether the behaviour, the step time and any training are as predicted.
    pub agrees: bool,
    /// Why the step time is not compared, if it is not.
    #[serde(rename = "times_not_judged")]
    pub untimed: Option<UntimedReason>,
    /// The error of NCCL or CUDA, if one stopped the run.
    pub failure: Option<String>,
    /// After a hang: the op at the head of each stream and host that had not finished.
    pub stuck: Vec<ReplayedOp>,
    /// The ops that got another message than they asked for.
    pub wrong_messages: Vec<WrongMessage>,
    /// Whether each op was kept on the host until it could run, because the GPU's queues were too few or too short.
    pub holds_ops_back: bool,
    /// The delays between ops, as measured before the run.
    pub overhead: Overhead,
    /// The least time of a copy.
    #[serde(rename = "empty_transfer_ns")]
    pub empty_transfer: Nanos,
    /// The speed of a copy, if it was measured.
    pub copy_bytes_per_second: Option<f64>,
    /// With transformer layers: how fast the GPU ran.
    pub sm_clock: Option<SmClock>,
    /// With training: how the parameters and the memory came out.
    pub training: Option<TrainingReport>,
    /// Where each cost came from.
    pub costs: Vec<CostNote>,
    /// `None` unless both the simulation and the run ended.
    #[serde(flatten)]
    pub times: Option<ReplayTimes>,
    #[serde(skip)]
    pub(super) workers: usize,
    #[serde(skip)]
    pub(super) tolerance: Percent,
    #[serde(skip)]
    pub(super) has_mismatch: bool,
    /// The main cause of idle time in the measured timeline, for the text.
    #[serde(skip)]
    pub(super) idle_cause: Option<String>,
}

/// The predicted and the measured times.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayTimes {
    /// The predicted step time.
    #[serde(rename = "predicted_step_time_ns")]
    pub predicted_step_time: Nanos,
    /// The step time of the median run.
    #[serde(rename = "measured_step_time_ns")]
    pub measured_step_time: Nanos,
    /// As a share of the measured time. It is negative when the prediction is too short.
    pub step_time_error: f64,
    /// The mean distance between an op's predicted and measured start, over compute ops and transfers.
    #[serde(rename = "mean_start_error_ns")]
    pub mean_start_error: Nanos,
    /// The greatest such distance.
    #[serde(rename = "worst_start_error_ns")]
    pub worst_start_error: Nanos,
    /// The step time of every run, in order.
    #[serde(rename = "step_times_ns")]
    pub step_times: Vec<Nanos>,
    /// The figures of the median run.
    pub measured: StepReport,
}

/// One op of a replayed program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReplayedOp {
    /// Its worker.
    pub worker: WorkerId,
    /// Its name, or what it does.
    pub op: String,
    /// Its stream, unless it runs on the host.
    pub stream: Option<String>,
}

/// An op that got another message than it asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WrongMessage {
    /// The receive or the collective.
    pub receiver: ReplayedOp,
    /// The op that sent the message. For bytes that no op sent, it is the receiver again.
    pub sender: ReplayedOp,
    #[serde(skip)]
    pub(super) has_known_sender: bool,
}

/// How a run compares with its prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conclusion {
    AsPredicted,
    /// NCCL may hang, fail or deliver garbage when matched ops differ in size or kind.
    UndefinedInNccl,
    /// NCCL completed a deadlock, as it does with small messages.
    HangHiddenByBuffers,
    WrongParameters,
    WrongPeakMemory,
    WrongStepTime,
    WrongBehaviour,
}

impl Conclusion {
    pub(super) fn agrees(self) -> bool {
        matches!(self, Self::AsPredicted | Self::UndefinedInNccl)
    }
}

impl ReplayReport {
    pub(super) fn new(schedule: String, verdict: Verdict, run: Option<ReplayRun>) -> Self {
        Self { format: saved::FORMAT, version: saved::VERSION, schedule, verdict, run }
    }
}

impl ReplayRun {
    pub(super) fn conclusion(&self) -> Conclusion {
        let is_as_expected = self.observed == self.expected && self.failure.is_none();
        let is_undefined = self.via == Via::Nccl && self.has_mismatch && self.observed != Behaviour::Completes;
        let is_off = |times: &ReplayTimes| {
            times.step_time_error.abs() * 100.0 > self.tolerance.0
                && times.predicted_step_time.0.abs_diff(times.measured_step_time.0) > JITTER.0
        };
        let hides_hang = self.via == Via::Nccl && self.expected == Behaviour::Hangs && self.stuck.is_empty();
        match &self.training {
            _ if hides_hang && !is_undefined => Conclusion::HangHiddenByBuffers,
            Some(training) if !training.parameters_agree() => Conclusion::WrongParameters,
            Some(training) if training.peaks_agree() == Some(false) => Conclusion::WrongPeakMemory,
            _ if !is_as_expected && !is_undefined => Conclusion::WrongBehaviour,
            _ if self.untimed.is_none() && self.times.as_ref().is_some_and(is_off) => Conclusion::WrongStepTime,
            _ if is_as_expected => Conclusion::AsPredicted,
            _ => Conclusion::UndefinedInNccl,
        }
    }
}

impl ReplayTimes {
    pub(super) fn new(predicted: &Timeline<'_>, measured: &Timeline<'_>, runs: &[Observation]) -> Option<Self> {
        let times =
            (predicted.is_complete() && measured.is_complete()).then(|| Agreement::between(predicted, measured))?;
        Some(Self {
            predicted_step_time: times.predicted,
            measured_step_time: times.measured,
            step_time_error: times.step_error(),
            mean_start_error: times.mean_start_error,
            worst_start_error: times.worst_start_error,
            step_times: runs.iter().map(Observation::step_time).collect(),
            measured: StepReport::new(measured),
        })
    }
}

impl ReplayedOp {
    pub(super) fn new(op: OpRef<'_>, program: &Program) -> Self {
        let stream = (!op.kind().is_on_host()).then(|| program.stream_name(op.stream()).into());
        Self { worker: op.worker(), op: op.to_string(), stream }
    }
}
