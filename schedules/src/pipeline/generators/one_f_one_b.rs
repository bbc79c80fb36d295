//! 1F1B: enough forwards to fill the pipeline, then a forward and a backward in turn.
//!
//! ```text
//! worker 0  F0 F1 F2       B0 F3 B1    B2    B3
//! worker 1     F0 F1    B0 F2 B1 F3 B2    B3
//! worker 2        F0 B0 F1 B1 F2 B2 F3 B3
//! ```

use super::{Shape, Work, backward, forward};

pub(super) fn row(shape: Shape, worker: u32) -> Vec<Work> {
    let mut row = Vec::with_capacity(2 * shape.microbatches as usize);

    let warm_up = (shape.workers - worker - 1).min(shape.microbatches);
    row.extend((0..warm_up).map(|microbatch| forward(worker, microbatch)));

    let steady = shape.microbatches - warm_up;
    for microbatch in 0..steady {
        row.extend([forward(worker, warm_up + microbatch), backward(worker, microbatch)]);
    }

    let cool_down = steady..shape.microbatches;
    row.extend(cool_down.map(|microbatch| backward(worker, microbatch)));
    row
}
