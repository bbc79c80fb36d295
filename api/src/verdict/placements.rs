//! Other places for a pipeline's transfers.

use debubble_schedules::Transfers;
use debubble_sim::{Assumptions, Graph, Program, check};

use crate::schedule::LoadedPipeline;

/// Whether the compute order is complete, and runs when its transfers are ideal.
pub(crate) fn has_valid_order(loaded: &LoadedPipeline) -> bool {
    let ideal = loaded.pipeline.to_program(&loaded.costs, Transfers::Overlap);
    ideal.is_ok_and(|ideal| loaded.pipeline.findings(&ideal).is_empty() && Assumptions::default().completes(&ideal))
}

/// The first placement that is safe under `assumptions`, by its name on the command line.
pub(crate) fn safe(loaded: &LoadedPipeline, assumptions: Assumptions) -> Option<(&'static str, Program)> {
    Transfers::ALL.iter().find_map(|transfers| {
        let program = loaded.pipeline.to_program(&loaded.costs, loaded.lowering_with(*transfers)).ok()?;
        let is_safe = check(&Graph::new(&program, assumptions).simulate(), None).is_safe();
        is_safe.then_some((transfers.name(), program))
    })
}
