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
}

struct Channel {
    sender: WorkerId,
    receiver: WorkerId,
    free_at: u64,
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

/// The workers that can go on.
struct Runnable {
    queue: VecDeque<WorkerId>,
    is_parked: Vec<bool>,
}

impl Runnable {
    #[inline(always)]
    fn wake(&mut self, worker: WorkerId) {
        if std::mem::take(&mut self.is_parked[worker.index()]) {
            self.queue.push_back(worker);
        }
    }
}

struct Pass<'p> {
    program: &'p Program,
    steps: Vec<Step>,
    streams: Vec<Stream>,
    channels: Vec<Channel>,
    /// By worker and then event: the time of its latest record plus one, or zero if it has none.
    events: Vec<u64>,
    runnable: Runnable,
}

/// `None` says nothing about the program.
pub(super) fn summary(program: &Program) -> Option<Summary> {
    let events = program.worker_count() * program.event_count();
    if program.buffer_count() > 0 || events > program.op_count().max(1 << 12) {
        return None;
    }
    let Steps { by_template, stream_count, channels } = Steps::of(program)?;
    let channel = |(sender, receiver)| Channel { sender, receiver, free_at: 0, sends: VecDeque::new() };
    let mut pass = Pass {
        program,
        steps: by_template,
        streams: vec![Stream::default(); stream_count],
        channels: channels.into_iter().map(channel).collect(),
        events: vec![0; events],
        runnable: Runnable { queue: program.workers().collect(), is_parked: vec![false; program.worker_count()] },
    };
    let mut workers: Vec<Worker<'_>> =
        program.workers().map(|id| Worker { ops: program.range_of(id), ..Worker::default() }).collect();
    while let Some(id) = pass.runnable.queue.pop_front() {
        pass.advance(id, &mut workers[id.index()])?;
    }
    if workers.iter().any(|worker| !worker.ops.is_empty()) || pass.streams.iter().any(|it| it.waiting_sends > 0) {
        return None;
    }
    let summarise = |(id, worker): (WorkerId, Worker<'_>)| WorkerSummary {
        busy: Nanos(worker.busy),
        span: Nanos(worker.computing.map_or(0, |(start, end)| end - start)),
        peak_memory: peak(program.resident(id), worker.memory).held,
    };
    let step_time = Nanos(pass.streams.iter().map(|stream| stream.clock).max().unwrap_or(0));
    Some(Summary::new(program, step_time, program.workers().zip(workers).map(summarise).collect()))
}

impl<'p> Pass<'p> {
    /// Times a worker's ops until it is done or parked. `None` gives up.
    #[inline(always)]
    fn advance(&mut self, id: WorkerId, worker: &mut Worker<'p>) -> Option<()> {
        let (program, steps, streams) = (self.program, &self.steps[..], &mut self.streams[..]);
        let events = &mut self.events[id.index() * program.event_count()..];
        for (template, number) in program.templates_and_numbers(worker.ops.clone()) {
            let step = &steps[template as usize];
            let stream = &mut streams[step.stream as usize];
            let (start, end) = match step.kind {
                StepKind::Wait => {
                    stream.clock = stream.clock.max(events[number as usize].checked_sub(1)?);
                    (0, 0)
                }
                StepKind::Send if stream.waiting_sends == 0 || stream.channel == step.channel => {
                    let channel = &mut self.channels[step.channel as usize];
                    channel.sends.push_back(WaitingSend { ready: stream.clock, template, number });
                    (stream.waiting_sends, stream.channel) = (stream.waiting_sends + 1, step.channel);
                    self.runnable.wake(channel.receiver);
                    (0, 0)
                }
                StepKind::Send => break,
                _ if stream.waiting_sends > 0 => break,
                StepKind::Record => {
                    events[number as usize] = stream.clock + 1;
                    (0, 0)
                }
                StepKind::Compute | StepKind::Alone => {
                    let start = stream.clock;
                    stream.clock += step.time.0;
                    if step.kind == StepKind::Compute {
                        worker.busy += step.time.0;
                        worker.computing.get_or_insert((start, 0)).1 = stream.clock;
                    }
                    (start, stream.clock)
                }
                StepKind::Recv => {
                    let channel = &mut self.channels[step.channel as usize];
                    let Some(waiting) = channel.sends.pop_front() else { break };
                    let send = &steps[waiting.template as usize];
                    if (send.content, waiting.number) != (step.content, number) {
                        return None;
                    }
                    let start = stream.clock.max(waiting.ready).max(channel.free_at);
                    (stream.clock, channel.free_at) = (start + send.time.0, start + send.time.0);
                    let sending = &mut streams[send.stream as usize];
                    (sending.clock, sending.waiting_sends) =
                        (sending.clock.max(channel.free_at), sending.waiting_sends - 1);
                    self.runnable.wake(channel.sender);
                    (start, channel.free_at)
                }
            };
            if step.has_memory {
                worker.memory.extend(MemoryUse::of(program.op(OpId(worker.ops.start)), Nanos(start), Nanos(end)));
            }
            worker.ops.start += 1;
        }
        self.runnable.is_parked[id.index()] = !worker.ops.is_empty();
        program.prefetch(worker.ops.start as usize + LOOK_AHEAD);
        program.prefetch(worker.ops.start as usize + LOOK_AHEAD + 8);
        Some(())
    }
}
