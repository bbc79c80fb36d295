//! The cluster's options, and what they add to a finished program.

use std::collections::{BTreeMap, HashMap};

use debubble_sim::internal::{Bandwidth, Cluster, Contention, CostNote, LinkOp, LinkSpeed, Origin, Traffic, Transfer};
use debubble_sim::{Nanos, Warning, WorkerId};

use super::{CostArgs, count, facts};
use crate::error::{Error, Result};
use crate::schedule::Schedule;

/// The options that [`CostArgs::apply_links`] reads, which mean something for any program.
pub const LINK_OPTIONS: &[&str] = &[
    "costs",
    "model",
    "tensor-parallel",
    "transfer-time",
    "latency",
    "bandwidth",
    "inter-node-latency",
    "inter-node-bandwidth",
    "gpus-per-node",
    "share-links",
    "nics-per-node",
    "overlap-slowdown",
];

const SENDS_BETWEEN_NODES: &str = "transfer-time between nodes";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// GPUs per worker. It keys the table, divides memory and messages, and adds a layer's collectives [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub tensor_parallel: Option<u32>,
    /// Data-parallel copies of the pipeline [default: 1]
    #[arg(long, value_name = "N", value_parser = count())]
    pub replicas: Option<u32>,
    /// GPUs are numbered tensor-parallel first, then replica, then worker [default: all in one node]
    #[arg(long, value_name = "N", value_parser = count())]
    pub gpus_per_node: Option<u32>,
    /// The time of an empty message from one GPU to another
    #[arg(long, value_name = "TIME")]
    pub latency: Option<Nanos>,
    /// A GPU's bandwidth in each direction, such as 450GB/s. Collectives follow the ring formulas
    #[arg(long, value_name = "RATE")]
    pub bandwidth: Option<Bandwidth>,
    /// The latency between nodes [default: --latency]
    #[arg(long, value_name = "TIME")]
    pub inter_node_latency: Option<Nanos>,
    /// A GPU's bandwidth to other nodes, such as 400Gb/s [default: --bandwidth]
    #[arg(long, value_name = "RATE")]
    pub inter_node_bandwidth: Option<Bandwidth>,
    /// Transfers that leave or reach one GPU at the same time divide its bandwidth
    #[arg(long)]
    pub share_links: bool,
    /// Network cards that a node's GPUs share; implies --share-links [default: one for each GPU]
    #[arg(long, value_name = "N", value_parser = count())]
    pub nics_per_node: Option<u32>,
    /// How many times slower a worker computes while it takes part in a transfer, such as 1.15 [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = slowdown)]
    pub overlap_slowdown: Option<f64>,
}

fn slowdown(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| (1.0..=100.0).contains(factor)).ok_or("give a factor from 1 to 100, such as 1.15")
}

impl ClusterArgs {
    pub(super) fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::default();
        cluster.tensor_parallel = self.tensor_parallel.unwrap_or(1);
        cluster.replicas = self.replicas.unwrap_or(1);
        cluster.gpus_per_node = self.gpus_per_node;
        cluster.inside_node = LinkSpeed::new(self.latency, self.bandwidth);
        cluster.between_nodes = LinkSpeed::new(self.inter_node_latency, self.inter_node_bandwidth);
        cluster.nics_per_node = self.nics_per_node;
        cluster
    }

    fn has_contention(&self) -> bool {
        self.share_links || self.nics_per_node.is_some() || self.overlap_slowdown.is_some_and(|factor| factor > 1.0)
    }
}

