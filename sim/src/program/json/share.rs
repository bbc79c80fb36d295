//! Keeping the ops of a file as compactly as those of a generator.

use foldhash::HashMap;

use crate::payload::Payload;
use crate::program::UNNUMBERED;
use crate::{Op, ProgramError, Template, WorkerBuilder};

/// A file in which no op repeats must not be held twice.
const MOST_KNOWN: usize = 1 << 12;

/// The templates of the worker that is being read.
#[derive(Default)]
pub(super) struct Shared(HashMap<Op, Template>);

impl Shared {
    /// Issues an op. Those that differ only in their event or their microbatch share a template.
    pub(super) fn push(&mut self, worker: &mut WorkerBuilder<'_>, mut op: Op) -> Result<(), ProgramError> {
        let number = worker.take_number(&mut op)?;
        let number = if number == UNNUMBERED { take_microbatch(&mut op).unwrap_or(number) } else { number };
        let template = match self.0.get(&op) {
            Some(template) => *template,
            None if self.0.len() < MOST_KNOWN => *self.0.entry(op.clone()).or_insert(worker.template(op)?),
            None => worker.template(op)?,
        };
        worker.repeat(template, number);
        Ok(())
    }
}

/// Takes out of `op` what [`WorkerBuilder::repeat`] will put back, if its name and its `data` end in that.
fn take_microbatch(op: &mut Op) -> Option<u32> {
    let carried = match &mut op.carries {
        Some(Payload::Activation { microbatch, .. } | Payload::InputGradient { microbatch, .. }) => Some(microbatch),
        _ => None,
    };
    let mut microbatches: Vec<&mut u32> = op.actions.iter_mut().map(|it| &mut it.microbatch).chain(carried).collect();
    let lowest = microbatches.iter().map(|microbatch| **microbatch).min().filter(|lowest| *lowest != UNNUMBERED)?;
    let digits = lowest.to_string();
    if !op.name.iter().chain(&op.data).all(|text| text.ends_with(&digits)) {
        return None;
    }
    op.name.iter_mut().chain(&mut op.data).for_each(|text| text.truncate(text.len() - digits.len()));
    microbatches.iter_mut().for_each(|microbatch| **microbatch -= lowest);
    Some(lowest)
}

#[cfg(test)]
mod tests {
    use crate::ProgramFile;

    #[test]
    fn ops_keep_their_names_and_microbatches_whether_or_not_they_share() {
        let given = [("F1", 1), ("F2", 2), ("F12", 2), ("F02", 2), ("F", 2), ("F", u32::MAX)];
        let ops = given.map(|(name, batch)| {
            format!(r#"{{"op": "compute", "name": "{name}", "actions": [{{"kind": "F", "stage": 0, "microbatch": {batch}}}]}}"#)
        });
        let text = format!(r#"{{"version": 1, "workers": [[{}]]}}"#, ops.join(","));
        let program = ProgramFile::parse(&text).unwrap().program;
        let read = program.ops().map(|op| (op.name().unwrap().to_string(), op.actions().next().unwrap().microbatch));
        assert!(read.eq(given.map(|(name, batch)| (name.to_owned(), batch))));
        assert_eq!(program.spec_count(), given.len() - 1);
    }
}
