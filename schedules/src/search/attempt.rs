//! One core's share of a round: finding a start, and improving it.

use fastrand::Rng;

use super::greedy::{self, Rule};
use super::model::{Model, Order, Time};
use super::sweep::{MoveLimits, Sweeper};

/// The best order and the best rule so far, by one measure of length.
#[derive(Clone, Debug, Default)]
pub(super) struct Best {
    pub order: Option<(Order, Time)>,
    pub rule: Option<(Rule, Time)>,
}

impl Best {
    pub fn length(&self) -> Option<Time> {
        self.order.as_ref().map(|(_, length)| *length)
    }

    /// Takes an order that is as short as the best, so as to wander across orders of equal length.
    pub fn offer(&mut self, order: &Order, length: Time) {
        if self.length().is_none_or(|best| length <= best) {
            self.order = Some((order.clone(), length));
        }
    }

    fn offer_rule(&mut self, rule: Rule, length: Time) {
        if self.rule.is_none_or(|(_, best)| length <= best) {
            self.rule = Some((rule, length));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.order.iter().for_each(|(order, length)| self.offer(order, *length));
        other.rule.iter().for_each(|(rule, length)| self.offer_rule(*rule, *length));
    }
}

/// Where an attempt begins.
pub(super) enum Start {
    /// With greedy orders, from this rule or from random ones.
    Rule(Option<Rule>),
    /// With an order whose activations fit.
    Order(Order),
}

/// An order's length by the ordinary engine, if it is safe and fits.
pub(super) type Simulator<'a> = &'a dyn Fn(&Order) -> Option<Time>;

pub(super) struct Attempt<'a> {
    pub model: &'a Model,
    /// What measures orders, if the model's own times are not to.
    pub simulate: Option<Simulator<'a>>,
    /// The engine's work for each op.
    pub engine_work: u64,
    pub bound: Time,
    /// The ops that it may still time.
    pub work: u64,
    pub rng: Rng,
    pub should_stop: &'a dyn Fn() -> bool,
    pub found: Best,
}

impl Attempt<'_> {
    pub fn run(mut self, start: Start) -> Best {
        let order = match start {
            Start::Order(order) => Some(order),
            Start::Rule(rule) => {
                self.climb(rule);
                self.found.order.as_ref().map(|(order, _)| order.clone())
            }
        };
        let mut sweeper = Sweeper::new(self.model);
        if let Some(order) = order
            && let Some(length) = sweeper.load(&order).and_then(|length| self.measure(&order, length))
        {
            self.found.offer(&order, length);
            if self.simulate.is_some() { self.descend(&mut sweeper) } else { self.anneal(&mut sweeper) }
        }
        self.found
    }

    fn measure(&self, order: &Order, own_length: Time) -> Option<Time> {
        self.simulate.map_or(Some(own_length), |simulate| simulate(order))
    }

    /// Takes this `share` of the work that is left, and says for how many tries of so many `passes` it is good.
    fn take_tries(&mut self, share: f64, passes: u64) -> u64 {
        let each = self.model.op_count() as u64 * (passes + self.simulate.map_or(0, |_| self.engine_work));
        let tries = ((self.work as f64 * share) as u64 / each).max(1);
        self.work = self.work.saturating_sub(tries * each);
        tries
    }

    fn is_done(&self) -> bool {
        self.found.length().is_some_and(|length| length <= self.bound) || (self.should_stop)()
    }

    /// Hill-climbs over greedy rules.
    fn climb(&mut self, from: Option<Rule>) {
        let tries = self.take_tries(0.5, 1);
        for count in 0..tries {
            let current = self.found.rule.map(|(rule, _)| rule);
            let rule = match (current, from) {
                (Some(current), _) if from.is_some() || 3 * count >= tries => current.varied(&mut self.rng),
                (None, Some(from)) if count == 0 => from,
                _ => Rule::random(self.model, &mut self.rng),
            };
            let (order, length) = greedy::order(self.model, rule);
            if let Some(length) = length.and_then(|length| self.measure(&order, length)) {
                self.found.offer(&order, length);
                self.found.offer_rule(rule, length);
            }
            if self.is_done() {
                break;
            }
        }
    }

    /// Sweeps with less and less noise, under a ceiling that closes in on the best length.
    fn anneal(&mut self, sweeper: &mut Sweeper<'_>) {
        let unit = self.model.mean_time();
        let noise = unit * (0.3 + 6.0 * self.rng.f64() * self.rng.f64());
        // A ceiling below the best length is the quickest way down, and one above it escapes local minima.
        let allowance = unit * [-100.0, -2.0, -0.5, 1.5][self.rng.usize(..4)] * self.rng.f64();
        let tries = self.take_tries(1.0, 2);
        for count in 0..tries {
            let Some(best) = self.found.length().filter(|_| !self.is_done()) else { return };
            let left = 1.0 - (count + 1) as f64 / tries as f64;
            let limits = MoveLimits {
                noise: noise * (0.04 + left * left * left),
                ceiling: best + (allowance * left) as Time,
                rate: 1.0,
            };
            match sweeper.there_and_back(limits, &mut self.rng) {
                Some(length) => self.found.offer(sweeper.order(), length),
                None => self.go_back(sweeper),
            }
        }
    }

    /// Makes a few moves at a time, and keeps them unless the engine finds them worse.
    fn descend(&mut self, sweeper: &mut Sweeper<'_>) {
        for _ in 0..self.take_tries(1.0, 3) {
            let Some(best) = self.found.length().filter(|_| !self.is_done()) else { return };
            let places = 2 << self.rng.u32(..5);
            let limits = MoveLimits {
                noise: 8.0 * self.model.mean_time() * self.rng.f64(),
                ceiling: best,
                rate: places as f32 / self.model.op_count() as f32,
            };
            let length = sweeper.there_and_back(limits, &mut self.rng);
            let has_moved = self.found.order.as_ref().is_some_and(|(order, _)| order != sweeper.order());
            match length
                .filter(|length| has_moved && *length <= best)
                .and_then(|length| self.measure(sweeper.order(), length))
            {
                Some(length) if length <= best => self.found.offer(sweeper.order(), length),
                _ if has_moved => self.go_back(sweeper),
                _ => {}
            }
        }
    }

    fn go_back(&self, sweeper: &mut Sweeper<'_>) {
        if let Some((order, _)) = &self.found.order {
            sweeper.load(order);
        }
    }
}
