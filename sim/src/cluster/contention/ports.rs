//! Dividing the bandwidth of ports among the transfers that cross them.
//!
//! A GPU reaches the others in its node through one port, and other nodes through a network card
//! that it may share. Both are full duplex, and the switches behind them never limit anything.
//! Rates are max-min fair: all rise together, and each stops when one of its ports is full.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{Cluster, OpId, WorkerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Device {
    /// The tensor-parallel GPUs of a worker all do the same, so one stands for them.
    Gpu(WorkerId),
    Card(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Port {
    Out(Device),
    In(Device),
}

/// The ports that a transfer crosses, each with how many of its GPUs' streams go through it.
type Route = BTreeMap<Port, f64>;

pub(super) struct Ports<'a> {
    cluster: &'a Cluster,
    routes: HashMap<OpId, Route>,
    users: HashMap<Port, BTreeSet<OpId>>,
    /// Ports that have gained or lost a user since the rates were last worked out.
    changed: Vec<Port>,
}

impl<'a> Ports<'a> {
    pub(super) fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, routes: HashMap::new(), users: HashMap::new(), changed: Vec::new() }
    }

    /// A send goes from the first party to the second. In a collective all send and receive.
    pub(super) fn open(&mut self, op: OpId, parties: &[WorkerId], is_send: bool) {
        let route = if is_send { self.route(&parties[..1], &parties[1..]) } else { self.route(parties, parties) };
        for port in route.keys() {
            self.users.entry(*port).or_default().insert(op);
            self.changed.push(*port);
        }
        self.routes.insert(op, route);
    }

    pub(super) fn close(&mut self, op: OpId) {
        for port in self.routes.remove(&op).into_iter().flat_map(Route::into_keys) {
            self.users.entry(port).or_default().remove(&op);
            self.changed.push(port);
        }
    }

    /// A transfer that leaves its node is held back by the cards alone.
    fn route(&self, senders: &[WorkerId], receivers: &[WorkerId]) -> Route {
        let cluster = self.cluster;
        let node = |worker: &WorkerId| cluster.node_of(cluster.gpu_of(*worker));
        let is_inside = senders.iter().chain(receivers).all(|worker| node(worker) == node(&senders[0]));
        let mut route = Route::new();
        for shard in 0..if is_inside { 1 } else { u64::from(cluster.tensor_parallel) } {
            let device = |worker: &WorkerId| match is_inside {
                true => Device::Gpu(*worker),
                false => Device::Card(cluster.card_of(cluster.gpu_of(*worker) + shard)),
            };
            // A collective's own time already allows for its members sharing a card, so they count once.
            let ports: BTreeSet<Port> =
                senders.iter().map(device).map(Port::Out).chain(receivers.iter().map(device).map(Port::In)).collect();
            ports.into_iter().for_each(|port| *route.entry(port).or_default() += 1.0);
        }
        route
    }

    /// The rate of every transfer that a change may have reached, as a share of its speed alone.
    pub(super) fn changed_rates(&mut self) -> Vec<(OpId, f64)> {
        let mut loads = self.reached_loads();
        let level = |(room, demand): (f64, f64)| (room / demand).max(f64::MIN_POSITIVE).to_bits();
        let mut by_level: BTreeSet<(u64, Port)> = loads.iter().map(|(port, load)| (level(*load), *port)).collect();
        let mut rates = BTreeMap::new();
        while let Some((bits, fullest)) = by_level.pop_first() {
            let rate = f64::from_bits(bits);
            for op in &self.users[&fullest] {
                if rates.contains_key(op) {
                    continue;
                }
                rates.insert(*op, rate);
                for (port, streams) in &self.routes[op] {
                    let load = loads.get_mut(port).expect("its ports were reached with it");
                    let was_open = by_level.remove(&(level(*load), *port));
                    *load = (load.0 - rate * streams, load.1 - streams);
                    if was_open && load.1 > 0.0 {
                        by_level.insert((level(*load), *port));
                    }
                }
            }
        }
        rates.into_iter().collect()
    }

    /// The room and the demand of each busy port that is tied to a changed one by a chain of transfers.
    fn reached_loads(&mut self) -> HashMap<Port, (f64, f64)> {
        let mut loads = HashMap::new();
        let mut reached = BTreeSet::new();
        while let Some(port) = self.changed.pop() {
            let users = &self.users[&port];
            if users.is_empty() || loads.contains_key(&port) {
                continue;
            }
            loads.insert(port, (1.0, users.iter().map(|op| self.routes[op][&port]).sum()));
            for op in users.iter().filter(|op| reached.insert(**op)) {
                self.changed.extend(self.routes[op].keys());
            }
        }
        loads
    }
}
