//! Why some ops never end.

use std::collections::HashMap;

use crate::{Cause, Moment, Timeline};

/// A moment that never comes, and one thing that it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// What waits.
    pub moment: Moment,
    /// What it waits for.
    pub cause: Cause,
}

/// Ops that can never end.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Deadlock {
    /// A cycle, in which each link waits for the next; or one op whose partner is missing.
    pub links: Vec<Link>,
}

/// Follows unmet causes from the first op that never ends, until they repeat or run out.
pub(super) fn find(timeline: &Timeline<'_>) -> Option<Deadlock> {
    if timeline.is_complete() {
        return None;
    }
    let mut ends = timeline.program().ops().map(|op| Moment::end(op.id()));
    let mut moment = ends.find(|end| timeline.time(*end).is_none())?;
    let mut links = Vec::new();
    let mut positions = HashMap::new();
    loop {
        if let Some(position) = positions.insert(moment, links.len()) {
            return Some(Deadlock { links: links.split_off(position) });
        }
        let mut unmet = None;
        timeline.graph().causes(moment, |cause| {
            if !matches!(cause, Cause::After(earlier, _) if timeline.time(earlier).is_some()) {
                unmet.get_or_insert(cause);
            }
        });
        let link = Link { moment, cause: unmet? };
        let Cause::After(next, _) = link.cause else { return Some(Deadlock { links: vec![link] }) };
        links.push(link);
        moment = next;
    }
}
