//! `profile --links`.

use debubble_gpu::{Caller, Link, RankLayout, Sharing};
use debubble_model::Table;
use debubble_sim::internal::{LinkCurve, LinkOp};
use debubble_sim::{Bytes, Collective, Warning, WorkerId};

use super::output::TableOutput;
use super::report::{Measured, ProfileReport};
use super::spec::{LinkProfileSpec, SMALLEST_MESSAGE};
use crate::error::{Error, Result};
use crate::gpu::{self, describe_ranks};
use crate::monitor::{Monitor, Progress};

const LARGEST_ON_OWN_GPUS: Bytes = Bytes(256 << 20);
const LARGEST_ON_SHARED_GPU: Bytes = Bytes(16 << 20);

pub(super) fn measure(
    spec: &LinkProfileSpec,
    output: TableOutput<'_>,
    caller: Caller<'_>,
    monitor: &dyn Monitor,
) -> Result<Option<ProfileReport>> {
    let Some(rendezvous) = gpu::join_launcher(caller, monitor)? else { return Ok(None) };
    output.files.reserve(output.path)?;
    let mut table = output.existing()?.unwrap_or_default();
    let mut nccl = gpu::open_nccl(caller, rendezvous, spec.workers.map(|workers| workers as usize), monitor)?;
    let is_shared = nccl.layout().sharing != Sharing::GpuEach;
    let sizes = sizes(spec.largest.unwrap_or(if is_shared { LARGEST_ON_SHARED_GPU } else { LARGEST_ON_OWN_GPUS }));
    let links = links(nccl.layout().workers as u32, &spec.communicator_size, |rank| nccl.machine_of(rank) == 0)?;

    let mut curves = Vec::new();
    for (index, link) in links.iter().enumerate() {
        let name = format!("{} on a communicator of {} ranks", link.operation, link.communicator.len());
        monitor.progress(&Progress::counted(&name, index, links.len()));
        let curve = nccl.measure_link(link, &sizes)?;
        record(&mut table, &curve, nccl.layout());
        output.save(&table)?;
        monitor.note(&format!("[{}/{}] {name}", index + 1, links.len()));
        curves.push(curve);
    }
    let message = "the ranks share a GPU, so these are the times of sockets, and not of a link between GPUs";
    let warnings = Vec::from_iter(is_shared.then(|| Warning::new("shared_gpu", message)));
    Ok(Some(ProfileReport::new(table, Measured::Links(nccl.layout().clone(), curves), warnings)))
}

/// Each is four times the one before.
fn sizes(largest: Bytes) -> Vec<Bytes> {
    let rising = std::iter::successors(Some(SMALLEST_MESSAGE.0), |size| size.checked_mul(4));
    rising.take_while(|size| *size < largest.0).map(Bytes).chain([largest]).collect()
}

/// On each communicator: a send within the first machine, a send to another machine, and every collective.
fn links(ranks: u32, communicator_sizes: &[u32], is_on_first_machine: impl Fn(WorkerId) -> bool) -> Result<Vec<Link>> {
    if let Some(size) = communicator_sizes.iter().find(|size| **size > ranks) {
        return Err(Error::in_field(
            "communicator_size",
            format_args!("{size} is more than the {ranks} ranks; give --workers"),
        ));
    }
    let first = |count: u32| Vec::from_iter((0..count).map(WorkerId));
    let mut communicators: Vec<Vec<WorkerId>> = communicator_sizes.iter().copied().map(first).collect();
    if communicators.is_empty() {
        communicators =
            vec![first(ranks).into_iter().filter(|rank| is_on_first_machine(*rank)).collect(), first(ranks)];
    }
    communicators.sort_by_key(Vec::len);
    communicators.dedup();

    let mut links = Vec::new();
    for members in communicators.iter().filter(|members| members.len() > 1) {
        let link = |operation, workers| Link { operation, workers, communicator: members.clone() };
        let peers =
            [true, false].map(|is_near| members[1..].iter().find(|rank| is_on_first_machine(**rank) == is_near));
        links.extend(peers.into_iter().flatten().map(|peer| link(LinkOp::Send, vec![members[0], *peer])));
        links.extend(Collective::ALL.iter().map(|kind| link(LinkOp::Collective(*kind), members.clone())));
    }
    Ok(links)
}

/// Adds the curve, in place of any for the same operation and communicator.
fn record(table: &mut Table, curve: &LinkCurve, layout: &RankLayout) {
    table.links.retain(|old| (old.operation, old.gpus, old.nodes) != (curve.operation, curve.gpus, curve.nodes));
    table.links.push(curve.clone());
    let source = &mut table.source;
    source.tool.get_or_insert("debubble profile".into());
    source.gpu.get_or_insert(layout.gpu_name.clone());
    source.details.insert("links".into(), format!("{}: {}", layout.gpu_name, describe_ranks(layout)));
    source.details.extend(layout.nccl_version.clone().map(|version| ("nccl".into(), version)));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The receiver and the communicator's size of each send, with 8 ranks to a machine.
    fn sends(ranks: u32, sizes: &[u32]) -> Result<Vec<(u32, usize)>> {
        let sends = links(ranks, sizes, |rank| rank.0 < 8)?.into_iter().filter(|link| link.operation == LinkOp::Send);
        Ok(sends.map(|link| (link.workers[1].0, link.communicator.len())).collect())
    }

    #[test]
    fn sends_are_measured_on_communicators_of_the_jobs_size_or_of_the_given_sizes() {
        assert_eq!(sends(8, &[]).unwrap(), [(1, 8)]);
        assert_eq!(sends(16, &[]).unwrap(), [(1, 8), (1, 16), (8, 16)]);
        assert_eq!(sends(8, &[4, 2, 4]).unwrap(), [(1, 2), (1, 4)]);
        assert_eq!(sends(2, &[4]).unwrap_err().field(), Some("communicator_size"));
    }
}
