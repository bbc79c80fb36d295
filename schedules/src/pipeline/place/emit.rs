//! The vocabulary that every placement writes a worker's ops in.
//!
//! Ops that differ only in their microbatch share a template, which is what keeps a program of
//! millions of ops small and quick to build.

use debubble_sim::{
    Action, ActionKind, Bytes, CommId, EventId, Memory, Nanos, Op, OpKind, ProgramError, Template, WorkerBuilder,
    WorkerId,
};

use crate::{Costs, Direction, Message, Pipeline, Work};

/// A stream of the worker, as [`Emitter::lane`] hands them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lane(usize);

/// The compute stream.
pub(super) const COMPUTE: Lane = Lane(0);

struct LaneOps {
    stream: String,
    record: Template,
    wait: Template,
}

/// The way that a message takes on this worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub peer: WorkerId,
    pub comm: CommId,
    pub lane: Lane,
}

/// All that the ops of one template have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    /// Work with its microbatches lowered until one of them is zero.
    Compute(Work),
    Send(Message, Route),
    Recv(Message, Route),
}

/// Writes one worker's ops.
pub(super) struct Emitter<'a> {
    worker: WorkerBuilder<'a>,
    pipeline: &'a Pipeline,
    costs: &'a Costs,
    lanes: Vec<LaneOps>,
    /// The worker's stages in rising order, each with its latest templates.
    stages: Vec<(u32, Vec<(Key, Template)>)>,
    spare_events: Vec<EventId>,
    event_count: u32,
}

impl<'a> Emitter<'a> {
    /// How many templates a stage remembers. Regular schedules need fewer.
    const REMEMBERED: usize = 16;

    pub(super) fn new(
        worker: WorkerBuilder<'a>,
        pipeline: &'a Pipeline,
        costs: &'a Costs,
        row: &[Work],
    ) -> Result<Self, ProgramError> {
        let mut emitter = Self {
            worker,
            pipeline,
            costs,
            lanes: Vec::new(),
            stages: Vec::new(),
            spare_events: Vec::new(),
            event_count: 0,
        };
        emitter.lane("compute".into())?;
        for action in row.iter().flat_map(|work| work.actions()) {
            emitter.templates_of(action.stage);
        }
        Ok(emitter)
    }

    pub(super) fn id(&self) -> WorkerId {
        self.worker.id()
    }

    pub(super) fn comm(&mut self, name: &str, members: [WorkerId; 2]) -> Result<CommId, ProgramError> {
        self.worker.comm(name, members)
    }

    /// Opens a stream.
    pub(super) fn lane(&mut self, stream: String) -> Result<Lane, ProgramError> {
        let record = self.worker.template(Op::new(OpKind::Record).on(&stream))?;
        let wait = self.worker.template(Op::new(OpKind::Wait).on(&stream))?;
        self.lanes.push(LaneOps { stream, record, wait });
        Ok(Lane(self.lanes.len() - 1))
    }

    /// Marks how far `lane` has been filled, for one later [`Self::wait`].
    #[inline]
    pub(super) fn record(&mut self, lane: Lane) -> EventId {
        let event = self.spare_events.pop().unwrap_or_else(|| {
            self.event_count += 1;
            self.worker.event(format!("e{}", self.event_count - 1))
        });
        self.worker.repeat(self.lanes[lane.0].record, event.0);
        event
    }

    /// Holds `lane` until the mark, whose event is then free for reuse.
    #[inline]
    pub(super) fn wait(&mut self, lane: Lane, event: EventId) {
        self.worker.repeat(self.lanes[lane.0].wait, event.0);
        self.spare_events.push(event);
    }

    #[inline]
    pub(super) fn compute(&mut self, work: Work) -> Result<(), ProgramError> {
        let lowered = |action: Action, by: u32| Action { microbatch: action.microbatch - by, ..action };
        let (stage, number, base) = match work {
            Work::Single(action) => (action.stage, action.microbatch, Work::Single(lowered(action, action.microbatch))),
            Work::Pair(forward, backward) => {
                let number = forward.microbatch.min(backward.microbatch);
                (forward.stage, number, Work::Pair(lowered(forward, number), lowered(backward, number)))
            }
        };
        self.issue(stage, Key::Compute(base), number, |emitter| {
            base.actions().fold(emitter.compute_op(work), Op::action)
        })
    }

