//! Task graphs, as Ray compiles them.
//!
//! A graph binds tasks to actors. Each task has a READ, a COMPUTE and a WRITE, and compiling the graph
//! means putting each actor's operations in an order in which every NCCL send meets its receive.
//!
//! ```
//! use debubble_schedules::internal::{Overlap, TaskGraph};
//!
//! let graph = TaskGraph::parse(
//!     r#"{"version": 1, "actors": ["a", "b"], "outputs": ["y"],
//!         "tasks": [{"name": "x", "actor": "a", "inputs": ["input"], "transport": "nccl"},
//!                   {"name": "y", "actor": "b", "inputs": ["x"], "transport": "host"}]}"#,
//! )?;
//! let program = graph.order(Overlap::Off).to_program()?;
//! assert_eq!(program.worker_count(), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod from_pipeline;
mod hoist;
mod json;
mod lower;
mod order;
#[cfg(test)]
mod tests;

use std::ops::Range;

use debubble_sim::{Action, Bytes, Nanos};

pub use from_pipeline::NoTaskGraph;
pub use order::TaskOrder;

/// Whether transfers run beside compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// They take their turn on the compute stream.
    Off,
    /// They have streams of their own, and are issued early.
    On,
}

/// Tasks bound to actors. Every task is used, and comes after its inputs.
#[derive(Clone, Debug)]
pub struct TaskGraph {
    actors: Vec<String>,
    /// In bind order.
    tasks: Vec<Task>,
    outputs: Vec<TaskId>,
    /// Each all-reduce's name and members.
    collectives: Vec<(String, Vec<TaskId>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct TaskId(u32);

impl TaskId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// How a task's result travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Transport {
    /// Through host memory, where it waits for its readers.
    #[default]
    Host,
    /// From device to device, once both ends are ready.
    Nccl,
}

#[derive(Clone, Debug, Default)]
struct Task {
    name: String,
    actor: usize,
    /// Its place among its actor's tasks.
    position: u32,
    /// Whether it reads the driver's `input`.
    reads_driver: bool,
    /// The tasks that it reads, each once.
    inputs: Vec<TaskId>,
    /// The tasks that read it, in bind order.
    readers: Vec<TaskId>,
    transport: Transport,
    collective: Option<usize>,
    time: Nanos,
    bytes: Bytes,
    actions: Vec<Action>,
    /// Its bytes in the text that the graph was read from.
    place: Option<Range<usize>>,
}

impl TaskGraph {
    /// The actors' names. Actor `i` is worker `i` of the program.
    pub fn actors(&self) -> &[String] {
        &self.actors
    }

    /// How many tasks there are.
    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    /// Fills in each task's `position` and `readers`.
    fn linked(mut self) -> Self {
        let mut counts = vec![0; self.actors.len()];
        for id in self.ids() {
            let task = &mut self.tasks[id.index()];
            task.position = counts[task.actor];
            counts[task.actor] += 1;
            let inputs = std::mem::take(&mut task.inputs);
            inputs.iter().for_each(|input| self.tasks[input.index()].readers.push(id));
            self.tasks[id.index()].inputs = inputs;
        }
        self
    }

    fn ids(&self) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.tasks.len() as u32).map(TaskId)
    }

    fn task(&self, id: TaskId) -> &Task {
        &self.tasks[id.index()]
    }

    /// Each actor's tasks, in bind order.
    fn rows(&self) -> Vec<Vec<TaskId>> {
        let mut rows = vec![Vec::new(); self.actors.len()];
        self.ids().for_each(|id| rows[self.task(id).actor].push(id));
        rows
    }

    fn is_nccl(&self, id: TaskId) -> bool {
        self.task(id).transport == Transport::Nccl
    }

    fn reads_nccl(&self, id: TaskId) -> bool {
        self.task(id).inputs.iter().any(|input| self.is_nccl(*input))
    }

    /// The other actors that read a task's result, in rising order. Readers on one actor share a message.
    fn receivers(&self, id: TaskId) -> Vec<usize> {
        let task = self.task(id);
        let mut actors: Vec<usize> =
            task.readers.iter().map(|reader| self.task(*reader).actor).filter(|actor| *actor != task.actor).collect();
        actors.sort_unstable();
        actors.dedup();
        actors
    }
}
