//! What costs add to a summary.

use debubble_schedules::internal::{CostModel, Layout};
use debubble_schedules::{Costs, StageCosts};
use debubble_sim::internal::Contention;
use debubble_sim::{Nanos, Timeline};
use serde_json::{Value, json};

use crate::schedule::{Fact, Schedule};

/// Says what a stage costs, wherever the user did not type that very figure.
pub fn add_stage_costs(schedule: &mut Schedule, model: &CostModel) {
    let has_layers = model.layers().is_some();
    if has_layers || model.has_tables() {
        schedule.reporters.push(Box::new(move |schedule, _| {
            let Some(pipeline) = &schedule.pipeline else { return Ok(Vec::new()) };
            Ok(has_layers.then(|| layers(&pipeline.costs)).into_iter().chain([stage_costs(&pipeline.costs)]).collect())
        }));
    }
}

fn layers(costs: &Costs) -> Fact {
    let layout = Layout::new(costs.stages.iter().map(|stage| stage.layers).collect());
    let text = match layout.layers() {
        [first, rest @ ..] if rest.iter().all(|other| other == first) => format!("{first} on each stage"),
        _ => format!("split {layout}"),
    };
    Fact::new("layers", format!("{}, {text}", layout.total())).field("layers", layout.layers())
}

fn stage_costs(costs: &Costs) -> Fact {
    let range = |name: &str, time: fn(&StageCosts) -> Nanos| {
        let (least, most) = (costs.stages.iter().map(time).min()?, costs.stages.iter().map(time).max()?);
        let (least, most) = (least.to_string(), Some(most).filter(|most| *most > Nanos::ZERO)?.to_string());
        Some(if least == most { format!("{name} {most}") } else { format!("{name} {least} to {most}") })
    };
    let parts = [
        range("F", |stage| stage.forward),
        range("B", |stage| stage.backward),
        range("update", |stage| stage.update),
        (costs.message.0 > 0).then(|| format!("a message of {}", costs.message)),
    ];
    let entry = |stage: &StageCosts| {
        json!({
            "forward_ns": stage.forward,
            "backward_ns": stage.backward,
            "backward_input_ns": stage.backward_input,
            "backward_weight_ns": stage.backward_weight,
            "update_ns": stage.update,
            "activation_bytes": stage.activation,
            "kept_for_weight_bytes": stage.kept_for_weight,
        })
    };
    Fact::new("a stage", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
        .field("stage_costs", costs.stages.iter().map(entry).collect::<Value>())
        .field("message_bytes", costs.message.0)
}

/// Adds tokens per second, unless the times are only the defaults.
pub fn add_throughput(schedule: &mut Schedule, model: &CostModel) {
    let of_pipeline = schedule.pipeline.as_ref().map(|loaded| {
        u64::from(loaded.pipeline.microbatches() / loaded.costs.slice_count()) * u64::from(loaded.costs.replicas())
    });
    let Some((microbatches, tokens)) = schedule.microbatches.or(of_pipeline).zip(model.tokens()) else { return };
    let tokens = microbatches as f64 * f64::from(model.microbatch_size()) * f64::from(tokens);
    let gpus = schedule.program.worker_count() as u64 * u64::from(model.cluster().tensor_parallel);
    if model.knows_times() {
        schedule.reporters.push(Box::new(move |_, timeline| Ok(Vec::from_iter(throughput(timeline, tokens, gpus)))));
    }
}

fn throughput(timeline: &Timeline<'_>, tokens: f64, gpus: u64) -> Option<Fact> {
    let step = Some(timeline.step_time()).filter(|step| *step > Nanos::ZERO && timeline.is_complete())?;
    let rate = tokens / step.as_seconds();
    let each = rate / gpus as f64;
    let shared = if gpus > 1 { format!(" on {gpus} GPUs, {each:.0} on each") } else { String::new() };
    let fact = Fact::new("throughput", format!("{rate:.0} tokens/s{shared}"));
    Some(fact.field("tokens_per_second", rate).field("tokens_per_second_per_gpu", each).field("gpus", gpus))
}

pub fn contention(timeline: &Timeline<'_>, contention: &Contention) -> Fact {
    let causes = [
        contention.shared_links.is_some().then(|| "shared links".into()),
        (contention.slowdown > 1.0).then(|| format!("compute {} times slower under transfers", contention.slowdown)),
    ];
    let causes = causes.into_iter().flatten().collect::<Vec<String>>().join(" and ");
    let alone = timeline.graph().simulate().step_time();
    Fact::new("contention", format!("{causes}; without that, as in an exported program, the step takes {alone}"))
        .field("step_time_without_contention_ns", alone.0)
}
