//! The few constants that one GPU cannot measure. They are fitted to published runs, for each framework and for no model.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::architecture::Architecture;
use crate::job::{Framework, Job};

/// One framework's column of `constants.json`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constants {
    /// The standard deviation of the GPUs' speeds, as a share. All wait for the slowest.
    pub gpu_spread: f64,
    /// The share of a hidden transfer's time by which it slows the kernels beside it.
    pub overlap_slowdown: f64,
    /// How many times longer a cast to FP8 takes than one pass over its tensor.
    pub cast_slowdown: f64,
    /// How many times longer the optimizer and FSDP's copies take than one large kernel.
    pub copy_slowdown: f64,
    /// How many times longer attention takes in the steps of a ring.
    pub ring_slowdown: f64,
    /// How many times longer an exchange of tokens takes than an even all-to-all on idle links.
    pub exchange_slowdown: f64,
    /// The host's time to route one layer's tokens, forward and backward.
    pub routing_host_ms: f64,
    /// The time for which a GPU idles when the host reads a layer's token counts.
    pub routing_sync_ms: f64,
    /// The time for which a microbatch waits for its data, and for its loss to be read.
    pub microbatch_stall_ms: f64,
    /// The time that each forward and backward of a pipeline loses to posting its sends and receives.
    pub pipeline_stall_ms: f64,
}

/// How far predictions were off for published runs of one kind, each model having been left out of the fit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TypicalError {
    /// The kind of job.
    pub jobs: &'static str,
    /// The mean error of the step time, as a share.
    pub mean: f64,
}

impl TypicalError {
    /// That of the runs which are most like `job`.
    pub fn of(model: &Architecture, job: &Job) -> Self {
        let (jobs, group) = match model.experts.filter(|_| model.has_experts()) {
            Some(experts) if experts.count > 16 || !job.is_megatron() => ("jobs with many experts", "many-experts"),
            Some(_) => ("jobs with few experts", "few-experts"),
            None if job.is_megatron() => ("dense Megatron jobs", "dense"),
            None if job.gpus == 1 => ("torchtitan on one GPU", "titan-one-gpu"),
            None => ("torchtitan jobs", "titan-cluster"),
        };
        Self { jobs, mean: TYPICAL_ERRORS[group] }
    }
}

static TYPICAL_ERRORS: LazyLock<BTreeMap<&str, f64>> =
    LazyLock::new(|| serde_json::from_str(include_str!("typical_errors.json")).expect("every prediction reads it"));

#[derive(Deserialize)]
struct Table {
    megatron: Constants,
    torchtitan: Constants,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| serde_json::from_str(include_str!("constants.json")).expect("every prediction reads it"));

impl Constants {
    /// Those that are shipped.
    pub fn of(framework: Framework) -> Self {
        match framework {
            Framework::Megatron => TABLE.megatron,
            Framework::Torchtitan => TABLE.torchtitan,
        }
    }
}

/// How a user's cluster differs from the tables: how many times longer each kind of work takes there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Calibration {
    /// Matrix products.
    pub products: f64,
    /// Fused attention.
    pub attention: f64,
    /// All other kernels.
    pub memory_bound: f64,
    /// The host's time to launch them.
    pub host: f64,
    /// Transfers.
    pub links: f64,
}

impl Calibration {
    /// Each factor with its name.
    pub fn factors(&self) -> [(&'static str, f64); 5] {
        let Self { products, attention, memory_bound, host, links } = *self;
        [
            ("products", products),
            ("attention", attention),
            ("other kernels", memory_bound),
            ("host", host),
            ("links", links),
        ]
    }
}

/// The factors in the order of the fields.
impl From<[f64; 5]> for Calibration {
    fn from([products, attention, memory_bound, host, links]: [f64; 5]) -> Self {
        Self { products, attention, memory_bound, host, links }
    }
}

impl Default for Calibration {
    fn default() -> Self {
        [1.0; 5].into()
    }
}
