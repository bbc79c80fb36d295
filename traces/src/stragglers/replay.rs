//! The recorded steps as a graph, and its longest paths under changed times.
//!
//! This is no program for the engine: its edges are the waits that were seen, and not the rules of streams.

use super::statistics::mean;

/// Something that takes time once all that it waits for has ended. Times are microseconds.
pub(super) struct Node {
    pub step: usize,
    pub after: Vec<usize>,
    /// Time that no cure changes, such as a GPU's own gaps between kernels.
    pub fixed: f64,
    pub part: Part,
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    /// A segment of a pass, with the time that the GPU waited for the host before it and inside it.
    Compute { pass: usize, busy: f64, idle_before: f64, idle_inside: f64 },
    /// A place in [`Replay::transfers`].
    Transfer(usize),
    /// Waiting for a rank that has no trace.
    Untraced(f64),
    /// Its fixed time alone.
    Delay,
}

/// A message or a collective, from when its last member came.
pub(super) struct Transfer {
    pub time: f64,
    /// Its members, as a place in [`Replay::links`].
    pub link: usize,
    /// Transfers of one class should take equally long. `None` if that cannot be said.
    pub class: Option<usize>,
    /// Whether the step lasts until it has ended, even if no compute waits for it.
    pub ends_step: bool,
}

#[derive(Default)]
pub(super) struct Replay {
    pub nodes: Vec<Node>,
    pub transfers: Vec<Transfer>,
    /// The ranks of each link.
    pub links: Vec<Vec<usize>>,
    /// Every node after all that it waits for.
    order: Vec<usize>,
    steps: usize,
}

/// Factors on the recorded times. An empty list changes nothing.
#[derive(Clone, Default)]
pub(super) struct Change {
    /// For each pass.
    pub busy: Vec<f64>,
    /// For each pass.
    pub host_idle: Vec<f64>,
    /// For each transfer.
    pub transfers: Vec<f64>,
    pub drops_untraced: bool,
}

fn factor(factors: &[f64], place: usize) -> f64 {
    factors.get(place).copied().unwrap_or(1.0)
}

impl Change {
    pub fn of_compute(busy: Vec<f64>) -> Self {
        Self { busy, ..Self::default() }
    }

    /// Both changes at once.
    pub fn and(&self, other: &Self) -> Self {
        let both =
            |a: &[f64], b: &[f64]| (0..a.len().max(b.len())).map(|place| factor(a, place) * factor(b, place)).collect();
        Self {
            busy: both(&self.busy, &other.busy),
            host_idle: both(&self.host_idle, &other.host_idle),
            transfers: both(&self.transfers, &other.transfers),
            drops_untraced: self.drops_untraced || other.drops_untraced,
        }
    }
}

impl Replay {
    /// The class of a pipeline's messages.
    pub const MESSAGES: usize = 0;

    /// Puts the nodes in order. Gives how many waits had to be dropped because they formed a circle, as they may when
    /// the traces are paired wrongly.
    pub fn sort(&mut self) -> usize {
        #[derive(Clone, Copy, PartialEq)]
        enum State {
            New,
            Open,
            Sorted,
        }
        let (mut states, mut dropped) = (vec![State::New; self.nodes.len()], 0);
        for root in 0..self.nodes.len() {
            let mut path = Vec::from_iter((states[root] == State::New).then_some((root, 0)));
            while let Some((node, next)) = path.pop() {
                states[node] = State::Open;
                let Some(&earlier) = self.nodes[node].after.get(next) else {
                    states[node] = State::Sorted;
                    self.order.push(node);
                    continue;
                };
                // A node that is not yet sorted has ended at 0 when this one is timed.
                dropped += usize::from(states[earlier] == State::Open);
                path.push((node, next + 1));
                path.extend((states[earlier] == State::New).then_some((earlier, 0)));
            }
        }
        self.steps = self.nodes.iter().map(|node| node.step + 1).max().unwrap_or(0);
        dropped
    }

    /// When each node's work begins and ends, from the start of its step.
    pub fn times(&self, change: &Change) -> Vec<(f64, f64)> {
        let mut times = vec![(0.0, 0.0); self.nodes.len()];
        for &number in &self.order {
            let node = &self.nodes[number];
            let ready = node.after.iter().map(|earlier| times[*earlier].1).fold(0.0, f64::max) + node.fixed;
            let (before, during) = match node.part {
                Part::Compute { pass, busy, idle_before, idle_inside } => {
                    let idle = factor(&change.host_idle, pass);
                    (idle_before * idle, busy * factor(&change.busy, pass) + idle_inside * idle)
                }
                Part::Transfer(transfer) => (0.0, self.transfers[transfer].time * factor(&change.transfers, transfer)),
                Part::Untraced(time) if !change.drops_untraced => (0.0, time),
                Part::Untraced(_) | Part::Delay => (0.0, 0.0),
            };
            times[number] = (ready + before, ready + before + during);
        }
        times
    }

    pub fn step_times(&self, change: &Change) -> Vec<f64> {
        let mut steps = vec![0.0; self.steps];
        for (node, (_, end)) in self.nodes.iter().zip(self.times(change)) {
            let ends_step = match node.part {
                Part::Compute { .. } => true,
                Part::Transfer(transfer) => self.transfers[transfer].ends_step,
                Part::Untraced(_) | Part::Delay => false,
            };
            steps[node.step] = if ends_step { end.max(steps[node.step]) } else { steps[node.step] };
        }
        steps
    }

    pub fn mean_step(&self, change: &Change) -> f64 {
        mean(self.step_times(change)).unwrap_or(0.0)
    }

    /// How long the GPU waited for the host in each of so many passes.
    pub fn host_idle(&self, passes: usize) -> Vec<f64> {
        let mut idle = vec![0.0; passes];
        for node in &self.nodes {
            if let Part::Compute { pass, idle_before, idle_inside, .. } = node.part {
                idle[pass] += idle_before + idle_inside;
            }
        }
        idle
    }
}
