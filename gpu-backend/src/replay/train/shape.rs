//! The size of the job, and which share of the batch each worker trains on.
//!
//! Workers that run the same forward are replicas, numbered in the order of the workers.

use std::collections::HashMap;

use debubble_sim::{Action, ActionKind, Program, WorkerId};

use super::network::Network;
use super::setup::Untrainable;

pub(super) struct TrainingShape {
    pub network: Network,
    /// By worker. `None` for one that runs no forward.
    replicas: Vec<Option<u32>>,
}

impl TrainingShape {
    pub(super) fn of(program: &Program) -> Result<Self, Untrainable> {
        let mut runs: HashMap<Action, u32> = HashMap::new();
        let mut replicas = vec![None; program.worker_count()];
        let mut has_backward = false;
        for op in program.ops().filter(|op| !program.is_later_part(op.id())) {
            for action in op.actions() {
                has_backward |= matches!(action.kind, ActionKind::Backward | ActionKind::BackwardWeight);
                if action.kind == ActionKind::Forward {
                    let earlier = runs.entry(action).or_default();
                    if *replicas[op.worker().index()].get_or_insert(*earlier) != *earlier {
                        return Err(Untrainable::at(op, "runs more or less often than the worker's other forwards"));
                    }
                    *earlier += 1;
                }
            }
        }
        let count = |of: fn(&Action) -> u32| runs.keys().map(of).max().map(|last| last.saturating_add(1));
        let (Some(stages), Some(microbatches)) = (count(|action| action.stage), count(|action| action.microbatch))
        else {
            return Err(Untrainable("no compute op has a forward among its `actions`".into()));
        };
        if !has_backward {
            return Err(Untrainable("it has no B or W, and so no gradients".into()));
        }
        let network = Network { stages, microbatches, replicas: runs.values().copied().max().unwrap_or(1) };
        let forwards =
            |stage| (0..microbatches).map(move |microbatch| Action::new(ActionKind::Forward, stage, microbatch));
        match (0..stages).flat_map(forwards).find(|forward| runs.get(forward) != Some(&network.replicas)) {
            Some(forward) if network.replicas == 1 => Err(Untrainable(format!("no worker runs {forward}"))),
            Some(forward) => Err(Untrainable(format!("not all of its {} replicas run {forward}", network.replicas))),
            None => Ok(Self { network, replicas }),
        }
    }

    pub(super) fn replica(&self, worker: WorkerId) -> u32 {
        self.replicas[worker.index()].unwrap_or(0)
    }
}
