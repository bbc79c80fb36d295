//! From each actor's order to a program.
//!
//! On every actor, the event named after a task says that its result is there, and a READ blocks the
//! host on the events of its inputs. NCCL messages share one communicator, as in Ray. A host message
//! is sent from a stream and a communicator of its own for each pair of actors, where it holds up
//! nothing. Its reader takes the messages of that pair in the order in which they were written.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use debubble_sim::{Collective, CommId, Op, OpKind, Program, ProgramBuilder, ProgramError, WorkerBuilder, WorkerId};

use super::order::Step;
use super::{Overlap, TaskGraph, TaskId, TaskOrder};

/// For each sender and receiver, the host results that have no receive yet.
type Mailboxes = HashMap<(usize, usize), VecDeque<TaskId>>;

/// For each op, the bytes of its task in the text that the graph was read from.
type Places = Vec<Option<Range<usize>>>;

impl TaskOrder<'_> {
    /// The program, and for each of its ops the bytes of its task in the text that the graph was read from.
    pub fn to_program(&self) -> Result<(Program, Places), ProgramError> {
        let graph = self.graph;
        let mut builder = ProgramBuilder::new(graph.actors.len())?;
        let collectives = collective_comms(graph, &mut builder)?;
        let mut mailboxes = self.mailboxes();
        let mut places = Vec::new();
        for (actor, row) in self.rows.iter().enumerate() {
            let mut out = Lowering {
                graph,
                overlap: self.overlap,
                actor,
                worker: builder.next_worker(),
                collectives: &collectives,
                mailboxes: &mut mailboxes,
                received: HashSet::new(),
            };
            for step in row {
                let task = out.step(*step)?;
                places.resize(out.worker.next_op().index(), graph.task(task).place.clone());
            }
        }
        Ok((builder.finish()?, places))
    }

    fn mailboxes(&self) -> Mailboxes {
        let mut mailboxes = Mailboxes::new();
        for (sender, row) in self.rows.iter().enumerate() {
            for step in row {
                if let Step::Write(id) = *step
                    && !self.graph.is_nccl(id)
                {
                    for receiver in self.graph.receivers(id) {
                        mailboxes.entry((sender, receiver)).or_default().push_back(id);
                    }
                }
            }
        }
        mailboxes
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

/// Writes one actor's ops.
struct Lowering<'a> {
    graph: &'a TaskGraph,
    overlap: Overlap,
    actor: usize,
    worker: WorkerBuilder<'a>,
    collectives: &'a [CommId],
    mailboxes: &'a mut Mailboxes,
    /// The host results whose receive is posted.
    received: HashSet<TaskId>,
}

impl Lowering<'_> {
    /// Issues the ops of a step, and returns the task that they belong to.
    fn step(&mut self, step: Step) -> Result<TaskId, ProgramError> {
        if let Some(result) = step.receives() {
            self.receive(result, self.nccl_stream("receive"), CommId::WORLD)?;
        }
        match step {
            Step::Read { task, .. } => self.read(task).map(|()| task),
            Step::Compute(task) => self.compute(task).map(|()| task),
            Step::Write(task) => self.write(task).map(|()| task),
            Step::Receive(task) => Ok(task),
        }
    }

    fn nccl_stream(&self, own: &'static str) -> &'static str {
        if self.overlap == Overlap::On { own } else { "compute" }
    }

    fn host_comm(&mut self, sender: usize, receiver: usize) -> Result<CommId, ProgramError> {
        self.worker.comm(&format!("host {sender} to {receiver}"), [worker(sender), worker(receiver)])
    }

    fn receive(&mut self, result: TaskId, stream: &str, comm: CommId) -> Result<(), ProgramError> {
        let task = self.graph.task(result);
        self.worker.push(Op::recv(worker(task.actor), task.bytes.0).data(&task.name).on(stream).comm(comm))?;
        self.worker.push(Op::record(&task.name).on(stream)).map(drop)
    }

    fn read(&mut self, id: TaskId) -> Result<(), ProgramError> {
        let graph = self.graph;
        for input in &graph.task(id).inputs {
            let sender = graph.task(*input).actor;
            while sender != self.actor
                && !graph.is_nccl(*input)
                && !self.received.contains(input)
                && let Some(next) = self.mailboxes.get_mut(&(sender, self.actor)).and_then(VecDeque::pop_front)
            {
                let comm = self.host_comm(sender, self.actor)?;
                self.receive(next, &format!("host from {}", graph.actors[sender]), comm)?;
                self.received.insert(next);
            }
        }
        for input in &graph.task(id).inputs {
            self.worker.push(Op::new(OpKind::SyncEvent).event(&graph.task(*input).name))?;
        }
        Ok(())
    }

    fn compute(&mut self, id: TaskId) -> Result<(), ProgramError> {
        let task = self.graph.task(id);
        let op = match task.collective {
            Some(index) => Op::collective(Collective::AllReduce, task.bytes.0)
                .time(task.time)
                .comm(self.collectives[index])
                .data(&self.graph.collectives[index].0),
            None => task.actions.iter().copied().fold(Op::compute(task.time), Op::action),
        };
        self.worker.push(op.name(&task.name))?;
        if !task.readers.is_empty() {
            self.worker.push(Op::record(&task.name))?;
        }
        Ok(())
    }

    fn write(&mut self, id: TaskId) -> Result<(), ProgramError> {
        let task = self.graph.task(id);
        for receiver in self.graph.receivers(id) {
            let (stream, comm) = if self.graph.is_nccl(id) {
                (self.nccl_stream("send").to_owned(), CommId::WORLD)
            } else {
                (format!("host to {}", self.graph.actors[receiver]), self.host_comm(self.actor, receiver)?)
            };
            if stream != "compute" {
                self.worker.push(Op::wait(&task.name).on(&stream))?;
            }
            self.worker.push(Op::send(worker(receiver), task.bytes.0).data(&task.name).on(stream).comm(comm))?;
        }
        Ok(())
    }
}
