//! The values that each open option can take.

use debubble_model::architecture::Architecture;
use debubble_model::job::{CrossEntropy, Framework, JobOptions, Recompute, Sharding, Switch};
use debubble_schedules::Generator;

type LeaveOpen = fn(&mut JobOptions);

macro_rules! searched {
    ($($name:ident),*) => {
        /// The options that are searched, each with the way to leave it open.
        pub(crate) const SEARCHED: &[(&str, LeaveOpen)] = &[$((stringify!($name), |options| options.$name = None)),*];
    };
}

searched!(
    tensor_parallel,
    context_parallel,
    expert_parallel,
    expert_tensor_parallel,
    pipeline_parallel,
    chunks,
    schedule,
    layout,
    microbatch_size,
    sharding,
    recompute,
    tp_overlap,
    ep_overlap,
    compile
);

/// What a plan must keep of a job: its framework, its GPUs, its batch, its precisions and how its tokens are routed.
pub fn without_layout(job: &JobOptions) -> JobOptions {
    let mut kept = JobOptions::default();
    (kept.framework, kept.gpus, kept.global_batch, kept.tokens) =
        (job.framework, job.gpus, job.global_batch, job.tokens);
    (kept.precision, kept.gradient_precision, kept.bf16_moments) =
        (job.precision, job.gradient_precision, job.bf16_moments);
    (kept.fp8_param_gather, kept.routing_imbalance) = (job.fp8_param_gather, job.routing_imbalance);
    // Fusing the loss only gains. Transformer Engine's kernel is not the plan's to choose, as some versions refuse it.
    kept.cross_entropy = job.cross_entropy.filter(|kind| *kind == CrossEntropy::Te);
    kept
}

/// Sets of options, each of which is varied in turn.
pub(crate) struct Variants(pub Vec<JobOptions>);

impl Variants {
    pub(crate) fn of(options: &JobOptions) -> Self {
        Self(vec![options.clone()])
    }

    /// Gives `field` each of `values` wherever it is open.
    fn vary<T>(self, field: fn(&mut JobOptions) -> &mut Option<T>, values: impl Fn(&JobOptions) -> Vec<T>) -> Self {
        let mut all = Vec::new();
        for mut options in self.0 {
            if field(&mut options).is_some() {
                all.push(options);
                continue;
            }
            for value in values(&options) {
                let mut variant = options.clone();
                *field(&mut variant) = Some(value);
                all.push(variant);
            }
        }
        Self(all)
    }

    /// What decides the shapes of attention and of a dense MLP.
    pub(crate) fn with_tensor_shapes(self, model: &Architecture) -> Self {
        let is_switchable = |options: &JobOptions| {
            size(options.tensor_parallel) > 1
                && options.sequence_parallel != Some(Switch::Off)
                && options.compile != Some(Switch::Off)
        };
        let with_sizes = self
            .vary(|options| &mut options.tensor_parallel, |options| divisors(size(options.gpus), model.attention.heads))
            .vary(
                |options| &mut options.context_parallel,
                |options| divisors(replicas(options), tokens(options, model)),
            )
            .vary(|options| &mut options.microbatch_size, |options| divisors(size(options.global_batch), 0));
        let with_compile = Self(with_sizes.0.into_iter().flat_map(compiled_or_not).collect());
        with_compile.vary(|options| &mut options.tp_overlap, |options| switches(is_switchable(options)))
    }

    /// What decides the shapes and the exchanges of experts.
    pub(crate) fn with_expert_shapes(self, model: &Architecture) -> Self {
        let Some(experts) = model.experts.filter(|_| model.has_experts()) else { return self };
        let expert_tensor = |options: &JobOptions| {
            let mut sizes = divisors(size(options.gpus) / size(options.expert_parallel), experts.width);
            // torchtitan splits an expert over the tensor-parallel ranks, or not at all.
            sizes.retain(|et| is_megatron(options) || [1, size(options.tensor_parallel)].contains(et));
            sizes
        };
        self.vary(|options| &mut options.expert_parallel, |options| divisors(size(options.gpus), experts.count))
            .vary(|options| &mut options.expert_tensor_parallel, expert_tensor)
            .vary(
                |options| &mut options.ep_overlap,
                |options| switches(is_megatron(options) && size(options.expert_parallel) > 1),
            )
    }

