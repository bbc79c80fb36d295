//! The timelines of the best schedules, under a table of all.

use debubble_sim::{Timeline, check};

use super::{RankedSchedule, Ranking};
use crate::views::{Alternative, Panel, Picture};

impl Ranking {
    /// `timelines` are those of the first schedules, in their order.
    #[doc(hidden)]
    pub fn picture<'a>(&self, timelines: &'a [Timeline<'a>]) -> Picture<'a> {
        let panel = |(schedule, timeline): (&RankedSchedule, &'a Timeline<'a>)| {
            let mut panel = Panel::new(self.label(&schedule.candidate), timeline);
            if !schedule.fits {
                panel.findings = check(timeline, self.memory_limit).findings;
            }
            panel
        };
        let mut picture = Picture::new(self.title(), self.schedules.iter().zip(timelines).map(panel).collect());
        picture.memory_limit = self.memory_limit;
        picture.overview.memory_limit = self.memory_limit;
        picture.overview.alternatives = self.schedules.iter().map(|schedule| self.alternative(schedule)).collect();
        picture.overview.notes = self.picture_notes(timelines.len());
        picture
    }

    fn alternative(&self, schedule: &RankedSchedule) -> Alternative {
        Alternative {
            name: self.label(&schedule.candidate),
            step_time: schedule.step_time,
            microbatches: (!self.has_one_batch_size()).then_some(schedule.candidate.microbatches),
            peak_memory: schedule.peak_memory,
            fits: schedule.fits,
            ..Alternative::default()
        }
    }

    fn picture_notes(&self, drawn: usize) -> Vec<String> {
        let (count, left_out) = (self.schedules.len(), self.left_out.len());
        let notes = [
            Some(if drawn < count {
                format!(
                    "The timelines are those of the best {drawn} of {count} schedules, on one time scale. --top draws more."
                )
            } else {
                "All timelines have one time scale.".into()
            }),
            (!self.has_one_batch_size()).then(|| {
                "The steps differ in their number of microbatches, so they are ranked by time per microbatch.".into()
            }),
            (left_out > 0).then(|| format!("{left_out} more could not be simulated; the text of `compare` says why.")),
        ];
        notes.into_iter().flatten().collect()
    }
}
