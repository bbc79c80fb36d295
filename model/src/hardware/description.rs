//! The small file in which a user describes another GPU or cluster.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use debubble_sim::internal::{Bandwidth, did_you_mean};
use debubble_sim::{Bytes, JsonError};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{GPU_NAMES, Hardware, presets};

const VERSION: u32 = 1;

type Field<'a> = Option<&'a RawValue>;

/// Values stay raw, so that an error can point at them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File<'a> {
    #[serde(rename = "format")]
    _format: Option<String>,
    #[serde(rename = "version")]
    _version: u32,
    name: Option<String>,
    #[serde(borrow)]
    base: Field<'a>,
    memory: Field<'a>,
    bf16_tflops: Field<'a>,
    fp8_tflops: Field<'a>,
    memory_bandwidth: Field<'a>,
    sustained_share: Field<'a>,
    gpus_per_node: Field<'a>,
    bandwidth: Field<'a>,
    inter_node_bandwidth: Field<'a>,
}

impl Hardware {
    /// The `format` of a description.
    pub const FORMAT: &str = "debubble-hardware";

    /// Reads a description. What it leaves out is its `base`'s.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        JsonError::check_header(text, Self::FORMAT, VERSION)?;
        let (file, read): (File<'_>, _) = (JsonError::parse(text, text)?, Reader(text));
        let mut hardware = read.base(&file)?;

        let (base, gpu) = (hardware.gpu.clone(), &mut hardware.gpu);
        let tflops = |field| Ok(read.number(field, 1.0..=1e6, "TFLOP/s")?.map(|tflops: f64| tflops * 1e12));
        gpu.bf16_peak = tflops(file.bf16_tflops)?.unwrap_or(base.bf16_peak);
        gpu.fp8_peak = tflops(file.fp8_tflops)?.or(base.fp8_peak.map(|fp8| fp8 * (gpu.bf16_peak / base.bf16_peak)));
        gpu.memory_bandwidth =
            read.bandwidth(file.memory_bandwidth)?.map_or(base.memory_bandwidth, |rate| rate.0 as f64);
        gpu.sustained_share = read.number(file.sustained_share, 0.05..=1.0, "a share")?.or(base.sustained_share);
        if *gpu != base {
            hardware.timings = vec![presets::scaled()];
        }
        gpu.memory = read.memory(file.memory)?.unwrap_or(base.memory);
        gpu.name = file.name.as_deref().map_or(base.name, |name| name.replace(char::is_control, " "));

        hardware.gpus_per_node =
            read.number(file.gpus_per_node, 1..=1024, "a count")?.unwrap_or(hardware.gpus_per_node);
        let links = &mut hardware.links;
        links.inside_node = read.bandwidth(file.bandwidth)?.unwrap_or(links.inside_node);
        links.between_nodes = read.bandwidth(file.inter_node_bandwidth)?.unwrap_or(links.between_nodes);
        Ok(hardware)
    }
}

/// Reads the fields of this text.
struct Reader<'a>(&'a str);

impl Reader<'_> {
    /// Without a `base` the file must give the whole data sheet, and only the nodes default to an H100 cluster's.
    fn base(&self, file: &File<'_>) -> Result<Hardware, JsonError> {
        if let Some(raw) = file.base {
            let name: String = JsonError::parse(self.0, raw.get())?;
            return Hardware::preset(&name).ok_or_else(|| {
                let known = GPU_NAMES.join(", ");
                self.fault(raw, format!("{name:?} is not one of {known}{}", did_you_mean(&name, GPU_NAMES)))
            });
        }
        let needed = [
            ("name", file.name.is_some()),
            ("memory", file.memory.is_some()),
            ("bf16_tflops", file.bf16_tflops.is_some()),
            ("memory_bandwidth", file.memory_bandwidth.is_some()),
            ("bandwidth", file.bandwidth.is_some()),
        ];
        let missing: Vec<&str> = needed.iter().filter(|(_, is_given)| !is_given).map(|(name, _)| *name).collect();
        if !missing.is_empty() {
            let message = format!("give `base`, such as \"h100\", or else these too: {}", missing.join(", "));
            return Err(JsonError::at(self.0, self.0, message));
        }
        let mut hardware = Hardware::preset("h100").expect("a preset");
        (hardware.gpu.fp8_peak, hardware.timings) = (None, vec![presets::scaled()]);
        Ok(hardware)
    }

    fn number<T>(&self, field: Field<'_>, range: RangeInclusive<T>, unit: &str) -> Result<Option<T>, JsonError>
    where
        T: FromStr + PartialOrd + Display,
    {
        let read = |raw: &RawValue| {
            let number = raw.get().trim_matches('"').parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| self.fault(raw, format!("give {unit} from {} to {}", range.start(), range.end())))
        };
        field.map(read).transpose()
    }

    fn memory(&self, field: Field<'_>) -> Result<Option<Bytes>, JsonError> {
        let read = |raw: &RawValue| {
            let size =
                raw.get().trim_matches('"').parse().ok().filter(|Bytes(bytes)| (1 << 30..1 << 50).contains(bytes));
            size.ok_or_else(|| self.fault(raw, "give a size of at least 1GiB with its unit, such as \"80GiB\""))
        };
        field.map(read).transpose()
    }

    fn bandwidth(&self, field: Field<'_>) -> Result<Option<Bandwidth>, JsonError> {
        let read = |raw: &RawValue| match raw.get().trim_matches('"').parse::<Bandwidth>() {
            Ok(rate) if rate.0 < 1_000_000 => Err(self.fault(raw, "give a bandwidth of at least 1MB/s")),
            read => read.map_err(|error| self.fault(raw, error)),
        };
        field.map(read).transpose()
    }

    fn fault(&self, raw: &RawValue, message: impl ToString) -> JsonError {
        JsonError::at(self.0, raw.get(), message)
    }
}
