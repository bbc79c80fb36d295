//! GPipe: all forwards, then all backwards.
//!
//! ```text
//! worker 0  F0 F1 F2 F3             B0 B1 B2 B3
//! worker 1     F0 F1 F2 F3       B0 B1 B2 B3
//! worker 2        F0 F1 F2 F3 B0 B1 B2 B3
//! ```

use super::{Shape, Work, backward, forward};

pub(super) fn row(shape: Shape, worker: u32) -> Vec<Work> {
    let forwards = (0..shape.microbatches).map(|microbatch| forward(worker, microbatch));
    let backwards = (0..shape.microbatches).map(|microbatch| backward(worker, microbatch));
    forwards.chain(backwards).collect()
}
