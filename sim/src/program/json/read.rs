//! Reading a program from JSON, with errors that point into the text.

use std::fmt;
use std::ops::Range;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::share::Shared;
use super::{FORMAT, MemoryJson, OpJson, VERSION};
use crate::json::{Unique, null_as_default, place};
use crate::suggest::did_you_mean;
use crate::{
    Collective, JsonError, Op, OpKind, Places, Program, ProgramBuilder, ProgramError, WorkerBuilder, WorkerId, limits,
};

/// A program, and where each of its ops stands in the text that it was read from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProgramFile {
    /// The program.
    pub program: Program,
    /// The bytes of each op.
    pub places: Places,
    /// The bytes of its `capture` section, which `debubble-traces` reads.
    #[doc(hidden)]
    pub capture: Option<Range<usize>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileJson<'a> {
    #[serde(rename = "format")]
    _format: Option<String>,
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default, borrow, deserialize_with = "null_as_default")]
    comms: Unique<'a>,
    #[serde(borrow)]
    resident: Option<&'a RawValue>,
    #[serde(borrow)]
    capture: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "read_workers")]
    workers: Vec<Vec<&'a RawValue>>,
}

/// Stops at the limit, however long the list goes on.
fn read_workers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Vec<&'de RawValue>>, D::Error> {
    struct Workers;

    impl<'de> Visitor<'de> for Workers {
        type Value = Vec<Vec<&'de RawValue>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list with a list of ops for each worker")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut workers = Vec::new();
            while let Some(ops) = list.next_element()? {
                if workers.len() == limits::WORKERS {
                    return Err(de::Error::custom(format!("the workers are over the limit of {}", limits::WORKERS)));
                }
                workers.push(ops);
            }
            Ok(workers)
        }
    }

    deserializer.deserialize_seq(Workers)
}

impl ProgramFile {
    /// Reads a program from JSON.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        JsonError::check_header(text, FORMAT, VERSION)?;
        let file: FileJson<'_> = JsonError::parse(text, text)?;
        let whole = |error: ProgramError| JsonError::at(text, text, error);
        let mut builder = ProgramBuilder::new(file.workers.len()).map_err(whole)?;
        for (name, members) in &file.comms.0 {
            let workers: Vec<u32> = JsonError::parse(text, members.get())?;
            builder
                .comm(name, workers.into_iter().map(WorkerId))
                .map_err(|error| JsonError::at(text, members.get(), error))?;
        }
        let resident = read_resident(text, &file)?;
        let calls = file.workers.iter().map(Vec::len).sum::<usize>().min(limits::OPS);
        builder.reserve(calls);
        let mut reader = Reader { text, places: Places::with_capacity(calls), shared: Shared::default() };
        for (index, ops) in file.workers.into_iter().enumerate() {
            let mut worker = builder.next_worker();
            reader.shared = Shared::default();
            if let Some(memory) = resident.get(index) {
                worker.hold(memory.0);
            }
            for (position, op) in ops.iter().enumerate() {
                reader.read(&mut worker, op.get(), None).map_err(|error| JsonError {
                    message: format!("worker {index}, op {position}: {}", error.message),
                    ..error
                })?;
            }
        }
        let capture = file.capture.map(|section| place(text, section.get()));
        Ok(Self { program: builder.finish().map_err(whole)?, places: reader.places, capture })
    }
}

fn read_resident(text: &str, file: &FileJson<'_>) -> Result<Vec<MemoryJson>, JsonError> {
    let Some(raw) = file.resident else { return Ok(Vec::new()) };
    let resident: Vec<MemoryJson> = JsonError::parse(text, raw.get())?;
    if resident.len() != file.workers.len() {
        let message = format!("`resident` has {} entries for {} workers", resident.len(), file.workers.len());
        return Err(JsonError::at(text, raw.get(), message));
    }
    Ok(resident)
}

struct Reader<'a> {
    text: &'a str,
    places: Places,
    shared: Shared,
}

/// A fault of a group as a whole, or of one member.
enum GroupError {
    Whole(ProgramError),
    Member(JsonError),
}

impl From<ProgramError> for GroupError {
    fn from(error: ProgramError) -> Self {
        Self::Whole(error)
    }
}

impl Reader<'_> {
    fn read(&mut self, worker: &mut WorkerBuilder<'_>, raw: &str, group: Option<&Op>) -> Result<(), JsonError> {
        let text = self.text;
        let here = |message: String| JsonError::at(text, raw, message);
        let mut json: OpJson<'_> = JsonError::parse(text, raw)?;
        json.op.make_ascii_lowercase();
        let kind = kind_of(&json).map_err(here)?;
        if group.is_some() && !matches!(kind, OpKind::Send(_) | OpKind::Recv(_)) {
            return Err(here(ProgramError::NotATransfer(kind.name()).to_string()));
        }
        check_fields(&json, kind).map_err(here)?;
        let members = json.ops.take();
        let op = to_op(json, kind, group, worker.program_builder()).map_err(here)?;
        self.places.set(worker.next_op(), place(text, raw));
        let Some(members) = members else {
            return self.shared.push(worker, op).map_err(|error| here(error.to_string()));
        };
        let template = worker.template(op.clone()).map_err(|error| here(error.to_string()))?;
        let read_members = |worker: &mut WorkerBuilder<'_>| {
            members.iter().try_for_each(|member| self.read(worker, member.get(), Some(&op))).map_err(GroupError::Member)
        };
        match worker.group(template, read_members) {
            Ok(_) => Ok(()),
            Err(GroupError::Whole(error)) => Err(here(error.to_string())),
            Err(GroupError::Member(error)) => Err(error),
        }
    }
}

