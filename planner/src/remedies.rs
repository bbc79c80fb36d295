//! What would make a job fit when no layout does.

use debubble_model::job::{JobOptions, Recompute, Switch};

use crate::choices::{SEARCHED, size};
use crate::planner::Planner;
use crate::search::{PlanMonitor, Stopped};

/// The most GPUs that are tried, and the most counts between one that is too few and twice as many.
const MOST_GPUS: u32 = 1 << 17;
const COUNTS_BETWEEN: u32 = 16;

/// Changes of which each alone makes some layout fit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remedies {
    /// The fewest GPUs that were found to be enough: whole nodes, or part of one.
    pub gpus: Option<u32>,
    /// Options that were given, and could be left open.
    pub options: Vec<&'static str>,
}

impl Planner<'_> {
    /// For a job of which nothing fits.
    pub fn remedies(&self, gpus_per_node: u32, monitor: &dyn PlanMonitor) -> Result<Remedies, Stopped> {
        let mut options = Vec::new();
        for (name, leave_open) in SEARCHED {
            let mut freed = self.given.clone();
            leave_open(&mut freed);
            if freed != self.given && self.fits(freed, monitor)? {
                options.push(*name);
            }
        }
        Ok(Remedies { gpus: self.fewest_gpus(gpus_per_node, monitor)?, options })
    }

    /// It doubles the GPUs until they are enough, and then tries the counts that it stepped over.
    fn fewest_gpus(&self, gpus_per_node: u32, monitor: &dyn PlanMonitor) -> Result<Option<u32>, Stopped> {
        let fits = |gpus| {
            let mut options = self.given.clone();
            options.gpus = Some(gpus);
            self.fits(options, monitor)
        };
        let mut too_few = size(self.given.gpus);
        while too_few < MOST_GPUS {
            let enough = (too_few + 1).next_power_of_two();
            if fits(enough)? {
                let unit = if enough > gpus_per_node { gpus_per_node } else { 1 };
                let step = ((enough - too_few) / COUNTS_BETWEEN).max(1).next_multiple_of(unit);
                for gpus in ((too_few + 1).next_multiple_of(step)..enough).step_by(step as usize) {
                    if fits(gpus)? {
                        return Ok(Some(gpus));
                    }
                }
                return Ok(Some(enough));
            }
            too_few = enough;
        }
        Ok(None)
    }

    /// Of the open options, it tries only the values that take the least memory.
    fn fits(&self, mut given: JobOptions, monitor: &dyn PlanMonitor) -> Result<bool, Stopped> {
        given.microbatch_size.get_or_insert(1);
        given.tp_overlap.get_or_insert(Switch::Off);
        if *given.ep_overlap.get_or_insert(Switch::Off) == Switch::Off {
            given.recompute.get_or_insert(Recompute::Full);
        }
        Planner { given, ..self.clone() }.has_any(monitor)
    }
}
