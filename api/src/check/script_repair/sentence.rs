//! What a script's author must bring about, where no edit was found that does it.

use debubble_sim::{Deadlock, Finding, OpId, Program};
use debubble_traces::{Capture, RankEnding};

use super::stuck_and_needed;

/// The most ranks of a cycle that are named.
const SHOWN: usize = 3;

pub(crate) fn what_must_change(program: &Program, capture: &Capture, finding: &Finding) -> String {
    // A setup stands for the call that makes it.
    let call = |op: OpId| {
        let name = program.op(op).to_string();
        format!("`{}`", name.split_once(" setup for ").map_or(name.as_str(), |(_, call)| call))
    };
    let worker = |op: OpId| program.op(op).worker();
    if let Some((one, other)) = finding.mismatched_ops() {
        let both = format!("{} on worker {} and {} on worker {}", call(one), worker(one), call(other), worker(other));
        let rule = match finding {
            Finding::SizeMismatch(..) => "have the same size: pad the tensors, or exchange their sizes first",
            Finding::WrongMessage(..) => "have the same element type",
            _ => "be the same collective, with the same root",
        };
        return format!(
            "If {both} are meant to meet, they must {rule}. If not, both workers must make the same calls before them, \
             and so take the same branches and the same number of steps."
        );
    }
    match finding {
        Finding::Deadlock(Deadlock::NoPartner { op, worker: absent })
            if capture.ranks[absent.index()].ending == RankEnding::Hung =>
        {
            let place = capture.ranks[absent.index()].source.first().map_or("its last call", String::as_str);
            format!("Worker {absent} must make a call that meets {} before it waits at {place}.", call(*op))
        }
        Finding::Deadlock(Deadlock::NoPartner { op, worker: absent }) => format!(
            "Worker {absent} must make a call that meets {}, or worker {} must leave that out. Look for a branch or a \
             number of steps that differs between them.",
            call(*op),
            worker(*op)
        ),
        Finding::Deadlock(Deadlock::Cycle(cycle)) if stuck_and_needed(cycle).next().is_some() => {
            let orders = stuck_and_needed(cycle).take(SHOWN).map(|(stuck, needed)| {
                format!("worker {} must make {} before {}", worker(stuck), call(needed), call(stuck))
            });
            format!(
                "To end it, {}. A call is not moved for you past a use of its tensors, an event or a sync, nor if \
                 PyTorch makes it.",
                orders.collect::<Vec<_>>().join(", or ")
            )
        }
        _ => "Every call needs its partner, and all workers must make them in an order that fits.".into(),
    }
}
