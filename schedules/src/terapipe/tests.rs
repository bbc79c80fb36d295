use debubble_model::{MeasuredTime, Measurement, ModelPart, PointKey, PointOutcome, Table};
use debubble_sim::{Assumptions, Graph};

use super::*;
use crate::costs::{CostModel, CostOptions};
use crate::lower::Lowering;
use crate::pipeline::Transfers;

const TOKENS: u32 = 64;

/// A layer whose forward has a fixed cost, grows with its tokens, and grows with them times their context.
fn model(layers: u32, batch: u32, transfer: Nanos) -> CostModel {
    let mut table = Table::default();
    for (batch, tokens, context) in
        (1..=2).flat_map(|b| (1..=8).flat_map(move |t| (0..4).map(move |c| (b, 8 * t, 16 * c))))
    {
        let forward = Nanos::from_micros(u64::from(batch * (1000 + tokens * (100 + context))));
        let mut costs = Measurement::default();
        [costs.forward, costs.backward, costs.update] = [1, 2, 0].map(|times| Some(MeasuredTime::new(forward * times)));
        let key = PointKey::new(ModelPart::Layer, batch, tokens).with_context(context);
        table.points.insert(key, PointOutcome::Measured(costs));
    }
    let mut options = CostOptions { tables: vec![("table".into(), table)], ..CostOptions::default() };
    (options.layers, options.microbatch_size, options.transfer_time) = (Some(layers), Some(batch), Some(transfer));
    options.update = vec![Nanos::from_millis(1)];
    CostModel::new(options).unwrap()
}

fn simulate(shape: TeraPipe, costs: &SliceCosts<'_>, slicing: &Slicing, transfers: Transfers) -> Nanos {
    let costs = costs.resolve_slices(slicing.slices()).unwrap().costs;
    let program = shape.pipeline(slicing).unwrap().to_program(&costs, Lowering::from(transfers)).unwrap();
    Graph::new(&program, Assumptions::default()).simulate().step_time()
}

/// All 128 ways to cut a sequence at multiples of 8.
fn every_slicing(batch: u32) -> impl Iterator<Item = Slicing> {
    (0..128u32).map(move |mask| {
        let cuts: Vec<u32> =
            (0..=8).filter(|point| (mask << 1 | 0x101) >> point & 1 == 1).map(|point| 8 * point).collect();
        Slicing::of_lengths(batch, cuts.windows(2).map(|pair| pair[1] - pair[0]))
    })
}

#[test]
fn the_ideal_time_is_the_simulated_time() {
    for (workers, microbatches, is_inference) in [(1, 1, false), (3, 2, false), (4, 1, true)] {
        let model = model(7, 1, Nanos::from_micros(900));
        let (costs, shape) = (model.slices(workers).unwrap(), TeraPipe { workers, microbatches, is_inference });
        for slicing in every_slicing(1) {
            let simulated = simulate(shape, &costs, &slicing, Transfers::Overlap);
            assert_eq!(Ideal::new(shape, &costs).step_time(slicing.slices()), simulated, "{slicing:?}");
        }
    }
}

#[test]
fn the_choice_matches_an_exhaustive_search_and_beats_equal_slices() {
    for (workers, microbatches, batch) in [(2, 1, 1), (4, 1, 1), (8, 1, 2), (8, 3, 2), (16, 1, 1)] {
        let model = model(workers, batch, Nanos::from_micros(100));
        let (costs, shape) = (model.slices(workers).unwrap(), TeraPipe::new(workers, microbatches).unwrap());
        for transfers in [Transfers::Overlap, Transfers::Blocking] {
            let time = |slicing: &Slicing| simulate(shape, &costs, slicing, transfers);
            let chosen = time(&shape.fastest(&costs, |slicing| Some(time(slicing))).unwrap());
            let equal = (1..=16).map(|count| Slicing::equal(batch, TOKENS, count).unwrap());
            let best = every_slicing(batch).chain(equal).map(|slicing| time(&slicing)).min().unwrap();
            assert!(chosen <= best, "{shape:?}, {transfers:?}: {chosen} against {best}");
        }
    }
}

#[test]
fn a_deep_pipeline_takes_sequences_one_at_a_time() {
    let model = model(16, 2, Nanos::ZERO);
    let (costs, shape) = (model.slices(16).unwrap(), TeraPipe::new(16, 1).unwrap());
    let chosen = shape.fastest(&costs, |slicing| Some(simulate(shape, &costs, slicing, Transfers::Overlap))).unwrap();
    assert!(chosen.slices().iter().all(|slice| slice.batch == 1), "{chosen:?}");
    assert_eq!(chosen.slices().iter().map(|slice| slice.tokens).sum::<u32>(), 2 * TOKENS);
}
