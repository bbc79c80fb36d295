//! Where a pipeline's figures may differ from those of its framework.

use debubble_schedules::Transfers;
use debubble_sim::{ActionKind, Assumptions, Bytes, Queues, Warning};

use super::loaded::LoadedPipeline;
use crate::costs::Pricing;

const UNKNOWN_INPUT: &str =
    "--recompute keeps each layer's input, which counts as nothing here; give its size with --message";
const RECOMPUTED_IN_W: &str = "PyTorch runs a checkpointed forward again in W, once for each group of a layer's \
                               parameters (9 times for a Llama layer); this counts once, so the real step may be longer";
const ONE_QUEUE: &str = "with tensor parallelism, Megatron needs CUDA_DEVICE_MAX_CONNECTIONS=1 before Blackwell; that can \
                         change the step time and which schedule is fastest, and --one-queue simulates it";

pub(super) fn caveats(
    loaded: &LoadedPipeline,
    recomputes: bool,
    knows_activations: bool,
    assumptions: Assumptions,
    pricing: &Pricing,
) -> impl Iterator<Item = Warning> + use<> {
    let (pipeline, transfers) = (&loaded.pipeline, loaded.lowering.transfers);
    let splits_backward = || {
        let mut actions = pipeline.rows().iter().flatten().flat_map(|work| work.actions());
        actions.any(|action| action.kind == ActionKind::BackwardWeight && action.stage > 0)
    };
    let overlaps_sends = pipeline.rows().len() > 1 && !matches!(transfers, Transfers::Blocking | Transfers::Batched);
    let needs_one_queue = pricing.model.cluster().tensor_parallel > 1
        && assumptions.queues == Queues::Independent
        && !(transfers.suits_pytorch() || loaded.lowering.shard)
        && (overlaps_sends || loaded.costs.replicas() > 1);
    let caveats = [
        (recomputes && knows_activations && loaded.costs.message == Bytes(0), "unknown_message_size", UNKNOWN_INPUT),
        (recomputes && transfers.suits_pytorch() && splits_backward(), "recomputed_in_w", RECOMPUTED_IN_W),
        (needs_one_queue, "megatron_needs_one_queue", ONE_QUEUE),
    ];
    caveats.into_iter().filter(|(applies, ..)| *applies).map(|(_, kind, message)| Warning::new(kind, message))
}
