//! Inter-batch overlap for sharded embedding tables: the next batch's indices are routed to their
//! shards while this batch is looked up and its result is routed back.
//!
//! ```text
//! indices  i0 i1       i2       i3
//! compute     l0 r0    l1 r1    l2 r2    l3 r3      every step ends in a device-wide sync
//! ```

use std::sync::Arc;

use debubble_sim::internal::Symmetry;
use debubble_sim::{Collective, CommId, Nanos, Op, OpKind, Program, ProgramBuilder, WorkerId};

use super::error::{DataParallelError, check_size, check_workers};
use super::op_list::OpList;
use crate::task_graph::Overlap;

/// Batches that each route their indices, look them up, and route the result. Routing is an all-to-all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InterBatch {
    /// How many workers share the tables.
    pub workers: u32,
    /// How many batches there are.
    pub batches: u32,
    /// Routing one batch's indices.
    pub route_indices: Nanos,
    /// Looking them up.
    pub lookup: Nanos,
    /// Routing one batch's result.
    pub route_result: Nanos,
    /// Whether indices have their own stream and communicator.
    pub overlap: Overlap,
    /// With overlap, how many batches ahead they are routed.
    pub prefetch: u32,
}

impl InterBatch {
    /// Overlapped batches with a prefetch of one, whose lookups take no time.
    pub fn new(workers: u32, batches: u32, route_indices: Nanos, route_result: Nanos) -> Self {
        Self { workers, batches, route_indices, lookup: Nanos::ZERO, route_result, overlap: Overlap::On, prefetch: 1 }
    }

    /// All batches, one after another, on the workers that `symmetry` simulates or else on all.
    pub fn to_program(&self, symmetry: Option<Arc<Symmetry>>) -> Result<Program, DataParallelError> {
        const OPS_PER_BATCH: u64 = 6;
        check_workers(self.workers)?;
        let workers = symmetry.as_ref().map_or(self.workers, |symmetry| symmetry.simulated());
        let mut builder = ProgramBuilder::new(workers as usize)?;
        check_size(&[workers.into(), self.batches.into(), OPS_PER_BATCH])?;
        let (stream, comm, prefetch) = match self.overlap {
            Overlap::On => ("indices", builder.comm("indices", (0..workers).map(WorkerId))?, self.prefetch),
            Overlap::Off => ("compute", CommId::WORLD, 0),
        };
        let route = |name: &str, time| Op::collective(Collective::AllToAll, 0).name(name).data(name).time(time);

        let mut ops = OpList::default();
        let mut routed = 0;
        for batch in 0..self.batches {
            while routed < self.batches && routed - batch <= prefetch {
                ops.numbered(route("indices ", self.route_indices).on(stream).comm(comm), routed);
                ops.record(stream, &format!("indices {routed}"));
                routed += 1;
            }
            ops.wait("compute", &format!("indices {batch}"));
            if self.lookup > Nanos::ZERO {
                ops.numbered(Op::compute(self.lookup).name("lookup "), batch);
            }
            ops.numbered(route("result ", self.route_result), batch);
            ops.numbered(Op::new(OpKind::SyncDevice), batch);
        }
        let mut program = ops.run_on(builder, workers)?;
        program.set_symmetry(symmetry);
        Ok(program)
    }
}
