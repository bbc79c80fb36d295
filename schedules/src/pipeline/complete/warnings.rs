//! Steps whose absence PyTorch mishandles.

use std::collections::BTreeMap;

use debubble_sim::{ActionKind, Warning};

use super::list;
use crate::pipeline::{PlacedPipeline, Step};

impl PlacedPipeline {
    /// What PyTorch would get wrong or refuse, though no worker hangs.
    pub fn warnings(&self) -> Vec<Warning> {
        // For each stage that has gradients: whether the latest of them have been reduced.
        let mut is_reduced = BTreeMap::new();
        let (mut sends, mut waits) = (0, 0);
        for (cell, step) in self.cells() {
            match step {
                Step::ReduceGrad(stage) => _ = is_reduced.insert((stage, cell.worker), true),
                Step::Send(_) => sends += 1,
                Step::WaitSend(_) => waits += 1,
                _ => {}
            }
            for action in step.actions().filter(|action| action.kind != ActionKind::Forward) {
                is_reduced.insert((action.stage, cell.worker), false);
            }
        }
        let mut warnings = Vec::new();
        let unreduced = is_reduced.iter().filter(|(_, is_reduced)| !**is_reduced);
        if let Some(missing) = list(unreduced.map(|((stage, _), _)| Step::ReduceGrad(*stage))) {
            let message = format!(
                "without REDUCE_GRAD after a stage's last backward, PyTorch leaves its gradients {} times too large \
                 and raises no error; add {missing}",
                self.pipeline.microbatches()
            );
            warnings.push(Warning::new("missing_reduce_grad", message));
        }
        if (1..sends).contains(&waits) {
            let message = format!(
                "only {waits} of the {sends} sends have a WAIT_SEND: PyTorch 2.16 wants one for each, and 2.11 none"
            );
            warnings.push(Warning::new("missing_wait_send", message));
        }
        warnings
    }
}
