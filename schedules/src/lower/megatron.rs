//! Megatron-LM's placements, for orders of its own form: warm-up forwards, a forward and a backward
//! in turn, then the remaining backwards.
//!
//! They are written for particular warm-up lengths and group sizes, and hang with others. So each
//! result is put to the checker, and refused if the placement has made a sound order unsafe.

use debubble_sim::{Action, Assumptions, EventId, Graph, Program, ProgramError, check};

use super::build::build;
use super::emit::{Emitter, TransferStream};
use super::job::Job;
use super::overlap;
use super::ring::{Exchange, Ring};
use super::runtime::{InFlight, post};
use super::streams::COMPUTE;
use super::templates::Transfer;
use crate::pipeline::{Direction, PipelineError, Transfers};

pub(super) fn lower(job: Job<'_>) -> Result<Program, PipelineError> {
    let transfers = job.lowering.transfers;
    let refuse = |reason: &str| PipelineError::Placement {
        transfers,
        reason: format!("{reason}; blocking, overlap and pytorch-2.11 fit every schedule"),
    };
    let ring = Ring::of(job.pipeline).map_err(refuse)?;
    let workers = job.pipeline.rows().len();
    let is_interleaved = job.pipeline.stages() as usize > workers;
    let write: fn(&Ring<'_>, Job<'_>) -> _ = match (transfers, is_interleaved) {
        (Transfers::Batched | Transfers::Megatron0_18, false) => {
            |_, job| build(job, TransferStream::Compute, fuse_neighbours)
        }
        (Transfers::Batched, true) if workers == 2 => {
            return Err(refuse(
                "with 2 workers an activation and a gradient share one group and one peer, and are mixed up; \
                 Megatron needs megatron-overlap here",
            ));
        }
        (Transfers::Batched, true) => |ring, job| build(job, TransferStream::Compute, |out| ring.batch(out)),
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

    if job.lowering.skips_safety_check {
        return Ok(write(&ring, job)?);
    }
    // Replicas repeat each other, so one of them proves all.
    let single = Job { replicas: 1, ..job };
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

impl Ring<'_> {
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
    /// before its use, and a send once the next in its direction has been posted. From 0.18 a
    /// forward's send is awaited at once, because its tensor is freed next (`deallocate_pipeline_outputs`).
    fn overlap(&self, job: Job<'_>) -> Result<Program, ProgramError> {
        let mut receives = InFlight::new(self.pipeline);
        build(job, TransferStream::Own, |out| {
            let (worker, phases) = (out.id, &self.rows[out.id.index()]);
            let mut host = Unbatched { out, receives: &mut receives, last_sends: [None; 2] };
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
                if job.lowering.transfers == Transfers::Megatron0_18 {
                    host.wait_for_send(Direction::Forward);
                }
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

/// A worker that posts its sends and receives one by one.
struct Unbatched<'a, 'b> {
    out: &'a mut Emitter<'b>,
    receives: &'a mut InFlight,
    /// By direction.
    last_sends: [Option<EventId>; 2],
}

impl Unbatched<'_, '_> {
    fn compute(&mut self, action: Action) -> Result<(), ProgramError> {
        self.receives.compute(self.out, action.into())
    }

    /// Even workers send first and odd ones receive first. Then the send before is awaited.
    fn post(&mut self, (direction, Exchange { send, recv }): (Direction, Exchange)) -> Result<(), ProgramError> {
        let previous = self.last_sends[direction as usize].take();
        let order = if self.out.id.0.is_multiple_of(2) { [send, recv] } else { [recv, send] };
        for transfer in order.into_iter().flatten() {
            let event = post(self.out, transfer)?;
            match transfer {
                Transfer::Send(..) => self.last_sends[direction as usize] = Some(event),
                Transfer::Recv(message, _) => self.receives.expect(self.out, message, event),
            }
        }
        previous.inspect(|sent| self.out.streams.wait(COMPUTE, *sent));
        Ok(())
    }

    fn wait_for_send(&mut self, direction: Direction) {
        self.last_sends[direction as usize].take().inspect(|sent| self.out.streams.wait(COMPUTE, *sent));
    }

    fn block_on(&mut self, (direction, exchange): (Direction, Exchange)) -> Result<(), ProgramError> {
        self.post((direction, exchange))?;
        self.wait_for_send(direction);
        if let Some(Transfer::Recv(message, _)) = exchange.recv {
            self.receives.wait(self.out, message);
        }
        Ok(())
    }
}
