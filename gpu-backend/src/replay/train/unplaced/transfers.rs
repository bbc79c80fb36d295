//! The memory that each send, receive and collective reads and fills.

use debubble_sim::Collective::{AllGather, AllReduce, Broadcast, Reduce, ReduceScatter};
use debubble_sim::internal::Payload;
use debubble_sim::{OpKind, OpRef};

use super::super::allocator::Pool;
use super::super::network::{self, PARAMETERS, ROWS, TENSOR};
use super::super::setup::Untrainable;
use super::{Location, Planner, TransferMemory};

impl TransferMemory<Location> {
    fn sent(input: Location, floats: usize) -> Self {
        Self { input: Some(input), output: None, floats }
    }

    fn between(input: Location, output: Location, floats: usize) -> Self {
        Self { input: Some(input), output: Some(output), floats }
    }
}

impl Planner<'_> {
    pub(super) fn transfer(&mut self, op: OpRef<'_>) -> Result<(), Untrainable> {
        let Some(payload) = op.carries() else { return Ok(()) };
        let network = self.shape.network;
        let transfer = match (op.kind(), payload) {
            (OpKind::Send(_), Payload::Activation { .. } | Payload::InputGradient { .. }) => {
                TransferMemory::sent(self.tensor(op, payload)?, TENSOR)
            }
            (OpKind::Recv(_), Payload::Activation { .. } | Payload::InputGradient { .. }) => {
                self.receive(payload, TENSOR)
            }
            (OpKind::Send(peer), Payload::Batch) => {
                let (first_row, count) =
                    (network.first_row(self.shape.replica(peer), 0), network.microbatches as usize);
                TransferMemory::sent(self.constant(network::inputs(first_row, count * ROWS)), count * TENSOR)
            }
            (OpKind::Recv(_), Payload::Batch) => self.receive(payload, network.microbatches as usize * TENSOR),
            (OpKind::Collective(AllGather), Payload::Weights { first_stage, last_stage })
                if first_stage == last_stage =>
            {
                self.gather(op, first_stage)?
            }
            (OpKind::Collective(ReduceScatter), Payload::Gradients { first_stage, last_stage })
                if first_stage == last_stage =>
            {
                self.scatter(op, first_stage)?
            }
            (OpKind::Collective(Broadcast), Payload::Weights { first_stage, last_stage }) => {
                self.broadcast_weights(op, first_stage, last_stage)?
            }
            (OpKind::Collective(AllReduce | Reduce | Broadcast), Payload::Gradients { first_stage, last_stage }) => {
                self.gradients_in_place(op, first_stage, last_stage)?
            }
            (kind, _) => {
                return Err(Untrainable::at(op, format_args!("carries {payload}, which no `{}` can", kind.name())));
            }
        };
        [transfer.input, transfer.output].into_iter().flatten().for_each(|location| self.touch(location));
        self.plan.transfers.push((op.id(), transfer));
        Ok(())
    }

    fn receive(&mut self, payload: Payload, floats: usize) -> TransferMemory<Location> {
        let buffer = self.buffer(Pool::Transient, floats);
        self.tensors.insert(payload, buffer);
        TransferMemory { input: None, output: Some(buffer), floats }
    }

    fn gather(&mut self, op: OpRef<'_>, number: u32) -> Result<TransferMemory<Location>, Untrainable> {
        let floats = self.stage(op, number)?.part().whole_floats();
        let whole = self.buffer(Pool::Transient, floats);
        let stage = self.stage(op, number)?;
        stage.gathered = Some(whole);
        Ok(TransferMemory::between(Location::resident(stage.offset), whole, floats))
    }

    fn scatter(&mut self, op: OpRef<'_>, number: u32) -> Result<TransferMemory<Location>, Untrainable> {
        let shard = self.stage(op, number)?.part();
        let (part, zeros) = (self.buffer(Pool::Transient, shard.floats()), self.zeros());
        let stage = self.stage(op, number)?;
        stage.scattered.push(part);
        Ok(TransferMemory::between(stage.unscattered.take().unwrap_or(zeros), part, shard.whole_floats()))
    }

    fn broadcast_weights(
        &mut self,
        op: OpRef<'_>,
        first: u32,
        last: u32,
    ) -> Result<TransferMemory<Location>, Untrainable> {
        let (offset, floats) = self.whole_stages(op, first, last)?;
        // A worker that is sent its weights before it uses them starts without any, so that it depends on the transfer.
        for stage in self.plan.stages.range(first..=last).map(|(_, stage)| stage) {
            if !stage.has_run && op.root() != Some(op.worker()) {
                self.plan.resident[stage.offset..][..PARAMETERS].fill(0.0);
            }
        }
        Ok(TransferMemory::between(Location::resident(offset), Location::resident(offset), floats))
    }

    fn gradients_in_place(
        &mut self,
        op: OpRef<'_>,
        first: u32,
        last: u32,
    ) -> Result<TransferMemory<Location>, Untrainable> {
        let stage = self.stage(op, first)?;
        if let (&[part], true) = (&stage.scattered[..], first == last) {
            return Ok(TransferMemory::between(part, part, stage.part().floats()));
        }
        let (offset, floats) = self.whole_stages(op, first, last)?;
        let gradients = self.state(offset)[1];
        Ok(TransferMemory::between(gradients, gradients, floats))
    }

    /// The offset and the size of a run of stages, which lie side by side.
    fn whole_stages(&mut self, op: OpRef<'_>, first: u32, last: u32) -> Result<(usize, usize), Untrainable> {
        if first > last {
            return Err(Untrainable::at(op, "has its `first_stage` after its `last_stage`"));
        }
        for number in first..=last {
            if self.stage(op, number)?.shard.is_some() {
                return Err(Untrainable::at(op, format_args!("needs all of stage {number}, which is sharded")));
            }
        }
        Ok((self.stage(op, first)?.offset, ((last - first) as usize + 1) * PARAMETERS))
    }
}
