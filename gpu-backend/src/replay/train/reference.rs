//! One device that runs the whole batch alone, in double precision. It shares no arithmetic with the kernels.

use super::network::{self, Network, PARAMETERS, WIDTH};
use super::optimizer::{EPSILON, FIRST_DECAY, Optimizer, SECOND_DECAY};
use super::setup::TrainSetup;

type Row = [f64; WIDTH];

/// The parameters of each stage after so many steps.
pub(super) fn train(network: Network, setup: &TrainSetup, steps: u32) -> Vec<Vec<f64>> {
    let mut stages: Vec<Vec<f64>> =
        (0..network.stages).map(|stage| network::first_parameters(stage).map(f64::from).collect()).collect();
    let mut moments = vec![[(0.0, 0.0); PARAMETERS]; stages.len()];
    for step in 1..=steps {
        let gradients = gradients(network, &stages);
        for stage in (0..stages.len()).filter(|stage| setup.trains(*stage as u32)) {
            for ((value, moments), gradient) in stages[stage].iter_mut().zip(&mut moments[stage]).zip(gradients[stage])
            {
                *value -= setup.optimizer.learning_rate() * direction(setup.optimizer, step, gradient, moments);
            }
        }
    }
    stages
}

fn direction(optimizer: Optimizer, step: u32, gradient: f64, (first, second): &mut (f64, f64)) -> f64 {
    match optimizer {
        Optimizer::Sgd => gradient,
        Optimizer::Momentum => {
            *first = FIRST_DECAY * *first + gradient;
            *first
        }
        Optimizer::Adam => {
            *first += (1.0 - FIRST_DECAY) * (gradient - *first);
            *second += (1.0 - SECOND_DECAY) * (gradient * gradient - *second);
            let unbiased = |moment: f64, decay: f64| moment / (1.0 - decay.powf(step.into()));
            unbiased(*first, FIRST_DECAY) / (unbiased(*second, SECOND_DECAY).sqrt() + EPSILON)
        }
    }
}

fn gradients(network: Network, stages: &[Vec<f64>]) -> Vec<[f64; PARAMETERS]> {
    let depth = f64::from(network.stages);
    let mut gradients = vec![[0.0; PARAMETERS]; stages.len()];
    for row in 0..network.rows() {
        let (mut x, target) = (to_row(network::inputs(row, 1)), to_row(network::targets(row, 1)));
        let mut tape: Vec<(Row, Row)> = Vec::with_capacity(stages.len());
        for parameters in stages {
            let z = affine(parameters, &x);
            tape.push((x, z));
            x = std::array::from_fn(|j| x[j] + z[j] / (1.0 + (-z[j]).exp()) / depth);
        }
        let mut dy: Row = std::array::from_fn(|j| depth * (x[j] - target[j]) / network.rows() as f64);
        for (((x, z), parameters), gradient) in tape.iter().zip(stages).zip(&mut gradients).rev() {
            let dz: Row = std::array::from_fn(|j| dy[j] * silu_slope(z[j]) / depth);
            for i in 0..WIDTH {
                for j in 0..WIDTH {
                    gradient[i * WIDTH + j] += x[i] * dz[j];
                    dy[i] += parameters[i * WIDTH + j] * dz[j];
                }
                gradient[WIDTH * WIDTH + i] += dz[i];
            }
        }
    }
    gradients
}

fn affine(parameters: &[f64], x: &Row) -> Row {
    let column = |j: usize| (0..WIDTH).map(|i| x[i] * parameters[i * WIDTH + j]).sum::<f64>();
    std::array::from_fn(|j| column(j) + parameters[WIDTH * WIDTH + j])
}

fn silu_slope(z: f64) -> f64 {
    let decay = (-z).exp();
    (1.0 + decay + z * decay) / (1.0 + decay).powi(2)
}

fn to_row(mut values: impl Iterator<Item = f32>) -> Row {
    std::array::from_fn(|_| values.next().expect("a whole row").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tests/pytorch/reference.py` writes the file, and checks it against PyTorch.
    #[test]
    fn it_trains_as_pytorch_does() {
        let file: serde_json::Value = serde_json::from_str(include_str!("tests/pytorch.json")).unwrap();
        let number = |name: &str| file[name].as_u64().unwrap() as u32;
        let network = Network { stages: number("stages"), microbatches: number("microbatches"), replicas: 1 };
        for optimizer in Optimizer::ALL {
            let ours = train(network, &TrainSetup::new(*optimizer), number("steps")).concat();
            let ours: Vec<f64> = ours.into_iter().step_by(number("stride") as usize).collect();
            let theirs: Vec<f64> = serde_json::from_value(file["parameters"][optimizer.name()].clone()).unwrap();
            assert_eq!(ours.len(), theirs.len());
            for (ours, theirs) in ours.iter().zip(theirs) {
                assert!((ours - theirs).abs() < 1e-12, "{optimizer:?}: {ours} against {theirs}");
            }
        }
    }
}
