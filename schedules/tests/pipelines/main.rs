//! Properties of pipelines that hold over many shapes and costs.

mod closed_forms;
mod csv;
mod placements;
mod replicas;
mod soundness;
mod symmetry;

use debubble_schedules::{Costs, Generator, Pipeline, Shape, StageCosts};
use debubble_sim::{Assumptions, Bytes, Graph, Nanos, Program, Summary, check};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// A shape that `generator` takes: `chunks` applies where it is free, and DualPipe's workers are made even.
fn shape(generator: Generator, workers: u32, chunks: u32, microbatches: u32) -> Shape {
    let workers = if generator == Generator::DualPipe { workers.next_multiple_of(2) } else { workers };
    let mut shape = Shape::new(workers, microbatches);
    shape.chunks = generator.fixed_chunks().or(Some(chunks));
    shape
}

fn generate(generator: Generator, workers: u32, chunks: u32, microbatches: u32) -> Pipeline {
    generator.generate(shape(generator, workers, chunks, microbatches)).unwrap()
}

fn any_pipeline() -> impl Strategy<Value = Pipeline> {
    (prop::sample::select(Generator::ALL), 1..7u32, 1..5u32, 1..20u32)
        .prop_map(|(generator, workers, chunks, microbatches)| generate(generator, workers, chunks, microbatches))
}

/// A pipeline with times that differ from stage to stage, and may be zero.
fn any_priced_pipeline() -> impl Strategy<Value = (Pipeline, Costs)> {
    any_pipeline().prop_flat_map(|pipeline| {
        let stage = (0..9u64, 0..9u64, 0..9u64).prop_map(|(f, i, w)| StageCosts::new(Nanos(f), Nanos(i), Nanos(w)));
        let costs = (prop::collection::vec(stage, pipeline.stages() as usize), 0..5u64).prop_map(|(stages, time)| {
            let mut costs = Costs::new(stages);
            costs.transfer = Nanos(time);
            costs
        });
        (Just(pipeline), costs)
    })
}

/// The same F, I and W on every stage, free transfers, and activations of one byte.
fn even_costs(pipeline: &Pipeline, [forward, input, weight]: [u64; 3]) -> Costs {
    let mut stage = StageCosts::new(Nanos(forward), Nanos(input), Nanos(weight));
    (stage.activation, stage.kept_for_weight) = (Bytes(1), Bytes(1));
    Costs::new(vec![stage; pipeline.stages() as usize])
}

/// The kinds of all that the checker finds.
fn faults(program: &Program, assumptions: Assumptions) -> Vec<&'static str> {
    check(&Graph::new(program, assumptions).simulate(), None).findings.iter().map(|finding| finding.kind()).collect()
}

#[track_caller]
fn summary(program: &Program) -> Summary {
    let graph = Graph::new(program, Assumptions::default());
    let timeline = graph.simulate();
    assert_eq!(check(&timeline, None).findings, []);
    timeline.summary()
}
