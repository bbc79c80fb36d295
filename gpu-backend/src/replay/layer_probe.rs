//! Measuring a layer and a link where a schedule will run, apart from any schedule.
//!
//! The probes are fixed programs. Partitions share a power budget and a cache, so each busy one
//! slows the others by about as much. A layer is therefore timed with all workers busy, and with one.

use debubble_model::{MeasuredTime, Measurement, PointOutcome, Table};
use debubble_sim::internal::{LinkCurve, LinkOp};
use debubble_sim::{
    Action, ActionKind, Bytes, Nanos, Op, OpKind, Program, ProgramBuilder, ProgramError, Span, WorkerBuilder, WorkerId,
};

use super::backend::Backend;
use super::compute::Compute;
use super::error::ReplayError;
use super::layers::LayerSetup;
use super::readings::SmClock;
use crate::cuda::GpuError;

/// The layers in each op of a probe. With several, the op's own stamps count for little.
const LAYERS: u32 = 3;

const ROUNDS: usize = 8;

/// The first run lets the clocks settle, and does not count.
const RUNS: u32 = 3;

/// A layer ignores its op's time, but the watchdog derives its timeout from it.
const TIMEOUT: Nanos = Nanos::from_millis(10_000);

const PASSES: [ActionKind; 4] =
    [ActionKind::Forward, ActionKind::BackwardInput, ActionKind::BackwardWeight, ActionKind::Backward];

/// A latency table of one layer and its links, as it is being measured.
pub struct LayerProbe {
    compute: Compute,
    workers: usize,
    sends: Vec<(u64, Nanos)>,
    table: Table,
    alone: Measurement,
    clock: Option<SmClock>,
}

impl LayerProbe {
    /// Measures the layer of `setup` on so many workers. The layout plays no part.
    pub fn measure(backend: &mut dyn Backend, setup: &LayerSetup, workers: usize) -> Result<Self, ReplayError> {
        let compute = Compute::Layers(LayerSetup { layout: vec![LAYERS], recompute: false, ..setup.clone() });
        let (table, alone) = (Table::default(), Measurement::default());
        let mut probe = Self { compute, workers, sends: Vec::new(), table, alone, clock: None };
        let all_busy = probe.measure_layer(backend, workers)?;
        probe.alone = if workers > 1 { probe.measure_layer(backend, 1)? } else { all_busy };
        probe.table.points.insert(setup.key, PointOutcome::Measured(all_busy));
        probe.table.source.tool = Some("debubble replay".into());
        probe.table.source.gpu = Some(backend.gpu_name().into());
        Ok(probe)
    }

    fn measure_layer(&mut self, backend: &mut dyn Backend, busy: usize) -> Result<Measurement, ReplayError> {
        let program = build(self.workers, |worker| {
            // Each starts elsewhere in the round, so that all kinds of work run side by side.
            let passes = PASSES.iter().cycle().skip(worker.id().index()).take(ROUNDS * PASSES.len());
            let ops = passes.chain(&[ActionKind::Update; 2]).map(|kind| pass(*kind));
            Ok(if worker.id().index() < busy { ops.collect() } else { Vec::new() })
        });
        let runs = self.run(backend, &program)?;
        let timing = |kind| {
            let ops = program.ops().filter(|op| op.actions().any(|action| action.kind == kind));
            let spans = ops.flat_map(|op| runs.iter().map(move |spans| spans[op.id().index()]));
            MeasuredTime::of_samples(&spans.map(|span| (span.end - span.start) / u64::from(LAYERS)).collect::<Vec<_>>())
        };
        let mut layer = Measurement::default();
        [layer.forward, layer.backward_input, layer.backward_weight, layer.backward] = PASSES.map(timing);
        layer.update = timing(ActionKind::Update);
        Ok(layer)
    }

    /// Measures a message of `size` between busy workers, adds it to the table, and returns its time.
    pub fn measure_link(&mut self, backend: &mut dyn Backend, size: Bytes) -> Result<Nanos, ReplayError> {
        let program = build(self.workers, |worker| chain(worker, self.workers, size));
        let runs = self.run(backend, &program)?;
        let sends = program.ops().filter(|op| matches!(op.kind(), OpKind::Send(_)));
        let recvs = program.ops().filter(|op| matches!(op.kind(), OpKind::Recv(_)));
        let mut times = Vec::new();
        for (send, recv) in sends.zip(recvs) {
            let pairs = runs.iter().map(|spans| (spans[send.id().index()], spans[recv.id().index()]));
            times.extend(pairs.map(|(send, recv)| recv.end - send.ready.max(recv.ready)));
        }
        let time = MeasuredTime::of_samples(&times).map_or(Nanos::ZERO, |timing| timing.mean);
        self.sends.push((size.0, time));
        self.table.links = vec![LinkCurve::new(LinkOp::Send, self.sends.clone())];
        Ok(time)
    }

