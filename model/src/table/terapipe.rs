//! TeraPipe's two files. Their times are in seconds, and fields that we do not know are passed over.

use std::io::{self, Write};

use debubble_sim::internal::{LinkCurve, LinkOp, SizeUnit, Unique, limits, misspelt_field};
use debubble_sim::{JsonError, Nanos};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

use super::{MeasuredTime, Measurement, ModelPart, PointKey, PointOutcome, Table};

#[derive(Clone, Copy)]
struct Seconds(Nanos);

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = f64::deserialize(deserializer)?;
        if (0.0..=limits::TOTAL_TIME.as_seconds()).contains(&seconds) {
            Ok(Self(Nanos::from_seconds(seconds)))
        } else {
            Err(de::Error::custom(format!("{seconds:?} is not a time between 0 and 100 years, in seconds")))
        }
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_seconds())
    }
}

/// `py_` is the host's time before it waits for the device.
#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with `forward_mean` and `backward_mean`")]
struct Entry {
    py_forward_mean: Option<Seconds>,
    forward_mean: Seconds,
    py_backward_mean: Option<Seconds>,
    backward_mean: Seconds,
    update_mean: Option<Seconds>,
    py_forward_std: Option<Seconds>,
    forward_std: Option<Seconds>,
    py_backward_std: Option<Seconds>,
    backward_std: Option<Seconds>,
    update_std: Option<Seconds>,
}

impl Entry {
    fn measurement(&self) -> Measurement {
        let timing = |mean: Seconds, others: [Option<Seconds>; 3]| {
            let [spread, host, host_spread] = others.map(|seconds| seconds.map(|seconds| seconds.0));
            MeasuredTime { mean: mean.0, spread, host, host_spread }
        };
        Measurement {
            forward: Some(timing(self.forward_mean, [self.forward_std, self.py_forward_mean, self.py_forward_std])),
            backward: Some(timing(
                self.backward_mean,
                [self.backward_std, self.py_backward_mean, self.py_backward_std],
            )),
            update: self.update_mean.map(|mean| timing(mean, [self.update_std, None, None])),
            ..Measurement::default()
        }
    }

    /// TeraPipe's scripts index every field, so what was not measured is written as 0.
    fn of(costs: &Measurement) -> Self {
        let [forward, _, input, weight, update] = costs.timings().map(Option::unwrap_or_default);
        let backward = costs.backward.unwrap_or(MeasuredTime::new(input.mean + weight.mean));
        let or_zero = |time: Option<Nanos>| Some(Seconds(time.unwrap_or_default()));
        Self {
            py_forward_mean: or_zero(forward.host),
            forward_mean: Seconds(forward.mean),
            py_backward_mean: or_zero(backward.host),
            backward_mean: Seconds(backward.mean),
            update_mean: Some(Seconds(update.mean)),
            py_forward_std: or_zero(forward.host_spread),
            forward_std: or_zero(forward.spread),
            py_backward_std: or_zero(backward.host_spread),
            backward_std: or_zero(backward.spread),
            update_std: or_zero(update.spread),
        }
    }
}

/// Reads `<batch>_<tokens>_<context>`.
pub(super) fn parse_key(name: &str) -> Option<PointKey> {
    match name.split('_').map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()?[..] {
        [batch, tokens, context] if batch > 0 && tokens > 0 => {
            Some(PointKey::new(ModelPart::Layer, batch, tokens).with_context(context))
        }
        _ => None,
    }
}

pub(super) fn read_layers(text: &str, entries: &IndexMap<String, &RawValue>) -> Result<Table, JsonError> {
    let mut table = Table::default();
    for (name, raw) in entries {
        let key = parse_key(name).ok_or_else(|| {
            JsonError::at(text, raw.get(), format!("`{name}` is not a key of the form <batch>_<tokens>_<context>"))
        })?;
        let entry: Entry = JsonError::parse(text, raw.get()).map_err(|mut error| {
            error.message.insert_str(0, &format!("`{name}`: "));
            error
        })?;
        let Unique(fields) = JsonError::parse(text, raw.get())?;
        if let Some(slip) = misspelt_field("update_mean", fields.keys()) {
            return Err(JsonError::at(text, raw.get(), format!("`{name}`: {slip}")));
        }
        if table.points.insert(key, PointOutcome::Measured(entry.measurement())).is_some() {
            return Err(JsonError::at(text, raw.get(), format!("the {key} is listed twice")));
        }
    }
    Ok(table)
}

pub(super) fn read_communication(text: &str) -> Result<Table, JsonError> {
    #[derive(Deserialize)]
    struct FileJson<'a> {
        tensor_sizes: Vec<u64>,
        #[serde(borrow)]
        mean: &'a RawValue,
    }
    let file: FileJson<'_> = JsonError::parse(text, text)?;
    let times: Vec<Seconds> = JsonError::parse(text, file.mean.get())?;
    if times.is_empty() || times.len() != file.tensor_sizes.len() {
        let problem = format!("`mean` has {} times for {} `tensor_sizes`", times.len(), file.tensor_sizes.len());
        return Err(JsonError::at(text, file.mean.get(), problem));
    }
    let samples = file.tensor_sizes.into_iter().zip(times.into_iter().map(|seconds| seconds.0)).collect();
    let curve = LinkCurve { unit: SizeUnit::Tokens, ..LinkCurve::new(LinkOp::Send, samples) };
    Ok(Table { links: vec![curve], ..Table::default() })
}

impl Table {
    /// Writes the layer's points at one tensor-parallel size in TeraPipe's format, which has no
    /// place for anything else.
    pub fn write_terapipe(&self, tensor_parallel: u32, out: &mut dyn Write) -> io::Result<()> {
        let entries: IndexMap<String, Entry> = self
            .measured()
            .filter(|(key, _)| key.part == ModelPart::Layer && key.tensor_parallel == tensor_parallel)
            .map(|(key, costs)| (format!("{}_{}_{}", key.batch, key.tokens, key.context), Entry::of(costs)))
            .collect();
        serde_json::to_writer_pretty(&mut *out, &entries)?;
        writeln!(out)
    }
}
