//! The `tuned` placement: the same compute order, with sends and receives where they cost least.
//!
//! All transfers are put in one global order, in which each comes after those that it depends on.
//! Every worker posts its own in that order, each as early as it can: a send after the action that
//! makes it, and a receive straight after the transfer before it. Any such order is safe on any
//! communicators, so the only question is which is fastest.
//!
//! The first order is by when each result would be ready with ideal transfers. With free transfers that
//! is as fast as the ideal. Otherwise transfers get in each other's way, and the order is sorted again
//! by the times that it really gives, letting those with time to spare make way for urgent ones.

#[cfg(test)]
mod tests;
mod traffic;

use debubble_sim::{Assumptions, Graph, Nanos};

use crate::pipeline::replica_steps;
use crate::{Communicators, Costs, Lowering, Pipeline, PipelineError, PlacedPipeline, Step};
use traffic::{Timed, Traffic};

/// How long a transfer with time to spare may be put off, in quarters of its own time. Each is tried in turn.
const DEFERRALS: [u64; 6] = [0, 4, 2, 8, 1, 16];
/// The most times that the order is sorted again.
const MOST_SORTS: usize = 48;
/// The transfers that all sorts together may handle, which keeps a huge pipeline to a few sorts.
const SORTED_TRANSFERS: usize = 2_000_000;

impl Pipeline {
    /// Its transfers where simulation finds them cheapest, which is at worst where PyTorch puts them.
    /// `costs` must have an entry for each stage.
    pub(crate) fn tuned(&self, costs: &Costs, lowering: Lowering) -> Result<PlacedPipeline, PipelineError> {
        let to_beat = step_time(&self.placed_by_pytorch(), costs, lowering)?;
        // No placement mends an order that is itself unsound, and the checker will say what is wrong.
        Ok(match self.in_best_order(costs, lowering) {
            Some(tuned) if step_time(&tuned, costs, lowering)? <= to_beat => tuned,
            _ => self.placed_by_pytorch(),
        })
    }

    fn in_best_order(&self, costs: &Costs, lowering: Lowering) -> Option<PlacedPipeline> {
        let (traffic, order) = Traffic::of(self, costs)?;
        let order = best_order(&traffic, order, lowering.communicators_for(self.rows().len()));
        Some(self.with_steps(rows(self, &traffic, &order)))
    }
}

fn step_time(placed: &PlacedPipeline, costs: &Costs, lowering: Lowering) -> Result<Nanos, PipelineError> {
    let program = placed.to_program(costs, lowering)?;
    let graph = Graph::new(&program, Assumptions::default());
    let timeline = graph.simulate();
    Ok(if timeline.is_complete() { timeline.step_time() } else { Nanos(u64::MAX) })
}

fn best_order(traffic: &Traffic, order: Vec<u32>, communicators: Communicators) -> Vec<u32> {
    let ideal = traffic.play(order, None);
    let sort = |timed: &Timed, deferral: u64| traffic.play(traffic.sorted(timed, deferral), Some(communicators));
    let mut best = sort(&ideal, 0);
    let mut latest: Option<Timed> = None;
    let sorts = (SORTED_TRANSFERS / best.order.len().max(1)).clamp(2, MOST_SORTS);
    for (count, &deferral) in DEFERRALS.iter().cycle().take(sorts).enumerate() {
        if best.length == ideal.length {
            break;
        }
        // Sorting from the latest order, even a slower one, leads further than sorting from the best.
        let from = if count % DEFERRALS.len() == 0 { &best } else { latest.as_ref().unwrap_or(&best) };
        let next = sort(from, deferral);
        if next.length < best.length {
            (best, latest) = (next, None);
        } else {
            latest = Some(next);
        }
    }
    best.order
}

/// The pipeline's rows, with the steps that serve replicas where PyTorch puts them, and the transfers in `order`.
fn rows(pipeline: &Pipeline, traffic: &Traffic, order: &[u32]) -> Vec<Vec<Step>> {
    let mut rest: Vec<_> = pipeline.rows().iter().map(|row| replica_steps(row).into_iter()).collect();
    let mut rows: Vec<Vec<Step>> = rest.iter().map(|row| Vec::with_capacity(3 * row.len())).collect();
    let mut computed = vec![0; rows.len()];
    for transfer in order.iter().map(|&index| traffic.transfer(index)) {
        let sender = transfer.producer.worker;
        while computed[sender] <= transfer.producer.index
            && let Some(step) = rest[sender].next()
        {
            computed[sender] += usize::from(step.work().is_some());
            rows[sender].push(step);
        }
        rows[sender].push(Step::Send(transfer.message));
        rows[transfer.consumer.worker].push(Step::Recv(transfer.message));
    }
    rows.iter_mut().zip(rest).for_each(|(row, rest)| row.extend(rest));
    rows
}
