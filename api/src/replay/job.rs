//! The steps of a replay: check the schedule, measure the GPU, predict, run, and compare.

use debubble_gpu::{Calibration, Caller, Compute, Observation, Rendezvous, TrainSetup};
use debubble_reports::internal::why_idle;
use debubble_sim::internal::Timing;
use debubble_sim::{Graph, Program, Timeline};

use super::behaviour::{Behaviour, median_or_faulty};
use super::layers::LayerJob;
use super::report::{ReplayReport, ReplayRun, ReplayTimes, ReplayedOp, WrongMessage};
use super::saved::Timelines;
use super::spec::{ComputeKind, Percent, ReplaySpec, Via};
use super::train::{self, TrainJob};
use super::transport::{Transport, UntimedReason};
use crate::command::Command;
use crate::draw::Drawing;
use crate::error::{Error, Result};
use crate::files::Files;
use crate::gpu;
use crate::monitor::{Monitor, Progress};
use crate::schedule::{Schedule, no_effect};
use crate::verdict::{Checks, Verdict};

const DEFAULT_RUNS: u32 = 3;
const DEFAULT_TOLERANCE: Percent = Percent(5.0);

impl Command for ReplaySpec {
    /// Under a launcher, only rank 0 has a report.
    type Report = Option<ReplayReport>;

    fn finishes_on_stop(&self) -> bool {
        true
    }

    fn execute(&self, monitor: &dyn Monitor) -> Result<Option<ReplayReport>> {
        gpu::with_caller(monitor, |caller| {
            let via = self.transport.resolve_via()?;
            let joined =
                if via == Via::Nccl { gpu::join_launcher(caller, monitor)? } else { Some(Rendezvous::default()) };
            let Some(rendezvous) = joined else { return Ok(None) };
            let files = Files::default();
            let report = Job::new(self, via, &files)?.run(caller, rendezvous, monitor)?;
            files.commit().map(|()| Some(report))
        })
    }
}

struct Job<'a> {
    spec: &'a ReplaySpec,
    files: &'a Files,
    via: Via,
    kind: ComputeKind,
    checks: Checks,
    drawing: Drawing,
    schedule: Schedule,
    verdict: Verdict,
    layers: Option<LayerJob>,
}

/// What is known before the schedule first runs.
struct Prediction {
    untimed: Option<UntimedReason>,
    calibration: Calibration,
    /// The schedule's program, with the times that its transfers will take.
    program: Program,
}

impl<'a> Job<'a> {
    /// Reads and checks everything. It needs no GPU.
    fn new(spec: &'a ReplaySpec, via: Via, files: &'a Files) -> Result<Self> {
        let (kind, checks) = (spec.compute.unwrap_or(ComputeKind::Timed), spec.transport.checks());
        let drawing = spec.draw.resolve(files)?;
        spec.save.iter().try_for_each(|path| files.reserve(path))?;
        check_training_options(spec, kind)?;
        let (layers, mut schedule) = if kind == ComputeKind::Layers {
            LayerJob::new(&spec.schedule, checks.assumptions, files).map(|(job, schedule)| (Some(job), schedule))?
        } else {
            let pricing = spec.schedule.costs.resolve(files)?;
            let mut schedule = match kind {
                ComputeKind::Train => train::load(&spec.schedule, &pricing, checks.assumptions, files)?,
                _ => spec.schedule.load_priced(&pricing, checks.assumptions, files)?,
            };
            schedule.warnings.extend(pricing.contention_left_out("a replay"));
            (None, schedule)
        };
        schedule.timing = Timing::default();
        let verdict = checks.check(&schedule)?;
        Ok(Self { spec, files, via, kind, checks, drawing, schedule, verdict, layers })
    }

    fn run(mut self, caller: Caller<'_>, rendezvous: Rendezvous, monitor: &dyn Monitor) -> Result<ReplayReport> {
        let (spec, is_safe) = (self.spec, self.verdict.is_safe());
        if !is_safe && !spec.allow_unsafe {
            return Ok(ReplayReport::new(self.schedule.title, self.verdict, None));
        }
        let train = (self.kind == ComputeKind::Train)
            .then(|| TrainJob::new(&spec.schedule, &self.schedule, spec.optimizer.unwrap_or_default()))
            .transpose()?;
        let compute = self.layers.as_ref().map(LayerJob::compute).or(train.as_ref().map(TrainJob::compute));
        let compute = compute.unwrap_or(Compute::Timed);

        monitor.progress(&Progress::new("measuring the GPU"));
        let mut transport = match self.via {
            Via::Copy => Transport::copies(caller, &self.schedule.program)?,
            Via::Nccl => {
                Transport::nccl(caller, rendezvous, &spec.transport, &self.schedule.program, is_safe, monitor)?
            }
        };
        let prediction = self.predict(&mut transport, &compute)?;
        monitor.progress(&Progress::new("running the schedule"));
        let default_runs = if prediction.untimed.is_some() && train.is_none() { 1 } else { DEFAULT_RUNS };
        let runs = transport.backend().run(&self.schedule.program, &compute, spec.runs.unwrap_or(default_runs))?;
        self.warn_of_unused_options(prediction.untimed);
        self.finish(transport, &prediction, &runs, train.as_ref())
    }

