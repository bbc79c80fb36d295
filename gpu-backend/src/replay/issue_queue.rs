//! When a host thread hands each of its ops to CUDA.
//!
//! By the rules, issuing never holds up the host. A real queue is finite, so what does not fit waits
//! here, stream by stream, and the host goes on with the other streams.

use debubble_sim::OpId;

use super::plan::{Call, StreamItem, StreamPosition, WorkerPlan};
use super::work::IssueOthers;
use crate::cuda::GpuError;

/// How early ops reach the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Issue {
    /// Well before their turn, so that the GPU's own streams and events order them.
    Ahead,
    /// Only once their turn has come, so that none waits in a [queue](super::queues).
    WhenRunnable,
}

/// How far a stream is filled under [`Issue::Ahead`]. A launch blocks at about a thousand.
const DEPTH: usize = 256;

/// The progress of one worker's streams.
pub(super) struct IssueQueue<'a> {
    plan: &'a WorkerPlan,
    issue: Issue,
    /// For each stream, how many items CUDA has been given.
    issued: Vec<usize>,
    /// For each stream, how many items are over.
    finished: Vec<usize>,
    /// How many host steps are over.
    pub steps_done: usize,
}

impl<'a> IssueQueue<'a> {
    pub(super) fn new(plan: &'a WorkerPlan, issue: Issue) -> Self {
        let streams = plan.streams.len();
        Self { plan, issue, issued: vec![0; streams], finished: vec![0; streams], steps_done: 0 }
    }

    /// Hands all that may go now to `issue`, with its stream.
    pub(super) fn issue_all(
        &mut self,
        has_ended: &impl Fn(OpId) -> bool,
        issue: &impl Fn(usize, &StreamItem, IssueOthers<'_>) -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        loop {
            self.refresh(has_ended);
            match self.next() {
                None => return Ok(()),
                // What follows it on its own stream could be issued into the middle of it.
                Some((stream, item)) if !self.holds_back(stream) => issue(stream, item, &mut || Ok(()))?,
                // A record or a wait that was held back has done its work, and a call would only delay the next.
                Some((_, item)) if item.stamped_ops().next().is_none() => {}
                Some((stream, item)) => issue(stream, item, &mut || self.issue_all(has_ended, issue))?,
            }
        }
    }

    /// Takes note of what the GPU has finished.
    pub(super) fn refresh(&mut self, has_ended: impl Fn(OpId) -> bool) {
        for (stream, items) in self.plan.streams.iter().enumerate() {
            while let Some(item) = items[..self.issued[stream]].get(self.finished[stream])
                && item.stamped_ops().all(&has_ended)
                && awaited(item).is_none_or(|record| self.has_passed(record))
            {
                self.finished[stream] += 1;
            }
        }
    }

    /// The earliest item that may go to CUDA now, and its stream. It then counts as issued.
    pub(super) fn next(&mut self) -> Option<(usize, &'a StreamItem)> {
        let heads = self
            .plan
            .streams
            .iter()
            .enumerate()
            .filter_map(|(stream, items)| Some((stream, items.get(self.issued[stream])?)));
        let (stream, item) =
            heads.filter(|(stream, item)| self.may_issue(*stream, item)).min_by_key(|(_, item)| item.op)?;
        self.issued[stream] += 1;
        Some((stream, item))
    }

    pub(super) fn has_passed(&self, position: StreamPosition) -> bool {
        position.position < self.finished[position.stream]
    }

    pub(super) fn is_finished(&self) -> bool {
        self.heads().next().is_none()
    }

    /// The op that the host is at, and the first unfinished op of each stream that the host has reached.
    pub(super) fn heads(&self) -> impl Iterator<Item = OpId> {
        let items = self.plan.streams.iter().zip(&self.finished).filter_map(|(items, finished)| items.get(*finished));
        let reached = items.filter(|item| item.after_steps <= self.steps_done).map(|item| item.op);
        self.plan.steps.get(self.steps_done).map(|step| step.op).into_iter().chain(reached)
    }

    /// Whether the host, and not the GPU, makes this stream's ops wait for their turn.
    fn holds_back(&self, stream: usize) -> bool {
        self.issue == Issue::WhenRunnable || self.plan.spilled.contains(&stream)
    }

