//! Host memory that the GPU reads and writes while it runs: the flags that start and abort a
//! replay, and each op's timestamps. No stream is needed to reach it, so it works during a stall.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use cudarc::driver::{result, sys};
use debubble_sim::OpId;

use crate::cuda::GpuError;

/// The kernels' `Control`, padded to a cache line.
const CONTROL_WORDS: usize = 8;
const START: usize = 0;
const ABORT: usize = 1;
const ZERO: usize = 2;

const STAMP_WORDS: usize = 4;
const CORRUPT: u64 = 1;
const MISMATCH: u64 = 2;

/// What a kernel wrote about one op. Times are by the GPU's clock, and 0 until they come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub ready: u64,
    pub start: u64,
    pub end: u64,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// It was matched with this op, which differs in kind, size or `data`.
    Mismatch(OpId),
    /// The bytes are not those that were sent.
    Corrupt,
}

pub(super) struct StampBuffer {
    words: *mut AtomicU64,
    len: usize,
}

// SAFETY: the memory is only ever reached as atomics.
unsafe impl Sync for StampBuffer {}

impl StampBuffer {
    /// A zeroed buffer. The calling thread must have a current context, and every kernel that was
    /// given the buffer must have ended before it is dropped.
    pub(super) fn new(op_count: usize) -> Result<Self, GpuError> {
        let len = CONTROL_WORDS + STAMP_WORDS * op_count;
        // SAFETY: the allocation is page-aligned, `len` words long, and zeroed before any use.
        let words = unsafe {
            let words =
                result::malloc_host(len * size_of::<u64>(), sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast::<AtomicU64>();
            words.write_bytes(0, len);
            words
        };
        Ok(Self { words, len })
    }

    /// Where the kernels find `Control` and the stamps. With unified addressing, which every
    /// 64-bit platform has, those are the host's own addresses.
    pub(super) fn addresses(&self) -> (u64, u64) {
        (self.words as u64, self.words()[CONTROL_WORDS..].as_ptr() as u64)
    }

    pub(super) fn release_start(&self) {
        self.words()[START].store(1, Release);
    }

    /// Makes every kernel that waits give up within a millisecond.
    pub(super) fn abort(&self) {
        self.words()[ABORT].store(1, Release);
    }

    /// The GPU's time when the run started.
    pub(super) fn zero(&self) -> Option<u64> {
        Some(self.words()[ZERO].load(Acquire)).filter(|zero| *zero != 0)
    }

    pub(super) fn has_ended(&self, op: OpId) -> bool {
        self.words()[CONTROL_WORDS + STAMP_WORDS * op.index() + 2].load(Acquire) != 0
    }

    pub(super) fn stamps(&self) -> impl Iterator<Item = Stamp> {
        self.words()[CONTROL_WORDS..].chunks_exact(STAMP_WORDS).map(|words| {
            let [ready, start, end, fault] = std::array::from_fn(|index| words[index].load(Acquire));
            let fault = match fault {
                0 => None,
                CORRUPT => Some(Fault::Corrupt),
                other => Some(Fault::Mismatch(OpId((other - MISMATCH) as u32))),
            };
            Stamp { ready, start, end, fault }
        })
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: `new` allocated and zeroed this many words, and they live until the drop.
        unsafe { std::slice::from_raw_parts(self.words, self.len) }
    }
}

impl Drop for StampBuffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and no kernel uses it any more.
        _ = unsafe { result::free_host(self.words.cast()) };
    }
}
