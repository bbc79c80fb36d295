//! Data parallelism: the one pass that keeps replicas in step, whatever they shard.
//!
//! ```text
//! replicated        compute          F0 F1 F2 B2 B1 B0       update
//!                   all-reduce                   b0 b1 ..b2..
//!
//! sharded optimizer compute             F0 F1 F2 B2 B1 B0       update
//!                   all-gather       b2 b1 b0
//!                   reduce-scatter                  b0 b1 ..b2..
//!
//! fully sharded     compute             F0 F1 F2    B2    B1    B0    update
//!                   all-gather       g0 g1 g2    g2 g1    g0
//!                   reduce-scatter                     s2    s1    s0
//! ```
//!
//! An action stays one op unless a collective starts or is awaited between two of its layers. Then it is
//! split there. Each kind of collective has a stream, and those of one group take turns on its communicator.
//! A sharded optimizer's gathers belong to the step before, so the timeline is that of any step but the first.

mod buckets;
mod ops;
mod plan;
mod replica;
mod update;

pub(super) use ops::SharedOps;
pub(super) use plan::WorkerPlan;
pub(super) use replica::Replica;
