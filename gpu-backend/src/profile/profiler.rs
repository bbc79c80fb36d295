//! Timing one point on the GPU.

use std::cell::OnceCell;
use std::time::Instant;

use cudarc::driver::CudaEvent;
use cudarc::driver::sys::CUevent_flags;
use debubble_model::hardware::Shape;
use debubble_model::{Measurement, ModelShape, PointKey, TableSource};
use debubble_sim::Nanos;

use super::compute::Result;
use super::model::compile_ahead;
use super::operators::{Operands, OperatorOutcome, attention_shape};
use super::rounds::{PassTime, Rounds};
use super::scan::{LIBRARIES, TOOL};
use super::{ComputeStream, ProfileEffort, build_part};
use crate::cuda::{Gpu, GpuError};

/// Measures operators, and the parts of a transformer, on the GPU.
pub struct Profiler {
    /// Made for the first operator.
    operands: OnceCell<Operands>,
    compute: ComputeStream,
    gpu: Gpu,
    source: TableSource,
}

/// How many shapes of attention a core compiles at a time. The GPU cools down meanwhile, so it should be seldom.
const COMPILED_ON_EACH_CORE: usize = 16;

type Pass<'a> = &'a dyn Fn() -> Result<()>;

impl Profiler {
    /// Opens the first visible GPU, with cuBLAS and cuDNN.
    pub fn open() -> std::result::Result<Self, GpuError> {
        let gpu = Gpu::open()?;
        let compute = ComputeStream::new(&gpu, gpu.context.new_stream()?, None)?;
        let mut source = TableSource::default();
        source.details.insert(LIBRARIES.into(), compute.versions());
        (source.tool, source.gpu) = (Some(TOOL.into()), Some(gpu.name.clone()));
        Ok(Self { operands: OnceCell::new(), compute, gpu, source })
    }

    /// The GPU and the libraries.
    pub fn source(&self) -> &TableSource {
        &self.source
    }

    /// Compiles attention for the next few of `upcoming` on all cores, if the first needs it. This is
    /// optional, and saves most of the time of a scan.
    pub fn prepare(&self, model: &ModelShape, upcoming: &[PointKey]) {
        compile_ahead(&self.compute, model, upcoming);
    }

    /// Measures one point. After [`GpuError::OutOfMemory`] the profiler can go on.
    pub fn measure(
        &self,
        model: &ModelShape,
        key: PointKey,
        effort: ProfileEffort,
    ) -> std::result::Result<Measurement, GpuError> {
        let compute = &self.compute;
        // Waiting hands back to the driver the memory of a part that did not fit.
        let part = build_part(compute, model, key).inspect_err(|_| _ = compute.stream.synchronize())?;
        let passes = self.repeat(
            &[&|| part.forward(compute), &|| part.backward_input(compute), &|| part.backward_weight(compute)],
            effort,
        )?;
        // The update is bound by memory and not by power, so a few repeats do.
        let briefly = ProfileEffort { warm_up: Nanos::ZERO, time: Nanos::ZERO, ..effort };
        let updates = self.repeat(&[&|| part.update(compute)], briefly)?;

        let mut measurement = Measurement::default();
        measurement.forward = passes.timing(0..1);
        measurement.backward_input = passes.timing(1..2);
        measurement.backward_weight = passes.timing(2..3);
        measurement.backward = passes.timing(1..3);
        measurement.update = updates.timing(0..1);
        measurement.activation = Some(part.activation());
        measurement.kept_for_weight = Some(part.kept_for_weight());
        Ok(measurement)
    }