    /// The layer and the links while every worker is busy.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The layer while one worker is busy.
    pub fn alone(&self) -> Measurement {
        self.alone
    }

    /// The table for a schedule in which this share of the workers is idle on average.
    pub fn table_at(&self, bubble: f64) -> Table {
        let idle_share = (bubble * self.workers as f64 / (self.workers - 1).max(1) as f64).min(1.0);
        let mut table = self.table.clone();
        for point in table.points.values_mut() {
            if let PointOutcome::Measured(layer) = point {
                *layer = between(*layer, self.alone, idle_share);
            }
        }
        table
    }

    /// The clock under which the layer was measured.
    pub fn sm_clock(&self) -> Option<SmClock> {
        self.clock
    }

    /// The span of every op, in each run that counts.
    fn run(&mut self, backend: &mut dyn Backend, program: &Program) -> Result<Vec<Vec<Span>>, ReplayError> {
        let runs = backend.run(program, &self.compute, RUNS)?;
        self.clock = self.clock.or(runs.last().and_then(|run| run.readings.sm_clock));
        let spans: Option<Vec<Vec<Span>>> = runs.iter().map(|run| run.spans.iter().copied().collect()).collect();
        let stalled = || GpuError::failed("Profiling", "its kernels stalled; is another process holding the GPU?");
        Ok(spans.ok_or_else(stalled)?.split_off(1))
    }
}

/// The times that lie `share` of the way from one layer's to another's.
fn between(mut from: Measurement, mut to: Measurement, share: f64) -> Measurement {
    fn timings(layer: &mut Measurement) -> impl Iterator<Item = &mut MeasuredTime> {
        let Measurement { forward, backward, backward_input, backward_weight, update, .. } = layer;
        [forward, backward, backward_input, backward_weight, update].into_iter().flatten()
    }
    for (from, to) in timings(&mut from).zip(timings(&mut to)) {
        from.mean = Nanos((from.mean.0 as f64 * (1.0 - share) + to.mean.0 as f64 * share).round() as u64);
    }
    from
}

fn pass(kind: ActionKind) -> Op {
    Op::compute(TIMEOUT).action(Action::new(kind, 0, 0))
}

/// Every worker computes without a pause, and sends to the next after each round.
fn chain(worker: &mut WorkerBuilder<'_>, workers: usize, size: Bytes) -> Result<Vec<Op>, ProgramError> {
    let own = worker.id();
    let mut ops = Vec::new();
    for _ in 0..ROUNDS {
        if let Some(previous) = own.0.checked_sub(1).map(WorkerId) {
            ops.push(Op::recv(previous, size.0).comm(worker.comm(&previous.to_string(), [previous, own])?).on("in"));
        }
        ops.push(pass(ActionKind::Forward));
        if own.index() + 1 < workers {
            let next = WorkerId(own.0 + 1);
            let send = Op::send(next, size.0).comm(worker.comm(&own.to_string(), [own, next])?).on("out");
            ops.extend([Op::record("made"), Op::wait("made").on("out"), send]);
        }
        ops.push(pass(ActionKind::Backward));
    }
    Ok(ops)
}

fn build(workers: usize, ops_of: impl Fn(&mut WorkerBuilder<'_>) -> Result<Vec<Op>, ProgramError>) -> Program {
    let build = || {
        let mut builder = ProgramBuilder::new(workers)?;
        for _ in 0..workers {
            let mut worker = builder.next_worker();
            ops_of(&mut worker)?.into_iter().try_for_each(|op| worker.push(op).map(drop))?;
        }
        builder.finish()
    };
    build().expect("the probes are valid programs")
}

#[cfg(test)]
mod tests {
    use debubble_model::{ModelPart, PointKey};

    use super::*;

    #[test]
    fn a_layers_time_falls_with_the_idle_workers_down_to_that_of_one_alone() {
        let layer = |time| {
            let mut layer = Measurement::default();
            layer.forward = Some(MeasuredTime::new(Nanos(time)));
            layer
        };
        let mut table = Table::default();
        table.points.insert(PointKey::new(ModelPart::Layer, 1, 8), PointOutcome::Measured(layer(1700)));
        let probe =
            LayerProbe { compute: Compute::Timed, workers: 8, sends: vec![], table, alone: layer(1000), clock: None };
        let forward = |bubble| probe.table_at(bubble).measured().next().unwrap().1.forward.unwrap().mean.0;
        assert_eq!([0.0, 0.5, 0.875, 0.99].map(forward), [1700, 1300, 1000, 1000]);
    }
}
