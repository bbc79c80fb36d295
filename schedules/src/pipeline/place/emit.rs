//! The vocabulary that every placement writes a worker's ops in.
//!
//! Ops that differ only in their microbatch share a template, which is what keeps a program of
//! millions of ops small and quick to build. Placements speak of the pipeline's workers, and never
//! see that each is written once for every replica.

use std::collections::BTreeMap;

use debubble_sim::internal::Payload;
use debubble_sim::{Bytes, CommId, EventId, Memory, Op, OpKind, ProgramError, Template, WorkerBuilder, WorkerId};

use super::Communicators;
use super::job::Job;
use super::replicas::Reductions;
use super::scratch::Scratch;
use crate::{Direction, Message, Work};

/// Where a worker's transfers run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Streams {
    Compute,
    /// On a stream for each communicator.
    Own,
}

/// A stream of the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lane(usize);

/// The compute stream.
pub(super) const COMPUTE: Lane = Lane(0);

struct LaneOps {
    stream: String,
    record: Option<Template>,
    wait: Option<Template>,
    /// How many ops the compute stream had when this stream last waited for it.
    caught_up: u32,
}

/// One message, as one end sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    Send(Message, WorkerId),
    Recv(Message, WorkerId),
}

/// When a transfer may start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// As soon as its stream is free.
    AtOnce,
    /// Once all that the compute stream has been given so far has ended.
    AfterCompute,
}

