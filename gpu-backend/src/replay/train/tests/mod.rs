//! Training with the plans of real schedules, without a GPU.

mod interpreter;
mod refusals;

use debubble_schedules::internal::{
    CostModel, CostOptions, Ddp, Fsdp, Layer, Reshard, SingleProcess, Slicing, TeraPipe,
};
use debubble_schedules::{Costs, Generator, Lowering, Pipeline, PyTorchCsv, Shape, StageCosts, Transfers};
use debubble_sim::{Assumptions, Bytes, Graph, Nanos, Program, ProgramFile, WorkerId};

use super::plan::WorkerPlan;
use super::shape::TrainingShape;
use super::{Accuracy, Optimizer, TrainSetup};

const STEPS: u32 = 3;

fn accuracy(program: &Program, setup: &TrainSetup) -> Accuracy {
    interpreter::train(program, setup, STEPS).accuracy(program, setup).unwrap()
}

/// Holds the parameters against the reference, and the allocator's peaks against the simulation.
#[track_caller]
fn check(what: &str, program: &Program, setup: &TrainSetup) {
    let trained = interpreter::train(program, setup, STEPS);
    let accuracy = trained.accuracy(program, setup).unwrap();
    assert!(accuracy.error < 1e-6 && accuracy.movement > 1e-2, "{what}: {accuracy:?}");
    let graph = Graph::new(program, Assumptions::default());
    let timeline = graph.simulate();
    let peak = |worker| timeline.memory(worker).map(|sample| sample.held.activations).max().unwrap();
    let simulated: Vec<Bytes> = program.workers().map(peak).collect();
    assert_eq!(trained.peak_activations().collect::<Vec<_>>(), simulated, "{what}");
}

/// Uneven times, and the network's own sizes.
fn costs(pipeline: &Pipeline, replicas: u32, update: Nanos) -> Costs {
    let mut options = CostOptions::default();
    options.cluster.replicas = replicas;
    let mut costs = CostModel::new(options).unwrap().resolve(pipeline.stages(), pipeline.stages()).unwrap().costs;
    for (index, stage) in (0..).zip(&mut costs.stages) {
        let time = |turn: u64| Nanos::from_micros(100 + 400 * ((index + turn) % 3));
        *stage = StageCosts::new(time(0), time(1), time(2));
        (stage.activation, stage.kept_for_weight) = (TrainSetup::ACTIVATION, TrainSetup::KEPT_FOR_WEIGHT);
        stage.update = update;
    }
    costs.message = TrainSetup::INPUT;
    costs
}

fn lowering(transfers: Transfers) -> Lowering {
    let mut lowering = Lowering::from(transfers);
    lowering.sum_copies = true;
    lowering
}

fn pipelines() -> impl Iterator<Item = (&'static str, Pipeline)> {
    let slices = TeraPipe::new(3, 2).unwrap().pipeline(&Slicing::equal(1, 64, 3).unwrap()).unwrap();
    let built = |generator: &Generator| (generator.name(), generator.generate(Shape::new(4, 8)).unwrap());
    Generator::ALL.iter().map(built).chain([("terapipe", slices)])
}

/// The optimizers in turn.
fn setups() -> impl Iterator<Item = TrainSetup> {
    Optimizer::ALL.iter().copied().map(TrainSetup::new).cycle()
}

fn from_csv(text: &str, replicas: u32) -> Program {
    let csv = PyTorchCsv::parse(text).unwrap();
    csv.placed().unwrap().to_program(&costs(csv.pipeline(), replicas, Nanos::ZERO), Transfers::PyTorch).unwrap()
}

