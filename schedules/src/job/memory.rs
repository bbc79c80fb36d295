//! The most that each pipeline rank holds. It follows from the order of the rank's actions, whatever their times.

use debubble_model::layer::{PartCosts, State};
use debubble_sim::{ActionKind, Bytes, Memory};

use super::{Predictor, PreparedJob, Stage};

/// CUDA's context, its libraries' workspaces and NCCL's buffers. This and the next are assumed.
const OUTSIDE_THE_ALLOCATOR: Bytes = Bytes(3 << 30);
/// What the allocator loses to fragments, as a share of what is in use.
const FRAGMENTATION: f64 = 0.04;

/// What a GPU holds when it holds the most, without the allocator's slack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuMemory {
    /// What lives from one action to the next.
    pub held: Memory,
    /// What only the running layer or update needs: recomputed tensors, gradients of activations, gathered weights.
    pub working: Bytes,
}

impl GpuMemory {
    /// All of it.
    pub fn total(&self) -> Bytes {
        self.held.total() + self.working
    }
}

/// A stage's activations for one microbatch, and the fullest moment of its backward.
#[derive(Clone, Copy, Default)]
pub(super) struct StageMemory {
    pub kept: Bytes,
    pub kept_for_weight: Bytes,
    /// At that moment: the activations already freed, the gradients not yet made, and the working memory.
    pub freed: Bytes,
    pub missing_gradients: Bytes,
    pub working: Bytes,
}

impl StageMemory {
    /// How far the backward rises above what was held before it.
    #[inline]
    pub(super) fn rise(&self) -> i128 {
        i128::from(self.working.0) - i128::from(self.freed.0) - i128::from(self.missing_gradients.0)
    }
}

impl Predictor {
    /// The highest peak that fits the GPU, leaving room for CUDA, NCCL and the allocator.
    pub fn usable_memory(&self) -> Bytes {
        let left = self.hardware.gpu.memory - OUTSIDE_THE_ALLOCATOR;
        Bytes((left.0 as f64 / (1.0 + FRAGMENTATION)) as u64)
    }
}

impl PreparedJob<'_> {
    /// The peak of each pipeline rank.
    pub fn memory(&self) -> Vec<GpuMemory> {
        (0..self.schedule.stages_by_rank.len()).map(|rank| self.rank_memory(rank)).collect()
    }

    /// The peak of the fullest GPU.
    pub fn peak_memory(&self) -> Bytes {
        self.memory().iter().map(GpuMemory::total).max().unwrap_or_default()
    }

    /// The highest peak that fits the GPU, leaving room for CUDA, NCCL and the allocator.
    pub fn usable_memory(&self) -> Bytes {
        self.predictor.usable_memory()
    }

    /// What one stage sends to the next.
    pub(super) fn message_bytes(&self) -> Bytes {
        Bytes(2 * self.job.own_tokens() * u64::from(self.predictor.model.hidden))
    }

    pub(super) fn rank_memory(&self, rank: usize) -> GpuMemory {
        let (row, own) = (&self.schedule.sample.rows()[rank], &self.schedule.stages_by_rank[rank]);
        let mut stages = vec![StageMemory::default(); own.last().map_or(0, |last| *last as usize + 1)];
        own.iter().for_each(|stage| stages[*stage as usize] = self.stage_memory(&self.stages[*stage as usize]));
        let parameters =
            own.iter().fold(Default::default(), |sum, stage| self.stages[*stage as usize].parameters + sum);
        let mut resident = State(&self.job).resident(parameters);
        resident.receive_buffers = self.message_bytes() * if self.job.pipeline_parallel > 1 { 2 } else { 0 };

        let (mut activations, mut fullest) = (Bytes(0), (i128::MIN, Bytes(0), StageMemory::default()));
        for action in row.iter().flat_map(|work| work.actions()) {
            let stage = stages[action.stage as usize];
            let height = i128::from(activations.0) + stage.rise();
            if matches!(action.kind, ActionKind::Backward | ActionKind::BackwardInput) && height > fullest.0 {
                fullest = (height, activations, stage);
            }
            activations = match action.kind {
                ActionKind::Forward => activations + stage.kept,
                ActionKind::BackwardInput => activations + stage.kept_for_weight - stage.kept,
                ActionKind::BackwardWeight => activations - stage.kept_for_weight,
                _ => activations - stage.kept,
            };
        }
        let (_, activations, stage) = fullest;
        let held = Memory {
            activations: activations - stage.freed,
            gradients: resident.gradients - stage.missing_gradients,
            ..resident
        };
        let in_backward = GpuMemory { held, working: stage.working };
        let in_update = GpuMemory { held: resident, working: State(&self.job).held_by_update(parameters) };
        std::cmp::max_by_key(in_update, in_backward, GpuMemory::total)
    }

    /// Walks the backward, looking at each part while it computes and when it has made its gradients.
    pub(super) fn stage_memory(&self, stage: &Stage) -> StageMemory {
        let job = &self.job;
        let sum = |of: fn(&PartCosts) -> Bytes| self.costs_of(stage).map(of).sum();
        let mut now = StageMemory {
            kept: sum(|part| part.memory.kept),
            kept_for_weight: sum(|part| part.memory.kept_for_weight),
            ..Default::default()
        };
        // PyTorch frees the gradients after each step, so a step's first backward makes them again.
        let makes_gradients = !job.is_megatron() && job.microbatches == 1 && job.pipeline_parallel == 1;
        let gradients = |parameters| if makes_gradients { State(job).resident(parameters).gradients } else { Bytes(0) };
        now.missing_gradients = gradients(stage.parameters);
        // Sharded weights are gathered one layer ahead. A whole gradient is held until it has been reduced.
        let whole = |part: Option<&PartCosts>, bytes: u64| {
            let is_sharded = job.gathers_for_each_microbatch() || !job.is_megatron() && job.pipeline_parallel == 1;
            Bytes(part.filter(|_| is_sharded).map_or(0, |part| bytes * part.parameters.total()))
        };
        let (reduced, autograd) = (job.gradient_precision.bytes(), if job.is_megatron() { 0 } else { 2 });

        let (mut fullest, mut previous) = (None::<StageMemory>, None);
        let mut parts = self.costs_of(stage).rev().peekable();
        while let Some(part) = parts.next() {
            let gathered = whole(Some(part), 2) + whole(parts.peek().copied(), 2);
            let computing = StageMemory { working: part.memory.working + gathered + whole(previous, reduced), ..now };
            now.freed += part.memory.kept;
            now.missing_gradients = now.missing_gradients - gradients(part.parameters);
            let reducing = StageMemory { working: gathered + whole(Some(part), autograd + reduced), ..now };
            fullest = fullest.into_iter().chain([computing, reducing]).max_by_key(StageMemory::rise);
            previous = Some(part);
        }
        fullest.unwrap_or(now)
    }
}
