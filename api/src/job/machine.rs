//! A job's GPUs and links.

use debubble_model::hardware::{GPU_NAMES, Hardware};
use debubble_sim::internal::{Bandwidth, Cluster, LinkSpeed, did_you_mean};
use debubble_sim::{Nanos, Warning};

use crate::costs::{load_costs, parsed};
use crate::error::{Error, Result};
use crate::files::{Files, Input};
use crate::spec::{at_least_one, parses_as, spec};

spec! {
    /// The GPUs of a job and their links.
    pub struct MachineSpec in "Cluster" {
        /// h100, h200, a100, b200, or a file that describes another GPU. Defaults to h100
        gpu: Option<Input> as "NAME|FILE",
        /// GPUs that NVLink joins. Defaults to 8
        gpus_per_node: Option<u32> where at_least_one,
        /// An operator table from `debubble profile`, or an nccl-tests log. May be repeated
        costs: Vec<Input>,
        /// The time of an empty message inside a node
        latency: Option<Nanos>,
        /// A GPU's bandwidth inside its node, such as 450GB/s
        bandwidth: Option<String> as "RATE" where parses_as::<Bandwidth>,
        /// The time of an empty message between nodes
        inter_node_latency: Option<Nanos>,
        /// A NIC's bandwidth, such as 400Gb/s
        inter_node_bandwidth: Option<String> as "RATE" where parses_as::<Bandwidth>,
        /// The NICs that a node's GPUs share. Defaults to one for each GPU
        nics_per_node: Option<u32> where at_least_one,
    }
}

impl MachineSpec {
    pub(crate) fn load(&self, files: &Files, warnings: &mut Vec<Warning>) -> Result<(Hardware, Cluster)> {
        let mut hardware = load_hardware(self.gpu.as_ref().unwrap_or(&"h100".into()), files)?;
        hardware.gpus_per_node = self.gpus_per_node.unwrap_or(hardware.gpus_per_node);
        let mut cluster = hardware.cluster();
        cluster.inside_node = LinkSpeed::new(self.latency, parsed(&self.bandwidth, "bandwidth")?);
        cluster.between_nodes =
            LinkSpeed::new(self.inter_node_latency, parsed(&self.inter_node_bandwidth, "inter_node_bandwidth")?);
        cluster.nics_per_node = self.nics_per_node.or(cluster.nics_per_node);
        if cluster.nics_per_node.is_some_and(|nics| !hardware.gpus_per_node.is_multiple_of(nics)) {
            return Err(Error::in_field(
                "nics_per_node",
                format!("it must divide a node's {} GPUs", hardware.gpus_per_node),
            ));
        }
        for input in &self.costs {
            let Some(table) = load_costs(input, &mut hardware, files, warnings)? else { continue };
            if table.links.is_empty() {
                return Err(Error::at(
                    input,
                    "this table times whole layers or stages, and a job needs an operator table or an nccl-tests log",
                ));
            }
            cluster.curves.extend(table.links.into_iter().map(|curve| (input.to_string(), curve)));
        }
        Ok((hardware, cluster))
    }
}

/// A GPU's name, or a file that describes one.
pub(crate) fn load_hardware(gpu: &Input, files: &Files) -> Result<Hardware> {
    match gpu.name().map(|name| (name, Hardware::preset(name))) {
        Some((_, Some(preset))) => Ok(preset),
        Some((name, None)) if !gpu.exists() && !name.ends_with(".json") => {
            let (known, hint) = (GPU_NAMES.join(", "), did_you_mean(name, GPU_NAMES));
            Err(Error::in_field("gpu", format!("`{name}` is neither a file nor one of {known}{hint}")))
        }
        _ => Hardware::parse(&files.read_text(gpu)?).map_err(|error| Error::at(gpu, error)),
    }
}
