//! What a replay prints.

use std::io::{self, Write};

use debubble_gpu::{Calibration, Observation, RankLayout};
use debubble_reports::internal::{StepReport, printable, why_idle};
use debubble_sim::internal::{Agreement, Overhead};
use debubble_sim::{Bytes, Finding, Nanos, OpId, OpRef, Timeline};
use serde_json::{Map, Value, json};

use super::train::Training;
use super::{Args, Compute, layers, saved, transport};
use crate::judge::Judgement;
use crate::schedule::Schedule;

/// A step time this close to the prediction agrees, however short the step: it is the GPU's jitter.
const JITTER: Nanos = Nanos::from_micros(50);

/// How many wrong messages the text lists.
const SHOWN: usize = 5;

/// What a program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Behaviour {
    Completes,
    Hangs,
    WrongMessage,
}

impl Behaviour {
    pub fn expected(predicted: &Timeline<'_>, findings: &[Finding]) -> Self {
        let is_mix_up = |finding: &Finding| matches!(finding, Finding::WrongMessage(..)) || is_mismatch(finding);
        Self::of(!predicted.is_complete(), findings.iter().any(is_mix_up))
    }

    pub fn observed(seen: &Observation) -> Self {
        Self::of(!seen.stuck.is_empty(), !seen.wrong_messages.is_empty())
    }

    fn of(hangs: bool, mixes_up: bool) -> Self {
        match (hangs, mixes_up) {
            (true, _) => Self::Hangs,
            (false, true) => Self::WrongMessage,
            (false, false) => Self::Completes,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Completes => "completes",
            Self::Hangs => "hangs",
            Self::WrongMessage => "delivers a wrong message",
        }
    }
}

fn is_mismatch(finding: &Finding) -> bool {
    matches!(finding, Finding::SizeMismatch(..) | Finding::CollectiveMismatch(..))
}

/// A replay beside its prediction.
pub struct Outcome<'a> {
    pub args: &'a Args,
    pub schedule: &'a Schedule,
    pub judgement: &'a Judgement,
    pub gpu: &'a str,
    /// Where NCCL's ranks ran, if it was used.
    pub ranks: Option<RankLayout>,
    /// What NCCL moved for a transfer of no stated size.
    pub unsized_bytes: Option<Bytes>,
    /// Why times are not judged.
    pub untimed: Option<&'static str>,
    pub calibration: Calibration,
    pub predicted: &'a Timeline<'a>,
    pub measured: &'a Timeline<'a>,
    /// The run that `measured` shows.
    pub seen: &'a Observation,
    /// Of every run, in order.
    pub step_times: Vec<Nanos>,
    pub training: Option<Training>,
}

