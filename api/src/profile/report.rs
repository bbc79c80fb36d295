//! What `profile` prints.

use std::collections::BTreeSet;
use std::io::{self, Write};

use debubble_gpu::RankLayout;
use debubble_model::hardware::{Operator, OperatorTable, Precision, Shape};
use debubble_model::{Estimator, ModelPart, PointKey, PointOutcome, Table};
use debubble_reports::internal::printable;
use debubble_sim::internal::LinkCurve;
use debubble_sim::{Bytes, Nanos, Warning};
use serde::{Serialize, Serializer};

use crate::command::{Outcome, Report};
use crate::gpu::describe_ranks;
use crate::table_file::{TableFile, serialize_written};
use crate::text::Text;

/// The measured table. It serialises as that table's file.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct ProfileReport {
    table: Profiled,
    #[serde(skip)]
    warnings: Vec<Warning>,
}

#[derive(Clone, Debug)]
enum Profiled {
    Latencies(Box<TableFile>, Measured),
    Operators(OperatorTable),
}

impl Serialize for Profiled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Latencies(table, _) => table.serialize(serializer),
            Self::Operators(table) => serialize_written(|out| table.write_json(out), serializer),
        }
    }
}

/// The part of the table that was asked for.
#[derive(Clone, Debug)]
pub(super) enum Measured {
    Points(Vec<PointKey>),
    Links(RankLayout, Vec<LinkCurve>),
}

impl ProfileReport {
    pub(super) fn new(table: Table, measured: Measured, warnings: Vec<Warning>) -> Self {
        Self { table: Profiled::Latencies(Box::new(TableFile(table)), measured), warnings }
    }

    pub(super) fn of_operators(table: OperatorTable, warnings: Vec<Warning>) -> Self {
        Self { table: Profiled::Operators(table), warnings }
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
        match &self.table {
            Profiled::Operators(table) => write_operators(table, out),
            Profiled::Latencies(table, Measured::Points(keys)) => write_points(&table.0, keys, out),
            Profiled::Latencies(_, Measured::Links(layout, curves)) => write_links(layout, curves, out),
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

pub(super) fn family(shape: Shape) -> &'static str {
    match shape {
        Shape::Product(product) => match (product.precision, product.experts) {
            (Precision::Bf16, 1) => "bf16 products",
            (Precision::Bf16, _) => "bf16 grouped products",
            (Precision::Fp8, 1) => "FP8 products",
            (Precision::Fp8, _) => "FP8 grouped products",
        },
        Shape::Attention(_) => "attention",
        Shape::Memory { .. } => "memory-bound kernels",
        Shape::Optimizer { .. } => "optimizer",
    }
}

/// A line for each family, with its best rate.
fn write_operators(table: &OperatorTable, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "operators on one {}\n", printable(table.source.gpu.as_deref().unwrap_or("GPU")))?;
    writeln!(out, "family                 points   best rate")?;
    let points: Vec<_> = table.points.iter().collect();
    for own in points.chunk_by(|a, b| family(*a.0) == family(*b.0)) {
        let is_compute = matches!(own[0].0, Shape::Product(_) | Shape::Attention(_));
        let (work, unit): (fn(&Operator) -> f64, _) =
            if is_compute { (|own| own.flops() / 1e12, "TFLOP/s") } else { (|own| own.bytes() / 1e9, "GB/s") };
        let rate = |(operator, time): (Operator, &Nanos)| work(&operator) / time.as_seconds();
        let rates = own.iter().flat_map(|(shape, times)| shape.operators().into_iter().zip(*times).map(rate));
        writeln!(out, "{:<22} {:>6} {:>6.0} {unit}", family(*own[0].0), own.len(), rates.fold(0.0, f64::max))?;
    }
    Ok(())
}