    pub(crate) fn with_recomputation(self) -> Self {
        self.vary(|options| &mut options.recompute, |_| vec![Recompute::None, Recompute::Selective, Recompute::Full])
    }

    /// A stage holds at least a layer, the embedding or the head.
    pub(crate) fn with_pipeline_sizes(self, model: &Architecture) -> Self {
        let sizes = |options: &JobOptions| {
            divisors(replicas(options), 0).into_iter().filter(|ranks| *ranks <= most_stages(model)).collect()
        };
        self.vary(|options| &mut options.pipeline_parallel, sizes)
    }

    /// The first of equally fast and equally large layouts wins, so the usual choice stands first.
    pub(crate) fn with_sharding(self) -> Self {
        self.vary(
            |options| &mut options.sharding,
            |options| match is_megatron(options) {
                true => vec![Sharding::Optimizer, Sharding::Full, Sharding::None],
                false => vec![Sharding::Full, Sharding::None],
            },
        )
    }

    /// Those that the framework has built in.
    pub(crate) fn with_schedules(self) -> Self {
        use Generator::{DualPipeV, GPipe, Interleaved, InterleavedZeroBubble, LoopedBfs, OneFOneB, ZbV};
        let schedules = |options: &JobOptions| {
            let generators: &[Generator] = match (size(options.pipeline_parallel), is_megatron(options)) {
                (1, _) => &[OneFOneB],
                (_, true) => &[OneFOneB, Interleaved],
                (_, false) => &[OneFOneB, Interleaved, InterleavedZeroBubble, ZbV, DualPipeV, GPipe, LoopedBfs],
            };
            generators.iter().map(|generator| generator.name().into()).collect()
        };
        self.vary(|options| &mut options.schedule, schedules)
    }

    /// With one chunk, the schedules that take any number only repeat others.
    pub(crate) fn with_chunks(self, model: &Architecture) -> Self {
        let counts = |options: &JobOptions| {
            let most = most_stages(model) / size(options.pipeline_parallel);
            match options.schedule.as_deref().and_then(Generator::named).map(Generator::fixed_chunks) {
                Some(Some(fixed)) => vec![fixed],
                Some(None) => (2..=most).collect(),
                None => (1..=most).collect(),
            }
        };
        self.vary(|options| &mut options.chunks, counts)
    }
}

/// Only torchtitan has the choice.
fn compiled_or_not(options: JobOptions) -> Vec<JobOptions> {
    match is_megatron(&options) {
        true => vec![options],
        false => Variants(vec![options]).vary(|options| &mut options.compile, |_| vec![Switch::On, Switch::Off]).0,
    }
}

pub(crate) fn is_megatron(options: &JobOptions) -> bool {
    options.framework.is_none_or(|framework| framework == Framework::Megatron)
}

pub(crate) fn size(option: Option<u32>) -> u32 {
    option.unwrap_or(1).max(1)
}

fn tokens(options: &JobOptions, model: &Architecture) -> u32 {
    options.tokens.unwrap_or(model.tokens)
}

/// The GPUs that tensor and context parallelism leave, as far as those are chosen.
fn replicas(options: &JobOptions) -> u32 {
    size(options.gpus) / size(options.tensor_parallel) / size(options.context_parallel)
}

fn most_stages(model: &Architecture) -> u32 {
    model.layers.len() as u32 + model.multi_token_heads + 2
}

fn switches(can_be_on: bool) -> Vec<Switch> {
    [Switch::Off].into_iter().chain(can_be_on.then_some(Switch::On)).collect()
}

/// The numbers that divide both, in rising order. Every number divides 0.
fn divisors(one: u32, other: u32) -> Vec<u32> {
    let small = (1..=one.isqrt()).filter(|divisor| one.is_multiple_of(*divisor));
    let mut all: Vec<u32> =
        small.flat_map(|divisor| [divisor, one / divisor]).filter(|d| other.is_multiple_of(*d)).collect();
    all.sort_unstable();
    all.dedup();
    all
}
