//! ZB-H1 and ZB-H2: 1F1B with each backward split, and its W put off to fill the cool-down.
//!
//! ```text
//! ZB-H1  worker 0  F0 F1    I0 W0 F2 I1 W1 F3 I2 W2 I3 W3
//!        worker 1     F0 I0 F1 I1 W0 F2 I2 W1 F3 I3 W2 W3
//!
//! ZB-H2  worker 0  F0 F1 F2 I0 W0 F3 I1 W1 I2 W2 I3 W3
//!        worker 1     F0 I0 F1 I1 F2 I2 W0 F3 I3 W1 W2 W3
//! ```
//!
//! ZB-H1 holds no more than 1F1B's worst worker. ZB-H2 doubles both the warm-up and the delay, which
//! leaves no gap between a worker's first action and its last.

use super::{Row, Size, Work};

/// `slope` is 1 for ZB-H1, and 2 for ZB-H2.
pub(super) fn row(size: Size, slope: u32, worker: u32) -> Vec<Work> {
    let mut row = Row::new(size.looped(worker));

    let warm_up = slope * (size.workers - worker - 1);
    row.repeat(warm_up, |row| row.forward(0));

    let delayed = slope * worker;
    row.repeat(delayed, |row| {
        row.forward(0);
        row.input(0);
    });

    // The forwards run out first, which makes the cool-down.
    let steady = size.microbatches.saturating_sub(delayed);
    row.repeat(steady, |row| {
        row.forward(0);
        row.input(0);
        row.weight(0);
    });

    row.flush(0);
    row.finish()
}
