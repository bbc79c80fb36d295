//! DualPipeV and DualPipe: a V whose steady state overlaps one chunk's forward with the other's
//! backward. Capitals are the way down, small letters the way up, and `&` joins a pair.
//!
//! ```text
//! worker 0  F0 F1 F2 f0 i0 w0 f1 F3&b1 f2&B0 b2    f3&B1 b3 I2 W2 I3 W3
//! worker 1     F0 f0 F1 f1 F2 b0 f2&B0 F3&b1 f3&B1 b2 B2    i3 I3 w3 W3
//! ```
//!
//! DualPipe is two such Vs, each for half the workers and half the microbatches, mirrored. Where a
//! V would turn back, its microbatches cross into the other. So they enter from both ends, and
//! every stage lives on two workers.

use std::collections::VecDeque;

use super::{DOWN, Row, Size, UP, Work};

pub(super) fn v_row(size: Size, worker: u32) -> Vec<Work> {
    fill(Row::new(size.folded(worker)), size, worker)
}

pub(super) fn mirrored_row(size: Size, worker: u32) -> Vec<Work> {
    let half = Size { workers: size.workers / 2, microbatches: size.microbatches.div_ceil(2), ..size };
    let mirror = size.workers - 1 - worker;
    let from_first = (worker, 0..half.microbatches);
    let from_last = (mirror, half.microbatches..size.microbatches);
    if worker < mirror {
        fill(Row::new([from_first, from_last]), half, worker)
    } else {
        fill(Row::new([from_last, from_first]), half, mirror)
    }
}

fn fill(mut row: Row, size: Size, worker: u32) -> Vec<Work> {
    let (down_to_here, below) = (worker + 1, size.workers - worker - 1);

    let until_first_returns = 2 * below;
    row.repeat(until_first_returns, |row| row.forward(DOWN));

    let both_forwards = down_to_here;
    row.repeat(both_forwards, |row| {
        row.forward(DOWN);
        row.forward(UP);
    });

    let until_first_gradient_returns = below;
    row.repeat(until_first_gradient_returns, |row| {
        row.input(UP);
        row.weight(UP);
        row.forward(UP);
    });

    // The pattern needs 2p microbatches. With fewer, the row leaves out those that are missing.
    let mut steady = size.microbatches.saturating_sub(2 * size.workers) + down_to_here;
    if below == 0 {
        // At the turn of the V the first forward goes alone, since its backward's input is not yet in.
        row.forward(DOWN);
        row.backward(UP);
        row.pair(UP, DOWN);
        steady -= 1;
    }
    row.repeat(steady, |row| {
        row.pair(DOWN, UP);
        row.pair(UP, DOWN);
    });

    let last_forwards = below;
    row.repeat(last_forwards, |row| {
        row.backward(UP);
        row.pair(UP, DOWN);
    });

    cool_down(&mut row, down_to_here.min(size.microbatches + 1), below);
    row.finish()
}

/// The two chunks take turns. The later half of their backwards are split, and the Ws follow in order.
fn cool_down(row: &mut Row, turns: u32, last_inputs: u32) {
    let mut pending = VecDeque::new();
    for (index, chunk) in (0..2 * turns).zip([UP, DOWN].into_iter().cycle()) {
        if index < turns {
            row.backward(chunk);
        } else {
            row.input(chunk);
            pending.push_back(chunk);
        }
    }
    row.repeat(last_inputs, |row| {
        pending.pop_front().inspect(|chunk| row.weight(*chunk));
        row.input(DOWN);
        pending.push_back(DOWN);
    });
    for chunk in pending {
        row.weight(chunk);
    }
}
