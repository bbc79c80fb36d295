//! Every placement is safe wherever it is accepted, and none beats the ideal.

use debubble_schedules::{Communicators, Generator, Lowering, PipelineError, Shape, Transfers};
use debubble_sim::{Assumptions, Nanos, Queues};
use proptest::prelude::*;

use crate::{any_priced_pipeline, config, even_costs, faults, generate, summary};

fn step_time(shape: Shape, generator: Generator, transfers: Transfers, transfer: u64) -> Result<u64, PipelineError> {
    let pipeline = generator.generate(shape)?;
    let mut costs = even_costs(&pipeline, [10, 10, 10]);
    costs.transfer = Nanos(transfer);
    Ok(summary(&pipeline.to_program(&costs, transfers)?).step_time.0)
}

#[test]
fn with_free_transfers_the_plain_schedules_lose_nothing_to_blocking_or_batching() {
    for (p, m) in (1..=6).flat_map(|p| (1..=13).map(move |m| (p, m))) {
        for generator in [Generator::GPipe, Generator::OneFOneB] {
            for transfers in [Transfers::Batched, Transfers::Blocking] {
                let time = step_time(Shape::new(p, m), generator, transfers, 0);
                assert_eq!(time, Ok(u64::from(m + p - 1) * 30), "{generator:?} {transfers:?} {p} {m}");
            }
        }
    }
}

#[test]
fn megatrons_placements_take_every_interleaved_shape_that_megatron_does() {
    for (p, v) in (2..=6).flat_map(|p| (2..=4).map(move |v| (p, v))) {
        for (m, group) in (p..=3 * p + 1).flat_map(|m| (p..=m).map(move |group| (m, group))) {
            let mut shape = Shape::new(p, m);
            (shape.chunks, shape.group_size) = (Some(v), Some(group));
            let time = |transfers, transfer| step_time(shape, Generator::Interleaved, transfers, transfer);
            if time(Transfers::Overlap, 0).is_err() {
                continue;
            }
            assert!(
                time(Transfers::MegatronOverlap, 1).unwrap() <= time(Transfers::Megatron0_18, 1).unwrap(),
                "{shape:?}"
            );
            assert_eq!(time(Transfers::Batched, 1).is_ok(), p > 2, "{shape:?}");
        }
    }
}

#[test]
fn overlapping_hides_what_batching_exposes() {
    let time = |transfers| step_time(Shape::new(4, 32), Generator::Interleaved, transfers, 3).unwrap();
    let [ideal, overlapped, batched] = [Transfers::Overlap, Transfers::MegatronOverlap, Transfers::Batched].map(time);
    assert!(ideal <= overlapped && overlapped < batched, "{ideal} {overlapped} {batched}");
}

#[test]
fn megatron_from_0_18_exposes_each_forwards_send() {
    let time = |generator, transfers| step_time(Shape::new(4, 32), generator, transfers, 3).unwrap();
    let [before, after] =
        [Transfers::MegatronOverlap, Transfers::Megatron0_18].map(|it| time(Generator::Interleaved, it));
    // Worker 0 has 64 forwards, of which 10 are in the warm-up, where both wait.
    assert!(after >= before + (64 - 10) * 3, "{before} {after}");
    assert_eq!(time(Generator::OneFOneB, Transfers::Megatron0_18), time(Generator::OneFOneB, Transfers::Batched));
}

#[test]
fn batching_follows_the_lead_of_1f1b() {
    let time = |lead| {
        let mut shape = Shape::new(4, 12);
        shape.lead = Some(lead);
        step_time(shape, Generator::OneFOneB, Transfers::Batched, 0)
    };
    assert_eq!([time(1), time(4), time(6)], [Ok(12 * 4 * 30), Ok(15 * 30), Ok(15 * 30)]);
}

#[test]
fn batching_refuses_what_it_cannot_fuse() {
    for generator in [Generator::ZbH1, Generator::ZbV, Generator::DualPipe, Generator::InterleavedZeroBubble] {
        let pipeline = generate(generator, 4, 2, 8);
        let program = pipeline.to_program(&even_costs(&pipeline, [1, 1, 1]), Transfers::Batched);
        assert!(matches!(program, Err(PipelineError::Placement { .. })), "{generator:?}");
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn whatever_is_accepted_is_safe_and_no_faster_than_the_ideal(
        (pipeline, costs) in any_priced_pipeline(),
        communicators in prop::option::of(prop::sample::select(Communicators::ALL)),
        is_inference in prop::bool::weighted(0.1),
    ) {
        let pipeline = if is_inference { pipeline.forward_only() } else { pipeline };
        let ideal = summary(&pipeline.to_program(&costs, Transfers::Overlap).unwrap());
        for &transfers in Transfers::ALL {
            let mut lowering = Lowering::from(transfers);
            lowering.communicators = communicators;
            let Ok(program) = pipeline.to_program(&costs, lowering) else {
                prop_assert!(matches!(transfers, Transfers::Batched | Transfers::MegatronOverlap | Transfers::Megatron0_18));
                continue;
            };
            let placed = summary(&program);
            prop_assert!(placed.step_time >= ideal.step_time, "{:?}", transfers);
            prop_assert!(placed.workers.iter().zip(&ideal.workers).all(|(one, other)| one.busy == other.busy));
        }
    }

    #[test]
    fn blocking_is_safe_under_the_harshest_assumptions((pipeline, costs) in any_priced_pipeline()) {
        let mut harsh = Assumptions::default();
        (harsh.cold, harsh.queues) = (true, Queues::Serial);
        prop_assert_eq!(faults(&pipeline.to_program(&costs, Transfers::Blocking).unwrap(), harsh), [""; 0]);
    }

    #[test]
    fn more_communicators_never_slow_pytorch_down((pipeline, costs) in any_priced_pipeline()) {
        let times = [Communicators::Shared, Communicators::Pair, Communicators::Edge].map(|communicators| {
            let mut lowering = Lowering::from(Transfers::PyTorch);
            lowering.communicators = Some(communicators);
            summary(&pipeline.to_program(&costs, lowering).unwrap()).step_time
        });
        prop_assert!(times[0] >= times[1] && times[1] >= times[2], "{:?}", times);
    }
}
