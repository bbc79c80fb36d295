//! The kinds of part that a job has, each with the times of its kernels and collectives.

use debubble_model::architecture::{LayerKind, Mask};
use debubble_model::layer::{Activity, Part, PartKind, Step, Timer};
use debubble_sim::Nanos;

use super::PreparedJob;
use super::program::{as_collective, group_name};

/// A kind of part, for one microbatch on one GPU.
pub struct PartOperators {
    /// Such as `embedding`.
    pub name: String,
    /// How many each stage has.
    pub counts: Vec<u32>,
    /// In the order of the forward. Those of one name are summed.
    pub operators: Vec<OperatorTimes>,
}

/// A kernel or a collective.
pub struct OperatorTimes {
    /// Such as `QKV`.
    pub name: String,
    /// Whether it is a transfer. Its times then include what is hidden.
    pub is_collective: bool,
    /// In the forward, and in the backward.
    pub times: [Nanos; 2],
}

impl PreparedJob<'_> {
    /// Every kind of part that some stage holds.
    pub fn operators(&self) -> Vec<PartOperators> {
        let timer = self.predictor.timer(&self.job);
        let describe = |(place, (kind, _)): (usize, &(PartKind, _))| {
            let count = |parts: &[usize]| parts.iter().filter(|part| **part == place).count() as u32;
            let part = Part::new(*kind, &self.predictor.model, &self.job, &timer);
            let counts = self.stages.iter().map(|stage| count(&stage.parts)).collect();
            PartOperators { name: name(*kind), counts, operators: operators(&part, &timer) }
        };
        let mut parts: Vec<PartOperators> = self.parts.0.iter().enumerate().map(describe).collect();
        parts.retain(|part| part.counts.iter().any(|count| *count > 0));
        parts.sort_by_key(|part| std::cmp::Reverse(part.counts.iter().sum::<u32>()));
        parts
    }
}

fn name(kind: PartKind) -> String {
    match kind {
        PartKind::Embedding => "embedding".into(),
        PartKind::Head => "head and loss".into(),
        PartKind::MultiToken => "multi-token module".into(),
        PartKind::Layer { kind: LayerKind { mask, has_experts }, is_recomputed } => format!(
            "{}{}{}",
            if has_experts { "layer with experts" } else { "dense layer" },
            if mask == Mask::Causal { "" } else { ", local attention" },
            if is_recomputed { ", recomputed" } else { "" },
        ),
    }
}

fn operators(part: &Part, timer: &Timer<'_>) -> Vec<OperatorTimes> {
    let mut all: Vec<OperatorTimes> = Vec::new();
    let mut add = |pass: usize, step: &Step| {
        let (name, time) = match step {
            Step::Kernel(kernel) if kernel.activity == Activity::Recomputation => {
                ("recomputation".into(), timer.kernel(kernel))
            }
            Step::Kernel(kernel) => (kernel.name.into(), timer.kernel(kernel)),
            Step::Transfer(transfer, _) => {
                let collective = as_collective(transfer.operation).name().replace('_', "-");
                (
                    format!("{}: {collective}", group_name(transfer.activity, transfer.operation)),
                    timer.transfer(transfer),
                )
            }
            Step::Host(_) | Step::Sync(_) => return,
        };
        let place = all.iter().position(|known| known.name == name).unwrap_or(all.len());
        if place == all.len() {
            all.push(OperatorTimes {
                name,
                is_collective: matches!(step, Step::Transfer(..)),
                times: Default::default(),
            });
        }
        all[place].times[pass] += time;
    };
    for (pass, steps) in [&part.forward, &part.backward].into_iter().enumerate() {
        steps.iter().for_each(|step| step.walk(&mut |step| add(pass, step)));
    }
    all
}
