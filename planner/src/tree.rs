//! The tree of layouts, and the time that each node's layouts cannot beat.

use debubble_model::job::{Job, JobOptions, Recompute, Switch};
use debubble_schedules::Generator;
use debubble_schedules::internal::{Floor, FloorScope, PreparedJob};
use debubble_sim::{Bytes, Nanos};

use crate::choices::{Variants, is_megatron, size};
use crate::planner::Planner;

/// The layouts that have these options.
pub(crate) struct Node {
    pub options: Box<JobOptions>,
    /// None of them is faster.
    pub bound: Nanos,
    pub level: Level,
}

/// What has been chosen. Each level has all that those before it have.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    Nothing,
    /// Tensor and context parallelism, and the microbatch size.
    TensorShapes,
    ExpertShapes(Floor),
    Recomputation(Floor),
    /// The pipeline's size and schedule, and the sharding.
    Pipeline,
    /// The chunks and the split of layers, and so everything.
    Layout,
    /// It fits with this peak, and has been simulated. Its bound is its time.
    Timed(Bytes),
}

impl Planner<'_> {
    pub(crate) fn root(&self) -> Node {
        Node { options: self.given.clone().into(), bound: Nanos::ZERO, level: Level::Nothing }
    }

    /// The nodes below one that has not been timed.
    pub(crate) fn children(&self, node: &Node) -> Vec<Node> {
        let (model, variants) = (self.predictor.model(), Variants::of(&node.options));
        let each = |variants: Variants, evaluate: &dyn Fn(&JobOptions) -> Option<(Nanos, Level)>| {
            let child = |options: JobOptions| {
                let (bound, level) = evaluate(&options)?;
                Some(Node { options: options.into(), bound: bound.max(node.bound), level })
            };
            variants.0.into_iter().filter_map(child).collect::<Vec<_>>()
        };
        match node.level {
            Level::Nothing => each(variants.with_tensor_shapes(model), &|options| {
                Some((self.floor(options, FloorScope::WithoutExperts)?.step_time(), Level::TensorShapes))
            }),
            Level::TensorShapes => each(variants.with_expert_shapes(model), &|options| {
                self.floor(options, FloorScope::Whole).map(|floor| (floor.step_time(), Level::ExpertShapes(floor)))
            }),
            Level::ExpertShapes(known) => each(variants.with_recomputation(), &|options| {
                let is_same = options.recompute == node.options.recompute.or(Some(Recompute::None));
                let floor = if is_same { known } else { self.floor(options, FloorScope::Whole)? };
                Some((floor.step_time(), Level::Recomputation(floor)))
            }),
            Level::Recomputation(floor) => {
                let variants = variants.with_pipeline_sizes(model).with_sharding();
                let variants = if self.pipeline.is_some() { variants } else { variants.with_schedules() };
                each(variants, &|options| Some((self.pipeline_bound(options, &floor)?, Level::Pipeline)))
            }
            Level::Pipeline => {
                variants.with_chunks(model).0.iter().flat_map(|one| self.splits(one, node.bound)).collect()
            }
            Level::Layout => self.time(node).into_iter().collect(),
            Level::Timed(_) => Vec::new(),
        }
    }

    /// What the layers cost under any pipeline. `None` if no pipeline makes these options valid.
    fn floor(&self, options: &JobOptions, scope: FloorScope) -> Option<Floor> {
        let (model, mut options) = (self.predictor.model(), options.clone());
        if scope == FloorScope::WithoutExperts {
            (options.expert_parallel, options.expert_tensor_parallel) = (Some(1), Some(1));
            options.ep_overlap = Some(Switch::Off);
        }
        let may_split_backward = !is_megatron(&options) || self.pipeline.is_some() || self.given.schedule.is_some();
        let jobs = Variants::of(&options).with_pipeline_sizes(model).0;
        let job = jobs.into_iter().find_map(|options| self.job(options))?;
        Some(self.predictor.floor(&job, scope, may_split_backward))
    }

    /// A job that is valid if any number of chunks makes it so.
    fn job(&self, mut options: JobOptions) -> Option<Job> {
        let needs_chunks = options.ep_overlap == Some(Switch::On) && size(options.pipeline_parallel) > 1;
        options.chunks = options.chunks.or(needs_chunks.then_some(2));
        Job::new(self.predictor.model(), &options).ok()
    }

    fn pipeline_bound(&self, options: &JobOptions, floor: &Floor) -> Option<Nanos> {
        let job = self.job(options.clone())?;
        let schedule = options.schedule.as_deref().and_then(Generator::named).filter(|_| self.pipeline.is_none());
        self.predictor.pipeline_bound(&job, schedule, floor, self.memory_limit)
    }

    /// The framework's own split of the layers, and some that are more even or take less memory.
    fn splits(&self, options: &JobOptions, least: Nanos) -> Vec<Node> {
        let Ok(usual) = self.prepare(options) else { return Vec::new() };
        let own = usual.layout().clone();
        let jobs = if options.layout.is_some() { vec![usual] } else { usual.splits(self.memory_limit) };
        let node = |job: &PreparedJob<'_>| {
            let mut options = Box::new(options.clone());
            if *job.layout() != own {
                options.layout = Some(job.layout().to_string());
            }
            Node { options, bound: job.lower_bound().max(least), level: Level::Layout }
        };
        jobs.iter().map(node).collect()
    }

    fn time(&self, node: &Node) -> Option<Node> {
        let job =
            self.prepare(&node.options).ok().filter(|job| job.fits(self.memory_limit) && (self.can_launch)(job))?;
        let level = Level::Timed(job.peak_memory());
        Some(Node { options: node.options.clone(), bound: job.step_time().ok()?, level })
    }
}
