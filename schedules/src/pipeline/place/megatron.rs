//! Megatron-LM's placements, for orders of its own form: warm-up forwards, a forward and a backward
//! in turn, then the remaining backwards.
//!
//! They are written for particular warm-up lengths and group sizes, and hang with others. So each
//! result is put to the checker, and refused if the placement has made a sound order unsafe.

use debubble_sim::{Action, ActionKind, Assumptions, EventId, Graph, Program, ProgramError, WorkerId, check};

use super::emit::{COMPUTE, Emitter, Streams, Transfer};
use super::job::Job;
use super::runtime::{InFlight, post};
use super::{Transfers, overlap};
use crate::{Direction, Pipeline, PipelineError, Work};

pub(super) fn lower(job: Job<'_>, transfers: Transfers) -> Result<Program, PipelineError> {
    let refuse = |reason: &str| PipelineError::Placement {
        transfers,
        reason: format!("{reason}; blocking, overlap and pytorch-2.11 fit every schedule"),
    };
    let ring = Ring::of(job.pipeline).map_err(refuse)?;
    let workers = job.pipeline.rows().len();
    let is_interleaved = job.pipeline.stages() as usize > workers;
    let write: fn(&Ring<'_>, Job<'_>) -> _ = match (transfers, is_interleaved) {
        (Transfers::Batched, false) => |_, job| job.build(Streams::Compute, fuse_neighbours),
        (Transfers::Batched, true) if workers == 2 => {
            return Err(refuse(
                "with 2 workers an activation and a gradient share one group and one peer, and are mixed up; \
                 Megatron needs megatron-overlap here",
            ));
        }
        (Transfers::Batched, true) => |ring, job| job.build(Streams::Compute, |out| ring.batch(out)),
        (_, true) => |ring, job| ring.overlap(job),
        (_, false) => {
            return Err(refuse("Megatron overlaps transfers only when interleaving, and otherwise is batched"));
        }
    };
    if is_interleaved && !ring.receives_in_time() {
        return Err(refuse(
            "an input would be used before it is received, as when a group has fewer microbatches than there are workers",
        ));
    }

    // Replicas repeat each other, so one of them proves all.
    let single = Job { replicas: 1, shard: false, ..job };
    let program = write(&ring, single)?;
    if !is_safe(&program) && is_safe(&overlap::lower(single)?) {
        return Err(refuse(&format!(
            "its transfers would deadlock or be mixed up on {} communicators",
            job.communicators.name()
        )));
    }
    Ok(if job.replicas == 1 { program } else { write(&ring, job)? })
}

fn is_safe(program: &Program) -> bool {
    check(&Graph::new(program, Assumptions::default()).simulate(), None).is_safe()
}

/// One chunk for each worker: a result is fused with the next input if that comes from where it goes.
fn fuse_neighbours(out: &mut Emitter<'_>) -> Result<(), ProgramError> {
    let (pipeline, worker) = (out.job.pipeline, out.id);
    let mut result = None;
    for action in out.row().iter().flat_map(|work| work.actions()) {
        let input = pipeline.input(worker, action);
        let send = result.map(|(message, peer)| Transfer::Send(message, peer));
        let recv = input.map(|(message, peer)| Transfer::Recv(message, peer));
        if result.map(|(_, peer)| peer) == input.map(|(_, peer)| peer) {
            out.group([send, recv])?;
        } else {
            out.group([send])?;
            out.group([recv])?;
        }
        out.compute(action.into())?;
        result = pipeline.output(worker, action);
    }
    out.group([result.map(|(message, peer)| Transfer::Send(message, peer))])
}

/// A row, split by direction.
struct Phases {
    forwards: Vec<Action>,
    backwards: Vec<Action>,
    warm_up: usize,
}

/// Workers that each pass activations to the next, and the last to the first.
struct Ring<'a> {
    pipeline: &'a Pipeline,
    rows: Vec<Phases>,
}

/// What a worker sends and receives in one direction between two actions.
#[derive(Clone, Copy, Default)]
struct Exchange {
    send: Option<Transfer>,
    recv: Option<Transfer>,
}

