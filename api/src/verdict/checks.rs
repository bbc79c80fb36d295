//! What a schedule is checked under, and checking it.

use debubble_reports::{Panel, Picture, SourceText};
use debubble_sim::{Assumptions, Bytes, Finding, Graph, Queues, Summary, Timeline};

use super::hints;
use super::report::Verdict;
use crate::command::Outcome;
use crate::error::{Error, Result};
use crate::schedule::Schedule;
use crate::spec::spec;

spec! {
    /// What to assume of NCCL and the GPU.
    pub struct AssumptionSpec in "Assumptions" {
        /// Let a send end without its receive, while at most 8 undelivered messages fit in SIZE
        buffer: Option<Bytes>,
        /// Connect each channel at its first use, as NCCL does. That blocks the host until the peer calls
        cold: bool,
        /// Start a worker's stream ops in issue order, as with CUDA_DEVICE_MAX_CONNECTIONS=1
        one_queue: bool,
        /// Run a worker's stream ops one at a time, as when kernels cannot share the GPU
        serial: bool,
        /// The memory that each worker may use
        memory_limit: Option<Bytes>,
    }
}

impl AssumptionSpec {
    pub(crate) fn resolve(&self) -> Checks {
        let mut assumptions = Assumptions::default();
        assumptions.buffer = self.buffer;
        assumptions.cold = self.cold;
        assumptions.queues = match (self.serial, self.one_queue) {
            (true, _) => Queues::Serial,
            (false, true) => Queues::One,
            (false, false) => Queues::Independent,
        };
        Checks { assumptions, memory_limit: self.memory_limit }
    }
}

/// What a job's schedules are checked under.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Checks {
    pub assumptions: Assumptions,
    pub memory_limit: Option<Bytes>,
}

impl Checks {
    /// The graph of a schedule that is to be checked.
    pub(crate) fn graph<'s>(&self, schedule: &'s Schedule) -> Graph<'s> {
        // This takes a graph of its own, so it goes first. The answer is remembered.
        hints::may_warn(schedule);
        Graph::new(&schedule.program, self.assumptions_for(schedule))
    }

    /// A capture starts with its process, so NCCL has connected no channel yet.
    pub(crate) fn assumptions_for(&self, schedule: &Schedule) -> Assumptions {
        let mut assumptions = self.assumptions;
        assumptions.cold |= schedule.capture.is_some();
        assumptions
    }

    /// Refuses a memory limit that cannot be checked.
    pub(crate) fn require_activations(&self, knows_activations: bool) -> Result<()> {
        if self.memory_limit.is_some() && !knows_activations {
            return Err(Error::input("--memory-limit needs the size of activations; give --activation or --model"));
        }
        Ok(())
    }

    /// The verdict on a schedule, from its simulated timeline.
    pub(crate) fn verdict(&self, schedule: &Schedule, timeline: &Timeline<'_>) -> Result<Verdict> {
        self.require_activations(schedule.knows_activations)?;
        let mut found = debubble_sim::check(timeline, self.memory_limit);
        // A fault is told by the ops and the workers of the whole job.
        let names_ops = |finding: &Finding| !matches!(finding, Finding::OutOfMemory { .. });
        if timeline.program().symmetry().is_some() && found.findings.iter().any(names_ops) {
            return self.check(&schedule.clone().unfolded()?);
        }
        found.findings.splice(..0, schedule.findings.iter().cloned());
        found.warnings.splice(..0, schedule.warnings.iter().cloned());
        let (assumptions, capture) = (self.assumptions_for(schedule), schedule.capture.as_ref());
        if let Some(capture) = capture {
            capture.retain_real(&schedule.program, &mut found.findings);
        }
        if found.is_safe() && timeline.is_complete() {
            found.warnings.extend(hints::warnings(schedule, assumptions));
        }
        let hints = hints::of_faults(schedule, assumptions, &found.findings);
        let places = if found.is_safe() { None } else { schedule.places() };
        let file = schedule.file.as_ref().zip(places.as_deref());
        let source = file.map(|(file, places)| SourceText::new(&file.name, &file.text, places));
        let source = source.map(|source| source.with_script(&schedule.program, capture.map(|capture| &capture.lines)));
        let mut verdict = Verdict::of_program(found, timeline, source.as_ref(), hints, capture);
        if let Some(capture) = capture {
            verdict.cover(capture, self.assumptions);
        }
        Ok(verdict)
    }

    /// Simulates a schedule for its verdict alone.
    pub(crate) fn check(&self, schedule: &Schedule) -> Result<Verdict> {
        match self.check_quickly(schedule) {
            Some((verdict, _)) => Ok(verdict),
            None => self.verdict(schedule, &schedule.simulate(&self.graph(schedule))),
        }
    }

    /// The verdict and the summary of a safe schedule, if they can be had without a timeline.
    pub(crate) fn check_quickly(&self, schedule: &Schedule) -> Option<(Verdict, Summary)> {
        self.require_activations(schedule.knows_activations).ok().filter(|()| schedule.findings.is_empty())?;
        // A capture's verdict also depends on how its ranks ended.
        let program = schedule.capture.is_none().then_some(&schedule.program)?;
        let summary = schedule.timing.quick_summary(program, self.assumptions)?;
        let peak = summary.workers.iter().map(|worker| worker.peak_memory.total()).max();
        self.memory_limit.is_none_or(|limit| peak <= Some(limit)).then(|| {
            let warnings = [schedule.warnings.clone(), hints::warnings(schedule, self.assumptions)].concat();
            (Verdict::new(Outcome::Safe, warnings, String::new()), summary)
        })
    }

    /// The picture of a checked timeline.
    pub(crate) fn picture<'a>(&self, title: &str, timeline: &'a Timeline<'a>, verdict: &Verdict) -> Picture<'a> {
        let mut panel = Panel::new("", timeline);
        panel.findings.clone_from(&verdict.found);
        let mut picture = Picture::new(title, vec![panel]);
        picture.memory_limit = self.memory_limit;
        picture
    }
}
