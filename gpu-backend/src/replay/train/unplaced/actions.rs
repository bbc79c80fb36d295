//! The passes of F, I, W and U. B is I and then W.

use debubble_sim::internal::Payload;
use debubble_sim::{Action, ActionKind, OpRef};

use super::super::allocator::Pool;
use super::super::network::{self, PARAMETERS, ROWS, TENSOR};
use super::super::pass::Kernel;
use super::super::setup::Untrainable;
use super::{Kept, Location, Planner};

impl Planner<'_> {
    pub(super) fn compute(&mut self, op: OpRef<'_>) -> Result<(), Untrainable> {
        for action in op.actions() {
            if *self.compute_stream.get_or_insert(op.stream()) != op.stream() {
                return Err(Untrainable::at(op, "is on another stream than the worker's earlier actions"));
            }
            self.stage(op, action.stage)?.has_run = true;
            match action.kind {
                ActionKind::Forward => self.forward(op, action)?,
                ActionKind::BackwardInput => self.input_gradient(op, action)?,
                ActionKind::BackwardWeight => self.weight_gradient(op, action)?,
                ActionKind::Backward => {
                    self.input_gradient(op, action)?;
                    self.weight_gradient(op, action)?;
                }
                _ => self.update(action.stage),
            }
        }
        Ok(())
    }

    pub(super) fn update_the_rest(&mut self) {
        let stages: Vec<u32> = self.plan.stages.keys().copied().collect();
        stages.into_iter().for_each(|stage| self.update(stage));
    }

    fn forward(&mut self, op: OpRef<'_>, Action { stage, microbatch, .. }: Action) -> Result<(), Untrainable> {
        let first_row = self.shape.network.first_row(self.replica, microbatch);
        let input = match (stage.checked_sub(1), self.tensors.get(&Payload::Batch)) {
            (Some(stage), _) => self.tensor(op, Payload::Activation { stage, microbatch })?,
            (None, Some(share)) => share.skip(microbatch as usize * TENSOR),
            (None, None) => self.constant(network::inputs(first_row, ROWS)),
        };
        let (x, y) = (self.buffer(Pool::Activations, TENSOR), self.buffer(Pool::Transient, TENSOR));
        self.run(Kernel::Copy, TENSOR, &[input, x]);
        let [z, s] =
            self.hidden(op, stage, x, if self.setup.recompute { Pool::Transient } else { Pool::Activations })?;
        self.run(Kernel::Output, TENSOR, &[x, z, s, y]);
        self.tensors.insert(Payload::Activation { stage, microbatch }, y);
        self.kept
            .insert((stage, microbatch), Kept::ForBackward { x, hidden: (!self.setup.recompute).then_some([z, s]) });

        // The loss stands where one more stage would.
        if stage + 1 == self.shape.network.stages {
            let (target, dy) = (self.constant(network::targets(first_row, ROWS)), self.buffer(Pool::Transient, TENSOR));
            self.run(Kernel::Loss, TENSOR, &[y, target, dy]);
            self.tensors.insert(Payload::InputGradient { stage: stage + 1, microbatch }, dy);
        }
        Ok(())
    }

    fn hidden(&mut self, op: OpRef<'_>, stage: u32, x: Location, pool: Pool) -> Result<[Location; 2], Untrainable> {
        let (parameters, z, s) = (self.parameters(op, stage)?, self.buffer(pool, TENSOR), self.buffer(pool, TENSOR));
        self.run(Kernel::Hidden, TENSOR, &[parameters, x, z, s]);
        Ok([z, s])
    }

    fn input_gradient(&mut self, op: OpRef<'_>, action: Action) -> Result<(), Untrainable> {
        let Action { kind, stage, microbatch } = action;
        let Some(&Kept::ForBackward { x, hidden }) = self.kept.get(&(stage, microbatch)) else {
            return Err(Untrainable::at(op, "has no forward of its own before it"));
        };
        let dy = self.tensor(op, Payload::InputGradient { stage: stage + 1, microbatch })?;
        let [z, s] = hidden.map_or_else(|| self.hidden(op, stage, x, Pool::Activations), Ok)?;
        // What is recomputed lasts for one op only, so what W needs cannot take its place.
        let outlives_z = hidden.is_none() && kind == ActionKind::BackwardInput;
        let dz = if outlives_z { self.buffer(Pool::Activations, TENSOR) } else { z };
        self.run(Kernel::HiddenGradient, TENSOR, &[dy, z, s, dz]);
        self.kept.insert((stage, microbatch), Kept::ForWeight { x, dz });
        if stage > 0 {
            let (parameters, dx) = (self.parameters(op, stage)?, self.buffer(Pool::Transient, TENSOR));
            self.run(Kernel::InputGradient, TENSOR, &[parameters, dy, dz, dx]);
            self.tensors.insert(Payload::InputGradient { stage, microbatch }, dx);
        }
        Ok(())
    }

    fn weight_gradient(&mut self, op: OpRef<'_>, Action { stage, microbatch, .. }: Action) -> Result<(), Untrainable> {
        let Some(Kept::ForWeight { x, dz }) = self.kept.remove(&(stage, microbatch)) else {
            return Err(Untrainable::at(op, "has no I of its own before it"));
        };
        let held = self.stage(op, stage)?;
        let gradients = match (held.shard, held.unscattered, held.offset) {
            (None, _, offset) => self.state(offset)[1],
            (_, Some(whole), _) => whole,
            (Some(shard), None, _) => {
                let whole = self.buffer(Pool::Transient, shard.whole_floats());
                self.run(Kernel::Copy, shard.whole_floats(), &[self.zeros(), whole]);
                *self.stage(op, stage)?.unscattered.insert(whole)
            }
        };
        self.run(Kernel::WeightGradient, PARAMETERS, &[x, dz, gradients]);
        Ok(())
    }

    /// A stage is updated once in a step, however many ops ask.
    fn update(&mut self, number: u32) {
        let stage = self.plan.stages.get_mut(&number).expect("a stage that the worker holds");
        if std::mem::replace(&mut stage.is_updated, true) || !self.setup.trains(number) {
            return;
        }
        let (floats, scattered, offset) = (stage.part().floats(), std::mem::take(&mut stage.scattered), stage.offset);
        let state = self.state(offset);
        scattered.into_iter().for_each(|part| self.run(Kernel::Add, floats, &[part, state[1]]));
        self.run(Kernel::Update, floats, &state);
    }

    /// The whole parameters of a stage.
    fn parameters(&mut self, op: OpRef<'_>, number: u32) -> Result<Location, Untrainable> {
        let stage = self.stage(op, number)?;
        let whole = if stage.shard.is_some() { stage.gathered } else { Some(Location::resident(stage.offset)) };
        whole.ok_or_else(|| Untrainable::at(op, format_args!("needs the weights of stage {number} gathered before it")))
    }
}
