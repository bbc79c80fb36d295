//! A schedule as every command sees it, wherever it came from.

use std::cell::OnceCell;
use std::path::Path;

use debubble_schedules::internal::TaskGraph;
use debubble_sim::internal::{CostNote, Timing};
use debubble_sim::{Finding, Graph, Places, Program, Timeline, Warning};
use serde_json::{Map, Value};

use super::data_parallel::Layered;
use super::pipeline::LoadedPipeline;
use crate::error::Result;

/// A program, and what is known about it besides.
pub struct Schedule {
    /// Its name and shape, for headings.
    pub title: String,
    pub program: Program,
    /// What is wrong with it that the program cannot show.
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
    /// Where each cost came from.
    pub costs: Vec<CostNote>,
    /// Whether a memory limit can be checked.
    pub knows_activations: bool,
    /// `None` for a built-in.
    pub source: Option<SourceFile>,
    pub pipeline: Option<LoadedPipeline>,
    pub layered: Option<Layered>,
    /// The graph that it was compiled from, if it was read as one.
    pub task_graph: Option<TaskGraph>,
    /// Where there is no pipeline to tell, the microbatches that all workers take together in a step.
    pub microbatches: Option<u64>,
    /// Set if its ops slow each other down, which the program alone cannot say.
    pub timing: Timing,
    /// What this kind of schedule adds to a summary. Only a summary pays for working it out.
    pub reporters: Vec<Reporter>,
}

pub type Reporter = Box<dyn Fn(&Schedule, &Timeline<'_>) -> Result<Vec<Fact>>>;

/// A line of a summary, and the same as fields of its JSON.
pub struct Fact {
    pub label: &'static str,
    pub text: String,
    pub fields: Map<String, Value>,
}

/// The file that a schedule was read from.
pub struct SourceFile {
    pub path: String,
    pub text: String,
    /// Given the schedule and `text`. Only a schedule that has findings pays for the answer.
    pub places: Locator,
    /// Whether the program ends under any assumptions, once that has been tried.
    pub never_hangs: OnceCell<bool>,
}

/// Finds the bytes of a file's text that each op came from.
pub type Locator = Box<dyn Fn(&Schedule, &str) -> Places>;

impl Schedule {
    pub fn new(title: String, program: Program) -> Self {
        Self {
            title,
            knows_activations: program.tracks_memory(),
            program,
            findings: Vec::new(),
            warnings: Vec::new(),
            costs: Vec::new(),
            source: None,
            pipeline: None,
            layered: None,
            task_graph: None,
            microbatches: None,
            timing: Timing::default(),
            reporters: Vec::new(),
        }
    }

    /// Times a graph of this schedule's program on the cluster that the options describe.
    pub fn simulate<'g>(&self, graph: &'g Graph<'g>) -> Timeline<'g> {
        self.timing.simulate(graph)
    }

    pub fn facts(&self, timeline: &Timeline<'_>) -> Result<Vec<Fact>> {
        let mut facts = Vec::new();
        for reporter in &self.reporters {
            facts.extend(reporter(self, timeline)?);
        }
        Ok(facts)
    }
}

impl Fact {
    pub fn new(label: &'static str, text: impl Into<String>) -> Self {
        Self { label, text: text.into(), fields: Map::new() }
    }

    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }
}

impl SourceFile {
    pub fn new(path: &Path, text: String) -> Self {
        Self {
            path: path.display().to_string(),
            text,
            places: Box::new(|_, _| Places::default()),
            never_hangs: OnceCell::new(),
        }
    }
}
