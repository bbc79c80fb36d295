//! Each actor's order of READs, COMPUTEs and WRITEs.
//!
//! One global order is built, and each actor keeps its share, so no two actors can disagree about who
//! goes first. Of the operations that are ready, the one with the smallest [`Priority`] goes next. An NCCL
//! WRITE takes its receives with it, and a collective all of its COMPUTEs.
//!
//! Ray ties a message to the whole READ of its reader, and fails if that READ has another input still
//! to come. Here such a message gets a receive of its own, and the READ waits for the rest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use serde_json::json;

use super::step::Step;
use super::{Overlap, TaskGraph, TaskId, hoist};

/// A compiled task graph: the order of each actor's operations.
#[derive(Clone, Debug)]
pub struct TaskOrder<'g> {
    pub(super) graph: &'g TaskGraph,
    pub(super) overlap: Overlap,
    pub(super) rows: Vec<Vec<Step>>,
    held_back: Vec<TaskId>,
}

impl TaskGraph {
    /// Orders each actor's operations. The order is Ray's wherever Ray gives one that does not deadlock.
    ///
    /// Collectives that wait for each other have no safe order. They get one whose program shows the deadlock.
    pub fn order(&self, overlap: Overlap) -> TaskOrder<'_> {
        let mut sorter = Sorter::new(self);
        let is_safe = sorter.run();
        let mut rows = sorter.rows;
        let held_back = if overlap == Overlap::On && is_safe { hoist::hoist(self, &mut rows) } else { Vec::new() };
        TaskOrder { graph: self, overlap, rows, held_back }
    }

    /// Ray's index of each task: breadth-first from the driver's input, along and against the edges.
    fn global_indices(&self) -> Vec<u32> {
        /// The queue jumps all over the graph. Taken a batch at a time, its cache misses overlap.
        const BATCH: usize = 256;
        // With several outputs, one more node gathers them.
        let gather = [TaskId(self.tasks.len() as u32)];
        let mut is_gathered = vec![false; self.tasks.len()];
        if self.outputs.len() > 1 {
            self.outputs.iter().for_each(|output| is_gathered[output.index()] = true);
        }
        let mut is_reached = vec![false; self.tasks.len() + 1];
        let mut reach = |id: &TaskId| !std::mem::replace(&mut is_reached[id.index()], true);
        let mut queue: Vec<TaskId> = self.ids().filter(|id| self.task(*id).reads_driver && reach(id)).collect();
        let (mut next, mut lists, mut neighbours) = (0, Vec::new(), Vec::new());
        while next < queue.len() {
            for &id in queue[next..].iter().take(BATCH) {
                match is_gathered.get(id.index()) {
                    Some(is_gathered) => {
                        lists.extend([&self.readers[id], &gather[..usize::from(*is_gathered)], &self.inputs[id]]);
                    }
                    None => lists.push(&self.outputs),
                }
                next += 1;
            }
            neighbours.extend(lists.drain(..).flatten().copied());
            queue.extend(neighbours.drain(..).filter(&mut reach));
        }
        let mut indices = vec![0; self.tasks.len() + 1];
        (0..).zip(queue).for_each(|(index, id)| indices[id.index()] = index);
        indices
    }
}

impl TaskOrder<'_> {
    /// The tasks whose READ stays in place because moving it ahead, as Ray would, deadlocks.
    pub fn held_back(&self) -> impl ExactSizeIterator<Item = &str> {
        self.held_back.iter().map(|id| self.graph.name(*id))
    }

    /// Writes each actor's operations as `[position, "READ"]`, by the task's position on its actor.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        for (index, (actor, row)) in self.graph.actors.iter().zip(&self.rows).enumerate() {
            let listed = row.iter().filter_map(|step| match *step {
                Step::Read { task, .. } => Some((task, "READ")),
                Step::Compute(task) => Some((task, "COMPUTE")),
                Step::Write(task) => Some((task, "WRITE")),
                Step::Receive(_) => None,
            });
            write!(out, "{}{}: [", if index == 0 { "{" } else { ",\n " }, json!(actor))?;
            for (cell, (task, operation)) in listed.enumerate() {
                let comma = if cell == 0 { "" } else { ", " };
                write!(out, "{comma}[{}, \"{operation}\"]", self.graph.task(task).position)?;
            }
            write!(out, "]")?;
        }
        writeln!(out, "}}")
    }
}

/// Smaller goes first: what uses NCCL, then by position on the actor, then by global index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority(u64);

impl Priority {
    /// No file within the limit of size holds 2³¹ tasks.
    fn new(uses_nccl: bool, position: u32, global_index: u32) -> Self {
        Self(u64::from(!uses_nccl) << 63 | u64::from(position) << 32 | u64::from(global_index))
    }
}

struct Sorter<'g> {
    graph: &'g TaskGraph,
    indices: Vec<u32>,
    tasks_of: Vec<Vec<TaskId>>,
    /// For each task, the inputs that are not yet written.
    unwritten: Vec<u32>,
    /// For each task, how many of its READ and the COMPUTE before its own are still to come.
    before_compute: Vec<u8>,
    /// For each collective, the members that are ready to join and have not.
    arrived: Vec<Vec<TaskId>>,
    /// For each collective, how many members are not yet ready.
    absent: Vec<usize>,
    /// Every member that became ready, in case its collective never does.
    waiting: Vec<TaskId>,
    /// The READs of the driver's input alone, with the first to go last. They would only deepen the heap.
    first_reads: Vec<(Priority, Step)>,
    ready: BinaryHeap<Reverse<(Priority, Step)>>,
    rows: Vec<Vec<Step>>,
}

