//! The figures of a step.

use debubble_sim::{
    Bytes, Idle, IdleCause, IdleTime, Memory, Nanos, OpKind, Program, Summary, Timeline, WorkerSummary,
};
use serde::{Serialize, Serializer};

/// The figures of a step in which every op ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    /// From time zero to the end of the last op, host ops included.
    #[serde(rename = "step_time_ns")]
    pub step_time: Nanos,
    /// The longest, over workers, from the start of its first compute op to the end of its last.
    #[serde(rename = "longest_span_ns")]
    pub longest_span: Nanos,
    /// One minus the mean busy time over the step time.
    pub bubble: f64,
    /// The figures of each worker.
    pub workers: Vec<WorkerReport>,
    /// Why workers are idle, if that was worked out.
    #[serde(flatten)]
    pub idle: Option<IdleReport>,
}

/// The figures of one worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WorkerReport {
    /// The time during which any compute op ran.
    #[serde(rename = "busy_ns")]
    pub busy: Nanos,
    /// The most memory that it held.
    #[serde(rename = "peak_memory_bytes")]
    pub peak_memory: Bytes,
    /// What that was made of.
    #[serde(rename = "peak_memory", serialize_with = "serialize_memory")]
    pub memory_parts: Memory,
    /// Its idle time by cause, if that was worked out.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_some_idle")]
    pub idle: Option<IdleTime>,
    /// Beside that, its compute on the critical path.
    #[serde(rename = "critical_compute_ns", skip_serializing_if = "Option::is_none")]
    pub critical_compute: Option<Nanos>,
}

/// Why workers are idle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IdleReport {
    /// The idle time of all workers, by cause.
    #[serde(rename = "idle", serialize_with = "serialize_idle")]
    pub total: IdleTime,
    /// The largest cause, unless no worker is ever idle.
    #[serde(rename = "largest_idle")]
    pub largest: Option<LargestIdle>,
    /// The chain of ops that sets the step time.
    pub critical_path: CriticalPath,
}

/// The largest cause of idle time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LargestIdle {
    /// Which.
    #[serde(serialize_with = "serialize_cause")]
    pub cause: IdleCause,
    /// What the step would take without it.
    #[serde(rename = "step_time_without_ns")]
    pub step_time_without: Nanos,
}

/// What the critical path is made of. The times add up to the step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CriticalPath {
    /// How many ops it has.
    pub ops: usize,
    /// Compute.
    #[serde(rename = "compute_ns")]
    pub compute: Nanos,
    /// Messages and collectives.
    #[serde(rename = "transfer_ns")]
    pub transfer: Nanos,
    /// Work on hosts.
    #[serde(rename = "host_ns")]
    pub host: Nanos,
    /// Delays between ops.
    #[serde(rename = "overhead_ns")]
    pub overhead: Nanos,
}

impl StepReport {
    /// The figures alone.
    #[doc(hidden)]
    pub fn new(timeline: &Timeline<'_>) -> Self {
        Self::of_summary(&timeline.summary(), timeline.program())
    }

    /// The same from a summary.
    #[doc(hidden)]
    pub fn of_summary(summary: &Summary, program: &Program) -> Self {
        let worker = |worker: &WorkerSummary| WorkerReport {
            busy: worker.busy,
            peak_memory: worker.peak_memory.total(),
            memory_parts: worker.peak_memory,
            idle: None,
            critical_compute: None,
        };
        Self {
            step_time: summary.step_time,
            longest_span: summary.longest_span,
            bubble: summary.bubble,
            workers: program.ranks().map(|(_, simulated)| worker(&summary.workers[simulated.index()])).collect(),
            idle: None,
        }
    }

    /// With the causes of idle time, which take several times as long as the simulation.
    #[doc(hidden)]
    pub fn explained(timeline: &Timeline<'_>) -> Self {
        Self::with_idle(timeline, &timeline.idle())
    }

    pub(super) fn with_idle(timeline: &Timeline<'_>, idle: &Idle) -> Self {
        let (mut report, program) = (Self::new(timeline), timeline.program());
        let idle_by_worker: Vec<IdleTime> = program.workers().map(|worker| idle.of(worker)).collect();
        let total: IdleTime = program.ranks().map(|(_, worker)| idle_by_worker[worker.index()]).sum();
        let (critical_path, by_worker) = CriticalPath::of(timeline, idle);
        for (((_, simulated), worker), compute) in program.ranks().zip(&mut report.workers).zip(by_worker) {
            (worker.idle, worker.critical_compute) = (Some(idle_by_worker[simulated.index()]), Some(compute));
        }
        let largest = total
            .largest()
            .map(|cause| LargestIdle { cause, step_time_without: timeline.step_time_without(cause, idle) });
        Self { idle: Some(IdleReport { total, largest, critical_path }), ..report }
    }
}

impl CriticalPath {
    /// With each worker's share of the compute.
    fn of(timeline: &Timeline<'_>, idle: &Idle) -> (Self, Vec<Nanos>) {
        let program = timeline.program();
        let mut path = Self { ops: idle.critical_path().len(), ..Self::default() };
        let (mut by_worker, mut clock) = (vec![Nanos::ZERO; program.rank_count()], Nanos::ZERO);
        for op in idle.critical_path().iter().map(|op| program.op(*op)) {
            let Some(span) = timeline.span(op.id()) else { continue };
            *match op.kind() {
                OpKind::Compute => &mut by_worker[program.rank_of(op.worker()).index()],
                OpKind::Host => &mut path.host,
                _ => &mut path.transfer,
            } += span.end - span.start.max(clock);
            clock = clock.max(span.end);
        }
        path.compute = by_worker.iter().copied().sum();
        path.overhead = timeline.step_time() - path.compute - path.transfer - path.host;
        (path, by_worker)
    }
}

fn serialize_memory<S: Serializer>(memory: &Memory, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(memory.parts().map(|(part, bytes)| (format!("{part}_bytes"), bytes)))
}

fn serialize_idle<S: Serializer>(idle: &IdleTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(idle.parts().map(|(cause, time)| (format!("{}_ns", cause.name()), time)))
}

fn serialize_some_idle<S: Serializer>(idle: &Option<IdleTime>, serializer: S) -> Result<S::Ok, S::Error> {
    serialize_idle(&idle.unwrap_or_default(), serializer)
}

fn serialize_cause<S: Serializer>(cause: &IdleCause, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(cause.name())
}
