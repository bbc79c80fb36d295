//! Keeping the ops of a task graph as compactly as those of a generator.
//!
//! Tasks are mostly named by a stem and a microbatch, as in `2F7`. Those of one stem share a template.

use debubble_sim::{Action, Bytes, CommId, Nanos, Op, OpKind, ProgramError, Template, WorkerBuilder};
use foldhash::HashMap;

/// A graph in which no stem repeats must not be held twice.
const MOST_KNOWN: usize = 1 << 12;

/// All that tells apart the compute ops and the messages of one actor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pattern<'a> {
    pub kind: OpKind,
    pub comm: CommId,
    /// A compute op's name, or a message's `data`.
    pub name: &'a str,
    pub bytes: Bytes,
    pub time: Nanos,
    pub action: Option<Action>,
}

impl Pattern<'_> {
    /// Takes out the number that [`WorkerBuilder::repeat`] will put back.
    fn split(self) -> Option<(Self, u32)> {
        let digits = &self.name[self.name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
        // Leading zeros belong to the stem.
        let length = digits.trim_start_matches('0').len().max(digits.len().min(1));
        let (name, number) = self.name.split_at(self.name.len() - length);
        let number: u32 = number.parse().ok().filter(|number| *number < u32::MAX)?;
        let action = match self.action {
            Some(action) => Some(Action { microbatch: action.microbatch.checked_sub(number)?, ..action }),
            None => None,
        };
        Some((Self { name, action, ..self }, number))
    }
}

/// The templates of one actor.
#[derive(Default)]
pub(super) struct Patterns<'a>(HashMap<Pattern<'a>, Template>);

impl<'a> Patterns<'a> {
    /// Issues the op that `to_op` makes of `pattern`.
    pub(super) fn issue(
        &mut self,
        worker: &mut WorkerBuilder<'_>,
        pattern: Pattern<'a>,
        to_op: impl FnOnce(Pattern<'a>) -> Op,
    ) -> Result<(), ProgramError> {
        let Some((stem, number)) = pattern.split() else { return worker.push(to_op(pattern)).map(drop) };
        let template = match self.0.get(&stem) {
            Some(template) => *template,
            None if self.0.len() < MOST_KNOWN => *self.0.entry(stem).or_insert(worker.template(to_op(stem))?),
            None => worker.template(to_op(stem))?,
        };
        worker.repeat(template, number);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::task_graph::{Overlap, TaskGraph};

    #[test]
    fn tasks_keep_their_names_and_microbatches_whether_or_not_they_share() {
        let given = [("F1", 1), ("F2", 2), ("F12", 2), ("F02", 2), ("F00", 7), ("F", 2), ("7", 9), ("é4294967295", 0)];
        let tasks = given.map(|(name, microbatch)| {
            let actions = [json!({"kind": "F", "stage": 0, "microbatch": microbatch})];
            json!({"name": name, "actor": "a", "inputs": ["input"], "actions": actions})
        });
        let file = json!({"version": 1, "actors": ["a"], "outputs": given.map(|(name, _)| name), "tasks": tasks});
        let program = TaskGraph::parse(&file.to_string()).unwrap().order(Overlap::Off).to_program().unwrap();
        let made = program.ops().map(|op| (op.to_string(), op.actions().next().unwrap().microbatch));
        assert_eq!(Vec::from_iter(made), given.map(|(name, microbatch)| (name.to_owned(), microbatch)));
    }
}