impl<'g> Sorter<'g> {
    fn new(graph: &'g TaskGraph) -> Self {
        let tasks_of = graph.rows();
        Self {
            graph,
            rows: tasks_of.iter().map(|tasks| Vec::with_capacity(3 * tasks.len())).collect(),
            indices: graph.global_indices(),
            tasks_of,
            unwritten: graph.ids().map(|id| graph.inputs[id].len() as u32).collect(),
            before_compute: graph.tasks.iter().map(|task| 1 + u8::from(task.position > 0)).collect(),
            arrived: vec![Vec::new(); graph.collectives.len()],
            absent: graph.collectives.iter().map(|(_, members)| members.len()).collect(),
            waiting: Vec::new(),
            first_reads: Vec::new(),
            ready: BinaryHeap::new(),
        }
    }

    /// Orders everything, and says whether every collective found all of its members ready.
    fn run(&mut self) -> bool {
        let graph = self.graph;
        self.first_reads =
            graph.ids().filter(|id| graph.inputs[*id].is_empty()).map(|id| self.ready_read(id)).collect();
        self.first_reads.sort_unstable_by_key(|read| Reverse(*read));
        let mut is_safe = true;
        loop {
            match self.next_ready() {
                Some(Step::Compute(id)) => self.compute(id),
                Some(Step::Write(id)) => self.write(id),
                Some(Step::Read { task, .. } | Step::Receive(task)) => self.read(task, None),
                None => {
                    let Some(member) = self.waiting.pop() else { return is_safe };
                    is_safe &= graph.task(member).collective().is_none_or(|index| self.arrived[index].is_empty());
                    self.compute(member);
                }
            }
        }
    }

    fn next_ready(&mut self) -> Option<Step> {
        let first_read = self.first_reads.pop_if(|read| self.ready.peek().is_none_or(|other| *read < other.0));
        first_read.or_else(|| Some(self.ready.pop()?.0)).map(|(_, step)| step)
    }

    fn priority(&self, id: TaskId, uses_nccl: bool) -> Priority {
        Priority::new(uses_nccl, self.graph.task(id).position, self.indices[id.index()])
    }

    /// A group of NCCL operations goes as early as the best of them.
    fn group_priority(&self, id: TaskId, others: &[TaskId]) -> Priority {
        others.iter().map(|other| self.priority(*other, true)).fold(self.priority(id, true), Priority::min)
    }

    /// The READ of a task whose inputs are all written.
    fn ready_read(&self, task: TaskId) -> (Priority, Step) {
        (self.priority(task, self.graph.reads_nccl(task)), Step::Read { task, receives: None })
    }

    fn read(&mut self, task: TaskId, receives: Option<TaskId>) {
        self.rows[self.graph.task(task).actor].push(Step::Read { task, receives });
        self.approach_compute(task);
    }

    fn approach_compute(&mut self, id: TaskId) {
        self.before_compute[id.index()] -= 1;
        if self.before_compute[id.index()] > 0 {
            return;
        }
        let Some(collective) = self.graph.task(id).collective() else {
            return self.ready.push(Reverse((self.priority(id, false), Step::Compute(id))));
        };
        self.waiting.push(id);
        self.arrived[collective].push(id);
        self.absent[collective] -= 1;
        if self.absent[collective] == 0 {
            self.ready.push(Reverse((self.group_priority(id, &self.arrived[collective]), Step::Compute(id))));
        }
    }

    fn compute(&mut self, id: TaskId) {
        match self.graph.task(id).collective() {
            Some(collective) => {
                std::mem::take(&mut self.arrived[collective]).into_iter().for_each(|member| self.compute_one(member));
            }
            None => self.compute_one(id),
        }
    }

    fn compute_one(&mut self, id: TaskId) {
        let task = self.graph.task(id);
        self.rows[task.actor].push(Step::Compute(id));
        let priority = if self.graph.is_nccl(id) {
            self.group_priority(id, &self.graph.readers[id])
        } else {
            self.priority(id, false)
        };
        self.ready.push(Reverse((priority, Step::Write(id))));
        if let Some(next) = self.tasks_of[task.actor].get(task.position as usize + 1) {
            self.approach_compute(*next);
        }
    }

    fn write(&mut self, id: TaskId) {
        let graph = self.graph;
        let task = graph.task(id);
        self.rows[task.actor].push(Step::Write(id));
        let receivers = if graph.is_nccl(id) { graph.receivers(id) } else { Vec::new() };
        let mut unposted = vec![Some(id); receivers.len()];
        for reader in &graph.readers[id] {
            self.unwritten[reader.index()] -= 1;
            match (self.unwritten[reader.index()], graph.is_nccl(id)) {
                (0, true) => {
                    let receiver = receivers.binary_search(&graph.task(*reader).actor).ok();
                    self.read(*reader, receiver.and_then(|receiver| unposted[receiver].take()));
                }
                (0, false) => self.ready.push(Reverse(self.ready_read(*reader))),
                _ => {}
            }
        }
        for (actor, result) in receivers.into_iter().zip(unposted) {
            self.rows[actor].extend(result.map(Step::Receive));
        }
    }
}
