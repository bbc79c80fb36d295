//! Data parallelism from one process, whose host launches every operator on every device.
//!
//! ```text
//! host      0 1 2 0 1 2 0 1 2 ...                 one launch for each device and operator
//! device 0    F0    F1    B1 ...  reduce, broadcast each gradient
//! device 1      F0    F1    B1 ...
//! ```
//!
//! Each device is a worker. The time that the shared thread spends on the others is a host op.

use debubble_sim::internal::Payload;
use debubble_sim::{
    Action, ActionKind, Bytes, Collective, Memory, Nanos, Op, OpId, Program, ProgramBuilder, ProgramError,
    WorkerBuilder, WorkerId,
};

use super::error::{DataParallelError, check_size};
use crate::costs::Layer;

/// The device that holds the batch and sums the gradients.
const ROOT: WorkerId = WorkerId(0);

/// Who launches an operator on the devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Launcher {
    /// One thread, on each device in turn.
    Loop,
    /// A thread for each device, all joined after each operator. Handing over and joining are free.
    Pool,
}

/// One process that drives every device. Each layer is one operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SingleProcess {
    /// How many devices there are.
    pub workers: u32,
    /// The host's time to launch one operator, collective or message on one device.
    pub launch: Nanos,
    /// Who launches.
    pub launcher: Launcher,
    /// The whole batch, which is scattered from the first device.
    pub batch: Bytes,
}

impl SingleProcess {
    /// One thread that drives so many devices, with a batch of no size.
    pub fn new(workers: u32, launch: Nanos) -> Self {
        Self { workers, launch, launcher: Launcher::Loop, batch: Bytes(0) }
    }

    /// One training step of a model.
    pub fn to_program(&self, layers: &[Layer]) -> Result<Program, DataParallelError> {
        const OPS_PER_ENTRY: u64 = 6;
        let mut builder = ProgramBuilder::new(self.workers as usize)?;
        let layers_and_tensors: u64 = layers.iter().map(|layer| 1 + layer.gradients.len() as u64).sum();
        check_size(&[self.workers.into(), layers_and_tensors + 2, OPS_PER_ENTRY])?;
        let resident = layers.iter().fold(Memory::default(), |sum, layer| sum + layer.dense().memory());
        let (mut operators, mut issued) = (self.operators(layers), Vec::new());
        for _ in 0..self.workers {
            let mut device = Device { process: self, worker: builder.next_worker(), launched: 0, host_ops: [None; 2] };
            device.worker.hold(resident);
            if self.workers > 1 {
                let weights = layers.len().checked_sub(1).map(|last| Payload::weights(0..=last as u32));
                let broadcast = Op::collective(Collective::Broadcast, resident.weights.0).root(ROOT);
                device.launch([broadcast.data("parameters").carries(weights)])?;
                device.launch(self.scatter(device.worker.id()))?;
            }
            // The first device describes the operators, and the others repeat its ops.
            for op in &issued {
                device.wait_for_turn()?;
                device.worker.push_again(*op)?;
            }
            for operator in operators.drain(..) {
                device.wait_for_turn()?;
                issued.push(device.worker.push(operator)?);
            }
        }
        Ok(builder.finish()?)
    }

    fn scatter(&self, device: WorkerId) -> Vec<Op> {
        let share = self.batch.0.div_ceil(self.workers.into());
        let batch = |op: Op| op.data("batch").carries(Payload::Batch);
        match device {
            ROOT => (1..self.workers).map(|peer| batch(Op::send(WorkerId(peer), share))).collect(),
            _ => vec![batch(Op::recv(ROOT, share))],
        }
    }

    /// The forward, the backward, the sum of each gradient, and the update.
    fn operators(&self, layers: &[Layer]) -> Vec<Op> {
        let indexed = || layers.iter().enumerate();
        let mut ops: Vec<Op> = indexed().map(|(index, layer)| pass(layer, index, ActionKind::Forward)).collect();
        ops.extend(indexed().rev().map(|(index, layer)| pass(layer, index, ActionKind::Backward)));
        for (index, layer) in indexed().rev().filter(|_| self.workers > 1) {
            for (tensor, size) in layer.gradients.iter().enumerate().rev() {
                let payload = (tensor == 0).then(|| Payload::gradients(index as u32..=index as u32));
                let sum = |collective| {
                    let op = Op::collective(collective, size.0).root(ROOT).carries(payload);
                    op.data(format!("{} gradient {tensor}", layer.name))
                };
                ops.extend([Collective::Reduce, Collective::Broadcast].map(sum));
            }
        }
        let update: Nanos = layers.iter().map(|layer| layer.update).sum();
        if update > Nanos::ZERO {
            ops.push(Op::compute(update).name("update").action(Action::new(ActionKind::Update, 0, 0)));
        }
        ops
    }
}

/// A layer's forward or backward, as stage `index`.
fn pass(layer: &Layer, index: usize, kind: ActionKind) -> Op {
    let activations = Memory::activations(layer.activation);
    let op = match kind {
        ActionKind::Forward => Op::compute(layer.forward).allocates(activations),
        _ => Op::compute(layer.backward).frees(activations),
    };
    op.name(format!("{} {}", layer.name, kind.letter())).action(Action::new(kind, index as u32, 0))
}

struct Device<'a> {
    process: &'a SingleProcess,
    worker: WorkerBuilder<'a>,
    launched: u64,
    /// The latest wait for the other devices and the latest launch, each with its time.
    host_ops: [Option<(Nanos, OpId)>; 2],
}

impl Device<'_> {
    /// Waits for this device's turn, and issues the ops of one launch.
    fn launch(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<(), ProgramError> {
        self.wait_for_turn()?;
        ops.into_iter().try_for_each(|op| self.worker.push(op).map(drop))
    }

    fn wait_for_turn(&mut self) -> Result<(), ProgramError> {
        let SingleProcess { workers, launch, launcher, .. } = *self.process;
        let others = match (launcher, self.launched) {
            (Launcher::Pool, _) => 0,
            (Launcher::Loop, 0) => self.worker.id().0,
            (Launcher::Loop, _) => workers - 1,
        };
        self.launched += 1;
        let work = [("other devices", launch * others.into()), ("launch", launch)];
        for ((name, time), latest) in work.into_iter().zip(&mut self.host_ops) {
            match *latest {
                _ if time == Nanos::ZERO => {}
                Some((known, op)) if known == time => _ = self.worker.push_again(op)?,
                _ => *latest = Some((time, self.worker.push(Op::host(time).name(name))?)),
            }
        }
        Ok(())
    }
}
