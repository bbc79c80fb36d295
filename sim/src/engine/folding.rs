//! Which replicas keep the same times under a timing.

use std::sync::Arc;

use super::Timing;
use crate::cluster::Cluster;
use crate::program::Symmetry;

impl Timing {
    /// The replicas that stand for all `replicas`, or `None` if none can be left out. A slow worker's replica
    /// is simulated on its own. Jitter makes all differ.
    pub fn symmetry(&self, replicas: u32) -> Option<Arc<Symmetry>> {
        if self.noise.jitter != 0.0 || replicas == 0 {
            return None;
        }
        let block =
            self.contention.shared_links.as_deref().map_or(Some(1), |cluster| alike_on_links(cluster, replicas))?;
        let slow = self.noise.slow_workers.iter().map(|(rank, _)| rank.0 % replicas);
        Symmetry::new(replicas, block, slow).map(Arc::new)
    }
}

/// The fewest neighbouring replicas that share no NIC with others. `None` if a node's edge may lie between two
/// pipeline workers in some replicas and not in others.
fn alike_on_links(cluster: &Cluster, replicas: u32) -> Option<u32> {
    let Some(node) = cluster.gpus_per_node.map(u64::from) else { return Some(1) };
    let (gpus, per_nic) =
        (u64::from(cluster.tensor_parallel), cluster.nics_per_node.map_or(1, |nics| node / u64::from(nics)));
    let all = gpus * u64::from(replicas);
    let block = (1..=replicas).find(|block| (gpus * u64::from(*block)).is_multiple_of(per_nic))?;
    (all >= node || node.is_multiple_of(all)).then_some(block)
}
