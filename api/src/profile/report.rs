//! What `profile` prints.

use std::collections::BTreeSet;
use std::io::{self, Write};

use debubble_gpu::RankLayout;
use debubble_model::{Estimator, ModelPart, PointKey, PointOutcome, Table};
use debubble_reports::internal::printable;
use debubble_sim::internal::LinkCurve;
use debubble_sim::{Bytes, Warning};
use serde::Serialize;

use crate::command::{Outcome, Report};
use crate::gpu::describe_ranks;
use crate::table_file::TableFile;
use crate::text::Text;

/// The measured table. It serialises as that table's file.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct ProfileReport {
    table: TableFile,
    #[serde(skip)]
    measured: Measured,
    #[serde(skip)]
    warnings: Vec<Warning>,
}

/// The part of the table that was asked for.
#[derive(Clone, Debug)]
pub(super) enum Measured {
    Points(Vec<PointKey>),
    Links(RankLayout, Vec<LinkCurve>),
}

impl ProfileReport {
    pub(super) fn new(table: Table, measured: Measured, warnings: Vec<Warning>) -> Self {
        Self { table: TableFile(table), measured, warnings }
    }
}

impl Report for ProfileReport {
    fn outcome(&self) -> Outcome {
        Outcome::Safe
    }

    fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        match &self.measured {
            Measured::Points(keys) => write_points(&self.table.0, keys, out),
            Measured::Links(layout, curves) => write_links(layout, curves, out),
        }
    }
}

/// The tensor-parallel sizes at which `keys` have a layer, sorted.
pub(super) fn layer_sizes(keys: &[PointKey]) -> Vec<u32> {
    let sizes = keys.iter().filter(|key| key.part == ModelPart::Layer).map(|key| key.tensor_parallel);
    sizes.collect::<BTreeSet<_>>().into_iter().collect()
}

fn write_points(table: &Table, keys: &[PointKey], out: &mut dyn Write) -> io::Result<()> {
    let name = table.model.as_ref().map_or("", |model| &model.name);
    writeln!(out, "{} on one {}\n", printable(name), printable(table.source.gpu.as_deref().unwrap_or("GPU")))?;
    write!(out, "part       TP  batch  tokens  context")?;
    ["F", "B", "I", "W", "update", "kept"].iter().try_for_each(|title| write!(out, "{title:>11}"))?;
    for key in BTreeSet::from_iter(keys) {
        let PointKey { tensor_parallel, batch, tokens, context, .. } = key;
        write!(out, "\n{:<9} {tensor_parallel:>3} {batch:>6} {tokens:>7} {context:>8}", key.part.name())?;
        let Some(PointOutcome::Measured(costs)) = table.points.get(key) else {
            write!(out, "   out of memory")?;
            continue;
        };
        let times = [costs.forward, costs.backward, costs.backward_input, costs.backward_weight, costs.update];
        let cells = times.map(|time| time.map(|time| time.mean.to_string()));
        for cell in cells.into_iter().chain([costs.activation.map(|bytes| bytes.to_string())]) {
            write!(out, "{:>11}", cell.as_deref().unwrap_or("-"))?;
        }
    }
    writeln!(out)?;
    for size in layer_sizes(keys) {
        if let Some(fit) = Estimator::new(table, ModelPart::Layer, size).and_then(|layer| layer.context_fit()) {
            writeln!(out, "context at tensor-parallel {size}: {fit}")?;
        }
    }
    Ok(())
}

fn write_links(layout: &RankLayout, curves: &[LinkCurve], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}, {}\n", printable(&layout.gpu_name), describe_ranks(layout))?;
    writeln!(out, "operation      ranks  nodes   smallest       time    largest       time      speed")?;
    for curve in curves {
        let (Some(first), Some(last)) = (curve.times.first(), curve.times.last()) else { continue };
        write!(out, "{:<15} {:>4} {:>6}", curve.operation.name(), curve.gpus.unwrap_or(0), curve.nodes.unwrap_or(0))?;
        for (size, time) in [first, last] {
            write!(out, "{:>11}{:>11}", Bytes(*size).to_string(), time.to_string())?;
        }
        writeln!(out, "{:>6.1} GB/s", last.0 as f64 / last.1.0.max(1) as f64)?;
    }
    Ok(())
}
