//! Choosing what times a transfer: an option, a measured curve or the default links.

use super::ring::{Bandwidth, LinkSpeed, volume};
use super::{Cluster, DefaultLinks, LinkCurve, LinkOp, SizeUnit, Traffic};
use crate::provenance::{CostNote, Origin};
use crate::{Bytes, Collective, Nanos, Warning};

enum Source<'a> {
    Given(LinkSpeed),
    Measured(&'a str, &'a LinkCurve),
    Default(DefaultLinks),
    Nothing,
}

impl Cluster {
    /// How long a transfer takes when it has its links to itself.
    pub fn time(&self, traffic: Traffic) -> Nanos {
        match self.source(traffic) {
            _ if traffic.gpus < 2 => Nanos::ZERO,
            Source::Given(link) => {
                self.striped(link, traffic).ring_time(traffic.operation, traffic.bytes, traffic.gpus)
            }
            Source::Measured(_, curve) => {
                Nanos((curve.time(size_on(curve, traffic)).0 as f64 * scale(curve, traffic)).round() as u64)
            }
            Source::Default(links) => links.time(traffic, self.nics_used(traffic)),
            Source::Nothing => Nanos::ZERO,
        }
    }

    /// Where the time of a transfer comes from, as a note on `cost`, and any warning about it.
    pub fn describe(&self, cost: &str, traffic: Traffic) -> (CostNote, Option<Warning>) {
        let note = |origin, detail: String| CostNote::new(cost, origin, detail);
        match self.source(traffic) {
            Source::Given(link) => (note(Origin::Given, link.to_string()), None),
            Source::Default(DefaultLinks::H100) => (note(Origin::Measured, "nccl-tests on H100 nodes".into()), None),
            Source::Default(links) => {
                let bandwidth = if traffic.leaves_node() { links.between_nodes } else { links.inside_node };
                (note(Origin::Assumed, format!("nccl-tests on H100 nodes, scaled to {bandwidth}")), None)
            }
            Source::Measured(file, curve) => {
                let warning = self.extrapolation(curve, traffic).map(|reason| {
                    Warning::new(
                        "extrapolation",
                        format!("{cost}: {} is extrapolated from {file}: {reason}", name(curve, traffic)),
                    )
                });
                (note(Origin::Measured, file.into()), warning)
            }
            Source::Nothing => {
                let advice = format!(
                    "no link is known for {0}, so it takes no time; give --bandwidth, or --costs with a log of {1}",
                    traffic.operation,
                    traffic.operation.nccl_test(),
                );
                (note(Origin::Assumed, "0".into()), self.has_links().then(|| Warning::new("missing_link", advice)))
            }
        }
    }