impl<'a> Ring<'a> {
    fn of(pipeline: &'a Pipeline) -> Result<Self, &'static str> {
        let mut rows: Vec<Phases> = Vec::new();
        for (worker, row) in pipeline.rows().iter().enumerate().rev() {
            let (mut forwards, mut backwards) = (Vec::new(), Vec::new());
            for work in row {
                match *work {
                    Work::Single(action) if action.stage as usize % pipeline.rows().len() != worker => {
                        return Err("it needs stage k on worker k mod p");
                    }
                    Work::Single(action) if action.kind == ActionKind::Forward => forwards.push(action),
                    Work::Single(action) if action.kind == ActionKind::Backward => backwards.push(action),
                    _ => return Err("it has no place for a split backward or an overlapped pair"),
                }
            }
            let leading =
                row.iter().zip(&forwards).take_while(|(work, forward)| **work == Work::Single(**forward)).count();
            // A last forward just before the first backward may belong to either phase.
            let is_all_warm_up = backwards.is_empty()
                || (leading == forwards.len() && rows.last().is_some_and(|next| next.warm_up + 2 >= leading));
            let warm_up = if is_all_warm_up { leading } else { leading.saturating_sub(1) };
            let phases = Phases { forwards, backwards, warm_up };
            if !phases.order().map(Work::Single).eq(row.iter().copied()) {
                return Err(
                    "it needs warm-up forwards, then a forward and a backward in turn, then the other backwards",
                );
            }
            rows.push(phases);
        }
        rows.reverse();
        Ok(Self { pipeline, rows })
    }

    fn actions(&self, worker: WorkerId, direction: Direction) -> &[Action] {
        let phases = &self.rows[worker.index()];
        if direction == Direction::Forward { &phases.forwards } else { &phases.backwards }
    }

    /// The exchange of a worker that has `done` so many actions in one direction. It sends its latest
    /// result and receives its next input. But the first worker in that direction is a whole round
    /// ahead of the last, and receives what that sends at the same time.
    fn exchange(&self, worker: WorkerId, direction: Direction, done: usize) -> Exchange {
        let count = self.rows.len() as u32;
        let (upstream, is_first) = match direction {
            Direction::Forward => ((worker.0 + count - 1) % count, worker.0 == 0),
            Direction::Backward => ((worker.0 + 1) % count, worker.0 + 1 == count),
        };
        let result =
            |of: WorkerId, index: Option<usize>| self.pipeline.output(of, *self.actions(of, direction).get(index?)?);
        let lag = if is_first { self.rows.len() } else { 0 };
        let incoming = result(WorkerId(upstream), done.checked_sub(lag));
        Exchange {
            send: result(worker, done.checked_sub(1)).map(|(message, peer)| Transfer::Send(message, peer)),
            recv: incoming.map(|(message, _)| Transfer::Recv(message, WorkerId(upstream))),
        }
    }

    fn receives_in_time(&self) -> bool {
        let mut is_received = vec![false; self.pipeline.message_count()];
        let mut in_time = |worker, direction| {
            self.actions(worker, direction).iter().enumerate().all(|(done, action)| {
                if let Some(Transfer::Recv(message, _)) = self.exchange(worker, direction, done).recv {
                    is_received[self.pipeline.message_index(message)] = true;
                }
                let input = self.pipeline.input(worker, *action);
                input.is_none_or(|(message, _)| is_received[self.pipeline.message_index(message)])
            })
        };
        self.pipeline
            .workers()
            .all(|(worker, _)| in_time(worker, Direction::Forward) && in_time(worker, Direction::Backward))
    }

    /// One group after each warm-up forward, each forward and backward, and each cool-down backward.
    fn batch(&self, out: &mut Emitter<'_>) -> Result<(), ProgramError> {
        let (worker, phases) = (out.id, &self.rows[out.id.index()]);
        let forward = |done| self.exchange(worker, Direction::Forward, done);
        let backward = |done| self.exchange(worker, Direction::Backward, done);
        let group = |out: &mut Emitter<'_>, forward: Exchange, backward: Exchange| {
            out.group([backward.send, forward.recv, forward.send, backward.recv])
        };
        let (none, steady) = (Exchange::default(), phases.steady());

        for done in 0..=phases.warm_up {
            if done > 0 {
                out.compute(phases.forwards[done - 1].into())?;
            }
            group(out, forward(done), if done == phases.warm_up && steady > 0 { backward(0) } else { none })?;
        }
        for index in 0..steady {
            out.compute(phases.forwards[phases.warm_up + index].into())?;
            out.compute(phases.backwards[index].into())?;
            group(out, forward(phases.warm_up + index + 1), backward(index + 1))?;
        }
        if steady == 0 {
            group(out, none, backward(0))?;
        }
        for (index, action) in phases.backwards.iter().enumerate().skip(steady) {
            out.compute((*action).into())?;
            group(out, none, backward(index + 1))?;
        }
        Ok(())
    }

