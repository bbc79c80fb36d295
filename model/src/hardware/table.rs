//! The operator table: measured times on a grid of shapes, and its file format.

use std::collections::BTreeMap;
use std::io::{self, Write};

use debubble_sim::{JsonError, Nanos};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Access, Attention, Direction, Operator, Product, ProductPass};
use crate::TableSource;

const VERSION: u32 = 1;

/// A table may have this many points. The grid of `profile` has under a thousand.
const MOST_POINTS: usize = 10_000;

/// The device times of operators on one kind of GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OperatorTable {
    /// Where it was measured.
    pub source: TableSource,
    /// For each shape, the time of each of its [`operators`](Shape::operators).
    pub points: BTreeMap<Shape, Vec<Nanos>>,
}

/// One point of a table: the operators that share their sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Shape {
    /// The four passes, in the order of [`ProductPass::ALL`].
    Product(Product),
    /// Forward, then backward.
    Attention(Attention),
    /// One kernel.
    Memory {
        /// How it walks the memory.
        access: Access,
        /// Read and written.
        bytes: u64,
    },
    /// One step.
    Optimizer {
        /// How many it updates.
        parameters: u64,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File<'a> {
    #[serde(rename = "format")]
    _format: String,
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    source: TableSource,
    #[serde(borrow)]
    points: Vec<&'a RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Point {
    shape: Shape,
    times_ns: Vec<Nanos>,
}

impl Shape {
    /// What a point of this shape times.
    pub fn operators(self) -> Vec<Operator> {
        match self {
            Self::Product(product) => ProductPass::ALL.map(|pass| Operator::Product(product, pass)).into(),
            Self::Attention(attention) => {
                [Direction::Forward, Direction::Backward].map(|way| Operator::Attention(attention, way)).into()
            }
            Self::Memory { access, bytes } => vec![Operator::Memory { access, bytes }],
            Self::Optimizer { parameters } => vec![Operator::Optimizer { parameters }],
        }
    }
}

impl OperatorTable {
    /// The file's `format`.
    pub const FORMAT: &str = "debubble-operators";

    /// Reads a table's JSON.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        JsonError::check_header(text, Self::FORMAT, VERSION)?;
        let file: File<'_> = JsonError::parse(text, text)?;
        if let Some(extra) = file.points.get(MOST_POINTS) {
            return Err(JsonError::at(text, extra.get(), format!("a table may have at most {MOST_POINTS} points")));
        }
        let mut points = BTreeMap::new();
        for raw in file.points.iter().map(|raw| raw.get()) {
            // Placing an error scans the text, so the usual case goes without.
            let point: Point = serde_json::from_str(raw).or_else(|_| JsonError::parse(text, raw))?;
            point.check().map_err(|fault| JsonError::at(text, raw, fault))?;
            if points.insert(point.shape, point.times_ns).is_some() {
                return Err(JsonError::at(text, raw, "an earlier point has the same shape"));
            }
        }
        Ok(Self { source: file.source, points })
    }

    /// Writes the table's JSON, with a line for each point.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let source = serde_json::to_string(&self.source)?;
        write!(
            out,
            "{{\"format\": \"{}\", \"version\": {VERSION},\n\"source\": {source},\n\"points\": [",
            Self::FORMAT
        )?;
        for (index, (&shape, times)) in self.points.iter().enumerate() {
            let point = serde_json::to_string(&Point { shape, times_ns: times.clone() })?;
            write!(out, "{}\n{point}", if index == 0 { "" } else { "," })?;
        }
        writeln!(out, "\n]}}")
    }

    /// Every operator with its time.
    pub fn measurements(&self) -> impl Iterator<Item = (Operator, Nanos)> {
        self.points.iter().flat_map(|(shape, times)| shape.operators().into_iter().zip(times.iter().copied()))
    }
}

impl Point {
    fn check(&self) -> Result<(), String> {
        let operators = self.shape.operators();
        let has_work = match self.shape {
            Shape::Attention(shape) if shape.kv_heads == 0 || shape.qk_size == 0 || shape.v_size == 0 => false,
            Shape::Product(_) | Shape::Attention(_) => operators[0].flops() > 0.0,
            Shape::Memory { .. } | Shape::Optimizer { .. } => operators[0].bytes() > 0.0,
        };
        if self.times_ns.len() != operators.len() {
            Err(format!("this shape needs {} times, and has {}", operators.len(), self.times_ns.len()))
        } else if !has_work || self.times_ns.contains(&Nanos::ZERO) {
            Err("sizes and times must be above zero".into())
        } else {
            Ok(())
        }
    }
}
