//! Giving a program's untimed transfers their times.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use debubble_sim::internal::{Cluster, CostNote, LinkOp, Origin, Symmetry, Traffic, Transfer};
use debubble_sim::{Nanos, Program, Warning, WorkerId};

use super::pricing::Pricing;
use crate::error::{Error, Result};

/// What times the transfers that a program leaves untimed.
#[derive(Clone, Default)]
pub(crate) struct Links {
    cluster: Arc<Cluster>,
    send_time: Option<Nanos>,
}

impl Links {
    /// Times each transfer that has no time. For each kind of transfer it says where the time came from, and what is
    /// amiss with it.
    pub(crate) fn time_transfers(&self, program: &mut Program) -> Result<Vec<(CostNote, Option<Warning>)>> {
        let (cluster, send_time, symmetry) = (&*self.cluster, self.send_time, program.symmetry().cloned());
        let mut timer = Timer { cluster, send_time, symmetry, groups: HashMap::new(), seen: BTreeMap::new() };
        program.fill_transfer_times(|transfer| Some(timer.time(transfer))).map_err(Error::input)?;
        Ok(timer.seen.into_values().collect())
    }
}

impl Pricing {
    pub(crate) fn links(&self) -> Links {
        Links { cluster: self.model.cluster().clone(), send_time: self.transfer_time() }
    }

    /// Whether all the ranks of a program stand in one node.
    pub(crate) fn fits_one_node(&self, program: &Program) -> bool {
        let cluster = self.model.cluster();
        cluster.node_of(cluster.gpu_of(WorkerId(program.rank_count() as u32)).saturating_sub(1)) == 0
    }
}

/// Times transfers, and keeps a note and the first warning for each kind.
struct Timer<'a> {
    cluster: &'a Cluster,
    send_time: Option<Nanos>,
    symmetry: Option<Arc<Symmetry>>,
    /// A communicator's GPUs and nodes, by the address of its members. Counting them for each member would take quadratic time.
    groups: HashMap<*const [WorkerId], (u32, u32)>,
    /// By operation, and whether it leaves its node.
    seen: BTreeMap<(LinkOp, bool), (CostNote, Option<Warning>)>,
}

impl Timer<'_> {
    fn time(&mut self, transfer: Transfer<'_>) -> Nanos {
        let cluster = self.cluster;
        let operation = transfer.collective.map_or(LinkOp::Send, LinkOp::Collective);
        if let Some(time) = self.send_time.filter(|_| operation == LinkOp::Send) {
            let note = || (CostNote::new("transfer-time", Origin::Given, time.to_string()), None);
            self.seen.entry((operation, false)).or_insert_with(note);
            return time;
        }
        let count = || {
            let Traffic { gpus, nodes, .. } =
                cluster.traffic_among(operation, transfer.bytes, transfer.workers, self.symmetry.as_deref());
            (gpus, nodes)
        };
        let (gpus, nodes) = match operation {
            LinkOp::Send => count(),
            _ => *self.groups.entry(transfer.workers).or_insert_with(count),
        };
        let traffic = Traffic::new(operation, transfer.bytes, gpus, nodes);
        let describe = || {
            let name = if operation == LinkOp::Send { "transfer-time" } else { operation.name() };
            cluster.describe(&format!("{name}{}", if nodes > 1 { " between nodes" } else { "" }), traffic)
        };
        if traffic.gpus > 1 {
            let (note, warning) = self.seen.entry((operation, nodes > 1)).or_insert_with(describe);
            if warning.is_none() && note.origin == Origin::Measured {
                *warning = describe().1;
            }
        }
        cluster.time(traffic)
    }
}
