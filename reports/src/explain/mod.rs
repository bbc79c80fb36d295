//! Findings in the user's words.

mod cycle;
mod findings;
mod names;
mod script;
mod source;

use std::io::{self, Write};

use debubble_sim::OpId;
use serde_json::{Map, Value, json};

pub use findings::explain;
pub use source::SourceText;

use crate::printable;

/// One finding, ready to be printed for people or for scripts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// The finding's kind in JSON.
    pub kind: &'static str,
    /// What is wrong, in a line.
    pub headline: String,
    /// How it comes about, a line for each step.
    pub steps: Vec<String>,
    /// What else to know, and what to try.
    pub notes: Vec<String>,
    /// The same as data.
    pub fields: Map<String, Value>,
    /// The ops to point at in the file, each with a few words.
    marks: Vec<(OpId, String)>,
}

impl Explanation {
    /// An explanation that is only a headline so far.
    pub fn new(kind: &'static str, headline: impl Into<String>) -> Self {
        let headline = headline.into();
        Self { kind, headline, steps: Vec::new(), notes: Vec::new(), fields: Map::new(), marks: Vec::new() }
    }

    /// Writes it as a compiler would, quoting the file if there is one.
    pub fn write_text(&self, source: Option<&SourceText<'_>>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}: {}", self.kind, printable(&self.headline))?;
        self.steps.iter().try_for_each(|step| writeln!(out, "  {}", printable(step)))?;
        if let Some(quote) = source.and_then(|source| source.quote(&self.marks)) {
            writeln!(out, "{quote}")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "  = {}", printable(note)))
    }

    /// An entry of `findings`.
    pub fn json(&self) -> Value {
        let separator = if self.steps.is_empty() { "" } else { ": " };
        let message = format!("{}{separator}{}", self.headline, self.steps.join("; "));
        let head = [("kind", json!(self.kind)), ("message", json!(message)), ("notes", json!(self.notes))];
        head.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(self.fields.clone()).collect()
    }

    fn mark(mut self, op: OpId, words: impl Into<String>) -> Self {
        self.marks.push((op, words.into()));
        self
    }

    fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    fn field(mut self, name: &str, value: Value) -> Self {
        self.fields.insert(name.into(), value);
        self
    }
}
