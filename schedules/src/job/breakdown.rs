//! Where the time of a step goes, and where its costs come from.

use debubble_model::hardware::Operator;
use debubble_model::job::JobError;
use debubble_model::layer::{Activity, Part, Step};
use debubble_sim::internal::{CostNote, LinkOp};
use debubble_sim::{Bytes, Collective, Nanos, Warning};
use serde::Serialize;

use super::PreparedJob;
use super::program::group_name;
use crate::Generator;
use crate::costs::{Group, Replicas};

/// The parts of a step, in nanoseconds, as a mean over the GPUs. They add up to the step time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TimeBreakdown {
    /// Matrix products.
    pub products_ns: u64,
    /// Fused attention.
    pub attention_ns: u64,
    /// Norms, activations, casts, copies and the loss.
    pub memory_bound_ns: u64,
    /// Forward kernels that run a second time.
    pub recomputation_ns: u64,
    /// The update, with clipping.
    pub optimizer_ns: u64,
    /// Waiting for the host to launch kernels.
    pub host_ns: u64,
    /// Waiting for tensor-parallel collectives, or slowed by them.
    pub tensor_parallel_ns: u64,
    /// The same for context parallelism.
    pub context_parallel_ns: u64,
    /// The same for expert parallelism.
    pub expert_parallel_ns: u64,
    /// The same for data parallelism.
    pub data_parallel_ns: u64,
    /// Waiting for other stages and their messages.
    pub pipeline_ns: u64,
}

impl TimeBreakdown {
    /// Each part with its name, the largest first.
    pub fn parts(&self) -> Vec<(&'static str, Nanos)> {
        let mut parts = [
            ("matrix products", self.products_ns),
            ("attention", self.attention_ns),
            ("memory-bound kernels", self.memory_bound_ns),
            ("recomputation", self.recomputation_ns),
            ("optimizer", self.optimizer_ns),
            ("waiting for the host", self.host_ns),
            ("tensor-parallel communication", self.tensor_parallel_ns),
            ("context-parallel communication", self.context_parallel_ns),
            ("expert-parallel communication", self.expert_parallel_ns),
            ("data-parallel communication", self.data_parallel_ns),
            ("pipeline bubble and transfers", self.pipeline_ns),
        ];
        parts.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        parts.into_iter().map(|(name, time)| (name, Nanos(time))).collect()
    }
}

impl PreparedJob<'_> {
    /// Why the job may not run as predicted.
    pub fn warnings(&self) -> Vec<Warning> {
        let job = &self.job;
        let is_megatrons = matches!(self.schedule.generator, Some(Generator::OneFOneB | Generator::Interleaved));
        let warnings = [
            (
                job.is_megatron() && !is_megatrons,
                "schedule",
                "Megatron runs only 1f1b and interleaved, so this is what it would take with your schedule added",
            ),
            (
                job.expert_parallel > 1 && job.routing_imbalance == 1.0,
                "even_routing",
                "every expert is taken to get the same tokens; learned routing is often 4 to 20% slower, which --routing-imbalance describes",
            ),
        ];
        warnings
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .map(|(_, kind, message)| Warning::new(kind, message))
            .collect()
    }

    /// Divides `step_time`. Data parallelism is blamed for what the step would gain without its collectives.
    pub fn breakdown(&self, step_time: Nanos) -> Result<TimeBreakdown, JobError> {
        let (ranks, timer) = (u64::from(self.job.pipeline_parallel), self.predictor.timer(&self.job));
        let mean = |activity| {
            let parts = self.stages.iter().flat_map(|stage| self.costs_of(stage));
            let time: Nanos = parts.map(|part| part.forward.of(activity) + part.backward.of(activity)).sum();
            (time * u64::from(self.job.microbatches) / ranks).0
        };
        let once = |which: usize| {
            let time: Nanos = self.stages.iter().map(|stage| self.once_a_step(stage, &timer)[which]).sum();
            (time * self.schedule.copies() / ranks).0
        };
        let alone = self.time(&self.costs().with_replicas(Replicas::new(Group::new(1, 1))))?;
        let waits_for_replicas = (self.step_time()? - alone).0;
        let busy = Activity::ALL.into_iter().map(mean).sum::<u64>() + once(0) + once(1);
        Ok(TimeBreakdown {
            products_ns: mean(Activity::Products),
            attention_ns: mean(Activity::Attention),
            memory_bound_ns: mean(Activity::MemoryBound),
            recomputation_ns: mean(Activity::Recomputation),
            optimizer_ns: once(0),
            host_ns: mean(Activity::Host),
            tensor_parallel_ns: mean(Activity::TensorParallel),
            context_parallel_ns: mean(Activity::ContextParallel),
            expert_parallel_ns: mean(Activity::ExpertParallel),
            data_parallel_ns: mean(Activity::DataParallel) + once(1) + waits_for_replicas,
            pipeline_ns: step_time.0.saturating_sub(busy + waits_for_replicas),
        })
    }

    /// Where the times of kernels and transfers come from, and any warnings.
    pub fn sources(&self) -> (Vec<CostNote>, Vec<Warning>) {
        let (job, predictor, timer) = (&self.job, self.predictor, self.predictor.timer(&self.job));
        let (mut operators, mut transfers) = (Vec::<Operator>::new(), Vec::new());
        for step in &Part::new(self.typical_kind(), &predictor.model, job, &timer).forward {
            step.walk(&mut |step| match step {
                Step::Kernel(kernel) => operators.push(kernel.operator),
                Step::Transfer(transfer, _) => {
                    let traffic = timer.traffic(transfer.operation, Bytes(transfer.bytes), transfer.ranks);
                    transfers.push((group_name(transfer.activity, transfer.operation), traffic));
                }
                _ => {}
            });
        }
        let gradients = Bytes(self.typical_layer().parameters.dense * job.gradient_precision.bytes());
        let reduction = LinkOp::Collective(Collective::ReduceScatter);
        transfers.push(("data parallel", timer.traffic(reduction, gradients, job.dense_replicas())));
        let ranks =
            debubble_model::job::Ranks { size: job.pipeline_parallel, stride: job.gpus / job.pipeline_parallel };
        transfers
            .extend((ranks.size > 1).then(|| ("pipeline", timer.traffic(LinkOp::Send, self.message_bytes(), ranks))));

        let (mut notes, mut warnings) = (vec![predictor.hardware.describe("kernels", &operators)], Vec::new());
        let mut named = Vec::new();
        for (name, traffic) in transfers {
            if traffic.gpus > 1 && !named.contains(&name) {
                let (note, warning) = predictor.cluster.describe(name, traffic);
                named.push(name);
                notes.push(note);
                warnings.extend(warning);
            }
        }
        (notes, warnings)
    }
}
