//! Reading tables and models, from files or from inside the binary.

use std::fmt::Display;

use debubble_model::architecture::Architecture;
use debubble_model::hardware::{Hardware, Operator, OperatorTable, Product, ProductPass};
use debubble_model::{ModelShape, NcclLog, Table};
use debubble_schedules::internal::CostOptions;
use debubble_sim::Warning;

use crate::error::{Error, Result};
use crate::files::{self, Files, Input};

/// A table in any format that `--costs` takes. What is amiss in a log goes to `warnings`.
pub(crate) fn load_table(file: &Input, files: &Files, warnings: &mut Vec<Warning>) -> Result<Table> {
    let text = files.read_text(file)?;
    let is_json_log = NcclLog::is_json(&text);
    let log = (is_json_log || !text.trim_start().starts_with('{')).then(|| NcclLog::parse(&text));
    let table = if let Some(log) = log.filter(|log| is_json_log || log.is_ok() || !files::holds_json(&text)) {
        let log = log.map_err(|error| Error::at(file, error))?;
        let placed = |warning: Warning| Warning::new(warning.kind, format!("{file}: {}", warning.message));
        warnings.extend(log.warnings.into_iter().map(placed));
        log.table
    } else {
        Table::parse(&text).map_err(|error| Error::at(file, error))?
    };
    if table.points.is_empty() && table.stages.is_empty() && table.links.is_empty() {
        return Err(Error::at(file, "this table holds no measurement"));
    }
    Ok(table)
}

/// Adds a file to `hardware` if it is an operator table, and else returns the table that it is.
pub(crate) fn load_costs(
    file: &Input,
    hardware: &mut Hardware,
    files: &Files,
    warnings: &mut Vec<Warning>,
) -> Result<Option<Table>> {
    // A pipe can be read only once.
    let (name, text) = (file.to_string(), files.read_text(file)?);
    if !text.contains(OperatorTable::FORMAT) {
        return load_table(&Input::text(name, text), files, warnings).map(Some);
    }
    let table = OperatorTable::parse(&text).map_err(|error| Error::at(file, error))?;
    hardware.add_table(&name, &table).map(|()| None).map_err(|error| Error::at(file, error))
}

/// A preset, a Hugging Face `config.json`, or the folder that holds one. `read` takes a config's name and text.
pub(crate) fn load_with<E: Display>(
    model: &Input,
    files: &Files,
    read: fn(&str, &str) -> Result<Architecture, E>,
) -> Result<Architecture> {
    let name = model.to_string();
    match model.name().map(Architecture::preset) {
        Some(Ok(preset)) => Ok(preset),
        Some(Err(error)) if !model.exists() && !name.ends_with(".json") => Err(Error::in_field("model", error)),
        _ => {
            let file = model.folder().map_or_else(|| model.clone(), |folder| folder.join("config.json").into());
            read(&name, &files.read_text(&file)?).map_err(|error| Error::at(&file, error))
        }
    }
}

/// The sizes of a model whose layers the GPU can run whole.
pub(crate) fn load_model(model: &Input, files: &Files) -> Result<ModelShape> {
    let shape = ModelShape::from(&load_with(model, files, Architecture::from_any_config)?);
    shape.check_is_dense().map(|()| shape).map_err(|error| Error::in_field("model", error))
}

/// A model's layers as `hardware`'s operators time them, with a name for that table.
pub(crate) fn operator_table(model: &Architecture, hardware: &Hardware, options: &CostOptions) -> (String, Table) {
    let (batch, tokens) = (options.microbatch_size.unwrap_or(1), options.tokens.unwrap_or(model.tokens));
    let product = Operator::Product(Product::dense(1024, 1024, 1024), ProductPass::Forward);
    let name = format!("operators of {}", hardware.describe("", [&product]).detail);
    (name, model.table(hardware, options.cluster.tensor_parallel, batch, tokens))
}
