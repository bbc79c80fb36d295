//! GPipe: all forwards, then all backwards.
//!
//! ```text
//! worker 0  F0 F1 F2 F3             B0 B1 B2 B3
//! worker 1     F0 F1 F2 F3       B0 B1 B2 B3
//! worker 2        F0 F1 F2 F3 B0 B1 B2 B3
//! ```

use super::{Row, Size, Work};

pub(super) fn row(size: Size, worker: u32) -> Vec<Work> {
    let mut row = Row::new(size.looped(worker));
    row.repeat(size.microbatches, |row| row.forward(0));
    row.repeat(size.microbatches, |row| row.backward(0));
    row.finish()
}
