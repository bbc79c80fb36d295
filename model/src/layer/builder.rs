//! Describing a part, one module after another. Tensors are bf16, so traffic counts 2 bytes for each value read or written.
//!
//! A tensor that the backward needs is counted by the module that makes it. So recomputing a module frees its count.

use debubble_sim::Bytes;

use super::step::run;
use super::{Activity, Constants, Kernel, ParameterCounts, Part, PartKind, PartMemory, Step, Timer, Transfer};
use crate::architecture::{Architecture, LayerKind};
use crate::hardware::{Access, Precision};
use crate::job::{ComputePrecision, Job, Recompute, RecomputeModule, Sharding};

/// The forward and backward of one module.
#[derive(Default)]
pub(super) struct Module {
    pub forward: Vec<Step>,
    pub backward: Vec<Step>,
    /// The bytes that it makes and the backward needs.
    pub kept: u64,
}

pub(super) struct Builder<'a> {
    pub model: &'a Architecture,
    pub job: &'a Job,
    pub constants: &'a Constants,
    pub gpus_per_node: u32,
    pub kind: PartKind,
    /// For a slice of a sequence, the tokens before it.
    pub earlier_tokens: u64,
    /// Of the products being added.
    pub precision: Precision,
    pub parameters: ParameterCounts,
    /// The products so far. torchtitan's selective recomputation keeps every second one.
    pub products: u32,
    pub kept_for_weight: u64,
    /// The largest gradient of an activation, with its input's.
    pub largest_gradient: u64,
    /// False to end a block of experts at its router, for a lower bound.
    pub has_experts: bool,
    /// Which of Megatron's recomputable modules are open.
    scopes: Vec<RecomputeModule>,
    modules: Vec<Module>,
    recomputation: Vec<Step>,
    kept: u64,
    recomputed: u64,
}

impl Module {
    pub(super) fn of_kernels(forward: Kernel, backward: Kernel, kept: u64) -> Self {
        Self { forward: run([forward]), backward: run([backward]), kept }
    }
}

impl<'a> Builder<'a> {
    pub(super) fn new(kind: PartKind, model: &'a Architecture, job: &'a Job, timer: &'a Timer<'_>) -> Self {
        let is_fp8 = job.precision == ComputePrecision::Fp8 && kind != PartKind::Head;
        Self {
            model,
            job,
            constants: &timer.constants,
            gpus_per_node: timer.gpus_per_node(),
            kind,
            earlier_tokens: 0,
            precision: if is_fp8 { Precision::Fp8 } else { Precision::Bf16 },
            parameters: ParameterCounts::default(),
            products: 0,
            kept_for_weight: 0,
            largest_gradient: 0,
            has_experts: true,
            scopes: Vec::new(),
            modules: Vec::new(),
            recomputation: Vec::new(),
            kept: 0,
            recomputed: 0,
        }
    }

    pub(super) fn hidden(&self) -> u64 {
        self.model.hidden.into()
    }

    /// One GPU's share of a width under tensor parallelism.
    pub(super) fn share(&self, width: impl Into<u64>) -> u64 {
        width.into().div_ceil(self.job.tensor_parallel.into())
    }

    /// The values of the residual stream on one GPU.
    pub(super) fn residual_values(&self) -> u64 {
        self.job.own_tokens() * self.hidden()
    }

    pub(super) fn recomputes_whole_layer(&self) -> bool {
        match self.kind {
            PartKind::Layer { is_recomputed, .. } => is_recomputed,
            PartKind::MultiToken => self.job.recompute == Recompute::Full,
            PartKind::Embedding | PartKind::Head => false,
        }
    }

    /// Whether only some products and attention are kept, as by torchtitan.
    pub(super) fn recomputes_by_operator(&self) -> bool {
        let is_layer = matches!(self.kind, PartKind::Layer { .. } | PartKind::MultiToken);
        is_layer && self.job.recompute == Recompute::Selective && !self.job.is_megatron()
    }

    /// Whether a compiler drops the recomputation of results that the backward does not read.
    pub(super) fn recomputes_only_what_is_needed(&self) -> bool {
        self.job.compile && !self.job.is_megatron()
    }

