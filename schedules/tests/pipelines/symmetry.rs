//! A folded program gives the figures of the whole job.

use debubble_schedules::internal::{CostModel, CostOptions};
use debubble_schedules::{Generator, Lowering, Transfers};
use debubble_sim::internal::{Cluster, LinkSpeed, Timing};
use debubble_sim::{
    Assumptions, Bytes, Finding, Graph, IdleTime, Nanos, Program, Queues, WorkerId, WorkerSummary, check,
};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{config, generate};

#[derive(Debug, PartialEq)]
struct Figures {
    findings: Vec<Finding>,
    step_time: Nanos,
    bubble: f64,
    ranks: Vec<(WorkerSummary, IdleTime)>,
    step_time_without_largest: Option<Nanos>,
}

fn figures(program: &Program, assumptions: Assumptions, timing: &Timing) -> Figures {
    let graph = Graph::new(program, assumptions);
    let timeline = timing.simulate(&graph);
    let (summary, idle) = (timeline.summary(), timeline.idle());
    let ranks: Vec<_> = program.ranks().map(|(_, worker)| (summary.workers[worker.index()], idle.of(worker))).collect();
    let largest = ranks.iter().map(|(_, idle)| *idle).sum::<IdleTime>().largest();
    Figures {
        findings: check(&timeline, Some(Bytes(60_000))).findings,
        step_time: summary.step_time,
        bubble: summary.bubble,
        step_time_without_largest: largest.map(|cause| timeline.step_time_without(cause, &idle)),
        ranks,
    }
}

/// Two layers on each stage, whose transfers take about as long as their passes.
fn model(cluster: Cluster, stages: u32) -> CostModel {
    let mut options = CostOptions::default();
    (options.forward, options.update, options.layers) = (vec![Nanos(7_000)], vec![Nanos(900)], Some(2 * stages));
    (options.weights, options.activation) = (vec![Bytes(6_000)], vec![Bytes(2_000)]);
    (options.message, options.cluster) = (Some(Bytes(8_000)), cluster);
    CostModel::new(options).unwrap()
}

fn any_cluster() -> impl Strategy<Value = Cluster> {
    let nodes =
        [(None, None), (Some(2), None), (Some(4), None), (Some(4), Some(1)), (Some(4), Some(2)), (Some(12), Some(4))];
    (select(&[2, 3, 4, 5, 6, 8, 9][..]), 1..3u32, select(nodes.to_vec())).prop_map(|(replicas, gpus, (node, nics))| {
        let mut cluster = Cluster::default();
        (cluster.replicas, cluster.tensor_parallel) = (replicas, gpus);
        (cluster.gpus_per_node, cluster.nics_per_node) = (node, nics);
        cluster.inside_node = LinkSpeed::new(Some(Nanos(100)), "4GB/s".parse().ok());
        if node.is_some() {
            cluster.between_nodes = LinkSpeed::new(Some(Nanos(300)), "1GB/s".parse().ok());
        }
        cluster
    })
}

#[test]
fn a_slow_worker_splits_its_class_and_jitter_splits_all() {
    let mut timing = Timing::default();
    let simulated = |timing: &Timing| timing.symmetry(64).map(|symmetry| symmetry.simulated());
    assert_eq!(simulated(&timing), Some(1));
    timing.noise.slow_workers = vec![(WorkerId(5), 1.5), (WorkerId(64 + 5), 2.0), (WorkerId(9), 1.1)];
    assert_eq!(simulated(&timing), Some(3));
    timing.noise.jitter = 0.01;
    assert_eq!(simulated(&timing), None);
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn folding_changes_no_figure(
        (generator, workers, microbatches) in (select(Generator::ALL), 1..4u32, 1..4u32),
        cluster in any_cluster(),
        transfers in select(&[Transfers::Overlap, Transfers::Blocking, Transfers::PyTorch, Transfers::PyTorch2_16][..]),
        (shard, shares_links, slowdown) in (any::<bool>(), prop::bool::weighted(0.7), select(&[1.0, 1.25][..])),
        slow in prop::collection::vec((0..20u32, select(&[0.5, 1.5][..])), 0..3),
        (queues, cold) in (select(&[Queues::Independent, Queues::Independent, Queues::One][..]), prop::bool::weighted(0.1)),
    ) {
        let pipeline = generate(generator, workers, 2, microbatches);
        let model = model(cluster, pipeline.stages());
        let costs = model.resolve(pipeline.stages(), pipeline.stages()).unwrap().costs;
        let mut timing = Timing::default();
        timing.contention.shared_links = shares_links.then(|| model.cluster().clone());
        timing.contention.slowdown = slowdown;
        timing.noise.slow_workers = slow.into_iter().map(|(rank, factor)| (WorkerId(rank), factor)).collect();
        let symmetry = timing.symmetry(costs.replicas());
        prop_assume!(symmetry.is_some());

        let (mut lowering, mut assumptions) = (Lowering::from(transfers), Assumptions::default());
        (lowering.shard, assumptions.queues, assumptions.cold) = (shard, queues, cold);
        let whole = pipeline.to_program(&costs, lowering).unwrap();
        let folded = pipeline.to_program(&costs.with_symmetry(symmetry), lowering).unwrap();
        prop_assert!(folded.worker_count() < whole.worker_count());
        let completes = assumptions.completes(&whole);
        prop_assert_eq!(assumptions.completes(&folded), completes);
        if completes {
            prop_assert_eq!(figures(&folded, assumptions, &timing), figures(&whole, assumptions, &timing));
        }
    }
}
