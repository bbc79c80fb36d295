//! Timing one point on the GPU.

use std::time::Instant;

use cudarc::driver::CudaEvent;
use cudarc::driver::sys::CUevent_flags;
use debubble_model::{Measurement, ModelShape, PointKey, TableSource};
use debubble_sim::Nanos;

use super::lane::Result;
use super::model::compile_ahead;
use super::rounds::{Lap, Rounds};
use super::scan::{LIBRARIES, TOOL};
use super::{Lane, ProfileEffort, build_part};
use crate::cuda::{Gpu, GpuError};

/// Measures the parts of a transformer on the GPU.
pub struct Profiler {
    lane: Lane,
    source: TableSource,
}

type Pass<'a> = &'a dyn Fn() -> Result<()>;

impl Profiler {
    /// Opens the first visible GPU, with cuBLAS and cuDNN.
    pub fn open() -> std::result::Result<Self, GpuError> {
        let gpu = Gpu::open()?;
        let lane = Lane::new(&gpu, gpu.context.new_stream()?, None)?;
        let mut source = TableSource::default();
        source.details.insert(LIBRARIES.into(), lane.versions());
        (source.tool, source.gpu) = (Some(TOOL.into()), Some(gpu.name));
        Ok(Self { lane, source })
    }

    /// The card and the libraries.
    pub fn source(&self) -> &TableSource {
        &self.source
    }

    /// Compiles attention for the next few of `upcoming` on all cores, if the first needs it. This is
    /// optional, and saves most of the time of a scan.
    pub fn prepare(&self, model: &ModelShape, upcoming: &[PointKey]) {
        compile_ahead(&self.lane, model, upcoming);
    }

    /// Measures one point. After [`GpuError::OutOfMemory`] the profiler can go on.
    pub fn measure(
        &self,
        model: &ModelShape,
        key: PointKey,
        effort: ProfileEffort,
    ) -> std::result::Result<Measurement, GpuError> {
        let lane = &self.lane;
        // Waiting hands back to the driver the memory of a part that did not fit.
        let part = build_part(lane, model, key).inspect_err(|_| _ = lane.stream.synchronize())?;
        let passes = self
            .repeat([&|| part.forward(lane), &|| part.backward_input(lane), &|| part.backward_weight(lane)], effort)?;
        // The update is bound by memory and not by power, so a few repeats do.
        let briefly = ProfileEffort { warm_up: Nanos::ZERO, time: Nanos::ZERO, ..effort };
        let updates = self.repeat([&|| part.update(lane)], briefly)?;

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

    /// Runs rounds back to back. The host stays a round ahead, so the device's times hold no waiting for it.
    fn repeat<const N: usize>(&self, passes: [Pass; N], effort: ProfileEffort) -> Result<Rounds<N>> {
        let (mut running, mut next) = (Round::new(&self.lane)?, Round::new(&self.lane)?);
        // A first call loads kernels, so only the second shows how long the host takes.
        for _ in 0..2 {
            running.issue(&self.lane, passes, Nanos::ZERO)?;
            self.lane.stream.synchronize()?;
        }
        let laps = running.wait()?;
        let (host, device): (Nanos, Nanos) =
            (laps.iter().map(|lap| lap.host).sum(), laps.iter().map(|lap| lap.device).sum());
        let head_start = if host * 3 > device { host * 2 } else { Nanos::ZERO };

        let (mut rounds, start) = (Rounds::new(effort), Instant::now());
        running.issue(&self.lane, passes, head_start)?;
        while !rounds.are_enough() {
            next.issue(&self.lane, passes, head_start)?;
            rounds.push(running.wait()?, since(start));
            std::mem::swap(&mut running, &mut next);
        }
        Ok(rounds)
    }
}

fn since(start: Instant) -> Nanos {
    Nanos(start.elapsed().as_nanos() as u64)
}

/// The events around `N` passes, and how long the host took to issue each.
struct Round<const N: usize> {
    events: Vec<CudaEvent>,
    host: [Nanos; N],
}

impl<const N: usize> Round<N> {
    fn new(lane: &Lane) -> Result<Self> {
        let events = (0..=N).map(|_| Ok(lane.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?));
        Ok(Self { events: events.collect::<Result<_>>()?, host: [Nanos::ZERO; N] })
    }

    fn issue(&mut self, lane: &Lane, passes: [Pass; N], head_start: Nanos) -> Result<()> {
        if head_start > Nanos::ZERO {
            lane.hold(head_start)?;
        }
        self.events[0].record(&lane.stream)?;
        for (index, pass) in passes.iter().enumerate() {
            let start = Instant::now();
            pass()?;
            self.host[index] = since(start);
            self.events[index + 1].record(&lane.stream)?;
        }
        Ok(())
    }

    fn wait(&self) -> Result<[Lap; N]> {
        let mut laps = [Lap::default(); N];
        for (index, lap) in laps.iter_mut().enumerate() {
            let millis = self.events[index].elapsed_ms(&self.events[index + 1])?;
            *lap = Lap { device: Nanos::from_seconds(f64::from(millis) / 1e3), host: self.host[index] };
        }
        Ok(laps)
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
