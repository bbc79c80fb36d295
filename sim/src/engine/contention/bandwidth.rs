//! Dividing the bandwidth of ports among the transfers that cross them, here called flows.
//!
//! Rates are max-min fair: all rise together, and each stops when one of its ports is full. A flow
//! that starts or ends can change the rate of every flow that is connected to it through shared
//! ports, so doing this at every change takes quadratic time. In a connected set of up to
//! [`EXACT_FLOWS`] flows it is done all the same. A larger set collects its changes for a short
//! while, and its new rates then count from the mean time of those changes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::events::{Event, Events};
use crate::{Nanos, OpId};

const EXACT_FLOWS: usize = 1024;

/// A larger set collects changes for one part in so many of the time that its quickest flow takes.
const PARTS: u64 = 128;

/// For that, no flow counts as so many times quicker than the mean.
const QUICKEST: u64 = 8;

#[derive(Default)]
pub(super) struct SharedBandwidth {
    flows: Vec<Flow>,
    /// The places in `flows` that can be used again.
    free: Vec<u32>,
    ports: Vec<Port>,
    /// The ports whose rates are worked out at this instant.
    due: Vec<u32>,
    /// Counts the connected sets that have been updated. Their flows and ports are marked with it.
    update: u64,
    /// Those of the set in hand.
    set_flows: Vec<u32>,
    set_ports: Vec<u32>,
}

/// What an update reads of a flow that it has seen already lies in its first cache line.
#[derive(Default)]
#[repr(C, align(32))]
struct Flow {
    update: u64,
    has_new_rate: bool,
    op: OpId,
    /// As a share of its speed alone. Zero until it is first worked out.
    rate: f64,
    /// In nanoseconds of running alone, as of `since`.
    left: f64,
    since: Nanos,
    route: Vec<Crossing>,
    opened: Nanos,
    /// Its end, if that has an event. One that ends after the next update needs none.
    queued: Option<Nanos>,
}

#[derive(Clone, Copy)]
struct Crossing {
    port: u32,
    /// Its place among the port's users.
    place: u32,
    gpus: f64,
}

#[derive(Clone, Default)]
struct Port {
    /// Each flow, with the place of this port in its route.
    users: Vec<(u32, u32)>,
    /// The GPUs of all its users.
    demand: f64,
    /// For how long changes may be collected.
    patience: Nanos,
    deadline: Option<Nanos>,
    /// The sum of the times of the collected changes, and their count.
    changes: (u128, u64),
    update: u64,
    /// During an update: the bandwidth that is left, and the demand of the flows that have no new rate yet.
    room: f64,
    open_demand: f64,
}

impl Flow {
    fn end(&self) -> Nanos {
        self.since + Nanos((self.left / self.rate + 0.5) as u64)
    }

    fn queue_end(&mut self, number: u32, events: &mut Events) {
        let end = self.end().max(events.now);
        if self.queued.replace(end) != Some(end) {
            events.push(end, Event::FlowEnds(number));
        }
    }
}

/// A port's users lie far apart, so the one this far on is fetched meanwhile.
#[inline(always)]
fn prefetch(flows: &[Flow], users: &[(u32, u32)]) {
    const AHEAD: usize = 8;
    if let Some(&(user, _)) = users.get(AHEAD) {
        prefetch_index::prefetch_index(flows, user as usize);
    }
}

impl Port {
    /// The rate at which its open flows would fill it, as bits that sort as the rates do.
    fn level(&self) -> u64 {
        (self.room / self.open_demand).max(f64::MIN_POSITIVE).to_bits()
    }
}

impl SharedBandwidth {
    /// Starts a flow over these ports, each with the GPUs that go through it.
    pub fn open(&mut self, op: OpId, time_alone: Nanos, route: &[(u32, f64)], events: &mut Events) {
        let number = self.free.pop().unwrap_or_else(|| {
            self.flows.push(Flow::default());
            self.flows.len() as u32 - 1
        });
        let mut flow = Flow { op, opened: events.now, left: time_alone.0 as f64, since: events.now, ..Flow::default() };
        let (mut patience, mut most_demand) = (None, 1.0_f64);
        for (index, &(port, gpus)) in (0..).zip(route) {
            self.ports.resize(self.ports.len().max(port as usize + 1), Port::default());
            let own = &mut self.ports[port as usize];
            if !own.users.is_empty() {
                patience = Some(own.patience.min(patience.unwrap_or(own.patience)));
            }
            flow.route.push(Crossing { port, place: own.users.len() as u32, gpus });
            own.users.push((number, index));
            own.demand += gpus;
            most_demand = most_demand.max(own.demand);
        }
        let patience = patience.unwrap_or_default().min(Nanos((flow.left * most_demand) as u64) / PARTS);
        if patience > Nanos::ZERO {
            // Until the next update it gets an equal share of its busiest port.
            flow.rate = 1.0 / most_demand;
            flow.queue_end(number, events);
        }
        self.flows[number as usize] = flow;
        for &(port, _) in route {
            self.ports[port as usize].patience = patience;
            self.note_change(port, events);
        }
    }

