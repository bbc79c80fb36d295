//! Moving NCCL READs ahead of the COMPUTE before them.
//!
//! Ray moves every one that passes no other NCCL operation. But a READ blocks its host, so one whose
//! data depends on what it jumped over never returns. To find those, the moved order is run without
//! times: whatever is stuck asks for what it waits for, and when that comes full circle a READ on the
//! circle goes back to its place.

use std::collections::HashSet;

use super::step::Step;
use super::{TaskGraph, TaskId};

/// Moves the READs that can be moved, and returns the tasks of those that would have deadlocked.
pub(super) fn hoist(graph: &TaskGraph, rows: &mut [Vec<Step>]) -> Vec<TaskId> {
    let mut moved: Vec<Vec<Moved>> = rows.iter().map(|row| hoist_all(graph, row)).collect();
    let mut held_back = Vec::new();
    // Others may have gone on thanks to a receive that was then taken back, so only a clean run proves the order.
    loop {
        let newly_held = DryRun::new(graph, &mut moved).run();
        if newly_held.is_empty() {
            break;
        }
        held_back.extend(newly_held);
    }
    for (row, moved) in rows.iter_mut().zip(moved) {
        *row = moved.into_iter().map(|moved| moved.step).collect();
    }
    held_back.sort_unstable();
    held_back
}

#[derive(Clone, Copy)]
struct Moved {
    step: Step,
    /// Where it stood at first.
    original_index: usize,
    is_hoisted: bool,
}

fn hoist_all(graph: &TaskGraph, row: &[Step]) -> Vec<Moved> {
    let mut done = Vec::with_capacity(row.len());
    // The latest COMPUTE and what follows it, for as long as a READ may pass them.
    let mut passable = Vec::new();
    for (original_index, &step) in row.iter().enumerate() {
        let in_place = Moved { step, original_index, is_hoisted: false };
        match step {
            Step::Read { task, .. } if graph.reads_nccl(task) => {
                done.push(Moved { is_hoisted: !passable.is_empty(), ..in_place });
            }
            Step::Compute(_) => {
                done.append(&mut passable);
                passable.push(in_place);
            }
            Step::Read { .. } if !passable.is_empty() => passable.push(in_place),
            Step::Write(task) if !passable.is_empty() && !graph.is_nccl(task) => passable.push(in_place),
            _ => {
                done.append(&mut passable);
                done.push(in_place);
            }
        }
    }
    done.append(&mut passable);
    done
}

/// Something of one actor that does one thing at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Queue {
    Host(usize),
    Compute(usize),
    /// The communicator of all NCCL messages.
    Link(usize),
}

/// A task's result, and the actor that receives it.
type Message = (TaskId, usize);

/// How far one actor has come.
#[derive(Clone, Default)]
struct Progress {
    steps: usize,
    /// Whether the current step's receive is posted, and how many of its inputs have arrived.
    is_posted: bool,
    inputs: usize,
    issued: Vec<TaskId>,
    computed: usize,
    posted: Vec<Message>,
    transferred: usize,
}

struct DryRun<'a> {
    graph: &'a TaskGraph,
    rows: &'a mut [Vec<Moved>],
    actors: Vec<Progress>,
    is_written: Vec<bool>,
    delivered: HashSet<Message>,
    /// For each collective, how many of its members are known to have arrived.
    arrived: Vec<usize>,
}

/// Either a queue went on, or it names the queue that must go on first.
type Attempt = Result<(), Queue>;

fn require(condition: bool, queue: Queue) -> Attempt {
    if condition { Ok(()) } else { Err(queue) }
}

impl<'a> DryRun<'a> {
    fn new(graph: &'a TaskGraph, rows: &'a mut [Vec<Moved>]) -> Self {
        Self {
            graph,
            actors: vec![Progress::default(); rows.len()],
            rows,
            is_written: vec![false; graph.tasks.len()],
            delivered: HashSet::new(),
            arrived: vec![0; graph.collectives.len()],
        }
    }

    fn run(mut self) -> Vec<TaskId> {
        let mut held_back = Vec::new();
        // Each queue here waits for the one after it.
        let mut chain = indexmap::IndexSet::new();
        for actor in 0..self.rows.len() {
            while self.actors[actor].steps < self.rows[actor].len() {
                chain.insert(Queue::Host(actor));
                while let Some(&queue) = chain.last() {
                    match self.advance(queue).map_err(|blocker| chain.insert_full(blocker)) {
                        Ok(()) => drop(chain.pop()),
                        Err((_, true)) => {}
                        Err((start, false)) => {
                            let stuck = chain[start..].iter().filter_map(|queue| self.at_hoisted_read(*queue));
                            let (_, actor) = stuck.min().expect("the order without hoists is safe");
                            held_back.extend(self.put_back(actor));
                            chain.truncate(start);
                        }
                    }
                }
            }
        }
        held_back
    }

