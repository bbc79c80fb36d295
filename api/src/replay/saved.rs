//! A replay's result as a file, which can be drawn again without a GPU.

use std::io::{self, Write};

use debubble_reports::{Panel, Picture};
use debubble_sim::{Assumptions, Bytes, Graph, JsonError, OpId, ProgramFile, Span, Timeline};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::files::Input;

pub(crate) const FORMAT: &str = "debubble-replay";
pub(crate) const VERSION: u32 = 1;

/// A prediction and a run of the same program.
pub(crate) struct Timelines<'a> {
    pub title: &'a str,
    pub gpu: &'a str,
    pub predicted: &'a Timeline<'a>,
    pub measured: &'a Timeline<'a>,
    /// The deadlock that was predicted.
    pub cycle: Vec<OpId>,
}

/// What a saved file has beyond the result that `--json` prints.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored<'a> {
    #[serde(borrow)]
    program: &'a RawValue,
    cold: bool,
    buffer_bytes: Option<Bytes>,
    /// For each op, in the program's order, with a group before its members.
    predicted: Vec<Option<Span>>,
    measured: Vec<Option<Span>>,
    cycle: Vec<u32>,
}

impl<'a> Timelines<'a> {
    pub fn picture(&self) -> Picture<'a> {
        let mut above = Panel::new("Predicted", self.predicted);
        above.cycle.clone_from(&self.cycle);
        above.findings = debubble_sim::check(self.predicted, None).findings;
        let mut below = Panel::new(format!("Measured on {}", self.gpu), self.measured);
        below.baseline = Some(0);
        Picture::new(self.title, vec![above, below])
    }

    /// Writes the saved file: the fields of `report`, and then the timelines.
    pub fn write(&self, report: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct File<'a, R> {
            #[serde(flatten)]
            report: &'a R,
            timelines: Stored<'a>,
        }
        let (program, assumptions) = (self.predicted.program(), self.predicted.graph().assumptions());
        let spans = |timeline: &Timeline<'_>| program.ops().map(|op| timeline.span(op.id())).collect();
        let mut text = Vec::new();
        program.write_json(&mut text)?;
        let timelines = Stored {
            program: serde_json::from_slice(&text)?,
            cold: assumptions.cold,
            buffer_bytes: assumptions.buffer,
            predicted: spans(self.predicted),
            measured: spans(self.measured),
            cycle: self.cycle.iter().map(|op| op.0).collect(),
        };
        serde_json::to_writer(&mut *out, &File { report, timelines })?;
        writeln!(out)
    }
}

/// Reads a saved replay, and hands its timelines to `then`.
pub(crate) fn open<T>(input: &Input, text: &str, then: impl FnOnce(&Timelines<'_>) -> Result<T>) -> Result<T> {
    #[derive(Deserialize)]
    struct File<'a> {
        schedule: String,
        gpu: Option<String>,
        #[serde(borrow)]
        timelines: Option<Stored<'a>>,
    }
    let placed = |error: JsonError| Error::at(input, error);
    JsonError::check_header(text, FORMAT, VERSION).map_err(placed)?;
    let file: File<'_> = JsonError::parse(text, text).map_err(placed)?;
    let advice = "this is what `replay --json` prints, which has no timelines; `replay --save FILE` keeps them";
    let (gpu, stored) = file.gpu.zip(file.timelines).ok_or_else(|| Error::at(input, advice))?;
    let program = ProgramFile::parse(stored.program.get())
        .map_err(|error| Error::at(format_args!("{input}: in `program`"), error))?
        .program;
    stored.check(program.op_count()).map_err(|cause| Error::at(input, cause))?;

    let mut assumptions = Assumptions::default();
    (assumptions.cold, assumptions.buffer) = (stored.cold, stored.buffer_bytes);
    let graph = Graph::new(&program, assumptions);
    let [predicted, measured] = [stored.predicted, stored.measured].map(|spans| Timeline::from_spans(&graph, spans));
    let (title, gpu) = (&file.schedule, &gpu);
    then(&Timelines {
        title,
        gpu,
        predicted: &predicted,
        measured: &measured,
        cycle: stored.cycle.into_iter().map(OpId).collect(),
    })
}

impl Stored<'_> {
    fn check(&self, op_count: usize) -> Result<(), String> {
        /// Far past any replay, and far from overflowing a sum over all ops.
        const LATEST: u64 = 1 << 48;
        for (name, spans) in [("predicted", &self.predicted), ("measured", &self.measured)] {
            if spans.len() != op_count {
                return Err(format!("`{name}` has {} entries, and the program {op_count} ops", spans.len()));
            }
            let is_possible = |span: Span| span.ready <= span.end && span.start <= span.end && span.end.0 < LATEST;
            if let Some(index) = spans.iter().position(|span| !span.is_none_or(is_possible)) {
                return Err(format!("entry {index} of `{name}` has times that no op can have"));
            }
        }
        match self.cycle.iter().find(|op| **op as usize >= op_count) {
            Some(op) => Err(format!("`cycle` names op {op}, and the program has {op_count} ops")),
            None => Ok(()),
        }
    }
}
