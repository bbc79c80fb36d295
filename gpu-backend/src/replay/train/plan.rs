//! One worker's plan with its addresses filled in. They count floats from the start of its memory.

use std::collections::HashMap;
use std::ops::Range;

use debubble_sim::{Bytes, OpId, Program, WorkerId};

use super::allocator::allocate;
use super::pass::Pass;
use super::setup::{TrainSetup, Untrainable};
use super::shape::TrainingShape;
use super::unplaced::{Location, TransferMemory, UnplacedPlan};
use crate::replay::error::ReplayError;
use crate::replay::readings::{ParameterSlice, TrainedWorker};

impl TrainSetup {
    /// Refuses a program that cannot be trained, with the reason. It needs no GPU.
    pub fn check_program(&self, program: &Program) -> Result<(), ReplayError> {
        let shape = TrainingShape::of(program)?;
        if !(0..shape.network.stages).any(|stage| self.trains(stage)) {
            return Err(Untrainable("no layer has both weights and gradients".into()).into());
        }
        Ok(program.workers().try_for_each(|worker| WorkerPlan::new(program, &shape, self, worker).map(drop))?)
    }
}

pub(super) struct WorkerPlan {
    pub worker: WorkerId,
    /// The start of its memory, before the first step. This part lasts from step to step.
    pub resident: Vec<f32>,
    /// The size of all its memory.
    pub floats: usize,
    pub passes: Vec<Pass>,
    /// The passes of each op. Those of `None` run after the step.
    pub passes_of: HashMap<Option<OpId>, Range<usize>>,
    pub transfers: HashMap<OpId, TransferMemory<usize>>,
    peak_activations: Bytes,
    /// Each stage, the parameters of it that the worker holds, and where.
    held: Vec<(u32, Range<usize>, usize)>,
}

impl WorkerPlan {
    pub(super) fn new(
        program: &Program,
        shape: &TrainingShape,
        setup: &TrainSetup,
        worker: WorkerId,
    ) -> Result<Self, Untrainable> {
        let UnplacedPlan { resident, stages, buffers, passes: unplaced, transfers } =
            UnplacedPlan::new(program, shape, setup, worker)?;
        let allocation = allocate(program, worker, &buffers);
        let floats = resident.len() + allocation.floats;
        if u32::try_from(floats).is_err() {
            return Err(Untrainable(format!("worker {worker} needs over 16 GiB for the network")));
        }
        let address = |location: Location| {
            location.buffer.map_or(0, |buffer| resident.len() + allocation.offsets[buffer]) + location.offset
        };
        let mut passes_of: HashMap<Option<OpId>, Range<usize>> = HashMap::new();
        let mut passes = Vec::with_capacity(unplaced.len());
        for (index, plan) in unplaced.into_iter().enumerate() {
            passes_of.entry(plan.op).or_insert(index..index).end += 1;
            let operand = |index| plan.operands.get(index).map_or(0, |location: &Location| address(*location) as u32);
            passes.push(Pass {
                kernel: plan.kernel,
                floats: plan.floats as u32,
                operands: std::array::from_fn(operand),
            });
        }
        let placed = |TransferMemory { input, output, floats }| TransferMemory {
            input: input.map(address),
            output: output.map(address),
            floats,
        };
        Ok(Self {
            worker,
            floats,
            passes,
            passes_of,
            transfers: transfers.into_iter().map(|(op, transfer)| (op, placed(transfer))).collect(),
            peak_activations: Bytes((allocation.activation_floats * size_of::<f32>()) as u64),
            held: stages.iter().map(|(number, stage)| (*number, stage.part().range(), stage.offset)).collect(),
            resident,
        })
    }

    /// Picks the parameters out of the worker's memory.
    pub(super) fn read(&self, memory: &[f32]) -> TrainedWorker {
        let slice = |(stage, range, offset): &(u32, Range<usize>, usize)| ParameterSlice {
            stage: *stage,
            first: range.start,
            bits: memory[*offset..][..range.len()].iter().map(|value| value.to_bits()).collect(),
        };
        TrainedWorker {
            worker: self.worker.0,
            peak_activation_bytes: self.peak_activations.0,
            slices: self.held.iter().map(slice).collect(),
        }
    }
}
