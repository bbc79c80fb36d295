//! The GPU's outputs and gradients against an f64 reference.
//!
//! The reference has no backward of its own that could share a mistake. A gradient is held against
//! how the reference's loss changes along random directions, whose errors estimate that of the whole tensor.

mod reference;

use half::bf16;

use super::modules::{Linear, Norm};
use super::*;
use crate::cuda::Gpu;
use crate::profile::compute::{AdamState, Element, Matrix};
use reference::{Values, dot};

/// Errors are relative, in the Euclidean norm. Rounding to bf16 once gives about 0.2%.
const OUTPUT_TOLERANCE: f64 = 0.01;
const GRADIENT_TOLERANCE: f64 = 0.025;
const DIRECTIONS: u64 = 6;

fn compute() -> ComputeStream {
    let gpu = Gpu::open().unwrap();
    ComputeStream::new(&gpu, gpu.context.new_stream().unwrap(), None).unwrap()
}

/// A small model whose sizes all differ, so that none can stand in for another.
fn shard(preset: &str, kv_heads: u32, head_dim: u32, key: PointKey) -> Shard {
    let mut model = ModelShape::preset(preset).unwrap();
    (model.hidden, model.ffn, model.vocabulary) = (136, 304, 2500);
    (model.heads, model.kv_heads, model.head_dim) = (4, kv_heads, head_dim);
    Shard::new(&model, key)
}

fn read<T: Element + Into<f64>>(matrix: &Matrix<T>) -> Vec<f64> {
    matrix.read().unwrap().into_iter().map(Into::into).collect()
}

/// What the GPU was given, and the gradients that it found.
#[derive(Default)]
struct Case {
    values: Values,
    gradients: Values,
}

impl Case {
    fn constant(&mut self, name: &str, values: Vec<f64>) {
        self.values.insert(name.into(), values);
    }

    fn variable(&mut self, name: &str, values: Vec<f64>, gradients: Vec<f64>) {
        self.constant(name, values);
        self.gradients.insert(name.into(), gradients);
    }

    /// Two microbatches have run, so the gradients must have doubled.
    fn parameter(&mut self, name: &str, parameter: &Parameter, bias: Option<&Parameter>) {
        let named = [(name.to_owned(), parameter)].into_iter().chain(bias.map(|bias| (format!("{name}.bias"), bias)));
        for (name, parameter) in named {
            let gradients = read(&parameter.gradients).iter().map(|sum| sum / 2.0).collect();
            self.variable(&name, read(&parameter.weights), gradients);
        }
    }

    fn linear(&mut self, name: &str, linear: &Linear) {
        self.parameter(name, &linear.matrix, linear.bias.as_ref());
    }

    fn norm(&mut self, name: &str, norm: &Norm) {
        self.parameter(name, &norm.gain, norm.bias.as_ref());
        self.constant(&format!("{name}.gathered"), read(&norm.output));
    }

    /// The loss is the dot product of the output and `d_output`.
    fn check(&self, shard: &Shard, forward: fn(&Shard, &Values) -> Vec<f64>, output: &[f64], d_output: &[f64]) {
        let expected = forward(shard, &self.values);
        assert_eq!(output.len(), expected.len());
        let difference: Vec<f64> = output.iter().zip(&expected).map(|(a, b)| a - b).collect();
        let output_error = (dot(&difference, &difference) / dot(&expected, &expected)).sqrt();

        let error = |name: &String, gradient: &[f64]| {
            let miss = |seed| {
                let mut random = fastrand::Rng::with_seed(seed);
                let direction: Vec<f64> = gradient.iter().map(|_| if random.bool() { 1.0 } else { -1.0 }).collect();
                let (mut moved, step) = (self.values.clone(), 1e-7);
                moved.get_mut(name).unwrap().iter_mut().zip(&direction).for_each(|(value, way)| *value += step * way);
                let slope = (dot(&forward(shard, &moved), d_output) - dot(&expected, d_output)) / step;
                (slope - dot(gradient, &direction)).powi(2)
            };
            ((0..DIRECTIONS).map(miss).sum::<f64>() / DIRECTIONS as f64 / dot(gradient, gradient)).sqrt()
        };
        let errors: Vec<(&String, f64)> = std::thread::scope(|scope| {
            let jobs = self.gradients.iter().map(|(name, gradient)| scope.spawn(move || (name, error(name, gradient))));
            jobs.collect::<Vec<_>>().into_iter().map(|job| job.join().unwrap()).collect()
        });
        println!("output {output_error:.4}, gradients {errors:.4?}");
        assert!(output_error < OUTPUT_TOLERANCE && errors.iter().all(|(_, error)| *error < GRADIENT_TOLERANCE));
    }
}

/// Two microbatches, as the gradients of parameters must add up and nothing else may.
fn run_twice(compute: &ComputeStream, part: &dyn Part) {
    for _ in 0..2 {
        part.forward(compute)
            .and_then(|()| part.backward_input(compute))
            .and_then(|()| part.backward_weight(compute))
            .unwrap();
    }
}

