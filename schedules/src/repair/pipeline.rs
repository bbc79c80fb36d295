//! How one placement of a pipeline's transfers differs from another.

use std::collections::HashMap;

use debubble_sim::WorkerId;

use super::Change;
use crate::pipeline::{PlacedPipeline, Step};

impl PlacedPipeline {
    /// What was added, moved and removed since `earlier`, which has the same compute order.
    #[doc(hidden)]
    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let rows = earlier.rows().iter().zip(self.rows()).zip(0..);
        let changes = rows.flat_map(|((old, new), worker)| {
            compare(old, new).into_iter().map(move |description| Change { worker: WorkerId(worker), description })
        });
        changes.collect()
    }
}

/// Each step with the number of compute steps before it.
fn gaps(row: &[Step]) -> impl Iterator<Item = (Step, usize)> {
    row.iter().scan(0, |computed, step| {
        let gap = *computed;
        *computed += usize::from(step.work().is_some());
        Some((*step, gap))
    })
}

fn compare(old: &[Step], new: &[Step]) -> Vec<String> {
    let mut unclaimed: HashMap<Step, Vec<(usize, usize)>> = HashMap::new();
    for (place, (step, gap)) in gaps(old).enumerate() {
        unclaimed.entry(step).or_default().push((place, gap));
    }
    unclaimed.values_mut().for_each(|places| places.reverse());

    let mut changes = Vec::new();
    let mut last_kept = None;
    for (place, (step, gap)) in gaps(new).enumerate() {
        let position = match place.checked_sub(1) {
            Some(before) => format!("after {}", new[before]),
            None => "at the start".into(),
        };
        match unclaimed.get_mut(&step).and_then(Vec::pop) {
            Some((was, old_gap)) if old_gap == gap && Some(was) > last_kept => last_kept = Some(was),
            Some(_) => changes.push(format!("{step} now stands {position}")),
            None => changes.push(format!("{step} is added {position}")),
        }
    }
    let removed = old.iter().filter(|step| unclaimed.get_mut(step).and_then(Vec::pop).is_some());
    changes.extend(removed.map(|step| format!("{step} is removed")));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_only_what_changed() {
        let row = |text: &str| text.split(',').map(|cell| cell.parse().unwrap()).collect::<Vec<Step>>();
        let old = row("0RECV_B0,0F0,0SEND_F0,0SEND_F0,0F1,0B0");
        let new = row("0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0");
        let changes = ["0SEND_F1 is added after 0F1", "0RECV_B0 now stands after 0SEND_F1", "0SEND_F0 is removed"];
        assert_eq!(compare(&old, &new), changes);
    }
}
