//! The pipeline that Megatron's arguments give: its size, its chunks, and the layers of each stage.

use debubble_model::architecture::{Architecture, MOST_LAYERS};
use debubble_model::job::JobOptions;
use debubble_schedules::internal::Layout;

use crate::arguments::Arguments;
use crate::write::list;

/// Chunks and layout are the file's only while the user gives neither, nor another size.
pub(super) fn read(arguments: &Arguments<'_>, model: &Architecture, given: &JobOptions, options: &mut JobOptions) {
    let size = arguments.number("pipeline-model-parallel-size", "pipeline_parallel").unwrap_or(1);
    options.pipeline_parallel = Some(size);
    if given.chunks.is_some() || given.layout.is_some() || given.schedule.is_some() {
        return;
    }
    let is_resized = given.pipeline_parallel.is_some_and(|own| own != size);
    let layers = model.layers.len() as u32;
    match split(arguments, layers, given.pipeline_parallel.unwrap_or(size).max(1)) {
        Ok((chunks, layout)) => (options.chunks, options.layout) = (Some(chunks), layout),
        Err(_) if is_resized => {}
        Err(cause) => arguments.fault("", cause),
    }
    if options.chunks > Some(1) {
        options.p2p_overlap = Some((!arguments.switch("no-overlap-p2p-communication", "p2p_overlap")).into());
    }
}

/// The chunks, and the layout if it is not even.
fn split(arguments: &Arguments<'_>, layers: u32, size: u32) -> Result<(u32, Option<String>), String> {
    let (number, count) = (|name| arguments.number(name, "chunks"), |name| arguments.count(name, "layout"));
    let (per_chunk, chunks) =
        (number("num-layers-per-virtual-pipeline-stage"), number("num-virtual-stages-per-pipeline-rank"));
    let layout = arguments.text("pipeline-model-parallel-layout", "layout");
    if [per_chunk.is_some(), chunks.is_some(), layout.is_some()].into_iter().filter(|is_given| *is_given).count() > 1 {
        return Err("Megatron takes only one of --num-layers-per-virtual-pipeline-stage, \
                    --num-virtual-stages-per-pipeline-rank and --pipeline-model-parallel-layout"
            .into());
    }
    if let Some(text) = layout {
        // A shell keeps the backslashes that scripts often put before `|` inside quotes.
        let text = text.replace('\\', "");
        let layout: Layout = text.parse().map_err(|cause| format!("--pipeline-model-parallel-layout: {cause}"))?;
        return Ok((divide(layout.layers().len() as u32, "stages of the layout", size, "pipeline ranks")?, Some(text)));
    }

    let [embedding, loss] = ["account-for-embedding-in-pipeline-split", "account-for-loss-in-pipeline-split"]
        .map(|name| u32::from(arguments.switch(name, "layout")));
    let counted = layers + embedding + loss;
    let chunks = match per_chunk {
        _ if size == 1 => 1,
        Some(each) => {
            divide(divide(counted, "layers", size, "pipeline ranks")?, "layers of a rank", each, "layers a chunk")?
        }
        // Older logs have only this name.
        None => chunks.or(number("virtual-pipeline-model-parallel-size")).unwrap_or(1),
    };
    let stages = size.saturating_mul(chunks);
    if stages > MOST_LAYERS + 2 {
        return Err(format!("{stages} stages are more than any model has layers"));
    }
    let ends = [count("decoder-first-pipeline-num-layers"), count("decoder-last-pipeline-num-layers")];
    if size > 1 && ends != [None, None] {
        let ranks = by_rank(layers, size, ends)?;
        let ranks = ranks.into_iter().map(|own| divide(own, "layers of a rank", chunks, "chunks"));
        return Ok((chunks, Some(list(&ranks.collect::<Result<Vec<_>, _>>()?.repeat(chunks as usize)))));
    }
    let mut even = vec![divide(counted, "layers", stages, "pipeline stages")?; stages as usize];
    even[0] -= embedding;
    even[stages as usize - 1] -= loss;
    Ok((chunks, (counted > layers && stages > 1).then(|| list(&even))))
}

/// The layers of each rank, where the first and the last may have their own counts.
fn by_rank(layers: u32, size: u32, [first, last]: [Option<u32>; 2]) -> Result<Vec<u32>, String> {
    let middle = size - u32::from(first.is_some()) - u32::from(last.is_some());
    let left = layers.checked_sub(first.unwrap_or(0).saturating_add(last.unwrap_or(0)));
    let left = left.filter(|left| middle > 0 || *left == 0);
    let left =
        left.ok_or(format!("the layers of the first and last pipeline ranks do not add up with the model's {layers}"))?;
    let each = divide(left, "other layers", middle.max(1), "other pipeline ranks")?;
    Ok(first.into_iter().chain((0..middle).map(|_| each)).chain(last).collect())
}

fn divide(count: u32, what: &str, by: u32, parts: &str) -> Result<u32, String> {
    match count.is_multiple_of(by) {
        true => Ok(count / by),
        false => Err(format!("Megatron refuses it: the {count} {what} do not divide by {by} {parts}")),
    }
}
