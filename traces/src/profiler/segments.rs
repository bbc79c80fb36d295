//! One rank's step, as segments of compute and the communication between them.
//!
//! A segment ends where its pass does, where a collective or a message could start, and where the GPU stands
//! idle until one has ended. So nothing inside a segment depends on another rank.

use super::events::{Call, Interval};
use super::kernels::Kernel;

/// Times that are closer than this many microseconds are the same. Old traces have whole microseconds.
pub(crate) const TICK: f64 = 1.0;

/// A kernel that was not waiting in a queue starts within this many microseconds of its launch.
const LAUNCH_LATENCY: f64 = 50.0;

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    /// The range of the trace in which it was launched, if any.
    pub range: Option<usize>,
    pub ran: Interval,
    /// When its first kernel was launched.
    pub launched: f64,
    pub busy: f64,
    /// The gaps inside it in which the host had not yet launched the next kernel.
    pub host_idle: f64,
    /// The communication that ended in the gap before it.
    pub waits: Vec<usize>,
}

/// A collective or a pipeline's message, from its kernel's start to its end. Most of that may be waiting.
#[derive(Clone, Debug)]
pub(crate) struct Communication {
    pub call: Call,
    pub is_message: bool,
    pub stream: u64,
    pub ran: Interval,
    /// The segment after which it could start.
    pub after: Option<usize>,
    /// Whether the next step computes beside it, as it does beside a prefetch.
    pub outlasts_step: bool,
}

/// How much of a gap from `ready` to `start` is the host's, if it launched the kernel at `launched`.
pub(crate) fn host_idle(ready: f64, launched: f64, start: f64) -> f64 {
    (start.min(launched + LAUNCH_LATENCY) - ready).max(0.0)
}

struct Work {
    launched: f64,
    ran: Interval,
}

/// Reduces the kernels of one step. `reached` is when the rank's earlier compute ends, and is moved on.
pub(super) fn reduce(
    kernels: &[Kernel],
    range_at: impl Fn(f64) -> Option<usize>,
    reached: &mut f64,
) -> (Vec<Segment>, Vec<Communication>) {
    let (mut work, mut communication, mut cuts) = (Vec::new(), Vec::new(), Vec::new());
    let floor = *reached;
    for kernel in kernels {
        let Kernel { launched, ran, stream, is_message, .. } = *kernel;
        let Some(call) = &kernel.call else {
            *reached = reached.max(ran.end);
            // A host that runs ahead starts copies beside the step before. Those cost nothing.
            work.extend(
                (ran.end > floor).then_some(Work { launched, ran: Interval { start: ran.start.max(floor), ..ran } }),
            );
            continue;
        };
        if launched > *reached {
            // It waited for the host, which an empty segment stands for.
            *reached = (launched + LAUNCH_LATENCY).min(ran.start).max(*reached);
            work.push(Work { launched, ran: Interval { start: *reached, end: *reached } });
        }
        cuts.push(reached.min(ran.start));
        communication.push(Communication {
            call: (**call).clone(),
            is_message,
            stream,
            ran,
            after: None,
            outlasts_step: false,
        });
    }
    work.sort_by(|a, b| a.ran.start.total_cmp(&b.ran.start));
    let segments = cut(&work, &communication, cuts.clone(), range_at);
    for (communication, time) in communication.iter_mut().zip(cuts) {
        communication.after = segments.partition_point(|segment| segment.ran.end <= time).checked_sub(1);
    }
    (segments, communication)
}

fn cut(
    work: &[Work],
    communication: &[Communication],
    mut cuts: Vec<f64>,
    range_at: impl Fn(f64) -> Option<usize>,
) -> Vec<Segment> {
    cuts.sort_by(f64::total_cmp);
    let mut ends: Vec<usize> = (0..communication.len()).collect();
    ends.sort_by(|a, b| communication[*a].ran.end.total_cmp(&communication[*b].ran.end));
    let ended_by = |time: f64| ends.partition_point(|end| communication[*end].ran.end <= time);
    let mut segments: Vec<Segment> = Vec::new();
    for Work { launched, ran } in work {
        let range = range_at(*launched);
        loop {
            let reached = segments.last().map_or(f64::NEG_INFINITY, |last| last.ran.end);
            if ran.end <= reached {
                break;
            }
            // A kernel is split where communication starts beside it.
            let start = ran.start.max(reached);
            let next_cut = cuts.get(cuts.partition_point(|time| *time <= start));
            let end = next_cut.map_or(ran.end, |time| time.min(ran.end));
            let waits = if start > reached + TICK { &ends[ended_by(reached)..ended_by(start + TICK)] } else { &[] };
            let is_cut = cuts.get(cuts.partition_point(|time| *time < reached)).is_some_and(|time| *time <= start);
            match segments.last_mut().filter(|last| last.range == range && waits.is_empty() && !is_cut) {
                Some(last) => {
                    last.host_idle += host_idle(reached, *launched, start);
                    (last.ran.end, last.busy) = (end, last.busy + (end - start));
                }
                None => {
                    let (ran, busy, waits) = (Interval { start, end }, end - start, waits.to_vec());
                    segments.push(Segment { range, ran, launched: *launched, busy, host_idle: 0.0, waits });
                }
            }
        }
    }
    segments
}
