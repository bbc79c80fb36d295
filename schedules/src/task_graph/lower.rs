//! From each actor's order to a program.
//!
//! On every actor, the event named after a task says that its result is there, and a READ blocks the
//! host on the events of its inputs. NCCL messages share one communicator, as in Ray. A host message
//! is sent from a stream and a communicator of its own for each pair of actors, where it holds up
//! nothing. Its reader takes the messages of that pair in the order in which they were written.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use debubble_sim::{
    Action, Bytes, Collective, CommId, EventId, Nanos, Op, OpId, OpKind, Places, Program, ProgramBuilder, ProgramError,
    Template, WorkerBuilder, WorkerId,
};
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::patterns::{Pattern, Patterns};
use super::step::Step;
use super::{Overlap, TaskGraph, TaskId, TaskOrder};

/// For each sender and receiver, the host results that have no receive yet.
type PendingResults = HashMap<(usize, usize), VecDeque<TaskId>>;

impl TaskOrder<'_> {
    /// The program, with a worker for each actor.
    pub fn to_program(&self) -> Result<Program, ProgramError> {
        self.lower(|_, _| {})
    }

    /// For each op of the program, the bytes of its task in `text`, which the graph was read from.
    pub fn places(&self, text: &str) -> Result<Places, ProgramError> {
        let (tasks, mut places, mut first) = (TaskGraph::task_places(text), Places::default(), 0);
        self.lower(|task, next| {
            let ops = std::mem::replace(&mut first, next.0)..next.0;
            if let Some(place) = tasks.get(task.index()) {
                ops.for_each(|op| places.set(OpId(op), place.clone()));
            }
        })?;
        Ok(places)
    }

    /// After each step, `issued` gets its task and the id of the next op.
    fn lower(&self, mut issued: impl FnMut(TaskId, OpId)) -> Result<Program, ProgramError> {
        let graph = self.graph;
        let mut builder = ProgramBuilder::new(graph.actors.len())?;
        builder.reserve(2 * graph.tasks.len() + 5 * graph.inputs.total());
        builder.reserve_events(graph.tasks.len());
        let collectives = collective_comms(graph, &mut builder)?;
        let mut pending = self.pending();
        let mut events = vec![None; graph.tasks.len()];
        for (actor, row) in self.rows.iter().enumerate() {
            let mut worker = builder.next_worker();
            let mut out = Lowering {
                sync: worker.template(Op::new(OpKind::SyncEvent))?,
                graph,
                overlap: self.overlap,
                actor,
                worker,
                events: &mut events,
                routes: BTreeMap::new(),
                collectives: &collectives,
                pending: &mut pending,
                received: HashSet::new(),
                patterns: Patterns::default(),
            };
            for step in row {
                issued(out.step(*step)?, out.worker.next_op());
            }
        }
        builder.finish()
    }

    fn pending(&self) -> PendingResults {
        let mut pending = PendingResults::new();
        for (sender, row) in self.rows.iter().enumerate() {
            for step in row {
                if let Step::Write(id) = *step
                    && !self.graph.is_nccl(id)
                {
                    for receiver in self.graph.receivers(id) {
                        pending.entry((sender, receiver)).or_default().push_back(id);
                    }
                }
            }
        }
        pending
    }
}

fn worker(actor: usize) -> WorkerId {
    WorkerId(actor as u32)
}

/// The communicator of each collective. Those with the same actors share one, as in Ray.
fn collective_comms(graph: &TaskGraph, builder: &mut ProgramBuilder) -> Result<Vec<CommId>, ProgramError> {
    let mut numbers = HashMap::new();
    let comm = |(_, members): &(String, Vec<TaskId>)| {
        let mut workers: Vec<WorkerId> = members.iter().map(|member| worker(graph.task(*member).actor)).collect();
        workers.sort_unstable();
        let count = numbers.len();
        builder.comm(&format!("all-reduce {}", numbers.entry(workers.clone()).or_insert(count)), workers)
    };
    graph.collectives.iter().map(comm).collect()
}

/// A stream and a communicator that messages take, with the templates of its events.
struct Route {
    stream: String,
    comm: CommId,
    record: Template,
    wait: Template,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Path {
    /// The compute stream, which NCCL messages take unless they overlap.
    Compute,
    Send,
    Receive,
    HostTo(usize),
    HostFrom(usize),
}

/// Writes one actor's ops.
struct Lowering<'a> {
    graph: &'a TaskGraph,
    overlap: Overlap,
    actor: usize,
    worker: WorkerBuilder<'a>,
    collectives: &'a [CommId],
    /// The event of each task, once it has been named.
    events: &'a mut [Option<EventId>],
    pending: &'a mut PendingResults,
    /// The host results whose receive is posted.
    received: HashSet<TaskId>,
    routes: BTreeMap<Path, Route>,
    sync: Template,
    patterns: Patterns<'a>,
}

