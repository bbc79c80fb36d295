//! A mixture of experts: routing, the exchange of tokens, and the experts' grouped products.
//!
//! Every expert of a GPU gets the same number of tokens. With uneven routing, all wait for the fullest GPU, so each
//! is given that GPU's load.

use debubble_sim::internal::LinkOp;
use debubble_sim::{Collective, Nanos};

use super::builder::{Builder, Module};
use super::step::run;
use super::{Activity, Kernel, Step, Transfer};
use crate::architecture::Experts;
use crate::hardware::{Access, Precision};
use crate::job::{Dispatcher, Job, Ranks, RecomputeModule};

pub(super) const ALL_TO_ALL: LinkOp = LinkOp::Collective(Collective::AllToAll);

/// Scores, top-k, normalisation and the maps from tokens to experts take about so many small kernels in each pass.
const ROUTING_KERNELS: f64 = 10.0;

/// Summing each token's gathered rows was measured at about a third of a plain gather's speed.
const SUM_OF_ROWS_SLOWDOWN: f64 = 3.0;

/// Further calls of the host in each pass: to pad each expert's tokens for FP8, and to run an overlapped layer as
/// several pieces with events between them.
const FP8_PADDING_LAUNCHES: f64 = 6.0;
const OVERLAP_LAUNCHES: f64 = 10.0;

impl Job {
    /// Under expert overlap, the share of forwards and backwards that run in pairs. The warm-up and cool-down do not.
    pub fn paired_share(&self) -> f64 {
        let [p, v, m] = [self.pipeline_parallel, self.chunks, self.microbatches].map(f64::from);
        let unpaired = if self.pipeline_parallel == 1 { 1.0 / m } else { (p + (v - 1.0) * p) / (m * v) };
        if self.ep_overlap { (1.0 - unpaired).max(0.0) } else { 0.0 }
    }
}

