//! The calls with which a placement writes a worker's actions and transfers.
//!
//! Placements speak of the pipeline's workers, and never see that each is written once for every replica.

use std::collections::BTreeMap;

use debubble_sim::internal::Payload;
use debubble_sim::{CommId, Op, OpKind, ProgramError, Template, WorkerBuilder, WorkerId};

use super::data_parallel::Replica;
use super::job::{Job, OpCost};
use super::streams::{COMPUTE, Stream, Streams};
use super::templates::{TemplateCache, Transfer};
use crate::pipeline::{Communicators, Direction, Step, Work};

/// Where a worker's transfers run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransferStream {
    Compute,
    /// On a stream for each communicator.
    Own,
}

/// When a transfer may start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// As soon as its stream is free.
    AtOnce,
    /// Once all that the compute stream has been given so far has ended.
    AfterCompute,
}

/// What the workers of a program use in turn.
pub(super) struct Reused {
    pub templates: TemplateCache,
    /// Each replica's communicator of all its workers.
    shared_comms: Vec<Option<CommId>>,
}

impl Reused {
    pub(super) fn new(job: Job<'_>) -> Self {
        Self { templates: TemplateCache::new(job.costs), shared_comms: vec![None; job.replicas as usize] }
    }
}

/// Writes one worker's ops.
pub(super) struct Emitter<'a> {
    pub job: Job<'a>,
    /// The worker of the pipeline.
    pub id: WorkerId,
    pub streams: Streams<'a>,
    replica: Replica<'a>,
    /// The rest of the row's work, with the steps for replicas that the placement leaves unsaid.
    implied: &'a [Step],
    transfer_stream: TransferStream,
    reused: &'a mut Reused,
    /// By the ends that tell one communicator from another.
    routes: BTreeMap<Option<(WorkerId, WorkerId)>, (CommId, Stream)>,
    group: Option<Template>,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(
        streams: Streams<'a>,
        replica: Replica<'a>,
        implied: &'a [Step],
        transfer_stream: TransferStream,
        reused: &'a mut Reused,
    ) -> Self {
        let (job, id) = (replica.plan.job, replica.plan.worker);
        Self { job, id, streams, replica, implied, transfer_stream, reused, routes: BTreeMap::new(), group: None }
    }

    pub(super) fn start(&mut self) -> Result<(), ProgramError> {
        self.replica.start(&mut self.streams)?;
        self.take_implied_steps()
    }

    pub(super) fn finish(mut self) -> Result<(), ProgramError> {
        self.replica.finish(&mut self.streams)
    }

    /// The worker's work.
    pub(super) fn row(&self) -> &'a [Work] {
        &self.job.pipeline.rows()[self.id.index()]
    }

    /// Whether actions of one stage and kind come to the same ops, but for their microbatch.
    pub(super) fn microbatches_are_alike(&self) -> bool {
        let Job { pipeline, costs, .. } = self.job;
        let serves_replicas = self.replica.plan.has_collectives_or_layers || costs.replicas() > 1;
        !serves_replicas && !costs.varies_by_microbatch() && pipeline.stages_stay_on_one_worker()
    }

    /// Issues the row's next work.
    #[inline(always)]
    pub(super) fn compute(&mut self, work: Work) -> Result<(), ProgramError> {
        if !(self.replica.plan.has_collectives_or_layers && self.replica.compute(&mut self.streams, work)?) {
            let template = match self.reused.templates.compute(self.job.costs, work) {
                Some(template) => template,
                None => self.compute_template(work)?,
            };
            self.streams.issue(COMPUTE, template, work.rebased().0);
        }
        self.take_implied_steps()
    }

    /// Takes the implied steps up to the next work.
    #[inline]
    fn take_implied_steps(&mut self) -> Result<(), ProgramError> {
        while let Some(step) = self.implied.split_off_first().filter(|step| step.work().is_none()) {
            self.replica_step(*step)?;
        }
        Ok(())
    }

    /// Takes an `UNSHARD`, a `RESHARD`, a `REDUCE_GRAD` or the wait for one.
    pub(super) fn replica_step(&mut self, step: Step) -> Result<(), ProgramError> {
        self.replica.step(&mut self.streams, step)
    }

    /// Issues a transfer, and returns its stream.
    #[inline(always)]
    pub(super) fn post(&mut self, transfer: Transfer, start: Start) -> Result<Stream, ProgramError> {
        let (template, microbatch, stream) = self.prepare(transfer)?;
        if start == Start::AfterCompute {
            self.streams.follow_compute(stream);
        }
        self.streams.issue(stream, template, microbatch);
        Ok(stream)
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
        self.streams.count_compute_op();
        if members.iter().flatten().count() < 2 {
            return issue(&mut self.streams.worker);
        }
        let group = match self.group {
            Some(group) => group,
            None => {
                *self.group.insert(self.streams.worker.template(Op::new(OpKind::Group).comm(self.routes[&None].0))?)
            }
        };
        self.streams.worker.group(group, issue).map(drop)
    }

    #[inline(always)]
    fn prepare(&mut self, transfer: Transfer) -> Result<(Template, u32, Stream), ProgramError> {
        let (Transfer::Send(message, peer) | Transfer::Recv(message, peer)) = transfer;
        let (template, stream) = match *self.reused.templates.transfer(self.job.costs, transfer) {
            Some((known, template, stream)) if known == peer => (template, stream),
            _ => {
                let (template, stream) = self.transfer_template(transfer)?;
                *self.reused.templates.transfer(self.job.costs, transfer) = Some((peer, template, stream));
                (template, stream)
            }
        };
        Ok((template, message.microbatch, stream))
    }

    #[cold]
    fn compute_template(&mut self, work: Work) -> Result<Template, ProgramError> {
        let OpCost { time, allocates, frees } = self.job.cost(self.id, work);
        let op = Op::compute(time).allocates(allocates).frees(frees);
        let template = self.streams.worker.template(work.rebased().1.actions().fold(op, Op::action))?;
        self.reused.templates.keep_compute(self.job.costs, work, template);
        Ok(template)
    }

    #[cold]
    fn transfer_template(&mut self, transfer: Transfer) -> Result<(Template, Stream), ProgramError> {
        let (Transfer::Send(message, peer) | Transfer::Recv(message, peer)) = transfer;
        let (costs, letter) = (self.job.costs, message.direction.letter());
        let (op, (comm, stream)) = if let Transfer::Send(..) = transfer {
            let op =
                Op::new(OpKind::Send(self.program_worker(peer))).name(format!("{}SEND_{letter}", message.producer()));
            (op.time(costs.transfer_time(message, self.id, peer)), self.route(self.id, peer)?)
        } else {
            let op =
                Op::new(OpKind::Recv(self.program_worker(peer))).name(format!("{}RECV_{letter}", message.consumer()));
            (op.allocates(self.job.receive_buffer(message)), self.route(peer, self.id)?)
        };
        let stage = message.producer();
        let (content, payload) = match message.direction {
            Direction::Forward => ("activation", Payload::Activation { stage, microbatch: 0 }),
            Direction::Backward => ("gradient", Payload::InputGradient { stage, microbatch: 0 }),
        };
        let op = op.on(self.streams.name(stream)).comm(comm).bytes(costs.message_bytes(message));
        let op = op.data(format!("{content} from stage {stage} of microbatch ")).carries(payload);
        Ok((self.streams.worker.template(op)?, stream))
    }

    /// The communicator and the stream of the messages from `sender` to `receiver`.
    fn route(&mut self, sender: WorkerId, receiver: WorkerId) -> Result<(CommId, Stream), ProgramError> {
        let ends = match self.job.communicators {
            Communicators::Shared => None,
            Communicators::Pair => Some((sender.min(receiver), sender.max(receiver))),
            Communicators::Edge => Some((sender, receiver)),
        };
        if let Some(route) = self.routes.get(&ends) {
            return Ok(*route);
        }
        let (comm, name) = match ends.map(|(one, other)| (self.program_worker(one), self.program_worker(other))) {
            None => (self.shared_comm()?, "transfers".into()),
            Some((one, other)) => {
                let (link, way, peer) = match (self.job.communicators, one == self.streams.worker.id()) {
                    (Communicators::Pair, is_first) => ("and", "with", if is_first { other } else { one }),
                    (_, true) => ("to", "to", other),
                    (_, false) => ("to", "from", one),
                };
                (self.streams.worker.comm(&format!("{one} {link} {other}"), [one, other])?, format!("{way} {peer}"))
            }
        };
        let stream = if self.transfer_stream == TransferStream::Own { self.streams.open(name) } else { COMPUTE };
        self.routes.insert(ends, (comm, stream));
        Ok((comm, stream))
    }

    fn shared_comm(&mut self) -> Result<CommId, ProgramError> {
        if self.job.replicas == 1 {
            return Ok(CommId::WORLD);
        }
        if let Some(comm) = self.reused.shared_comms[self.replica.index as usize] {
            return Ok(comm);
        }
        let members: Vec<WorkerId> =
            self.job.pipeline.workers().map(|(worker, _)| self.program_worker(worker)).collect();
        let comm = self.streams.worker.comm(&format!("pipeline {}", self.replica.index), members)?;
        Ok(*self.reused.shared_comms[self.replica.index as usize].insert(comm))
    }

    /// The program's worker for a worker of this replica.
    fn program_worker(&self, worker: WorkerId) -> WorkerId {
        self.job.program_worker(worker, self.replica.index)
    }
}
