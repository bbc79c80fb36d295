//! Splitting a model's layers over the stages.
//!
//! The embedding and the head make the first and the last stage more expensive, and early stages hold more
//! microbatches than late ones. From the even split, one layer at a time moves to another stage for as
//! long as that helps: first by the workers' loads, then by the lower bound, which knows of memory and
//! of the pipeline's ends, and then by greedy orders. Under Megatron's placements its own orders are
//! timed instead. Each descent's split goes on to the search.

use debubble_sim::Bytes;
use debubble_sim::internal::Timing;

use super::bound::bound;
use super::greedy::{self, Rule};
use super::model::{F, Model, Time};
use super::{Search, SearchJob, SearchMonitor, StageOrder, convert};
use crate::costs::{Costs, Layout};

/// The work that one descent may do, in ops timed.
const WORK: u64 = 1_500_000;
/// The work of finding one stage's costs.
const COSTS_WORK: u64 = 20;

/// How good a split is. The lower, the better, in the order of the first three fields.
struct SplitScore {
    /// The memory that the workers lack, the most first.
    shortfalls: Vec<i64>,
    /// The times that it is ranked by, the longest first.
    times: Vec<Time>,
    /// The stages' own times, the longest first.
    stage_times: Vec<Time>,
    /// Each worker's lack of memory and its time. The worst off is the first to give up a layer.
    by_worker: Vec<(i64, Time)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Measure {
    Load,
    Bound,
    Greedy,
    BuiltIns,
    Memory,
}

struct Descent<'a> {
    search: SearchJob<'a>,
    stage_order: StageOrder,
    costs_of: &'a (dyn Fn(&Layout) -> Option<Costs> + Sync),
    monitor: &'a dyn SearchMonitor,
}

impl Search {
    /// The splits that are worth a search, `even` first. `costs_of` gives a split's costs.
    ///
    /// Only the first and the last stage may be left without a layer, and only if they still have work.
    #[doc(hidden)]
    pub fn balance(
        &self,
        even: &Layout,
        costs_of: &(dyn Fn(&Layout) -> Option<Costs> + Sync),
        timing: &Timing,
        monitor: &dyn SearchMonitor,
    ) -> Vec<Layout> {
        let mut layouts = vec![even.clone()];
        if costs_of(even).is_none_or(|costs| self.check_costs(&costs).is_err()) {
            return layouts;
        }
        let measures: &[Measure] = if self.lowering.transfers.is_megatrons() {
            &[Measure::Load, Measure::BuiltIns]
        } else {
            &[Measure::Load, Measure::Bound, Measure::Greedy]
        };
        for stage_order in self.stage_orders(even.layers().len()) {
            let descent = Descent { search: SearchJob { search: *self, timing }, stage_order, costs_of, monitor };
            let mut layers = even.layers().to_vec();
            for &measure in measures {
                descent.run(&mut layers, measure);
                if layouts.iter().all(|layout| layout.layers() != layers) {
                    layouts.push(Layout::new(layers.clone()));
                }
            }
        }
        layouts
    }

    /// The splits that need the least memory, and `even`. They depend on neither the
    /// memory limit nor the time allowed, so a limit that they fit in one search they fit in the next.
    #[doc(hidden)]
    pub fn smallest_layouts(
        &self,
        even: &Layout,
        costs_of: &(dyn Fn(&Layout) -> Option<Costs> + Sync),
        timing: &Timing,
    ) -> Vec<Layout> {
        let microbatches = self.microbatches.min(2 * self.workers);
        let search = SearchJob { search: Search { memory_limit: None, microbatches, ..*self }, timing };
        let smallest = |stage_order| {
            let mut layers = even.layers().to_vec();
            Descent { search, stage_order, costs_of, monitor: &() }.run(&mut layers, Measure::Memory);
            Layout::new(layers)
        };
        self.stage_orders(even.layers().len()).map(smallest).chain([even.clone()]).collect()
    }
}

