//! The data-parallel pass, against step times worked out by hand. Every collective takes a nanosecond a byte.

use debubble_schedules::internal::{
    Buckets, DataParallel, ExposedCollective, Gather, Group, Layer, Parameters, Reduce, Replicas, Reshard, Sharding,
};
use debubble_schedules::{Costs, Generator, Lowering, Pipeline, Transfers};
use debubble_sim::{Assumptions, Bytes, Collective, Graph, Nanos, OpKind, Program, WorkerId};
use proptest::prelude::*;

use crate::{any_pipeline, config, generate, summary};

fn group(size: u32, stride: u32) -> Group {
    Group::new(size, stride).timed(|_, bytes, _| Nanos(bytes.0))
}

/// F 10, B 20 and an update of 8, with 4 bytes of weights, 8 of gradients and 24 for the optimizer.
fn layer() -> Layer {
    let mut layer = Layer::new("layer", vec![Bytes(8)], Nanos(10), Nanos(20));
    (layer.weights, layer.optimizer_state, layer.update) = (Bytes(4), Bytes(24), Nanos(8));
    layer
}

fn lower(pipeline: &Pipeline, costs: &Costs, data_parallel: DataParallel) -> Program {
    let mut lowering = Lowering::default();
    lowering.data_parallel = data_parallel;
    pipeline.to_program(costs, lowering).unwrap()
}

/// The step time and the first worker's peak, for three layers on each stage of 1F1B and four replicas.
fn figures(workers: u32, microbatches: u32, options: DataParallel) -> (u64, u64) {
    let costs = Costs::from_layers(vec![vec![layer(); 3]; workers as usize]).with_replicas(Replicas::new(group(4, 1)));
    let summary = summary(&lower(&generate(Generator::OneFOneB, workers, 1, microbatches), &costs, options));
    (summary.step_time.0, summary.workers[0].peak_memory.total().0)
}

fn options(sharding: Sharding) -> DataParallel {
    DataParallel { sharding, buckets: Buckets::Size(Bytes(8)), ..DataParallel::default() }
}

#[test]
fn only_the_last_bucket_is_exposed_unless_reductions_wait() {
    let replicated = options(Sharding::None);
    assert_eq!(figures(1, 2, replicated), (180 + 8 + 24, 108));
    assert_eq!(figures(1, 2, DataParallel { reduce: Reduce::AfterStage, ..replicated }).0, 180 + 24 + 24);
    assert_eq!(figures(1, 2, DataParallel { buckets: Buckets::Size(Bytes(16)), ..replicated }).0, 180 + 8 + 24);
    assert_eq!(figures(1, 2, DataParallel { buckets: Buckets::Size(Bytes(17)), ..replicated }).0, 180 + 24 + 24);
}

#[test]
fn a_sharded_optimizer_exposes_its_first_gather_and_its_last_reduction() {
    let overlapped = options(Sharding::Optimizer);
    assert_eq!(figures(1, 2, overlapped), (4 + 180 + 8 + 6, 36 + 18));
    let blocking = DataParallel { gather: Gather::Blocking, reduce: Reduce::AfterStep, ..overlapped };
    assert_eq!(figures(1, 2, blocking), (180 + 24 + 6 + 12, 36 + 18));
}

#[test]
fn megatron_has_buckets_only_on_the_first_stage() {
    let costs = Costs::from_layers(vec![vec![layer(); 3]; 2]).with_replicas(Replicas::new(group(2, 1)));
    let options = DataParallel { buckets: Buckets::Megatron(Bytes(8)), ..DataParallel::default() };
    let program = lower(&generate(Generator::OneFOneB, 2, 1, 2), &costs, options);
    let sizes = |worker| {
        let ops = program.ops_of(WorkerId(worker)).filter(|op| matches!(op.kind(), OpKind::Collective(_)));
        ops.map(|op| op.bytes().0).collect::<Vec<_>>()
    };
    assert_eq!([sizes(0), sizes(2)], [vec![8, 8, 8], vec![24]]);
}

#[test]
fn one_stage_gathers_for_each_use_and_a_pipeline_once() {
    // The first gather of each pass is exposed. That of the second forward also waits for a reduction.
    let (time, peak) = figures(1, 2, options(Sharding::Full));
    assert_eq!(time, 2 * (4 + 30 + 4 + 60 + 8) + 6);
    // Beside the shards: one layer's weights, and the gradients of the running and of the last backward.
    assert_eq!(peak, 27 + 4 + 2 * 8);
    assert_eq!(figures(2, 2, options(Sharding::Full)), (4 + 3 * 90 + 8 + 6, 27 + 12 + 24));
}

