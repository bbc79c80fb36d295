//! The search's own model, its bound and its solver, held against the engine and against brute force.

use std::sync::LazyLock;

use debubble_sim::internal::Timing;
use debubble_sim::{Action, ActionKind, Bytes, Nanos};
use fastrand::Rng;

use super::greedy::{self, Rule};
use super::model::{Model, Time};
use super::solver::{self, Answer};
use super::sweep::{MoveLimits, Sweeper};
use super::{Objective, Search, SearchError, SearchJob, StageOrder, bound, convert};
use crate::costs::{Costs, Layout, StageCosts};
use crate::pipeline::{Pipeline, Transfers, Work};

static AS_STATED: LazyLock<Timing> = LazyLock::new(Timing::default);

fn job(search: &Search) -> SearchJob<'static> {
    SearchJob { search: *search, timing: &AS_STATED }
}

/// A search with random costs and a limit under which at least one microbatch fits.
fn random_case(rng: &mut Rng, workers: u32, chunks: u32, microbatches: u32) -> (Search, Costs) {
    let mut stage = |_| {
        let [forward, input, weight, update] = [1..9, 0..9, 0..9, 0..3].map(|range| Nanos(rng.u64(range)));
        let mut stage = StageCosts::new(forward, input, weight);
        stage.update = update;
        stage.activation = Bytes(rng.u64(2..6));
        stage.kept_for_weight = Bytes(rng.u64(0..=stage.activation.0));
        stage
    };
    let mut costs = Costs::new((0..workers * chunks).map(&mut stage).collect());
    costs.transfer = Nanos([0, 1, 3, 12][rng.usize(..4)]);
    let mut search = Search::new(workers, microbatches);
    search.memory_limit = Some(Bytes(u64::from(chunks) * rng.u64(5..=4 * u64::from(microbatches))));
    search.objective = if rng.u8(..3) == 0 { Objective::Span } else { Objective::Step };
    search.work = Some(0);
    (search, costs)
}

fn stage_orders(search: &Search, costs: &Costs) -> &'static [StageOrder] {
    StageOrder::all(search.workers as usize, costs.stages.len())
}

/// The engine's time, if the pipeline is safe and fits.
fn engine_time(search: &Search, costs: &Costs, pipeline: &Pipeline) -> Option<Time> {
    job(search)
        .score(pipeline, costs)
        .unwrap()
        .filter(|score| job(search).admits(score))
        .map(|score| score.time.0 as Time)
}

/// Every order of a worker's actions that keeps each microbatch's own in sequence and fits the limit.
/// Microbatches may overtake each other.
fn every_row(
    search: &Search,
    costs: &Costs,
    left: &[Action],
    row: &mut Vec<Work>,
    held: Bytes,
    rows: &mut Vec<Vec<Work>>,
) {
    if left.is_empty() {
        rows.push(row.clone());
    }
    for (index, &action) in left.iter().enumerate() {
        let comes_first = |other: &Action| match (other.kind, action.kind) {
            _ if other.microbatch != action.microbatch => false,
            (ActionKind::Forward, ActionKind::Forward) => other.stage < action.stage,
            (ActionKind::Forward, _) => true,
            (ActionKind::BackwardWeight, _) | (_, ActionKind::Forward) => false,
            (_, kind) => {
                other.stage > action.stage || other.stage == action.stage && kind == ActionKind::BackwardWeight
            }
        };
        // Which microbatch enters first is only a matter of names.
        let jumps_in = |other: &Action| {
            (other.kind, other.stage) == (ActionKind::Forward, 0)
                && *other < action
                && action.stage == 0
                && action.kind == other.kind
        };
        let peak = held + costs.allocates(action);
        if left.iter().any(|other| comes_first(other) || jumps_in(other)) || Some(peak) > search.memory_limit {
            continue;
        }
        row.push(action.into());
        every_row(search, costs, &[&left[..index], &left[index + 1..]].concat(), row, peak - costs.frees(action), rows);
        row.pop();
    }
}

/// The best time of all pipelines whose backwards are `kinds`, by the engine. `None` if they are too many.
fn brute_force(search: &Search, costs: &Costs, stage_order: StageOrder, kinds: &[ActionKind]) -> Option<Time> {
    let rows_of = |worker: usize| {
        let stages =
            (0..costs.stages.len()).filter(|&stage| stage_order.worker(search.workers as usize, stage) == worker);
        let queues =
            stages.flat_map(|stage| [ActionKind::Forward].iter().chain(kinds).map(move |&kind| (kind, stage as u32)));
        let actions: Vec<Action> = queues
            .flat_map(|(kind, stage)| (0..search.microbatches).map(move |each| Action::new(kind, stage, each)))
            .collect();
        let mut rows = Vec::new();
        every_row(search, costs, &actions, &mut Vec::new(), Bytes(0), &mut rows);
        rows
    };
    let choices: Vec<Vec<Vec<Work>>> = (0..search.workers as usize).map(rows_of).collect();
    let count = Some(choices.iter().map(Vec::len).product::<usize>()).filter(|count| *count <= 5000)?;
    let time = |mut number: usize| {
        let rows = choices.iter().map(|rows| {
            let row = rows[number % rows.len()].clone();
            number /= rows.len();
            row
        });
        engine_time(search, costs, &Pipeline::new(rows.collect()).unwrap())
    };
    (0..count).filter_map(time).min()
}

