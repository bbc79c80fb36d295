//! Ops in a sentence, and in JSON.

use debubble_sim::{OpId, OpRef, Program};
use serde_json::{Value, json};

use super::SourceText;

/// Names the ops of one program.
#[derive(Clone, Copy)]
pub(super) struct OpNames<'a> {
    pub program: &'a Program,
    pub source: Option<&'a SourceText<'a>>,
}

impl<'a> OpNames<'a> {
    pub fn op(self, op: OpId) -> OpRef<'a> {
        self.program.op(op)
    }

    /// A name that is a cell of a schedule, such as `0SEND_F1`, needs no quotes.
    pub fn name(self, op: OpId) -> String {
        let name = self.op(op).to_string();
        let is_cell = name.starts_with(|first: char| first.is_ascii_digit() || first == '(') && !name.contains(' ');
        if is_cell { name } else { format!("`{name}`") }
    }

    pub fn name_on_worker(self, op: OpId) -> String {
        format!("{} on worker {}", self.name(op), self.op(op).worker())
    }

    pub fn comm(self, op: OpId) -> String {
        format!("communicator `{}`", self.program.comm_name(self.op(op).comm()))
    }

    pub fn stream(self, op: OpId) -> String {
        format!("stream `{}`", self.program.stream_name(self.op(op).stream()))
    }

    pub fn json(self, id: OpId) -> Value {
        let op = self.op(id);
        let first = self.program.ops_of(op.worker()).next().map_or(id, OpRef::id);
        let mut value = json!({"worker": op.worker(), "index": id.0 - first.0, "name": op.to_string()});
        if let Some((line, column)) = self.source.and_then(|source| source.position_of(id)) {
            value["line"] = json!(line);
            value["column"] = json!(column);
        }
        if let Some(places) = self.source.map(|source| source.script_places(id)).filter(|places| !places.is_empty()) {
            value["source"] = json!(places);
        }
        value
    }
}
