//! Linear layers, with the collectives of tensor parallelism and the casts of FP8.

use debubble_sim::Collective;

use super::builder::{Builder, Module};
use super::step::run;
use super::{Activity, Kernel, PartKind, Step, Transfer};
use crate::hardware::{Access, Operator, Precision, Product, ProductPass};
use crate::job::GradientPrecision;

/// The matrices that read one input.
struct Linear {
    name: &'static str,
    products: Vec<Product>,
    has_bias: bool,
}

impl Linear {
    fn kernels(&self, pass: ProductPass) -> impl Iterator<Item = Kernel> {
        self.products.iter().map(move |product| Kernel::new(self.name, Operator::Product(*product, pass)))
    }

    fn whole(&self, pass: ProductPass) -> Vec<Step> {
        run(self.kernels(pass))
    }

    /// The pass beside `transfer`. Both go in one piece for each rank, and one piece of the product has nothing to hide.
    fn overlapped(&self, pass: ProductPass, transfer: Transfer) -> Vec<Step> {
        let pieces = u64::from(transfer.ranks.size);
        let some = |count: u64, launches: f64| {
            let piece = |product: &Product| Product { tokens: product.tokens.div_ceil(pieces), ..*product };
            let kernels =
                self.products.iter().map(|product| Kernel::new(self.name, Operator::Product(piece(product), pass)));
            run(kernels.map(|kernel| kernel.times(count as f64).launched(launches)))
        };
        [transfer.beside(some(pieces - 1, 1.0)), some(1, 0.0)].concat()
    }

    fn input_values(&self) -> u64 {
        self.products.first().map_or(0, |product| product.experts * product.tokens * product.inputs)
    }

    fn output_values(&self) -> u64 {
        self.products.iter().map(|product| product.experts * product.tokens * product.outputs).sum()
    }

    fn parameters(&self) -> u64 {
        let count = |product: &Product| product.experts * (product.inputs + u64::from(self.has_bias)) * product.outputs;
        self.products.iter().map(count).sum()
    }
}