impl Lowering<'_> {
    /// Issues the ops of a step, and returns the task that they belong to.
    fn step(&mut self, step: Step) -> Result<TaskId, ProgramError> {
        if let Some(result) = step.receives() {
            self.receive(result, self.nccl_path(Path::Receive))?;
        }
        match step {
            Step::Read { task, .. } => self.read(task).map(|()| task),
            Step::Compute(task) => self.compute(task).map(|()| task),
            Step::Write(task) => self.write(task).map(|()| task),
            Step::Receive(task) => Ok(task),
        }
    }

    fn nccl_path(&self, own: Path) -> Path {
        if self.overlap == Overlap::On { own } else { Path::Compute }
    }

    fn route(&mut self, path: Path) -> Result<&Route, ProgramError> {
        let vacant = match self.routes.entry(path) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let mut host_comm = |from, to| self.worker.comm(&format!("host {from} to {to}"), [worker(from), worker(to)]);
        let (stream, comm) = match path {
            Path::Compute => ("compute".into(), CommId::WORLD),
            Path::Send => ("send".into(), CommId::WORLD),
            Path::Receive => ("receive".into(), CommId::WORLD),
            Path::HostTo(peer) => (format!("host to {}", self.graph.actors[peer]), host_comm(self.actor, peer)?),
            Path::HostFrom(peer) => (format!("host from {}", self.graph.actors[peer]), host_comm(peer, self.actor)?),
        };
        let record = self.worker.template(Op::new(OpKind::Record).on(&stream))?;
        let wait = self.worker.template(Op::new(OpKind::Wait).on(&stream))?;
        Ok(vacant.insert(Route { stream, comm, record, wait }))
    }

    /// Issues a record, a wait or a sync on a task's event.
    fn use_event(&mut self, template: Template, id: TaskId) {
        let event = *self.events[id.index()].get_or_insert_with(|| self.worker.event(self.graph.name(id)));
        self.worker.repeat(template, event.0);
    }

    fn message(&mut self, kind: OpKind, result: TaskId, path: Path) -> Result<(), ProgramError> {
        let comm = self.route(path)?.comm;
        let (name, task) = (self.graph.name(result), self.graph.task(result));
        let pattern = Pattern { kind, comm, name, bytes: task.bytes, time: Nanos::ZERO, action: None };
        self.patterns.issue(&mut self.worker, pattern, |Pattern { name, bytes, .. }| {
            Op::new(kind).bytes(bytes).data(name).on(&self.routes[&path].stream).comm(comm)
        })
    }

    fn receive(&mut self, result: TaskId, path: Path) -> Result<(), ProgramError> {
        self.message(OpKind::Recv(worker(self.graph.task(result).actor)), result, path)?;
        let record = self.route(path)?.record;
        self.use_event(record, result);
        Ok(())
    }

    fn read(&mut self, id: TaskId) -> Result<(), ProgramError> {
        let graph = self.graph;
        for input in &graph.inputs[id] {
            let sender = graph.task(*input).actor;
            while sender != self.actor
                && !graph.is_nccl(*input)
                && !self.received.contains(input)
                && let Some(next) = self.pending.get_mut(&(sender, self.actor)).and_then(VecDeque::pop_front)
            {
                self.receive(next, Path::HostFrom(sender))?;
                self.received.insert(next);
            }
        }
        graph.inputs[id].iter().for_each(|input| self.use_event(self.sync, *input));
        Ok(())
    }

    fn compute(&mut self, id: TaskId) -> Result<(), ProgramError> {
        let graph = self.graph;
        let (task, name) = (graph.task(id), graph.name(id));
        let compute =
            |name, actions: &[Action]| actions.iter().copied().fold(Op::compute(task.time), Op::action).name(name);
        match (task.collective(), &graph.actions[id]) {
            (Some(index), _) => {
                let op = Op::collective(Collective::AllReduce, task.bytes.0).time(task.time).name(name);
                self.worker.push(op.comm(self.collectives[index]).data(&graph.collectives[index].0))?;
            }
            (None, actions @ [_, _, ..]) => _ = self.worker.push(compute(name, actions))?,
            (None, actions) => {
                let (kind, comm, action) = (OpKind::Compute, CommId::WORLD, actions.first().copied());
                let pattern = Pattern { kind, comm, name, bytes: Bytes(0), time: task.time, action };
                self.patterns.issue(&mut self.worker, pattern, |it| compute(it.name, it.action.as_slice()))?;
            }
        }
        if !graph.readers[id].is_empty() {
            let record = self.route(Path::Compute)?.record;
            self.use_event(record, id);
        }
        Ok(())
    }

    fn write(&mut self, id: TaskId) -> Result<(), ProgramError> {
        for receiver in self.graph.receivers(id) {
            let path = if self.graph.is_nccl(id) { self.nccl_path(Path::Send) } else { Path::HostTo(receiver) };
            if path != Path::Compute {
                let wait = self.route(path)?.wait;
                self.use_event(wait, id);
            }
            self.message(OpKind::Send(worker(receiver)), id, path)?;
        }
        Ok(())
    }
}
