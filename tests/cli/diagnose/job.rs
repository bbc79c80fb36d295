//! A made-up 1F1B job with replicas, and the traces that it would leave. It shares no code with `diagnose`.
//!
//! Times are microseconds. A rank posts each receive after the pass before it, and a message leaves once both ends are
//! there. The replicas of a stage sum their gradients before the optimizer.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::common::Folder;

/// One pass: its step, replica, stage, microbatch and whether it is a backward.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct At {
    pub step: usize,
    pub replica: usize,
    pub stage: usize,
    pub microbatch: usize,
    pub is_backward: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// `PP:` annotations and compute kernels, and nothing else. Messages do not wait for their receives.
    Annotated,
    /// What the profiler writes by itself: step markers, autograd's ranges and NCCL's kernels.
    Plain,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub style: Style,
    pub stages: usize,
    pub replicas: usize,
    /// Each pass varies by up to this share.
    pub noise: f64,
    pub factor: fn(At) -> f64,
    /// How long the host pauses before a pass.
    pub pause: fn(At) -> f64,
    /// The time of a replica's message after a stage.
    pub message: fn(usize, usize) -> f64,
    /// The time of a stage's all-reduce.
    pub all_reduce: fn(usize) -> f64,
    /// How much too early the end of a receive is recorded, as by a clock that drifts.
    pub drift: fn(At) -> f64,
}

pub const STEPS: usize = 4;
const UPDATE: f64 = 3000.0;

/// One rank's events so far, when its GPU is free, and how far its clock is ahead.
struct Rank {
    events: Vec<Value>,
    free: f64,
    clock: f64,
}

impl Rank {
    fn range(&mut self, name: &str, start: f64, end: f64) {
        self.events.push(
            json!({"ph": "X", "cat": "user_annotation", "name": name, "ts": start + self.clock, "dur": end - start}),
        );
    }

    fn kernel(&mut self, name: &str, start: f64, end: f64, mut args: Value) {
        let (stream, start, length) = (if name == "gemm" { 7 } else { 20 }, start + self.clock, end - start);
        args["correlation"] = json!(self.events.len());
        self.events.push(
            json!({"ph": "X", "cat": "cuda_runtime", "name": "launch", "ts": start - 2.0, "dur": 1, "args": args}),
        );
        self.events.push(
            json!({"ph": "X", "cat": "kernel", "name": name, "tid": stream, "ts": start, "dur": length, "args": args}),
        );
    }

    fn compute(&mut self, range: Option<&str>, start: f64, length: f64) {
        range.into_iter().for_each(|name| self.range(name, start - 3.0, start - 1.0));
        self.kernel("gemm", start, start + length, json!({}));
        self.free = start + length + 5.0;
    }
}

impl Job {
    pub fn new(style: Style, stages: usize, replicas: usize) -> Self {
        Self {
            style,
            stages,
            replicas,
            noise: 0.03,
            factor: |_| 1.0,
            pause: |_| 0.0,
            message: |_, _| 200.0,
            all_reduce: |_| 4000.0,
            drift: |_| 0.0,
        }
    }

    fn microbatches(&self) -> usize {
        if self.stages == 1 { 1 } else { 8 }
    }

    fn order(&self, stage: usize) -> Vec<(usize, bool)> {
        let (count, ahead) = (self.microbatches(), self.stages - stage - 1);
        let forward = |next| (next < count).then_some((next, false));
        (0..count + ahead)
            .flat_map(|next| [forward(next), next.checked_sub(ahead).map(|last| (last, true))])
            .flatten()
            .collect()
    }

    fn group(&self, name: String, ranks: impl Iterator<Item = usize>) -> Value {
        json!({"Process Group Name": name, "Process Group Ranks": json!(Vec::from_iter(ranks)).to_string(), "In msg nelems": 1000})
    }

