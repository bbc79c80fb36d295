//! Lower bounds on the step time of a job whose pipeline is not chosen yet, for a search to prune by.

use debubble_model::job::{Job, Recompute};
use debubble_model::layer::{Activity, ParameterCounts, Part, PartKind, State};
use debubble_sim::{Bytes, Nanos};

use super::Predictor;
use crate::Generator;

/// How much of a job is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloorScope {
    /// Not how its experts are split. Their products count at the GPU's peak, and their exchanges not at all.
    WithoutExperts,
    /// All that shapes its layers.
    Whole,
}

/// What a job's parts at least take and keep, under any pipeline and any sharding. Each of those only adds to it, and
/// so does recomputation to the time.
#[derive(Clone, Copy, Debug)]
pub struct Floor {
    /// The mean over the GPUs of all their forwards and backwards.
    busy: Nanos,
    /// How many layers are of the commonest kind. The rest is of one such layer and one microbatch.
    layers: u64,
    time: Nanos,
    kept: Bytes,
    parameters: ParameterCounts,
}

impl Floor {
    /// No step is shorter than the mean of its GPUs' work.
    pub fn step_time(&self) -> Nanos {
        self.busy
    }
}

impl Predictor {
    /// `job` has any pipeline that is valid.
    pub fn floor(&self, job: &Job, scope: FloorScope, may_split_backward: bool) -> Floor {
        // With endless microbatches on one rank, expert overlap hides all that it ever can.
        let mut best = job.clone();
        (best.pipeline_parallel, best.microbatches) = (1, u32::MAX);
        let timer = self.timer(job);
        let has_experts = scope == FloorScope::Whole;
        let part = |kind| Part::without_sharding(kind, &self.model, &best, &timer, has_experts);
        let time = |part: &Part, omitted: Nanos| {
            let (forward, backward) = (timer.pass(&part.forward), timer.pass(&part.backward));
            let split = may_split_backward.then(|| timer.split_backward(&part.backward));
            let whole = forward.total + backward.total;
            let least =
                split.as_ref().map_or(whole, |(input, weight)| whole.min(forward.total + input.total + *weight));
            // More kernels may only fill the time in which the GPU waited for the host.
            let waits = forward.of(Activity::Host) + backward.of(Activity::Host);
            least + (omitted - waits - split.map_or(Nanos::ZERO, |(input, _)| input.of(Activity::Host)))
        };
        let recomputes = job.recompute == Recompute::Full;
        let is_recomputed = recomputes && job.recompute_layers.is_none() && job.recompute_every == 1;
        let experts = if has_experts { Nanos::ZERO } else { self.least_expert_time(job) };

        let (mut total, mut commonest) = (time(&part(PartKind::Head), Nanos::ZERO), None);
        for (kind, count) in self.model.kinds() {
            let layer = part(PartKind::Layer { kind, is_recomputed });
            let time = time(&layer, if kind.has_experts { experts } else { Nanos::ZERO });
            total += time * u64::from(count);
            // Where only some layers are recomputed, nothing is claimed of what they keep.
            let kept = if recomputes == is_recomputed { layer.memory.kept } else { Bytes(0) };
            commonest.get_or_insert((u64::from(count), time, kept, layer.parameters));
        }
        let (layers, time, kept, parameters) = commonest.unwrap_or_default();
        let busy = u128::from(total.0) * u128::from(job.microbatches) / u128::from(job.pipeline_parallel);
        Floor { busy: Nanos(busy.try_into().unwrap_or(u64::MAX)), layers, time, kept, parameters }
    }

    /// The routed experts' products of one layer, forward and backward, at the GPU's peak.
    fn least_expert_time(&self, job: &Job) -> Nanos {
        let Some(experts) = self.model.experts else { return Nanos::ZERO };
        let matrices = f64::from(self.model.mlp.inputs() + 1) * f64::from(self.model.hidden) * f64::from(experts.width);
        let flops = 6.0 * matrices * f64::from(experts.top_k) * job.own_tokens() as f64;
        let gpu = &self.hardware.gpu;
        let is_fp8 = job.precision == debubble_model::job::ComputePrecision::Fp8;
        Nanos((1e9 * flops / gpu.fp8_peak.filter(|_| is_fp8).unwrap_or(gpu.bf16_peak)) as u64)
    }

    /// No step of this pipeline is shorter, with any chunks and any split of the layers. `None` if none fits `limit`.
    ///
    /// A rank has room for only so many layers, since each brings its state and its microbatches in flight. So the
    /// rank with the most layers has at least a certain number, and must run every microbatch through them.
    pub fn pipeline_bound(&self, job: &Job, schedule: Option<Generator>, floor: &Floor, limit: Bytes) -> Option<Nanos> {
        use Generator::{DualPipe, GPipe, Interleaved, InterleavedZeroBubble, LoopedBfs, OneFOneB};
        let (ranks, microbatches) = (u64::from(job.pipeline_parallel), u64::from(job.microbatches));
        let ParameterCounts { dense, experts } = floor.parameters;
        let mut state =
            State(job).resident(ParameterCounts { dense: dense * floor.layers, experts: experts * floor.layers });
        if !job.is_megatron() {
            // PyTorch may make the gradients only as the activations are freed.
            state.gradients = Bytes(0);
        }
        // Shards are rounded up, by less than this.
        let state = state.total() / floor.layers.max(1) - Bytes(64);
        let room = |rank: u64| {
            let in_flight = match schedule {
                Some(GPipe | LoopedBfs) => microbatches,
                Some(OneFOneB | Interleaved | InterleavedZeroBubble) => microbatches.min(ranks - rank),
                _ => 1,
            };
            limit.0 / (state + floor.kept * in_flight).0.max(1)
        };
        let rooms: Vec<u64> = (0..ranks).map(room).collect();
        let holds_all = |most: &u64| rooms.iter().map(|room| room.min(most)).sum::<u64>() >= floor.layers;
        let fullest = (floor.layers.div_ceil(ranks)..=floor.layers).find(holds_all)?;
        // Where a stage may live on two ranks, each runs only some of its microbatches.
        let runs_all = schedule.is_some_and(|schedule| schedule != DualPipe);
        Some(floor.busy.max(if runs_all { floor.time * fullest * microbatches } else { Nanos::ZERO }))
    }
}
