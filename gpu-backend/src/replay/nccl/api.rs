//! NCCL's functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use cudarc::driver::CudaStream;
use debubble_sim::Collective;

use crate::cuda::{GpuError, Library, bindings};
use crate::os;

const NAME: &str = "NCCL";

/// `ncclUint8`, `ncclFloat32` and `ncclSum`.
const BYTE: c_int = 1;
const FLOAT: c_int = 7;
const SUM: c_int = 0;

pub(super) const FLOAT_BYTES: u64 = 4;

type Handle = *mut c_void;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

bindings! {
    struct Api {
        fn ncclGetVersion(version: *mut c_int) -> c_int;
        fn ncclGetErrorString(status: c_int) -> *const c_char;
        fn ncclGetLastError(comm: Handle) -> *const c_char;
        fn ncclGetUniqueId(id: *mut UniqueId) -> c_int;
        fn ncclCommInitRank(comm: *mut Handle, size: c_int, id: UniqueId, rank: c_int) -> c_int;
        fn ncclCommGetAsyncError(comm: Handle, status: *mut c_int) -> c_int;
        fn ncclGroupStart() -> c_int;
        fn ncclGroupEnd() -> c_int;
        fn ncclSend(input: u64, count: u64, kind: c_int, peer: c_int, comm: Handle, stream: Handle) -> c_int;
        fn ncclRecv(output: u64, count: u64, kind: c_int, peer: c_int, comm: Handle, stream: Handle) -> c_int;
        fn ncclAllGather(input: u64, output: u64, count: u64, kind: c_int, comm: Handle, stream: Handle) -> c_int;
        fn ncclAllReduce(
            input: u64, output: u64, count: u64, kind: c_int, sum: c_int, comm: Handle, stream: Handle,
        ) -> c_int;
        fn ncclReduceScatter(
            input: u64, output: u64, count: u64, kind: c_int, sum: c_int, comm: Handle, stream: Handle,
        ) -> c_int;
        fn ncclBroadcast(
            input: u64, output: u64, count: u64, kind: c_int, root: c_int, comm: Handle, stream: Handle,
        ) -> c_int;
        fn ncclReduce(
            input: u64, output: u64, count: u64, kind: c_int, sum: c_int, root: c_int, comm: Handle, stream: Handle,
        ) -> c_int;
    }
}

/// One loaded instance of the library, with state of its own.
#[derive(Clone, Copy)]
pub(super) struct Nccl(Api);

/// One send, receive or collective. Peers and roots are ranks in the communicator, and buffers are
/// device addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Send {
        peer: usize,
        input: u64,
        bytes: u64,
    },
    Recv {
        peer: usize,
        output: u64,
        bytes: u64,
    },
    /// `floats` is the length of the whole, unsharded buffer.
    Collective {
        kind: Collective,
        root: usize,
        input: u64,
        output: u64,
        floats: u64,
    },
}

/// One rank's end of a communicator. It lasts as long as the process, whose end is the one sure
/// way out of a hang.
pub(super) struct Communicator {
    nccl: Nccl,
    handle: Handle,
    size: u64,
}

// SAFETY: a communicator may move between threads. Only its rank's host thread posts on it, and
// `ncclCommGetAsyncError` is made to be called beside that thread.
unsafe impl Send for Communicator {}
// SAFETY: as above.
unsafe impl Sync for Communicator {}

impl Nccl {
    pub fn load() -> Result<Self, GpuError> {
        Api::bind(&Library::find(NAME, &["libnccl.so.2", "libnccl.so"])?).map(Self)
    }

    /// Another instance. The loader knows a library by its file, so this loads a copy.
    pub fn duplicate(&self) -> Result<Self, GpuError> {
        let path = os::copy_library(self.0.ncclGetVersion as *const c_void)
            .map_err(|error| GpuError::failed(NAME, format!("copying the library: {error}")))?;
        Api::bind(&Library::open(NAME, &path)?).map(Self)
    }

    /// Such as `2.28.9`.
    pub fn version(&self) -> Result<String, GpuError> {
        let mut code = 0;
        // SAFETY: it only writes the number.
        self.check("ncclGetVersion", unsafe { (self.0.ncclGetVersion)(&mut code) })?;
        Ok(format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
    }

    /// The name of a new communicator. This process listens for its members.
    pub fn new_id(&self) -> Result<Vec<u8>, GpuError> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: it only writes the id.
        self.check("ncclGetUniqueId", unsafe { (self.0.ncclGetUniqueId)(&mut id) })?;
        Ok(id.0.to_vec())
    }

    /// Joins a communicator on the GPU of the thread's context, and waits for all other members.
    pub fn join(&self, id: &[u8], rank: usize, size: usize) -> Result<Communicator, GpuError> {
        let id = UniqueId(id.try_into().map_err(|_| GpuError::failed(NAME, "an id has the wrong length"))?);
        let mut handle = ptr::null_mut();
        // SAFETY: it only writes the handle.
        let status = unsafe { (self.0.ncclCommInitRank)(&mut handle, size as c_int, id, rank as c_int) };
        self.check("ncclCommInitRank", status)?;
        Ok(Communicator { nccl: *self, handle, size: size as u64 })
    }

