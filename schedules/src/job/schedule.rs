//! A job's pipeline schedule, and where its framework puts the transfers.

use std::sync::{Arc, Mutex};

use debubble_model::architecture::Architecture;
use debubble_model::job::{Framework, Job, JobError, JobOptions};
use debubble_sim::ActionKind;
use debubble_sim::internal::did_you_mean;
use foldhash::HashMap;

use crate::costs::Layout;
use crate::pipeline::stages_of;
use crate::{Generator, Pipeline, PipelineError, Shape, Transfers};

#[derive(Clone)]
pub(super) struct JobSchedule {
    /// `None` for an order of the user's own.
    pub generator: Option<Generator>,
    /// The order, with no more microbatches than it takes to reach its peak of memory.
    pub sample: Pipeline,
    pub stages_by_rank: Arc<Vec<Vec<u32>>>,
    pub splits_backward: bool,
}

/// A schedule's name, the framework, and the ranks, chunks and microbatches.
type SampleKey = (&'static str, Framework, [u32; 3]);

/// The samples that have been made.
#[derive(Default)]
pub(super) struct ScheduleCache(Mutex<HashMap<SampleKey, JobSchedule>>);

impl ScheduleCache {
    pub(super) fn built_in(&self, model: &Architecture, options: &JobOptions) -> Result<(Job, JobSchedule), JobError> {
        let (generator, chunks) = choose(options)?;
        let mut options = options.clone();
        options.chunks = Some(chunks);
        let job = Job::new(model, &options)?;
        let (p, m) = (job.pipeline_parallel, job.microbatches);
        if job.is_megatron() && generator == Generator::Interleaved {
            check_interleaving(&job)?;
        }
        shape(&job, generator, m).check_limits(1, 1).map_err(|error| JobError::new("global_batch", error))?;
        // Later rounds repeat the third. GPipe and its looped form hold every microbatch.
        let repeats = matches!(generator, Generator::OneFOneB | Generator::Interleaved) && m.is_multiple_of(p);
        let sampled = if repeats || generator == Generator::OneFOneB { m.min(3 * p) } else { m };
        let key = (generator.name(), job.framework, [p, chunks, sampled]);
        let known = || self.0.lock().expect("no thread panics with the lock");
        if let Some(schedule) = known().get(&key) {
            return Ok((job, schedule.clone()));
        }
        let sample =
            generator.generate(shape(&job, generator, sampled)).map_err(|error| JobError::new("schedule", error))?;
        let schedule = JobSchedule::new(Some(generator), sample);
        known().insert(key, schedule.clone());
        Ok((job, schedule))
    }
}

/// The schedule and the chunks, each of which implies the other. So does a layout.
fn choose(options: &JobOptions) -> Result<(Generator, u32), JobError> {
    let ranks = options.pipeline_parallel.unwrap_or(1).max(1);
    let stages = options.layout.as_ref().and_then(|layout| Some(layout.parse::<Layout>().ok()?.layers().len() as u32));
    let chunks = options.chunks.or(stages.map(|stages| (stages / ranks).max(1)));
    let Some(name) = &options.schedule else {
        let chunks = chunks.unwrap_or(1);
        return Ok((if chunks > 1 { Generator::Interleaved } else { Generator::OneFOneB }, chunks));
    };
    let generator = Generator::named(name).ok_or_else(|| {
        let hint = did_you_mean(name, Generator::ALL.iter().map(|generator| generator.name()));
        JobError::new("schedule", format!("`{name}` is neither a file nor a built-in pipeline{hint}"))
    })?;
    Ok((generator, chunks.or(generator.fixed_chunks()).unwrap_or(2)))
}

fn check_interleaving(job: &Job) -> Result<(), JobError> {
    let (p, m) = (job.pipeline_parallel, job.microbatches);
    if p == 1 {
        return Err(JobError::new("chunks", "Megatron interleaves only with a pipeline-parallel size over 1"));
    }
    if p == 2 && !job.p2p_overlap && job.chunks > 1 {
        return Err(JobError::new("p2p_overlap", "Megatron interleaves on 2 ranks only with overlapped transfers"));
    }
    if !m.is_multiple_of(p) {
        let rule = format!(
            "Megatron interleaves only if the {p} pipeline ranks divide the microbatches of a replica, and it has {m}"
        );
        return Err(JobError::new("global_batch", rule));
    }
    Ok(())
}

fn shape(job: &Job, generator: Generator, microbatches: u32) -> Shape {
    let group_size = (job.is_megatron() && generator == Generator::Interleaved).then_some(job.pipeline_parallel);
    Shape { chunks: Some(job.chunks), group_size, ..Shape::new(job.pipeline_parallel, microbatches) }
}

impl JobSchedule {
    fn new(generator: Option<Generator>, sample: Pipeline) -> Self {
        let mut actions = sample.rows().iter().flatten().flat_map(|work| work.actions());
        let splits_backward = actions.any(|action| action.kind == ActionKind::BackwardInput);
        let stages_by_rank = Arc::new(sample.rows().iter().map(|row| stages_of(row)).collect());
        Self { generator, sample, stages_by_rank, splits_backward }
    }

    /// The file gives the shape, and the batch too unless the options do.
    pub(super) fn given(
        model: &Architecture,
        options: &JobOptions,
        pipeline: Pipeline,
    ) -> Result<(Job, Self), JobError> {
        let (ranks, stages, microbatches) = (pipeline.rows().len() as u32, pipeline.stages(), pipeline.microbatches());
        if pipeline.is_inference() || !stages.is_multiple_of(ranks) {
            return Err(JobError::new(
                "schedule",
                "a job's schedule needs backwards, and as many stages on every rank",
            ));
        }
        let own = [("pipeline_parallel", options.pipeline_parallel, ranks), ("chunks", options.chunks, stages / ranks)];
        if let Some((field, _, found)) =
            own.into_iter().find(|(_, given, found)| given.is_some_and(|given| given != *found))
        {
            return Err(JobError::new(field, format!("the schedule's file has {found}")));
        }
        let mut options = options.clone();
        (options.pipeline_parallel, options.chunks) = (Some(ranks), Some(stages / ranks));
        if options.global_batch.is_none() {
            options.global_batch = Some(Job::new(model, &options)?.global_batch.saturating_mul(microbatches));
        }
        let job = Job::new(model, &options)?;
        if job.microbatches != microbatches {
            let message = format!(
                "it gives each replica {} microbatches, and the schedule's file has {microbatches}",
                job.microbatches
            );
            return Err(JobError::new("global_batch", message));
        }
        Ok((job, Self::new(None, pipeline)))
    }

    /// How many ranks hold each stage: two in DualPipe.
    pub(super) fn copies(&self) -> u64 {
        let held: usize = self.stages_by_rank.iter().map(Vec::len).sum();
        (held as u64).div_ceil(self.sample.stages().into())
    }

    pub(super) fn pipeline(&self, job: &Job) -> Result<Pipeline, PipelineError> {
        match self.generator {
            Some(generator) if self.sample.microbatches() < job.microbatches => {
                generator.generate(shape(job, generator, job.microbatches))
            }
            _ => Ok(self.sample.clone()),
        }
    }

    /// Megatron has no schedules but 1F1B and its interleaved form, so others get the ideal placement there.
    pub(super) fn transfers(&self, job: &Job) -> Transfers {
        match (job.framework, self.generator) {
            (_, Some(Generator::GPipe | Generator::OneFOneB)) => Transfers::Batched,
            (Framework::Megatron, Some(Generator::Interleaved)) if job.p2p_overlap => Transfers::MegatronOverlap,
            (Framework::Megatron, Some(Generator::Interleaved)) => Transfers::Batched,
            (Framework::Torchtitan, _) if self.copies() == 1 => Transfers::PyTorch2_16,
            _ => Transfers::Overlap,
        }
    }
}
