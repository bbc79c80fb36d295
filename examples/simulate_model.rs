//! Simulates a preset model through `debubble-api`.

use debubble_api::{Command, SimulateSpec};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut spec = SimulateSpec::new("1f1b");
    spec.schedule.shape.microbatches = Some(16);
    spec.schedule.costs.model = Some("llama3-8b".into());
    let report = spec.run(&())?;
    let step = report.step.ok_or("it hangs")?;
    println!("a step takes {}, of which {:.0}% is idle", step.step_time, 100.0 * step.bubble);
    println!("worker 0 needs {}", step.workers[0].peak_memory);
    Ok(())
}
