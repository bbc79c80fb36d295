//! Reading tables and models, from files or from inside the binary.

use std::path::Path;

use debubble_model::{ModelPart, ModelShape, NcclLog, Table};
use debubble_sim::Warning;

use crate::error::{Error, Result};
use crate::files;

/// The presets that have a measured table.
const SHIPPED: &[(&str, &str)] = &[
    ("gpt3-13b", include_str!("../../api/tables/gpt3-13b.json")),
    ("llama3-8b", include_str!("../../api/tables/llama3-8b.json")),
    ("llama3-70b", include_str!("../../api/tables/llama3-70b.json")),
];

/// A table in any format that `--costs` takes. What is amiss in a log goes to `warnings`.
pub fn load_table(path: &Path, warnings: &mut Vec<Warning>) -> Result<Table> {
    let text = files::read_text(path)?;
    let file = path.display();
    let log = (!text.trim_start().starts_with('{')).then(|| NcclLog::parse(&text));
    let table = if let Some(log) = log.filter(|log| log.is_ok() || !files::holds_json(&text)) {
        let log = log.map_err(|error| Error::at(&file, error))?;
        let placed = |warning: Warning| Warning::new(warning.kind, format!("{file}: {}", warning.message));
        warnings.extend(log.warnings.into_iter().map(placed));
        log.table
    } else {
        Table::parse(&text).map_err(|error| Error::at(&file, error))?
    };
    if table.points.is_empty() && table.stages.is_empty() && table.links.is_empty() {
        return Err(Error::at(file, "this table holds no measurement"));
    }
    Ok(table)
}

/// A preset, a Hugging Face `config.json`, or the folder that holds one.
pub fn load_model(name: &str) -> Result<ModelShape> {
    let path = Path::new(name);
    let is_file_name = path.exists() || name.ends_with(".json") || files::is_standard_stream(path);
    match ModelShape::preset(name) {
        Ok(preset) => Ok(preset),
        Err(error) if !is_file_name => Err(Error::input(error)),
        Err(_) => {
            let file = if path.is_dir() { path.join("config.json") } else { path.to_owned() };
            ModelShape::from_config(name, &files::read_text(&file)?).map_err(|error| Error::at(file.display(), error))
        }
    }
}

/// The shipped table whose layers are those of `model`, with a name for it.
pub fn shipped_table(model: &ModelShape) -> Option<(String, Table)> {
    let fits = |preset: &str| ModelShape::preset(preset).is_ok_and(|preset| preset.has_same(ModelPart::Layer, model));
    let (preset, text) = SHIPPED.iter().find(|(preset, _)| fits(preset))?;
    Some((format!("the {preset} table"), Table::parse(text).expect("the shipped tables are tested")))
}
