//! What a table holds, in a few lines.

use std::io::{self, Write};

use debubble_model::{Estimator, PointKey, Table};
use debubble_sim::Bytes;
use debubble_sim::internal::{LinkCurve, SizeUnit};

/// Writes where a table was measured, the keys that it covers, and how well its context model fits.
pub fn write_table_contents(table: &Table, out: &mut dyn Write) -> io::Result<()> {
    let mut line = |label: &str, text: &str| writeln!(out, "{label:<10} {text}");
    let source = &table.source;
    let details = source.details.iter().map(|(name, value)| format!("{name} {value}"));
    let origin: Vec<String> = source.gpu.iter().chain(&source.tool).cloned().chain(details).collect();
    if !origin.is_empty() {
        line("source", &origin.join(", "))?;
    }
    if let Some(model) = &table.model {
        line("model", &format!("{}: {} layers, hidden size {}", model.name, model.layers, model.hidden))?;
    }
    let keys: Vec<PointKey> = table.measured().map(|(key, _)| key).collect();
    for same in keys.chunk_by(|a, b| (a.part, a.tensor_parallel) == (b.part, b.tensor_parallel)) {
        let PointKey { part, tensor_parallel, .. } = same[0];
        let (batches, tokens) = (range(same, |key| key.batch), range(same, |key| key.tokens));
        let points = same.len();
        line(
            part.name(),
            &format!("tensor-parallel {tensor_parallel}: {points} points, batch {batches}, tokens {tokens}"),
        )?;
        let has_context = same.iter().any(|key| key.context > 0);
        if let Some(fit) = has_context.then(|| Estimator::new(table, part, tensor_parallel)?.context_fit()).flatten() {
            line("", &format!("context {}: {fit}", range(same, |key| key.context)))?;
        }
    }
    if table.points.len() > keys.len() {
        line("left out", &format!("{} points that ran out of memory", table.points.len() - keys.len()))?;
    }
    if let Some(microbatches) = table.stages.iter().map(|stage| stage.microbatches.len()).max() {
        let own =
            if microbatches > 0 { format!(", with the times of {microbatches} microbatches") } else { String::new() };
        line("stages", &format!("{}{own}", table.stages.len()))?;
    }
    for curve in &table.links {
        let end = |(size, time): &(u64, _)| match curve.unit {
            SizeUnit::Tokens => format!("{size} tokens in {time}"),
            _ => format!("{} in {time}", Bytes(*size)),
        };
        let ends: Vec<String> =
            curve.times.first().into_iter().chain(curve.times.iter().skip(1).next_back()).map(end).collect();
        line("link", &format!("{}: {}", curve_name(curve), ends.join(" to ")))?;
    }
    Ok(())
}

fn range(keys: &[PointKey], value: fn(&PointKey) -> u32) -> String {
    let (least, most) = (keys.iter().map(value).min().unwrap_or(0), keys.iter().map(value).max().unwrap_or(0));
    if least == most { most.to_string() } else { format!("{least} to {most}") }
}

pub(super) fn curve_name(curve: &LinkCurve) -> String {
    let gpus = curve.gpus.map_or_else(String::new, |gpus| format!(", {gpus} GPUs"));
    let nodes = curve.nodes.filter(|nodes| *nodes > 1).map_or_else(String::new, |nodes| format!(" on {nodes} nodes"));
    format!("{}{gpus}{nodes}", curve.operation)
}