    /// Runs a pass if its input has been made.
    fn try_pass(&self, at: At, ranks: &mut [Rank], ends: &mut HashMap<At, f64>) -> Option<()> {
        let rank = |stage| stage * self.replicas + at.replica;
        let source = if at.is_backward {
            Some(at.stage + 1).filter(|next| *next < self.stages)
        } else {
            at.stage.checked_sub(1)
        };
        let (own, pause) = (rank(at.stage), (self.pause)(at));
        let mut start = ranks[own].free + pause;
        if let Some(stage) = source {
            let (made, time) = (*ends.get(&At { stage, ..at })?, (self.message)(at.replica, stage.min(at.stage)));
            if self.style == Style::Plain {
                let (arrived, group) =
                    (made.max(start) + time, self.group(format!("pp{}", at.replica), (0..self.stages).map(rank)));
                ranks[rank(stage)].kernel("ncclDevKernel_SendRecv", made + 1.0, arrived, group.clone());
                ranks[own].kernel("ncclDevKernel_SendRecv", start, arrived - (self.drift)(at), group);
                start = arrived + 5.0;
            } else {
                start = start.max(made + time);
            }
        }
        let seed = [at.step, own, at.microbatch, usize::from(at.is_backward)]
            .iter()
            .fold(0, |seed, part| 1000 * seed + *part as u64);
        let noise = 1.0 + self.noise * (2.0 * fastrand::Rng::with_seed(seed).f64() - 1.0);
        let length = if at.is_backward { 20_000.0 } else { 10_000.0 } * (self.factor)(at) * noise;
        let name = match self.style {
            Style::Annotated => {
                Some(format!("PP:{}{}{}", at.stage, if at.is_backward { 'B' } else { 'F' }, at.microbatch))
            }
            Style::Plain => at.is_backward.then(|| "autograd::engine::evaluate_function: MmBackward0".into()),
        };
        ranks[own].compute(name.as_deref(), start, length);
        ends.insert(at, start + length);
        Some(())
    }

    fn run_step(&self, step: usize, ranks: &mut [Rank]) {
        let (mut ends, mut done) = (HashMap::new(), vec![0; ranks.len()]);
        while done.iter().any(|done| *done < 2 * self.microbatches()) {
            for (rank, done) in done.iter_mut().enumerate() {
                let (stage, replica) = (rank / self.replicas, rank % self.replicas);
                let next = self.order(stage).get(*done).map(|&(microbatch, is_backward)| At {
                    step,
                    replica,
                    stage,
                    microbatch,
                    is_backward,
                });
                *done += usize::from(next.and_then(|at| self.try_pass(at, ranks, &mut ends)).is_some());
            }
        }
        for (stage, peers) in ranks.chunks_mut(self.replicas).enumerate().filter(|_| self.style == Style::Plain) {
            let end = peers.iter().map(|peer| peer.free).fold(0.0, f64::max) + (self.all_reduce)(stage);
            let group = self.group(format!("dp{stage}"), stage * self.replicas..(stage + 1) * self.replicas);
            for peer in peers {
                peer.kernel("ncclDevKernel_AllReduce_Sum_f32", peer.free, end, group.clone());
                peer.compute(Some("Optimizer.step#Adam.step"), end + 5.0, UPDATE);
            }
        }
    }

    /// The mean step in nanoseconds, and a folder of the traces. Every rank's clock is off by another 7.3 ms.
    pub fn run(&self) -> (f64, Folder) {
        let count = self.stages * self.replicas;
        let mut ranks: Vec<Rank> =
            (0..count).map(|rank| Rank { events: Vec::new(), free: 0.0, clock: 1e9 + 7300.0 * rank as f64 }).collect();
        let mut start = 0.0;
        for step in 0..STEPS {
            ranks.iter_mut().for_each(|rank| rank.free = start + 10.0);
            self.run_step(step, &mut ranks);
            let end = ranks.iter().map(|rank| rank.free).fold(0.0, f64::max);
            ranks
                .iter_mut()
                .filter(|_| self.style == Style::Plain)
                .for_each(|rank| rank.range(&format!("ProfilerStep#{step}"), start, end));
            start = end;
        }
        let folder = Folder::new();
        for (rank, Rank { events, .. }) in ranks.iter().enumerate() {
            let pipeline: Vec<usize> = (rank % self.replicas..count).step_by(self.replicas).collect();
            let name = format!("pp{}", rank % self.replicas);
            let groups = (self.style == Style::Plain)
                .then(|| json!([{"pg_name": name, "pg_desc": "mesh_pp", "ranks": pipeline}]));
            let info = json!({"rank": rank, "world_size": count, "pg_config": groups});
            let trace = json!({"host_name": format!("node{rank}"), "distributedInfo": info, "traceEvents": events});
            folder.write(&format!("rank{rank}.json"), trace.to_string());
        }
        (1e3 * start / STEPS as f64, folder)
    }
}
