//! A program written against release 0.1.0. A change that would break a user's code breaks its compilation.
//!
//! The three crates' modules were listed from rustdoc's JSON for that release. For each documented type they state its
//! traits, take apart its fields and variants, and call every method with the released signature. Change nothing in them.

#![allow(dead_code, deprecated, clippy::all, reason = "it is here to be compiled, as it was written")]

/// Compiles only if the type has these traits.
macro_rules! implements {
    ($type:ty: $($traits:tt)+) => {{
        fn holds<T: $($traits)+>() {}
        holds::<$type>();
    }};
}

#[rustfmt::skip]
mod reports;
#[rustfmt::skip]
mod schedules;
#[rustfmt::skip]
mod sim;

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::iter::Sum;
use std::ops::*;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use debubble_reports::*;
use debubble_schedules::*;
use debubble_sim::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The traits that the compiler implements by itself, and that a new private field can take away.
trait Auto: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> Auto for T {}

#[test]
fn the_released_example_gives_the_same_step_time() -> Result<(), Box<dyn Error>> {
    let row = |worker: u32| {
        let work = |kind, microbatch| Work::from(Action::new(kind, worker, microbatch));
        let ahead = 2 * (3 - worker);
        let warm_up = (0..ahead).map(|next| work(ActionKind::Forward, next));
        let steady =
            (ahead..12).flat_map(|next| [work(ActionKind::Forward, next), work(ActionKind::Backward, next - ahead)]);
        warm_up.chain(steady).chain((12 - ahead..12).map(|next| work(ActionKind::Backward, next))).collect()
    };
    let pipeline = Pipeline::new((0..4).map(row).collect())?;
    let unit = Nanos::from_millis(1);
    let mut costs = Costs::new(vec![StageCosts::new(unit, unit, unit); 4]);
    costs.transfer = Nanos::from_micros(500);

    let program = pipeline.to_program(&costs, Lowering::default())?;
    let graph = Graph::new(&program, Assumptions::default());
    let timeline = graph.simulate();
    assert!(pipeline.findings(&program).is_empty() && check(&timeline, None).is_safe());
    assert_eq!(timeline.step_time(), Nanos::from_millis(48));

    let mut svg = Vec::new();
    Picture::new("1F1B", vec![Panel::new("", &timeline)]).write_svg(&mut svg)?;
    assert!(String::from_utf8(svg)?.contains("step time 48 ms"));
    Ok(())
}