    fn at_hoisted_read(&self, queue: Queue) -> Option<(Step, usize)> {
        let Queue::Host(actor) = queue else { return None };
        let current = self.rows[actor][self.actors[actor].steps];
        current.is_hoisted.then_some((current.step, actor))
    }

    /// Returns an actor's current READ to its place, and those hoisted behind it, which may not pass it.
    fn put_back(&mut self, actor: usize) -> Vec<TaskId> {
        let progress = &mut self.actors[actor];
        let (row, first) = (&mut self.rows[actor], progress.steps);
        if progress.is_posted && progress.transferred < progress.posted.len() {
            progress.posted.pop();
        }
        (progress.is_posted, progress.inputs) = (false, 0);
        let mut tasks = Vec::new();
        let mut last = first;
        for moved in row[first..].iter_mut().take_while(|moved| moved.is_hoisted) {
            moved.is_hoisted = false;
            last = moved.original_index;
            if let Step::Read { task, .. } = moved.step {
                tasks.push(task);
            }
        }
        row[first..=last].sort_by_key(|moved| moved.original_index);
        tasks
    }

    fn advance(&mut self, queue: Queue) -> Attempt {
        match queue {
            Queue::Host(actor) => self.issue(actor),
            Queue::Compute(actor) => self.compute(actor),
            Queue::Link(actor) => self.transfer(actor),
        }
    }

    fn issue(&mut self, actor: usize) -> Attempt {
        let graph = self.graph;
        let progress = &mut self.actors[actor];
        let step = self.rows[actor][progress.steps].step;
        if let Some(result) = step.receives()
            && !progress.is_posted
            && !self.delivered.contains(&(result, actor))
        {
            progress.posted.push((result, actor));
            progress.is_posted = true;
            return Ok(());
        }
        match step {
            Step::Compute(task) => progress.issued.push(task),
            Step::Write(task) => {
                self.is_written[task.index()] = true;
                if graph.is_nccl(task) {
                    progress.posted.extend(graph.receivers(task).into_iter().map(|receiver| (task, receiver)));
                }
            }
            Step::Read { task, .. } => {
                while let Some(input) = graph.inputs[task].get(self.actors[actor].inputs) {
                    self.has_arrived(*input, actor)?;
                    self.actors[actor].inputs += 1;
                }
            }
            Step::Receive(_) => {}
        }
        let progress = &mut self.actors[actor];
        (progress.steps, progress.is_posted, progress.inputs) = (progress.steps + 1, false, 0);
        Ok(())
    }

    fn has_arrived(&self, result: TaskId, actor: usize) -> Attempt {
        if self.graph.is_nccl(result) && self.graph.task(result).actor != actor {
            require(self.delivered.contains(&(result, actor)), Queue::Link(actor))
        } else {
            self.has_left(result)
        }
    }

    fn has_left(&self, result: TaskId) -> Attempt {
        let task = self.graph.task(result);
        require(self.is_written[result.index()], Queue::Host(task.actor))?;
        require(self.actors[task.actor].computed > task.position as usize, Queue::Compute(task.actor))
    }

    fn compute(&mut self, actor: usize) -> Attempt {
        let progress = &self.actors[actor];
        let id = *progress.issued.get(progress.computed).ok_or(Queue::Host(actor))?;
        if let Some(collective) = self.graph.task(id).collective() {
            while let Some(member) = self.graph.collectives[collective].1.get(self.arrived[collective]) {
                let member = self.graph.task(*member);
                let (progress, position) = (&self.actors[member.actor], member.position as usize);
                require(progress.issued.len() > position, Queue::Host(member.actor))?;
                require(progress.computed >= position, Queue::Compute(member.actor))?;
                self.arrived[collective] += 1;
            }
        }
        self.actors[actor].computed += 1;
        Ok(())
    }

    fn transfer(&mut self, actor: usize) -> Attempt {
        let next =
            |actor: usize| self.actors[actor].posted.get(self.actors[actor].transferred).ok_or(Queue::Host(actor));
        let message @ (result, receiver) = *next(actor)?;
        let sender = self.graph.task(result).actor;
        self.has_left(result)?;
        let peer = if actor == sender { receiver } else { sender };
        require(*next(peer)? == message, Queue::Link(peer))?;
        self.delivered.insert(message);
        self.actors[sender].transferred += 1;
        self.actors[receiver].transferred += 1;
        Ok(())
    }
}
