//! Training a small network with the program's own ops.
//!
//! Each worker gets a plan, made from its own ops alone: the passes that each compute op runs, and the
//! memory that each transfer reads or fills. Nothing tells a receive which send it will be matched with,
//! so a wrong message is trained on. Afterwards the parameters are compared with a reference.

mod accuracy;
mod allocator;
mod device;
mod network;
mod optimizer;
mod order;
mod pass;
mod plan;
mod reference;
mod setup;
mod shape;
#[cfg(test)]
mod tests;
mod unplaced;

pub use accuracy::Accuracy;
pub(super) use device::TrainingCache;
pub use optimizer::Optimizer;
pub use setup::TrainSetup;
