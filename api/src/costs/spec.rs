//! The options that say what compute and transfers cost.

use debubble_schedules::internal::Layout;
use debubble_sim::internal::Bandwidth;
use debubble_sim::{Bytes, Nanos};

use crate::files::Input;
use crate::spec::{PerStage, at_least_one, parses_as, spec};

spec! {
    /// What compute and messages cost. An option overrides a table, and a table overrides a default.
    pub struct CostSpec in "Costs (a list has one value for each stage; with layers, values are for one layer)" {
        /// A preset such as llama3-8b, or a Hugging Face config.json
        model: Option<Input> as "NAME|FILE",
        /// A latency table or an nccl-tests log. May be repeated
        ///
        /// A table may be debubble's or TeraPipe's. Other options override it.
        costs: Vec<Input>,
        /// Split this many layers over the stages. Earlier stages take any extra
        layers: Option<u32> where at_least_one,
        /// The layers of each stage, as in 3,4,4,3, or a Megatron layout string
        layout: Option<String> as "SPLIT" where parses_as::<Layout>,
        /// How many stages the costs are given for. They are then spread over the schedule's own stages
        cost_stages: Option<u32> where at_least_one,
        /// Sequences in a microbatch. Defaults to 1
        microbatch_size | micro_batch_size: Option<u32> where at_least_one,
        /// The sequence length. Defaults to the model's, or to the longest in the table
        tokens | seq_length: Option<u32> where at_least_one,
        /// The forward pass (F). Defaults to 1ms
        forward: Option<PerStage<Nanos>>,
        /// The whole backward pass (B). Defaults to I + W
        backward: Option<PerStage<Nanos>>,
        /// The input gradient (I). Defaults to --backward minus --backward-weight, or to half of --backward.
        /// Without --backward, it equals --forward
        backward_input: Option<PerStage<Nanos>>,
        /// The weight gradient (W). Defaults to --backward minus --backward-input, or to half of --backward.
        /// Without --backward, it equals --forward
        backward_weight: Option<PerStage<Nanos>>,
        /// A forward overlapped with a backward, listed by the stage of the forward. Defaults to their sum
        forward_backward: Option<PerStage<Nanos>>,
        /// The optimizer step. Defaults to the table's, or to 0
        update: Option<PerStage<Nanos>>,
        /// Memory held from the start of F to the end of B or W
        activation: Option<PerStage<Bytes>>,
        /// The part of --activation that W still needs after I has ended. Defaults to all of it
        kept_for_weight: Option<PerStage<Bytes>>,
        /// The size of the parameters. Defaults to the model's, or to 0
        weights: Option<PerStage<Bytes>>,
        /// The size of the gradients. Defaults to the model's, or to --weights
        gradients: Option<PerStage<Bytes>>,
        /// The size of the optimizer state. Defaults to 6 times --weights
        optimizer_state: Option<PerStage<Bytes>>,
        /// The size of one message between stages. Defaults to the model's, or to 0
        message: Option<Bytes>,
        /// The time of one message between two workers
        ///
        /// Defaults to the time that the links give, or to 0.
        transfer_time: Option<Nanos>,
        /// The GPUs and their links.
        cluster: ClusterSpec,
    }
}

spec! {
    /// The GPUs and their links.
    pub struct ClusterSpec in "Cluster" {
        /// GPUs in each worker. Defaults to 1
        ///
        /// It selects the table's points, divides memory and messages, and adds each layer's collectives to its time.
        tensor_parallel: Option<u32> where at_least_one,
        /// Data-parallel copies of the pipeline. Defaults to 1
        replicas | data_parallel: Option<u32> where at_least_one,
        /// GPUs in a node. Without it, all are in one node
        ///
        /// GPUs are numbered by tensor-parallel rank first, then by replica, then by pipeline worker.
        gpus_per_node: Option<u32> where at_least_one,
        /// The time of an empty message from one GPU to another
        latency: Option<Nanos>,
        /// A GPU's bandwidth in each direction, such as 450GB/s. Collectives follow the ring formulas
        bandwidth: Option<String> as "RATE" where parses_as::<Bandwidth>,
        /// The latency between nodes. Defaults to --latency
        inter_node_latency: Option<Nanos>,
        /// A GPU's bandwidth to other nodes, such as 400Gb/s. Defaults to --bandwidth
        inter_node_bandwidth: Option<String> as "RATE" where parses_as::<Bandwidth>,
        /// Transfers that leave or reach one GPU at the same time share its bandwidth
        share_links: bool,
        /// The NICs that a node's GPUs share. Implies --share-links. Defaults to one for each GPU
        nics_per_node: Option<u32> where at_least_one,
        /// How many times slower a worker computes while it takes part in a transfer, such as 1.15
        overlap_slowdown: Option<f64> where is_slowdown,
    }
}

fn is_slowdown(factor: &f64) -> Result<(), &'static str> {
    if (1.0..=100.0).contains(factor) { Ok(()) } else { Err("give a factor from 1 to 100, such as 1.15") }
}
