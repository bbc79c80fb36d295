//! A job as the flags of torchtitan 0.2.2.

use debubble_model::architecture::Architecture;
use debubble_model::job::{ComputePrecision, ContextExchange, Dispatcher, Job, Recompute, Sharding};

use super::pipeline::{SCHEDULES, torchtitan_layers};
use super::{flavors, recipe};
use crate::write::{Words, list};
use crate::{LaunchError, Result};

/// A key of the section `parallelism`, with its value as Python writes it.
pub(super) type Setting = (&'static str, String);

pub(crate) fn flags(model: &Architecture, job: &Job, schedule: &str, layers: &[u32]) -> Result<(Words, Vec<String>)> {
    let has_split_experts = job.expert_parallel > 1 && job.expert_tensor_parallel > 1;
    let refusals = [
        (job.tp_overlap && !job.compile, "overlaps tensor parallelism only when it compiles"),
        (
            has_split_experts && job.expert_tensor_parallel != job.tensor_parallel,
            "splits experts only by the whole tensor-parallel size",
        ),
    ];
    if let Some((_, rule)) = refusals.iter().find(|(is_broken, _)| *is_broken) {
        return Err(LaunchError::new(format!("torchtitan {rule}")));
    }
    let mut settings = degrees(job);
    if job.pipeline_parallel > 1 {
        settings.extend(pipeline(job, schedule, layers)?);
    }
    let mut words = Words::default();
    let flavor = flavors::find(model);
    words.optional("model.name", flavor.map(|own| own.0)).optional("model.flavor", flavor.map(|own| own.1));
    for (key, value) in &settings {
        words.value(&format!("parallelism.{key}"), value.trim_matches('"'));
    }
    write_rest(&mut words, job);
    Ok((words, recipe::assignments(model, job, &settings)))
}

fn degrees(job: &Job) -> Vec<Setting> {
    let replicate = if job.sharding == Sharding::None { job.data_parallel } else { job.replicate };
    let degrees = [
        ("data_parallel_replicate_degree", replicate),
        ("data_parallel_shard_degree", job.data_parallel / replicate),
        ("tensor_parallel_degree", job.tensor_parallel),
        ("context_parallel_degree", job.context_parallel),
        ("expert_parallel_degree", job.expert_parallel),
        ("pipeline_parallel_degree", job.pipeline_parallel),
    ];
    degrees.map(|(key, degree)| (key, degree.to_string())).into()
}

fn pipeline(job: &Job, schedule: &str, layers: &[u32]) -> Result<Vec<Setting>> {
    let known = SCHEDULES.iter().find(|known| known.1 == schedule);
    let (name, _, usual_chunks) =
        known.ok_or_else(|| LaunchError::new(format!("torchtitan has no {schedule} schedule")))?;
    let (total, stages, most) = (layers.iter().sum::<u32>(), job.stages(), *layers.iter().max().unwrap_or(&0) + 1);
    // Its only means are how many layers the embedding and the head count as, and the layers of a stage.
    let per_stage = |[first, last]: [u32; 2]| (total + first + last).div_ceil(stages);
    let fits = |ends: &[u32; 2]| {
        let has_stages =
            job.chunks == *usual_chunks || (total + ends[0] + ends[1]).div_ceil(per_stage(*ends)) == stages;
        has_stages && torchtitan_layers(total, stages, *ends).is_some_and(|own| own == layers)
    };
    let near = |own: u32| (most - own).saturating_sub(2)..=most - own;
    let mut ends = near(layers[0]).flat_map(|first| near(layers[layers.len() - 1]).map(move |last| [first, last]));
    let ends = ends
        .find(fits)
        .ok_or_else(|| LaunchError::new(format!("torchtitan has no flags for the layout {}", list(layers))))?;
    let mut settings = vec![
        ("pipeline_parallel_schedule", format!("\"{name}\"")),
        ("pipeline_parallel_first_stage_less_layers", ends[0].to_string()),
        ("pipeline_parallel_last_stage_less_layers", ends[1].to_string()),
    ];
    settings.extend(
        (job.chunks != *usual_chunks).then(|| ("pipeline_parallel_layers_per_stage", per_stage(ends).to_string())),
    );
    Ok(settings)
}

fn write_rest(words: &mut Words, job: &Job) {
    let has_pipeline = job.pipeline_parallel > 1;
    words.optional("parallelism.pipeline_parallel_microbatch_size", has_pipeline.then_some(job.microbatch_size));
    words.switch("parallelism.enable_async_tensor_parallel", job.tp_overlap);
    let rotation = if job.context_exchange == ContextExchange::Ring { "alltoall" } else { "allgather" };
    words.optional("parallelism.context_parallel_rotate_method", (job.context_parallel > 1).then_some(rotation));
    if job.expert_parallel > 1 {
        words.value("parallelism.expert_tensor_parallel_degree", job.expert_tensor_parallel);
        words.optional(
            "parallelism.expert_parallel_comm_backend",
            (job.dispatcher == Dispatcher::DeepEp).then_some("deepep"),
        );
    }
    words.value("training.seq_len", job.tokens).value("training.global_batch_size", job.global_batch);
    words.value("training.local_batch_size", job.microbatch_size * if has_pipeline { job.microbatches } else { 1 });
    let option = match job.recompute {
        Recompute::Selective => Some("op".into()),
        Recompute::Full if job.recompute_every > 1 => Some(job.recompute_every.to_string()),
        _ => None,
    };
    words.value("activation_checkpoint.mode", if option.is_some() { Recompute::Selective } else { job.recompute });
    words.optional("activation_checkpoint.selective_ac_option", option);
    words.switch(if job.compile { "compile.enable" } else { "compile.no-enable" }, true);
    if job.precision == ComputePrecision::Fp8 {
        words.value("model.converters", "quantize.linear.float8").value("quantize.linear.float8.filter_fqns", "output");
        words.switch("quantize.linear.float8.enable_fsdp_float8_all_gather", job.fp8_param_gather);
        words.switch("quantize.linear.float8.precompute_float8_dynamic_scale_for_fsdp", job.fp8_param_gather);
    }
}
