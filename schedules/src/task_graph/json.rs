//! The task graph's file format.

use std::io::{self, Write};

use debubble_sim::internal::{Quantity, did_you_mean};
use debubble_sim::{Action, Bytes, JsonError, Nanos};
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Task, TaskGraph, TaskId, Transport};

const FORMAT: &str = "debubble-graph";
const VERSION: u32 = 1;

/// What the driver hands to the graph.
const DRIVER: &str = "input";

const DEFAULT_TIME: Nanos = Nanos::from_millis(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GraphJson<'a> {
    format: Option<String>,
    version: u32,
    #[serde(borrow)]
    actors: Vec<&'a RawValue>,
    #[serde(borrow)]
    outputs: Vec<&'a RawValue>,
    #[serde(borrow)]
    tasks: Vec<&'a RawValue>,
}

impl GraphJson<'_> {
    fn has_our_header(&self) -> bool {
        self.version == VERSION && self.format.as_deref().is_none_or(|format| format == FORMAT)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a task with a `name`, an `actor` and `inputs`")]
struct TaskJson {
    name: String,
    actor: String,
    inputs: Vec<String>,
    #[serde(default)]
    transport: Transport,
    collective: Option<String>,
    time: Option<Quantity<Nanos>>,
    bytes: Option<Quantity<Bytes>>,
    #[serde(default)]
    actions: Vec<Action>,
}

#[derive(Serialize)]
struct WrittenTask<'a> {
    name: &'a str,
    actor: &'a str,
    inputs: Vec<&'a str>,
    transport: Transport,
    #[serde(skip_serializing_if = "Option::is_none")]
    collective: Option<&'a str>,
    time: String,
    bytes: Bytes,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    actions: &'a [Action],
}

impl TaskGraph {
    /// Reads a graph from JSON. Like Ray, it refuses a task that nothing uses, and an NCCL result as an output.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        let file: Result<GraphJson<'_>, _> = JsonError::parse(text, text);
        // The header's faults come first, and looking for them takes a pass over the whole text.
        if !file.as_ref().is_ok_and(GraphJson::has_our_header) || text.trim_start().starts_with('[') {
            JsonError::check_header(text, FORMAT, VERSION)?;
        }
        let file = file?;
        if file.tasks.is_empty() {
            return Err(JsonError::at(text, text, "the graph has no tasks"));
        }
        let mut binder = Binder::default();
        binder.tasks.reserve(file.tasks.len());
        binder.ids.reserve(file.tasks.len());
        for raw in file.actors.iter().map(|raw| raw.get()) {
            if !binder.actors.insert(JsonError::parse(text, raw)?) {
                return Err(JsonError::at(text, raw, format!("actor {raw} is listed twice")));
            }
        }
        for raw in file.tasks.iter().map(|raw| raw.get()) {
            let mut task =
                binder.bind(JsonError::parse(text, raw)?).map_err(|message| JsonError::at(text, raw, message))?;
            let start = raw.as_ptr() as usize - text.as_ptr() as usize;
            task.place = Some(start..start + raw.len());
            binder.tasks.push(task);
        }
        let output = |raw: &&RawValue| {
            let name: String = JsonError::parse(text, raw.get())?;
            binder.output(&name).map_err(|message| JsonError::at(text, raw.get(), message))
        };
        let outputs = file.outputs.iter().map(output).collect::<Result<_, _>>()?;
        let (actors, collectives) = (binder.actors.into_iter().collect(), binder.collectives.into_iter().collect());
        let graph = Self { actors, tasks: binder.tasks, outputs, collectives }.linked();
        match graph.unused_task() {
            Some(id) => {
                let name = &graph.task(id).name;
                let message = format!("nothing uses task `{name}`; add it to `outputs`, or remove it");
                Err(JsonError::at(text, file.tasks[id.index()].get(), message))
            }
            None => Ok(graph),
        }
    }

    /// Writes the graph as JSON, a task on each line.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let name = |id: &TaskId| self.task(*id).name.as_str();
        writeln!(out, "{{\"format\": \"{FORMAT}\", \"version\": {VERSION},\n \"actors\": {},", json!(self.actors))?;
        writeln!(out, " \"outputs\": {},\n \"tasks\": [", json!(self.outputs.iter().map(name).collect::<Vec<_>>()))?;
        for (index, task) in self.tasks.iter().enumerate() {
            let written = WrittenTask {
                name: &task.name,
                actor: &self.actors[task.actor],
                inputs: task.reads_driver.then_some(DRIVER).into_iter().chain(task.inputs.iter().map(name)).collect(),
                transport: task.transport,
                collective: task.collective.map(|collective| self.collectives[collective].0.as_str()),
                time: task.time.exact(),
                bytes: task.bytes,
                actions: &task.actions,
            };
            let comma = if index + 1 < self.tasks.len() { "," } else { "" };
            writeln!(out, "  {}{comma}", serde_json::to_string(&written)?)?;
        }
        writeln!(out, " ]}}")
    }

    fn unused_task(&self) -> Option<TaskId> {
        let outputs: HashSet<TaskId> = self.outputs.iter().copied().collect();
        self.ids().find(|id| self.task(*id).readers.is_empty() && !outputs.contains(id))
    }
}

