//! Which collectives meet: the k-th ones of a communicator.

use super::Graph;
use crate::{Nanos, OpId, OpRef, WorkerId};

/// The members for which a new meeting has room. Not all of a large communicator need ever come.
const RESERVED: usize = 32;

/// The collectives that meet.
#[derive(Clone, Debug)]
pub(super) struct Meeting {
    /// In worker order.
    pub ops: Vec<OpId>,
    /// The first member that never comes.
    pub absent: Option<WorkerId>,
}

/// The meetings of one communicator, as its members join them one worker after another.
#[derive(Clone, Default)]
pub(super) struct Meetings {
    all: Vec<PartialMeeting>,
    /// The worker that joined last, and the meeting that it joins next.
    cursor: Option<(WorkerId, usize)>,
}

/// All is noted as each op joins, since a later pass over a meeting would miss the cache at every member.
#[derive(Clone, Default)]
struct PartialMeeting {
    ops: Vec<OpId>,
    absent: Option<WorkerId>,
    /// Whether it is given, and the time.
    longest: (bool, Nanos),
    may_disagree: bool,
}

impl Graph<'_> {
    pub(super) fn join(&mut self, op: OpRef<'_>, worker: WorkerId, meetings: &mut Meetings) {
        let next = meetings.cursor.filter(|(last, _)| *last == worker).map_or(0, |(_, next)| next);
        meetings.cursor = Some((worker, next + 1));
        let members = self.program.comm_members(op.comm());
        if next == meetings.all.len() {
            meetings.all.push(PartialMeeting {
                ops: Vec::with_capacity(members.len().min(RESERVED)),
                ..PartialMeeting::default()
            });
        }
        let meeting = &mut meetings.all[next];
        let expected = members[meeting.ops.len()];
        meeting.absent = meeting.absent.or((expected != worker).then_some(expected));
        meeting.ops.push(op.id());
        meeting.longest = meeting.longest.max((op.time_is_given(), op.time()));
        let first = self.program.op(meeting.ops[0]);
        let is_alike = op.spec_index() == first.spec_index() || (op.kind(), op.root()) == (first.kind(), first.root());
        meeting.may_disagree |= !(is_alike && op.surely_agrees_with(first));
        self.links.set_partner(op.id(), first.id());
    }

    pub(super) fn finish_meetings(&mut self, meetings: Meetings) {
        self.meetings.reserve(meetings.all.len());
        for PartialMeeting { ops, absent, longest: (_, duration), may_disagree } in meetings.all {
            let first = self.program.op(ops[0]);
            let absent = absent.or(self.program.comm_members(first.comm()).get(ops.len()).copied());
            self.to_check.extend(may_disagree.then_some(first.id()));
            self.meetings.insert(first.id(), Meeting { ops, absent });
            self.durations.extend((duration != first.time()).then_some((first.id(), duration)));
        }
    }
}
