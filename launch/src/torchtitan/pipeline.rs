//! torchtitan's pipeline: its schedule, its stages, and how it deals out the layers.

use debubble_model::architecture::{Architecture, MOST_LAYERS};
use debubble_model::job::JobOptions;

use crate::arguments::Arguments;
use crate::write::list;

/// torchtitan's name of each schedule, ours, and its usual chunks.
pub(super) const SCHEDULES: [(&str, &str, u32); 7] = [
    ("1F1B", "1f1b", 1),
    ("GPipe", "gpipe", 1),
    ("Interleaved1F1B", "interleaved", 2),
    ("LoopedBFS", "looped-bfs", 2),
    ("InterleavedZeroBubble", "interleaved-zb", 2),
    ("ZBVZeroBubble", "zb-v", 2),
    ("DualPipeV", "dualpipe-v", 2),
];

/// The layers that torchtitan gives each stage, where the embedding counts as `first` layers and the head as `last`.
/// Earlier stages take any extra. `None` if it refuses.
pub fn torchtitan_layers(layers: u32, stages: u32, [first, last]: [u32; 2]) -> Option<Vec<u32>> {
    if stages == 1 {
        return Some(vec![layers]);
    }
    let counted = layers.checked_add(first)?.checked_add(last)?;
    let each = counted.checked_div(stages).filter(|each| *each >= first.max(last).max(1) && stages <= MOST_LAYERS)?;
    let mut split: Vec<u32> = (0..stages).map(|stage| each + u32::from(stage < counted % stages)).collect();
    split[0] -= first;
    split[stages as usize - 1] -= last;
    Some(split)
}

/// The schedule, chunks and layout are the file's only while the user gives none of them.
pub(super) fn read(settings: &Arguments<'_>, model: &Architecture, given: &JobOptions, options: &mut JobOptions) {
    let size = given.pipeline_parallel.or(options.pipeline_parallel).unwrap_or(1);
    if size <= 1 || given.schedule.is_some() {
        return;
    }
    let name = settings.text("parallelism.pipeline-parallel-schedule", "schedule").unwrap_or("1F1B");
    let csv = settings.text("parallelism.pipeline-parallel-schedule-csv", "schedule").filter(|path| !path.is_empty());
    let known = SCHEDULES.iter().find(|known| known.0.eq_ignore_ascii_case(name));
    let Some((schedule, usual_chunks)) = csv.map(|path| (path, 2)).or(known.map(|known| (known.1, known.2))) else {
        return settings.fault("schedule", format_args!("the pipeline schedule {name:?} is not known"));
    };
    if given.chunks.is_some_and(|chunks| (chunks > 1) != (usual_chunks > 1)) {
        return;
    }
    options.schedule = Some(schedule.into());
    if schedule == "dualpipe-v" && options.expert_parallel > Some(1) {
        settings.warn("DualPipeV's overlap of expert exchanges is left out; add it with --ep-overlap on");
    }
    if given.layout.is_none() {
        match split(settings, model.layers.len() as u32, size, given.chunks, usual_chunks) {
            Ok(layers) => (options.chunks, options.layout) = (Some(layers.len() as u32 / size), Some(list(&layers))),
            Err(cause) => settings.fault("layout", format_args!("torchtitan refuses it: {cause}")),
        }
    }
}

fn split(
    settings: &Arguments<'_>,
    layers: u32,
    size: u32,
    chunks: Option<u32>,
    usual: u32,
) -> Result<Vec<u32>, String> {
    let ends = [
        "parallelism.pipeline-parallel-first-stage-less-layers",
        "parallelism.pipeline-parallel-last-stage-less-layers",
    ]
    .map(|name| settings.count(name, "layout").unwrap_or(1));
    let counted = layers.saturating_add(ends[0]).saturating_add(ends[1]);
    let by_layers =
        settings.number("parallelism.pipeline-parallel-layers-per-stage", "chunks").map(|each| counted.div_ceil(each));
    let stages = by_layers.filter(|_| chunks.is_none()).unwrap_or(size.saturating_mul(chunks.unwrap_or(usual)));
    let split =
        match settings.words("parallelism.module-fqns-per-model-part", "layout").filter(|parts| !parts.is_empty()) {
            Some(parts) => parts.iter().map(|part| part.matches("layers.").count() as u32).collect(),
            None => {
                torchtitan_layers(layers, stages, ends).ok_or(format!("{layers} layers cannot fill {stages} stages"))?
            }
        };
    let stages = split.len() as u32;
    if !stages.is_multiple_of(size) || (stages > size) != (usual > 1) {
        let needed = if usual > 1 { "the same number, at least 2," } else { "one" };
        return Err(format!("there are {stages} stages, and this schedule needs {needed} on each of {size} ranks"));
    }
    Ok(split)
}
