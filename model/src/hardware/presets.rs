//! The GPUs that debubble knows by name, with figures from NVIDIA's data sheets for the SXM boards.

use std::sync::{Arc, LazyLock};

use debubble_sim::Bytes;
use debubble_sim::internal::{Bandwidth, DefaultLinks};

use super::series::Ratios;
use super::{GpuSpec, Hardware, OperatorTable, Timings};

/// The names that `--gpu` takes.
pub const GPU_NAMES: [&str; 4] = ["h100", "h200", "a100", "b200"];

const MIB: u64 = 1 << 20;

static H100: LazyLock<Arc<Ratios>> = LazyLock::new(|| shipped(include_str!("../../tables/h100.json"), &h100()));
static H200: LazyLock<Arc<Ratios>> = LazyLock::new(|| shipped(include_str!("../../tables/h200.json"), &h200()));

fn shipped(text: &str, gpu: &GpuSpec) -> Arc<Ratios> {
    let table = OperatorTable::parse(text).expect("a test reads the shipped tables");
    Arc::new(Ratios::new(&table, gpu).expect("a test reads the shipped tables"))
}

fn h100() -> GpuSpec {
    GpuSpec {
        name: "h100".into(),
        memory: Bytes(81_079 * MIB),
        bf16_peak: 989.4e12,
        fp8_peak: Some(1978.9e12),
        memory_bandwidth: 3.35e12,
        sustained_share: None,
    }
}

fn h200() -> GpuSpec {
    GpuSpec { name: "h200".into(), memory: Bytes(143_156 * MIB), memory_bandwidth: 4.8e12, ..h100() }
}

fn a100() -> GpuSpec {
    GpuSpec {
        name: "a100".into(),
        memory: Bytes(81_150 * MIB),
        bf16_peak: 312e12,
        fp8_peak: None,
        memory_bandwidth: 2.039e12,
        // A guess: an A100 is held back by its power limit less than an H100.
        sustained_share: Some(0.8),
    }
}

fn b200() -> GpuSpec {
    GpuSpec {
        name: "b200".into(),
        memory: Bytes(182_600 * MIB),
        bf16_peak: 2250e12,
        fp8_peak: Some(4500e12),
        memory_bandwidth: 7.7e12,
        sustained_share: None,
    }
}

/// The H100's table, to be scaled to another GPU.
pub(super) fn scaled() -> Timings {
    Timings { ratios: H100.clone(), measured_in: None }
}

impl Hardware {
    /// The GPU whose table is scaled to those that have none.
    pub fn reference_gpu() -> GpuSpec {
        h100()
    }

    /// One of [`GPU_NAMES`], in any letter case.
    pub fn preset(name: &str) -> Option<Self> {
        let measured = |ratios: &Arc<Ratios>, name: &str| Timings {
            ratios: ratios.clone(),
            measured_in: Some(format!("the shipped {name} table")),
        };
        let links = |inside: u64, between: u64| DefaultLinks {
            inside_node: Bandwidth(inside * 1_000_000_000),
            between_nodes: Bandwidth(between * 1_000_000_000),
        };
        let (gpu, links, mut timings) = match name.to_ascii_lowercase().as_str() {
            "h100" => (h100(), DefaultLinks::H100, vec![measured(&H100, "h100")]),
            "h200" => (h200(), DefaultLinks::H100, vec![measured(&H200, "h200")]),
            "a100" => (a100(), links(300, 25), vec![]),
            "b200" => (b200(), links(900, 50), vec![]),
            _ => return None,
        };
        timings.push(scaled());
        Some(Self { gpu, gpus_per_node: 8, links, timings })
    }
}
