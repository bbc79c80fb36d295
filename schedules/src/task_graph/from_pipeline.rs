//! A pipeline as a task graph: an actor for each worker, and a task for each piece of work.
//!
//! An actor keeps its own activations, as in Ray's pipelines, so a backward reads its forward only on
//! the last stage. Elsewhere it reads the next stage's gradient, and bind order does the rest.

use std::fmt::Write;

use debubble_sim::{Action, ActionKind, Nanos};
use foldhash::{HashMap, HashMapExt};

use super::{Task, TaskGraph, TaskId, Transport};
use crate::costs::Costs;
use crate::pipeline::{Direction, Message, Pipeline, Work};

/// A pipeline that no task graph can stand for, because its tasks cannot be bound after their inputs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}, so the pipeline has no task graph")]
pub struct NoTaskGraph(String);

impl TaskGraph {
    /// The graph of a pipeline, with its times and message sizes. `costs` must have an entry for each stage.
    pub fn from_pipeline(pipeline: &Pipeline, costs: &Costs) -> Result<Self, NoTaskGraph> {
        let rows = pipeline.rows();
        let graph = Self { actors: (0..rows.len()).map(|worker| format!("w{worker}")).collect(), ..Self::default() };
        let results = vec![[None; 4]; pipeline.stages() as usize * pipeline.microbatches() as usize];
        let mut builder = GraphBuilder { pipeline, costs, graph, results, name: String::new() };
        let mut cursors = vec![0; rows.len()];
        let mut waiting: HashMap<Action, Vec<usize>> = HashMap::new();
        let mut runnable: Vec<usize> = (0..rows.len()).rev().collect();
        while let Some(actor) = runnable.pop() {
            while let Some(work) = rows[actor].get(cursors[actor]) {
                if let Some(input) = builder.missing_input(*work) {
                    waiting.entry(input).or_default().push(actor);
                    break;
                }
                builder.bind(actor, *work)?;
                cursors[actor] += 1;
                runnable.extend(work.actions().filter_map(|action| waiting.remove(&result_of(action))).flatten());
            }
        }
        if let Some(work) = rows.iter().zip(cursors).find_map(|(row, cursor)| row.get(cursor)) {
            return Err(NoTaskGraph(format!("{work} waits for an input that never comes")));
        }
        builder.bind_updates();
        let mut graph = builder.graph.linked();
        graph.outputs = graph.ids().filter(|id| graph.readers[*id].is_empty()).collect();
        Ok(graph)
    }
}

/// B and I give the same gradient, which goes by the name of I.
fn result_of(action: Action) -> Action {
    if action.kind == ActionKind::Backward { Action { kind: ActionKind::BackwardInput, ..action } } else { action }
}

struct GraphBuilder<'a> {
    pipeline: &'a Pipeline,
    costs: &'a Costs,
    graph: TaskGraph,
    /// By stage and microbatch, and then by kind.
    results: Vec<[Option<TaskId>; 4]>,
    name: String,
}

impl GraphBuilder<'_> {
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

    /// The task that does `action`, once it is bound.
    fn result(&mut self, action: Action) -> &mut Option<TaskId> {
        let kind = match action.kind {
            ActionKind::Forward => 0,
            ActionKind::Backward | ActionKind::BackwardInput => 1,
            ActionKind::BackwardWeight => 2,
            _ => 3,
        };
        &mut self.results[action.stage as usize * self.pipeline.microbatches() as usize + action.microbatch as usize]
            [kind]
    }

    fn missing_input(&mut self, work: Work) -> Option<Action> {
        work.actions().find_map(|action| self.input_of(action).filter(|input| self.result(*input).is_none()))
    }

    fn bind(&mut self, actor: usize, work: Work) -> Result<(), NoTaskGraph> {
        let time = match work {
            Work::Single(action) => self.costs.time(action),
            Work::Pair(forward, backward) => self.costs.pair_time(forward, backward),
        };
        let (mut task, mut inputs) = (Task { actor, time, ..Task::default() }, Vec::new());
        let id = TaskId(self.graph.task_count() as u32);
        for action in work.actions() {
            match self.input_of(action) {
                Some(input) => inputs.push(self.fetch(input, actor)),
                None => task.reads_driver = true,
            }
            if self.result(action).replace(id).is_some() {
                return Err(NoTaskGraph(format!("{action} is repeated")));
            }
        }
        inputs.dedup();
        self.name.clear();
        _ = write!(self.name, "{work}");
        self.graph.push(task, &self.name, &inputs, work.actions());
        Ok(())
    }

    /// The task that makes `result`, which from now on sends it if `reader` is another actor.
    fn fetch(&mut self, result: Action, reader: usize) -> TaskId {
        let id = self.result(result).expect("no input is missing");
        let task = &mut self.graph.tasks[id.index()];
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
                let task = Task { actor, reads_driver: true, time, ..Task::default() };
                self.graph.push(task, &format!("w{actor} update"), &[], [updates[0]]);
            }
        }
    }
}
