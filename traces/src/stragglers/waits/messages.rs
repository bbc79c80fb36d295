//! Waiting for a pipeline's inputs and messages.

use super::{Builder, Ready, latest_arrival};
use crate::profiler::segments::{Communication, Segment, TICK, host_idle};
use crate::stragglers::job::Input;
use crate::stragglers::replay::Part;

impl<'a> Builder<'a> {
    /// The rank and the segment that wait for an input: the consumer's first that starts once it is there.
    pub(super) fn first_to_need(&self, input: Input) -> Option<(usize, usize)> {
        let (producer, consumer) = (&self.job.passes[input.producer], &self.job.passes[input.consumer]);
        let made = self.clocks.convert(self.job.times_of(input)?.0, producer.rank, consumer.rank);
        let first_computing = self.job.computing(input.consumer).next()?.0;
        let segments = &self.job.traced(self.step, consumer.rank).segments;
        let is_late_enough = |place: &usize| *place == first_computing || segments[*place].ran.start >= made;
        Some((consumer.rank, consumer.segments.iter().copied().find(is_late_enough)?))
    }

    /// An input takes the least time that was seen between its two ranks, and follows the one before it.
    pub(super) fn add_input(&mut self, input: Input, segment: &Segment, ready: &mut Ready) {
        let job = self.job;
        let (from, to) = (job.passes[input.producer].rank, job.passes[input.consumer].rank);
        let Some((last, made)) = job.computing(input.producer).next_back() else { return };
        let mut sent =
            Ready { after: vec![self.first_nodes[from] + last], time: self.clocks.convert(made.ran.end, from, to) };
        let mut time = (self.quickest[&(from, to)] - self.clocks.convert(0.0, from, to))
            .min(segment.ran.start - sent.time)
            .max(0.0);
        let before =
            self.channels.get(&(from, to)).filter(|(_, end)| input.is_direct && end + time <= segment.ran.start + TICK);
        before.into_iter().for_each(|(node, end)| sent.add(*node, *end));
        let is_last = sent.time + time >= ready.time && segment.waits.is_empty();
        if is_last && input.is_direct && host_idle(sent.time + time, segment.launched, segment.ran.start) == 0.0 {
            // The kernel was queued and nothing else held it, so this message took longer.
            time = time.max(segment.ran.start - sent.time);
        }
        let node = if input.is_direct {
            // Where the trace has the messages' kernels, those are the better measure.
            let part = self.transfer(time, vec![from, to], self.ends[to][0].is_empty().then_some(None));
            self.push(sent.after, 0.0, part)
        } else {
            self.push(sent.after, time, Part::Delay)
        };
        self.channels.insert((from, to), (node, sent.time + time));
        ready.add(node, sent.time + time);
    }

    /// A send or a receive that a rank waited for. Its partner is the neighbour's that ended at the nearest time.
    pub(super) fn message(&mut self, rank: usize, own: &Communication, waiting: &Ready) -> usize {
        /// Partners end this close together, as a share of the wait.
        const NEAR: f64 = 0.05;
        let distance = |(other, partner): &(usize, &Communication)| {
            (self.clocks.convert(partner.ran.end, *other, rank) - own.ran.end).abs()
        };
        let candidates = self
            .neighbours
            .get(&rank)
            .into_iter()
            .flatten()
            .flat_map(|other| self.ending_near(*other, own.ran.end, rank));
        let has_begun = |(other, partner): &(usize, &Communication)| {
            self.clocks.convert(partner.ran.start, *other, rank) <= latest_arrival(own.ran)
        };
        let nearest = candidates.filter(has_begun).min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let is_sure = |found: &(usize, &Communication)| {
            self.is_whole[rank] || distance(found) <= NEAR * (own.ran.end - own.ran.start)
        };
        let Some((other, partner)) = nearest.filter(is_sure) else {
            let time = (own.ran.end - waiting.time).max(0.0);
            return self.push(waiting.after.clone(), 0.0, Part::Untraced(time));
        };
        let (mut ready, theirs) = (self.after(rank, own.after), self.after(other, partner.after));
        ready.after.extend(theirs.after);
        let begun = own.ran.start.max(self.clocks.convert(partner.ran.start, other, rank)).max(ready.time);
        let mut lag = 0.0;
        if begun + TICK >= waiting.time {
            ready.after.extend(&waiting.after);
            lag = begun - waiting.time.max(self.clocks.convert(theirs.time, other, rank));
        }
        let part = self.transfer(own.ran.end - begun, vec![rank, other], Some(None));
        self.push(ready.after, lag, part)
    }

    /// The messages of `rank` that ended just before and just after a time of the rank `clock`.
    fn ending_near(&self, rank: usize, time: f64, clock: usize) -> impl Iterator<Item = (usize, &'a Communication)> {
        let (all, ends) = (&self.job.traced(self.step, rank).communication, &self.ends[rank][0]);
        let next = ends.partition_point(|message| all[*message].ran.end < self.clocks.convert(time, clock, rank));
        ends[next.saturating_sub(1)..ends.len().min(next + 1)].iter().map(move |message| (rank, &all[*message]))
    }
}
