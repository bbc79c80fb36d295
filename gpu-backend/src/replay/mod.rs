//! Running a program on the GPU.
//!
//! Each worker has a host thread, which issues its ops on real streams with real events. A [`Backend`]
//! decides how messages travel, and a [`Compute`] what compute ops run. Every backend works with
//! every kind of compute.

mod backend;
mod calibrate;
mod compute;
mod copy;
mod error;
mod issue_queue;
mod layer_probe;
mod layers;
mod mailboxes;
mod nccl;
mod observe;
mod plan;
mod queues;
mod readings;
mod serialized;
mod stamp_buffer;
mod stream;
mod train;
mod watchdog;
mod work;

pub use backend::Backend;
pub use calibrate::Calibration;
pub use compute::Compute;
pub use copy::CopyBackend;
pub(crate) use copy::serve as serve_copies;
pub use error::ReplayError;
pub use layer_probe::LayerProbe;
pub use layers::LayerSetup;
pub(crate) use nccl::serve as serve_nccl;
pub use nccl::{Link, NcclBackend, NcclOptions, RankLayout, Rendezvous, Sharing};
pub use observe::Observation;
pub use readings::{Readings, SmClock, Trained};
pub use train::{Accuracy, Optimizer, TrainSetup};
