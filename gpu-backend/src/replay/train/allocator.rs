//! A caching allocator that runs before the step, over one worker's ops in issue order.
//!
//! A buffer is taken when the first op that uses it starts, and freed when the last ends. Its memory goes
//! to a later op only if the worker's own streams and events make that op wait for all earlier users.
//! The program's `allocates` and `frees` play no part, so that the peak can be compared with them.

use std::collections::{BTreeMap, VecDeque};

use debubble_sim::{OpId, Program, StreamId, WorkerId};

use super::order::{Clock, Order, Point};

/// What a buffer counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pool {
    /// What a backward needs from its forward, and a W from its I.
    Activations,
    /// Messages, gathered weights and unscattered gradients.
    Transient,
}

/// Memory that lives within one step.
#[derive(Clone, Debug)]
pub(super) struct Buffer {
    pub pool: Pool,
    pub floats: usize,
    /// The calls that read or write it, in issue order. The first takes it.
    pub users: Vec<OpId>,
    /// Whether the update after the step reads it.
    pub outlives_step: bool,
}

/// Where the buffers lie.
#[derive(Debug, Default)]
pub(super) struct Allocation {
    /// By buffer, in floats.
    pub offsets: Vec<usize>,
    pub floats: usize,
    /// The size of the pool of activations, which grows only when all of it is in use.
    pub activation_floats: usize,
}

struct Freed {
    offset: usize,
    /// The end of its last user on each stream.
    ends: Vec<Point>,
}

#[derive(Default)]
struct Allocator {
    allocation: Allocation,
    /// By pool and size, and then by the stream that freed them, oldest first.
    freed: BTreeMap<(Pool, usize), BTreeMap<StreamId, VecDeque<Freed>>>,
}

pub(super) fn allocate(program: &Program, worker: WorkerId, buffers: &[Buffer]) -> Allocation {
    let mut used_by: BTreeMap<OpId, Vec<usize>> = BTreeMap::new();
    for (index, buffer) in buffers.iter().enumerate() {
        buffer.users.iter().for_each(|user| used_by.entry(*user).or_default().push(index));
    }
    let (mut allocator, mut order) = (Allocator::default(), Order::default());
    let mut offsets = vec![0; buffers.len()];
    let mut ends: Vec<Vec<Point>> = vec![Vec::new(); buffers.len()];
    for call in program.calls_of(worker) {
        let (Some((start, end)), Some(used)) = (order.issue(call), used_by.get(&call.id())) else { continue };
        for &index in used.iter().filter(|index| buffers[**index].users[0] == call.id()) {
            offsets[index] = allocator.take(&buffers[index], &start);
        }
        for &index in used {
            let buffer = &buffers[index];
            ends[index].retain(|earlier| earlier.stream != end.stream);
            ends[index].push(end);
            if buffer.users.last() == Some(&call.id()) && !buffer.outlives_step {
                let freed = Freed { offset: offsets[index], ends: std::mem::take(&mut ends[index]) };
                allocator.free(buffer, end.stream, freed);
            }
        }
    }
    Allocation { offsets, ..allocator.allocation }
}

impl Allocator {
    fn take(&mut self, buffer: &Buffer, start: &Clock) -> usize {
        let is_idle = |freed: &Freed| freed.ends.iter().all(|end| start.has_passed(*end));
        let mut queues = self.freed.entry((buffer.pool, buffer.floats)).or_default().values_mut();
        if let Some(freed) = queues.find(|queue| queue.front().is_some_and(is_idle)).and_then(VecDeque::pop_front) {
            return freed.offset;
        }
        self.allocation.floats += buffer.floats;
        if buffer.pool == Pool::Activations {
            self.allocation.activation_floats += buffer.floats;
        }
        self.allocation.floats - buffer.floats
    }

    fn free(&mut self, buffer: &Buffer, stream: StreamId, freed: Freed) {
        self.freed.entry((buffer.pool, buffer.floats)).or_default().entry(stream).or_default().push_back(freed);
    }
}