fn kind_of(json: &OpJson<'_>) -> Result<OpKind, String> {
    let needs = |field: &str| format!("`{}` needs `{field}`", json.op);
    let peer = || json.peer.map(WorkerId).ok_or_else(|| needs("peer"));
    Ok(match json.op.as_str() {
        "compute" => OpKind::Compute,
        "send" => OpKind::Send(peer()?),
        "recv" => OpKind::Recv(peer()?),
        "group" if json.ops.is_none() => return Err(needs("ops")),
        "group" => OpKind::Group,
        "record" => OpKind::Record,
        "wait" => OpKind::Wait,
        "sync" => match (&json.stream, &json.event) {
            (Some(_), Some(_)) => return Err("`sync` takes `stream` or `event`, not both".into()),
            (Some(_), None) => OpKind::SyncStream,
            (None, Some(_)) => OpKind::SyncEvent,
            (None, None) => OpKind::SyncDevice,
        },
        "host" => OpKind::Host,
        other => match Collective::ALL.iter().find(|collective| collective.name() == other) {
            Some(collective) => OpKind::Collective(*collective),
            None => {
                let plain = ["compute", "send", "recv", "group", "record", "wait", "sync", "host"];
                let known = plain.into_iter().chain(Collective::ALL.iter().map(|collective| collective.name()));
                return Err(format!("unknown op `{other}`{}", did_you_mean(other, known)));
            }
        },
    })
}

/// Refuses a field that this kind of op would ignore.
fn check_fields(json: &OpJson<'_>, kind: OpKind) -> Result<(), String> {
    let is_message = matches!(kind, OpKind::Send(_) | OpKind::Recv(_));
    let moves_data = kind.communicates() && kind != OpKind::Group;
    let has_time = matches!(kind, OpKind::Compute | OpKind::Host | OpKind::Send(_) | OpKind::Collective(_));
    let on_stream = !kind.is_on_host();
    let fields = [
        ("peer", json.peer.is_some(), is_message),
        ("root", json.root.is_some(), matches!(kind, OpKind::Collective(collective) if collective.has_root())),
        ("event", json.event.is_some(), kind.has_event()),
        ("data", json.data.is_some(), moves_data),
        ("bytes", json.bytes.is_some(), moves_data),
        ("time", json.time.is_some(), has_time),
        ("comm", json.comm.is_some(), kind.communicates()),
        ("stream", json.stream.is_some(), on_stream || kind == OpKind::SyncStream),
        ("actions", json.actions.is_some(), kind == OpKind::Compute),
        ("carries", json.carries.is_some(), moves_data),
        ("allocates", json.allocates.is_some(), on_stream),
        ("frees", json.frees.is_some(), on_stream),
        ("reads", json.reads.is_some(), on_stream),
        ("writes", json.writes.is_some(), on_stream),
        ("ops", json.ops.is_some(), kind == OpKind::Group),
    ];
    match fields.into_iter().find(|(_, present, allowed)| *present && !allowed) {
        Some(("time", ..)) if is_message => Err("`recv` has no field `time`; put it on the send".into()),
        Some((field, ..)) => Err(format!("`{}` has no field `{field}`", json.op)),
        None => Ok(()),
    }
}

fn to_op(json: OpJson<'_>, kind: OpKind, group: Option<&Op>, builder: &ProgramBuilder) -> Result<Op, String> {
    let comm = match &json.comm {
        Some(name) => builder.find_comm(name).ok_or_else(|| {
            format!("communicator `{name}` is not in `comms`{}", did_you_mean(name, builder.comm_names()))
        })?,
        None => group.map(|group| group.comm).unwrap_or_default(),
    };
    Ok(Op {
        kind,
        stream: json.stream.or_else(|| group.and_then(|group| group.stream.clone())),
        comm,
        root: json.root.map(WorkerId),
        time: json.time.map(|time| time.0),
        bytes: json.bytes.unwrap_or_default().0,
        name: json.name,
        data: json.data,
        event: json.event,
        actions: json.actions.unwrap_or_default(),
        carries: json.carries,
        allocates: json.allocates.map(|memory| memory.0).unwrap_or_default(),
        frees: json.frees.map(|memory| memory.0).unwrap_or_default(),
        reads: json.reads.unwrap_or_default(),
        writes: json.writes.unwrap_or_default(),
    })
}
