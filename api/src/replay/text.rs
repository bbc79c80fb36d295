//! A replay's report as text.

use std::io::{self, Write};

use debubble_gpu::SmClock;
use debubble_reports::internal::printable;
use debubble_sim::Warning;
use debubble_sim::internal::Overhead;

use super::behaviour::Behaviour;
use super::report::{Conclusion, ReplayReport, ReplayRun, ReplayedOp, WrongMessage};
use super::spec::ComputeKind;
use super::train::TrainingReport;
use crate::command::{Outcome, Report};
use crate::error::{Error, ErrorKind};
use crate::gpu::describe_ranks;
use crate::text::{Text, counted};

const WRONG_MESSAGES_SHOWN: usize = 5;
const PEAKS_SHOWN: usize = 8;

/// Each with its label.
type Lines = Vec<(String, String)>;

impl Report for ReplayReport {
    fn outcome(&self) -> Outcome {
        if self.run.as_ref().is_some_and(|run| run.agrees) { self.verdict.outcome } else { Outcome::Unsafe }
    }

    fn warnings(&self) -> &[Warning] {
        &self.verdict.warnings
    }

    fn refusal(&self) -> Option<Error> {
        let Some(run) = &self.run else {
            let message = "the schedule is unsafe, so it was not run; --allow-unsafe runs it";
            return Some(Error::new(ErrorKind::Unsafe, message));
        };
        run.failure.as_ref().filter(|_| self.verdict.is_safe()).map(|failure| Error::new(ErrorKind::NoGpu, failure))
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        if let Some(run) = &self.run {
            writeln!(out, "{}\n", printable(&self.schedule))?;
            let training = run.training.as_ref().map_or_else(Vec::new, training_lines);
            let last = vec![line("replay", conclusion(run))];
            for (label, text) in [setup_lines(run), time_lines(run), fault_lines(run), training, last].concat() {
                writeln!(out, "{label:<12}{}", printable(&text))?;
            }
            writeln!(out)?;
        }
        self.verdict.render(out)
    }
}

fn line(label: &str, text: impl ToString) -> (String, String) {
    (label.into(), text.to_string())
}

fn setup_lines(run: &ReplayRun) -> Lines {
    let work = match run.compute {
        ComputeKind::Timed => "timed kernels",
        ComputeKind::Layers => "transformer layers",
        ComputeKind::Train => "a small network",
    };
    let version = run.ranks.as_ref().and_then(|ranks| ranks.nccl_version.as_ref());
    let via = version.map_or("device copies".into(), |version| format!("NCCL {version}"));
    let mut lines = vec![line("GPU", format!("{}, {work} and {via}", run.gpu))];
    lines.extend(run.ranks.as_ref().map(|ranks| line("ranks", describe_ranks(ranks))));
    lines.extend(
        run.unsized_message_bytes.map(|size| line("messages", format!("{size} where the schedule states no size"))),
    );
    lines.extend(run.sm_clock.map(|clock| line("clock", describe_clock(clock))));
    lines
}

fn describe_clock(clock: SmClock) -> String {
    let SmClock { mean_mhz, top_mhz, .. } = clock;
    if clock.is_throttled() {
        format!("throttled to {mean_mhz} of {top_mhz} MHz, so times depend on the load")
    } else {
        format!("{mean_mhz} MHz, not throttled")
    }
}

fn time_lines(run: &ReplayRun) -> Lines {
    if let Some(reason) = run.untimed {
        return vec![line("times", format!("not compared, since {reason}"))];
    }
    let Overhead { launch, post, handshake, .. } = run.overhead;
    let mut lines =
        vec![line("overhead", format!("{launch} a kernel and {} a transfer, measured beforehand", post + handshake))];
    if run.holds_ops_back {
        lines.push(line(
            "",
            "each op waits on the host until it can run, since the GPU's queues are too few or too short",
        ));
    }
    if let Some(times) = &run.times {
        let count = times.step_times.len();
        let median = if count > 1 { format!(", the median of {count} runs") } else { String::new() };
        lines.extend([
            line("predicted", times.predicted_step_time),
            line("measured", format!("{}{median}", times.measured_step_time)),
            line("error", format!("{:+.3}% of the step time", 100.0 * times.step_time_error)),
            line(
                "op starts",
                format!("off by {} on average, {} at worst", times.mean_start_error, times.worst_start_error),
            ),
        ]);
    }
    lines.extend(run.idle_cause.as_ref().map(|cause| line("why", cause)));
    lines
}

