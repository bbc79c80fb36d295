//! Waiting for collectives.

use super::{Builder, latest_arrival};
use crate::profiler::segments::TICK;
use crate::profiler::trace::Interval;
use crate::stragglers::replay::Part;

/// Members end together if they do so within this many microseconds, which allows for clocks that drift.
const TOGETHER: f64 = 500.0;

/// A rank, and a place in its communication.
type Member = (usize, usize);

impl Builder<'_> {
    /// Where all members end together, the one that waits least came last, so its time is the collective's own. That
    /// needs no exact clock. Otherwise, as in a broadcast, each waits for those that came before it ended.
    pub(super) fn add_collective(&mut self, members: &[Member]) {
        let mut members: Vec<(Member, Interval)> = members.iter().map(|member| (*member, self.ran(*member))).collect();
        members.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start));
        let arrivals: Vec<usize> = members.iter().map(|(member, _)| self.arrival(*member)).collect();
        let least = |time: fn(&Interval) -> f64| members.iter().map(|(_, ran)| time(ran)).fold(f64::INFINITY, f64::min);
        let (time, spread) = (least(|ran| ran.end - ran.start), -least(|ran| -ran.end) - least(|ran| ran.end));
        let part = self.collective(time, &members);
        let mut joined = Vec::new();
        for arrival in arrivals {
            let after = joined.last().copied().into_iter().chain([arrival]).collect();
            joined.push(self.push(after, 0.0, Part::Delay));
        }
        for (member, ran) in &members {
            let awaited = if spread < TOGETHER {
                members.len()
            } else {
                members.partition_point(|(_, other)| other.start <= latest_arrival(*ran)).max(1)
            };
            let own_time = ran.end - members[awaited - 1].1.start;
            let (fixed, part) = match own_time - time {
                _ if spread < TOGETHER => (0.0, part),
                longer if longer >= 0.0 => (longer, part),
                _ => (0.0, self.transfer(own_time, vec![member.0], None)),
            };
            let node = &mut self.replay.nodes[self.collectives[member]];
            (node.after, node.fixed, node.part) = (vec![joined[awaited - 1]], fixed, part);
        }
    }

    /// By the first rank's clock. What lies before the step's origin was waiting for other ranks' profilers.
    fn ran(&self, member: Member) -> Interval {
        let Interval { start, end } = self.job.communication(self.step, member).ran;
        let [start, end] = [start, end].map(|time| self.clocks.convert(time, member.0, 0).max(self.origin));
        Interval { start, end }
    }

    fn collective(&mut self, time: f64, members: &[(Member, Interval)]) -> Part {
        let (job, step, (first, _)) = (self.job, self.step, members[0]);
        let call = &job.communication(step, first).call;
        // With members missing, the least wait may still be a wait.
        let is_whole = members.len() > 1 && call.group.as_ref().is_some_and(|group| group.ranks.len() <= members.len());
        let size = call.elements.ok_or(job.place(first.0).worker);
        let class = is_whole.then_some(Some((call.operation.as_str(), members.len(), size)));
        let part = self.transfer(time, members.iter().map(|((rank, _), _)| *rank).collect(), class);
        let ends_step = members.iter().any(|(member, _)| !job.communication(step, *member).outlasts_step);
        self.replay.transfers.last_mut().expect("it was just added").ends_step = ends_step;
        part
    }

    /// A collective starts after the compute before it, and after the collective that it queued behind.
    fn arrival(&mut self, (rank, place): Member) -> usize {
        const LOOKED_AT: usize = 8;
        let all = &self.job.traced(self.step, rank).communication;
        let (own, [messages, collectives]) = (&all[place], &self.ends[rank]);
        let mut ready = self.after(rank, own.after);
        let ended = |ends: &[usize]| ends.partition_point(|other| all[*other].ran.end <= own.ran.start + TICK);
        let before = || collectives[..ended(collectives)].iter().rev().filter(|other| **other < place).take(LOOKED_AT);
        let on_stream = before().find(|other| all[**other].stream == own.stream);
        let last = before().next().filter(|other| all[**other].ran.end > ready.time);
        for other in on_stream.into_iter().chain(last) {
            ready.add(self.collectives[&(rank, *other)], all[*other].ran.end);
        }
        let last_message = messages[..ended(messages)].last().map_or(ready.time, |message| all[*message].ran.end);
        self.push(ready.after, own.ran.start - ready.time.max(last_message), Part::Delay)
    }
}
