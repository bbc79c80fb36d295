//! Giving each worker SMs of its own, through green contexts.
//!
//! On plain streams, workers slow each other down several times over. Partitions still share the
//! power budget, so they take at most half of the SMs. Transfers run on the other half.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUcontext, CUdevice, CUresult};
use cudarc::driver::{CudaContext, CudaStream};

use crate::cuda::{Gpu, GpuError, Library, bindings};
use crate::replay::queues;
use crate::replay::stream::Module;

/// The least that Hopper gives a partition.
const PARTITION_SMS: u32 = 8;

/// How many streams are made for transfers. Those that share a queue with a worker's layers are left unused,
/// since a layer's kernels wait there for each other.
const TRANSFER_STREAMS: usize = 72;

const SM_RESOURCE: c_int = 1;
const OWN_DEFAULT_STREAM: c_uint = 1;

/// `CUdevResource`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Resource {
    private: [u8; 96],
    sm_count: c_uint,
    rest: [u8; 44],
}

const BLANK: Resource = Resource { private: [0; 96], sm_count: 0, rest: [0; 44] };

type Handle = *mut c_void;

bindings! {
    struct Api {
        fn cuDeviceGetDevResource(device: CUdevice, resource: *mut Resource, kind: c_int) -> CUresult;
        fn cuDevSmResourceSplitByCount(
            groups: *mut Resource, count: *mut c_uint, input: *const Resource, rest: *mut Resource,
            flags: c_uint, least_sms: c_uint,
        ) -> CUresult;
        fn cuDevResourceGenerateDesc(description: *mut Handle, resources: *mut Resource, count: c_uint) -> CUresult;
        fn cuGreenCtxCreate(green: *mut Handle, description: Handle, device: CUdevice, flags: c_uint) -> CUresult;
        fn cuCtxFromGreenCtx(context: *mut CUcontext, green: Handle) -> CUresult;
    }
}

/// The streams of one GPU, by their use.
pub(super) struct Partitions {
    /// One for each worker that there is room for.
    pub compute: Vec<Arc<CudaStream>>,
    /// The SMs behind each of those, unless it is all of them.
    pub sm_count: Option<u32>,
    pub transfers: Vec<Arc<CudaStream>>,
    pub sampler: Arc<CudaStream>,
}

impl Partitions {
    /// For a worker that has the GPU to itself.
    pub fn whole(gpu: &Gpu) -> Result<Self, GpuError> {
        Self::with_streams(gpu, std::slice::from_ref(&gpu.context), &gpu.context, None)
    }

    pub fn split(gpu: &Gpu) -> Result<Self, GpuError> {
        if gpu.cuda_version < (12, 4) {
            return Err(GpuError::failed("CUDA", "partitions of a GPU need driver 550 or later"));
        }
        let api = Api::bind(&Library::find("CUDA", &["libcuda.so.1"])?)?;
        let (mut all, mut rest) = (BLANK, BLANK);
        gpu.context.bind_to_thread()?;
        // SAFETY: it only writes the resource.
        unsafe { (api.cuDeviceGetDevResource)(gpu.context.cu_device(), &mut all, SM_RESOURCE) }.result()?;
        let mut count = (all.sm_count / 2 / PARTITION_SMS).max(1);
        let mut groups = vec![BLANK; count as usize];
        // SAFETY: there is room for `count` groups.
        unsafe {
            (api.cuDevSmResourceSplitByCount)(groups.as_mut_ptr(), &mut count, &all, &mut rest, 0, PARTITION_SMS)
        }
        .result()?;
        groups.truncate(count as usize);
        let contexts: Vec<_> = groups.iter().map(|group| api.context(gpu, *group)).collect::<Result<_, _>>()?;
        Self::with_streams(gpu, &contexts, &api.context(gpu, rest)?, groups.first().map(|group| group.sm_count))
    }

    pub fn is_whole(&self) -> bool {
        self.sm_count.is_none()
    }

    fn with_streams(
        gpu: &Gpu,
        workers: &[Arc<CudaContext>],
        rest: &Arc<CudaContext>,
        sm_count: Option<u32>,
    ) -> Result<Self, GpuError> {
        let mut module = Module::new(gpu)?;
        let contexts = workers.iter().chain(std::iter::repeat_n(rest, TRANSFER_STREAMS));
        let streams: Vec<_> =
            contexts.map(|context| module.with_kernels(context.new_stream()?)).collect::<Result<_, _>>()?;
        let (busy, others) = streams.split_at(workers.len());
        let compute = busy.iter().map(|stream| stream.cuda.clone()).collect();
        let mut transfers: Vec<_> = queues::apart_from(busy, others)?.into_iter().map(|stream| stream.cuda).collect();
        let sampler =
            transfers.pop().ok_or_else(|| GpuError::failed("CUDA", "no hardware queue is left for transfers"))?;
        Ok(Self { compute, sm_count, transfers, sampler })
    }
}

impl Api {
    /// A context that runs on these SMs alone. It lasts as long as the process.
    fn context(&self, gpu: &Gpu, mut resource: Resource) -> Result<Arc<CudaContext>, GpuError> {
        let device = gpu.context.cu_device();
        let (mut description, mut green, mut raw) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: each call writes one handle, which the next reads.
        unsafe {
            (self.cuDevResourceGenerateDesc)(&mut description, &mut resource, 1).result()?;
            (self.cuGreenCtxCreate)(&mut green, description, device, OWN_DEFAULT_STREAM).result()?;
            (self.cuCtxFromGreenCtx)(&mut raw, green).result()?;
        }
        // SAFETY: the context is alive and on this device, and nothing has been allocated in it yet.
        let context = unsafe {
            let context = CudaContext::from_raw_context(gpu.context.ordinal(), device, raw)?;
            context.disable_event_tracking();
            context
        };
        // cudarc would destroy it as an ordinary context, which a green one is not.
        std::mem::forget(context.clone());
        Ok(context)
    }
}
