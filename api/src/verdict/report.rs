//! A verdict with its explanations.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use debubble_reports::internal::printable;
use debubble_reports::{Explanation, SourceText, explain};
use debubble_sim::internal::{Node, name_workers};
use debubble_sim::{Finding, OpId, Timeline, Warning, WorkerId};
use debubble_traces::{Capture, CapturedRank, DumpReport};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::captured::absent_rank;
use super::hints::{Hints, flags};
use crate::command::Outcome;

/// The most findings of one kind in text, and in a report. The rest are counted.
const SHOWN: usize = 3;
const LISTED: usize = 100;

/// Whether a schedule is safe, and if not, why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The verdict in a word.
    #[serde(rename = "verdict")]
    pub outcome: Outcome,
    /// What makes it unsafe: up to 100 findings of each kind.
    #[serde(serialize_with = "serialize_findings")]
    pub findings: Vec<Explanation>,
    /// What the user should know, though it is no fault.
    pub warnings: Vec<Warning>,
    /// How many more findings there are, by kind.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub omitted_findings: BTreeMap<&'static str, usize>,
    /// For dumps and captures: what they cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknowns: Option<Vec<String>>,
    /// For dumps: the ranks that left none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_ranks: Option<Vec<WorkerId>>,
    /// For a capture: how each rank ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Vec<CapturedRank>>,
    /// The ops of the first deadlock, to mark in a picture.
    #[serde(skip)]
    pub(crate) cycle: Vec<OpId>,
    /// Every finding, for a picture to list and mark.
    #[serde(skip)]
    pub(crate) found: Vec<Finding>,
    /// What the verdict covers. It follows the verdict's word on its line.
    #[serde(skip)]
    pub(crate) scope: String,
    /// The findings as text, with the lines of the file that they quote.
    #[serde(skip)]
    quoted: Vec<u8>,
}

fn serialize_findings<S: Serializer>(findings: &[Explanation], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(Explanation::json))
}

impl Verdict {
    pub(super) fn new(outcome: Outcome, warnings: Vec<Warning>, scope: String) -> Self {
        Self {
            outcome,
            findings: Vec::new(),
            warnings,
            omitted_findings: BTreeMap::new(),
            unknowns: None,
            missing_ranks: None,
            ranks: None,
            cycle: Vec::new(),
            found: Vec::new(),
            scope,
            quoted: Vec::new(),
        }
    }

    pub(super) fn of_program(
        found: debubble_sim::Verdict,
        timeline: &Timeline<'_>,
        source: Option<&SourceText<'_>>,
        hints: Hints,
        capture: Option<&Capture>,
    ) -> Self {
        let flags = flags(timeline.graph().assumptions());
        let scope = if flags.is_empty() { flags } else { format!(" under {flags}") };
        let outcome = if found.is_safe() { Outcome::Safe } else { Outcome::Unsafe };
        let mut verdict = Self::new(outcome, found.warnings, scope);
        verdict.list(&found.findings, Finding::kind, |finding| {
            let mut explanation = explain(finding, timeline.graph(), source);
            explanation.steps.extend(capture.and_then(|capture| absent_rank(capture, finding)));
            explanation
        });
        let deadlock = found.findings.iter().find(|finding| matches!(finding, Finding::Deadlock(_)));
        let hinted = deadlock.or(found.findings.first()).map(Finding::kind);
        if let Some(explanation) = verdict.findings.iter_mut().find(|explanation| Some(explanation.kind) == hinted) {
            if deadlock.is_some() {
                add_waiting(explanation, "worker", &only_waiting(&found.findings, timeline));
            }
            explanation.notes.extend(hints.notes);
            explanation.fields.extend(hints.fields);
        }
        verdict.cycle = deadlock.map(Finding::ops).unwrap_or_default();
        verdict.found = found.findings;
        verdict.quoting(source)
    }

    pub(crate) fn of_dumps(report: DumpReport) -> Self {
        let outcome = match (report.findings.is_empty(), report.unknowns.is_empty()) {
            (false, _) => Outcome::Unsafe,
            (true, false) => Outcome::Inconclusive,
            (true, true) => Outcome::Safe,
        };
        let (ranks, calls, unfinished) = (name_workers("rank", &report.ranks), report.calls, report.unfinished);
        let scope = format!(": the dumps of {ranks} hold {calls} calls, {unfinished} of them unfinished");
        let mut verdict = Self::new(outcome, report.warnings, scope);
        verdict.list(
            &report.findings,
            |fault| fault.kind,
            |fault| {
                let mut explanation = Explanation::new(fault.kind, &fault.headline);
                explanation.steps.clone_from(&fault.steps);
                explanation.notes.clone_from(&fault.notes);
                explanation.fields.insert("culprits".into(), json!(fault.culprits));
                explanation.fields.insert("ops".into(), json!(fault.records));
                explanation
            },
        );
        if let Some(first) = verdict.findings.first_mut() {
            add_waiting(first, "rank", &report.waiting);
        }
        (verdict.unknowns, verdict.missing_ranks) = (Some(report.unknowns), Some(report.missing));
        verdict.quoting(None)
    }

