//! Interleaved 1F1B: microbatches go in groups through each of a worker's chunks in turn. Capitals
//! are the first chunk, and small letters the second.
//!
//! ```text
//! worker 0  F0 F1 f0 f1 F2 b0 F3 b1 f2 B0 f3 B1    b2    b3 B2 B3
//! worker 1     F0 F1 f0 b0 f1 b1 F2 B0 F3 B1 f2 b2 f3 b3 B2 B3
//! ```
//!
//! The zero-bubble variant warms up half as steeply, splits each backward, and has worker r delay
//! every W by r backwards, so that they fill its cool-down.
//!
//! ```text
//! worker 0  F0 F1 f0 f1    i0 w0 F2 i1 w1 F3 I0 W0 f2 I1 W1 f3 i2 w2 i3 w3 I2 W2 I3 W3
//! worker 1     F0 F1 f0 i0 f1 i1 w0 F2 I0 w1 F3 I1 W0 f2 i2 W1 f3 i3 w2 I2 w3 I3 W2 W3
//! ```

use std::iter::repeat_n;

use super::{PipelineError, Row, Size, Work};

/// The order in which every worker visits its chunks.
pub(super) struct Groups {
    size: Size,
    largest: u32,
    /// The chunk of each forward. Backwards take the chunks in the opposite order.
    chunks: Vec<u32>,
}

impl Groups {
    /// PyTorch's groups: as many as have at least p microbatches. It insists that they be equal;
    /// here the earlier ones take any extra.
    pub(super) fn pytorch(size: Size) -> Self {
        let count = (size.microbatches / size.workers).max(1);
        let (least, extra) = (size.microbatches / count, size.microbatches % count);
        Self::new(size, (0..count).map(|group| least + u32::from(group < extra)))
    }

    /// Megatron's groups: all of one size, but for a smaller last one.
    pub(super) fn megatron(size: Size, group: u32) -> Result<Self, PipelineError> {
        let Size { workers, microbatches, .. } = size;
        let works =
            |group: &u32| (workers..=microbatches).contains(group) && !(1..workers).contains(&(microbatches % group));
        if !works(&group) {
            let below = (workers..group.min(microbatches + 1)).rev().find(works);
            let above = (group.max(workers)..=microbatches).find(works);
            let advice = match (below, above) {
                (Some(below), Some(above)) => format!("a group size of {below} or {above} works"),
                (Some(near), None) | (None, Some(near)) => format!("a group size of {near} works"),
                (None, None) => format!("use at least {workers} microbatches, or no group size"),
            };
            return Err(PipelineError::Shape(format!(
                "{microbatches} microbatches cannot go in groups of {group}, since every group, the last included, \
                 needs one for each of the {workers} workers; {advice}"
            )));
        }
        Ok(Self::new(size, (0..microbatches).step_by(group as usize).map(|first| group.min(microbatches - first))))
    }

    fn new(size: Size, groups: impl Iterator<Item = u32> + Clone) -> Self {
        let visits = |group: u32| (0..size.chunks).flat_map(move |chunk| repeat_n(chunk, group as usize));
        Self { size, largest: groups.clone().max().unwrap_or(0), chunks: groups.flat_map(visits).collect() }
    }

    fn forward(&self, index: usize) -> usize {
        self.chunks[index] as usize
    }

    fn backward(&self, index: usize) -> usize {
        (self.size.chunks - 1 - self.chunks[index]) as usize
    }

    /// The last worker's first group must reach its last chunk. Each worker before it adds `slope`.
    fn warm_up(&self, worker: u32, slope: u32) -> usize {
        let forwards = (self.size.chunks - 1) * self.largest + slope * (self.size.workers - worker - 1);
        self.chunks.len().min(forwards as usize)
    }
}

pub(super) fn row(groups: &Groups, worker: u32) -> Vec<Work> {
    let mut row = Row::new(groups.size.looped(worker));

    let warm_up = groups.warm_up(worker, 2);
    for index in 0..warm_up {
        row.forward(groups.forward(index));
    }

    let steady = groups.chunks.len() - warm_up;
    for index in 0..steady {
        row.forward(groups.forward(warm_up + index));
        row.backward(groups.backward(index));
    }

    let cool_down = steady..groups.chunks.len();
    for index in cool_down {
        row.backward(groups.backward(index));
    }
    row.finish()
}

pub(super) fn zero_bubble_row(groups: &Groups, worker: u32) -> Vec<Work> {
    let mut row = Row::new(groups.size.looped(worker));
    let (total, delay) = (groups.chunks.len(), worker as usize);
    let backward = |row: &mut Row, index: usize| {
        row.input(groups.backward(index));
        if let Some(delayed) = index.checked_sub(delay) {
            row.weight(groups.backward(delayed));
        }
    };

    let warm_up = groups.warm_up(worker, 1);
    for index in 0..warm_up {
        row.forward(groups.forward(index));
    }

    let steady = total - warm_up;
    for index in 0..steady {
        row.forward(groups.forward(warm_up + index));
        backward(&mut row, index);
    }

    let cool_down = steady..total;
    for index in cool_down {
        backward(&mut row, index);
    }

    let delayed = total.saturating_sub(delay)..total;
    for index in delayed {
        row.weight(groups.backward(index));
    }
    row.finish()
}
