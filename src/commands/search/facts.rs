//! What a search adds to its winner's summary.

use debubble_schedules::internal::Layout;
use debubble_schedules::{Search, SearchResult, Shape, StageOrder};
use debubble_sim::Nanos;

use super::{ChunkChoice, Figure};
use crate::schedule::Fact;

pub fn bound(found: &SearchResult, time: Nanos, objective: Figure) -> Fact {
    let bound = found.lower_bound;
    let subject = if objective == Figure::Span { format!("the span of {time}") } else { "this".into() };
    let text = if time <= bound {
        format!("{bound}, so {subject} is optimal")
    } else {
        format!("{bound}, so {subject} is within {} of optimal", percent(time - bound, time))
    };
    Fact::new("bound", text)
        .field("objective", if objective == Figure::Span { "span" } else { "step" })
        .field("lower_bound_ns", bound.0)
        .field("optimal", time <= bound)
}

pub fn built_in(found: &SearchResult) -> Fact {
    let Some((generator, time)) = found.best_built_in else {
        return Fact::new("built-ins", "none fits").field("best_built_in", ());
    };
    let name = generator.name();
    let text = if time == found.time {
        format!("this is {name}")
    } else {
        format!("the best, {name}, takes {time}; this saves {}", percent(time - found.time, time))
    };
    Fact::new("built-ins", text).field("best_built_in", serde_json::json!({"name": name, "time_ns": time}))
}

pub fn stages(found: &SearchResult, chunks: &ChunkChoice, layout: Option<&Layout>) -> Fact {
    let (stages, own) = (found.pipeline.stages(), chunks.own_stages);
    let count = stages / found.pipeline.rows().len() as u32;
    let place = match found.stage_order {
        StageOrder::V => ", in a V",
        StageOrder::Looped => ", in a loop",
        _ => "",
    };
    let rescaled = if stages != own && layout.is_none() {
        format!("; the costs of {own} stages are spread over {stages}")
    } else {
        String::new()
    };
    Fact::new("chunks", format!("{count} on each worker{place}{rescaled}"))
        .field("chunks", count)
        .field("stage_order", found.stage_order.name())
}

pub fn layout(layout: &Layout) -> Fact {
    Fact::new("layout", format!("--layout {layout} or --layout '{}'", layout.to_megatron()))
        .field("layout", layout.to_string())
        .field("megatron_layout", layout.to_megatron())
}

pub fn megatron(search: &Search, found: &SearchResult, layout: Option<&Layout>) -> Option<Fact> {
    let transfers = Some(search.lowering.transfers).filter(|transfers| transfers.is_megatrons())?;
    let mut shape = Shape::new(search.workers, search.microbatches);
    shape.chunks = Some(found.pipeline.stages() / search.workers);
    let flags = found.best_built_in?.0.megatron_shape(shape).ok()?.megatron_flags(transfers, layout);
    Some(Fact::new("Megatron", &flags).field("megatron_flags", flags))
}

/// Never 0.00%, which would read as nothing.
fn percent(part: Nanos, whole: Nanos) -> String {
    format!("{:.2}%", (100.0 * part.0 as f64 / whole.0 as f64).max(0.01))
}
