//! A list of ops that every worker issues alike.

use debubble_sim::{EventId, Op, OpKind, Program, ProgramBuilder, Template};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::error::DataParallelError;

enum Entry {
    /// An op whose name ends in this number, which is also its microbatch.
    Numbered {
        op: usize,
        number: u32,
    },
    Event {
        op: usize,
        event: usize,
    },
}

/// Ops that repeat are kept once, and become one template.
#[derive(Default)]
pub(super) struct OpList {
    repeated: IndexSet<Op, RandomState>,
    events: IndexSet<String, RandomState>,
    entries: Vec<Entry>,
}

impl OpList {
    pub(super) fn numbered(&mut self, op: Op, number: u32) {
        self.entries.push(Entry::Numbered { op: self.repeated.insert_full(op).0, number });
    }

    pub(super) fn record(&mut self, stream: &str, event: &str) {
        self.event(OpKind::Record, stream, event);
    }

    pub(super) fn wait(&mut self, stream: &str, event: &str) {
        self.event(OpKind::Wait, stream, event);
    }

    fn event(&mut self, kind: OpKind, stream: &str, event: &str) {
        let op = self.repeated.insert_full(Op::new(kind).on(stream)).0;
        self.entries.push(Entry::Event { op, event: self.events.insert_full(event.into()).0 });
    }

    /// The program in which each of the builder's `workers` issues these ops.
    pub(super) fn run_on(&self, mut builder: ProgramBuilder, workers: u32) -> Result<Program, DataParallelError> {
        builder.reserve(workers as usize * self.entries.len());
        let (mut events, mut templates): (Vec<EventId>, Vec<Template>) = Default::default();
        for index in 0..workers {
            let mut worker = builder.next_worker();
            if index == 0 {
                events = self.events.iter().map(|event| worker.event(event)).collect();
                templates = self.repeated.iter().map(|op| worker.template(op.clone())).collect::<Result<_, _>>()?;
            }
            for template in &mut templates {
                *template = worker.adopt(*template)?;
            }
            for entry in &self.entries {
                match entry {
                    Entry::Numbered { op, number } => worker.repeat(templates[*op], *number),
                    Entry::Event { op, event } => worker.repeat(templates[*op], events[*event].0),
                };
            }
        }
        Ok(builder.finish()?)
    }
}
