//! What a latency table holds, as text and as charts.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use debubble_model::architecture::Architecture;
use debubble_model::hardware::Hardware;
use debubble_model::{ModelPart, ModelShape, Table};
use debubble_reports::internal::{TableCharts, write_table_contents};
use debubble_sim::Warning;
use serde::Serialize;

use crate::costs::load_table;
use crate::error::{Error, Result, option_name};
use crate::files::{Files, Input};
use crate::table_file::TableFile;

/// A latency table. It serialises as that table's file.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct TableReport {
    table: TableFile,
    #[serde(skip)]
    pub(super) warnings: Vec<Warning>,
}

/// Which of a table's points are drawn.
#[derive(Clone, Copy)]
pub(super) struct ChartChoice {
    pub tensor_parallel: Option<u32>,
    pub microbatch_size: Option<u32>,
}

impl ChartChoice {
    pub(super) fn first_given(self) -> Option<&'static str> {
        self.tensor_parallel.map(|_| "tensor_parallel").or(self.microbatch_size.map(|_| "microbatch_size"))
    }
}

/// A preset's layers as the H100's operators time them, if the input names a preset and no file.
pub(super) fn of_preset(input: &Input) -> Option<TableReport> {
    let model = Architecture::preset(input.name().filter(|name| !Path::new(name).is_file())?).ok()?;
    let (shape, hardware) = (ModelShape::from(&model), Hardware::preset("h100")?);
    let mut table = Table::default();
    for gpus in [1, 2, 4, 8].into_iter().filter(|gpus| shape.check_tensor_parallel(*gpus).is_ok()) {
        for batch in [1, 2, 4] {
            table.points.extend(model.table(&hardware, gpus, batch, model.tokens).points);
        }
    }
    table.source.gpu = Some("the H100, from its operator table".into());
    table.model = Some(shape).filter(|shape| shape.other_layer.is_none());
    Some(TableReport { table: TableFile(table), warnings: Vec::new() })
}

impl TableReport {
    /// Reads anything that `--costs` takes.
    pub(super) fn parse(input: &Input, text: &str) -> Result<Self> {
        let mut warnings = Vec::new();
        let table = load_table(&Input::text(input.to_string(), text), &Files::default(), &mut warnings)?;
        Ok(Self { table: TableFile(table), warnings })
    }

    pub(super) fn draw(&self, input: &Input, choice: ChartChoice, path: &Path, files: &Files) -> Result<()> {
        let table = &self.table.0;
        let layers = || table.measured().map(|(key, _)| key).filter(|key| key.part == ModelPart::Layer);
        let mut charts = TableCharts::new(table);
        let sizes = layers().map(|key| key.tensor_parallel);
        charts.tensor_parallel = choose("tensor_parallel", choice.tensor_parallel, sizes.collect())?;
        let batches = layers().filter(|key| key.tensor_parallel == charts.tensor_parallel).map(|key| key.batch);
        charts.batch = choose("microbatch_size", choice.microbatch_size, batches.collect())?;
        let name = Path::new(&input.to_string()).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let heading = table.source.gpu.as_ref().map_or_else(|| name.clone(), |gpu| format!("{name} on {gpu}"));
        files.write(path, |out| charts.write_svg(&heading, out))
    }

    pub(super) fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        write_table_contents(&self.table.0, out)
    }
}

/// The value of an option, which the table must have, or else the table's smallest.
fn choose(field: &str, wanted: Option<u32>, measured: BTreeSet<u32>) -> Result<u32> {
    match wanted {
        Some(wanted) if !measured.contains(&wanted) => {
            let others: Vec<String> = measured.iter().map(u32::to_string).collect();
            let others = if others.is_empty() { "no layer".into() } else { format!("only {}", others.join(", ")) };
            Err(Error::input(format_args!("{} is {wanted}, and the table has {others}", option_name(field))))
        }
        _ => Ok(wanted.or(measured.first().copied()).unwrap_or(1)),
    }
}