    /// Warm-up and cool-down wait for each exchange at once. In between, a receive is awaited just
    /// before its use, and a send once the next in its direction has been posted.
    fn overlap(&self, job: Job<'_>) -> Result<Program, ProgramError> {
        let mut arrivals = InFlight::new(self.pipeline);
        job.build(Streams::Own, |out| {
            let (worker, phases) = (out.id, &self.rows[out.id.index()]);
            let mut host = Unbatched { out, arrivals: &mut arrivals, last_sends: [None; 2] };
            let exchange = |direction, done| (direction, self.exchange(worker, direction, done));

            host.block_on(exchange(Direction::Forward, 0))?;
            for (index, action) in phases.forwards[..phases.warm_up].iter().enumerate() {
                host.compute(*action)?;
                host.block_on(exchange(Direction::Forward, index + 1))?;
            }
            host.post(exchange(Direction::Backward, 0))?;
            for index in 0..phases.steady() {
                host.compute(phases.forwards[phases.warm_up + index])?;
                host.post(exchange(Direction::Forward, phases.warm_up + index + 1))?;
                host.compute(phases.backwards[index])?;
                host.post(exchange(Direction::Backward, index + 1))?;
            }
            for (index, action) in phases.backwards.iter().enumerate().skip(phases.steady()) {
                host.compute(*action)?;
                host.block_on(exchange(Direction::Backward, index + 1))?;
            }
            Ok(())
        })
    }
}

impl Phases {
    fn steady(&self) -> usize {
        (self.forwards.len() - self.warm_up).min(self.backwards.len())
    }

    fn order(&self) -> impl Iterator<Item = Action> {
        let (warm_up, later) = self.forwards.split_at(self.warm_up);
        let steady = later.iter().zip(&self.backwards).flat_map(|(forward, backward)| [forward, backward]);
        warm_up.iter().chain(steady).chain(&self.backwards[self.steady()..]).copied()
    }
}

/// A worker that posts its sends and receives one by one.
struct Unbatched<'a, 'b> {
    out: &'a mut Emitter<'b>,
    arrivals: &'a mut InFlight,
    /// By direction.
    last_sends: [Option<EventId>; 2],
}

impl Unbatched<'_, '_> {
    fn compute(&mut self, action: Action) -> Result<(), ProgramError> {
        self.arrivals.compute(self.out, action.into())
    }

    /// Even workers send first and odd ones receive first. Then the send before is awaited.
    fn post(&mut self, (direction, Exchange { send, recv }): (Direction, Exchange)) -> Result<(), ProgramError> {
        let previous = self.last_sends[direction as usize].take();
        let order = if self.out.id.0.is_multiple_of(2) { [send, recv] } else { [recv, send] };
        for transfer in order.into_iter().flatten() {
            let mark = post(self.out, transfer)?;
            match transfer {
                Transfer::Send(..) => self.last_sends[direction as usize] = Some(mark),
                Transfer::Recv(message, _) => self.arrivals.expect(self.out, message, mark),
            }
        }
        previous.inspect(|sent| self.out.wait(COMPUTE, *sent));
        Ok(())
    }

    fn block_on(&mut self, (direction, exchange): (Direction, Exchange)) -> Result<(), ProgramError> {
        self.post((direction, exchange))?;
        self.last_sends[direction as usize].take().inspect(|sent| self.out.wait(COMPUTE, *sent));
        if let Some(Transfer::Recv(message, _)) = exchange.recv {
            self.arrivals.wait(self.out, message);
        }
        Ok(())
    }
}