fn check_layer(shard: Shard) {
    let compute = compute();
    let layer = Layer::new(&compute, &shard).unwrap();
    // The reference has only this GPU's rows of the output, so the others' gradients are zero.
    for gathered in [&layer.d_output, &layer.d_middle] {
        let mut values = gathered.read().unwrap();
        values[shard.own_rows * shard.hidden..].fill(bf16::ZERO);
        gathered.write(&values).unwrap();
    }
    run_twice(&compute, &layer);

    let mut case = Case::default();
    case.variable("input", read(&layer.first_norm.input), read(&layer.d_input));
    let context_length = shard.attention.context * shard.attention.batch * shard.attention.qkv_width();
    let [qkv, d_qkv, ..] = layer.attention.matrices();
    match [qkv, d_qkv].map(|matrix| read(matrix)[..context_length].to_vec()) {
        [context, _] if context.is_empty() => case.constant("context", context),
        [context, d_context] => case.variable("context", context, d_context),
    }
    case.norm("first_norm", &layer.first_norm);
    case.norm("second_norm", &layer.second_norm);
    for (name, linear) in [("qkv", &layer.qkv), ("out", &layer.out), ("up", &layer.up), ("down", &layer.down)] {
        case.linear(name, linear);
    }
    case.check(&shard, reference::layer, &read(&layer.output), &read(&layer.d_output));
}

fn key(batch: u32, tokens: u32) -> PointKey {
    PointKey::new(ModelPart::Layer, batch, tokens)
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_llama_layer_with_grouped_heads() {
    check_layer(shard("llama3-8b", 2, 128, key(1, 160)));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_gpt_layer() {
    check_layer(shard("gpt3-1b", 4, 80, key(2, 77)));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_llama_layer_after_a_context() {
    check_layer(shard("llama3-8b", 2, 128, key(2, 40).with_context(150)));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_shard_of_a_gpt_layer_after_a_context() {
    check_layer(shard("gpt3-1b", 4, 64, key(3, 8).with_context(128).with_tensor_parallel(2)));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_shard_of_a_llama_layer_that_repeats_its_key_value_head() {
    check_layer(shard("llama3-8b", 1, 64, key(2, 128).with_tensor_parallel(2)));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_shard_of_the_embedding() {
    let (compute, shard) = (compute(), shard("llama3-8b", 2, 64, key(2, 500).with_tensor_parallel(2)));
    let embedding = Embedding::new(&compute, &shard).unwrap();
    run_twice(&compute, &embedding);
    let mut case = Case::default();
    case.parameter("table", &embedding.table, None);
    case.constant("tokens", read(&embedding.tokens));
    case.check(&shard, reference::embedding, &read(&embedding.output), &read(&embedding.d_output));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_head_whole_and_sharded() {
    let compute = compute();
    for (preset, gpus) in [("llama3-8b", 1), ("gpt3-1b", 2)] {
        let shard = shard(preset, 4, 64, key(2, 30).with_tensor_parallel(gpus));
        let head = Head::new(&compute, &shard).unwrap();
        run_twice(&compute, &head);
        let mut case = Case::default();
        case.variable("input", read(&head.norm.input), read(&head.d_input));
        case.constant("targets", read(&head.targets));
        case.norm("norm", &head.norm);
        case.linear("projection", &head.projection);
        let losses: Vec<f64> = read(&head.losses).into_iter().step_by(2).collect();
        case.check(&shard, reference::head, &losses, &vec![1.0 / shard.rows as f64; shard.rows]);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn adam_takes_three_steps() {
    let compute = compute();
    let parameter = Parameter::new(&compute, 33, 40, 0.0, 0.01).unwrap();
    let [beta1, beta2] = AdamState::BETAS.map(f64::from);
    let mut expected: Vec<[f64; 3]> = read(&parameter.weights).into_iter().map(|weight| [weight, 0.0, 0.0]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for step in 1..=3 {
        parameter.gradients.write(&expected.iter().map(|_| random.f32() - 0.5).collect::<Vec<_>>()).unwrap();
        for ([weight, mean, square], gradient) in expected.iter_mut().zip(read(&parameter.gradients)) {
            *mean = beta1 * *mean + (1.0 - beta1) * gradient;
            *square = beta2 * *square + (1.0 - beta2) * gradient * gradient;
            let deviation = (*square / (1.0 - beta2.powi(step))).sqrt() + 1e-8;
            *weight -= f64::from(AdamState::RATE) * *mean / (1.0 - beta1.powi(step)) / deviation;
        }
        parameter.update(&compute).unwrap();
    }
    let masters = parameter.masters.read().unwrap();
    assert!(masters.iter().zip(&expected).all(|(master, [weight, ..])| (f64::from(*master) - weight).abs() < 1e-8));
    assert_eq!(parameter.weights.read().unwrap(), masters.into_iter().map(bf16::from_f32).collect::<Vec<_>>());
    assert!(read(&parameter.gradients).iter().all(|gradient| *gradient == 0.0));
}

#[test]
fn a_shard_repeats_key_value_heads_and_pads_the_vocabulary() {
    let shard = Shard::new(&ModelShape::preset("llama3-70b").unwrap(), key(1, 100).with_tensor_parallel(16));
    assert_eq!((shard.attention.heads, shard.attention.kv_heads), (4, 1));
    assert_eq!((shard.ffn, shard.vocabulary, shard.own_rows), (1792, 8064, 7));
}