fn fault_lines(run: &ReplayRun) -> Lines {
    let mut lines = Vec::new();
    if run.observed == Behaviour::Hangs {
        lines.push(
            run.failure.as_ref().map_or(line("stalled", "the watchdog freed the GPU"), |cause| line("failed", cause)),
        );
        for worker in 0..run.workers {
            let places: Vec<String> = run.stuck.iter().filter(|op| op.worker.index() == worker).map(place).collect();
            let places = if places.is_empty() { "finished".into() } else { places.join("; ") };
            lines.push(line(&format!("worker {worker}"), places));
        }
    }
    for WrongMessage { receiver, sender, has_known_sender } in run.wrong_messages.iter().take(WRONG_MESSAGES_SHOWN) {
        let what = match has_known_sender {
            true => format!("was matched with {} of worker {}", sender.op, sender.worker),
            false => "got bytes that no op sent it".into(),
        };
        lines.push(line("wrong data", format!("{} on worker {} {what}", receiver.op, receiver.worker)));
    }
    let more = run.wrong_messages.len().saturating_sub(WRONG_MESSAGES_SHOWN);
    lines.extend((more > 0).then(|| line("", format!("and {more} more"))));
    lines
}

fn place(op: &ReplayedOp) -> String {
    match &op.stream {
        Some(stream) => format!("stream `{stream}` at {}", op.op),
        None => format!("host at {}", op.op),
    }
}

fn training_lines(training: &TrainingReport) -> Lines {
    let TrainingReport { parameter_movement, tolerance, worst_worker, worst_stage, .. } = training;
    let (steps, optimizer) = (counted(training.steps as usize, "step", "steps"), training.optimizer.name());
    let place = format!("stage {worst_stage} of worker {worst_worker}");
    let parameters = match training.parameter_error {
        Some(error) => {
            format!("differ from one device's by {error:.1e} at worst, on {place}; the limit is {tolerance:e}")
        }
        None => format!("not finite on {place}"),
    };
    let simulated = match &training.simulated_peak_activation_bytes {
        Some(peaks) if *peaks == training.peak_activation_bytes => "as simulated".into(),
        Some(peaks) => format!("where the simulation has {}", list(peaks)),
        None => "with no simulated peak for this network".into(),
    };
    vec![
        line(
            "training",
            format!("{steps} of {optimizer}, which moved every stage by {parameter_movement:.1e} or more"),
        ),
        line("parameters", parameters),
        line("activations", format!("peaks of {} bytes, {simulated}", list(&training.peak_activation_bytes))),
    ]
}

fn list(peaks: &[u64]) -> String {
    let shown: Vec<String> = peaks.iter().take(PEAKS_SHOWN).map(u64::to_string).collect();
    format!("{}{}", shown.join(", "), if peaks.len() > PEAKS_SHOWN { ", ..." } else { "" })
}

fn conclusion(run: &ReplayRun) -> String {
    let observed = if run.failure.is_some() { "ends in an error" } else { run.observed.words() };
    let other_behaviour =
        format!("disagrees: it {observed}, where the simulation says that it {}", run.expected.words());
    match run.conclusion() {
        Conclusion::AsPredicted => format!("agrees: it {observed}, as predicted"),
        Conclusion::UndefinedInNccl => {
            format!("agrees: it {observed}, which NCCL may do when matched ops differ in size or kind")
        }
        Conclusion::HangHiddenByBuffers => other_behaviour + ". NCCL buffers small messages; --buffer predicts that",
        Conclusion::WrongParameters => "disagrees: the parameters are not those of one device".into(),
        Conclusion::WrongPeakMemory => "disagrees: the peak of activations is not the simulated one".into(),
        Conclusion::WrongStepTime => format!("disagrees: the step time is off by more than {}%", run.tolerance.0),
        Conclusion::WrongBehaviour => other_behaviour,
    }
}
