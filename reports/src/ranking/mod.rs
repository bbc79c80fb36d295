//! Schedules ranked against each other: a table, its JSON, and a chart of time against memory.

mod chart;
mod text;

use debubble_sim::internal::CostNote;
use debubble_sim::{Bytes, Nanos, Summary};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// A schedule in one shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Contender {
    /// The schedule's name.
    pub name: String,
    /// p.
    pub workers: u32,
    /// m.
    pub microbatches: u32,
    /// v.
    pub chunks: u32,
}

/// A contender's figures.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// Whose they are.
    #[serde(flatten)]
    pub contender: Contender,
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
}

/// A contender that has no figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// Which.
    #[serde(flatten)]
    pub contender: Contender,
    /// Why.
    pub reason: String,
}

/// Contenders in order: those that fit first, by their time for each microbatch and then by memory.
#[derive(Clone, Debug)]
pub struct Ranking {
    transfers: String,
    standings: Vec<Standing>,
    left_out: Vec<LeftOut>,
    /// The memory of each worker.
    pub memory_limit: Option<Bytes>,
    /// Where each cost came from.
    pub costs: Vec<CostNote>,
    /// What makes Megatron run the winner.
    pub megatron_flags: Option<String>,
}

impl Contender {
    /// The schedule `name` in this shape.
    pub fn new(name: impl Into<String>, workers: u32, microbatches: u32, chunks: u32) -> Self {
        Self { name: name.into(), workers, microbatches, chunks }
    }
}

impl Standing {
    /// The figures of a step, which is taken to fit.
    pub fn new(contender: Contender, summary: &Summary) -> Self {
        Self {
            contender,
            step_time: summary.step_time,
            longest_span: summary.longest_span,
            bubble: summary.bubble,
            peak_memory: summary.workers.iter().map(|worker| worker.peak_memory.total()).max(),
            fits: true,
        }
    }

    /// In nanoseconds. Steps with different numbers of microbatches do different amounts of work.
    fn time_per_microbatch(&self) -> f64 {
        self.step_time.0 as f64 / f64::from(self.contender.microbatches.max(1))
    }
}

impl LeftOut {
    /// `contender`, for this reason.
    pub fn new(contender: Contender, reason: impl Into<String>) -> Self {
        Self { contender, reason: reason.into() }
    }
}

impl Ranking {
    /// Ranks what was timed under the placement named `transfers`. Equals keep their order.
    pub fn new(transfers: impl Into<String>, mut standings: Vec<Standing>, left_out: Vec<LeftOut>) -> Self {
        standings.sort_by(|a, b| {
            let by_time = a.time_per_microbatch().total_cmp(&b.time_per_microbatch());
            b.fits.cmp(&a.fits).then(by_time).then(a.peak_memory.cmp(&b.peak_memory))
        });
        Self {
            transfers: transfers.into(),
            standings,
            left_out,
            memory_limit: None,
            costs: Vec::new(),
            megatron_flags: None,
        }
    }

    /// Best first.
    pub fn standings(&self) -> &[Standing] {
        &self.standings
    }

    /// The fastest that fits.
    pub fn winner(&self) -> Option<&Standing> {
        self.standings.first().filter(|standing| standing.fits)
    }

    /// The least memory that any of them needs.
    pub fn least_memory(&self) -> Option<Bytes> {
        self.standings.iter().filter_map(|standing| standing.peak_memory).min()
    }

    /// What all have in common.
    pub fn title(&self) -> String {
        let workers = self.common(|contender| contender.workers).map(|count| counted(count, "worker", "workers"));
        let microbatches =
            self.common(|contender| contender.microbatches).map(|count| counted(count, "microbatch", "microbatches"));
        let parts = [workers, microbatches, Some(format!("{} transfers", self.transfers))];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// A contender's name, with as much of its shape as tells it from the others.
    pub fn label(&self, contender: &Contender) -> String {
        let differs = |count: fn(&Contender) -> u32, among: &dyn Fn(&&Contender) -> bool| {
            self.contenders().filter(among).any(|other| count(other) != count(contender))
        };
        let options = [
            differs(|each| each.workers, &|_| true).then(|| format!(" -p {}", contender.workers)),
            differs(|each| each.microbatches, &|_| true).then(|| format!(" -m {}", contender.microbatches)),
            differs(|each| each.chunks, &|other| other.name == contender.name)
                .then(|| format!(" -v {}", contender.chunks)),
        ];
        options.into_iter().flatten().fold(contender.name.clone(), |label, option| label + &option)
    }

    /// The fields `transfers`, `schedules` (best first), `left_out`, `costs` and, where they apply,
    /// `memory_limit_bytes` and `megatron_flags`.
    pub fn json(&self) -> Map<String, Value> {
        let fields = [
            ("transfers", Some(json!(self.transfers))),
            ("memory_limit_bytes", self.memory_limit.map(|limit| json!(limit))),
            ("schedules", Some(json!(self.standings))),
            ("left_out", Some(json!(self.left_out))),
            ("megatron_flags", self.megatron_flags.as_ref().map(|flags| json!(flags))),
            ("costs", Some(json!(self.costs))),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    fn contenders(&self) -> impl Iterator<Item = &Contender> {
        let ranked = self.standings.iter().map(|standing| &standing.contender);
        ranked.chain(self.left_out.iter().map(|left_out| &left_out.contender))
    }

    fn common(&self, count: fn(&Contender) -> u32) -> Option<u32> {
        let mut counts = self.contenders().map(count);
        counts.next().filter(|first| counts.all(|other| other == *first))
    }

    fn has_one_batch_size(&self) -> bool {
        self.common(|contender| contender.microbatches).is_some()
    }
}

fn counted(count: u32, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
