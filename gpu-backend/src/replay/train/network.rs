//! The network, its first parameters and its batch.
//!
//! Each of S stages is one residual layer, `y = x + silu(xW + b) / S`. The loss is S/2 times the mean,
//! over the rows of the batch, of the squared distance from a target. With those two factors of S, one
//! learning rate suits every depth.

/// The columns of an activation.
pub(super) const WIDTH: usize = 16;

/// The rows of a microbatch.
pub(super) const ROWS: usize = 4;

/// The floats in one activation, or in its gradient.
pub(super) const TENSOR: usize = ROWS * WIDTH;

/// The floats in a stage's parameters: W by rows, and then b.
pub(super) const PARAMETERS: usize = (WIDTH + 1) * WIDTH;

/// The size of a training job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Network {
    pub stages: u32,
    /// Of one replica.
    pub microbatches: u32,
    pub replicas: u32,
}

impl Network {
    /// The rows of the whole batch.
    pub(super) fn rows(self) -> usize {
        self.replicas as usize * self.microbatches as usize * ROWS
    }

    /// The first row of a replica's microbatch.
    pub(super) fn first_row(self, replica: u32, microbatch: u32) -> usize {
        (replica as usize * self.microbatches as usize + microbatch as usize) * ROWS
    }
}

pub(super) fn first_parameters(stage: u32) -> impl Iterator<Item = f32> {
    noise(1, stage as usize * PARAMETERS, PARAMETERS).map(|value| value / 2.0)
}

pub(super) fn inputs(first_row: usize, rows: usize) -> impl Iterator<Item = f32> {
    noise(2, first_row * WIDTH, rows * WIDTH).map(|value| value * 2.0)
}

pub(super) fn targets(first_row: usize, rows: usize) -> impl Iterator<Item = f32> {
    noise(3, first_row * WIDTH, rows * WIDTH)
}

/// A stretch of a fixed sequence that is uniform in [-1, 1). Any worker can make any stretch of it.
fn noise(sequence: u64, first: usize, count: usize) -> impl Iterator<Item = f32> {
    (first..first + count).map(move |index| {
        let mix = |bits: u64, _| (bits ^ bits >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = (0..3).fold(sequence << 48 | index as u64, mix);
        (bits >> 40) as f32 / (1 << 23) as f32 - 1.0
    })
}
