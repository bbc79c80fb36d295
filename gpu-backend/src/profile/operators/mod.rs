//! Measuring an operator table: a grid of shapes that knows no model.
//!
//! Under load a GPU lowers its clock until it stays within its power limit, and takes most of a second to settle.
//! Waiting for that at each of a thousand points would take too long. So a batch of shapes that draw similar power
//! takes turns in one loop, as the kernels of a layer do, and settles once.

mod grid;
mod runs;
mod scan;
#[cfg(test)]
mod tests;

pub(super) use runs::{Operands, attention_shape};
pub use scan::{OperatorOutcome, OperatorScan};