    #[inline]
    pub(super) fn send(&mut self, message: Message, route: Route) -> Result<(), ProgramError> {
        let key = Key::Send(Message { microbatch: 0, ..message }, route);
        self.issue(message.producer(), key, message.microbatch, |emitter| {
            let op = emitter.message_op(OpKind::Send(route.peer), message, route);
            op.name(format!("{}SEND_{}", message.producer(), message.direction.letter()))
                .time(emitter.costs.transfer_time(message, emitter.id(), route.peer))
        })
    }

    #[inline]
    pub(super) fn recv(&mut self, message: Message, route: Route) -> Result<(), ProgramError> {
        let key = Key::Recv(Message { microbatch: 0, ..message }, route);
        self.issue(message.consumer(), key, message.microbatch, |emitter| {
            let op = emitter.message_op(OpKind::Recv(route.peer), message, route);
            op.name(format!("{}RECV_{}", message.consumer(), message.direction.letter()))
                .allocates(emitter.receive_buffer(message))
        })
    }

    /// Runs the optimizer for the worker's stages, and accounts for their weights.
    pub(super) fn finish(mut self) -> Result<(), ProgramError> {
        for (stage, _) in &self.stages {
            let update = Action::new(ActionKind::Update, *stage, 0);
            let time = self.costs.time(update);
            self.worker.hold(self.costs.stages[*stage as usize].resident);
            if time > Nanos::ZERO && !self.pipeline.is_inference() {
                self.worker.push(Op::compute(time).action(update))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn issue(
        &mut self,
        stage: u32,
        key: Key,
        number: u32,
        describe: impl FnOnce(&Self) -> Op,
    ) -> Result<(), ProgramError> {
        let known = self.templates_of(stage).iter().find(|(known, _)| *known == key).map(|(_, template)| *template);
        let template = match known {
            Some(template) => template,
            None => self.remember(stage, key, describe(self))?,
        };
        self.worker.repeat(template, number);
        Ok(())
    }

    #[cold]
    fn remember(&mut self, stage: u32, key: Key, op: Op) -> Result<Template, ProgramError> {
        let template = self.worker.template(op)?;
        if !self.costs.varies_by_microbatch() {
            let templates = self.templates_of(stage);
            if templates.len() == Self::REMEMBERED {
                templates.remove(0);
            }
            templates.push((key, template));
        }
        Ok(template)
    }

    #[inline]
    fn templates_of(&mut self, stage: u32) -> &mut Vec<(Key, Template)> {
        let index = self.stages.binary_search_by_key(&stage, |(stage, _)| *stage).unwrap_or_else(|index| {
            self.stages.insert(index, (stage, Vec::new()));
            index
        });
        &mut self.stages[index].1
    }

    fn compute_op(&self, work: Work) -> Op {
        let time = match work {
            Work::Single(action) => self.costs.time(action),
            Work::Pair(forward, backward) => self.costs.pair_time(forward, backward),
        };
        work.actions().fold(Op::compute(time), |op, action| {
            let taken = self.costs.allocates(action);
            // With no backward to come, an activation lives only as long as its forward.
            let freed = if self.pipeline.is_inference() { taken } else { self.costs.frees(action) };
            let input = self.pipeline.input(self.id(), action).map(|(message, _)| self.receive_buffer(message));
            op.allocates(Memory::activations(taken)).frees(Memory::activations(freed) + input.unwrap_or_default())
        })
    }

    fn message_op(&self, kind: OpKind, message: Message, route: Route) -> Op {
        let content = match message.direction {
            Direction::Forward => "activation",
            Direction::Backward => "gradient",
        };
        Op::new(kind)
            .on(&self.lanes[route.lane.0].stream)
            .comm(route.comm)
            .bytes(self.costs.message_bytes(message))
            .data(format!("{content} from stage {} of microbatch ", message.producer()))
    }

    /// Held from when a message begins to arrive until the action that uses it ends.
    fn receive_buffer(&self, message: Message) -> Memory {
        let receive_buffers: Bytes = self.costs.message_bytes(message);
        Memory { receive_buffers, ..Memory::default() }
    }
}