/// Writes one worker's ops.
pub(super) struct Emitter<'a> {
    pub job: Job<'a>,
    /// The worker of the pipeline.
    pub id: WorkerId,
    pub(super) worker: WorkerBuilder<'a>,
    pub(super) reductions: Reductions<'a>,
    replica: u32,
    streams: Streams,
    scratch: &'a mut Scratch,
    lanes: Vec<LaneOps>,
    /// By the ends that tell one communicator from another.
    routes: BTreeMap<Option<(WorkerId, WorkerId)>, (CommId, Lane)>,
    group: Option<Template>,
    spare_events: Vec<EventId>,
    used_events: usize,
    compute_ops: u32,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(
        job: Job<'a>,
        worker: WorkerBuilder<'a>,
        streams: Streams,
        reductions: Reductions<'a>,
        scratch: &'a mut Scratch,
    ) -> Self {
        let mut emitter = Self {
            job,
            id: WorkerId(worker.id().0 / job.replicas),
            replica: worker.id().0 % job.replicas,
            worker,
            reductions,
            streams,
            scratch,
            lanes: Vec::new(),
            routes: BTreeMap::new(),
            group: None,
            spare_events: Vec::new(),
            used_events: 0,
            compute_ops: 0,
        };
        emitter.open_lane("compute".into());
        emitter
    }

    /// The worker's work.
    pub(super) fn row(&self) -> &'a [Work] {
        &self.job.pipeline.rows()[self.id.index()]
    }

    pub(super) fn open_lane(&mut self, stream: String) -> Lane {
        self.lanes.push(LaneOps { stream, record: None, wait: None, caught_up: 0 });
        Lane(self.lanes.len() - 1)
    }

    pub(super) fn stream(&self, lane: Lane) -> &str {
        &self.lanes[lane.0].stream
    }

    /// Marks how far `lane` has been filled, for one later [`Self::wait`].
    #[inline]
    pub(super) fn record(&mut self, lane: Lane) -> EventId {
        let event = self.spare_events.pop().unwrap_or_else(|| self.new_event());
        let template = self.lanes[lane.0].record.unwrap_or_else(|| self.event_template(lane, OpKind::Record));
        self.worker.repeat(template, event.0);
        event
    }

    /// Holds `lane` until the mark, whose event is then free for reuse.
    #[inline]
    pub(super) fn wait(&mut self, lane: Lane, event: EventId) {
        let template = self.lanes[lane.0].wait.unwrap_or_else(|| self.event_template(lane, OpKind::Wait));
        self.worker.repeat(template, event.0);
        self.spare_events.push(event);
        self.compute_ops += u32::from(lane == COMPUTE);
    }

    /// Holds `lane` until all that the compute stream has been given so far has ended.
    #[inline(always)]
    pub(super) fn follow_compute(&mut self, lane: Lane) {
        if lane != COMPUTE && self.lanes[lane.0].caught_up != self.compute_ops {
            let event = self.record(COMPUTE);
            self.wait(lane, event);
            self.lanes[lane.0].caught_up = self.compute_ops;
        }
    }

    #[inline(always)]
    pub(super) fn compute(&mut self, work: Work) -> Result<(), ProgramError> {
        let extra = if self.job.shard { self.prepare_shards(work) } else { Bytes(0) };
        let template = match self.scratch.compute(self.job.costs, work) {
            Some(template) if extra == Bytes(0) => template,
            _ => self.compute_template(work, extra)?,
        };
        self.worker.repeat(template, work.rebased().0);
        self.compute_ops += 1;
        self.take_implied_steps()
    }

    /// Issues a transfer, and returns its stream.
    #[inline(always)]
    pub(super) fn post(&mut self, transfer: Transfer, start: Start) -> Result<Lane, ProgramError> {
        let (template, microbatch, lane) = self.prepare(transfer)?;
        if start == Start::AfterCompute {
            self.follow_compute(lane);
        }
        self.worker.repeat(template, microbatch);
        self.compute_ops += u32::from(lane == COMPUTE);
        Ok(lane)
    }

    /// Issues transfers together, on the compute stream and the shared communicator.
    pub(super) fn group<const N: usize>(&mut self, transfers: [Option<Transfer>; N]) -> Result<(), ProgramError> {
        let mut members = [None; N];
        for (member, transfer) in members.iter_mut().zip(transfers.into_iter().flatten()) {
            *member = Some(self.prepare(transfer)?);
        }
        let issue = |worker: &mut WorkerBuilder<'_>| {
            members.iter().flatten().for_each(|(template, microbatch, _)| _ = worker.repeat(*template, *microbatch));
            Ok(())
        };
        self.compute_ops += 1;
        if members.iter().flatten().count() < 2 {
            return issue(&mut self.worker);
        }
        let group = match self.group {
            Some(group) => group,
            None => *self.group.insert(self.worker.template(Op::new(OpKind::Group).comm(self.routes[&None].0))?),
        };
        self.worker.group(group, issue).map(drop)
    }

    #[inline(always)]
    fn prepare(&mut self, transfer: Transfer) -> Result<(Template, u32, Lane), ProgramError> {
        let (Transfer::Send(message, peer) | Transfer::Recv(message, peer)) = transfer;
        let (template, lane) = match *self.scratch.transfer(self.job.costs, transfer) {
            Some((known, template, lane)) if known == peer => (template, lane),
            _ => {
                let (template, lane) = self.transfer_template(transfer)?;
                *self.scratch.transfer(self.job.costs, transfer) = Some((peer, template, lane));
                (template, lane)
            }
        };
        Ok((template, message.microbatch, lane))
    }

    #[cold]
    fn new_event(&mut self) -> EventId {
        if self.used_events == self.scratch.events.len() {
            self.scratch.events.push(self.worker.event(format!("e{}", self.used_events)));
        }
        self.used_events += 1;
        self.scratch.events[self.used_events - 1]
    }

    #[cold]
    fn event_template(&mut self, lane: Lane, kind: OpKind) -> Template {
        let ops = &mut self.lanes[lane.0];
        let template = self.worker.template(Op::new(kind).on(&ops.stream)).expect("it names no other worker");
        *(if kind == OpKind::Record { &mut ops.record } else { &mut ops.wait }).insert(template)
    }

    /// `gradients` are taken by this op alone, so its template is not kept if there are any.
    #[cold]
    fn compute_template(&mut self, work: Work, gradients: Bytes) -> Result<Template, ProgramError> {
        let (_, base) = work.rebased();
        let op = self.compute_op(work).allocates(Memory { gradients, ..Memory::default() });
        let template = self.worker.template(base.actions().fold(op, Op::action))?;
        if gradients == Bytes(0) {
            self.scratch.keep_compute(self.job.costs, work, template);
        }
        Ok(template)
    }

    fn compute_op(&self, work: Work) -> Op {
        let Job { pipeline, costs, .. } = self.job;
        let time = match work {
            Work::Single(action) => costs.time(action),
            Work::Pair(forward, backward) => costs.pair_time(forward, backward),
        };
        work.actions().fold(Op::compute(time), |op, action| {
            let taken = costs.allocates(action);
            // With no backward to come, an activation lives only as long as its forward.
            let freed = if pipeline.is_inference() { taken } else { costs.frees(action) };
            let input = pipeline.input(self.id, action).map(|(message, _)| self.receive_buffer(message));
            op.allocates(Memory::activations(taken)).frees(Memory::activations(freed) + input.unwrap_or_default())
        })
    }

    #[cold]
    fn transfer_template(&mut self, transfer: Transfer) -> Result<(Template, Lane), ProgramError> {
        let (Transfer::Send(message, peer) | Transfer::Recv(message, peer)) = transfer;
        let (costs, letter) = (self.job.costs, message.direction.letter());
        let (op, (comm, lane)) = if let Transfer::Send(..) = transfer {
            let op = Op::new(OpKind::Send(self.device(peer))).name(format!("{}SEND_{letter}", message.producer()));
            (op.time(costs.transfer_time(message, self.id, peer)), self.route(self.id, peer)?)
        } else {
            let op = Op::new(OpKind::Recv(self.device(peer))).name(format!("{}RECV_{letter}", message.consumer()));
            (op.allocates(self.receive_buffer(message)), self.route(peer, self.id)?)
        };
        let stage = message.producer();
        let (content, payload) = match message.direction {
            Direction::Forward => ("activation", Payload::Activation { stage, microbatch: 0 }),
            Direction::Backward => ("gradient", Payload::InputGradient { stage, microbatch: 0 }),
        };
        let op = op.on(self.stream(lane)).comm(comm).bytes(costs.message_bytes(message));
        let op = op.data(format!("{content} from stage {stage} of microbatch ")).carries(payload);
        Ok((self.worker.template(op)?, lane))
    }

    /// The communicator and the stream of the messages from `sender` to `receiver`.
    fn route(&mut self, sender: WorkerId, receiver: WorkerId) -> Result<(CommId, Lane), ProgramError> {
        let ends = match self.job.communicators {
            Communicators::Shared => None,
            Communicators::Pair => Some((sender.min(receiver), sender.max(receiver))),
            Communicators::Edge => Some((sender, receiver)),
        };
        if let Some(route) = self.routes.get(&ends) {
            return Ok(*route);
        }
        let (comm, stream) = match ends.map(|(one, other)| (self.device(one), self.device(other))) {
            None => (self.shared_comm()?, "transfers".into()),
            Some((one, other)) => {
                let (link, way, peer) = match (self.job.communicators, one == self.worker.id()) {
                    (Communicators::Pair, is_first) => ("and", "with", if is_first { other } else { one }),
                    (_, true) => ("to", "to", other),
                    (_, false) => ("to", "from", one),
                };
                (self.worker.comm(&format!("{one} {link} {other}"), [one, other])?, format!("{way} {peer}"))
            }
        };
        let lane = if self.streams == Streams::Own { self.open_lane(stream) } else { COMPUTE };
        self.routes.insert(ends, (comm, lane));
        Ok((comm, lane))
    }

    fn shared_comm(&mut self) -> Result<CommId, ProgramError> {
        if self.job.replicas == 1 {
            return Ok(CommId::WORLD);
        }
        if let Some(comm) = self.scratch.shared_comms[self.replica as usize] {
            return Ok(comm);
        }
        let members: Vec<WorkerId> = self.job.pipeline.workers().map(|(worker, _)| self.device(worker)).collect();
        let comm = self.worker.comm(&format!("pipeline {}", self.replica), members)?;
        Ok(*self.scratch.shared_comms[self.replica as usize].insert(comm))
    }

    /// The program's worker for a worker of this replica.
    pub(super) fn device(&self, worker: WorkerId) -> WorkerId {
        WorkerId(worker.0 * self.job.replicas + self.replica)
    }

    /// Held from when a message begins to arrive until the action that uses it ends.
    fn receive_buffer(&self, message: Message) -> Memory {
        Memory { receive_buffers: self.job.costs.message_bytes(message), ..Memory::default() }
    }
}
