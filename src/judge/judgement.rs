//! A verdict with its explanations, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use debubble_reports::internal::printable;
use debubble_reports::{Explanation, SourceText, explain};
use debubble_sim::internal::{Node, name_workers};
use debubble_sim::{Finding, OpId, Timeline, Verdict, WorkerId};
use debubble_traces::Diagnosis;
use serde_json::{Map, Value, json};

use super::grounds::{Grounds, flags};
use crate::error::Status;
use crate::files;

/// The most findings of one kind in text, and in JSON. The rest are counted.
const TOLD: usize = 3;
const LISTED: usize = 100;

pub struct Judgement {
    pub verdict: Verdict,
    status: Status,
    /// What follows the verdict's word on its line.
    qualifier: String,
    findings: Findings,
    /// The text of the findings.
    body: Vec<u8>,
    /// Further fields of the JSON.
    fields: Map<String, Value>,
}

/// The first findings of each kind, explained, and how many there are in all.
#[derive(Default)]
struct Findings {
    listed: Vec<Explanation>,
    counts: BTreeMap<&'static str, usize>,
}

impl Findings {
    fn add(&mut self, kind: &'static str, explain: impl FnOnce() -> Explanation) {
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        self.listed.extend((*count <= LISTED).then(explain));
    }

    fn text(&self, source: Option<&SourceText<'_>>) -> Vec<u8> {
        let mut text = Vec::new();
        let mut told = BTreeMap::new();
        let mut tell = |explanation: &Explanation| {
            let (told, count) = (told.entry(explanation.kind).or_insert(0), self.counts[explanation.kind]);
            *told += 1;
            if *told <= TOLD {
                writeln!(text)?;
                explanation.write_text(source, &mut text)?;
            }
            if *told == TOLD && count > TOLD {
                writeln!(text, "\n{}: {} more; --json lists up to {LISTED}", explanation.kind, count - TOLD)?;
            }
            io::Result::Ok(())
        };
        self.listed.iter().try_for_each(&mut tell).expect("writing to memory does not fail");
        text
    }
}

impl Judgement {
    pub(super) fn of_program(
        verdict: Verdict,
        timeline: &Timeline<'_>,
        source: Option<&SourceText<'_>>,
        grounds: Grounds,
    ) -> Self {
        let mut findings = Findings::default();
        for finding in &verdict.findings {
            findings.add(finding.kind(), || explain(finding, timeline.graph(), source));
        }
        let deadlock = findings.listed.iter().position(|explanation| explanation.kind == "deadlock");
        if let Some(explanation) = findings.listed.get_mut(deadlock.unwrap_or(0)) {
            if deadlock.is_some() {
                add_waiting(explanation, "worker", &merely_waiting(&verdict, timeline));
            }
            explanation.notes.extend(grounds.notes);
            explanation.fields.extend(grounds.fields);
        }
        let flags = flags(timeline.graph().assumptions());
        Self {
            status: if verdict.is_safe() { Status::Fine } else { Status::Unsafe },
            qualifier: if flags.is_empty() { flags } else { format!(" under {flags}") },
            body: findings.text(source),
            verdict,
            findings,
            fields: Map::new(),
        }
    }

    pub fn of_dumps(diagnosis: &Diagnosis) -> Self {
        let mut findings = Findings::default();
        for fault in &diagnosis.faults {
            findings.add(fault.kind, || {
                let mut explanation = Explanation::new(fault.kind, &fault.headline);
                explanation.steps.clone_from(&fault.steps);
                explanation.notes.clone_from(&fault.notes);
                explanation.fields.insert("culprits".into(), json!(fault.culprits));
                explanation.fields.insert("ops".into(), json!(fault.records));
                explanation
            });
        }
        if let Some(first) = findings.listed.first_mut() {
            add_waiting(first, "rank", &diagnosis.waiting);
        }
        let mut body = findings.text(None);
        if !diagnosis.doubts.is_empty() {
            let doubts = diagnosis.doubts.iter().map(|doubt| format!("\nunknown: {}", printable(doubt)));
            body.extend(doubts.chain(["\n".into()]).flat_map(String::into_bytes));
        }
        let mut verdict = Verdict::default();
        verdict.warnings.clone_from(&diagnosis.warnings);
        Self {
            verdict,
            status: match (diagnosis.faults.is_empty(), diagnosis.doubts.is_empty()) {
                (false, _) => Status::Unsafe,
                (true, false) => Status::Inconclusive,
                (true, true) => Status::Fine,
            },
            qualifier: format!(
                ": the dumps of {} hold {} calls, {} of them unfinished",
                name_workers("rank", &diagnosis.ranks),
                diagnosis.calls,
                diagnosis.unfinished
            ),
            findings,
            body,
            fields: Map::from_iter([
                ("unknowns".into(), json!(diagnosis.doubts)),
                ("missing_ranks".into(), json!(diagnosis.missing)),
            ]),
        }
    }

    pub fn status(&self) -> Status {
        self.status
    }

    fn word(&self) -> &'static str {
        match self.status {
            Status::Fine => "safe",
            Status::Inconclusive => "inconclusive",
            _ => "unsafe",
        }
    }

    /// The ops to mark in a picture.
    pub fn cycle(&self) -> Vec<OpId> {
        let deadlock = self.verdict.findings.iter().find(|finding| matches!(finding, Finding::Deadlock(_)));
        deadlock.map(Finding::ops).unwrap_or_default()
    }

    /// The fields `verdict`, `findings` and `warnings`, and `omitted_findings` if there are too many.
    pub fn json(&self) -> Map<String, Value> {
        let mut fields = Map::from_iter([
            ("verdict".into(), json!(self.word())),
            ("findings".into(), self.findings.listed.iter().map(Explanation::json).collect()),
            ("warnings".into(), json!(self.verdict.warnings)),
        ]);
        let overflowing = self.findings.counts.iter().filter(|(_, count)| **count > LISTED);
        let omitted: BTreeMap<_, _> = overflowing.map(|(kind, count)| (kind, count - LISTED)).collect();
        fields.extend((!omitted.is_empty()).then(|| ("omitted_findings".into(), json!(omitted))));
        fields.extend(self.fields.clone());
        fields
    }

    /// The verdict and its findings.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}{}", self.word(), self.qualifier)?;
        out.write_all(&self.body)
    }

    pub fn print_warnings(&self) {
        for warning in &self.verdict.warnings {
            files::print_note(format_args!("warning: {}", printable(&warning.message)));
        }
    }
}

fn add_waiting(explanation: &mut Explanation, noun: &str, waiting: &[WorkerId]) {
    if !waiting.is_empty() {
        explanation.notes.push(format!("merely waiting: {}", name_workers(noun, waiting)));
    }
    explanation.fields.insert("waiting".into(), json!(waiting));
}

/// The workers that are stuck, and that no deadlock blames.
fn merely_waiting(verdict: &Verdict, timeline: &Timeline<'_>) -> Vec<WorkerId> {
    let program = timeline.program();
    let mut culprits = BTreeSet::new();
    for finding in &verdict.findings {
        if let Finding::Deadlock(deadlock) = finding {
            culprits.extend(deadlock.culprits(program));
        }
    }
    let is_stuck = |worker| program.ops_of(worker).rev().any(|op| timeline.time(Node::end(op.id())).is_none());
    program.workers().filter(|worker| !culprits.contains(worker) && is_stuck(*worker)).collect()
}