    fn may_issue(&self, stream: usize, item: &StreamItem) -> bool {
        let waiting = self.issued[stream] - self.finished[stream];
        let has_room = if self.holds_back(stream) {
            waiting == 0 && awaited(item).is_none_or(|record| self.has_passed(record))
        } else {
            waiting < DEPTH && awaited(item).is_none_or(|record| record.position < self.issued[record.stream])
        };
        has_room && item.after_steps <= self.steps_done
    }
}

fn awaited(item: &StreamItem) -> Option<StreamPosition> {
    if let Call::Wait(record) = item.call { record } else { None }
}

#[cfg(test)]
mod tests {
    use super::super::plan::tests::plan;
    use super::*;

    const CHAIN: &str = r#"[[{"op": "compute"}, {"op": "record", "event": "e"}, {"op": "wait", "event": "e", "stream": "s"},
                             {"op": "compute", "stream": "s"}, {"op": "sync"}, {"op": "compute"}]]"#;

    /// The ops that are issued once the kernels in `ended` are over.
    fn issued(queue: &mut IssueQueue<'_>, ended: &[u32]) -> Vec<u32> {
        std::iter::from_fn(|| {
            queue.refresh(|op| ended.contains(&op.0));
            queue.next().map(|(_, item)| item.op.0)
        })
        .collect()
    }

    #[test]
    fn ahead_issues_everything_up_to_a_host_step() {
        let plan = plan(CHAIN);
        let mut queue = IssueQueue::new(&plan.workers[0], Issue::Ahead);
        assert_eq!(issued(&mut queue, &[]), [0, 1, 2, 3]);
        assert_eq!(queue.heads().map(|op| op.0).collect::<Vec<_>>(), [4, 0, 2]);
        queue.steps_done = 1;
        assert_eq!(issued(&mut queue, &[0, 3]), [5]);
        assert!(!queue.is_finished());
        issued(&mut queue, &[0, 3, 5]);
        assert!(queue.is_finished());
    }

    #[test]
    fn held_back_ops_never_wait_in_a_queue() {
        let plan = plan(CHAIN);
        let mut queue = IssueQueue::new(&plan.workers[0], Issue::WhenRunnable);
        assert_eq!(issued(&mut queue, &[]), [0]);
        assert_eq!(issued(&mut queue, &[0]), [1, 2, 3]);
    }

    #[test]
    fn a_spilled_stream_alone_is_held_back() {
        let mut plan = plan(CHAIN);
        plan.workers[0].spilled.push(1);
        let mut queue = IssueQueue::new(&plan.workers[0], Issue::Ahead);
        assert_eq!(issued(&mut queue, &[]), [0, 1]);
        assert_eq!(issued(&mut queue, &[0]), [2, 3]);
    }

    /// Op 2 comes due while the host is in the middle of op 1, and op 3 is behind op 1.
    #[test]
    fn a_long_op_lets_only_other_streams_through() {
        let plan = plan(
            r#"[[{"op": "compute", "stream": "s"}, {"op": "compute"}, {"op": "compute", "stream": "s"}, {"op": "compute"}]]"#,
        );
        let calls = |pace| {
            let log = std::cell::RefCell::new(String::new());
            let has_ended = |op: OpId| op.0 == 0 && log.borrow().contains('1');
            let issue = |_, item: &StreamItem, issue_others: IssueOthers<'_>| {
                *log.borrow_mut() += &format!("({}", item.op.0);
                if item.op.0 == 1 { issue_others() } else { Ok(()) }.map(|()| log.borrow_mut().push(')'))
            };
            IssueQueue::new(&plan.workers[0], pace).issue_all(&has_ended, &issue).unwrap();
            log.into_inner()
        };
        assert_eq!([calls(Issue::WhenRunnable), calls(Issue::Ahead)], ["(0)(1(2))", "(0)(1)(2)(3)"]);
    }

    #[test]
    fn a_full_stream_does_not_hold_up_another() {
        let plan = plan(&format!(r#"[[{}{{"op": "compute", "stream": "s"}}]]"#, r#"{"op": "compute"},"#.repeat(300)));
        let ops = issued(&mut IssueQueue::new(&plan.workers[0], Issue::Ahead), &[]);
        assert_eq!((ops.len(), ops.last()), (DEPTH + 1, Some(&300)));
    }
}
