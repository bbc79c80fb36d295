//! `debubble profile --links`.

use std::io::{self, Write};
use std::path::Path;

use debubble_gpu::{NcclBackend, Rendezvous, Sharing};
use debubble_model::Table;
use debubble_sim::internal::{LinkCurve, LinkOp};
use debubble_sim::{Bytes, Collective, WorkerId};

use super::replay::transport::{describe, open_ranks};
use crate::draw::check_writable;
use crate::error::{Error, Result, Status};
use crate::files;

/// Each size is four times the one before.
const SMALLEST: u64 = 1 << 10;

const LARGEST_ON_OWN_GPUS: Bytes = Bytes(256 << 20);
const LARGEST_ON_SHARED_GPU: Bytes = Bytes(16 << 20);

/// The options that are about layers.
const OF_LAYERS: [&str; 10] = [
    "model",
    "terapipe",
    "parts",
    "tensor_parallel",
    "microbatch_size",
    "tokens",
    "context",
    "warm_up",
    "time",
    "repeats",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Links")]
pub struct LinkArgs {
    /// Measure NCCL's sends and collectives in place of a model, here or under torchrun, mpirun or srun
    #[arg(long, conflicts_with_all = OF_LAYERS)]
    links: bool,
    /// How many ranks take part [default: the launcher's processes, or the GPUs here, and at least 2]
    #[arg(short = 'p', long, value_name = "N", conflicts_with = "model", value_parser = clap::value_parser!(u32).range(2..=4096))]
    workers: Option<u32>,
    /// The largest message [default: 256MiB, or 16MiB on a shared GPU]
    #[arg(long, value_name = "SIZE", conflicts_with = "model")]
    largest: Option<Bytes>,
}

pub fn run(args: &LinkArgs, output: &Path, json: bool) -> Result<Status> {
    let Some(venue) = Rendezvous::join(crate::commands::gpu::caller(), &crate::commands::gpu::warn)? else {
        return Ok(Status::Fine);
    };
    if args.largest.is_some_and(|largest| largest.0 < SMALLEST) {
        return Err(Error::input(format_args!("--largest must be at least {}", Bytes(SMALLEST))));
    }
    check_writable(output)?;
    let mut table = existing(output)?;
    let mut ranks = open_ranks(venue, args.workers.map(|workers| workers as usize))?;
    let is_shared = ranks.layout().sharing != Sharing::GpuEach;
    if is_shared {
        files::print_note(
            "warning: the ranks share a GPU, so these are the times of sockets, and of no link between GPUs",
        );
    }
    let sizes = sizes(args.largest.unwrap_or(if is_shared { LARGEST_ON_SHARED_GPU } else { LARGEST_ON_OWN_GPUS }));

    let mut curves = Vec::new();
    for (operation, workers) in subjects(&ranks) {
        files::print_note(format_args!("{operation} over {} ranks", workers.len()));
        let curve =
            ranks.measure_link(&debubble_gpu::Link { operation, communicator: workers.clone(), workers }, &sizes)?;
        record(&mut table, &curve, &ranks);
        files::write_file(output, |out| table.write_json(out))?;
        curves.push(curve);
    }
    files::print(|out| if json { table.write_json(out) } else { write_summary(&ranks, &curves, out) })?;
    Ok(Status::Fine)
}

/// The table to add to.
fn existing(path: &Path) -> Result<Table> {
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        return Ok(Table::default());
    }
    let advice = "It was left as it is. Name another file with -o, or delete it.";
    Table::parse(&files::read_text(path)?).map_err(|error| Error::at(path.display(), format_args!("{error}\n{advice}")))
}

fn sizes(largest: Bytes) -> Vec<Bytes> {
    let smaller =
        std::iter::successors(Some(SMALLEST), |size| size.checked_mul(4)).take_while(|size| *size < largest.0);
    smaller.map(Bytes).chain([largest]).collect()
}

/// A send within a machine and one between two, and each collective over the first machine and over all.
fn subjects(ranks: &NcclBackend) -> Vec<(LinkOp, Vec<WorkerId>)> {
    let all: Vec<WorkerId> = (0..ranks.layout().workers as u32).map(WorkerId).collect();
    let (near, far): (Vec<WorkerId>, Vec<WorkerId>) = all.iter().partition(|worker| ranks.machine_of(**worker) == 0);
    let peers = near.get(1).into_iter().chain(far.first());
    let mut subjects: Vec<_> = peers.map(|peer| (LinkOp::Send, vec![all[0], *peer])).collect();
    for group in (near.len() > 1 && !far.is_empty()).then_some(near).into_iter().chain([all]) {
        subjects.extend(Collective::ALL.iter().map(|kind| (LinkOp::Collective(*kind), group.clone())));
    }
    subjects
}

/// Puts the curve in place of one for the same operation and group.
fn record(table: &mut Table, curve: &LinkCurve, ranks: &NcclBackend) {
    table.links.retain(|old| (old.operation, old.gpus, old.nodes) != (curve.operation, curve.gpus, curve.nodes));
    table.links.push(curve.clone());
    let (source, layout) = (&mut table.source, ranks.layout());
    source.tool.get_or_insert("debubble profile".into());
    source.gpu.get_or_insert(layout.gpu_name.clone());
    source.details.insert("links".into(), format!("{}: {}", layout.gpu_name, describe(layout)));
    source.details.extend(layout.nccl_version.clone().map(|version| ("nccl".into(), version)));
}

fn write_summary(ranks: &NcclBackend, curves: &[LinkCurve], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}, {}\n", ranks.layout().gpu_name, describe(ranks.layout()))?;
    writeln!(out, "operation       GPUs  nodes   smallest       time    largest       time      speed")?;
    for curve in curves {
        let (Some(first), Some(last)) = (curve.times.first(), curve.times.last()) else { continue };
        write!(out, "{:<15} {:>4} {:>6}", curve.operation.name(), curve.gpus.unwrap_or(0), curve.nodes.unwrap_or(0))?;
        for (size, time) in [first, last] {
            write!(out, "{:>11}{:>11}", Bytes(*size).to_string(), time.to_string())?;
        }
        writeln!(out, "{:>6.1} GB/s", last.0 as f64 / last.1.0.max(1) as f64)?;
    }
    Ok(())
}