impl Builder<'_> {
    pub(super) fn expert_block(&mut self, experts: Experts) {
        let (job, hidden) = (self.job, self.hidden());
        let local_experts = u64::from(experts.count / job.expert_parallel);
        let routed = self.loaded(job.own_tokens() * u64::from(experts.top_k));
        let tokens = (routed * u64::from(job.expert_tensor_parallel)).div_ceil(local_experts);
        let (rows, width) = (tokens * local_experts, u64::from(experts.width / job.expert_tensor_parallel));
        let (exchange, expert_gather) = self.exchanges(experts, routed);
        // Tokens that arrive by rank must be sorted by expert.
        let sorts = job.dispatcher == Dispatcher::AllToAll && local_experts > 1 && job.expert_replicas().stride > 1;
        let permuted = if job.dispatcher == Dispatcher::AllToAll { routed } else { rows };
        let [spread, summed, sorted] = [2 * permuted, permuted + job.own_tokens(), 2 * rows]
            .map(|rows| Kernel::memory("permute", Access::Gather, 2 * rows * hidden));
        let summed = summed.times(SUM_OF_ROWS_SLOWDOWN);
        let shared = |this: &mut Self, add: fn(&mut Self, u32)| {
            if experts.shared_width > 0 {
                this.within(RecomputeModule::SharedExperts, |this| add(this, experts.shared_width));
            }
        };

        self.router(experts);
        if !self.has_experts {
            return;
        }
        self.add(Module::of_kernels(spread, summed, self.precision.bytes() * rows * hidden));
        self.exchange(exchange, |this| shared(this, Self::mlp_input));
        self.add_transfer(expert_gather, |_| ());
        if sorts {
            self.add(Module::of_kernels(sorted, sorted, 0));
        }
        let inputs = u64::from(self.model.mlp.inputs());
        self.grouped(
            "experts up",
            local_experts,
            tokens,
            hidden,
            &vec![width; inputs as usize],
            2 * inputs * rows * width,
        );
        self.within(RecomputeModule::MoeActivation, |this| this.activation(rows * width));
        // The router's weights scale the activation, so their gradient reads its inputs and its gradient once more.
        let backward = run([Kernel::memory("routing", Access::RowReduction, 2 * (inputs + 1) * rows * width)]);
        self.add(Module { backward, ..Module::default() });
        self.grouped("experts down", local_experts, tokens, width, &[hidden], 0);
        if sorts {
            self.add(Module::of_kernels(sorted, sorted, 0));
        }
        self.add_transfer(expert_gather.reversed(), |_| ());
        self.exchange(exchange.reversed(), |this| shared(this, Self::mlp_output));
        self.add(Module::of_kernels(summed, spread, 0));
        // The router, the experts and any shared expert each add to the gradient of the block's input.
        let sum = Kernel::elementwise("gradient sum", 6 * self.residual_values());
        let additions = f64::from(u8::from(experts.shared_width > 0));
        self.add(Module::of_kernels(sum.times(additions).launched(additions), sum.times(1.0 + additions), 0));
        self.largest_gradient += 4 * rows * hidden;
    }

    /// What the fullest GPU gets where the mean is `count`.
    fn loaded(&self, count: u64) -> u64 {
        let imbalance = self.job.routing_imbalance.min(self.job.expert_parallel.into());
        (count as f64 * imbalance).round() as u64
    }

    fn exchange(&mut self, transfer: Transfer, shared_expert: impl FnOnce(&mut Self)) {
        if self.job.shared_expert_overlap {
            return self.add_transfer(transfer, shared_expert);
        }
        shared_expert(self);
        self.add_transfer(transfer, |_| ());
    }

    fn router(&mut self, experts: Experts) {
        let scores = self.job.own_tokens() * u64::from(experts.count);
        let precision = std::mem::replace(&mut self.precision, Precision::Bf16);
        self.replicated("router", self.hidden(), experts.count.into(), 0);
        self.precision = precision;
        let padding = if precision == Precision::Fp8 { FP8_PADDING_LAUNCHES } else { 0.0 };
        let launches = 1.0 + padding + if self.job.ep_overlap { OVERLAP_LAUNCHES } else { 0.0 };
        let kernel = Step::Kernel(Kernel::elementwise("routing", 8 * scores).times(ROUTING_KERNELS).launched(launches));
        let host = Step::Host(Nanos::from_seconds(self.constants.routing_host_ms / 2e3));
        let mut forward = vec![kernel.clone(), host.clone()];
        // The host reads how many tokens each rank will get. Under overlap, another microbatch fills the gap.
        if self.job.expert_parallel > 1 {
            forward.push(Step::Sync(Nanos::from_seconds(
                self.constants.routing_sync_ms / 1e3 * (1.0 - self.job.paired_share()),
            )));
        }
        self.add(Module { forward, backward: vec![kernel, host], kept: 4 * scores });
    }

    /// The transfer that takes tokens to their experts, and the gather over expert-tensor ranks that follows it.
    fn exchanges(&self, experts: Experts, routed: u64) -> (Transfer, Transfer) {
        let (job, row) = (self.job, 2 * self.hidden());
        let (e, et) = (job.expert_parallel, job.expert_tensor_parallel);
        let transfer = |collective, size, stride, bytes| {
            Transfer::new(Activity::ExpertParallel, collective, Ranks { size, stride }, bytes)
        };
        let nothing = transfer(Collective::AllGather, 1, 1, 0);
        match job.dispatcher {
            Dispatcher::AllToAll => (
                transfer(Collective::AllToAll, e, et, routed * row),
                transfer(Collective::AllGather, et, 1, routed * row * u64::from(et)),
            ),
            Dispatcher::AllGather => {
                (transfer(Collective::AllGather, e * et, 1, job.own_tokens() * row * u64::from(e * et)), nothing)
            }
            Dispatcher::DeepEp => {
                let nodes = f64::from((e * et).div_ceil(self.gpus_per_node));
                let bytes = |copies: f64| self.loaded((copies * (job.own_tokens() * row) as f64) as u64);
                let inside = bytes(places_reached(experts, e.into()) * f64::from(et));
                let network_bytes = Some(bytes(places_reached(experts, nodes) * (nodes - 1.0) / nodes));
                (Transfer { network_bytes, ..transfer(Collective::AllToAll, e * et, 1, inside) }, nothing)
            }
        }
    }
}

/// How many of `places` that divide the experts hold at least one of a token's, on average.
fn places_reached(experts: Experts, places: f64) -> f64 {
    let allowed = experts.groups.map_or(places, |(groups, chosen)| {
        let (groups, chosen) = (f64::from(groups), f64::from(chosen));
        // With fewer places than groups, several of the chosen groups may share a place.
        if places >= groups {
            places * chosen / groups
        } else {
            places * (1.0 - (1.0 - chosen / groups).powf(groups / places))
        }
    });
    let allowed = allowed.max(1.0);
    allowed * (1.0 - (1.0 - 1.0 / allowed).powf(experts.top_k.into()))
}
