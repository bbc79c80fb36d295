//! Timing a program whose ops slow each other down.
//!
//! The rules are those of [`Graph::causes`], as in the plain sweep, and an op's stated time is what
//! it takes alone. But here an op is work that proceeds at a rate, and the rate changes whenever a
//! neighbour starts or ends. So this needs a clock, and a queue of ends whose times can change.
//!
//! All that happens at one instant is applied before any rate is worked out, so the order of
//! simultaneous events has no effect.

mod moments;
mod ports;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use priority_queue::PriorityQueue;

use super::Cluster;
use crate::{Bytes, Graph, LinkOp, Moment, Nanos, OpId, OpKind, Phase, Timeline, WorkerId};
use moments::Moments;
use ports::Ports;

/// The ways in which ops that run at once slow each other down. The default has none.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Contention {
    /// Whether transfers that cross one port in one direction divide its bandwidth.
    pub shares_links: bool,
    /// How many times slower a worker computes while it takes part in a transfer. At least 1.
    pub slowdown: f64,
}

impl Default for Contention {
    fn default() -> Self {
        Self { shares_links: false, slowdown: 1.0 }
    }
}

impl Cluster {
    /// Times a program on this cluster. Each of its workers is the next `tensor_parallel` GPUs.
    pub fn simulate<'g>(&self, graph: &'g Graph<'g>, contention: Contention) -> Timeline<'g> {
        let alone = graph.simulate();
        // No timing undoes a deadlock, and the plain sweep also tells how far the stuck ops came.
        if contention == Contention::default() || !alone.is_complete() {
            return alone;
        }
        drop(alone);
        Run::new(self, graph, contention).finish()
    }
}

/// Work that is under way.
struct Progress {
    /// In nanoseconds of running alone, as of `since`.
    left: f64,
    since: Nanos,
    /// 1 when alone. 0 until it is first worked out.
    rate: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Event {
    /// A transfer's latency has passed, and its bytes start to take up bandwidth.
    Moves(OpId),
    Ends(OpId),
}

#[derive(Clone, Default)]
struct WorkerLoad {
    transfers: u32,
    computing: Vec<OpId>,
}

struct Run<'a, 'g> {
    cluster: &'a Cluster,
    graph: &'g Graph<'g>,
    contention: Contention,
    now: Nanos,
    moments: Moments<'g>,
    queue: PriorityQueue<Event, Reverse<Nanos>>,
    progress: HashMap<OpId, Progress>,
    ports: Ports<'a>,
    loads: Vec<WorkerLoad>,
    /// Workers whose load has changed at this instant.
    changed: BTreeSet<WorkerId>,
}

impl<'a, 'g> Run<'a, 'g> {
    fn new(cluster: &'a Cluster, graph: &'g Graph<'g>, contention: Contention) -> Self {
        Self {
            cluster,
            graph,
            contention,
            now: Nanos::ZERO,
            moments: Moments::new(graph),
            queue: PriorityQueue::new(),
            progress: HashMap::new(),
            ports: Ports::new(cluster),
            loads: vec![WorkerLoad::default(); graph.program().worker_count()],
            changed: BTreeSet::new(),
        }
    }

    fn finish(mut self) -> Timeline<'g> {
        loop {
            while let Some(moment) = self.moments.next_due() {
                self.begin(moment);
            }
            if let Some((event, _)) = self.queue.pop_if(|_, time| time.0 <= self.now) {
                self.handle(event);
                continue;
            }
            self.update_rates();
            match self.queue.peek() {
                Some((_, time)) => self.now = time.0,
                None => return self.moments.into_timeline(),
            }
        }
    }

    /// Starts the work between a moment's last cause and the moment.
    fn begin(&mut self, moment: Moment) {
        let op = self.graph.program().op(moment.op);
        let duration = if moment.phase == Phase::End { self.graph.duration(op.id()) } else { Nanos::ZERO };
        if duration == Nanos::ZERO {
            return self.moments.reach(moment, self.now);
        }
        if op.kind() == OpKind::Compute {
            self.loads[op.worker().index()].computing.push(op.id());
            self.changed.insert(op.worker());
            self.progress.insert(op.id(), Progress { left: duration.0 as f64, since: self.now, rate: 0.0 });
            return;
        }
        let parties = self.parties(op.id());
        self.count_transfer(&parties, 1);
        let latency = self.latency(op.id(), &parties).filter(|latency| *latency < duration);
        match latency.filter(|_| self.contention.shares_links) {
            Some(latency) => {
                let left = (duration - latency).0 as f64;
                self.progress.insert(op.id(), Progress { left, since: self.now + latency, rate: 0.0 });
                self.queue.push(Event::Moves(op.id()), Reverse(self.now + latency))
            }
            None => self.queue.push(Event::Ends(op.id()), Reverse(self.now + duration)),
        };
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Moves(op) => {
                let is_send = matches!(self.graph.program().op(op).kind(), OpKind::Send(_));
                self.ports.open(op, &self.parties(op), is_send);
            }
            Event::Ends(op) => {
                self.progress.remove(&op);
                self.ports.close(op);
                self.count_transfer(&self.parties(op), -1);
                self.loads[self.graph.program().op(op).worker().index()].computing.retain(|other| *other != op);
                self.moments.reach(Moment::end(op), self.now);
            }
        }
    }

    fn count_transfer(&mut self, parties: &[WorkerId], change: i32) {
        for worker in parties {
            let load = &mut self.loads[worker.index()];
            load.transfers = load.transfers.saturating_add_signed(change);
            self.changed.insert(*worker);
        }
    }

    fn update_rates(&mut self) {
        let mut rates = self.ports.changed_rates();
        for worker in std::mem::take(&mut self.changed) {
            let load = &self.loads[worker.index()];
            let rate = if load.transfers > 0 { 1.0 / self.contention.slowdown.max(1.0) } else { 1.0 };
            rates.extend(load.computing.iter().map(|op| (*op, rate)));
        }
        for (op, rate) in rates {
            let Some(progress) = self.progress.get_mut(&op).filter(|progress| progress.rate != rate) else { continue };
            let left = progress.left - (self.now - progress.since).0 as f64 * progress.rate;
            *progress = Progress { left, since: self.now, rate };
            self.queue.push(Event::Ends(op), Reverse(self.now + Nanos((left / rate).round() as u64)));
        }
    }

    /// The sender and the receiver, or a collective's members. Other ops have none.
    fn parties(&self, op: OpId) -> Vec<WorkerId> {
        let program = self.graph.program();
        let op = program.op(op);
        match op.kind() {
            OpKind::Send(peer) if peer != op.worker() => vec![op.worker(), peer],
            OpKind::Collective(_) if program.comm_members(op.comm()).len() > 1 => {
                program.comm_members(op.comm()).into()
            }
            _ => Vec::new(),
        }
    }

    /// What a transfer would take if it were empty. `None` for what crosses no link.
    fn latency(&self, op: OpId, parties: &[WorkerId]) -> Option<Nanos> {
        let operation = match self.graph.program().op(op).kind() {
            OpKind::Collective(collective) => LinkOp::Collective(collective),
            _ => LinkOp::Send,
        };
        let gpus = parties.iter().map(|worker| self.cluster.gpu_of(*worker));
        (!parties.is_empty()).then(|| self.cluster.time(self.cluster.traffic(operation, Bytes(0), gpus)))
    }
}
