//! Watching the clock of the SMs, which falls when the GPU reaches its power limit.

use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE;
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::cuda::{Gpu, GpuError};
use crate::replay::readings::SmClock;
use crate::replay::stream::grid;

/// The timer ticks every 32 ns, so 50 us give the rate to a tenth of a percent. Both ends are read by
/// the same instructions, which the first lap has fetched: a fetch between two readings would count as a slow clock.
const SOURCE: &str = r#"
typedef unsigned long long u64;

__device__ u64 now() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

extern "C" __global__ void sample(u64* totals) {
    u64 time = now(), cycle = 0, nanos, cycles;
#pragma unroll 1
    for (int lap = 0; lap < 3; lap++) {
        const u64 start = time, first_cycle = cycle;
        do {
            time = now();
            cycle = clock64();
        } while (time < start + (lap < 2 ? 2000 : 50000));
        nanos = time - start;
        cycles = cycle - first_cycle;
    }
    totals[0] += cycles;
    totals[1] += nanos;
}
"#;

pub(super) struct ClockSampler {
    stream: Arc<CudaStream>,
    sample: CudaFunction,
    /// Cycles, and the nanoseconds that they took.
    totals: Mutex<CudaSlice<u64>>,
    top_mhz: u32,
}

impl ClockSampler {
    pub fn new(gpu: &Gpu, stream: Arc<CudaStream>) -> Result<Self, GpuError> {
        let module = stream.context().load_module(Ptx::from_binary(gpu.machine_code(SOURCE)?))?;
        let sampler = Self {
            sample: module.load_function("sample")?,
            totals: Mutex::new(stream.alloc_zeros(2)?),
            top_mhz: gpu.context.attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as u32 / 1000,
            stream,
        };
        sampler.sample()?;
        Ok(sampler)
    }

    pub fn reset(&self) -> Result<(), GpuError> {
        self.stream.memset_zeros(&mut *self.totals())?;
        Ok(self.stream.synchronize()?)
    }

    /// Queues one sample, on the sampler's own stream.
    pub fn sample(&self) -> Result<(), GpuError> {
        // SAFETY: the argument is as the kernel declares, and has its two words.
        unsafe { self.stream.launch_builder(&self.sample).arg(&*self.totals()).launch(grid(1, 1, 1)) }?;
        Ok(())
    }

    pub fn read(&self) -> Result<Option<SmClock>, GpuError> {
        let totals = self.stream.clone_dtoh(&*self.totals())?;
        self.stream.synchronize()?;
        let mean_mhz = (totals[0] * 1000).checked_div(totals[1]);
        Ok(mean_mhz.map(|mhz| SmClock { mean_mhz: mhz as u32, top_mhz: self.top_mhz }))
    }

    fn totals(&self) -> std::sync::MutexGuard<'_, CudaSlice<u64>> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