    /// Adds the modules of `add` as one of Megatron's `--recompute-modules`.
    pub(super) fn within(&mut self, scope: RecomputeModule, add: impl FnOnce(&mut Self)) {
        self.scopes.push(scope);
        add(self);
        self.scopes.pop();
    }

    pub(super) fn is_recomputing(&self) -> bool {
        self.recomputes_whole_layer()
            || self.recomputes_by_operator()
            || self.scopes.iter().any(|scope| self.job.recompute_modules.contains(scope))
    }

    /// Adds a module, which is recomputed if the job says so.
    pub(super) fn add(&mut self, module: Module) {
        let (again, kept) = if self.is_recomputing() { (module.forward.clone(), 0) } else { (Vec::new(), module.kept) };
        self.add_with(module, &again, kept);
    }

    /// Adds a module of which `again` is recomputed and `kept` bytes are kept.
    pub(super) fn add_with(&mut self, module: Module, again: &[Step], kept: u64) {
        self.recomputation.extend(again.iter().map(Step::recomputed));
        self.recomputed += module.kept.saturating_sub(kept);
        self.kept += kept;
        self.modules.push(module);
    }

    /// Adds a transfer and its reverse, beside the modules of `add`.
    pub(super) fn add_transfer(&mut self, transfer: Transfer, add: impl FnOnce(&mut Self)) {
        let first = self.modules.len();
        add(self);
        let (forward, backward) = passes(self.modules.split_off(first));
        let module =
            Module { forward: transfer.beside(forward), backward: transfer.reversed().beside(backward), kept: 0 };
        self.add_with(module, &if self.is_recomputing() { transfer.blocking() } else { Vec::new() }, 0);
    }

    pub(super) fn layer(&mut self, kind: LayerKind) {
        // The layer's input is kept whatever is recomputed.
        self.kept += 2 * self.residual_values();
        self.block_norm();
        self.attention_block(kind.mask);
        let residual = self.residual(2 * self.residual_values());
        self.add(residual);
        if self.model.norms_per_layer > 1 {
            self.block_norm();
        }
        match self.model.experts.filter(|_| kind.has_experts) {
            Some(experts) => self.within(RecomputeModule::Moe, |this| this.expert_block(experts)),
            None => self.within(RecomputeModule::Mlp, |this| {
                this.mlp_input(this.model.mlp.width);
                this.mlp_output(this.model.mlp.width);
            }),
        }
        let residual = self.residual(0);
        if !self.recomputes_only_what_is_needed() { self.add(residual) } else { self.add_with(residual, &[], 0) }
    }

    /// The norm in front of attention or an MLP. Its output is kept as the input of a product.
    fn block_norm(&mut self) {
        let values = self.residual_values();
        self.within(RecomputeModule::Norm, |this| this.norm(values, this.hidden(), values * this.precision.bytes()));
    }

    pub(super) fn norm(&mut self, values: u64, width: u64, kept: u64) {
        self.parameters.dense += width * (1 + u64::from(self.model.norm_bias));
        // PyTorch reads the input and its gradient again for the weight's gradient.
        let backward = if self.job.is_megatron() { 6 } else { 10 };
        let kernel = |bytes| Kernel::memory("norm", Access::RowReduction, bytes * values);
        self.add(Module::of_kernels(kernel(4), kernel(backward), kept));
    }

    /// The addition that ends a block, with any norm and dropout before it. Its backward sums two gradients.
    fn residual(&mut self, kept: u64) -> Module {
        let values = self.residual_values();
        if self.model.norms_per_layer > 2 {
            self.norm(values, self.hidden(), 2 * values);
        }
        let dropout = u64::from(self.model.hidden_dropout);
        // The compiler fuses each addition into the norm next to it.
        let bytes = if self.job.compile && !self.job.is_megatron() { 4 } else { 6 };
        let kernel = |bytes| Kernel::elementwise("residual", bytes * values);
        // Drawing the mask was measured to take as long as 4 more bytes.
        Module::of_kernels(kernel(bytes + 5 * dropout), kernel(bytes + 5 * dropout), kept + dropout * values)
    }

    /// An MLP's first product and its activation.
    pub(super) fn mlp_input(&mut self, width: u32) {
        let (width, mlp) = (self.share(width), self.model.mlp);
        let values = self.job.local_tokens() * width;
        let outputs = vec![width; mlp.inputs() as usize];
        self.column_parallel("MLP up", self.hidden(), &outputs, mlp.bias, 2 * values * u64::from(mlp.inputs()));
        self.activation(values);
    }