#[test]
fn experts_and_tensor_parallelism_have_their_own_communicators() {
    let mut layer = layer();
    layer.experts =
        Parameters { weights: Bytes(20), gradients: Bytes(40), optimizer_state: Bytes(120), update: Nanos(40) };
    let tensor_parallel = ExposedCollective {
        name: "tensor parallel".into(),
        collective: Collective::AllReduce,
        bytes: Bytes(1),
        group: Group::new(2, 1),
        forward: Nanos(3),
        backward: Nanos(5),
        backward_input: Nanos(5),
        backward_weight: Nanos::ZERO,
        pair: Nanos::ZERO,
    };
    let replicas = Replicas {
        count: 8,
        dense: group(4, 2),
        experts: Some(group(2, 4)),
        tied_embeddings: Some((Bytes(1), Nanos(7))),
    };
    let costs =
        Costs::from_layers(vec![vec![layer]; 2]).with_replicas(replicas).with_exposed(vec![vec![tensor_parallel]; 2]);
    let program = lower(&generate(Generator::OneFOneB, 2, 1, 1), &costs, options(Sharding::Optimizer));

    let collectives = program.ops_of(WorkerId(5)).filter(|op| matches!(op.kind(), OpKind::Collective(_)));
    let mut groups: Vec<Vec<u32>> =
        collectives.map(|op| program.comm_members(op.comm()).iter().map(|worker| worker.0).collect()).collect();
    groups.sort();
    groups.dedup();
    assert_eq!(groups, [vec![1, 3, 5, 7], vec![1, 5], vec![4, 5], vec![5, 13]]);

    let summary = summary(&program);
    let update = 8 / 4 + 40 / 2;
    assert_eq!(summary.step_time, Nanos(20 + 2 * 30 + 40 + 7 + update));
    assert_eq!(summary.workers[0].busy, Nanos(30 - 3 - 5 + update));
    assert_eq!(summary.workers[0].peak_memory.optimizer, Bytes(24 / 4 + 120 / 2));
}

fn any_options() -> impl Strategy<Value = DataParallel> {
    use prop::sample::select;
    let choices = (
        select(&[Sharding::None, Sharding::Optimizer, Sharding::Full][..]),
        select(&[Buckets::PyTorch, Buckets::Size(Bytes(9)), Buckets::Megatron(Bytes(1))][..]),
        0..3u32,
        select(&[Reshard::AfterForward, Reshard::AfterBackward][..]),
        select(&[Reduce::DuringBackward, Reduce::AfterStage, Reduce::AfterStep][..]),
        select(&[Gather::Overlapped, Gather::Blocking][..]),
    );
    choices.prop_map(|(sharding, buckets, prefetch, reshard, reduce, gather)| DataParallel {
        sharding,
        buckets,
        prefetch,
        reshard,
        reduce,
        gather,
    })
}

fn any_layer() -> impl Strategy<Value = Layer> {
    (prop::collection::vec(0..20u64, 0..3), 0..9u64, 0..9u64, 0..9u64, 0..2u64).prop_map(
        |(sizes, f, b, activation, experts)| {
            let mut layer = Layer::new("layer", sizes.into_iter().map(Bytes).collect(), Nanos(f), Nanos(b));
            layer.activation = Bytes(activation);
            (layer.experts.weights, layer.experts.gradients) = (Bytes(5 * experts), Bytes(7 * experts));
            layer
        },
    )
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn any_choice_is_safe_computes_the_same_and_frees_what_it_takes(
        pipeline in any_pipeline(),
        layers in prop::collection::vec(any_layer(), 1..4),
        options in any_options(),
        transfers in prop::sample::select(&[Transfers::Overlap, Transfers::Blocking, Transfers::PyTorch, Transfers::PyTorch2_16][..]),
    ) {
        let alone = Costs::from_layers(vec![layers; pipeline.stages() as usize]).with_recomputation();
        let costs = alone.clone().with_replicas(Replicas::new(group(2, 1)));
        let mut lowering = Lowering::from(transfers);
        lowering.data_parallel = options;
        let program = pipeline.to_program(&costs, lowering).unwrap();
        let (all, one) = (summary(&program), summary(&pipeline.to_program(&alone, transfers).unwrap()));
        prop_assert!(all.step_time >= one.step_time || transfers == Transfers::Blocking);
        prop_assert!(all.workers.iter().step_by(2).zip(&one.workers).all(|(copy, alone)| copy.busy == alone.busy));

        let graph = Graph::new(&program, Assumptions::default());
        let timeline = graph.simulate();
        for worker in program.workers() {
            let (at_start, at_end) = (program.resident(worker), timeline.memory(worker).last().unwrap().held);
            prop_assert_eq!((at_start.activations, at_start.gradients), (at_end.activations, at_end.gradients));
        }

        lowering.simulated_replicas = Some(1);
        let folded = summary(&pipeline.to_program(&costs, lowering).unwrap());
        prop_assert_eq!(folded.step_time, all.step_time);
        prop_assert!(folded.workers.iter().eq(all.workers.iter().step_by(2)));
    }
}
