//! Our own file format for tables.

use std::collections::BTreeMap;
use std::io::{self, Write};

use debubble_sim::JsonError;
use debubble_sim::internal::{LinkCurve, LinkOp, SizeUnit, Unique, limits, misspelt_field, null_as_default};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    MeasuredTime, Measurement, ModelShape, PointKey, PointOutcome, StageMeasurements, Table, TableSource, terapipe,
};

const FORMAT: &str = "debubble-table";
const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileJson<'a> {
    #[serde(rename = "format")]
    _format: String,
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default, deserialize_with = "null_as_default")]
    source: TableSource,
    #[serde(borrow)]
    model: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "null_as_default")]
    points: Vec<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "null_as_default")]
    stages: Vec<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "null_as_default")]
    links: Vec<&'a RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PointJson {
    key: PointKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    costs: Option<Measurement>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "std::ops::Not::not")]
    out_of_memory: bool,
}

/// Tells the three kinds of file apart by their fields.
pub(super) fn read_any(text: &str) -> Result<Table, JsonError> {
    let Unique(fields) = JsonError::parse(text, text)?;
    if fields.contains_key("format") {
        read(text)
    } else if fields.contains_key("tensor_sizes") {
        terapipe::read_communication(text)
    } else if fields.keys().any(|name| terapipe::parse_key(name).is_some()) {
        terapipe::read_layers(text, &fields)
    } else if let Some(slip) = ["format", "tensor_sizes"].iter().find_map(|name| misspelt_field(name, fields.keys())) {
        Err(JsonError::at(text, text, slip))
    } else {
        let problem = format!(
            "this is not a latency table: ours has \"format\": \"{FORMAT}\", TeraPipe's has keys such as \"1_2048_0\", \
             and its communication file has \"tensor_sizes\""
        );
        Err(JsonError::at(text, text, problem))
    }
}

fn read(text: &str) -> Result<Table, JsonError> {
    JsonError::check_header(text, FORMAT, VERSION)?;
    let file: FileJson<'_> = JsonError::parse(text, text)?;
    let mut points = BTreeMap::new();
    for raw in &file.points {
        let point = checked(text, raw, check_point)?;
        if points.insert(point.key, point.costs.map_or(PointOutcome::OutOfMemory, PointOutcome::Measured)).is_some() {
            return Err(JsonError::at(text, raw.get(), format!("the {} is listed twice", point.key)));
        }
    }
    let check_model = |model: &ModelShape| model.check().map_err(|error| error.to_string());
    Ok(Table {
        source: file.source,
        model: file.model.map(|raw| checked(text, raw, check_model)).transpose()?,
        points,
        stages: file.stages.iter().map(|raw| checked(text, raw, check_stage)).collect::<Result<_, _>>()?,
        links: file.links.iter().map(|raw| checked(text, raw, check_curve)).collect::<Result<_, _>>()?,
    })
}

fn checked<'a, T: Deserialize<'a>>(
    text: &str,
    raw: &'a RawValue,
    check: impl Fn(&T) -> Result<(), String>,
) -> Result<T, JsonError> {
    let value = JsonError::parse(text, raw.get())?;
    check(&value).map_err(|problem| JsonError::at(text, raw.get(), problem))?;
    Ok(value)
}

fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn check_point(point: &PointJson) -> Result<(), String> {
    let PointKey { batch, tokens, tensor_parallel, .. } = point.key;
    require(batch.min(tokens).min(tensor_parallel) > 0, "`batch`, `tokens` and `tensor_parallel` start at 1")?;
    require(point.costs.is_some() != point.out_of_memory, "a point has either `costs` or \"out_of_memory\": true")?;
    require(point.costs.is_none_or(|costs| costs.forward.is_some()), "this point has no `forward`")?;
    point.costs.iter().try_for_each(check_measurement)
}

fn check_stage(stage: &StageMeasurements) -> Result<(), String> {
    require(stage.costs.forward.is_some(), "this stage's `costs` have no `forward`")?;
    check_measurement(&Measurement { forward: stage.transfer, activation: stage.message, ..Measurement::default() })?;
    stage.microbatches.iter().chain([&stage.costs]).try_for_each(check_measurement)
}

fn check_measurement(costs: &Measurement) -> Result<(), String> {
    let fits = |timing: &MeasuredTime| timing.mean <= limits::TOTAL_TIME;
    require(costs.timings().iter().flatten().all(fits), "a time is over the limit of 100 years")?;
    let largest = costs.activation.max(costs.kept_for_weight).unwrap_or_default();
    require(largest.0 <= limits::BYTES, "a size is over the limit of 1 PiB")
}

fn check_curve(curve: &LinkCurve) -> Result<(), String> {
    require(!curve.times.is_empty(), "this link has no `times_ns`")?;
    require(curve.times.is_sorted_by(|a, b| a.0 < b.0), "the sizes in `times_ns` must rise")?;
    require(curve.gpus.is_none_or(|gpus| gpus >= 2), "a link needs at least 2 `gpus`")?;
    require(curve.nodes != Some(0), "`nodes` starts at 1")?;
    require(curve.unit == SizeUnit::Bytes || curve.operation == LinkOp::Send, "only a send is measured by tokens")
}

impl Table {
    /// Writes our own format, with a line for each point, stage and link.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{{\"format\": \"{FORMAT}\", \"version\": {VERSION},\n \"source\": ")?;
        serde_json::to_writer(&mut *out, &self.source)?;
        if let Some(model) = &self.model {
            write!(out, ",\n \"model\": ")?;
            serde_json::to_writer(&mut *out, model)?;
        }
        let points = self.points.iter().map(|(key, outcome)| match outcome {
            PointOutcome::Measured(costs) => PointJson { key: *key, costs: Some(*costs), out_of_memory: false },
            PointOutcome::OutOfMemory => PointJson { key: *key, costs: None, out_of_memory: true },
        });
        write_list(out, "points", points)?;
        write_list(out, "stages", self.stages.iter())?;
        write_list(out, "links", self.links.iter())?;
        writeln!(out, "}}")
    }
}

fn write_list(out: &mut dyn Write, name: &str, items: impl ExactSizeIterator<Item: Serialize>) -> io::Result<()> {
    if items.len() == 0 {
        return Ok(());
    }
    write!(out, ",\n \"{name}\": [")?;
    for (index, item) in items.enumerate() {
        write!(out, "{}\n  ", if index == 0 { "" } else { "," })?;
        serde_json::to_writer(&mut *out, &item)?;
    }
    write!(out, "\n ]")
}
