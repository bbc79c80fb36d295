//! A new schedule, checked, timed and drawn: `cargo run --example new_schedule`.

use debubble_reports::{Panel, Picture};
use debubble_schedules::{Costs, Lowering, Pipeline, StageCosts, Work};
use debubble_sim::ActionKind::{Backward, Forward};
use debubble_sim::{Action, Assumptions, Graph, Nanos, check};

const WORKERS: u32 = 4;
const MICROBATCHES: u32 = 12;

/// 1F1B with twice the warm-up, so that each message has a whole action in which to arrive.
fn row(worker: u32) -> Vec<Work> {
    let work = |kind, microbatch| Work::from(Action::new(kind, worker, microbatch));
    let ahead = 2 * (WORKERS - 1 - worker);
    let warm_up = (0..ahead).map(|next| work(Forward, next));
    let steady = (ahead..MICROBATCHES).flat_map(|next| [work(Forward, next), work(Backward, next - ahead)]);
    let cool_down = (MICROBATCHES - ahead..MICROBATCHES).map(|next| work(Backward, next));
    warm_up.chain(steady).chain(cool_down).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pipeline = Pipeline::new((0..WORKERS).map(row).collect())?;
    let unit = Nanos::from_millis(1);
    let mut costs = Costs::new(vec![StageCosts::new(unit, unit, unit); WORKERS as usize]);
    costs.transfer = Nanos::from_micros(500);

    let program = pipeline.to_program(&costs, Lowering::default())?;
    let graph = Graph::new(&program, Assumptions::default());
    let timeline = graph.simulate();
    assert!(pipeline.findings(&program).is_empty(), "an action is missing or out of order");
    assert!(check(&timeline, None).is_safe(), "it hangs");
    println!("a step takes {}", timeline.step_time());

    let picture = Picture::new("1F1B with twice the warm-up", vec![Panel::new("", &timeline)]);
    Ok(picture.write_svg(&mut std::fs::File::create("new-schedule.svg")?)?)
}
