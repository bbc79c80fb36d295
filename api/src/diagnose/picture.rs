//! Ranks against steps by slowness, above the worst step as recorded and as cured.

use debubble_reports::internal::Heatmap;
use debubble_reports::{Panel, Picture};
use debubble_sim::{Assumptions, Graph, Timeline, WorkerId};
use debubble_traces::{Diagnosis, Stragglers};

use super::report::{title, with_share};
use crate::draw::Drawing;
use crate::error::{Error, Result};
use crate::files::Files;

/// Unless the user chooses workers, about so many have their timelines drawn.
const DRAWN_WORKERS: usize = 16;

pub(super) fn draw(stragglers: &Stragglers, drawing: &Drawing, files: &Files) -> Result<()> {
    let diagnosis = &stragglers.diagnosis;
    let (number, steps) = stragglers.worst_step().map_err(Error::input)?;
    let graphs = steps.each_ref().map(|step| Graph::new(&step.program, Assumptions::default()));
    let timelines =
        [0, 1].map(|which| Timeline::from_spans(&graphs[which], steps[which].spans.iter().copied().map(Some)));
    let mut panels = vec![Panel::new(format!("Step {number} as recorded"), &timelines[0])];
    panels.extend(
        (!diagnosis.causes.is_empty()).then(|| Panel::new("The same step with every cause removed", &timelines[1])),
    );

    panels.iter_mut().for_each(|panel| panel.has_only_compute = true);
    let mut picture = Picture::new(title(diagnosis), panels);
    if diagnosis.ranks.len() > DRAWN_WORKERS {
        let workers = stragglers.workers_to_draw(DRAWN_WORKERS);
        picture.workers = Some(workers.into_iter().map(|worker| worker..=worker).collect());
    }
    let causes = diagnosis
        .causes
        .iter()
        .map(|cause| format!("{} costs {}: {}.", cause.kind.name(), with_share(cause.cost, diagnosis), cause.message));
    picture.overview.notes = causes.chain(ranks_of_workers(diagnosis)).collect();
    picture.overview.heatmap = Some(Heatmap {
        ranks: diagnosis.ranks.iter().map(|rank| rank.rank).collect(),
        steps: diagnosis.steps.clone(),
        slowness: diagnosis.ranks.iter().map(|rank| rank.slowness.clone()).collect(),
    });
    drawing.draw(picture, files)
}

/// The timelines have a worker for each trace, so their numbers differ from the ranks' if some have none.
fn ranks_of_workers(diagnosis: &Diagnosis) -> Option<String> {
    let (place, rank) = (0..).zip(&diagnosis.ranks).find(|(place, rank)| rank.rank != WorkerId(*place))?;
    Some(format!("The timelines count only the traced ranks: worker {place} is rank {}.", rank.rank))
}
