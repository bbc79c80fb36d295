//! A pipeline as a task graph: an actor for each worker, and a task for each piece of work.
//!
//! An actor keeps its own activations, as in Ray's pipelines, so a backward reads its forward only on
//! the last stage. Elsewhere it reads the next stage's gradient, and bind order does the rest.

use debubble_sim::{Action, ActionKind, Nanos};
use foldhash::{HashMap, HashMapExt};

use super::{Task, TaskGraph, TaskId, Transport};
use crate::{Costs, Direction, Message, Pipeline, Work};

/// A pipeline that no task graph can stand for, because its tasks cannot be bound after their inputs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}, so the pipeline has no task graph")]
pub struct NoTaskGraph(String);

impl TaskGraph {
    /// The graph of a pipeline, with its times and message sizes. `costs` must have an entry for each stage.
    pub fn from_pipeline(pipeline: &Pipeline, costs: &Costs) -> Result<Self, NoTaskGraph> {
        let rows = pipeline.rows();
        let count = rows.iter().map(|row| row.len() + 1).sum();
        let mut binder =
            Binder { pipeline, costs, tasks: Vec::with_capacity(count), results: HashMap::with_capacity(count) };
        let mut cursors = vec![0; rows.len()];
        let mut waiting: HashMap<Action, Vec<usize>> = HashMap::new();
        let mut runnable: Vec<usize> = (0..rows.len()).rev().collect();
        while let Some(actor) = runnable.pop() {
            while let Some(work) = rows[actor].get(cursors[actor]) {
                if let Some(input) = binder.missing_input(*work) {
                    waiting.entry(input).or_default().push(actor);
                    break;
                }
                binder.bind(actor, *work)?;
                cursors[actor] += 1;
                runnable.extend(work.actions().filter_map(|action| waiting.remove(&result_of(action))).flatten());
            }
        }
        if let Some(work) = rows.iter().zip(cursors).find_map(|(row, cursor)| row.get(cursor)) {
            return Err(NoTaskGraph(format!("{work} waits for an input that never comes")));
        }
        binder.bind_updates();
        let actors = (0..rows.len()).map(|worker| format!("w{worker}")).collect();
        let mut graph = Self { actors, tasks: binder.tasks, outputs: Vec::new(), collectives: Vec::new() }.linked();
        graph.outputs = graph.ids().filter(|id| graph.task(*id).readers.is_empty()).collect();
        Ok(graph)
    }
}

/// B and I give the same gradient, which goes by the name of I.
fn result_of(action: Action) -> Action {
    if action.kind == ActionKind::Backward { Action { kind: ActionKind::BackwardInput, ..action } } else { action }
}

struct Binder<'a> {
    pipeline: &'a Pipeline,
    costs: &'a Costs,
    tasks: Vec<Task>,
    results: HashMap<Action, TaskId>,
}

impl Binder<'_> {
    /// The result that `action` reads. The first stage's forwards read the driver's input.
    fn input_of(&self, action: Action) -> Option<Action> {
        let (kind, stage) = match action.kind {
            ActionKind::Forward => (ActionKind::Forward, action.stage.checked_sub(1)?),
            ActionKind::BackwardWeight => (ActionKind::BackwardInput, action.stage),
            _ if action.stage + 1 == self.pipeline.stages() => (ActionKind::Forward, action.stage),
            _ => (ActionKind::BackwardInput, action.stage + 1),
        };
        Some(Action::new(kind, stage, action.microbatch))
    }

    fn missing_input(&self, work: Work) -> Option<Action> {
        work.actions().filter_map(|action| self.input_of(action)).find(|input| !self.results.contains_key(input))
    }

    fn bind(&mut self, actor: usize, work: Work) -> Result<(), NoTaskGraph> {
        let time = match work {
            Work::Single(action) => self.costs.time(action),
            Work::Pair(forward, backward) => self.costs.pair_time(forward, backward),
        };
        let mut task =
            Task { name: work.to_string(), actor, time, actions: work.actions().collect(), ..Task::default() };
        for action in work.actions() {
            match self.input_of(action) {
                Some(input) => task.inputs.push(self.fetch(input, actor)),
                None => task.reads_driver = true,
            }
            if self.results.insert(result_of(action), TaskId(self.tasks.len() as u32)).is_some() {
                return Err(NoTaskGraph(format!("{action} is repeated")));
            }
        }
        task.inputs.dedup();
        self.tasks.push(task);
        Ok(())
    }

    /// The task that makes `result`, which from now on sends it if `reader` is another actor.
    fn fetch(&mut self, result: Action, reader: usize) -> TaskId {
        let id = self.results[&result];
        let task = &mut self.tasks[id.index()];
        if task.actor != reader {
            let (direction, boundary) = match result.kind {
                ActionKind::Forward => (Direction::Forward, result.stage),
                _ => (Direction::Backward, result.stage.saturating_sub(1)),
            };
            task.transport = Transport::Nccl;
            task.bytes = self.costs.message_bytes(Message { direction, boundary, microbatch: result.microbatch });
        }
        id
    }

    /// Each actor updates its stages after its last task.
    fn bind_updates(&mut self) {
        for (actor, row) in self.pipeline.rows().iter().enumerate() {
            let mut stages: Vec<u32> = row.iter().flat_map(|work| work.actions()).map(|action| action.stage).collect();
            stages.sort_unstable();
            stages.dedup();
            let updates: Vec<Action> =
                stages.into_iter().map(|stage| Action::new(ActionKind::Update, stage, 0)).collect();
            let time: Nanos = updates.iter().map(|update| self.costs.time(*update)).sum();
            if time > Nanos::ZERO && !self.pipeline.is_inference() {
                let (name, actions) = (format!("w{actor} update"), updates[..1].to_vec());
                self.tasks.push(Task { name, actor, reads_driver: true, time, actions, ..Task::default() });
            }
        }
    }
}