fn parse(workers: &str) -> Program {
    ProgramFile::parse(&format!(r#"{{"version": 1, "workers": {workers}}}"#)).unwrap().program
}

/// Layers of two tensors each. The second layer has none.
fn layers(update: Nanos) -> Vec<Layer> {
    let layer = |index: u64| {
        let tensors = vec![Bytes(100); if index == 1 { 0 } else { 2 }];
        let mut layer = Layer::new("layer", tensors, Nanos::from_micros(100), Nanos::from_micros(200));
        (layer.activation, layer.update) = (TrainSetup::ACTIVATION, update);
        layer
    };
    (0..5).map(layer).collect()
}

#[test]
fn every_pipeline_trains_under_every_placement_that_takes_it() {
    let mut setups = setups();
    for (name, pipeline) in pipelines() {
        let costs = costs(&pipeline, 1, Nanos::ZERO);
        for transfers in Transfers::ALL.iter().copied().filter(|transfers| *transfers != Transfers::Tuned) {
            match pipeline.to_program(&costs, lowering(transfers)) {
                Ok(program) => check(&format!("{name}, {transfers:?}"), &program, &setups.next().unwrap()),
                Err(error) => assert!(transfers.is_megatrons(), "{name}: {error}"),
            }
        }
    }
}

#[test]
fn every_pipeline_trains_with_recomputation() {
    for ((name, pipeline), setup) in pipelines().zip(setups()) {
        let costs = costs(&pipeline, 1, Nanos::from_micros(50)).with_recomputation();
        let program = pipeline.to_program(&costs, lowering(Transfers::Overlap)).unwrap();
        check(name, &program, &TrainSetup { recompute: true, ..setup });
    }
}

#[test]
fn every_pipeline_trains_in_replicas_whole_or_sharded() {
    for ((name, pipeline), setup) in pipelines().zip(setups()) {
        for (replicas, shard, update) in [(2, false, 50), (3, true, 0), (2, true, 50)] {
            let mut lowering = lowering(Transfers::Overlap);
            lowering.shard = shard;
            let program = pipeline.to_program(&costs(&pipeline, replicas, Nanos::from_micros(update)), lowering);
            check(&format!("{name}, {replicas} replicas, shard {shard}"), &program.unwrap(), &setup);
        }
    }
}

#[test]
fn stages_that_are_gathered_and_reduced_by_layer_train() {
    for (generator, workers) in [(Generator::OneFOneB, 1), (Generator::LoopedBfs, 2), (Generator::ZbV, 2)] {
        let pipeline = generator.generate(Shape::new(workers, 2)).unwrap();
        let mut costs = costs(&pipeline, 2, Nanos::ZERO);
        for stage in &mut costs.stages {
            (stage.layers, stage.resident.weights, stage.resident.gradients) = (3, Bytes(90 << 20), Bytes(90 << 20));
        }
        for shard in [false, true] {
            let mut lowering = lowering(Transfers::Overlap);
            lowering.shard = shard;
            let program = pipeline.to_program(&costs, lowering).unwrap();
            assert!(program.ops().any(|op| program.is_later_part(op.id())));
            check(&format!("{generator:?}, shard {shard}"), &program, &TrainSetup::default());
        }
    }
}

#[test]
fn gathered_weights_give_their_memory_to_the_next_stages() {
    let layers = vec![layers(Nanos::ZERO).remove(0); 12];
    let floats = |reshard| {
        let mut fsdp = Fsdp::new(2);
        fsdp.reshard = reshard;
        let program = fsdp.to_program(&layers).unwrap();
        WorkerPlan::new(&program, &TrainingShape::of(&program).unwrap(), &TrainSetup::default(), WorkerId(0))
            .unwrap()
            .floats
    };
    assert!(floats(Reshard::AfterForward) < floats(Reshard::AfterBackward));
}

#[test]
fn data_parallel_schedules_train() {
    for (setup, (workers, update)) in setups().zip([(1, 0), (2, 50), (3, 0), (5, 50)]) {
        let (layers, setup) = (layers(Nanos::from_micros(update)), TrainSetup { frozen_stages: vec![1], ..setup });
        for bucket_size in [1, 300, 10_000] {
            let mut ddp = Ddp::new(workers);
            (ddp.microbatches, ddp.bucket_size) = (2, Some(Bytes(bucket_size)));
            check(&format!("{ddp:?}"), &ddp.to_program(&layers).unwrap(), &setup);
        }
        for (prefetch, reshard) in [(0, Reshard::AfterForward), (2, Reshard::AfterForward), (1, Reshard::AfterBackward)]
        {
            let mut fsdp = Fsdp::new(workers);
            (fsdp.microbatches, fsdp.prefetch, fsdp.reshard) = (2, prefetch, reshard);
            check(&format!("{fsdp:?}"), &fsdp.to_program(&layers).unwrap(), &setup);
        }
        let process = SingleProcess::new(workers, Nanos::from_micros(10));
        check(&format!("{process:?}"), &process.to_program(&layers).unwrap(), &setup);
    }
}

#[test]
fn rounding_stays_within_the_tolerance_over_the_most_steps() {
    let pipeline = Generator::OneFOneB.generate(Shape::new(2, 2)).unwrap();
    let program = pipeline.to_program(&costs(&pipeline, 1, Nanos::ZERO), Transfers::Overlap).unwrap();
    for setup in setups().take(3) {
        let accuracy = interpreter::train(&program, &setup, TrainSetup::MAX_STEPS).accuracy(&program, &setup).unwrap();
        assert!(accuracy.error < TrainSetup::TOLERANCE / 5.0, "{setup:?}: {accuracy:?}");
    }
}

const SOUND: &str = "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0RECV_B1,0B0,0B1,0REDUCE_GRAD
1RECV_F0,1RECV_F1,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1,1REDUCE_GRAD";

#[test]
fn two_swapped_receives_spoil_the_parameters() {
    for setup in setups().take(3) {
        check("as written", &from_csv(SOUND, 1), &setup);
        for (right, swapped) in [("1RECV_F0,1RECV_F1", "1RECV_F1,1RECV_F0"), ("0RECV_B0,0RECV_B1", "0RECV_B1,0RECV_B0")]
        {
            let accuracy = accuracy(&from_csv(&SOUND.replace(right, swapped), 1), &setup);
            assert!(accuracy.error > 1e-2, "{swapped}: {accuracy:?}");
        }
    }
}

#[test]
fn gradients_that_are_not_summed_spoil_the_parameters() {
    let setup = TrainSetup::default();
    check("as written", &from_csv(SOUND, 2), &setup);
    for faulty in ["0B1", "0REDUCE_GRAD,0WAIT_REDUCE_GRAD,0B1"] {
        let accuracy = accuracy(&from_csv(&SOUND.replace("0B1,0REDUCE_GRAD", faulty), 2), &setup);
        assert!(accuracy.error > 1e-2 && accuracy.stage == 0, "{faulty}: {accuracy:?}");
    }
    let dualpipe = Generator::DualPipe.generate(Shape::new(4, 8)).unwrap();
    let apart = dualpipe.to_program(&costs(&dualpipe, 1, Nanos::ZERO), Transfers::Overlap).unwrap();
    assert!(accuracy(&apart, &setup).error > 1e-2);
}

#[test]
fn a_forward_that_does_not_wait_for_its_receive_spoils_the_parameters() {
    let mut text = Vec::new();
    from_csv(SOUND, 1).write_json(&mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    check("exported", &ProgramFile::parse(&text).unwrap().program, &TrainSetup::default());
    let is_compute_wait = |line: &&str| line.contains(r#""op":"wait""#) && !line.contains("stream");
    let hasty: String = text.lines().filter(|line| !is_compute_wait(line)).collect();
    assert!(accuracy(&ProgramFile::parse(&hasty).unwrap().program, &TrainSetup::default()).error > 1e-2);
}

#[test]
#[ignore = "needs NVRTC, from a CUDA toolkit or PyTorch"]
fn the_kernels_compile() {
    for source in [&super::device::source(), include_str!("../../kernels.cu")] {
        crate::cuda::compile(source, (9, 0), (13, 0)).unwrap_or_else(|error| panic!("{error}"));
    }
}