    pub(super) fn mlp_output(&mut self, width: u32) {
        self.row_parallel("MLP down", self.share(width), self.model.mlp.bias, true);
    }

    /// An activation with so many output values.
    pub(super) fn activation(&mut self, values: u64) {
        let (forward, backward, extra_kept) = match (self.model.mlp.gated, self.job.compile) {
            (true, true) => (6, 10, 0),
            (true, false) => (10, 18, 2),
            (false, _) => (4, 6, 0),
        };
        let kernel = |bytes| Kernel::elementwise("activation", bytes * values);
        self.largest_gradient = self.largest_gradient.max(if self.model.mlp.gated { 6 } else { 4 } * values);
        self.add(Module::of_kernels(kernel(forward), kernel(backward), (self.precision.bytes() + extra_kept) * values));
    }

    pub(super) fn finish(mut self) -> Part {
        let copies = self.weight_copies();
        self.add_with(copies, &[], 0);
        self.finish_without_copies()
    }

    pub(super) fn finish_without_copies(self) -> Part {
        let (forward, backward) = passes(self.modules);
        let backward = [self.recomputation, backward].concat();
        let memory = PartMemory {
            kept: Bytes(self.kept),
            working: Bytes(self.recomputed + self.largest_gradient),
            kept_for_weight: Bytes(self.kept_for_weight),
        };
        let share = self.job.paired_share();
        let [forward, backward] = [forward, backward].map(|steps| hide_expert_exchanges(steps, share));
        Part { forward, backward, memory, parameters: self.parameters }
    }

    /// What each microbatch costs beyond the products where autograd makes whole bf16 gradients, or weights are sharded.
    fn weight_copies(&self) -> Module {
        let job = self.job;
        let (whole, sharded) = (self.parameters.total(), self.parameters.sharded(job));
        let (forward, backward) = match (job.is_megatron(), job.pipeline_parallel) {
            (true, _) if job.sharding != Sharding::Full => return Module::default(),
            // Megatron's FSDP gathers in place, but clears each whole gradient and adds its shard to the sum.
            (true, _) => (0, job.gradient_precision.bytes() * (whole + 3 * sharded)),
            // FSDP casts its shard, copies the gathered weights out, and copies the gradients into an fp32 buffer.
            (false, 1) => (4 * whole + 6 * sharded, 10 * whole + (6 + 12 * u64::from(job.microbatches > 1)) * sharded),
            // In a pipeline the weights stay gathered, and each gradient is added to an fp32 sum.
            (false, _) => (0, 10 * whole),
        };
        let kernel =
            |bytes| Kernel::elementwise("FSDP copies", bytes).times(self.constants.copy_slowdown).launched(4.0);
        Module::of_kernels(kernel(forward), kernel(backward), 0)
    }
}

/// The forward and the backward of a run of modules.
fn passes(modules: Vec<Module>) -> (Vec<Step>, Vec<Step>) {
    let (forward, backward): (Vec<_>, Vec<_>) =
        modules.into_iter().map(|module| (module.forward, module.backward)).unzip();
    (forward.into_iter().flatten().collect(), backward.into_iter().rev().flatten().collect())
}

/// Under expert overlap, a microbatch's exchanges run beside another's kernels. Over many microbatches that is the
/// same as running them beside its own. The `share` of them that have no partner still block.
fn hide_expert_exchanges(steps: Vec<Step>, share: f64) -> Vec<Step> {
    let is_exchange = |step: &Step| matches!(step, Step::Transfer(transfer, _) if transfer.activity == Activity::ExpertParallel && transfer.operation == super::experts::ALL_TO_ALL);
    let count = steps.iter().filter(|step| is_exchange(step)).count() as f64;
    let Some(&Step::Transfer(exchange, _)) = steps.iter().find(|step| share > 0.0 && is_exchange(step)) else {
        return steps;
    };
    let others = steps.into_iter().filter(|step| !is_exchange(step)).collect();
    let hidden = Transfer { share: count * share, ..exchange }.beside(others);
    [hidden, Transfer { share: count * (1.0 - share), ..exchange }.blocking()].concat()
}