    /// Adds a finding that no program shows.
    pub(crate) fn with(mut self, finding: Option<Explanation>) -> Self {
        let Some(finding) = finding else { return self };
        self.outcome = Outcome::Unsafe;
        self.findings.push(finding);
        self.quoting(None)
    }

    /// Whether nothing was found, and nothing is unknown.
    pub fn is_safe(&self) -> bool {
        self.outcome == Outcome::Safe
    }

    /// Explains the first findings of each kind, and counts the rest.
    fn list<T>(&mut self, all: &[T], kind_of: impl Fn(&T) -> &'static str, explain: impl Fn(&T) -> Explanation) {
        let mut counts = BTreeMap::new();
        for finding in all {
            let count = counts.entry(kind_of(finding)).or_insert(0);
            *count += 1;
            match *count {
                ..=LISTED => self.findings.push(explain(finding)),
                _ => *self.omitted_findings.entry(kind_of(finding)).or_default() += 1,
            }
        }
    }

    fn quoting(mut self, source: Option<&SourceText<'_>>) -> Self {
        let mut quoted = Vec::new();
        self.write_findings(source, &mut quoted).expect("writing to memory does not fail");
        self.quoted = quoted;
        self
    }

    fn write_findings(&self, source: Option<&SourceText<'_>>, out: &mut dyn Write) -> io::Result<()> {
        let of_kind = |some: &[Explanation], kind| some.iter().filter(|other| other.kind == kind).count();
        for (index, finding) in self.findings.iter().enumerate() {
            let (kind, place) = (finding.kind, of_kind(&self.findings[..=index], finding.kind));
            if place <= SHOWN {
                writeln!(out)?;
                finding.write_text(source, out)?;
            }
            let more = of_kind(&self.findings[index + 1..], kind) + self.omitted_findings.get(kind).unwrap_or(&0);
            if place == SHOWN && more > 0 {
                writeln!(out, "\n{kind}: {more} more; --json lists up to {LISTED}")?;
            }
        }
        Ok(())
    }

    /// The verdict and its findings.
    pub(crate) fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let word = match self.outcome {
            Outcome::Safe => "safe",
            Outcome::Unsafe => "unsafe",
            Outcome::Inconclusive => "inconclusive",
        };
        writeln!(out, "{word}{}", self.scope)?;
        out.write_all(&self.quoted)?;
        let Some(unknowns) = self.unknowns.as_ref().filter(|unknowns| !unknowns.is_empty()) else { return Ok(()) };
        writeln!(out)?;
        unknowns.iter().try_for_each(|unknown| writeln!(out, "unknown: {}", printable(unknown)))?;
        self.write_traceback(out)
    }

    /// The same, for a command whose main output is something else.
    pub(crate) fn to_text(&self) -> String {
        let mut text = Vec::new();
        self.render(&mut text).expect("writing to memory does not fail");
        String::from_utf8_lossy(&text).into_owned()
    }
}

fn add_waiting(explanation: &mut Explanation, noun: &str, waiting: &[WorkerId]) {
    if !waiting.is_empty() {
        explanation.notes.push(format!("merely waiting: {}", name_workers(noun, waiting)));
    }
    explanation.fields.insert("waiting".into(), json!(waiting));
}

/// The workers that are stuck, and that no deadlock blames.
fn only_waiting(findings: &[Finding], timeline: &Timeline<'_>) -> Vec<WorkerId> {
    let program = timeline.program();
    let mut culprits = BTreeSet::new();
    for finding in findings {
        if let Finding::Deadlock(deadlock) = finding {
            culprits.extend(deadlock.culprits(program));
        }
    }
    let is_stuck = |worker| program.ops_of(worker).rev().any(|op| timeline.time(Node::end(op.id())).is_none());
    program.workers().filter(|worker| !culprits.contains(worker) && is_stuck(*worker)).collect()
}
