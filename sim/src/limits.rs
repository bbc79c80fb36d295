//! The largest inputs that are accepted. Each is far above real use.

use crate::Nanos;

/// Workers in a program.
pub const WORKERS: usize = 1 << 20;

/// Ops in a program.
pub const OPS: usize = 200_000_000;

/// The sum of all times in a program: 100 years. No chain of ops can outlast that sum, so checking
/// it once keeps every later addition in range.
pub const TOTAL_TIME: Nanos = Nanos(100 * 365 * 86_400 * 1_000_000_000);

/// One size: 1 PiB.
pub const BYTES: u64 = 1 << 50;
