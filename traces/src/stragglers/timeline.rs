//! One replayed step as a program with its times, for drawing.

use debubble_sim::{Action, ActionKind, Op, Program, ProgramBuilder, ProgramError, Span};

use super::job::{Job, Kind};
use super::replay::{Change, Part, Replay};
use super::statistics::group;
use crate::profiler::nanos;

/// A worker for each traced rank, and an op for each pass.
#[derive(Debug)]
#[non_exhaustive]
pub struct ReplayedStep {
    /// Its ops.
    pub program: Program,
    /// When each ran.
    pub spans: Vec<Span>,
}

pub(super) fn of(job: &Job, replay: &Replay, change: &Change, step: usize) -> Result<ReplayedStep, ProgramError> {
    let in_step = replay.nodes.iter().zip(replay.times(change)).filter(|(node, _)| node.step == step);
    let segments = group(in_step.filter_map(|(node, times)| match node.part {
        Part::Compute { pass, busy, .. } if busy > 0.0 && job.passes[pass].kind != Kind::Other => {
            Some((job.passes[pass].rank, (pass, times)))
        }
        _ => None,
    }));
    let (mut builder, mut spans) = (ProgramBuilder::new(job.ranks().len())?, Vec::new());
    for rank in job.ranks() {
        let mut worker = builder.next_worker();
        for segments in segments.get(&rank).into_iter().flat_map(|own| own.chunk_by(|a, b| a.0 == b.0)) {
            let (pass, start, end) =
                (&job.passes[segments[0].0], nanos(segments[0].1.0), nanos(segments[segments.len() - 1].1.1));
            let actions = pass
                .work
                .map_or_else(|| vec![Action::new(ActionKind::Update, pass.stage, 0)], |work| work.actions().collect());
            worker.push(actions.into_iter().fold(Op::compute(end - start), Op::action))?;
            spans.push(Span { ready: start, start, end });
        }
    }
    Ok(ReplayedStep { program: builder.finish()?, spans })
}