const SPLIT: &[ActionKind] = &[ActionKind::BackwardInput, ActionKind::BackwardWeight];
const TINY: [(u32, u32, u32); 4] = [(2, 1, 2), (3, 1, 2), (2, 1, 3), (2, 2, 2)];

#[test]
fn brute_force_beats_neither_the_bound_nor_the_search() {
    let mut rng = Rng::with_seed(1);
    let (mut cases, mut tight) = (0, 0);
    for &(workers, chunks, microbatches) in TINY.iter().cycle().take(160) {
        let (mut search, costs) = random_case(&mut rng, workers, chunks, microbatches);
        let times = stage_orders(&search, &costs)
            .iter()
            .map(|&order| Some((order, brute_force(&search, &costs, order, SPLIT)?)));
        let Some(times) = times.collect::<Option<Vec<_>>>() else { continue };
        for &(stage_order, best) in &times {
            let bound = bound::bound(&job(&search).relaxed(&costs, stage_order)).length;
            assert!(bound <= best, "{bound} > {best}: {search:?} {costs:?}");
            (cases, tight) = (cases + 1, tight + usize::from(bound == best));
        }
        search.work = Some(1_200_000);
        let found = search.run(std::slice::from_ref(&costs), &()).unwrap();
        let best = Nanos(times.iter().map(|(_, best)| *best as u64).min().unwrap());
        assert!(found.lower_bound <= best && found.time == best, "{best}: {found:?} {search:?} {costs:?}");
    }
    assert!(cases >= 80 && 2 * tight > cases, "{tight} tight of {cases}");
}

#[test]
fn the_bound_holds_when_whole_backwards_are_cheaper() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..40 {
        let (search, mut costs) = random_case(&mut rng, 2, 1, 2);
        costs.stages.iter_mut().for_each(|stage| stage.backward = Nanos(rng.u64(..=stage.backward.0)));
        let bound = bound::bound(&job(&search).relaxed(&costs, StageOrder::Straight)).length;
        for kinds in [SPLIT, &[ActionKind::Backward]] {
            assert!(Some(bound) <= brute_force(&search, &costs, StageOrder::Straight, kinds), "{search:?} {costs:?}");
        }
    }
}

#[test]
fn with_whole_backwards_it_finds_the_best_order_that_splits_none() {
    let mut rng = Rng::with_seed(7);
    for &(workers, chunks, microbatches) in TINY.iter().cycle().take(8) {
        let (mut search, costs) = random_case(&mut rng, workers, chunks, microbatches);
        (search.whole_backward, search.work) = (true, Some(1_200_000));
        let best_of = |&order: &StageOrder| brute_force(&search, &costs, order, &[ActionKind::Backward]);
        let Some(times) = stage_orders(&search, &costs).iter().map(best_of).collect::<Option<Vec<_>>>() else {
            continue;
        };
        let best = Nanos(times.into_iter().min().unwrap() as u64);
        let found = search.run(std::slice::from_ref(&costs), &()).unwrap();
        assert!(!found.pipeline.splits_backward());
        assert!(found.lower_bound <= best && found.time == best, "{best}: {found:?} {search:?} {costs:?}");
    }
}

#[test]
fn the_solver_draws_the_line_where_brute_force_does() {
    let mut rng = Rng::with_seed(3);
    let mut cases = 0;
    for &(workers, chunks, microbatches) in TINY.iter().cycle().take(80) {
        let (search, mut costs) = random_case(&mut rng, workers, chunks, microbatches);
        // The solver knows of no backlog on a channel, and may order ops that take no time as it likes.
        costs.transfer = costs.transfer.min(Nanos(1));
        costs.map_stages(|stage| {
            let [backward_input, backward_weight] =
                [stage.backward_input, stage.backward_weight].map(|time| time.max(Nanos(1)));
            StageCosts { backward_input, backward_weight, backward: backward_input + backward_weight, ..stage }
        });
        let stage_order = stage_orders(&search, &costs)[0];
        let Some(best) = brute_force(&search, &costs, stage_order, SPLIT) else { continue };
        let model = job(&search).relaxed(&costs, stage_order);
        let solve = |target| solver::solve(&model, &bound::bound(&model).windows, target, || false);
        assert!(matches!(solve(best), Answer::Found(_, length) if length == best), "{search:?} {costs:?}");
        assert!(matches!(solve(best - 1), Answer::Impossible), "{search:?} {costs:?}");
        cases += 1;
    }
    assert!(cases >= 40, "{cases}");
}

