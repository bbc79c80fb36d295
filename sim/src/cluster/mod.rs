//! Where GPUs stand, and how long transfers between them take.
//!
//! GPUs are numbered tensor-parallel first, then by replica, then by pipeline worker, and fill the
//! nodes in that order. There is one kind of link inside a node and one between nodes.

mod curve;
mod defaults;
mod lookup;
mod ring;

pub use curve::{LinkCurve, LinkOp, SizeUnit, before_first, on_line};
pub use defaults::DefaultLinks;
pub use ring::{Bandwidth, LinkSpeed, volume};

use crate::program::Symmetry;
use crate::{Bytes, WorkerId};

/// The GPUs of a job and the links between them. The default is one node with free links.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cluster {
    /// The GPUs of one worker.
    pub tensor_parallel: u32,
    /// Data-parallel copies of the pipeline.
    pub replicas: u32,
    /// `None` puts every GPU in one node.
    pub gpus_per_node: Option<u32>,
    /// The NICs of a node, each serving neighbouring GPUs. `None` is one for each GPU.
    pub nics_per_node: Option<u32>,
    /// What the user said of the links inside a node. It also serves between nodes, if nothing else does.
    pub inside_node: LinkSpeed,
    /// What the user said of each GPU's link to other nodes.
    pub between_nodes: LinkSpeed,
    /// Measured curves, each with the name of its file.
    pub curves: Vec<(String, LinkCurve)>,
    /// The links that serve where nothing above describes any. Without them such transfers are free.
    pub default_links: Option<DefaultLinks>,
}

/// One transfer, as far as its time depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// What is done.
    pub operation: LinkOp,
    /// The message, or the whole unsharded buffer.
    pub bytes: Bytes,
    /// The tokens that a message carries, where that is known.
    pub tokens: Option<u64>,
    /// How many GPUs take part.
    pub gpus: u32,
    /// On how many nodes.
    pub nodes: u32,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            tensor_parallel: 1,
            replicas: 1,
            gpus_per_node: None,
            nics_per_node: None,
            inside_node: LinkSpeed::default(),
            between_nodes: LinkSpeed::default(),
            curves: Vec::new(),
            default_links: None,
        }
    }
}

impl Cluster {
    /// The first GPU of one replica of a pipeline's worker.
    #[inline]
    pub fn first_gpu(&self, worker: WorkerId, replica: u32) -> u64 {
        let position = u64::from(worker.0) * u64::from(self.replicas) + u64::from(replica);
        position.saturating_mul(u64::from(self.tensor_parallel))
    }

    /// The first GPU of a program's worker. A program lists the replicas of a pipeline's worker in a row.
    #[inline]
    pub fn gpu_of(&self, worker: WorkerId) -> u64 {
        u64::from(worker.0) * u64::from(self.tensor_parallel)
    }

    pub(crate) fn nic_of(&self, gpu: u64) -> u64 {
        let gpus_per_nic = self.gpus_per_node.zip(self.nics_per_node).map_or(1, |(gpus, nics)| gpus / nics.max(1));
        gpu / u64::from(gpus_per_nic.max(1))
    }

    /// The node that holds a GPU.
    #[inline]
    pub fn node_of(&self, gpu: u64) -> u64 {
        self.gpus_per_node.and_then(|size| gpu.checked_div(u64::from(size))).unwrap_or(0)
    }

    /// A transfer among `gpus`, which come in rising or falling order.
    pub fn traffic(&self, operation: LinkOp, bytes: Bytes, gpus: impl IntoIterator<Item = u64>) -> Traffic {
        let mut traffic = Traffic::new(operation, bytes, 0, 0);
        let mut last_node = None;
        for node in gpus.into_iter().map(|gpu| self.node_of(gpu)) {
            traffic.gpus += 1;
            traffic.nodes += u32::from(last_node.replace(node) != Some(node));
        }
        traffic
    }

    /// A transfer among some workers of a program. In a folded one, a collective over replicas is over all of them.
    pub fn traffic_among(
        &self,
        operation: LinkOp,
        bytes: Bytes,
        workers: &[WorkerId],
        symmetry: Option<&Symmetry>,
    ) -> Traffic {
        match symmetry.filter(|_| operation != LinkOp::Send).and_then(|symmetry| symmetry.replica_group(workers)) {
            Some(ranks) => self.traffic_in_row(operation, bytes, WorkerId(ranks.start), ranks.len() as u32),
            None => {
                let ranks = workers.iter().map(|worker| symmetry.map_or(*worker, |symmetry| symmetry.rank_of(*worker)));
                self.traffic(operation, bytes, ranks.map(|rank| self.gpu_of(rank)))
            }
        }
    }

    /// A transfer among `count` ranks in a row, from `first` on.
    pub fn traffic_in_row(&self, operation: LinkOp, bytes: Bytes, first: WorkerId, count: u32) -> Traffic {
        let [first, last] = [first.0, first.0 + count - 1].map(|rank| self.node_of(self.gpu_of(WorkerId(rank))));
        Traffic::new(operation, bytes, count, (last - first + 1).min(count.into()) as u32)
    }

    /// Whether an option, a file or the default links give any transfer a time.
    pub fn has_links(&self) -> bool {
        self.default_links.is_some()
            || !self.curves.is_empty()
            || self.inside_node.is_set()
            || self.between_nodes.is_set()
    }
}

impl Traffic {
    /// A transfer among so many GPUs on so many nodes.
    pub fn new(operation: LinkOp, bytes: Bytes, gpus: u32, nodes: u32) -> Self {
        Self { operation, bytes, tokens: None, gpus, nodes }
    }

    fn leaves_node(&self) -> bool {
        self.nodes > 1
    }

    fn gpus_per_node(&self) -> f64 {
        f64::from(self.gpus) / f64::from(self.nodes.max(1))
    }
}
