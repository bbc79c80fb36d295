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
mod lists;
mod lower;
mod order;
mod patterns;
mod step;
#[cfg(test)]
mod tests;

use debubble_sim::{Action, Bytes, Nanos};

use lists::Lists;
use order::TaskOrder;

/// Whether transfers run beside compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// They take their turn on the compute stream.
    Off,
    /// They have streams of their own, and are issued early.
    On,
}

/// Tasks bound to actors. Every task is used, and comes after its inputs.
#[derive(Clone, Debug, Default)]
pub struct TaskGraph {
    actors: Vec<String>,
    /// In bind order.
    tasks: Vec<Task>,
    /// Each task's name, as UTF-8.
    names: Lists<u8>,
    /// The tasks that each task reads, each once.
    inputs: Lists<TaskId>,
    /// The tasks that read it, in bind order.
    readers: Lists<TaskId>,
    actions: Lists<Action>,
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

#[derive(Clone, Copy, Debug, Default)]
struct Task {
    actor: usize,
    /// Its place among its actor's tasks.
    position: u32,
    /// Whether it reads the driver's `input`.
    reads_driver: bool,
    transport: Transport,
    collective: Option<u32>,
    time: Nanos,
    bytes: Bytes,
}

impl Task {
    /// Its place in the graph's collectives.
    fn collective(&self) -> Option<usize> {
        self.collective.map(|index| index as usize)
    }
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

    /// Binds the next task. The graph must be [linked](Self::linked) after the last.
    fn push(&mut self, task: Task, name: &str, inputs: &[TaskId], actions: impl IntoIterator<Item = Action>) {
        self.tasks.push(task);
        self.names.push(name.bytes());
        self.inputs.push(inputs.iter().copied());
        self.actions.push(actions);
    }

    /// Fills in each task's `position` and `readers`.
    fn linked(mut self) -> Self {
        let mut counts = vec![0; self.actors.len()];
        for task in &mut self.tasks {
            task.position = counts[task.actor];
            counts[task.actor] += 1;
        }
        Self { readers: self.inputs.inverse(), ..self }
    }

    fn name(&self, id: TaskId) -> &str {
        str::from_utf8(&self.names[id]).expect("it was a text")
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
        self.inputs[id].iter().any(|input| self.is_nccl(*input))
    }

    /// The other actors that read a task's result, in rising order. Readers on one actor share a message.
    fn receivers(&self, id: TaskId) -> Vec<usize> {
        let task = self.task(id);
        let mut actors: Vec<usize> = self.readers[id]
            .iter()
            .map(|reader| self.task(*reader).actor)
            .filter(|actor| *actor != task.actor)
            .collect();
        actors.sort_unstable();
        actors.dedup();
        actors
    }
}
