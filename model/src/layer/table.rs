//! A table of layers from a table of operators, for the commands that take a schedule and not a whole job.
//!
//! Those commands know one kind of layer, so a model with several gets their mean. They add tensor-parallel
//! collectives themselves, so the times here are the kernels' alone.

use debubble_sim::{Bytes, Nanos};

use super::builder::Builder;
use super::{Calibration, Constants, PartKind, State, Timer};
use crate::architecture::Architecture;
use crate::hardware::Hardware;
use crate::job::{CrossEntropy, Job, JobOptions, Sharding};
use crate::{MeasuredTime, Measurement, ModelPart, PointKey, PointOutcome, Table};

impl Table {
    /// Only what its layers keep for the backward.
    #[must_use]
    pub fn layer_activations(&self) -> Self {
        let layers = self.measured().filter(|(key, _)| key.part == ModelPart::Layer && key.context == 0);
        let memory = |costs: &Measurement| Measurement { activation: costs.activation, ..Measurement::default() };
        Self {
            points: layers.map(|(key, costs)| (key, PointOutcome::Measured(memory(costs)))).collect(),
            ..Self::default()
        }
    }
}

impl Architecture {
    /// The parts' costs for `batch` sequences of `tokens`, and for slices of them, on one of `tensor_parallel` GPUs.
    pub fn table(&self, hardware: &Hardware, tensor_parallel: u32, batch: u32, tokens: u32) -> Table {
        let mut table = Table::default();
        let lengths = || (0..10).map(|halvings| tokens >> halvings).filter(|length| *length > 0);
        let plain = [1, batch].into_iter().flat_map(|batch| lengths().map(move |length| (batch, length, 0)));
        let contexts = |length: u32| [(tokens - length) / 2, tokens - length].map(|context| (batch, length, context));
        for (batch, tokens, context) in plain.chain(lengths().take(6).flat_map(contexts)) {
            for part in [ModelPart::Layer, ModelPart::Embedding, ModelPart::Head] {
                let key = PointKey { part, tensor_parallel, batch, context, tokens };
                if context == 0 || part == ModelPart::Layer {
                    table.points.entry(key).or_insert_with(|| PointOutcome::Measured(self.measure(hardware, key)));
                }
            }
        }
        table
    }

    fn measure(&self, hardware: &Hardware, key: PointKey) -> Measurement {
        // The schedule's layout says where multi-token heads go, and whether the head shares the embedding's worker.
        let model = Self { multi_token_heads: 0, tied_embeddings: false, ..self.clone() };
        let options = JobOptions { sharding: Some(Sharding::None), tokens: Some(1), ..JobOptions::default() };
        let job = Job {
            tensor_parallel: key.tensor_parallel,
            expert_tensor_parallel: key.tensor_parallel,
            gpus: key.tensor_parallel,
            sequence_parallel: key.tensor_parallel > 1,
            microbatch_size: key.batch,
            tokens: key.tokens,
            // The loss that `profile` measures is fused like this one.
            cross_entropy: CrossEntropy::Te,
            ..Job::new(&model, &options).expect("one GPU can run any model")
        };
        let (cluster, constants) = (hardware.cluster(), Constants { gpu_spread: 0.0, ..Constants::of(job.framework) });
        let timer = Timer::new(hardware, &cluster, &job, constants, Calibration::default());
        let layer = |(kind, count)| (PartKind::Layer { kind, is_recomputed: false }, count);
        let kinds: Vec<(PartKind, u32)> = match key.part {
            ModelPart::Layer => model.kinds().into_iter().map(layer).collect(),
            ModelPart::Embedding => vec![(PartKind::Embedding, 1)],
            ModelPart::Head => vec![(PartKind::Head, 1)],
        };
        let (mut means, all) = ([0; 6], kinds.iter().map(|(_, count)| f64::from(*count)).sum::<f64>());
        for (kind, count) in kinds {
            let mut builder = Builder::new(kind, &model, &job, &timer);
            builder.earlier_tokens = key.context.into();
            let part = builder.describe().finish().costs(&job, &timer);
            let update = State(&job).update_time(part.parameters, &timer);
            let times = [part.forward.device, part.backward.device, part.backward_input.device, update];
            let sizes = [part.memory.kept, part.memory.kept_for_weight.min(part.memory.kept)];
            for (mean, value) in
                means.iter_mut().zip(times.map(|time| time.0).into_iter().chain(sizes.map(|size| size.0)))
            {
                *mean = ((value as f64 * f64::from(count) / all).round() as u64).saturating_add(*mean);
            }
        }
        let [forward, backward, input, update, activation, kept_for_weight] = means;
        let time = |nanos| Some(MeasuredTime::new(Nanos(nanos)));
        Measurement {
            forward: time(forward),
            backward: time(backward),
            backward_input: time(input),
            backward_weight: time(backward.saturating_sub(input)),
            update: time(update),
            activation: Some(Bytes(activation)),
            kept_for_weight: Some(Bytes(kept_for_weight)),
        }
    }
}
