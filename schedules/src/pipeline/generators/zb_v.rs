//! ZB-V: the model goes down the workers and back up, so that each holds an early and a late chunk.
//! Capitals are the way down, and small letters the way up.
//!
//! ```text
//! worker 0  F0 F1 F2 f0 i0 w0 f1 i1 w1 F3 I0 W0 f2 i2 w2 I1 W1 f3 i3 w3 I2 W2 I3 W3
//! worker 1     F0 f0 F1 f1 i0 w0 F2 I0 W0 f2 i1 w1 F3 I1 W1 f3 i2 w2 I2 i3 I3 W2 w3 W3
//! ```

use super::{DOWN, Row, Size, UP, Work};

pub(super) fn row(size: Size, worker: u32) -> Vec<Work> {
    let mut row = Row::new(size.folded(worker));
    let (above, from_here) = (worker, size.workers - worker);
    let backward = |row: &mut Row, chunk| {
        row.input(chunk);
        row.weight(chunk);
    };

    let until_first_returns = 2 * from_here - 1;
    row.repeat(until_first_returns, |row| row.forward(DOWN));

    let both_forwards = above;
    row.repeat(both_forwards, |row| {
        row.forward(UP);
        row.forward(DOWN);
    });

    let until_first_gradient_returns = from_here;
    row.repeat(until_first_gradient_returns, |row| {
        row.forward(UP);
        backward(row, UP);
    });

    // The pattern needs 2p - 1 microbatches. With fewer, the row leaves out those that are missing.
    let steady = size.microbatches.max(2 * size.workers - 1) - size.workers;
    row.repeat(steady, |row| {
        row.forward(DOWN);
        backward(row, DOWN);
        row.forward(UP);
        backward(row, UP);
    });

    let both_inputs = above;
    row.repeat(both_inputs, |row| {
        row.input(DOWN);
        row.input(UP);
    });

    let last_inputs = from_here;
    row.repeat(last_inputs, |row| backward(row, DOWN));

    row.flush(UP);
    row.flush(DOWN);
    row.finish()
}
