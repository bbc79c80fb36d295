//! The links that serve where no option or log describes any.
//!
//! Each operation is a latency and a bus bandwidth, fitted to the curves that nccl-tests gave on H100 nodes with
//! NVLink 4 and a 400 Gb/s NIC for each GPU (github.com/xxrjun/nccl-tests-cluster, `example-cluster01`: 4 and 8 GPUs
//! in one node, 2 GPUs on 2 nodes, and 80 on 10). Other hardware gets the same shares of its own data sheet.

use super::ring::{Bandwidth, LinkSpeed, volume};
use super::{LinkOp, Traffic};
use crate::{Collective, Nanos};

/// Up to this size a message inside a node moved at under half the full rate.
const SLOW_SEND_BYTES: f64 = (128 << 20) as f64;

/// The data sheet's bandwidths of one GPU, in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DefaultLinks {
    /// NVLink's.
    pub inside_node: Bandwidth,
    /// Its share of the node's NICs.
    pub between_nodes: Bandwidth,
}

impl DefaultLinks {
    /// Those of an H100 or H200 node, on which the curves were measured.
    pub const H100: Self = Self { inside_node: Bandwidth(450_000_000_000), between_nodes: Bandwidth(50_000_000_000) };

    /// The data sheet's link with a round latency, which completes a link of which the user gave only one figure.
    pub(super) fn nominal(&self, traffic: Traffic) -> LinkSpeed {
        let (micros, bandwidth) = if traffic.leaves_node() { (5, self.between_nodes) } else { (2, self.inside_node) };
        LinkSpeed::new(Some(Nanos::from_micros(micros)), Some(bandwidth))
    }

    /// `nics` is how many NICs of each node the group can use.
    pub(super) fn time(&self, traffic: Traffic, nics: f64) -> Nanos {
        let (micros, seconds) = if traffic.leaves_node() { self.between(traffic, nics) } else { self.inside(traffic) };
        Nanos::from_seconds(micros / 1e6 + seconds)
    }

    /// The latency in microseconds, and the seconds for the bytes.
    fn inside(&self, traffic: Traffic) -> (f64, f64) {
        // The bus bandwidths below are in GB/s, of an H100's 450.
        let seconds = |bytes: f64, bus: f64| bytes / (self.inside_node.0 as f64 * bus / 450.0);
        let bytes = traffic.bytes.0 as f64 * volume(traffic.operation, traffic.gpus);
        let [of_four, of_eight] = match traffic.operation {
            LinkOp::Send => return (20.0, seconds(bytes, 360.0).max(seconds(bytes.min(SLOW_SEND_BYTES), 165.0))),
            // With eight GPUs the switch does the sums.
            LinkOp::Collective(Collective::AllReduce) => [(35.0, 352.0), (58.0, 465.0)],
            LinkOp::Collective(Collective::AllToAll) => [(37.0, 333.0), (38.0, 325.0)],
            LinkOp::Collective(_) => [(35.0, 324.0), (38.0, 346.0)],
        };
        let (micros, bus) = if traffic.gpus <= 4 { of_four } else { of_eight };
        (micros, seconds(bytes, bus))
    }

    fn between(&self, traffic: Traffic, nics: f64) -> (f64, f64) {
        // One NIC of 50 GB/s moved 43.8.
        let ports = self.between_nodes.0 as f64 * 43.8 / 50.0 * nics;
        let (bytes, peers) = (traffic.bytes.0 as f64, f64::from(traffic.gpus - 1));
        match traffic.operation {
            // The latency is a guess: the curves have no small messages.
            LinkOp::Send => (20.0, bytes / ports),
            LinkOp::Collective(Collective::AllToAll) => {
                let leaving = bytes * traffic.gpus_per_node() * (1.0 - 1.0 / f64::from(traffic.nodes));
                let staying = Traffic { nodes: 1, ..traffic };
                let staying = self.inside(staying).1 / f64::from(traffic.nodes);
                (20.0 + 3.0 * peers, (leaving / ports).max(staying))
            }
            // A ring goes through every member's NIC, and through NVLink between them.
            LinkOp::Collective(_) => {
                let inside =
                    if traffic.gpus > traffic.nodes { self.inside_node.0 as f64 * 322.0 / 450.0 } else { ports };
                (20.0 + 6.8 * peers, bytes * volume(traffic.operation, traffic.gpus) / ports.min(inside))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bytes;

    #[test]
    fn the_fit_is_within_a_tenth_of_the_measured_times() {
        use Collective::{AllGather, AllReduce, AllToAll, ReduceScatter};
        for (collective, gpus, nodes, mebibytes, micros) in [
            (Some(AllGather), 8, 1, 64, 205.0),
            (Some(ReduceScatter), 4, 1, 512, 1306.0),
            (Some(AllReduce), 8, 1, 128, 565.0),
            (Some(AllToAll), 8, 1, 32, 125.0),
            (None, 2, 1, 64, 426.0),
            (None, 2, 1, 1024, 2974.0),
            (Some(AllGather), 80, 10, 1024, 4001.0),
            (Some(AllReduce), 80, 10, 4096, 27023.0),
            (Some(AllToAll), 80, 10, 128, 2945.0),
            (None, 2, 2, 4096, 98169.0),
        ] {
            let operation = collective.map_or(LinkOp::Send, LinkOp::Collective);
            let traffic = Traffic::new(operation, Bytes(mebibytes << 20), gpus, nodes);
            let time = DefaultLinks::H100.time(traffic, traffic.gpus_per_node()).as_seconds() * 1e6;
            assert!((time / micros - 1.0).abs() < 0.1, "{traffic:?}: {time}");
        }
    }
}
