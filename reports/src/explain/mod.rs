//! Findings in the user's words.

use debubble_sim::{Finding, Graph};

/// A finding as a sentence.
pub fn explain(finding: &Finding, graph: &Graph<'_>) -> String {
    let op = |id| graph.program().op(id);
    match finding {
        Finding::Deadlock(deadlock) => {
            deadlock.links.iter().map(|link| op(link.moment.op).to_string()).collect::<Vec<_>>().join(" waits for ")
        }
        Finding::CollectiveMismatch(one, other)
        | Finding::SizeMismatch(one, other)
        | Finding::WrongMessage(one, other) => {
            format!("{} meets {}", op(*one), op(*other))
        }
        Finding::Incomplete { message, .. } => message.clone(),
        other => other.kind().into(),
    }
}
