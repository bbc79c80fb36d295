//! Measured runs, as a CSV with a header. Its columns are a job's options, and `step_time_s`.

use debubble_model::job::JobOptions;
use debubble_sim::Nanos;
use debubble_sim::internal::did_you_mean;
use serde_json::{Map, Value};

/// The columns that are not in [`JobOptions`].
const OTHER_COLUMNS: [&str; 13] = [
    "name",
    "group",
    "model",
    "layers",
    "gpu",
    "gpus_per_node",
    "step_time_s",
    "peak_memory_gib",
    "reserved_memory_gib",
    "source",
    "notes",
    "remarks",
    "comment",
];

const MOST_RUNS: usize = 1000;

/// One row.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MeasuredRun {
    /// Its line in the file, from 1.
    pub line: u64,
    /// What it is called. May be empty.
    pub name: String,
    /// The kind of job that it stands for. May be empty.
    pub group: String,
    /// A preset, or the path of a `config.json`.
    pub model: Option<String>,
    /// The layers that the model was cut to.
    pub layers: Option<u32>,
    /// A GPU's name, or the path of its description.
    pub gpu: Option<String>,
    /// The GPUs that NVLink joins.
    pub gpus_per_node: Option<u32>,
    /// The job.
    pub options: JobOptions,
    /// What was measured.
    pub step_time: Nanos,
    /// What PyTorch had handed out at its peak, in GiB.
    pub peak_memory_gib: Option<f64>,
}

impl MeasuredRun {
    /// Reads every row. Commas, semicolons or tabs part the cells, and `#` starts a line of comment.
    /// Lines above the header are titles.
    pub fn read_all(text: &str) -> Result<Vec<Self>, String> {
        let text = text.trim_start_matches('\u{feff}');
        let is_header = |line: &&str| {
            !line.starts_with('#') && line.to_lowercase().replace([' ', '-'], "_").contains("step_time_s")
        };
        let titles = text.lines().take_while(|line| !is_header(line)).count();
        let header =
            text.lines().nth(titles).ok_or("it has no column `step_time_s`, the measured step time in seconds")?;
        let text = &text[header.as_ptr().addr() - text.as_ptr().addr()..];
        let separator = header.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(separator).comment(Some(b'#')).trim(csv::Trim::All).flexible(true);
        let mut reader = reader.from_reader(text.as_bytes());
        let columns = columns(reader.headers().map_err(|error| error.to_string())?)?;
        let mut runs = Vec::new();
        for row in reader.records() {
            let row = row.map_err(|error| error.to_string())?;
            let line = titles as u64 + row.position().map_or(0, csv::Position::line);
            if row.iter().any(|cell| !cell.is_empty()) {
                let run = Self::read(&columns, &row).map_err(|error| format!("line {line}: {error}"))?;
                runs.push(Self { line, ..run });
            }
            if runs.len() > MOST_RUNS {
                return Err(format!("it has more than the limit of {MOST_RUNS} runs"));
            }
        }
        if runs.is_empty() { Err("it has a header and no runs".into()) } else { Ok(runs) }
    }

    fn read(columns: &[String], row: &csv::StringRecord) -> Result<Self, String> {
        let has_no_column =
            |(place, cell): (usize, &str)| !cell.is_empty() && columns.get(place).is_none_or(String::is_empty);
        if row.iter().enumerate().any(has_no_column) {
            return Err("it has a cell under no column; put quotes around a cell that holds the separator".into());
        }
        let mut run = Self::default();
        for (column, cell) in columns.iter().zip(row).filter(|(_, cell)| !cell.is_empty()) {
            run.set(column, cell).map_err(|error| format!("`{column}` is {cell:?}: {error}"))?;
        }
        if run.step_time == Nanos::ZERO { Err("`step_time_s` is empty".into()) } else { Ok(run) }
    }

    fn set(&mut self, column: &str, cell: &str) -> Result<(), String> {
        let number = || cell.parse::<f64>().ok().filter(|number| (1e-6..1e6).contains(number));
        let number = || number().ok_or("it must be a number above 0, with a point for decimals and no unit");
        let count = || cell.parse().ok().filter(|count| *count > 0).ok_or("it must be a whole number from 1 up");
        match column {
            "name" => self.name = cell.into(),
            "group" => self.group = cell.into(),
            "model" => self.model = Some(cell.into()),
            "layers" => self.layers = Some(count()?),
            "gpu" => self.gpu = Some(cell.into()),
            "gpus_per_node" => self.gpus_per_node = Some(count()?),
            "step_time_s" => self.step_time = Nanos::from_seconds(number()?),
            "peak_memory_gib" => self.peak_memory_gib = Some(number()?),
            "reserved_memory_gib" | "source" | "notes" | "remarks" | "comment" => {}
            _ => self.options = option(column, cell)?.or(std::mem::take(&mut self.options)),
        }
        Ok(())
    }
}

fn columns(header: &csv::StringRecord) -> Result<Vec<String>, String> {
    let known = || JobOptions::NAMES.iter().copied().chain(OTHER_COLUMNS);
    let mut columns: Vec<String> = Vec::new();
    for cell in header {
        let column = cell.trim_start_matches('-').to_lowercase().replace([' ', '-'], "_");
        if !column.is_empty() && !known().any(|name| name == column) {
            return Err(format!(
                "the column {cell:?} is no option of a job, and free text goes under `notes`{}",
                did_you_mean(&column, known())
            ));
        }
        if !column.is_empty() && columns.contains(&column) {
            return Err(format!("the column `{column}` appears twice"));
        }
        columns.push(column);
    }
    Ok(columns)
}

/// Options with only this one set.
fn option(column: &str, cell: &str) -> Result<JobOptions, String> {
    let value = match (column, cell.parse::<f64>()) {
        ("recompute_modules", _) => cell.split([' ', ',']).filter(|word| !word.is_empty()).collect(),
        ("layout" | "schedule", _) | (_, Err(_)) => Value::from(cell),
        // A table with empty cells is often saved with every number as a decimal.
        (_, Ok(number)) if number.fract() == 0.0 => Value::from(number as i64),
        (_, Ok(number)) => Value::from(number),
    };
    serde_json::from_value(Map::from_iter([(column.into(), value)]).into())
        .map_err(|error| error.to_string().replace("u32", "a whole number in plain digits"))
}
