//! Making a program, one worker after another.

use std::hash::Hash;

use super::{Extra, Key, Op, OpKind, Pool, Program, SHARED, Slot, Spec, UNNUMBERED};
use crate::{BufferId, CommId, EventId, Memory, OpId, StreamId, WorkerId, limits};

/// Why a program cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum ProgramError {
    #[error("a program needs at least one worker")]
    NoWorkers,
    #[error("{0} workers are over the limit of {max}", max = limits::WORKERS)]
    TooManyWorkers(usize),
    #[error("the program is over the limit of {} ops", limits::OPS)]
    TooManyOps,
    #[error("the times of all ops add up to more than the limit of 100 years")]
    TooLong,
    #[error("there is no worker {worker}: the workers are numbered 0 to {}", count - 1)]
    NoSuchWorker { worker: WorkerId, count: usize },
    #[error("worker {worker} is not a member of communicator `{comm}`")]
    NotAMember { worker: WorkerId, comm: String },
    #[error("communicator `{comm}` lists worker {worker} twice")]
    RepeatedMember { worker: WorkerId, comm: String },
    #[error("communicator `{0}` is already defined with other members")]
    RedefinedComm(String),
    #[error("`{op}` needs `{field}`")]
    MissingField { op: &'static str, field: &'static str },
    #[error("a group holds only sends and receives, not `{0}`")]
    NotATransfer(&'static str),
    #[error("the members of a group use the group's `comm` and `stream`")]
    StrayMember,
}

/// Builds a [`Program`]. Workers are written in order, each through [`Self::next_worker`].
#[derive(Debug)]
pub struct ProgramBuilder {
    program: Program,
    worker_count: usize,
}

/// Appends ops to one worker.
#[derive(Debug)]
pub struct WorkerBuilder<'a> {
    builder: &'a mut ProgramBuilder,
    worker: WorkerId,
}

/// An op that one worker can issue many times at no further cost. See [`WorkerBuilder::repeat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Template(u32);

/// Some ops of one worker, each with a mask of the bits that it takes from a new number: none for an event, else all.
#[derive(Clone, Debug)]
pub struct RepeatedOps(Box<[(Slot, u32)]>);

impl ProgramBuilder {
    /// Starts a program for so many workers.
    pub fn new(worker_count: usize) -> Result<Self, ProgramError> {
        match worker_count {
            0 => return Err(ProgramError::NoWorkers),
            count if count > limits::WORKERS => return Err(ProgramError::TooManyWorkers(count)),
            _ => {}
        }
        let mut program = Program { resident: vec![Memory::default(); worker_count], ..Program::default() };
        program.streams.insert("compute".into());
        program.comms.insert("world".into(), (0..worker_count as u32).map(WorkerId).collect());
        Ok(Self { program, worker_count })
    }

    /// Makes room for so many more ops, which saves copying them as the program grows.
    #[doc(hidden)]
    pub fn reserve(&mut self, ops: usize) {
        self.program.slots.reserve(ops.min(limits::OPS));
    }

    /// Likewise for events.
    #[doc(hidden)]
    pub fn reserve_events(&mut self, events: usize) {
        self.program.events.reserve(events.min(limits::OPS));
    }

