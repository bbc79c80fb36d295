//! Splitting a model's layers over the stages. The embedding is on the first stage, and the head on the last.

use debubble_model::architecture::Architecture;
use debubble_model::job::{Job, JobError, Recompute};
use debubble_model::layer::PartKind;
use debubble_sim::Nanos;

use super::schedule::JobSchedule;
use super::{Parts, Stage};
use crate::costs::Layout;

pub(super) fn layout(
    model: &Architecture,
    job: &Job,
    given: Option<&str>,
    parts: &Parts,
    schedule: &JobSchedule,
) -> Result<Layout, JobError> {
    let (layers, stages) = (model.layers.len() as u32, job.stages());
    match given {
        Some(text) => read(text, model, stages).map_err(|message| JobError::new("layout", message)),
        None if !job.is_megatron() => Ok(counting_the_ends(layers, stages)),
        None if layers.is_multiple_of(stages) => Ok(Layout::even(layers, stages)),
        None => Ok(balanced(model, job, parts, schedule)),
    }
}

fn read(text: &str, model: &Architecture, stages: u32) -> Result<Layout, String> {
    let layout = text.parse::<Layout>().map_err(|error| error.to_string())?;
    let (found, heads) = (layout.layers().len(), layout.multi_token_heads().iter().sum::<u32>());
    if found != stages as usize {
        Err(format!("it has {found} stages, and pipeline ranks × chunks are {stages}"))
    } else if layout.total() as usize != model.layers.len() {
        Err(format!("it has {} layers, and {} has {}", layout.total(), model.name, model.layers.len()))
    } else if heads != 0 && heads != model.multi_token_heads {
        Err(format!("it has {heads} multi-token heads, and {} has {}", model.name, model.multi_token_heads))
    } else {
        Ok(layout)
    }
}

/// The most even split in time that the job's framework can be given.
pub(super) fn by_time(model: &Architecture, job: &Job, parts: &Parts, schedule: &JobSchedule) -> Option<Layout> {
    if job.is_megatron() {
        return Some(balanced(model, job, parts, schedule));
    }
    // torchtitan can be told to count the embedding as no layer, and the head as several.
    let time = |kind| (parts.of(kind).forward.total + parts.of(kind).backward.total).as_seconds();
    let layer = time(PartKind::Layer { kind: model.kinds()[0].0, is_recomputed: job.recompute == Recompute::Full });
    let head = (time(PartKind::Head) / layer).round() as u32;
    let mut counts = Layout::even((model.layers.len() as u32).checked_add(head)?, job.stages()).layers().to_vec();
    let last = counts.last_mut()?;
    *last = last.checked_sub(head)?;
    Some(Layout::new(counts))
}

/// torchtitan counts the embedding and the head as a layer each.
fn counting_the_ends(layers: u32, stages: u32) -> Layout {
    if stages > layers + 2 {
        return Layout::even(layers, stages);
    }
    let mut counts = Layout::even(layers + 2, stages).layers().to_vec();
    counts[0] -= 1;
    counts[stages as usize - 1] -= 1;
    Layout::new(counts)
}

/// Every stage but the two ends gets a layer. Each further one goes to the rank with the least work, and there to
/// the stage with the least.
fn balanced(model: &Architecture, job: &Job, parts: &Parts, schedule: &JobSchedule) -> Layout {
    let time = |kind| parts.of(kind).forward.total + parts.of(kind).backward.total;
    let is_recomputed = job.recompute == Recompute::Full;
    let layer = time(PartKind::Layer { kind: model.kinds()[0].0, is_recomputed });
    let heads = (0..model.multi_token_heads).map(|_| time(PartKind::MultiToken));
    let (last, ranks) = (job.stages() as usize - 1, &schedule.stages_by_rank);

    let layers = model.layers.len();
    let mut counts: Vec<u32> =
        (0..=last).map(|stage| u32::from((1..last).contains(&stage) && stage <= layers)).collect();
    let left = layers as u32 - counts.iter().sum::<u32>();
    let mut loads: Vec<Nanos> = counts.iter().map(|count| layer * u64::from(*count)).collect();
    loads[0] += time(PartKind::Embedding);
    loads[last] += time(PartKind::Head) + heads.sum();
    let mut rank_loads: Vec<Nanos> =
        ranks.iter().map(|own| own.iter().map(|stage| loads[*stage as usize]).sum()).collect();
    for _ in 0..left {
        // Of equals, later ranks take it, because they hold fewer microbatches at once.
        let rank = (0..ranks.len())
            .rev()
            .filter(|rank| !ranks[*rank].is_empty())
            .min_by_key(|rank| rank_loads[*rank])
            .unwrap_or(0);
        let stage =
            ranks[rank].iter().rev().map(|stage| *stage as usize).min_by_key(|stage| loads[*stage]).unwrap_or(0);
        counts[stage] += 1;
        loads[stage] += layer;
        rank_loads[rank] += layer;
    }
    Layout::new(counts)
}

pub(super) fn stages(model: &Architecture, job: &Job, layout: &Layout, parts: &Parts, stall: Nanos) -> Vec<Stage> {
    let (last, mut layers) = (layout.layers().len() - 1, model.layers.iter().zip(1u32..));
    let unplaced_heads = model.multi_token_heads - layout.multi_token_heads().iter().sum::<u32>();
    let stage = |(index, (count, heads)): (usize, (&u32, &u32))| {
        let mut stage = Stage { forward: stall, backward: stall, backward_input: stall, ..Stage::default() };
        if index == 0 {
            stage.push(PartKind::Embedding, parts);
        }
        for (place, (kind, number)) in (0..*count).zip(layers.by_ref()) {
            let is_recomputed = job.recompute == Recompute::Full
                && job.recompute_layers.is_none_or(|most| place < most)
                && number.is_multiple_of(job.recompute_every);
            stage.push(PartKind::Layer { kind: *kind, is_recomputed }, parts);
        }
        (0..heads + if index == last { unplaced_heads } else { 0 })
            .for_each(|_| stage.push(PartKind::MultiToken, parts));
        if index == last {
            stage.push(PartKind::Head, parts);
        }
        stage
    };
    layout.layers().iter().zip(layout.multi_token_heads()).enumerate().map(stage).collect()
}

impl Stage {
    fn push(&mut self, kind: PartKind, parts: &Parts) {
        let costs = parts.of(kind);
        self.parts.push(parts.position(kind));
        self.forward += costs.forward.total;
        self.backward += costs.backward.total;
        self.backward_input += costs.backward_input.total;
        self.backward_weight += costs.backward_weight;
        self.parameters = self.parameters + costs.parameters;
    }
}
