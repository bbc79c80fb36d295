//! Telling a file's kind from its content.

use std::fmt;

use debubble_schedules::PyTorchCsv;
use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};

use crate::files;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Csv,
    Program,
    TaskGraph,
    /// A file that belongs elsewhere on the command line, with advice.
    Other(&'static str),
}

const LAYERS: Content =
    Content::Other("this is a layer file; run `ddp`, `fsdp` or `single-process-dp` with --layer-file");
const TABLE: Content = Content::Other("this is a latency table; name a schedule, and give the table with --costs");
const LOG: Content = Content::Other("this is a log of nccl-tests; name a schedule, and give the log with --costs");
const MODEL: Content =
    Content::Other("this is a model's configuration; name a schedule, and give the file with --model");
const TRACE: Content =
    Content::Other("this is a profiler trace; `debubble import` makes a table and a schedule from it");
const RESULT: Content = Content::Other("this is the result of a run on a GPU; `debubble plot` draws it again");
const DUMP: Content =
    Content::Other("this is a Flight Recorder dump; give the folder of all ranks' dumps to `debubble check`");

impl Content {
    /// JSON goes by the first field that only one kind has, so a large or cut-off file is told from its start.
    /// JSON with no such field is left to the program reader, which says what is wrong with it.
    pub(super) fn of(text: &str) -> Self {
        // A log may hold any other line above its table.
        if !text.trim_start().starts_with('{') && PyTorchCsv::is_printed_table(text) {
            return Self::Csv;
        }
        if !files::holds_json(text) {
            return if text.contains("busbw") { LOG } else { Self::Csv };
        }
        let mut found = Self::Program;
        // Stopping early is an error to the parser, and a real one is for the kind's reader to report.
        _ = serde_json::Deserializer::from_str(text).deserialize_map(FirstSign(&mut found));
        found
    }

    fn with_field(name: &str) -> Option<Self> {
        match name {
            "workers" | "comms" => Some(Self::Program),
            "tasks" | "actors" | "outputs" => Some(Self::TaskGraph),
            "traceEvents" | "schemaVersion" => Some(TRACE),
            "entries" | "pg_config" => Some(DUMP),
            "hidden_size" | "model_type" => Some(MODEL),
            "tensor_sizes" => Some(TABLE),
            _ => (name.split('_').map(|part| part.parse::<u32>().is_ok()).eq([true; 3])).then_some(TABLE),
        }
    }

    fn with_format(format: &str) -> Option<Self> {
        match format {
            "debubble-graph" => Some(Self::TaskGraph),
            "debubble-layers" => Some(LAYERS),
            "debubble-table" => Some(TABLE),
            "debubble-replay" | "debubble-validation" => Some(RESULT),
            _ => None,
        }
    }
}

struct FirstSign<'a>(&'a mut Content);

impl<'de> Visitor<'de> for FirstSign<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            let sign = match Content::with_field(&name) {
                None if name == "format" => {
                    fields.next_value::<Option<String>>()?.as_deref().and_then(Content::with_format)
                }
                None => fields.next_value::<IgnoredAny>().map(|_| None)?,
                sign => sign,
            };
            if let Some(content) = sign {
                *self.0 = content;
                break;
            }
        }
        Ok(())
    }
}