    fn check(&self, call: &str, status: c_int) -> Result<(), GpuError> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both return static strings, and the second ignores its argument.
        let [kind, detail] = unsafe {
            [(self.0.ncclGetErrorString)(status), (self.0.ncclGetLastError)(ptr::null_mut())]
                .map(|text| CStr::from_ptr(text).to_string_lossy().trim().to_owned())
        };
        let detail = if detail.is_empty() { detail } else { format!(": {detail}") };
        Err(GpuError::failed(NAME, format!("{call} gave \"{kind}\"{detail}")))
    }
}

impl Communicator {
    /// Queues the requests together on a stream. It blocks while it connects a channel.
    ///
    /// # Safety
    /// Every buffer must be device memory of its stated length, and live until the stream has passed.
    pub unsafe fn post(&self, requests: &[Request], stream: &CudaStream) -> Result<(), GpuError> {
        let (Nccl(api), stream) = (&self.nccl, stream.cu_stream().cast());
        // SAFETY: the caller guarantees that the buffers are valid, and the group is ended on every path.
        unsafe {
            self.nccl.check("ncclGroupStart", (api.ncclGroupStart)())?;
            let added = requests.iter().try_for_each(|request| self.add(*request, stream));
            let status = (api.ncclGroupEnd)();
            added.and_then(|()| self.nccl.check("ncclGroupEnd", status))
        }
    }

    /// What has gone wrong in NCCL's own threads, if anything.
    pub fn async_error(&self) -> Result<(), GpuError> {
        let mut status = 0;
        // SAFETY: the communicator is alive, and it only writes the status.
        let asked = unsafe { (self.nccl.0.ncclCommGetAsyncError)(self.handle, &mut status) };
        self.nccl.check("ncclCommGetAsyncError", if asked == 0 { status } else { asked })
    }

    /// # Safety
    /// As for [`Self::post`], inside a group.
    unsafe fn add(&self, request: Request, stream: Handle) -> Result<(), GpuError> {
        let (Nccl(api), comm) = (&self.nccl, self.handle);
        // SAFETY: the caller guarantees that the buffers are valid.
        let (call, status) = unsafe {
            match request {
                Request::Send { peer, input, bytes } => {
                    ("ncclSend", (api.ncclSend)(input, bytes, BYTE, peer as c_int, comm, stream))
                }
                Request::Recv { peer, output, bytes } => {
                    ("ncclRecv", (api.ncclRecv)(output, bytes, BYTE, peer as c_int, comm, stream))
                }
                Request::Collective { kind, root, input, output, floats } => {
                    return self.add_collective(kind, root as c_int, (input, output), floats, stream);
                }
            }
        };
        self.nccl.check(call, status)
    }

    /// # Safety
    /// As for [`Self::add`].
    unsafe fn add_collective(
        &self,
        kind: Collective,
        root: c_int,
        (input, output): (u64, u64),
        floats: u64,
        stream: Handle,
    ) -> Result<(), GpuError> {
        let (Nccl(api), comm, shard) = (&self.nccl, self.handle, floats / self.size);
        // SAFETY: the caller guarantees that the buffers are valid.
        let (call, status) = unsafe {
            match kind {
                Collective::AllReduce => {
                    ("ncclAllReduce", (api.ncclAllReduce)(input, output, floats, FLOAT, SUM, comm, stream))
                }
                Collective::AllGather => {
                    ("ncclAllGather", (api.ncclAllGather)(input, output, shard, FLOAT, comm, stream))
                }
                Collective::ReduceScatter => {
                    ("ncclReduceScatter", (api.ncclReduceScatter)(input, output, shard, FLOAT, SUM, comm, stream))
                }
                Collective::Broadcast => {
                    ("ncclBroadcast", (api.ncclBroadcast)(input, output, floats, FLOAT, root, comm, stream))
                }
                Collective::Reduce => {
                    ("ncclReduce", (api.ncclReduce)(input, output, floats, FLOAT, SUM, root, comm, stream))
                }
                // Only NCCL 2.28 has a call for it, which does just this.
                Collective::AllToAll => {
                    let bytes = shard * FLOAT_BYTES;
                    return (0..self.size).try_for_each(|rank| {
                        let peer = rank as usize;
                        self.add(Request::Send { peer, input: input + rank * bytes, bytes }, stream)?;
                        self.add(Request::Recv { peer, output: output + rank * bytes, bytes }, stream)
                    });
                }
                _ => return Err(GpuError::failed(NAME, format!("it has no {}", kind.name()))),
            }
        };
        self.nccl.check(call, status)
    }
}
