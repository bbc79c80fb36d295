//! Schedules ranked against each other: a table, and a chart of time against memory.

mod picture;
mod text;

use debubble_sim::internal::CostNote;
use debubble_sim::{Bytes, Nanos, Summary};
use serde::Serialize;

use crate::charts::TimeAndMemory;
use crate::noise::NoiseReport;

/// A schedule in one shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The schedule's name.
    pub name: String,
    /// p.
    pub workers: u32,
    /// m.
    pub microbatches: u32,
    /// v.
    pub chunks: u32,
}

/// A candidate's figures.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RankedSchedule {
    /// Whose they are.
    #[serde(flatten)]
    pub candidate: Candidate,
    /// As in [`Summary`].
    #[serde(rename = "step_time_ns")]
    pub step_time: Nanos,
    /// As in [`Summary`].
    #[serde(rename = "longest_span_ns")]
    pub longest_span: Nanos,
    /// As in [`Summary`].
    pub bubble: f64,
    /// That of the fullest worker, if sizes are known.
    #[serde(rename = "peak_memory_bytes")]
    pub peak_memory: Option<Bytes>,
    /// Whether that is within the limit, or there is no limit.
    pub fits: bool,
    /// With slow workers or jitter: what they cost.
    #[serde(flatten)]
    pub noise: Option<NoiseReport>,
}

/// A candidate that has no figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// Which.
    #[serde(flatten)]
    pub candidate: Candidate,
    /// Why.
    pub reason: String,
}

/// Candidates in order: those that fit first, by their time for each microbatch and then by memory.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ranking {
    /// The placement that they were timed under.
    pub transfers: String,
    /// The memory of each worker.
    #[serde(rename = "memory_limit_bytes", skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<Bytes>,
    /// Best first.
    pub schedules: Vec<RankedSchedule>,
    /// Those that could not be timed.
    pub left_out: Vec<LeftOut>,
    /// What makes Megatron run the winner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub megatron_flags: Option<String>,
    /// Where each cost came from.
    pub costs: Vec<CostNote>,
}

impl Candidate {
    /// The schedule `name` in this shape.
    #[doc(hidden)]
    pub fn new(name: impl Into<String>, workers: u32, microbatches: u32, chunks: u32) -> Self {
        Self { name: name.into(), workers, microbatches, chunks }
    }
}

impl RankedSchedule {
    /// The figures of a step, which is taken to fit.
    #[doc(hidden)]
    pub fn new(candidate: Candidate, summary: &Summary) -> Self {
        Self {
            candidate,
            step_time: summary.step_time,
            longest_span: summary.longest_span,
            bubble: summary.bubble,
            peak_memory: summary.workers.iter().map(|worker| worker.peak_memory.total()).max(),
            fits: true,
            noise: None,
        }
    }

    /// In nanoseconds. Steps with different numbers of microbatches do different amounts of work.
    fn time_per_microbatch(&self) -> f64 {
        let draws = self.noise.and_then(|noise| noise.jitter);
        draws.map_or(self.step_time, |draws| draws.mean_step_time).0 as f64
            / f64::from(self.candidate.microbatches.max(1))
    }
}

impl LeftOut {
    /// `candidate`, for this reason.
    #[doc(hidden)]
    pub fn new(candidate: Candidate, reason: impl Into<String>) -> Self {
        Self { candidate, reason: reason.into() }
    }
}

impl Ranking {
    /// Ranks what was timed under the placement named `transfers`. Equals keep their order.
    #[doc(hidden)]
    pub fn new(transfers: impl Into<String>, mut schedules: Vec<RankedSchedule>, left_out: Vec<LeftOut>) -> Self {
        schedules.sort_by(|a, b| {
            let by_time = a.time_per_microbatch().total_cmp(&b.time_per_microbatch());
            b.fits.cmp(&a.fits).then(by_time).then(a.peak_memory.cmp(&b.peak_memory))
        });
        Self {
            transfers: transfers.into(),
            schedules,
            left_out,
            memory_limit: None,
            costs: Vec::new(),
            megatron_flags: None,
        }
    }

    /// The fastest that fits.
    pub fn winner(&self) -> Option<&RankedSchedule> {
        self.schedules.first().filter(|ranked| ranked.fits)
    }

    /// The least memory that any of them needs.
    pub fn least_memory(&self) -> Option<Bytes> {
        self.schedules.iter().filter_map(|ranked| ranked.peak_memory).min()
    }

    /// What all have in common.
    #[doc(hidden)]
    pub fn title(&self) -> String {
        let workers = self.common(|candidate| candidate.workers).map(|count| counted(count, "worker", "workers"));
        let microbatches =
            self.common(|candidate| candidate.microbatches).map(|count| counted(count, "microbatch", "microbatches"));
        let parts = [workers, microbatches, Some(format!("{} transfers", self.transfers))];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// A candidate's name, with as much of its shape as tells it from the others.
    #[doc(hidden)]
    pub fn label(&self, candidate: &Candidate) -> String {
        let differs = |count: fn(&Candidate) -> u32, among: &dyn Fn(&&Candidate) -> bool| {
            self.candidates().filter(among).any(|other| count(other) != count(candidate))
        };
        let options = [
            differs(|each| each.workers, &|_| true).then(|| format!(" -p {}", candidate.workers)),
            differs(|each| each.microbatches, &|_| true).then(|| format!(" -m {}", candidate.microbatches)),
            differs(|each| each.chunks, &|other| other.name == candidate.name)
                .then(|| format!(" -v {}", candidate.chunks)),
        ];
        options.into_iter().flatten().fold(candidate.name.clone(), |label, option| label + &option)
    }

    fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        let ranked = self.schedules.iter().map(|ranked| &ranked.candidate);
        ranked.chain(self.left_out.iter().map(|left_out| &left_out.candidate))
    }

    fn common(&self, count: fn(&Candidate) -> u32) -> Option<u32> {
        let mut counts = self.candidates().map(count);
        counts.next().filter(|first| counts.all(|other| other == *first))
    }

    /// Writes an SVG chart of time against peak memory.
    #[doc(hidden)]
    pub fn write_chart(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        let has_one_size = self.has_one_batch_size();
        let dot = |ranked: &RankedSchedule| {
            let time = if has_one_size { ranked.step_time.0 as f64 } else { ranked.time_per_microbatch() };
            Some((self.label(&ranked.candidate), ranked.peak_memory?, time))
        };
        let mut chart = TimeAndMemory::new(&self.title(), self.schedules.iter().filter_map(dot), self.memory_limit);
        if !has_one_size {
            chart.time_label = "step time for each microbatch";
        }
        chart.write_svg(out)
    }

    fn has_one_batch_size(&self) -> bool {
        self.common(|candidate| candidate.microbatches).is_some()
    }
}

fn counted(count: u32, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
