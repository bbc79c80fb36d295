//! 1F1B: enough forwards to fill the pipeline, then a forward and a backward in turn.
//!
//! ```text
//! worker 0  F0 F1 F2       B0 F3 B1    B2    B3
//! worker 1     F0 F1    B0 F2 B1 F3 B2    B3
//! worker 2        F0 B0 F1 B1 F2 B2 F3 B3
//! ```
//!
//! Worker 0 runs `lead` forwards before its first backward, and each later worker one fewer. A lead
//! of p just fills the pipeline. More hides slow transfers, and less saves memory.

use super::{Row, Size, Work};

pub(super) fn row(size: Size, lead: u32, worker: u32) -> Vec<Work> {
    let mut row = Row::new(size.looped(worker));

    let warm_up = lead.saturating_sub(worker + 1).min(size.microbatches);
    row.repeat(warm_up, |row| row.forward(0));

    let steady = size.microbatches - warm_up;
    row.repeat(steady, |row| {
        row.forward(0);
        row.backward(0);
    });

    let cool_down = warm_up;
    row.repeat(cool_down, |row| row.backward(0));
    row.finish()
}
