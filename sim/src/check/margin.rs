//! What a verdict rests on: how the program fares under other assumptions.
//!
//! Buffering only removes waits, and the other assumptions only add them. So a program that ends
//! with some buffer ends with every larger one, and a bisection finds the smallest.

use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::{Assumptions, Bytes, Graph, OpKind, Program, Queues};

/// The least buffering with which a program runs to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferNeed {
    /// The undelivered messages that a channel must hold, whatever their size.
    pub messages: usize,
    /// The smallest [`Assumptions::buffer`] that will do.
    pub bytes: Bytes,
}

impl Assumptions {
    /// Whether every op of `program` ends under these assumptions.
    #[doc(hidden)]
    pub fn completes(self, program: &Program) -> bool {
        Graph::new(program, self).simulate().is_complete()
    }

    /// For a program that hangs without buffering, the least that hides the hang, if any does.
    #[doc(hidden)]
    pub fn buffer_need(self, program: &Program) -> Option<BufferNeed> {
        let ample = Self { buffer: Some(Bytes(u64::MAX)), ..self };
        if !ample.completes(program) {
            return None;
        }
        let counts: Vec<usize> = (1..Self::BUFFERED_MESSAGES).collect();
        let messages = 1 + counts.partition_point(|count| !Self { slots: Some(*count), ..ample }.completes(program));
        let sizes = backlogs(program);
        let too_small = sizes.partition_point(|size| !Self { buffer: Some(*size), ..self }.completes(program));
        Some(BufferNeed { messages, bytes: *sizes.get(too_small)? })
    }

    /// For a program that completes under these assumptions, stricter ones under which it hangs.
    /// Each differs in cold channels or in queues, or in both if neither is enough alone.
    #[doc(hidden)]
    pub fn stricter_that_hang(self, program: &Program) -> Vec<Self> {
        let strictest = Self { cold: true, queues: Queues::Serial, ..self };
        if strictest == self || strictest.completes(program) {
            return Vec::new();
        }
        let hangs = |other: &Self| *other != self && (*other == strictest || !other.completes(program));
        let cold = Some(Self { cold: true, ..self }).filter(hangs);
        let serial = Some(Self { queues: Queues::Serial, ..self }).filter(hangs);
        let queues = serial.map(|serial| Some(Self { queues: Queues::One, ..self }).filter(hangs).unwrap_or(serial));
        match (cold, queues) {
            (None, None) => vec![strictest],
            _ => cold.into_iter().chain(queues).collect(),
        }
    }
}

/// Every amount that a channel could have to hold, in rising order.
fn backlogs(program: &Program) -> Vec<Bytes> {
    let mut sizes = BTreeSet::new();
    let mut channels: HashMap<_, VecDeque<Bytes>> = HashMap::new();
    for send in program.ops().filter(|op| matches!(op.kind(), OpKind::Send(_))) {
        let latest = channels.entry((send.worker(), send.comm(), send.kind())).or_default();
        latest.push_front(send.bytes());
        latest.truncate(Assumptions::BUFFERED_MESSAGES);
        sizes.extend(latest.iter().scan(Bytes(0), |sum, bytes| {
            *sum += *bytes;
            Some(*sum)
        }));
    }
    sizes.into_iter().collect()
}