impl Descent<'_> {
    fn run(&self, layers: &mut Vec<u32>, measure: Measure) {
        let Some(mut best) = self.split_score(layers, measure) else { return };
        let ops = 3 * u64::from(self.search.microbatches);
        let each = COSTS_WORK
            + match measure {
                Measure::Load => 0,
                Measure::Bound => 2 * ops,
                Measure::Greedy => 3 * ops,
                Measure::BuiltIns | Measure::Memory => Search::ENGINE_WORK * ops,
            };
        let mut tries = WORK / (each * layers.len() as u64);
        loop {
            let worker = |stage: &usize| self.stage_order.worker(self.search.workers as usize, *stage);
            let mut stages: Vec<usize> = (0..layers.len()).collect();
            stages.sort_by_key(|stage| (best.by_worker[worker(stage)], layers[*stage]));
            let givers = stages.iter().rev().filter(|&&from| layers[from] > 0);
            let moves =
                givers.flat_map(|&from| stages.iter().filter(move |&&to| to != from).map(move |&to| (from, to)));
            let mut affordable = moves.take_while(|_| {
                tries = tries.saturating_sub(1);
                tries > 0 && !self.monitor.should_stop()
            });
            let better = affordable.find_map(|(from, to)| {
                let mut moved = layers.clone();
                moved[from] -= 1;
                moved[to] += 1;
                self.split_score(&moved, measure)
                    .filter(|split_score| split_score.is_better_than(&best))
                    .map(|split_score| (moved, split_score))
            });
            let Some(better) = better else { return };
            (*layers, best) = better;
        }
    }

    fn split_score(&self, layers: &[u32], measure: Measure) -> Option<SplitScore> {
        let costs =
            (self.costs_of)(&Layout::new(layers.to_vec())).filter(|costs| self.search.check_costs(costs).is_ok())?;
        let is_idle = |stage: usize| stage > 0 && stage + 1 < layers.len() || costs.stages[stage].forward.0 == 0;
        if (0..layers.len()).any(|stage| layers[stage] == 0 && is_idle(stage)) {
            return None;
        }
        if measure == Measure::Memory {
            return self.memory_score(&costs);
        }
        let microbatches = if measure == Measure::Bound { self.search.microbatches } else { 1 };
        let model = SearchJob { search: Search { microbatches, ..*self.search }, ..self.search }
            .relaxed(&costs, self.stage_order);
        let shortfalls: Vec<i64> = (0..model.workers()).map(|worker| shortfall(&model, worker)).collect();
        let own_times =
            if measure == Measure::Bound && model.is_feasible() { bound(&model).by_worker } else { model.loads() };
        let mut split_score = SplitScore {
            shortfalls: largest_first(shortfalls.iter().copied()),
            times: largest_first(own_times.iter().copied()),
            stage_times: largest_first(model.stages.iter().map(|stage| stage.times[F] + stage.whole)),
            by_worker: shortfalls.into_iter().zip(own_times).collect(),
        };
        if measure == Measure::Greedy {
            let model =
                Some(Model::new(self.search.model_inputs(&costs, self.stage_order), 0)).filter(Model::is_feasible)?;
            split_score
                .times
                .insert(0, Rule::usual(&model).into_iter().filter_map(|rule| greedy::order(&model, rule).1).min()?);
        }
        if measure == Measure::BuiltIns {
            let built_ins = self.search.built_ins(layers.len(), self.stage_order);
            let scores = built_ins.into_iter().filter_map(|(_, pipeline)| self.search.score(&pipeline, &costs).ok()?);
            let over = |peak: Bytes| self.search.memory_limit.map_or(0, |limit| (peak - limit).0 as i64);
            let (shortfall, time) = scores.map(|score| (over(score.peak), score.time.0 as Time)).min()?;
            split_score.shortfalls.insert(0, shortfall);
            split_score.times.insert(0, time);
        }
        Some(split_score)
    }

    /// By the peaks of the order that takes the least memory.
    fn memory_score(&self, costs: &Costs) -> Option<SplitScore> {
        let (search, stages) = (&self.search, costs.stages.len());
        let pipeline = match search.lowering.transfers.is_megatrons() {
            true => search.built_ins(stages, self.stage_order).pop()?.1,
            false => convert::serial(search, stages, self.stage_order),
        };
        let all = search.summary(&pipeline, costs).ok()??.workers;
        let peaks = all.iter().map(|worker| worker.peak_memory.total().0 as i64);
        let by_worker: Vec<i64> = peaks.step_by(all.len() / search.workers as usize).collect();
        Some(SplitScore {
            shortfalls: largest_first(by_worker.iter().copied()),
            times: Vec::new(),
            stage_times: Vec::new(),
            by_worker: by_worker.into_iter().map(|peak| (peak, 0)).collect(),
        })
    }
}

impl SplitScore {
    fn is_better_than(&self, other: &Self) -> bool {
        (&self.shortfalls, &self.times, &self.stage_times) < (&other.shortfalls, &other.times, &other.stage_times)
    }
}

/// What a worker lacks for one microbatch and one receive buffer.
fn shortfall(model: &Model, worker: usize) -> i64 {
    (model.least_memory(worker) + model.message - model.capacity[worker]).max(0)
}

fn largest_first(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut values: Vec<i64> = values.collect();
    values.sort_unstable_by(|a, b| b.cmp(a));
    values
}
