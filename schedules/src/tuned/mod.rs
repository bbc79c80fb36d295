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
//!
//! Those times only propose. The engine then chooses, under the job's own assumptions and timing,
//! between that order and PyTorch's placement.

#[cfg(test)]
mod tests;
mod transfers;

use debubble_sim::internal::Timing;
use debubble_sim::{Assumptions, Nanos, Queues};

use crate::costs::Costs;
use crate::lower::Lowering;
use crate::pipeline::{Communicators, Pipeline, PipelineError, PlacedPipeline, Step, replica_steps};
use transfers::{Timed, TransferList};

/// How long a transfer with time to spare may be put off, in quarters of its own time. Each is tried in turn.
const DEFERRALS: [u64; 6] = [0, 4, 2, 8, 1, 16];
/// The most times that the order is sorted again.
const MOST_SORTS: usize = 48;
/// The transfers that all sorts together may handle, which keeps a huge pipeline to a few sorts.
const SORTED_TRANSFERS: usize = 2_000_000;

impl Pipeline {
    /// Its transfers where simulation under `assumptions` and `timing` finds them cheapest, which is
    /// at worst where PyTorch puts them.
    #[doc(hidden)]
    pub fn tuned(
        &self,
        costs: &Costs,
        lowering: Lowering,
        assumptions: Assumptions,
        timing: &Timing,
    ) -> Result<PlacedPipeline, PipelineError> {
        let time = |placed: &PlacedPipeline| step_time(placed, costs, lowering, assumptions, timing);
        let by_pytorch = self.placed_by_pytorch();
        let mut best = (time(&by_pytorch)?, by_pytorch);
        // No placement mends an order that is itself unsound, and the checker will say what is wrong.
        let Some((list, order)) = TransferList::of(self, &costs.in_pytorch()) else { return Ok(best.1) };
        let timed = best_order(&list, order, lowering.communicators_for(self.rows().len()));
        let choices: &[Receives] = match assumptions.queues == Queues::Independent && !assumptions.cold {
            true => &[Receives::Early],
            false => &[Receives::WhenSent, Receives::Early],
        };
        for &receives in choices {
            let placed = self.with_steps(rows(self, &list, &timed, receives));
            let time = time(&placed)?;
            if time <= best.0 {
                best = (time, placed);
            }
        }
        Ok(best.1)
    }
}

/// When a worker posts a receive.
#[derive(Clone, Copy, PartialEq)]
enum Receives {
    /// Straight after the transfer before it.
    Early,
    /// After the work that begins before the message is ready. Where streams share a queue, an
    /// earlier receive would hold that work up.
    WhenSent,
}

fn step_time(
    placed: &PlacedPipeline,
    costs: &Costs,
    lowering: Lowering,
    assumptions: Assumptions,
    timing: &Timing,
) -> Result<Nanos, PipelineError> {
    let program = placed.to_program(costs, lowering)?;
    Ok(timing.summary_if_safe(&program, assumptions).map_or(Nanos(u64::MAX), |summary| summary.step_time))
}

fn best_order(list: &TransferList, order: Vec<u32>, communicators: Communicators) -> Timed {
    let ideal = list.time(order, None);
    let sort = |timed: &Timed, deferral: u64| list.time(list.sorted(timed, deferral), Some(communicators));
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
    best
}

/// The pipeline's rows, with the steps that serve replicas where PyTorch puts them, and the transfers in order.
fn rows(pipeline: &Pipeline, list: &TransferList, timed: &Timed, receives: Receives) -> Vec<Vec<Step>> {
    let mut rest: Vec<_> = pipeline.rows().iter().map(|row| replica_steps(row).into_iter()).collect();
    let mut rows: Vec<Vec<Step>> = rest.iter().map(|row| Vec::with_capacity(3 * row.len())).collect();
    let mut computed = vec![0; rows.len()];
    let mut compute_up_to = |rows: &mut [Vec<Step>], worker: usize, count: usize| {
        while computed[worker] < count
            && let Some(step) = rest[worker].next()
        {
            computed[worker] += usize::from(step.work().is_some());
            rows[worker].push(step);
        }
    };
    let begun = if receives == Receives::WhenSent { list.begun_when_ready(timed) } else { Vec::new() };
    for (position, transfer) in timed.order.iter().map(|&index| list.transfer(index)).enumerate() {
        let (sender, receiver) = (transfer.producer.worker, transfer.consumer.worker);
        compute_up_to(&mut rows, sender, transfer.producer.index + 1);
        rows[sender].push(Step::Send(transfer.message));
        compute_up_to(&mut rows, receiver, begun.get(position).copied().unwrap_or(0));
        rows[receiver].push(Step::Recv(transfer.message));
    }
    rows.iter_mut().zip(rest).for_each(|(row, rest)| row.extend(rest));
    rows
}
