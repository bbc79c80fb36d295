//! The ports that a transfer crosses.
//!
//! A GPU reaches the others in its node through one port, and other nodes through a NIC that it may
//! share. Both are full duplex, and the switches behind them never limit anything.

use foldhash::HashMap;

use crate::WorkerId;
use crate::cluster::Cluster;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Device {
    /// The tensor-parallel GPUs of a worker all do the same, so one stands for them.
    Gpu(WorkerId),
    Nic(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Port {
    Out(Device),
    In(Device),
}

/// Numbers the ports from zero, in the order of their first use.
#[derive(Default)]
pub(super) struct PortNumbers(HashMap<Port, u32>);

impl PortNumbers {
    /// The ports that a transfer crosses, each with how many of a worker's GPUs go through it.
    /// A transfer that leaves its node is held back by the NICs alone.
    pub fn route(
        &mut self,
        cluster: &Cluster,
        senders: &[WorkerId],
        receivers: &[WorkerId],
        is_inside: bool,
    ) -> Vec<(u32, f64)> {
        let mut crossings = Vec::new();
        for shard in 0..if is_inside { 1 } else { u64::from(cluster.tensor_parallel) } {
            let device = |worker: &WorkerId| match is_inside {
                true => Device::Gpu(*worker),
                false => Device::Nic(cluster.nic_of(cluster.gpu_of(*worker) + shard)),
            };
            let ports = senders.iter().map(device).map(Port::Out).chain(receivers.iter().map(device).map(Port::In));
            crossings.extend(ports.map(|port| (port, shard)));
        }
        crossings.sort_unstable();
        // A collective's own time already allows for its members sharing a NIC, so they count once.
        crossings.dedup();
        let number = |same: &[(Port, u64)]| {
            let next = self.0.len() as u32;
            (*self.0.entry(same[0].0).or_insert(next), same.len() as f64)
        };
        crossings.chunk_by(|one, next| one.0 == next.0).map(number).collect()
    }
}
