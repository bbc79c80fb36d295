//! A list of ops that every worker issues alike.

use debubble_sim::{EventId, Memory, Op, OpKind, Program, ProgramBuilder, ProgramError, Template};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

/// The most ops, over all workers, in a data-parallel program.
const OP_LIMIT: u64 = 20_000_000;

/// Why a data-parallel program cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DataParallelError {
    /// It would have too many ops.
    #[error("the schedule is over the limit of {OP_LIMIT} ops; use fewer workers, microbatches or layers")]
    TooLarge,
    /// The program cannot be made.
    #[error(transparent)]
    Program(#[from] ProgramError),
}

/// Refuses a program of about the product of `factors` ops if that is too many, before any is made.
pub(super) fn check_size(factors: &[u64]) -> Result<(), DataParallelError> {
    let ops = factors.iter().fold(1, |product: u64, factor| product.saturating_mul(*factor));
    if ops > OP_LIMIT { Err(DataParallelError::TooLarge) } else { Ok(()) }
}

enum Line {
    Once(Box<Op>),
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
pub(super) struct Script {
    repeated: IndexSet<Op, RandomState>,
    events: IndexSet<String, RandomState>,
    lines: Vec<Line>,
}

impl Script {
    pub(super) fn once(&mut self, op: Op) {
        self.lines.push(Line::Once(Box::new(op)));
    }

    pub(super) fn numbered(&mut self, op: Op, number: u32) {
        self.lines.push(Line::Numbered { op: self.repeated.insert_full(op).0, number });
    }

    pub(super) fn record(&mut self, stream: &str, event: &str) {
        self.event(OpKind::Record, stream, event);
    }

    pub(super) fn wait(&mut self, stream: &str, event: &str) {
        self.event(OpKind::Wait, stream, event);
    }

    /// Holds `stream` until all that `other` has been given so far is done.
    pub(super) fn follow(&mut self, stream: &str, other: &str) {
        let event = format!("{other} so far");
        self.record(other, &event);
        self.wait(stream, &event);
    }

    fn event(&mut self, kind: OpKind, stream: &str, event: &str) {
        let op = self.repeated.insert_full(Op::new(kind).on(stream)).0;
        self.lines.push(Line::Event { op, event: self.events.insert_full(event.into()).0 });
    }

    /// The program in which each of the builder's `workers` holds `resident` and runs the script.
    pub(super) fn run_on(
        &self,
        mut builder: ProgramBuilder,
        workers: u32,
        resident: Memory,
    ) -> Result<Program, DataParallelError> {
        builder.reserve(workers as usize * self.lines.len());
        let (mut events, mut templates): (Vec<EventId>, Vec<Template>) = Default::default();
        for index in 0..workers {
            let mut worker = builder.next_worker();
            worker.hold(resident);
            if index == 0 {
                events = self.events.iter().map(|event| worker.event(event)).collect();
                templates = self.repeated.iter().map(|op| worker.template(op.clone())).collect::<Result<_, _>>()?;
            }
            for template in &mut templates {
                *template = worker.adopt(*template)?;
            }
            for line in &self.lines {
                match line {
                    Line::Once(op) => worker.push(Op::clone(op))?,
                    Line::Numbered { op, number } => worker.repeat(templates[*op], *number),
                    Line::Event { op, event } => worker.repeat(templates[*op], events[*event].0),
                };
            }
        }
        Ok(builder.finish()?)
    }
}
