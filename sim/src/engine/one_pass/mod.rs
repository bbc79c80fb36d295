//! A fast path to the summary of a safe program, with no graph and no time kept for each op.
//!
//! Each worker goes through its ops in issue order, with a clock for each stream. A send waits on
//! its channel until its receive comes up, and meanwhile its stream takes only waits and further
//! sends on that channel. Any other op that needs what is not yet known parks its worker.
//!
//! It handles what lowered pipelines mostly hold, and gives up on all else: other kinds of op, a
//! finding, a warning, or an order in which all workers end up parked. A property test holds its
//! answers equal to those of the graph.

mod steps;

use std::collections::VecDeque;
use std::ops::Range;

use super::LOOK_AHEAD;
use crate::memory::{MemoryUse, peak};
use crate::{Nanos, OpId, Program, Summary, WorkerId, WorkerSummary};
use steps::{Step, StepKind, Steps};

/// Times here are plain nanoseconds. The limit on a program's total time keeps their sums in range.
#[derive(Clone, Copy, Default)]
struct Stream {
    /// When its ops end, as far as is known. It is the whole truth when no send is waiting.
    clock: u64,
    waiting_sends: u32,
    /// The channel of those sends.
    channel: u32,
    /// Whether its worker is parked until they have ended.
    is_awaited: bool,
}

struct Channel {
    sender: WorkerId,
    receiver: WorkerId,
    free_at: u64,
    /// Whether the receiver is parked at a receive on it.
    is_awaited: bool,
    sends: VecDeque<WaitingSend>,
}

struct WaitingSend {
    /// When it is ready, but for the sends before it on its channel.
    ready: u64,
    template: u32,
    number: u32,
}

#[derive(Default)]
struct Worker<'p> {
    ops: Range<u32>,
    busy: u64,
    /// The start of its first compute op and the end of its last.
    computing: Option<(u64, u64)>,
    memory: Vec<MemoryUse<'p>>,
}

/// `None` says nothing about the program.
pub(super) fn summary(program: &Program) -> Option<Summary> {
    let events = program.worker_count() * program.event_count();
    if program.buffer_count() > 0 || events > program.op_count().max(1 << 12) {
        return None;
    }
    let Steps { by_template, stream_count, channels } = Steps::of(program)?;
    let channel =
        |(sender, receiver)| Channel { sender, receiver, free_at: 0, is_awaited: false, sends: VecDeque::new() };
    let mut channels: Vec<Channel> = channels.into_iter().map(channel).collect();
    let (mut streams, mut events) = (vec![Stream::default(); stream_count], vec![0; events]);
    let mut runnable: VecDeque<WorkerId> = program.workers().collect();
    let mut workers: Vec<Worker<'_>> =
        program.workers().map(|id| Worker { ops: program.range_of(id), ..Worker::default() }).collect();
    let advance = if program.tracks_memory() { advance::<true> } else { advance::<false> };
    while let Some(id) = runnable.pop_front() {
        let (worker, events) = (&mut workers[id.index()], &mut events[id.index() * program.event_count()..]);
        advance(program, &by_template, worker, &mut streams, events, &mut channels, &mut runnable)?;
    }
    if workers.iter().any(|worker| !worker.ops.is_empty()) || streams.iter().any(|it| it.waiting_sends > 0) {
        return None;
    }
    let summarise = |(id, worker): (WorkerId, Worker<'_>)| WorkerSummary {
        busy: Nanos(worker.busy),
        span: Nanos(worker.computing.map_or(0, |(start, end)| end - start)),
        peak_memory: peak(program.resident(id), worker.memory).held,
    };
    let step_time = Nanos(streams.iter().map(|stream| stream.clock).max().unwrap_or(0));
    Some(Summary::new(program, step_time, program.workers().zip(workers).map(summarise).collect()))
}

/// Times a worker's ops until it is done or must park. `None` gives up.
///
/// `events` has the time of each one's latest record plus one, or zero if it has none. As separate arguments the
/// slices alias nothing, so that the loop need not load them again.
#[inline(never)]
fn advance<'p, const TRACKS_MEMORY: bool>(
    program: &'p Program,
    steps: &[Step],
    worker: &mut Worker<'p>,
    streams: &mut [Stream],
    events: &mut [u64],
    channels: &mut [Channel],
    runnable: &mut VecDeque<WorkerId>,
) -> Option<()> {
    let mut ops = program.templates_and_numbers(worker.ops.clone());
    let left = loop {
        let Some((template, number)) = ops.next() else { break 0 };
        let step = &steps[template as usize];
        let stream = &mut streams[step.stream as usize];
        if step.kind == StepKind::Wait {
            stream.clock = stream.clock.max(events[number as usize].checked_sub(1)?);
            continue;
        }
        if stream.waiting_sends > 0 && (step.kind, step.channel) != (StepKind::Send, stream.channel) {
            stream.is_awaited = true;
            break ops.len() + 1;
        }
        if step.kind == StepKind::Record {
            events[number as usize] = stream.clock + 1;
            continue;
        }
        if step.kind == StepKind::Send {
            let channel = &mut channels[step.channel as usize];
            channel.sends.push_back(WaitingSend { ready: stream.clock, template, number });
            (stream.waiting_sends, stream.channel) = (stream.waiting_sends + 1, step.channel);
            if std::mem::take(&mut channel.is_awaited) {
                runnable.push_back(channel.receiver);
            }
            continue;
        }
        let (start, end) = if step.kind == StepKind::Recv {
            let channel = &mut channels[step.channel as usize];
            let Some(waiting) = channel.sends.pop_front() else {
                channel.is_awaited = true;
                break ops.len() + 1;
            };
            let send = &steps[waiting.template as usize];
            if (send.content, waiting.number) != (step.content, number) {
                return None;
            }
            let start = stream.clock.max(waiting.ready).max(channel.free_at);
            let end = start + send.time.0;
            (stream.clock, channel.free_at) = (end, end);
            let sending = &mut streams[send.stream as usize];
            (sending.clock, sending.waiting_sends) = (sending.clock.max(end), sending.waiting_sends - 1);
            if sending.is_awaited && sending.waiting_sends == 0 {
                sending.is_awaited = false;
                runnable.push_back(channel.sender);
            }
            (start, end)
        } else {
            let start = stream.clock;
            stream.clock += step.time.0;
            if step.kind == StepKind::Compute {
                worker.busy += step.time.0;
                worker.computing.get_or_insert((start, 0)).1 = stream.clock;
            }
            (start, stream.clock)
        };
        if TRACKS_MEMORY && step.has_memory {
            let op = program.op(OpId(worker.ops.end - ops.len() as u32 - 1));
            worker.memory.extend(MemoryUse::of(op, Nanos(start), Nanos(end)));
        }
    };
    worker.ops.start = worker.ops.end - left as u32;
    program.prefetch(worker.ops.start as usize + LOOK_AHEAD);
    program.prefetch(worker.ops.start as usize + LOOK_AHEAD + 8);
    Some(())
}