impl Builder<'_> {
    /// Matrices whose outputs are split over the tensor-parallel ranks. `outputs` are one GPU's widths.
    pub(super) fn column_parallel(&mut self, name: &'static str, inputs: u64, outputs: &[u64], bias: bool, kept: u64) {
        let linear = self.linear(name, 1, self.job.local_tokens(), inputs, outputs, bias);
        let (gather, split) = (self.operand_gather(inputs), self.tensor_collective(Collective::ReduceScatter, inputs));
        let sum =
            if self.job.sequence_parallel { split } else { self.tensor_collective(Collective::AllReduce, inputs) };
        let forward = |linear: &Linear| match (self.job.sequence_parallel, self.overlaps_products()) {
            (false, _) => linear.whole(ProductPass::Forward),
            (true, false) => [gather.blocking(), linear.whole(ProductPass::Forward)].concat(),
            (true, true) => linear.overlapped(ProductPass::Forward, gather),
        };
        let (input, weight) = (linear.whole(ProductPass::InputGradient), linear.whole(self.weight_pass()));
        let backward = match (self.job.is_megatron(), self.job.sequence_parallel) {
            // Megatron keeps the input split, and gathers it again for the weight's gradient.
            (true, true) => [gather.beside(input), sum.beside(weight)].concat(),
            (true, false) => [input, sum.beside(weight)].concat(),
            (false, _) if self.overlaps_products() => [input, sum.beside(weight)].concat(),
            (false, _) => [input, weight, sum.blocking()].concat(),
        };
        let keeps_gathered_input = !self.job.is_megatron() && self.job.sequence_parallel;
        let kept =
            kept + u64::from(keeps_gathered_input) * (gather.bytes - gather.bytes / u64::from(gather.ranks.size));
        let again = forward(&self.to_recompute(&linear));
        let module = Module { forward: forward(&linear), backward, kept };
        self.parameters.dense += linear.parameters();
        self.add_linear(&linear, module, again, false);
    }

    /// A matrix whose inputs are split, and whose partial outputs are summed into the residual stream.
    pub(super) fn row_parallel(&mut self, name: &'static str, inputs: u64, bias: bool, ends_layer: bool) {
        let linear = self.linear(name, 1, self.job.local_tokens(), inputs, &[self.hidden()], bias);
        let collective = if self.job.sequence_parallel { Collective::ReduceScatter } else { Collective::AllReduce };
        let sum = self.tensor_collective(collective, self.hidden());
        let (forward, input) = if self.overlaps_products() {
            let mut forward = linear.overlapped(ProductPass::Forward, sum);
            forward.rotate_right(1);
            (forward, linear.overlapped(ProductPass::InputGradient, self.operand_gather(self.hidden())))
        } else {
            let gather =
                if self.job.sequence_parallel { self.operand_gather(self.hidden()).blocking() } else { Vec::new() };
            (
                [linear.whole(ProductPass::Forward), sum.blocking()].concat(),
                [gather, linear.whole(ProductPass::InputGradient)].concat(),
            )
        };
        let module = Module { forward, backward: [input, linear.whole(self.weight_pass())].concat(), kept: 0 };
        self.parameters.dense += linear.parameters();
        // Selective recomputation keeps the result of a reduce-scatter, and so needs no product before it.
        let keeps_sum = self.recomputes_by_operator() && self.job.sequence_parallel && !ends_layer;
        if keeps_sum {
            self.add_with(Module::default(), &[], 2 * self.residual_values());
        }
        let again = self.to_recompute(&linear).whole(ProductPass::Forward);
        self.add_linear(&linear, module, again, ends_layer || keeps_sum);
    }

    /// A matrix that every tensor-parallel rank holds whole, and applies to its own tokens.
    pub(super) fn replicated(&mut self, name: &'static str, inputs: u64, outputs: u64, kept: u64) {
        let linear = self.linear(name, 1, self.job.own_tokens(), inputs, &[outputs], false);
        self.parameters.dense += linear.parameters();
        self.add_local(&linear, kept);
    }

    /// The same matrices in each of `experts`, which get `tokens` each.
    pub(super) fn grouped(
        &mut self,
        name: &'static str,
        experts: u64,
        tokens: u64,
        inputs: u64,
        outputs: &[u64],
        kept: u64,
    ) {
        let linear = self.linear(name, experts, tokens, inputs, outputs, self.model.mlp.bias);
        self.parameters.experts += linear.parameters();
        self.add_local(&linear, kept);
    }

    fn add_local(&mut self, linear: &Linear, kept: u64) {
        let backward = [linear.whole(ProductPass::InputGradient), linear.whole(self.weight_pass())].concat();
        let again = self.to_recompute(linear).whole(ProductPass::Forward);
        self.add_linear(linear, Module { forward: linear.whole(ProductPass::Forward), backward, kept }, again, false);
    }

    /// Megatron fuses the matrices that read one input, and torchtitan does not.
    fn linear(
        &self,
        name: &'static str,
        experts: u64,
        tokens: u64,
        inputs: u64,
        outputs: &[u64],
        has_bias: bool,
    ) -> Linear {
        let product = |outputs| Product { precision: self.precision, experts, tokens, inputs, outputs };
        let products = match self.job.is_megatron() {
            true => vec![product(outputs.iter().sum())],
            false => outputs.iter().copied().map(product).collect(),
        };
        Linear { name, products, has_bias }
    }

    /// The products whose outputs torchtitan's selective recomputation drops: every second one of the layer.
    fn to_recompute(&self, linear: &Linear) -> Linear {
        let dropped = (self.products..).zip(&linear.products).filter(|(earlier, _)| earlier % 2 == 1);
        Linear { products: dropped.map(|(_, product)| *product).collect(), ..*linear }
    }

    /// `again` serves selective recomputation by operator. `is_spared` says that no backward reads the output.
    fn add_linear(&mut self, linear: &Linear, module: Module, again: Vec<Step>, is_spared: bool) {
        let (forward_casts, backward_casts) = self.casts(linear);
        let module = Module {
            forward: [forward_casts.clone(), module.forward].concat(),
            backward: [backward_casts, module.backward, self.gradient_sums(linear)].concat(),
            kept: module.kept,
        };
        self.kept_for_weight += self.precision.bytes() * (linear.input_values() + linear.output_values());
        if is_spared && self.recomputes_only_what_is_needed() && self.is_recomputing() {
            self.add_with(module, &forward_casts, 0);
        } else if self.recomputes_by_operator() {
            let kept = 2 * (linear.output_values() - self.to_recompute(linear).output_values());
            self.add_with(module, &[forward_casts, again].concat(), kept);
        } else {
            self.add(module);
        }
        self.products += linear.products.len() as u32;
    }

    /// Each operand is read in bf16, and written in FP8 both as it is and transposed.
    fn casts(&self, linear: &Linear) -> (Vec<Step>, Vec<Step>) {
        if self.precision == Precision::Bf16 {
            return Default::default();
        }
        // Megatron casts its weights once a step, and torchtitan at each use.
        let weights = if self.job.is_megatron() { 0 } else { linear.parameters() };
        let launches = 1.0 + (linear.products[0].experts - 1) as f64 / 4.0;
        let cast = |values: u64| {
            run([Kernel::elementwise("cast", 4 * (values + weights))
                .times(self.constants.cast_slowdown)
                .launched(launches)])
        };
        (cast(linear.input_values()), cast(linear.output_values()))
    }

    /// The bias's gradient, and the sum of the input's gradients from separate matrices.
    fn gradient_sums(&self, linear: &Linear) -> Vec<Step> {
        let additions = (linear.products.len() as u64 - 1) * if self.job.compile { 2 } else { 6 };
        let sums = [
            ("bias gradient", Access::RowReduction, 2 * u64::from(linear.has_bias) * linear.output_values()),
            ("gradient sum", Access::Elementwise, additions * linear.input_values()),
        ];
        run(sums
            .into_iter()
            .filter(|(.., bytes)| *bytes > 0)
            .map(|(name, access, bytes)| Kernel::memory(name, access, bytes)))
    }

    fn weight_pass(&self) -> ProductPass {
        match (self.job.is_megatron(), self.job.gradient_precision) {
            (true, GradientPrecision::Fp32) => ProductPass::WeightGradient,
            _ => ProductPass::WeightGradientBf16,
        }
    }

    fn overlaps_products(&self) -> bool {
        self.job.tp_overlap && self.kind != PartKind::Head
    }

    /// The all-gather of a product's operand. Transformer Engine casts to FP8 first.
    fn operand_gather(&self, width: u64) -> Transfer {
        let gather = self.tensor_collective(Collective::AllGather, width);
        Transfer { bytes: gather.bytes / 2 * if self.job.is_megatron() { self.precision.bytes() } else { 2 }, ..gather }
    }

    /// A tensor-parallel collective on `width` values for each token.
    pub(super) fn tensor_collective(&self, collective: Collective, width: u64) -> Transfer {
        Transfer::new(
            Activity::TensorParallel,
            collective,
            self.job.tensor_ranks(),
            2 * self.job.local_tokens() * width,
        )
    }
}
