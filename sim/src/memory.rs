//! Device memory, by what it holds, and how it changes over a timeline.

use std::ops::{Add, Sub};

use crate::{Bytes, Nanos, OpRef, Timeline, WorkerId};

/// An amount of device memory, split by what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    /// Parameters.
    pub weights: Bytes,
    /// Gradients of parameters.
    pub gradients: Bytes,
    /// The optimizer's state.
    pub optimizer: Bytes,
    /// What forward passes keep for backward passes.
    pub activations: Bytes,
    /// Messages that have begun to arrive and are not yet used up.
    pub receive_buffers: Bytes,
}

impl Memory {
    /// So much activation memory, and nothing else.
    pub fn activations(activations: Bytes) -> Self {
        Self { activations, ..Self::default() }
    }

    /// The sum of the parts.
    #[inline]
    pub fn total(&self) -> Bytes {
        self.weights + self.gradients + self.optimizer + self.activations + self.receive_buffers
    }

    /// Each part with its name in JSON.
    #[doc(hidden)]
    pub fn parts(&self) -> [(&'static str, Bytes); 5] {
        [
            ("weights", self.weights),
            ("gradients", self.gradients),
            ("optimizer", self.optimizer),
            ("activations", self.activations),
            ("receive_buffers", self.receive_buffers),
        ]
    }

    #[inline]
    fn zip(self, other: Self, combine: impl Fn(Bytes, Bytes) -> Bytes) -> Self {
        Self {
            weights: combine(self.weights, other.weights),
            gradients: combine(self.gradients, other.gradients),
            optimizer: combine(self.optimizer, other.optimizer),
            activations: combine(self.activations, other.activations),
            receive_buffers: combine(self.receive_buffers, other.receive_buffers),
        }
    }
}

impl Add for Memory {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, Add::add)
    }
}

impl Sub for Memory {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, Sub::sub)
    }
}

/// A worker's memory from one time until the next sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemorySample {
    /// When it changed.
    pub time: Nanos,
    /// What is held from then on.
    pub held: Memory,
}

/// The order of changes at one instant. Ops that took time give their memory back first; the rest
/// follows issue order, so that an op which takes no time still counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChangeOrder {
    Ending,
    Starting,
}

enum Change<'a> {
    Take(&'a Memory),
    Free(&'a Memory),
}

/// What an op takes and gives back, and when it ran.
pub(crate) struct MemoryUse<'p> {
    amounts: &'p (Memory, Memory),
    start: Nanos,
    end: Nanos,
}

impl<'p> MemoryUse<'p> {
    #[inline]
    pub fn of(op: OpRef<'p>, start: Nanos, end: Nanos) -> Option<Self> {
        Some(Self { amounts: op.memory()?, start, end })
    }
}

/// A worker's memory over time. `uses` are in issue order.
fn samples<'p>(resident: Memory, uses: impl IntoIterator<Item = MemoryUse<'p>>) -> impl Iterator<Item = MemorySample> {
    let mut changes = Vec::new();
    for MemoryUse { amounts: (allocates, frees), start, end } in uses {
        if allocates.total() > Bytes(0) {
            changes.push((start, ChangeOrder::Starting, Change::Take(allocates)));
        }
        if frees.total() > Bytes(0) {
            changes.push((
                end,
                if end > start { ChangeOrder::Ending } else { ChangeOrder::Starting },
                Change::Free(frees),
            ));
        }
    }
    changes.sort_by_key(|(time, order, _)| (*time, *order));
    let later = changes.into_iter().scan(resident, |held, (time, _, change)| {
        *held = match change {
            Change::Take(amount) => *held + *amount,
            Change::Free(amount) => *held - *amount,
        };
        Some(MemorySample { time, held: *held })
    });
    std::iter::once(MemorySample { time: Nanos::ZERO, held: resident }).chain(later)
}

/// The first of the samples that hold the most.
pub(crate) fn peak<'p>(resident: Memory, uses: impl IntoIterator<Item = MemoryUse<'p>>) -> MemorySample {
    samples(resident, uses)
        .reduce(|peak, next| if next.held.total() > peak.held.total() { next } else { peak })
        .expect("there is always the sample at time zero")
}

impl Timeline<'_> {
    /// A worker's memory over time, starting with what is resident at time zero.
    pub fn memory(&self, worker: WorkerId) -> impl Iterator<Item = MemorySample> {
        samples(self.program().resident(worker), self.memory_uses(worker))
    }

    /// The first moment at which a worker holds the most.
    pub fn peak_memory(&self, worker: WorkerId) -> MemorySample {
        peak(self.program().resident(worker), self.memory_uses(worker))
    }

    fn memory_uses(&self, worker: WorkerId) -> impl Iterator<Item = MemoryUse<'_>> {
        let program = self.program();
        let ops = program.ops_in(if program.tracks_memory() { program.range_of(worker) } else { 0..0 });
        ops.filter(|op| op.memory().is_some())
            .filter_map(|op| self.span(op.id()).and_then(|span| MemoryUse::of(op, span.start, span.end)))
    }
}