/// Turns names into indices, one task after another.
#[derive(Default)]
struct Binder {
    actors: IndexSet<String, foldhash::fast::RandomState>,
    tasks: Vec<Task>,
    ids: HashMap<String, TaskId>,
    collectives: IndexMap<String, Vec<TaskId>>,
    /// The collectives that each actor has joined.
    joined: HashSet<(usize, usize)>,
}

impl Binder {
    fn bind(&mut self, task: TaskJson) -> Result<Task, String> {
        let TaskJson { name, actor, inputs, transport, collective, time, bytes, actions } = task;
        let id = TaskId(self.tasks.len() as u32);
        let Some(actor) = self.actors.get_index_of(&actor) else {
            let hint = did_you_mean(&actor, self.actors.iter().map(String::as_str));
            return Err(format!("task `{name}` is bound to `{actor}`, which is not in `actors`{hint}"));
        };
        if inputs.is_empty() {
            return Err(format!("task `{name}` has no inputs; give it `{DRIVER}` to start it with the step"));
        }
        let input = |input: &String| {
            self.find(input)
                .map_err(|hint| format!("task `{name}` reads `{input}`, which no earlier task is called{hint}"))
        };
        let read: IndexSet<TaskId, foldhash::fast::RandomState> =
            inputs.iter().filter(|name| *name != DRIVER).map(input).collect::<Result<_, _>>()?;
        if name == DRIVER {
            return Err(format!("no task can be called `{DRIVER}`, which stands for what the driver gives"));
        }
        if self.ids.insert(name.clone(), id).is_some() {
            return Err(format!("two tasks are called `{name}`"));
        }
        Ok(Task {
            name,
            actor,
            reads_driver: inputs.iter().any(|input| input == DRIVER),
            inputs: read.into_iter().collect(),
            transport,
            collective: collective.map(|collective| self.join(collective, id, actor)).transpose()?,
            time: time.map_or(DEFAULT_TIME, |time| time.0),
            bytes: bytes.unwrap_or_default().0,
            actions,
            ..Task::default()
        })
    }

    fn join(&mut self, collective: String, id: TaskId, actor: usize) -> Result<usize, String> {
        let entry = self.collectives.entry(collective);
        let index = entry.index();
        if !self.joined.insert((actor, index)) {
            return Err(format!("actor `{}` has two tasks in collective `{}`", self.actors[actor], entry.key()));
        }
        entry.or_default().push(id);
        Ok(index)
    }

    fn output(&self, name: &str) -> Result<TaskId, String> {
        let id = self.find(name).map_err(|hint| format!("output `{name}` is not a task{hint}"))?;
        if self.tasks[id.index()].transport == Transport::Nccl {
            return Err(format!("output `{name}` travels by NCCL, which the driver cannot receive; make it `host`"));
        }
        Ok(id)
    }

    /// The task of this name, or a suggestion.
    fn find(&self, name: &str) -> Result<TaskId, String> {
        let known = self.tasks.iter().map(|task| task.name.as_str());
        self.ids.get(name).copied().ok_or_else(|| did_you_mean(name, known.chain([DRIVER])))
    }
}
