use debubble_sim::internal::Timing;
use debubble_sim::{Assumptions, Bytes, Graph, Nanos, Queues, check};
use fastrand::Rng;

use super::transfers::TransferList;
use super::{Receives, best_order, rows, step_time};
use crate::costs::{Costs, StageCosts};
use crate::lower::Lowering;
use crate::pipeline::{Communicators, Generator, Pipeline, PlacedPipeline, Shape, Transfers};

/// Every built-in in a few random shapes, with random costs of which some are zero.
fn cases() -> impl Iterator<Item = (Pipeline, Costs, Lowering)> {
    let mut rng = Rng::with_seed(1);
    Generator::ALL.repeat(8).into_iter().filter_map(move |generator| {
        let pipeline = generator.generate(Shape::new(rng.u32(1..6), rng.u32(1..10))).ok()?;
        let mut time = || Nanos(rng.u64(0..10));
        let mut costs = Costs::new((0..pipeline.stages()).map(|_| StageCosts::new(time(), time(), time())).collect());
        costs.transfer = time();
        let communicators = rng.choice(Communicators::ALL).copied();
        Some((pipeline, costs, Lowering { communicators, ..Transfers::Tuned.into() }))
    })
}

fn time_with(pipeline: &Pipeline, costs: &Costs, lowering: Lowering) -> Nanos {
    Graph::new(&pipeline.to_program(costs, lowering).unwrap(), Assumptions::default()).simulate().step_time()
}

#[test]
fn it_lies_between_the_ideal_and_pytorch_and_is_ideal_with_free_transfers() {
    for (pipeline, mut costs, lowering) in cases() {
        let times = |costs: &Costs| {
            [Transfers::Overlap, Transfers::Tuned, Transfers::PyTorch]
                .map(|transfers| time_with(&pipeline, costs, Lowering { transfers, ..lowering }))
        };
        assert!(times(&costs).is_sorted(), "{:?} {pipeline:?} {costs:?}", times(&costs));
        costs.transfer = Nanos::ZERO;
        let [ideal, tuned, _] = times(&costs);
        assert_eq!(tuned, ideal, "{pipeline:?} {costs:?}");
    }
}

#[test]
fn its_own_order_is_safe_on_any_device_and_timed_as_the_engine_times_it() {
    for (pipeline, costs, lowering) in cases() {
        let (list, order) = TransferList::of(&pipeline, &costs).unwrap();
        let timed = best_order(&list, order, lowering.communicators.unwrap());
        for receives in [Receives::Early, Receives::WhenSent] {
            let placed = PlacedPipeline::new(rows(&pipeline, &list, &timed, receives)).unwrap();
            assert_eq!(placed.pipeline(), &pipeline);
            if receives == Receives::Early {
                let time = step_time(&placed, &costs, lowering, Assumptions::default(), &Timing::default());
                assert_eq!(time.unwrap(), timed.length);
            }
            let program = placed.to_program(&costs, Transfers::Tuned).unwrap();
            let mut strict = Assumptions::default();
            (strict.cold, strict.queues) = (true, Queues::Serial);
            assert!(check(&Graph::new(&program, strict).simulate(), None).is_safe(), "{placed:?}");
        }
    }
}

#[test]
fn it_never_loses_to_pytorch_under_the_assumptions_and_timing_given() {
    let (mut rng, mut wins) = (Rng::with_seed(2), 0);
    for (pipeline, costs, lowering) in cases() {
        let mut assumptions = Assumptions::default();
        assumptions.queues = rng.choice([Queues::Independent, Queues::One, Queues::Serial]).unwrap();
        (assumptions.cold, assumptions.buffer) = (rng.bool(), rng.bool().then_some(Bytes(1)));
        let mut timing = Timing::default();
        timing.contention.slowdown = rng.choice([1.0, 2.0]).unwrap();
        timing.contention.shared_links = rng.bool().then(Default::default);
        let tuned = pipeline.tuned(&costs, lowering, assumptions, &timing).unwrap();
        let [tuned, pytorch] = [tuned, pipeline.placed_by_pytorch()]
            .map(|placed| step_time(&placed, &costs, lowering, assumptions, &timing).unwrap());
        assert!(tuned <= pytorch, "{pipeline:?} {costs:?} {assumptions:?} {timing:?}");
        wins += usize::from(tuned < pytorch && assumptions.queues != Queues::Independent);
    }
    assert!(wins >= 10, "{wins}");
}