impl Outcome<'_> {
    pub fn agrees(&self) -> bool {
        let is_on_time = |times: Agreement| {
            times.step_error().abs() * 100.0 <= self.args.tolerance
                || times.predicted.0.abs_diff(times.measured.0) <= JITTER.0
        };
        let is_as_expected = self.observed() == self.expected() && self.seen.failure.is_none();
        (is_as_expected || self.is_undefined())
            && (self.untimed.is_some() || self.times().is_none_or(is_on_time))
            && self.training_fault().is_none()
    }

    /// NCCL may hang, fail or garble when ops that meet differ in size or kind.
    fn is_undefined(&self) -> bool {
        self.ranks.is_some()
            && self.observed() != Behaviour::Completes
            && self.judgement.verdict.findings.iter().any(is_mismatch)
    }

    pub fn json(&self) -> Map<String, Value> {
        let op = |id: OpId| json!({"worker": self.op(id).worker(), "op": self.op(id).to_string(), "stream": self.stream_of(id)});
        let wrong_messages =
            self.seen.wrong_messages.iter().map(|(got, sent)| json!({"receiver": op(*got), "sender": op(*sent)}));
        let head = json!({"format": saved::FORMAT, "version": saved::VERSION, "schedule": self.schedule.title});
        let body = json!({
            "gpu": self.gpu,
            "via": self.args.transport.via(),
            "ranks": self.ranks,
            "unsized_message_bytes": self.unsized_bytes,
            "compute": self.args.compute,
            "expected": self.expected(),
            "observed": self.observed(),
            "agrees": self.agrees(),
            "times_not_judged": self.untimed,
            "failure": self.seen.failure,
            "stuck": Value::from_iter(self.seen.stuck.iter().copied().map(op)),
            "wrong_messages": Value::from_iter(wrong_messages),
            "holds_ops_back": self.calibration.holds_ops_back,
            "overhead": self.calibration.overhead,
            "empty_transfer_ns": self.calibration.empty_transfer,
            "copy_bytes_per_second": self.calibration.copy_bytes_per_second,
            "sm_clock": self.seen.readings.sm_clock,
            "training": self.training,
            "costs": self.schedule.costs,
        });
        let times = self.times().map(|times| {
            json!({
                "predicted_step_time_ns": times.predicted,
                "measured_step_time_ns": times.measured,
                "step_time_error": times.step_error(),
                "mean_start_error_ns": times.mean_start_error,
                "worst_start_error_ns": times.worst_start_error,
                "step_times_ns": self.step_times,
                "measured": StepReport::explained(self.measured),
            })
        });
        let parts = [head, self.judgement.json().into(), body, times.unwrap_or_default()];
        parts.iter().filter_map(Value::as_object).flat_map(Map::clone).collect()
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}\n", printable(&self.schedule.title))?;
        let mut line = |label: &str, text: String| writeln!(out, "{label:<12}{}", printable(&text));
        let work = match self.args.compute {
            Compute::Timed => "timed kernels",
            Compute::Layers => "transformer layers",
            Compute::Train => "a small network",
        };
        let version = self.ranks.as_ref().and_then(|ranks| ranks.nccl_version.as_ref());
        let via = version.map_or("device copies".into(), |version| format!("NCCL {version}"));
        line("GPU", format!("{}, {work} and {via}", self.gpu))?;
        if let Some(ranks) = &self.ranks {
            line("ranks", transport::describe(ranks))?;
        }
        if let Some(size) = self.unsized_bytes {
            line("messages", format!("{size} where the schedule states no size"))?;
        }
        if let Some(clock) = self.seen.readings.sm_clock {
            line("clock", layers::describe_clock(clock))?;
        }
        let Overhead { launch, post, handshake, .. } = self.calibration.overhead;
        match self.untimed {
            Some(reason) => line("times", format!("not judged, since {reason}"))?,
            None => {
                line("overhead", format!("{launch} a kernel and {} a transfer, measured beforehand", post + handshake))?
            }
        }
        if self.calibration.holds_ops_back {
            line(
                "",
                "each op waits on the host for its turn, since the GPU has too few queues or too short ones".into(),
            )?;
        }
        if let Some(times) = self.times().filter(|_| self.untimed.is_none()) {
            line("predicted", format!("{}", times.predicted))?;
            let runs = if self.step_times.len() > 1 {
                format!(", the median of {} runs", self.step_times.len())
            } else {
                String::new()
            };
            line("measured", format!("{}{runs}", times.measured))?;
            line("error", format!("{:+.3}% of the step time", 100.0 * times.step_error()))?;
            line(
                "op starts",
                format!("off by {} on average, {} at worst", times.mean_start_error, times.worst_start_error),
            )?;
        }
        if let Some(why) = why_idle(self.measured).filter(|_| self.untimed.is_none()) {
            line("why", why)?;
        }
        if self.observed() == Behaviour::Hangs {
            match &self.seen.failure {
                Some(failure) => line("failed", failure.clone())?,
                None => line("stalled", "the watchdog freed the GPU".into())?,
            }
            for worker in self.schedule.program.workers() {
                let stuck = self.seen.stuck.iter().filter(|op| self.op(**op).worker() == worker);
                let places: Vec<String> = stuck.map(|op| self.place_of(*op)).collect();
                line(
                    &format!("worker {worker}"),
                    if places.is_empty() { "finished".into() } else { places.join("; ") },
                )?;
            }
        }
        for (got, sent) in self.seen.wrong_messages.iter().take(SHOWN) {
            let (got, sent) = (self.op(*got), self.op(*sent));
            let met = if got.id() == sent.id() {
                "got bytes that no op sent it".into()
            } else {
                format!("met {sent} of worker {}", sent.worker())
            };
            line("mix-up", format!("{got} on worker {} {met}", got.worker()))?;
        }
        if self.seen.wrong_messages.len() > SHOWN {
            line("", format!("and {} more", self.seen.wrong_messages.len() - SHOWN))?;
        }
        for (label, text) in self.training.iter().flat_map(Training::lines) {
            line(label, text)?;
        }
        line("replay", self.conclusion())?;
        writeln!(out)?;
        self.judgement.write_text(out)
    }

    fn conclusion(&self) -> String {
        let (observed, expected) = (self.observed().words(), self.expected().words());
        let observed = if self.seen.failure.is_some() { "ends in an error" } else { observed };
        let hides_hang = self.ranks.is_some() && !self.predicted.is_complete() && self.seen.stuck.is_empty();
        if self.agrees() && observed == expected {
            format!("agrees: it {observed}, as predicted")
        } else if self.agrees() {
            format!("agrees: it {observed}, which NCCL may do when ops that meet differ in size or kind")
        } else if hides_hang {
            format!(
                "disagrees: it {observed}, where the simulation says that it hangs. NCCL buffers small messages; --buffer predicts that"
            )
        } else if let Some(fault) = self.training_fault() {
            format!("disagrees: {fault}")
        } else if observed == expected {
            format!("disagrees: the step time is off by more than {}%", self.args.tolerance)
        } else {
            format!("disagrees: it {observed}, where the simulation says that it {expected}")
        }
    }

    fn training_fault(&self) -> Option<&'static str> {
        self.training.as_ref()?.fault()
    }

    fn expected(&self) -> Behaviour {
        Behaviour::expected(self.predicted, &self.judgement.verdict.findings)
    }

    fn observed(&self) -> Behaviour {
        Behaviour::observed(self.seen)
    }

    fn times(&self) -> Option<Agreement> {
        (self.predicted.is_complete() && self.measured.is_complete())
            .then(|| Agreement::between(self.predicted, self.measured))
    }

    fn op(&self, id: OpId) -> OpRef<'_> {
        self.schedule.program.op(id)
    }

    fn stream_of(&self, id: OpId) -> Option<&str> {
        let op = self.op(id);
        (!op.kind().is_on_host()).then(|| self.schedule.program.stream_name(op.stream()))
    }

    fn place_of(&self, id: OpId) -> String {
        match self.stream_of(id) {
            Some(stream) => format!("stream `{stream}` at {}", self.op(id)),
            None => format!("host at {}", self.op(id)),
        }
    }
}
