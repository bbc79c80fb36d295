//! One worker's draft with its addresses filled in. They count floats from the start of its memory.

use std::collections::HashMap;
use std::ops::Range;

use debubble_sim::{Bytes, OpId, Program, WorkerId};

use super::allocator::allocate;
use super::census::Census;
use super::draft::{Draft, Load, Place};
use super::pass::Pass;
use super::result::{Piece, TrainedWorker};
use super::{TrainSetup, Untrainable};

pub(super) struct WorkerPlan {
    pub worker: WorkerId,
    /// The start of its memory, before the first step. This part lasts from step to step.
    pub resident: Vec<f32>,
    /// The size of all its memory.
    pub floats: usize,
    pub passes: Vec<Pass>,
    /// The passes of each op. Those of `None` run after the step.
    pub passes_of: HashMap<Option<OpId>, Range<usize>>,
    pub loads: HashMap<OpId, Load<usize>>,
    peak_activations: Bytes,
    /// Each stage, the parameters of it that the worker holds, and where.
    held: Vec<(u32, Range<usize>, usize)>,
}

impl WorkerPlan {
    pub(super) fn new(
        program: &Program,
        census: &Census,
        setup: &TrainSetup,
        worker: WorkerId,
    ) -> Result<Self, Untrainable> {
        let Draft { resident, stages, buffers, passes: drafts, loads } = Draft::new(program, census, setup, worker)?;
        let allocation = allocate(program, worker, &buffers);
        let floats = resident.len() + allocation.floats;
        if u32::try_from(floats).is_err() {
            return Err(Untrainable(format!("worker {worker} needs over 16 GiB for the network")));
        }
        let address =
            |place: Place| place.buffer.map_or(0, |buffer| resident.len() + allocation.offsets[buffer]) + place.offset;
        let mut passes_of: HashMap<Option<OpId>, Range<usize>> = HashMap::new();
        let mut passes = Vec::with_capacity(drafts.len());
        for (index, draft) in drafts.into_iter().enumerate() {
            passes_of.entry(draft.op).or_insert(index..index).end += 1;
            let operand = |index| draft.operands.get(index).map_or(0, |place: &Place| address(*place) as u32);
            passes.push(Pass {
                kernel: draft.kernel,
                floats: draft.floats as u32,
                operands: std::array::from_fn(operand),
            });
        }
        let placed =
            |Load { input, output, floats }| Load { input: input.map(address), output: output.map(address), floats };
        Ok(Self {
            worker,
            floats,
            passes,
            passes_of,
            loads: loads.into_iter().map(|(op, load)| (op, placed(load))).collect(),
            peak_activations: Bytes((allocation.activation_floats * size_of::<f32>()) as u64),
            held: stages.iter().map(|(number, stage)| (*number, stage.part().range(), stage.offset)).collect(),
            resident,
        })
    }

    /// Picks the parameters out of the worker's memory.
    pub(super) fn read(&self, memory: &[f32]) -> TrainedWorker {
        let piece = |(stage, range, offset): &(u32, Range<usize>, usize)| Piece {
            stage: *stage,
            first: range.start,
            bits: memory[*offset..][..range.len()].iter().map(|value| value.to_bits()).collect(),
        };
        TrainedWorker {
            worker: self.worker.0,
            peak_activation_bytes: self.peak_activations.0,
            pieces: self.held.iter().map(piece).collect(),
        }
    }
}
