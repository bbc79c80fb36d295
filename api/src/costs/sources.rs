//! Reading tables and models, from files or from inside the binary.

use debubble_model::{ModelPart, ModelShape, NcclLog, Table};
use debubble_sim::Warning;

use crate::error::{Error, Result};
use crate::files::{self, Files, Input};

/// The presets that have a measured table.
const SHIPPED: &[(&str, &str)] = &[
    ("gpt3-13b", include_str!("../../tables/gpt3-13b.json")),
    ("llama3-8b", include_str!("../../tables/llama3-8b.json")),
    ("llama3-70b", include_str!("../../tables/llama3-70b.json")),
];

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

/// A preset, a Hugging Face `config.json`, or the folder that holds one.
pub(crate) fn load_model(model: &Input, files: &Files) -> Result<ModelShape> {
    let name = model.to_string();
    match model.name().map(ModelShape::preset) {
        Some(Ok(preset)) => Ok(preset),
        Some(Err(error)) if !model.exists() && !name.ends_with(".json") => Err(Error::in_field("model", error)),
        _ => {
            let file = model.folder().map_or_else(|| model.clone(), |folder| folder.join("config.json").into());
            ModelShape::from_config(&name, &files.read_text(&file)?).map_err(|error| Error::at(&file, error))
        }
    }
}

/// The shipped table whose layers are those of `model`, with a name for it.
pub(crate) fn shipped_table(model: &ModelShape) -> Option<(String, Table)> {
    let fits = |preset: &str| ModelShape::preset(preset).is_ok_and(|preset| preset.has_same(ModelPart::Layer, model));
    let (preset, text) = SHIPPED.iter().find(|(preset, _)| fits(preset))?;
    Some((format!("the {preset} table"), Table::parse(text).expect("the shipped tables are tested")))
}