#[test]
fn greedy_orders_and_sweeps_are_timed_and_fit_as_the_engine_says() {
    let mut rng = Rng::with_seed(4);
    let mut overflows = 0;
    for _ in 0..300 {
        let [workers, chunks, microbatches] = [1..5, 1..4, 2..9].map(|range| rng.u32(range));
        let (search, mut costs) = random_case(&mut rng, workers, chunks, microbatches);
        costs.message = Bytes(rng.u64(..2));
        costs.map_stages(|stage| StageCosts {
            backward_input: stage.backward_input + Nanos(1),
            backward: stage.backward + Nanos(1),
            ..stage
        });
        let stage_order = *rng.choice(stage_orders(&search, &costs)).unwrap();
        let model = Model::new(job(&search).model_inputs(&costs, stage_order), rng.usize(..=microbatches as usize));
        let engine = |order: &_| engine_time(&search, &costs, &convert::pipeline(&model, order));

        let (order, length) = greedy::order(&model, Rule::random(&model, &mut rng));
        assert!(model.fits(&order));
        assert_eq!(length, engine(&order), "{search:?} {costs:?}");
        let mut sweeper = Sweeper::new(&model);
        assert_eq!(sweeper.load(&order), length);
        let swept = sweeper.there_and_back(MoveLimits { noise: 100.0, ceiling: Time::MAX, rate: 1.0 }, &mut rng);
        assert!(model.fits(sweeper.order()));
        assert_eq!(swept, engine(sweeper.order()), "{search:?} {costs:?}");
        overflows += usize::from(length.is_none());
    }
    assert!((10..200).contains(&overflows), "{overflows}");
}

#[test]
fn every_winner_is_complete_safe_and_above_its_bound() {
    let mut rng = Rng::with_seed(5);
    for transfers in [Transfers::Overlap, Transfers::Blocking, Transfers::PyTorch, Transfers::Tuned].repeat(6) {
        let [workers, chunks, microbatches] = [1..5, 1..4, 2..9].map(|range| rng.u32(range));
        let (mut search, mut costs) = random_case(&mut rng, workers, chunks, microbatches);
        search.lowering = transfers.into();
        costs.message = Bytes(1);
        costs.stages.iter_mut().for_each(|stage| stage.pair = Some(stage.backward));
        let costs = if rng.bool() { costs.with_recomputation() } else { costs };
        let found = match search.run(std::slice::from_ref(&costs), &()) {
            Err(SearchError::NothingFits { least }) => {
                assert!(Some(least) > search.memory_limit);
                search.memory_limit = Some(least);
                search.run(std::slice::from_ref(&costs), &()).unwrap()
            }
            found => found.unwrap(),
        };
        let program = found.pipeline.to_program(&costs, transfers).unwrap();
        assert!(found.pipeline.findings(&program).is_empty());
        assert_eq!(engine_time(&search, &costs, &found.pipeline), Some(found.time.0 as Time));
        assert!(found.lower_bound <= found.time, "{found:?} {search:?} {costs:?}");
    }
}

#[test]
fn the_result_is_the_same_on_any_number_of_cores() {
    let (mut search, costs) = random_case(&mut Rng::with_seed(6), 5, 2, 12);
    (search.memory_limit, search.work) = (Some(Bytes(24)), Some(1_200_000));
    let run = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| search.run(std::slice::from_ref(&costs), &()).unwrap())
    };
    let (alone, together) = (run(1), run(11));
    assert!(alone.lower_bound < alone.time, "the search ran to its end");
    assert_eq!(alone.pipeline, together.pipeline);
}

#[test]
fn an_expensive_head_takes_layers_from_the_last_stage() {
    let costs_of = |layout: &Layout| {
        let head = |stage: usize| if stage == 3 { 4 } else { 0 };
        let times =
            layout.layers().iter().enumerate().map(|(stage, layers)| Nanos::from_millis((layers + head(stage)).into()));
        Some(Costs::new(times.map(|time| StageCosts::new(time, time, time)).collect()))
    };
    let layouts = Search::new(4, 32).balance(&Layout::even(20, 4), &costs_of, &AS_STATED, &());
    assert_eq!(layouts, [Layout::even(20, 4), Layout::new(vec![6, 6, 6, 2])]);
}