    fn source(&self, traffic: Traffic) -> Source<'_> {
        let given = if traffic.leaves_node() { self.between_nodes } else { self.inside_node };
        let nominal = self.default_links.map(|links| links.nominal(traffic)).unwrap_or_default();
        if given.is_set() {
            return Source::Given(given.or(nominal).or(self.inside_node));
        }
        match self.best_curve(traffic) {
            Some((file, curve)) if !self.is_for_other_links(curve, traffic) => Source::Measured(file, curve),
            _ if self.inside_node.is_set() => Source::Given(self.inside_node.or(nominal)),
            _ if nominal.is_set() => self.default_links.map_or(Source::Nothing, Source::Default),
            Some((file, curve)) => Source::Measured(file, curve),
            None => Source::Nothing,
        }
    }

    /// NCCL runs a ring through each member's NIC, so a collective with several members on
    /// each node gets that many times the bandwidth, up to that inside a node.
    fn striped(&self, link: LinkSpeed, traffic: Traffic) -> LinkSpeed {
        let inside = self.inside_node.bandwidth.or(self.default_links.map(|links| links.inside_node));
        let has_rings = traffic.leaves_node() && traffic.operation != LinkOp::Collective(Collective::AllToAll);
        let stripe = |port: Bandwidth| {
            let ports = Bandwidth((port.0 as f64 * self.nics_used(traffic)) as u64);
            inside.map_or(ports, |inside| ports.min(inside.max(port)))
        };
        if has_rings { LinkSpeed::new(link.latency, link.bandwidth.map(stripe)) } else { link }
    }

    fn nics_used(&self, traffic: Traffic) -> f64 {
        traffic.gpus_per_node().min(self.nics_per_node.unwrap_or(u32::MAX).into())
    }

    /// Of equally good curves, the last.
    fn best_curve(&self, traffic: Traffic) -> Option<(&str, &LinkCurve)> {
        let apart = |a: f64, b: f64| ((a / b).ln().abs() * 1e6) as u64;
        let badness = |curve: &LinkCurve| {
            let is_collective = traffic.operation != LinkOp::Send;
            (
                self.is_for_other_links(curve, traffic),
                curve.operation != traffic.operation,
                // With no node size given, a group's size is all that tells which links it uses.
                self.gpus_per_node.is_none() && is_collective && curve.gpus != Some(traffic.gpus),
                curve.nodes.is_some_and(|nodes| (nodes > 1) != traffic.leaves_node()),
                curve.nodes.is_none(),
                ports(curve, traffic).map_or(0, |ports| apart(ports, traffic.gpus_per_node())),
                curve.gpus.map_or(u64::MAX, |gpus| apart(gpus.into(), traffic.gpus.into())),
                !curve.covers(size_on(curve, traffic)),
            )
        };
        let usable = self.curves.iter().rev().filter(|(_, curve)| can_time(curve, traffic));
        usable.min_by_key(|(_, curve)| badness(curve)).map(|(file, curve)| (file.as_str(), curve))
    }

    fn is_for_other_links(&self, curve: &LinkCurve, traffic: Traffic) -> bool {
        self.gpus_per_node.is_some() && curve.nodes.is_some_and(|nodes| (nodes > 1) != traffic.leaves_node())
    }

    fn extrapolation(&self, curve: &LinkCurve, traffic: Traffic) -> Option<String> {
        let (first, last) = (curve.times.first()?.0, curve.times.last()?.0);
        let group = || match (curve.gpus, curve.nodes) {
            (Some(gpus), Some(nodes)) => format!("{gpus} GPUs {}", on_nodes(nodes)),
            (Some(gpus), None) => format!("{gpus} GPUs"),
            (None, _) => "a group that it does not name".into(),
        };
        let is_unplaced = self.gpus_per_node.is_some() && curve.nodes.is_none() && curve.unit == SizeUnit::Bytes;
        let is_scaled = curve.operation != traffic.operation || scale(curve, traffic) != 1.0;
        if is_scaled || is_unplaced || self.is_for_other_links(curve, traffic) {
            Some(format!("it measured {} over {}", curve.operation, group()))
        } else if !curve.covers(size_on(curve, traffic)) {
            Some(format!("its sizes go from {} to {}", size_text(curve, first), size_text(curve, last)))
        } else {
            None
        }
    }
}

/// An all-reduce is a reduce-scatter and then an all-gather, so each of the three tells of the others.
fn can_time(curve: &LinkCurve, traffic: Traffic) -> bool {
    use Collective::{AllGather, AllReduce, ReduceScatter};
    let is_kin = |operation| matches!(operation, LinkOp::Collective(AllReduce | AllGather | ReduceScatter));
    let knows_size = curve.unit == SizeUnit::Bytes || traffic.tokens.is_some();
    knows_size && (curve.operation == traffic.operation || is_kin(curve.operation) && is_kin(traffic.operation))
}

fn size_on(curve: &LinkCurve, traffic: Traffic) -> u64 {
    traffic.tokens.filter(|_| curve.unit == SizeUnit::Tokens).unwrap_or(traffic.bytes.0)
}

/// How many ports of each node a measured collective had, if both it and `traffic` leave their nodes.
fn ports(curve: &LinkCurve, traffic: Traffic) -> Option<f64> {
    let nodes = curve.nodes.filter(|nodes| *nodes > 1 && traffic.leaves_node() && traffic.operation != LinkOp::Send)?;
    Some(f64::from(curve.gpus?) / f64::from(nodes))
}

/// Carries a measured time over to another group, at the same bus bandwidth for each port.
fn scale(curve: &LinkCurve, traffic: Traffic) -> f64 {
    let fewer_ports = ports(curve, traffic).map_or(1.0, |ports| (ports / traffic.gpus_per_node()).max(1.0));
    let measured = volume(curve.operation, curve.gpus.unwrap_or(traffic.gpus).max(2));
    fewer_ports * volume(traffic.operation, traffic.gpus.max(2)) / measured
}

fn name(curve: &LinkCurve, traffic: Traffic) -> String {
    let size = size_text(curve, size_on(curve, traffic));
    format!("the {} of {size} over {} GPUs {}", traffic.operation, traffic.gpus, on_nodes(traffic.nodes))
}

fn size_text(curve: &LinkCurve, size: u64) -> String {
    if curve.unit == SizeUnit::Tokens { format!("{size} tokens") } else { Bytes(size).to_string() }
}

fn on_nodes(nodes: u32) -> String {
    if nodes > 1 { format!("on {nodes} nodes") } else { "in one node".into() }
}
