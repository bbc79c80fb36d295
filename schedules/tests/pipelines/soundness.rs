//! Every generator does its whole job, and a pipeline that is broken on purpose is caught.

use debubble_schedules::internal::Step;
use debubble_schedules::{Generator, Pipeline, PlacedPipeline, Shape, Transfers};
use debubble_sim::Assumptions;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::{any_pipeline, config, even_costs, faults, generate};

#[track_caller]
fn assert_sound(pipeline: &Pipeline, what: impl std::fmt::Debug) {
    let program = pipeline.to_program(&even_costs(pipeline, [1, 1, 1]), Transfers::Overlap).unwrap();
    assert_eq!(pipeline.findings(&program), [], "{what:?}");
    assert_eq!(faults(&program, Assumptions::default()), [""; 0], "{what:?}");
}

#[test]
fn every_generator_is_complete_and_safe_for_every_small_shape() {
    for &generator in Generator::ALL {
        let most_chunks = if generator.fixed_chunks().is_some() { 1 } else { 4 };
        for (workers, chunks) in (1..=9).flat_map(|workers| (1..=most_chunks).map(move |chunks| (workers, chunks))) {
            for microbatches in 1..=3 * workers + 2 {
                let pipeline = generate(generator, workers, chunks, microbatches);
                assert_eq!((pipeline.microbatches(), pipeline.is_inference()), (microbatches, false));
                assert_sound(&pipeline, (generator, workers, chunks, microbatches));
            }
        }
    }
}

#[test]
fn the_memory_saving_vs_are_sound_on_long_pipelines() {
    for generator in [Generator::VHalf, Generator::VMin] {
        for workers in 10..=33 {
            for microbatches in [2, workers / 3, workers / 2 + 1, 2 * workers + 1] {
                let pipeline = generate(generator, workers, 2, microbatches);
                assert_eq!((pipeline.stages(), pipeline.microbatches()), (2 * workers, microbatches));
                assert_sound(&pipeline, (generator, workers, microbatches));
            }
        }
    }
}

#[test]
fn every_lead_and_every_accepted_group_size_is_sound() {
    for (workers, microbatches) in (1..=5).flat_map(|workers| (1..=16).map(move |count| (workers, count))) {
        for setting in 1..=microbatches + 1 {
            let mut shape = Shape::new(workers, microbatches);
            shape.lead = Some(setting);
            assert_sound(&Generator::OneFOneB.generate(shape).unwrap(), shape);

            (shape.lead, shape.group_size, shape.chunks) = (None, Some(setting), Some(3));
            let last_group = (microbatches - 1) % setting + 1;
            for generator in [Generator::Interleaved, Generator::InterleavedZeroBubble] {
                let generated = generator.generate(shape);
                assert_eq!(generated.is_ok(), last_group >= workers && setting <= microbatches, "{shape:?}");
                generated.iter().for_each(|pipeline| assert_sound(pipeline, (generator, shape)));
            }
        }
    }
}

fn pick(rows: &[Vec<impl Copy>], row: Index, cell: Index) -> (usize, usize) {
    let row = row.index(rows.len());
    (row, cell.index(rows[row].len()))
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn a_forward_only_pipeline_is_sound_inference(pipeline in any_pipeline()) {
        let forwards = pipeline.forward_only();
        assert_sound(&forwards, ());
        let count = forwards.rows().iter().flatten().count() as u32;
        prop_assert_eq!(count, pipeline.stages() * pipeline.microbatches());
    }

    #[test]
    fn a_repeated_action_is_named(pipeline in any_pipeline(), row: Index, cell: Index) {
        let mut rows = pipeline.rows().to_vec();
        let (row, cell) = pick(&rows, row, cell);
        let work = rows[row][cell];
        rows[row].push(work);
        let broken = Pipeline::new(rows).unwrap();
        let program = broken.to_program(&even_costs(&broken, [1, 1, 1]), Transfers::PyTorch).unwrap();
        let findings = format!("{:?}", broken.findings(&program));
        prop_assert!(findings.contains(&format!("{work} runs a second time")), "{}", findings);
    }

    #[test]
    fn a_missing_action_is_named(pipeline in any_pipeline(), row: Index, cell: Index) {
        prop_assume!(pipeline.stages() * pipeline.microbatches() > 1);
        let mut rows = pipeline.rows().to_vec();
        let (row, cell) = pick(&rows, row, cell);
        let action = rows[row].remove(cell).actions().next().unwrap();
        let broken = Pipeline::new(rows).unwrap();
        let program = broken.to_program(&even_costs(&broken, [1, 1, 1]), Transfers::Blocking).unwrap();
        let findings = format!("{:?}", broken.findings(&program));
        prop_assert!(findings.contains("no worker runs") && findings.contains(&format!(" {action}")), "{}", findings);
    }

    /// Swapping two actions may keep the order sound, or not. Either way no placement may hide or add a fault.
    #[test]
    fn the_general_placements_agree_on_any_order(pipeline in any_pipeline(), row: Index, one: Index, other: Index) {
        let mut rows = pipeline.rows().to_vec();
        let ((row, one), (_, other)) = (pick(&rows, row, one), pick(&rows, row, other));
        rows[row].swap(one, other);
        let changed = Pipeline::new(rows).unwrap();
        let costs = even_costs(&changed, [2, 3, 1]);
        let is_safe = |transfers| {
            let program = changed.to_program(&costs, transfers).unwrap();
            changed.findings(&program).is_empty() && faults(&program, Assumptions::default()).is_empty()
        };
        let expected = is_safe(Transfers::Overlap);
        prop_assert_eq!((is_safe(Transfers::Blocking), is_safe(Transfers::PyTorch)), (expected, expected));
    }

    #[test]
    fn losing_any_send_or_receive_is_unsafe(pipeline in any_pipeline(), row: Index, cell: Index) {
        prop_assume!(pipeline.rows().len() > 1);
        let mut rows = pipeline.placed_by_pytorch().into_rows();
        let row = row.index(rows.len());
        let is_transfer = |index: &usize| matches!(rows[row][*index], Step::Send(_) | Step::Recv(_));
        let transfers: Vec<usize> = (0..rows[row].len()).filter(is_transfer).collect();
        let lost = rows[row].remove(*cell.get(&transfers));
        let broken = PlacedPipeline::new(rows).unwrap();
        let program = broken.to_program(&even_costs(&pipeline, [1, 1, 1]), Transfers::PyTorch).unwrap();
        prop_assert!(faults(&program, Assumptions::default()).contains(&"deadlock"));
        prop_assert_eq!(broken.findings(&program).is_empty(), matches!(lost, Step::Send(_)));
    }
}