    /// Measures the first `count` of `upcoming` in one loop. A shape that the GPU cannot run fails alone.
    pub fn measure_operators(
        &self,
        upcoming: &[Shape],
        count: usize,
        effort: ProfileEffort,
    ) -> std::result::Result<Vec<OperatorOutcome>, GpuError> {
        let compute = &self.compute;
        if self.operands.get().is_none() {
            _ = self.operands.set(Operands::new(&self.gpu, compute)?);
        }
        let operands = self.operands.get().expect("it was just made");
        let attention = upcoming.iter().map_while(|shape| match *shape {
            Shape::Attention(shape) => Some(attention_shape(shape)),
            _ => None,
        });
        compute.compile_ahead(attention, COMPILED_ON_EACH_CORE);

        let shapes: Vec<_> = upcoming.iter().take(count).map(|shape| operands.turns(compute, *shape)).collect();
        let runs: Vec<_> = shapes.iter().flatten().flatten().map(|turn| || turn.run()).collect();
        let passes: Vec<Pass> = runs.iter().map(|run| run as Pass).collect();
        let rounds = if passes.is_empty() { Rounds::new(effort) } else { self.repeat(&passes, effort)? };
        let mut means = (0..passes.len()).filter_map(|pass| Some(rounds.timing(pass..pass + 1)?.mean));
        let outcomes = shapes.iter().map(|turns| {
            let turns = turns.as_ref().map_err(ToString::to_string)?;
            Ok(turns.iter().zip(&mut means).map(|(turn, time)| time / u64::from(turn.repeats)).collect())
        });
        Ok(outcomes.collect())
    }

    /// Runs rounds back to back. The host stays a round ahead, so the device's times hold no waiting for it.
    fn repeat(&self, passes: &[Pass], effort: ProfileEffort) -> Result<Rounds> {
        let (mut running, mut next) =
            (Round::new(&self.compute, passes.len())?, Round::new(&self.compute, passes.len())?);
        // A first call loads kernels, so only the second shows how long the host takes.
        for _ in 0..2 {
            running.issue(&self.compute, passes, Nanos::ZERO)?;
            self.compute.stream.synchronize()?;
        }
        let times = running.wait()?;
        let (host, device): (Nanos, Nanos) =
            (times.iter().map(|pass| pass.host).sum(), times.iter().map(|pass| pass.device).sum());
        let head_start = if host * 3 > device { host * 2 } else { Nanos::ZERO };

        let (mut rounds, start) = (Rounds::new(effort), Instant::now());
        running.issue(&self.compute, passes, head_start)?;
        while !rounds.are_enough() {
            next.issue(&self.compute, passes, head_start)?;
            rounds.push(running.wait()?, since(start));
            std::mem::swap(&mut running, &mut next);
        }
        Ok(rounds)
    }
}

fn since(start: Instant) -> Nanos {
    Nanos(start.elapsed().as_nanos() as u64)
}

/// The events around some passes, and how long the host took to issue each.
struct Round {
    events: Vec<CudaEvent>,
    host: Vec<Nanos>,
}

impl Round {
    fn new(compute: &ComputeStream, passes: usize) -> Result<Self> {
        let events =
            (0..=passes).map(|_| Ok(compute.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?));
        Ok(Self { events: events.collect::<Result<_>>()?, host: vec![Nanos::ZERO; passes] })
    }

    fn issue(&mut self, compute: &ComputeStream, passes: &[Pass], head_start: Nanos) -> Result<()> {
        if head_start > Nanos::ZERO {
            compute.spin(head_start)?;
        }
        self.events[0].record(&compute.stream)?;
        for (index, pass) in passes.iter().enumerate() {
            let start = Instant::now();
            pass()?;
            self.host[index] = since(start);
            self.events[index + 1].record(&compute.stream)?;
        }
        Ok(())
    }

    fn wait(&self) -> Result<Vec<PassTime>> {
        let mut times = vec![PassTime::default(); self.host.len()];
        for (index, pass) in times.iter_mut().enumerate() {
            let millis = self.events[index].elapsed_ms(&self.events[index + 1])?;
            *pass = PassTime { device: Nanos::from_seconds(f64::from(millis) / 1e3), host: self.host[index] };
        }
        Ok(times)
    }
}

#[cfg(test)]
mod tests {
    use debubble_model::ModelPart;

    use super::*;

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn a_point_that_does_not_fit_leaves_the_profiler_usable() {
        let (profiler, model) = (Profiler::open().unwrap(), ModelShape::preset("gpt3-1b").unwrap());
        let measure =
            |batch| profiler.measure(&model, PointKey::new(ModelPart::Layer, batch, 2048), Default::default());
        assert_eq!(measure(2048), Err(GpuError::OutOfMemory));
        // 16 values of the hidden width for each token, and the statistics of two norms and 16 heads.
        assert_eq!(measure(1).unwrap().activation.unwrap().0, 2048 * (16 * 2048 * 2 + 2 * 8 + 16 * 4));
    }
}
