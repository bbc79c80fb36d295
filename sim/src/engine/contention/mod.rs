//! Timing a program whose ops slow each other down.
//!
//! The rules are the engine's own, and an op's stated time is what it takes alone. But here an op
//! is work that proceeds at a rate, and the rate changes whenever a neighbour starts or ends. So
//! this needs a clock and a queue of events. An end whose time changes is queued again, and the old
//! event is passed over when it comes.
//!
//! All that happens at one instant is applied before any rate is worked out, so the order of
//! simultaneous events has no effect.

mod bandwidth;
mod compute;
mod events;
mod nodes;
mod ports;

use std::sync::Arc;

use super::rules::Delays;
use crate::cluster::{Cluster, LinkOp, Traffic};
use crate::graph::Node;
use crate::times::Times;
use crate::{Bytes, Nanos, OpId, OpKind, OpRef, Program, WorkerId};
use bandwidth::SharedBandwidth;
use compute::SlowedCompute;
use events::{Event, Events};
use nodes::Nodes;
use ports::PortNumbers;

/// The ways in which ops that run at once slow each other down. The default has none.
#[derive(Clone, Debug, PartialEq)]
pub struct Contention {
    /// The cluster on which transfers that cross one port in one direction divide its bandwidth.
    /// Each of a program's workers is its next `tensor_parallel` GPUs.
    pub shared_links: Option<Arc<Cluster>>,
    /// How many times slower a worker computes while it takes part in a transfer. At least 1.
    pub slowdown: f64,
}

impl Default for Contention {
    fn default() -> Self {
        Self { shared_links: None, slowdown: 1.0 }
    }
}

impl Contention {
    /// Whether nothing slows anything down.
    pub fn is_none(&self) -> bool {
        self.shared_links.is_none() && self.slowdown <= 1.0
    }
}

/// The graph must be free of deadlocks.
pub(super) fn simulate(delays: &Delays<'_>, contention: &Contention) -> Times {
    let program = delays.graph.program();
    let run = Run {
        delays,
        program,
        cluster: contention.shared_links.as_deref(),
        nodes: Nodes::new(delays.graph, delays.empty_times()),
        events: Events::default(),
        compute: SlowedCompute::new(program.worker_count(), contention.slowdown),
        ports: PortNumbers::default(),
        bandwidth: SharedBandwidth::default(),
    };
    run.finish()
}

struct Run<'a> {
    delays: &'a Delays<'a>,
    program: &'a Program,
    cluster: Option<&'a Cluster>,
    nodes: Nodes<'a>,
    events: Events,
    compute: SlowedCompute,
    ports: PortNumbers,
    bandwidth: SharedBandwidth,
}

impl Run<'_> {
    fn finish(mut self) -> Times {
        loop {
            while let Some(node) = self.nodes.next_due() {
                match self.delays.has_overhead() {
                    true => self.events.push(self.delays.work_start(&self.nodes.times, node), Event::Begins(node)),
                    false => self.begin(node),
                }
            }
            if let Some(event) = self.events.pop_due() {
                self.handle(event);
                continue;
            }
            self.bandwidth.update_rates(&mut self.events);
            self.compute.update_rates(&mut self.events);
            if !self.events.advance() {
                return self.nodes.times;
            }
        }
    }

    /// Starts the work that ends at `node`.
    fn begin(&mut self, node: Node) {
        let (duration, now) = (self.delays.work(node), self.events.now);
        if duration == Nanos::ZERO {
            return self.nodes.reach(node, now);
        }
        let op = self.program.op(node.op);
        if op.kind() == OpKind::Compute {
            return self.compute.start(op.worker(), op.id(), duration, now);
        }
        let mut pair = Default::default();
        let parties = parties(self.program, op, &mut pair);
        self.compute.count_transfer(parties, 1);
        let latency = self
            .cluster
            .filter(|_| !parties.is_empty())
            .map(|cluster| cluster.time(empty_traffic(cluster, self.program, op, parties)));
        match latency.filter(|latency| *latency < duration) {
            Some(latency) => self.events.push(now + latency, Event::BytesMove(op.id(), duration - latency)),
            None => self.events.push(now + duration, Event::Ends(op.id())),
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Begins(node) => self.begin(node),
            Event::BytesMove(id, time_alone) => {
                let (op, mut pair) = (self.program.op(id), Default::default());
                let cluster = self.cluster.expect("only shared links follow the bytes");
                let parties = parties(self.program, op, &mut pair);
                let is_inside = empty_traffic(cluster, self.program, op, parties).nodes == 1;
                let ranks: Vec<WorkerId> = parties.iter().map(|worker| self.program.rank_of(*worker)).collect();
                let route = match op.kind() {
                    OpKind::Send(_) => self.ports.route(cluster, &ranks[..1], &ranks[1..], is_inside),
                    _ => self.ports.route(cluster, &ranks, &ranks, is_inside),
                };
                self.bandwidth.open(id, time_alone, &route, &mut self.events);
            }
            Event::Ends(op) => self.end(op),
            Event::FlowEnds(flow) => {
                self.bandwidth.close(flow, &mut self.events).into_iter().for_each(|op| self.end(op))
            }
            Event::ComputeEnds(worker) => {
                while let Some(op) = self.compute.pop_ended(worker, self.events.now) {
                    self.nodes.reach(Node::end(op), self.events.now);
                }
            }
            Event::RatesAreDue(port) => self.bandwidth.update_if_due(port, self.events.now),
        }
    }

    fn end(&mut self, op: OpId) {
        self.compute.count_transfer(parties(self.program, self.program.op(op), &mut Default::default()), -1);
        self.nodes.reach(Node::end(op), self.events.now);
    }
}

/// The sender and the receiver, or a collective's members. What crosses no link has none.
fn parties<'a>(program: &'a Program, op: OpRef<'_>, pair: &'a mut [WorkerId; 2]) -> &'a [WorkerId] {
    match op.kind() {
        OpKind::Send(peer) if peer != op.worker() => {
            *pair = [op.worker(), peer];
            pair
        }
        OpKind::Collective(_) if program.comm_members(op.comm()).len() > 1 || program.symmetry().is_some() => {
            program.comm_members(op.comm())
        }
        _ => &[],
    }
}

/// A transfer without its bytes, which takes only the latency.
fn empty_traffic(cluster: &Cluster, program: &Program, op: OpRef<'_>, parties: &[WorkerId]) -> Traffic {
    let operation = match op.kind() {
        OpKind::Collective(collective) => LinkOp::Collective(collective),
        _ => LinkOp::Send,
    };
    cluster.traffic_among(operation, Bytes(0), parties, program.symmetry().map(Arc::as_ref))
}
