//! The file that `-J` writes, from nccl-tests 2.17.3. Fields that we do not know are passed over.

use debubble_sim::internal::{limits, null_as_default};
use debubble_sim::{JsonError, Nanos};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::run::{Checks, Device, Header, LogError, Row, Run, element_size, test_name};

/// Its numbers have six decimals.
const ROUNDING: f64 = 5e-7;

#[derive(Deserialize)]
struct FileJson<'a> {
    #[serde(default, deserialize_with = "null_as_default")]
    args: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    config: ConfigJson,
    #[serde(borrow)]
    results: Vec<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct ConfigJson {
    nthreads: Option<u32>,
    ngpus: Option<u32>,
    /// One for each process.
    #[serde(default, deserialize_with = "null_as_default")]
    devices: Vec<ProcessJson>,
}

#[derive(Deserialize)]
struct ProcessJson {
    hostname: String,
    group: Option<u32>,
}

#[derive(Deserialize)]
struct ResultJson {
    size: u64,
    count: u64,
    #[serde(rename = "type")]
    element: String,
    redop: Option<String>,
    root: Option<String>,
    out_of_place: Option<TimesJson>,
    in_place: Option<TimesJson>,
}

#[derive(Clone, Copy, Deserialize)]
struct TimesJson {
    /// In microseconds. With `-C 1` there is `cpu_time` instead.
    time: Option<f64>,
    cpu_time: Option<f64>,
    alg_bw: f64,
    bus_bw: f64,
    nwrong: Option<IgnoredAny>,
}

pub(super) fn read(text: &str) -> Result<Run, LogError> {
    read_run(text)
        .map_err(|error| LogError { line: error.line, message: format!("column {}: {}", error.column, error.message) })
}

fn read_run(text: &str) -> Result<Run, JsonError> {
    let file: FileJson<'_> = JsonError::parse(text, text)?;
    let mut header = Header { has_redop: true, has_root: true, ..Header::default() };
    let mut rows = Vec::new();
    for raw in file.results {
        let result: ResultJson = JsonError::parse(text, raw.get())?;
        let refuse = || JsonError::at(text, raw.get(), "this result needs a size, a time and two bandwidths");
        let times = result.out_of_place.or(result.in_place).ok_or_else(refuse)?;
        header.has_host_times |= times.time.is_none();
        rows.extend(Some(read_row(&result, times).ok_or_else(refuse)?).filter(|row| row.size > 0));
    }
    let too_many = || JsonError::at(text, text, format!("`config` has more than {} GPUs", limits::WORKERS));
    Ok(Run {
        line: 1,
        name: file.args.first().and_then(|program| test_name(program)),
        devices: devices(&file.config).ok_or_else(too_many)?,
        header: Some(header),
        has_ended: true,
        rows,
        broken_line: None,
    })
}

fn devices(config: &ConfigJson) -> Option<Vec<Device>> {
    let in_a_process = config.nthreads.unwrap_or(1).checked_mul(config.ngpus.unwrap_or(1))? as usize;
    let gpus = config.devices.iter().flat_map(|process| std::iter::repeat_n(process, in_a_process));
    let device = |(process, rank): (&ProcessJson, u32)| Device {
        rank,
        group: process.group.unwrap_or(0),
        host: process.hostname.clone(),
        number: None,
    };
    (config.devices.len().checked_mul(in_a_process)? <= limits::WORKERS).then(|| gpus.zip(0..).map(device).collect())
}

fn read_row(result: &ResultJson, times: TimesJson) -> Option<Row> {
    let time = times.time.or(times.cpu_time).filter(|time| time.min(times.alg_bw).min(times.bus_bw) >= 0.0)?;
    let row = Row {
        size: result.size,
        counted: element_size(&result.element).map_or(result.size, |size| size.saturating_mul(result.count)),
        time: Nanos::from_seconds(time / 1e6),
        algbw: times.alg_bw,
        busbw: times.bus_bw,
        rounding: ROUNDING,
        reduces: result.redop.as_deref().is_some_and(|redop| !matches!(redop.trim(), "" | "none")),
        has_root: result.root.as_deref().is_some_and(|root| root.trim() != "-1"),
        checks: match (times.nwrong, result.in_place.map(|times| times.nwrong)) {
            (None, _) => Checks::Neither,
            (_, Some(None)) => Checks::OutOfPlace,
            _ => Checks::Both,
        },
        is_first_layout: false,
    };
    row.is_within_limits().then_some(row)
}