    /// Ends the flow and gives its op, unless the event is out of date.
    pub fn close(&mut self, number: u32, events: &mut Events) -> Option<OpId> {
        let flow = &mut self.flows[number as usize];
        flow.queued.take_if(|end| *end == events.now)?;
        let op = flow.op;
        for Crossing { port, place, gpus } in std::mem::take(&mut flow.route) {
            let own = &mut self.ports[port as usize];
            own.demand -= gpus;
            own.users.swap_remove(place as usize);
            if let Some(&(moved, index)) = own.users.get(place as usize) {
                self.flows[moved as usize].route[index as usize].place = place;
            }
            self.note_change(port, events);
        }
        self.free.push(number);
        Some(op)
    }

    fn note_change(&mut self, number: u32, events: &mut Events) {
        let port = &mut self.ports[number as usize];
        if port.users.is_empty() {
            (port.deadline, port.changes) = (None, (0, 0));
            return;
        }
        port.changes = (port.changes.0 + u128::from(events.now.0), port.changes.1 + 1);
        let deadline = events.now + port.patience;
        if port.deadline.is_none_or(|earlier| deadline < earlier) {
            port.deadline = Some(deadline);
            match port.patience {
                Nanos::ZERO => self.due.push(number),
                _ => events.push(deadline, Event::RatesAreDue(number)),
            }
        }
    }

    pub fn update_if_due(&mut self, port: u32, now: Nanos) {
        self.due.extend((self.ports[port as usize].deadline == Some(now)).then_some(port));
    }

    /// Gives new rates to every flow that is connected to a port which is due.
    pub fn update_rates(&mut self, events: &mut Events) {
        while let Some(port) = self.due.pop() {
            if self.ports[port as usize].deadline.is_some() {
                let changed_at = self.collect_set(port);
                self.share_out(changed_at);
                self.queue_first_ends(events);
            }
        }
    }

    /// Finds the connected set of a port, and returns the mean time of its changes.
    fn collect_set(&mut self, first: u32) -> Nanos {
        let Self { flows, ports, set_flows, set_ports, update, .. } = self;
        *update += 1;
        set_flows.clear();
        set_ports.clear();
        set_ports.push(first);
        ports[first as usize].update = *update;
        let (mut sum, mut count, mut next) = (0, 0, 0);
        while let Some(&number) = set_ports.get(next) {
            next += 1;
            let port = &mut ports[number as usize];
            (sum, count) = (sum + port.changes.0, count + port.changes.1);
            (port.room, port.open_demand, port.deadline, port.changes) = (1.0, port.demand, None, (0, 0));
            let users = std::mem::take(&mut port.users);
            for (place, &(user, _)) in users.iter().enumerate() {
                prefetch(flows, &users[place..]);
                let flow = &mut flows[user as usize];
                if std::mem::replace(&mut flow.update, *update) != *update {
                    flow.has_new_rate = false;
                    set_flows.push(user);
                    let is_new = |port: &u32| std::mem::replace(&mut ports[*port as usize].update, *update) != *update;
                    set_ports.extend(flow.route.iter().map(|crossing| crossing.port).filter(is_new));
                }
            }
            ports[number as usize].users = users;
        }
        Nanos((sum / u128::from(count)) as u64)
    }

    /// Fills the ports of the set, the fullest first. A port's level only rises meanwhile, so its
    /// place in the heap is corrected when it comes up.
    fn share_out(&mut self, changed_at: Nanos) {
        let Self { flows, ports, set_ports, .. } = self;
        let mut heap: BinaryHeap<_> =
            set_ports.iter().map(|port| Reverse((ports[*port as usize].level(), *port))).collect();
        while let Some(Reverse((level, number))) = heap.pop() {
            let port = &mut ports[number as usize];
            if port.open_demand == 0.0 {
                continue;
            }
            if port.level() > level {
                heap.push(Reverse((port.level(), number)));
                continue;
            }
            let (rate, users) = (f64::from_bits(port.level()), std::mem::take(&mut port.users));
            for (place, &(user, _)) in users.iter().enumerate() {
                prefetch(flows, &users[place..]);
                let flow = &mut flows[user as usize];
                if std::mem::replace(&mut flow.has_new_rate, true) {
                    continue;
                }
                for crossing in &flow.route {
                    let other = &mut ports[crossing.port as usize];
                    other.room -= rate * crossing.gpus;
                    other.open_demand -= crossing.gpus;
                }
                if rate != flow.rate {
                    let from = changed_at.max(flow.since);
                    flow.left -= (from - flow.since).0 as f64 * flow.rate;
                    (flow.since, flow.rate, flow.queued) = (from, rate, None);
                }
            }
            ports[number as usize].users = users;
        }
    }

    /// The first end leads to another update, so only the ends before that need events.
    fn queue_first_ends(&mut self, events: &mut Events) {
        let (mut first, mut quickest, mut sum) = (Nanos(u64::MAX), Nanos(u64::MAX), Nanos::ZERO);
        for flow in self.set_flows.iter().map(|flow| &self.flows[*flow as usize]) {
            let end = flow.end();
            (first, quickest, sum) = (first.min(end), quickest.min(end - flow.opened), sum + (end - flow.opened));
        }
        let quickest = quickest.max(sum / (QUICKEST * self.set_flows.len() as u64));
        let patience = if self.set_flows.len() > EXACT_FLOWS { quickest / PARTS } else { Nanos::ZERO };
        self.set_ports.iter().for_each(|port| self.ports[*port as usize].patience = patience);
        let horizon = first.max(events.now) + patience;
        for &number in &self.set_flows {
            let flow = &mut self.flows[number as usize];
            if flow.end() <= horizon {
                flow.queue_end(number, events);
            }
        }
    }
}