    /// The communicator of this name, which is made at its first mention.
    pub fn comm(&mut self, name: &str, members: impl IntoIterator<Item = WorkerId>) -> Result<CommId, ProgramError> {
        let mut members: Vec<WorkerId> = members.into_iter().collect();
        members.sort_unstable();
        if let Some(pair) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(ProgramError::RepeatedMember { worker: pair[0], comm: name.into() });
        }
        members.last().map_or(Ok(()), |last| self.check_worker(*last))?;
        match self.program.comms.get_full(name) {
            Some((index, _, known)) if *known == members => Ok(CommId(index as u32)),
            Some(_) => Err(ProgramError::RedefinedComm(name.into())),
            None => Ok(CommId(self.program.comms.insert_full(name.into(), members).0 as u32)),
        }
    }

    /// Moves on to the next worker.
    ///
    /// # Panics
    ///
    /// When every worker has been started.
    pub fn next_worker(&mut self) -> WorkerBuilder<'_> {
        let worker = WorkerId(self.program.firsts.len() as u32);
        assert!(worker.index() < self.worker_count, "the program has only {} workers", self.worker_count);
        self.program.firsts.push(self.program.slots.len() as u32);
        WorkerBuilder { builder: self, worker }
    }

    /// Ends the program. Workers that were never started do nothing.
    pub fn finish(self) -> Result<Program, ProgramError> {
        let Self { mut program, worker_count } = self;
        if program.slots.len() > limits::OPS {
            return Err(ProgramError::TooManyOps);
        }
        program.firsts.resize(worker_count + 1, program.slots.len() as u32);
        program.check_total_time()?;
        Ok(program)
    }

    pub(super) fn comm_names(&self) -> impl Iterator<Item = &str> {
        self.program.comms.keys().map(String::as_str)
    }

    pub(super) fn find_comm(&self, name: &str) -> Option<CommId> {
        self.program.comms.get_index_of(name).map(|index| CommId(index as u32))
    }

    fn check_worker(&self, worker: WorkerId) -> Result<(), ProgramError> {
        let count = self.worker_count;
        if worker.index() < count { Ok(()) } else { Err(ProgramError::NoSuchWorker { worker, count }) }
    }

    fn check_member(&self, worker: WorkerId, comm: CommId) -> Result<(), ProgramError> {
        self.check_worker(worker)?;
        if comm == CommId::WORLD {
            return Ok(());
        }
        match self.program.comm_members(comm).binary_search(&worker) {
            Ok(_) => Ok(()),
            Err(_) => Err(ProgramError::NotAMember { worker, comm: self.program.comm_name(comm).into() }),
        }
    }
}

