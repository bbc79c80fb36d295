//! What a latency table holds, as text and as charts.

use std::collections::BTreeSet;
use std::path::Path;

use debubble_model::{ModelPart, ModelShape, PointKey, Table};
use debubble_reports::internal::{TableCharts, write_table_contents};

use super::Args;
use crate::costs::{load_table, shipped_table};
use crate::error::{Error, Result};
use crate::files;

pub fn run(args: &Args) -> Result<()> {
    let table = load(&args.file)?;
    for path in args.charts()? {
        let layers = || table.measured().map(|(key, _)| key).filter(|key| key.part == ModelPart::Layer);
        let mut charts = TableCharts::new(&table);
        charts.tensor_parallel = choose("tensor-parallel", args.tensor_parallel, layers(), |key| key.tensor_parallel)?;
        let shard = layers().filter(|key| key.tensor_parallel == charts.tensor_parallel);
        charts.batch = choose("microbatch-size", args.microbatch_size, shard, |key| key.batch)?;
        let name = Path::new(&args.file).file_name().unwrap_or_default().to_string_lossy();
        let heading = table.source.gpu.as_ref().map_or_else(|| name.to_string(), |gpu| format!("{name} on {gpu}"));
        files::write_file(path, |out| charts.write_svg(&heading, out))?;
    }
    files::print(|out| write_table_contents(&table, out))
}

fn load(name: &str) -> Result<Table> {
    if let Some(preset) = ModelShape::preset(name).ok().filter(|_| !Path::new(name).is_file()) {
        let advice = || Error::at(name, "this preset has no table; measure one with `debubble profile`");
        return shipped_table(&preset).map(|(_, table)| table).ok_or_else(advice);
    }
    let mut warnings = Vec::new();
    let table = load_table(Path::new(name), &mut warnings)?;
    warnings.iter().for_each(|warning| files::print_note(format_args!("warning: {}", warning.message)));
    Ok(table)
}

/// The value of an option, which the table must have, or else the table's smallest.
fn choose(
    option: &str,
    wanted: Option<u32>,
    keys: impl Iterator<Item = PointKey>,
    value: fn(PointKey) -> u32,
) -> Result<u32> {
    let measured: BTreeSet<u32> = keys.map(value).collect();
    match wanted {
        Some(wanted) if !measured.contains(&wanted) => {
            let others: Vec<String> = measured.iter().map(u32::to_string).collect();
            let others = if others.is_empty() { "no layer".into() } else { format!("only {}", others.join(", ")) };
            Err(Error::input(format_args!("--{option} is {wanted}, and the table has {others}")))
        }
        _ => Ok(wanted.or(measured.first().copied()).unwrap_or(1)),
    }
}
