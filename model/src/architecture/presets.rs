//! Well-known models by name. `presets.json` holds each as the `config.json` fields that give its shapes.

use std::sync::LazyLock;

use debubble_sim::internal::did_you_mean;
use serde_json::{Map, Value};

use super::{Architecture, ArchitectureError};

static PRESETS: LazyLock<Map<String, Value>> =
    LazyLock::new(|| serde_json::from_str(include_str!("presets.json")).expect("a test reads every preset"));

impl Architecture {
    /// The names of the presets.
    pub fn preset_names() -> impl Iterator<Item = &'static str> {
        PRESETS.keys().map(String::as_str)
    }

    /// A preset. Letter case, dashes and underscores are free, and a name may leave out the active size (`-a22b`).
    pub fn preset(name: &str) -> Result<Self, ArchitectureError> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "").replace("llama3.1", "llama3");
        let wanted = plain(name);
        let is_meant = |known: &str| {
            plain(known) == wanted || known.rsplit_once("b-a").is_some_and(|(total, _)| plain(total) + "b" == wanted)
        };
        if let Some((known, Value::Object(config))) = PRESETS.iter().find(|(known, _)| is_meant(known)) {
            return Self::from_object(known, config);
        }
        // A name on the Hugging Face hub holds a preset's, as `meta-llama/Meta-Llama-3-8B` does.
        let within = Self::preset_names().find(|known| wanted.contains(&plain(known)));
        let hint = did_you_mean(within.unwrap_or(name), Self::preset_names());
        let names = Self::preset_names().collect::<Vec<_>>().join(", ");
        Err(ArchitectureError(format!("`{name}` is neither a file nor a preset{hint}\nThe presets are {names}.")))
    }
}