    /// Measures the overhead, and the layers or the links. It never runs the schedule itself.
    fn predict(&mut self, transport: &mut Transport<'_>, compute: &Compute) -> Result<Prediction> {
        let program = &self.schedule.program;
        let untimed = transport.untimed_reason(&self.spec.transport, program, self.kind, self.verdict.is_safe());
        let calibration = match &self.layers {
            _ if untimed.is_some() => Calibration::default(),
            Some(layers) => layers.calibrate(transport.backend(), program)?,
            None => transport.backend().calibrate(program, compute)?,
        };
        let program = match &self.layers {
            Some(layers) => {
                self.schedule = layers.predicted(&layers.measure(transport.backend(), program.worker_count())?)?;
                self.verdict = self.checks.check(&self.schedule)?;
                self.schedule.program.clone()
            }
            None if untimed.is_some() => program.clone(),
            None => transport.time_transfers(program, &calibration)?,
        };
        Ok(Prediction { untimed, calibration, program })
    }

    fn warn_of_unused_options(&mut self, untimed: Option<UntimedReason>) {
        let (spec, warnings) = (self.spec, &mut self.verdict.warnings);
        warnings.extend(spec.transport.warning());
        if let Some(reason) = untimed.filter(|_| spec.tolerance.is_some()) {
            warnings.push(no_effect("tolerance", format_args!("here: times are not compared, since {reason}")));
        }
        if spec.transport.cold && self.kind != ComputeKind::Train && spec.runs.is_some_and(|runs| runs > 1) {
            warnings.push(no_effect("runs", "with --cold, since only a first run is cold"));
        }
    }

    /// Frees the GPU, compares the runs with the prediction, and prepares the files.
    fn finish(
        self,
        mut transport: Transport<'_>,
        prediction: &Prediction,
        runs: &[Observation],
        train: Option<&TrainJob>,
    ) -> Result<ReplayReport> {
        let (program, calibration, seen) = (&self.schedule.program, prediction.calibration, median_or_faulty(runs));
        let (gpu, ranks) = (transport.backend().gpu_name().to_owned(), transport.layout().cloned());
        let unsized_message_bytes = transport.unsized_bytes(program, self.kind);
        drop(transport);

        let [graph, predicted_graph] = [program, &prediction.program].map(|it| Graph::new(it, self.checks.assumptions));
        let predicted = Timing::from(calibration.overhead).simulate(&predicted_graph);
        let measured = Timeline::from_spans(&graph, seen.spans.iter().copied());
        let expectation = Behaviour::expected(&predicted);
        let op = |id| ReplayedOp::new(program.op(id), program);
        let wrong_messages = seen.wrong_messages.iter().map(|&(receiver, sender)| WrongMessage {
            receiver: op(receiver),
            sender: op(sender),
            has_known_sender: receiver != sender,
        });
        let mut run = ReplayRun {
            gpu: gpu.clone(),
            via: self.via,
            ranks,
            unsized_message_bytes,
            compute: self.kind,
            expected: expectation.behaviour,
            observed: Behaviour::observed(seen),
            agrees: false,
            untimed: prediction.untimed,
            failure: seen.failure.clone(),
            stuck: seen.stuck.iter().copied().map(op).collect(),
            wrong_messages: wrong_messages.collect(),
            holds_ops_back: calibration.holds_ops_back,
            overhead: calibration.overhead,
            empty_transfer: calibration.empty_transfer,
            copy_bytes_per_second: calibration.copy_bytes_per_second,
            sm_clock: seen.readings.sm_clock,
            training: train.map_or(Ok(None), |job| job.check(program, runs))?,
            costs: self.schedule.costs.clone(),
            times: ReplayTimes::new(&predicted, &measured, runs),
            workers: program.worker_count(),
            tolerance: self.spec.tolerance.unwrap_or(DEFAULT_TOLERANCE),
            has_mismatch: expectation.has_mismatch,
            idle_cause: why_idle(&measured),
        };
        run.agrees = run.conclusion().agrees();

        let (title, cycle) = (&self.schedule.title, self.verdict.cycle.clone());
        let timelines = Timelines { title, gpu: &gpu, predicted: &predicted, measured: &measured, cycle };
        let report = ReplayReport::new(title.clone(), self.verdict, Some(run));
        self.spec.save.iter().try_for_each(|path| self.files.write(path, |out| timelines.write(&report, out)))?;
        self.drawing.draw(timelines.picture(), self.files).map(|()| report)
    }
}

fn check_training_options(spec: &ReplaySpec, kind: ComputeKind) -> Result<()> {
    let most = TrainSetup::MAX_STEPS;
    match kind {
        ComputeKind::Train if spec.runs.is_some_and(|steps| steps > most) => Err(Error::in_field(
            "runs",
            format_args!("training takes at most {most} steps, since rounding errors add up"),
        )),
        ComputeKind::Timed | ComputeKind::Layers if spec.optimizer.is_some() => {
            Err(Error::input("--optimizer needs --compute train"))
        }
        _ => Ok(()),
    }
}
