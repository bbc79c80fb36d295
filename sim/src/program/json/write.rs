//! Writing a program as JSON, one op to a line.

use std::io::{self, Write};

use serde_json::value::to_raw_value;

use super::{FORMAT, MemoryJson, OpJson, VERSION};
use crate::units::Quantity;
use crate::{CommId, Memory, OpKind, OpRef, Program, StreamId};

impl Program {
    /// Writes the JSON that [`ProgramFile::parse`](crate::ProgramFile::parse) reads.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{{\"format\": \"{FORMAT}\", \"version\": {VERSION},\n \"comms\": {{")?;
        for (index, (name, members)) in self.comms.iter().skip(1).enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(out, "{separator}{}: {}", serde_json::to_string(name)?, serde_json::to_string(members)?)?;
        }
        writeln!(out, "}},")?;
        if self.resident.iter().any(|memory| *memory != Memory::default()) {
            let resident: Vec<MemoryJson> = self.resident.iter().copied().map(MemoryJson).collect();
            writeln!(out, " \"resident\": {},", serde_json::to_string(&resident)?)?;
        }
        write!(out, " \"workers\": [")?;
        for worker in self.workers() {
            write!(out, "{}\n  [", if worker.0 == 0 { "" } else { "," })?;
            for (index, call) in self.calls_of(worker).enumerate() {
                write!(out, "{}\n   ", if index == 0 { "" } else { "," })?;
                self.write_call(call, out)?;
            }
            write!(out, "\n  ]")?;
        }
        writeln!(out, "\n ]}}")
    }

    fn write_call(&self, call: OpRef<'_>, out: &mut dyn Write) -> serde_json::Result<()> {
        let members = call
            .members()
            .map(|member| to_raw_value(&OpJson { comm: None, stream: None, ..self.op_json(member) }))
            .collect::<Result<Vec<_>, _>>()?;
        let ops = (call.kind() == OpKind::Group).then(|| members.iter().map(|member| &**member).collect());
        serde_json::to_writer(out, &OpJson { ops, ..self.op_json(call) })
    }

    fn op_json(&self, view: OpRef<'_>) -> OpJson<'static> {
        let op = view.to_op();
        let kind = op.kind;
        let memory = |memory: Memory| (memory != Memory::default()).then_some(MemoryJson(memory));
        let names_stream = kind == OpKind::SyncStream || !kind.is_on_host() && view.stream() != StreamId::COMPUTE;
        OpJson {
            op: kind.name().into(),
            name: op.name,
            peer: match kind {
                OpKind::Send(peer) | OpKind::Recv(peer) => Some(peer.0),
                _ => None,
            },
            root: op.root.map(|root| root.0),
            event: op.event,
            data: op.data,
            bytes: (kind.communicates() && kind != OpKind::Group).then_some(Quantity(op.bytes)),
            time: op.time.map(Quantity),
            comm: (kind.communicates() && op.comm != CommId::WORLD).then(|| self.comm_name(op.comm).into()),
            stream: op.stream.filter(|_| names_stream),
            actions: unless_empty(op.actions),
            carries: op.carries,
            allocates: memory(op.allocates),
            frees: memory(op.frees),
            reads: unless_empty(op.reads),
            writes: unless_empty(op.writes),
            _source: None,
            ops: None,
        }
    }
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
