//! The open device.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaModule, DriverError, result, sys};
use cudarc::nvrtc::Ptx;

use super::error::{GpuError, describe};
use super::nvrtc;

/// The most hardware queues that a process can have.
pub(crate) const QUEUES: usize = 32;

/// One visible GPU, in its primary context.
pub(crate) struct Gpu {
    /// Event tracking is off, so cudarc adds no waits of its own: ordering streams is up to the caller.
    pub context: Arc<CudaContext>,
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// The newest CUDA that the driver supports, as major and minor version.
    pub cuda_version: (u32, u32),
}

impl Gpu {
    /// Opens the first GPU.
    pub fn open() -> Result<Self, GpuError> {
        Self::open_device(0)
    }

    /// Starts CUDA. Variables that the driver reads, such as `CUDA_DEVICE_MAX_CONNECTIONS`, must be set by now.
    pub fn open_device(ordinal: usize) -> Result<Self, GpuError> {
        let cuda_version = Self::driver_version()?;
        let context = CudaContext::new(ordinal).map_err(no_device)?;
        // SAFETY: nothing has been allocated yet, and this crate orders its streams itself.
        unsafe { context.disable_event_tracking() };
        Ok(Self { name: context.name()?, context, cuda_version })
    }

    /// The UUID and the name of each GPU, of which there is at least one. It takes no memory on any.
    pub fn visible() -> Result<Vec<(String, String)>, GpuError> {
        Self::driver_version()?;
        let describe = |ordinal| {
            let device = result::device::get(ordinal)?;
            let uuid = result::device::get_uuid(device)?.bytes.map(|byte| format!("{byte:02x}")).concat();
            Ok((uuid, result::device::get_name(device)?))
        };
        let count = CudaContext::device_count().map_err(no_device)?;
        (0..count.max(1)).map(describe).collect::<Result<_, _>>().map_err(no_device)
    }

    fn driver_version() -> Result<(u32, u32), GpuError> {
        // SAFETY: loading the driver runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(GpuError::NoDriver);
        }
        let mut version = 0;
        // SAFETY: every driver has this function, and it needs no `cuInit`.
        if unsafe { sys::cuDriverGetVersion(&mut version) }.result().is_err() {
            // The toolkit's stub, which exists only to be linked against, fails every call.
            return Err(GpuError::NoDriver);
        }
        let (major, minor) = (version as u32 / 1000, version as u32 % 1000 / 10);
        // cudarc panics on a missing function, and an older driver lacks some.
        if major < 12 {
            return Err(GpuError::OldDriver { major, minor });
        }
        Ok((major, minor))
    }

    /// Compiles CUDA C for this GPU and loads it. The source can include no header.
    pub fn compile(&self, source: &str) -> Result<Arc<CudaModule>, GpuError> {
        Ok(self.context.load_module(Ptx::from_binary(self.machine_code(source)?))?)
    }

    /// Compiles CUDA C for this GPU, to be loaded into any of its contexts.
    ///
    /// It is machine code rather than PTX, which a driver would refuse from a newer compiler.
    pub fn machine_code(&self, source: &str) -> Result<Vec<u8>, GpuError> {
        nvrtc::compile(source, self.context.compute_capability()?, self.cuda_version)
    }
}

fn no_device(error: DriverError) -> GpuError {
    match error.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => GpuError::OutOfMemory,
        _ => GpuError::NoDevice { cause: describe(error) },
    }
}