impl WorkerBuilder<'_> {
    /// The worker being written.
    pub fn id(&self) -> WorkerId {
        self.worker
    }

    /// The id that the next op will get.
    #[inline]
    #[doc(hidden)]
    pub fn next_op(&self) -> OpId {
        OpId(self.builder.program.slots.len() as u32)
    }

    /// As [`ProgramBuilder::comm`].
    pub fn comm(&mut self, name: &str, members: impl IntoIterator<Item = WorkerId>) -> Result<CommId, ProgramError> {
        self.builder.comm(name, members)
    }

    /// The event of this name.
    pub fn event(&mut self, name: impl Into<String>) -> EventId {
        EventId(intern(&mut self.builder.program.events, name.into()))
    }

    /// Adds memory that the worker holds throughout.
    pub fn hold(&mut self, memory: Memory) {
        let resident = &mut self.builder.program.resident[self.worker.index()];
        *resident = *resident + memory;
    }

    /// Issues one op.
    pub fn push(&mut self, mut op: Op) -> Result<OpId, ProgramError> {
        let number = self.take_number(&mut op)?;
        let template = self.template(op)?;
        Ok(self.repeat(template, number))
    }

    /// The number with which the template of `op` gives `op` itself.
    pub(super) fn take_number(&mut self, op: &mut Op) -> Result<u32, ProgramError> {
        match (op.kind, op.event.take()) {
            (kind, Some(event)) if kind.has_event() => Ok(self.event(event).0),
            (kind, None) if kind.has_event() => Err(ProgramError::MissingField { op: kind.name(), field: "event" }),
            (OpKind::Group, _) => Ok(0),
            _ => Ok(UNNUMBERED),
        }
    }

    /// Issues an earlier op of any worker once more, which is cheaper than describing it again.
    ///
    /// # Panics
    ///
    /// If it is a group.
    #[doc(hidden)]
    pub fn push_again(&mut self, earlier: OpId) -> Result<OpId, ProgramError> {
        assert_ne!(self.builder.program.op(earlier).kind(), OpKind::Group, "a group cannot be issued again");
        let Slot { spec, number } = self.builder.program.slots[earlier.index()];
        let template = self.adopt(Template(spec))?;
        Ok(self.repeat(template, number))
    }

    /// This worker's template for what any worker's does.
    #[doc(hidden)]
    pub fn adopt(&mut self, template: Template) -> Result<Template, ProgramError> {
        let Spec { kind, worker, comm, .. } = self.builder.program.specs[template.0 as usize];
        if worker == self.worker {
            return Ok(template);
        }
        if kind.communicates() {
            self.builder.check_member(self.worker, comm)?;
        }
        let specs = &mut self.builder.program.specs;
        if let OpKind::Send(_) | OpKind::Recv(_) = kind {
            specs.push(Spec { worker: self.worker, ..specs[template.0 as usize].clone() });
            return Ok(Template(specs.len() as u32 - 1));
        }
        specs[template.0 as usize].worker = SHARED;
        Ok(template)
    }

    /// Prepares an op for [`Self::repeat`], without issuing it.
    pub fn template(&mut self, op: Op) -> Result<Template, ProgramError> {
        self.check(&op)?;
        let program = &mut self.builder.program;
        let mut buffers =
            |names: Vec<String>| names.into_iter().map(|name| BufferId(intern(&mut program.buffers, name))).collect();
        let extra = Extra {
            root: op.root,
            actions: op.actions,
            carries: op.carries,
            reads: buffers(op.reads),
            writes: buffers(op.writes),
        };
        let memory = Some((op.allocates, op.frees)).filter(|memory| *memory != Default::default());
        let time = op.time.filter(|_| op.kind.takes_time());
        let spec = Spec {
            kind: op.kind,
            worker: self.worker,
            stream: op.stream.map_or(StreamId::COMPUTE, |name| StreamId(intern(&mut program.streams, name))),
            comm: op.comm,
            time: time.unwrap_or_default(),
            time_is_given: time.is_some(),
            bytes: op.bytes,
            name: op.name.map(|name| Key::new(intern(&mut program.texts, name))),
            data: op.data.map(|data| Key::new(intern(&mut program.texts, data))),
            extra: (extra != Extra::default()).then(|| Key::new(intern(&mut program.extras, extra))),
            memory: memory.map(|memory| Key::new(intern(&mut program.memories, memory))),
        };
        program.specs.push(spec);
        Ok(Template(program.specs.len() as u32 - 1))
    }

    /// Issues a template of this worker. `number` is appended to its name and its `data`, and added
    /// to the microbatch of its actions and its payload. For a record, a wait or a sync it is the [`EventId`].
    #[inline]
    pub fn repeat(&mut self, template: Template, number: u32) -> OpId {
        debug_assert!([self.worker, SHARED].contains(&self.builder.program.specs[template.0 as usize].worker));
        let id = self.next_op();
        self.builder.program.slots.push(Slot { spec: template.0, number });
        id
    }

    /// This worker's ops from `first` on, to be issued again. None may be a group.
    #[doc(hidden)]
    pub fn ops_since(&self, first: OpId) -> RepeatedOps {
        let Program { slots, specs, .. } = &self.builder.program;
        let repeated = |slot: &Slot| match specs[slot.spec as usize].kind.has_event() {
            true => (*slot, 0),
            false => (Slot { number: 0, ..*slot }, u32::MAX),
        };
        RepeatedOps(slots[first.index()..].iter().map(repeated).collect())
    }

    /// Issues them once more, with the same events and otherwise `number`.
    #[inline]
    #[doc(hidden)]
    pub fn repeat_ops(&mut self, ops: &RepeatedOps, number: u32) {
        let numbered = ops.0.iter().map(|(slot, mask)| Slot { number: slot.number | number & mask, ..*slot });
        self.builder.program.slots.extend(numbered);
    }

    /// Issues a group from a template of [`OpKind::Group`]. `members` issues its sends and receives,
    /// which must name the group's communicator and stream.
    pub fn group<E: From<ProgramError>>(
        &mut self,
        group: Template,
        members: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<OpId, E> {
        let id = self.repeat(group, 0);
        members(self)?;
        let count = self.next_op().0 - id.0 - 1;
        self.builder.program.slots[id.index()].number = count;
        let group = self.builder.program.op(id);
        for member in group.members() {
            if !matches!(member.kind(), OpKind::Send(_) | OpKind::Recv(_)) {
                return Err(ProgramError::NotATransfer(member.kind().name()).into());
            }
            if (member.comm(), member.stream()) != (group.comm(), group.stream()) {
                return Err(ProgramError::StrayMember.into());
            }
        }
        Ok(id)
    }

    pub(super) fn program_builder(&self) -> &ProgramBuilder {
        self.builder
    }

    fn check(&self, op: &Op) -> Result<(), ProgramError> {
        let other = match op.kind {
            OpKind::Send(peer) | OpKind::Recv(peer) => Some(peer),
            OpKind::Collective(collective) if collective.has_root() => {
                Some(op.root.ok_or(ProgramError::MissingField { op: collective.name(), field: "root" })?)
            }
            _ => None,
        };
        if op.kind.communicates() {
            self.builder.check_member(self.worker, op.comm)?;
        }
        other.map_or(Ok(()), |other| self.builder.check_member(other, op.comm))
    }
}

fn intern<T: Hash + Eq>(pool: &mut Pool<T>, value: T) -> u32 {
    pool.insert_full(value).0 as u32
}