impl CostArgs {
    /// Gives a program's untimed transfers their times, and says where those came from.
    pub fn apply_links(&self, schedule: &mut Schedule) -> Result<()> {
        let loaded = self.loaded()?;
        let cluster = loaded.model.cluster();
        let mut timer = Timer { cluster, send_time: self.transfer_time, groups: HashMap::new(), seen: BTreeMap::new() };
        schedule.program.fill_transfer_times(|transfer| Some(timer.time(transfer))).map_err(Error::input)?;
        let (notes, doubts): (Vec<_>, Vec<_>) = timer.seen.into_values().unzip();
        schedule.costs.extend(notes);
        // Costs are worked out before the stages are placed, and so allow for a worker for each stage.
        if cluster.node_of(cluster.gpu_of(WorkerId(schedule.program.worker_count() as u32)).saturating_sub(1)) == 0 {
            schedule.costs.retain(|note| note.cost != SENDS_BETWEEN_NODES);
            schedule.warnings.retain(|warning| !warning.message.starts_with(SENDS_BETWEEN_NODES));
        }
        let has_own_times = schedule.source.is_some() && schedule.pipeline.is_none();
        if has_own_times && !self.costs.is_empty() && cluster.curves.is_empty() {
            let message = "--costs holds no link, and this file has compute times of its own, so it changes nothing";
            schedule.warnings.push(Warning::new("ignored_option", message));
        }
        for warning in loaded.warnings.iter().cloned().chain(doubts.into_iter().flatten()) {
            if !schedule.warnings.contains(&warning) {
                schedule.warnings.push(warning);
            }
        }
        if self.cluster.has_contention() {
            let shared_links =
                (self.cluster.share_links || self.cluster.nics_per_node.is_some()).then(|| cluster.clone());
            let contention = Contention { shared_links, slowdown: self.cluster.overlap_slowdown.unwrap_or(1.0) };
            schedule.timing.contention = contention.clone();
            schedule.reporters.push(Box::new(move |_, timeline| Ok(vec![facts::contention(timeline, &contention)])));
        }
        facts::add_stage_costs(schedule, &loaded.model);
        facts::add_throughput(schedule, &loaded.model);
        Ok(())
    }

    /// For a command that times each op on its own, a warning if the options ask for more.
    /// `subject` goes before "leaves out".
    pub fn contention_left_out(&self, subject: &str) -> Option<Warning> {
        let message = format!("{subject} leaves out shared links and --overlap-slowdown; only `simulate` applies them");
        self.cluster.has_contention().then(|| Warning::new("contention_left_out", message))
    }
}

/// Times transfers, and keeps a note and the first doubt for each kind.
struct Timer<'a> {
    cluster: &'a Cluster,
    send_time: Option<Nanos>,
    /// A communicator's nodes, by the address of its members. Counting them for each member would take quadratic time.
    groups: HashMap<*const [WorkerId], u32>,
    /// By operation, and whether it leaves its node.
    seen: BTreeMap<(LinkOp, bool), (CostNote, Option<Warning>)>,
}

impl Timer<'_> {
    fn time(&mut self, transfer: Transfer<'_>) -> Nanos {
        let cluster = self.cluster;
        let operation = transfer.collective.map_or(LinkOp::Send, LinkOp::Collective);
        if let Some(time) = self.send_time.filter(|_| operation == LinkOp::Send) {
            let note = || (CostNote::new("transfer-time", Origin::Given, time.to_string()), None);
            self.seen.entry((operation, false)).or_insert_with(note);
            return time;
        }
        let gpus = transfer.workers.iter().map(|worker| cluster.gpu_of(*worker));
        let count_nodes = || cluster.traffic(operation, transfer.bytes, gpus).nodes;
        let nodes = match operation {
            LinkOp::Send => count_nodes(),
            _ => *self.groups.entry(transfer.workers).or_insert_with(count_nodes),
        };
        let traffic = Traffic::new(operation, transfer.bytes, transfer.workers.len() as u32, nodes);
        let describe = || {
            let name = if operation == LinkOp::Send { "transfer-time" } else { operation.name() };
            cluster.describe(&format!("{name}{}", if nodes > 1 { " between nodes" } else { "" }), traffic)
        };
        if traffic.gpus > 1 {
            let (note, doubt) = self.seen.entry((operation, nodes > 1)).or_insert_with(describe);
            if doubt.is_none() && note.origin == Origin::Measured {
                *doubt = describe().1;
            }
        }
        cluster.time(traffic)
    }
}
