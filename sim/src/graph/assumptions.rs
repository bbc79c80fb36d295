//! What the hardware is taken to do, where systems differ.

use crate::Bytes;

/// Departures from the plain rules. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assumptions {
    /// A send ends without its receive while the channel's undelivered messages, itself included,
    /// number at most [`Self::BUFFERED_MESSAGES`] and fit in this size.
    pub buffer: Option<Bytes>,
    /// Channels are connected at their first use, which blocks the host until the peer calls.
    pub cold: bool,
    /// How freely a worker's streams run beside each other.
    pub queues: Queues,
    /// In place of [`Self::BUFFERED_MESSAGES`], for asking how many would hide a deadlock.
    pub(crate) slots: Option<usize>,
}

impl Assumptions {
    /// The slots in one of NCCL's channel buffers.
    pub const BUFFERED_MESSAGES: usize = 8;
}

/// How freely a worker's streams run beside each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queues {
    /// Streams are independent.
    #[default]
    Independent,
    /// Stream ops start in issue order, as with `CUDA_DEVICE_MAX_CONNECTIONS=1`.
    One,
    /// Stream ops run one at a time in issue order, as when kernels cannot share the GPU.
    Serial,
}
