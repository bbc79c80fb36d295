//! The options of `profile`.

use std::path::PathBuf;

use debubble_model::ModelPart;
use debubble_sim::{Bytes, Nanos};

use crate::files::Input;
use crate::spec::{Choice, Value, spec};

/// The smallest message that is timed.
pub(super) const SMALLEST_MESSAGE: Bytes = Bytes(1 << 10);

const PARTS: [ModelPart; 3] = [ModelPart::Layer, ModelPart::Embedding, ModelPart::Head];

spec! {
    /// Measure operators, a model's layers or the links on the GPU.
    pub struct ProfileSpec in "Output" {
        /// The table to write, or to add to
        ///
        /// Without --model or --links it is an operator table, which times any model and takes under two minutes.
        /// It is saved after each measurement. Run the same command again to resume, or give other sizes to add them.
        output: Option<PathBuf>,
        /// The parts of a model to measure.
        model: ModelProfileSpec,
        /// The links to measure.
        links: LinkProfileSpec,
    }
}

spec! {
    /// Times a transformer layer, the embedding and the head in bf16, at every combination of the sizes given.
    pub struct ModelProfileSpec in "Model" {
        /// Measure this model: a preset such as llama3-8b, or a Hugging Face config.json
        ///
        /// A transformer layer, the embedding and the head are timed in bf16, at every combination of the sizes given.
        model: Option<Input> as "NAME|FILE",
        /// The parts to measure. Defaults to all three
        parts: Vec<ModelPart>,
        /// Tensor-parallel sizes. One GPU's shard is measured. Defaults to 1
        tensor_parallel: Vec<u32> as "N,...",
        /// Sequences in a microbatch. Defaults to sizes from 1 to 4
        microbatch_size | micro_batch_size: Vec<u32> as "N,...",
        /// Sequence lengths. Defaults to lengths from 128 to 8192
        tokens | seq_length: Vec<u32> as "N,...",
        /// Counts of earlier tokens that attention also reads, besides 0. Defaults to a few, or to none with --tokens
        context: Vec<u32> as "N,...",
        /// How long each point runs before it is timed. Defaults to 500ms
        warm_up | warmup: Option<Nanos>,
        /// The least time for which each point is timed. Defaults to 500ms, or to 800ms for a batch of operators
        time: Option<Nanos>,
        /// The least number of times that each point is timed. Defaults to 5, or to 3 for operators
        repeats: Option<u32> where is_repeat_count,
        /// Also write the layer's points to this file, in TeraPipe's format
        terapipe: Option<PathBuf>,
    }
}

spec! {
    /// Times NCCL's sends and collectives.
    pub struct LinkProfileSpec in "Links" {
        /// Measure NCCL's sends and collectives, on this machine or under torchrun, mpirun or srun
        links: bool,
        /// How many ranks take part. Defaults to the launcher's processes, or to the GPUs here, and at least 2
        workers: Option<u32> where is_rank_count,
        /// Measure on a communicator of each of these sizes. Defaults to all ranks, and to those of one machine
        ///
        /// NCCL gives each pair of ranks fewer channels and buffers in a larger communicator, so even a send's time
        /// depends on the size. A communicator of size N has the first N ranks.
        communicator_size: Vec<u32> as "N,..." where is_rank_count,
        /// The largest message. Defaults to 256MiB, or to 16MiB if ranks share a GPU
        largest: Option<Bytes> where is_message_size,
    }
}

fn is_repeat_count(count: &u32) -> Result<(), &'static str> {
    if (1..=10_000).contains(count) { Ok(()) } else { Err("give a number from 1 to 10000") }
}

fn is_rank_count(count: &u32) -> Result<(), &'static str> {
    if (2..=4096).contains(count) { Ok(()) } else { Err("give a number from 2 to 4096") }
}

fn is_message_size(size: &Bytes) -> Result<(), String> {
    if *size >= SMALLEST_MESSAGE { Ok(()) } else { Err(format!("it must be at least {SMALLEST_MESSAGE}")) }
}

impl Value for ModelPart {
    const NAME: &'static str = "PART,...";
    const IS_COMMA_SEPARATED: bool = true;

    fn choices() -> Vec<Choice> {
        PARTS.iter().map(|part| Choice { name: part.name(), help: "" }).collect()
    }

    fn parse(text: &str) -> Result<Self, String> {
        Self::choose(text, &PARTS)
    }
}
