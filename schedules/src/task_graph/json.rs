//! The task graph's file format.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;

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
struct TaskJson<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    actor: Cow<'a, str>,
    #[serde(borrow)]
    inputs: Vec<Name<'a>>,
    transport: Option<Transport>,
    collective: Option<String>,
    time: Option<Quantity<Nanos>>,
    bytes: Option<Quantity<Bytes>>,
    actions: Option<Vec<Action>>,
}

/// In a list, a bare `Cow` would never borrow.
#[derive(Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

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
        let mut builder = GraphBuilder::default();
        builder.graph.tasks.reserve(file.tasks.len());
        builder.ids.reserve(file.tasks.len());
        for raw in file.actors.iter().map(|raw| raw.get()) {
            if !builder.actors.insert(JsonError::parse(text, raw)?) {
                return Err(JsonError::at(text, raw, format!("actor {raw} is listed twice")));
            }
        }
        for raw in file.tasks.iter().map(|raw| raw.get()) {
            builder.bind(JsonError::parse(text, raw)?).map_err(|message| JsonError::at(text, raw, message))?;
        }
        let output = |raw: &&RawValue| {
            let name: String = JsonError::parse(text, raw.get())?;
            builder.output(&name).map_err(|message| JsonError::at(text, raw.get(), message))
        };
        let outputs = file.outputs.iter().map(output).collect::<Result<_, _>>()?;
        let (actors, collectives) = (builder.actors.into_iter().collect(), builder.collectives.into_iter().collect());
        let graph = Self { actors, outputs, collectives, ..builder.graph }.linked();
        match graph.unused_task() {
            Some(id) => {
                let name = graph.name(id);
                let message = format!("nothing uses task `{name}`; add it to `outputs`, or remove it");
                Err(JsonError::at(text, file.tasks[id.index()].get(), message))
            }
            None => Ok(graph),
        }
    }

    /// The bytes of each task in a text that [`Self::parse`] reads.
    pub(super) fn task_places(text: &str) -> Vec<Range<usize>> {
        let tasks = serde_json::from_str(text).map(|file: GraphJson<'_>| file.tasks).unwrap_or_default();
        let start = |raw: &RawValue| raw.get().as_ptr().addr() - text.as_ptr().addr();
        tasks.into_iter().map(|raw| start(raw)..start(raw) + raw.get().len()).collect()
    }

    /// Writes the graph as JSON, a task on each line.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let name = |id: &TaskId| self.name(*id);
        writeln!(out, "{{\"format\": \"{FORMAT}\", \"version\": {VERSION},\n \"actors\": {},", json!(self.actors))?;
        writeln!(out, " \"outputs\": {},\n \"tasks\": [", json!(self.outputs.iter().map(name).collect::<Vec<_>>()))?;
        for (id, task) in self.ids().zip(&self.tasks) {
            let written = WrittenTask {
                name: self.name(id),
                actor: &self.actors[task.actor],
                inputs: task
                    .reads_driver
                    .then_some(DRIVER)
                    .into_iter()
                    .chain(self.inputs[id].iter().map(name))
                    .collect(),
                transport: task.transport,
                collective: task.collective().map(|collective| self.collectives[collective].0.as_str()),
                time: task.time.exact(),
                bytes: task.bytes,
                actions: &self.actions[id],
            };
            let comma = if id.index() + 1 < self.tasks.len() { "," } else { "" };
            writeln!(out, "  {}{comma}", serde_json::to_string(&written)?)?;
        }
        writeln!(out, " ]}}")
    }

    fn unused_task(&self) -> Option<TaskId> {
        let outputs: HashSet<TaskId> = self.outputs.iter().copied().collect();
        self.ids().find(|id| self.readers[*id].is_empty() && !outputs.contains(id))
    }
}

/// Turns names into indices, one task after another.
#[derive(Default)]
struct GraphBuilder<'a> {
    actors: IndexSet<String, foldhash::fast::RandomState>,
    graph: TaskGraph,
    ids: HashMap<Cow<'a, str>, TaskId>,
    /// The inputs of the task in hand.
    read: Vec<TaskId>,
    /// For each task, the last that has read it.
    last_readers: Vec<TaskId>,
    collectives: IndexMap<String, Vec<TaskId>>,
    /// The collectives that each actor has joined.
    joined: HashSet<(usize, usize)>,
}

impl<'a> GraphBuilder<'a> {
    fn bind(&mut self, task: TaskJson<'a>) -> Result<(), String> {
        let TaskJson { name, actor, inputs, transport, collective, time, bytes, actions } = task;
        let id = TaskId(self.graph.task_count() as u32);
        let Some(actor) = self.actors.get_index_of(&*actor) else {
            let hint = did_you_mean(&actor, self.actors.iter().map(String::as_str));
            return Err(format!("task `{name}` is bound to `{actor}`, which is not in `actors`{hint}"));
        };
        if inputs.is_empty() {
            return Err(format!("task `{name}` has no inputs; give it `{DRIVER}` to start it with the step"));
        }
        self.read.clear();
        for Name(input) in inputs.iter().filter(|input| input.0 != DRIVER) {
            let unknown = |hint| format!("task `{name}` reads `{input}`, which no earlier task is called{hint}");
            let input = self.find(input).map_err(unknown)?;
            if std::mem::replace(&mut self.last_readers[input.index()], id) != id {
                self.read.push(input);
            }
        }
        if name == DRIVER {
            return Err(format!("no task can be called `{DRIVER}`, which stands for what the driver gives"));
        }
        if self.ids.insert(name.clone(), id).is_some() {
            return Err(format!("two tasks are called `{name}`"));
        }
        let task = Task {
            actor,
            position: 0,
            reads_driver: inputs.iter().any(|input| input.0 == DRIVER),
            transport: transport.unwrap_or_default(),
            collective: collective.map(|collective| self.join(collective, id, actor)).transpose()?,
            time: time.map_or(DEFAULT_TIME, |time| time.0),
            bytes: bytes.unwrap_or_default().0,
        };
        self.graph.push(task, &name, &self.read, actions.unwrap_or_default());
        self.last_readers.push(id);
        Ok(())
    }

    fn join(&mut self, collective: String, id: TaskId, actor: usize) -> Result<u32, String> {
        let entry = self.collectives.entry(collective);
        let index = entry.index();
        if !self.joined.insert((actor, index)) {
            return Err(format!("actor `{}` has two tasks in collective `{}`", self.actors[actor], entry.key()));
        }
        entry.or_default().push(id);
        Ok(index as u32)
    }

    fn output(&self, name: &str) -> Result<TaskId, String> {
        let id = self.find(name).map_err(|hint| format!("output `{name}` is not a task{hint}"))?;
        if self.graph.is_nccl(id) {
            return Err(format!("output `{name}` travels by NCCL, which the driver cannot receive; make it `host`"));
        }
        Ok(id)
    }

    /// The task of this name, or a suggestion.
    fn find(&self, name: &str) -> Result<TaskId, String> {
        let known = self.graph.ids().map(|id| self.graph.name(id));
        self.ids.get(name).copied().ok_or_else(|| did_you_mean(name, known.chain([DRIVER])))
    }
}
