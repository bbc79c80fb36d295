//! Looped breadth-first: each chunk takes every microbatch before the next begins, and the backward
//! pass undoes that in reverse. Capitals are the first chunk, and small letters the second.
//!
//! ```text
//! worker 0  F0 F1 F2 f0 f1 f2       b2 b1 b0 B2 B1 B0
//! worker 1     F0 F1 F2 f0 f1 f2 b2 b1 b0 B2 B1 B0
//! ```

use debubble_sim::{Action, ActionKind};

use super::{Size, Work};

pub(super) fn row(size: Size, worker: u32) -> Vec<Work> {
    let pass = |kind| {
        size.looped(worker)
            .flat_map(move |(stage, all)| all.map(move |microbatch| Action::new(kind, stage, microbatch)))
    };
    pass(ActionKind::Forward).chain(pass(ActionKind::Backward).rev()).map(Work::from).collect()
}
