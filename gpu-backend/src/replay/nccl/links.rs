//! Timing NCCL's transfers, one at a time, with programs of our own.

use std::collections::{BTreeMap, BTreeSet};

use debubble_sim::internal::{LinkCurve, LinkOp, Transfer};
use debubble_sim::{Bytes, Nanos, Op, OpKind, Program, ProgramBuilder, ProgramError, WorkerId};

use super::backend::NcclBackend;
use crate::replay::error::ReplayError;
use crate::replay::observe::Observation;

/// A size is repeated until about so much has moved.
const BYTES_PER_SIZE: u64 = 128 << 20;

/// The median of these counts.
const REPEATS: std::ops::RangeInclusive<u64> = 3..=12;

/// Of a program's sizes, so many are measured, and the rest interpolated.
const MAX_SIZES: usize = 8;

/// A transfer to be timed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    /// A send or a collective.
    pub operation: LinkOp,
    /// The two ends of a send, or the members of a collective. Sorted.
    pub workers: Vec<WorkerId>,
    /// The communicator's members, sorted. The more it has, the fewer channels and buffers NCCL gives each pair.
    pub communicator: Vec<WorkerId>,
}

impl Link {
    fn of(transfer: Transfer<'_>) -> Self {
        let workers: BTreeSet<WorkerId> = transfer.workers.iter().copied().collect();
        Self {
            operation: transfer.collective.map_or(LinkOp::Send, LinkOp::Collective),
            workers: workers.into_iter().collect(),
            communicator: transfer.communicator.to_vec(),
        }
    }
}

impl NcclBackend<'_> {
    /// Measures a link at each size. The curve's `gpus` is the communicator's size, as in nccl-tests.
    pub fn measure_link(&mut self, link: &Link, sizes: &[Bytes]) -> Result<LinkCurve, ReplayError> {
        let program = probe(link, sizes).map_err(|error| ReplayError::Invalid(error.to_string()))?;
        let mut curve = LinkCurve::new(link.operation, samples(&program, &self.probe(&program, None)?));
        let machines: BTreeSet<usize> = link.workers.iter().map(|worker| self.machine_of(*worker)).collect();
        (curve.gpus, curve.nodes) = (Some(link.communicator.len() as u32), Some(machines.len() as u32));
        Ok(curve)
    }

    /// The program with each transfer's time as measured here, alone, on a communicator with the same members.
    pub fn time_transfers(&mut self, program: &Program) -> Result<Program, ReplayError> {
        let (mut timed, mut sizes) = (program.clone(), BTreeMap::<Link, BTreeSet<Bytes>>::new());
        let too_long = |error: ProgramError| ReplayError::Invalid(error.to_string());
        let unsized_bytes = self.unsized_bytes();
        let size_of = |transfer: Transfer<'_>| if transfer.bytes.0 == 0 { unsized_bytes } else { transfer.bytes };
        let note = |transfer: Transfer<'_>| {
            sizes.entry(Link::of(transfer)).or_default().insert(size_of(transfer));
            Nanos::ZERO
        };
        timed.set_transfer_times(note).map_err(too_long)?;
        let mut curves = BTreeMap::new();
        for (link, sizes) in sizes.into_iter().filter(|(link, _)| link.workers.len() > 1) {
            let curve = self.measure_link(&link, &spread(&Vec::from_iter(sizes)))?;
            curves.insert(link, curve);
        }
        let time = |transfer: Transfer<'_>| {
            curves.get(&Link::of(transfer)).map_or(Nanos::ZERO, |curve| curve.time(size_of(transfer).0))
        };
        timed.set_transfer_times(time).map_err(too_long)?;
        Ok(timed)
    }
}

/// The first, the last, and some in between.
fn spread(sizes: &[Bytes]) -> Vec<Bytes> {
    let count = sizes.len().min(MAX_SIZES);
    (0..count).map(|index| sizes[index * (sizes.len() - 1) / (count - 1).max(1)]).collect()
}

/// A message goes there and back, so that none waits behind another, and the two GPUs' clocks need
/// not agree. The root of a collective moves on each time, so that it cannot run ahead.
fn probe(link: &Link, sizes: &[Bytes]) -> Result<Program, ProgramError> {
    let Link { operation, workers, communicator } = link;
    let count = communicator.last().map_or(0, |last| last.index() + 1);
    let mut builder = ProgramBuilder::new(count)?;
    let comm = builder.comm("link", communicator.iter().copied())?;
    for _ in 0..count {
        let mut worker = builder.next_worker();
        let Ok(rank) = workers.binary_search(&worker.id()) else { continue };
        let peer = workers[workers.len() - 1 - rank];
        for size in sizes {
            for repeat in 0..(BYTES_PER_SIZE / size.0.max(1)).clamp(*REPEATS.start(), *REPEATS.end()) as usize {
                let ops = match *operation {
                    LinkOp::Collective(kind) if kind.has_root() => {
                        vec![Op::collective(kind, size.0).root(workers[repeat % workers.len()])]
                    }
                    LinkOp::Collective(kind) => vec![Op::collective(kind, size.0)],
                    _ if rank == 0 => vec![Op::send(peer, size.0), Op::recv(peer, size.0)],
                    _ => vec![Op::recv(peer, size.0), Op::send(peer, size.0)],
                };
                ops.into_iter().try_for_each(|op| worker.push(op.comm(comm)).map(drop))?;
            }
        }
    }
    builder.finish()
}

/// For each size and each worker that received it, the median time from its last member being ready to its end.
fn samples(program: &Program, seen: &Observation) -> Vec<(u64, Nanos)> {
    let mut times: BTreeMap<(u64, WorkerId), Vec<Nanos>> = BTreeMap::new();
    for (op, span) in program.ops().zip(&seen.spans) {
        let receives = match op.kind() {
            OpKind::Collective(debubble_sim::Collective::Broadcast) => op.root() != Some(op.worker()),
            OpKind::Collective(_) => op.root().is_none_or(|root| root == op.worker()),
            kind => matches!(kind, OpKind::Recv(_)),
        };
        if let Some(span) = span.filter(|_| receives) {
            times.entry((op.bytes().0, op.worker())).or_default().push(span.end - span.start);
        }
    }
    let median = |((size, _), mut times): ((u64, WorkerId), Vec<Nanos>)| {
        times.sort_unstable();
        (size, times[(times.len() - 1) / 2])
    };
    times.into_iter().map(median).collect()
}

#[cfg(test)]
mod tests {
    use debubble_sim::{Assumptions, Collective, Graph, check};

    use super::*;

    #[test]
    fn every_probe_is_safe_and_gives_back_the_times_that_its_transfers_took() {
        let (workers, sizes) = ([WorkerId(1), WorkerId(3)], [Bytes(1000), Bytes(1 << 30)]);
        for operation in Collective::ALL.iter().copied().map(LinkOp::Collective).chain([LinkOp::Send]) {
            let link = Link { operation, workers: workers.into(), communicator: workers.into() };
            let mut program = probe(&link, &sizes).unwrap();
            program.set_transfer_times(|transfer| Nanos(transfer.bytes.0 + 7)).unwrap();
            let graph = Graph::new(&program, Assumptions::default());
            let timeline = graph.simulate();
            assert!(check(&timeline, None).is_safe());
            let seen = Observation {
                spans: program.ops().map(|op| timeline.span(op.id())).collect(),
                stuck: Vec::new(),
                wrong_messages: Vec::new(),
                readings: Default::default(),
                failure: None,
            };
            let curve = LinkCurve::new(operation, samples(&program, &seen));
            assert_eq!(curve.times, sizes.map(|size| (size.0, Nanos(size.0 + 7))), "{operation}");
        }
    }

    #[test]
    fn a_send_is_timed_on_a_communicator_like_the_programs() {
        let links_of = |mut program: Program| {
            let mut links = BTreeSet::new();
            let note = |transfer: Transfer<'_>| {
                links.insert(Link::of(transfer));
                Nanos::ZERO
            };
            program.set_transfer_times(note).unwrap();
            Vec::from_iter(links)
        };
        let text = r#"{"version": 1, "workers": [[], [{"op": "send", "peer": 0}], [], []]}"#;
        let links = links_of(debubble_sim::ProgramFile::parse(text).unwrap().program);
        assert_eq!((links[0].workers.len(), links[0].communicator.len()), (2, 4));
        assert_eq!(links_of(probe(&links[0], &[Bytes(8)]).unwrap()), links);
    }

    #[test]
    fn many_sizes_are_thinned_out_and_keep_their_ends() {
        let sizes: Vec<Bytes> = (1..=15).map(Bytes).collect();
        assert_eq!(spread(&sizes), [1, 3, 5, 7, 9, 11, 13, 15].map(Bytes));
        assert_eq!(spread(&sizes[..1]), [Bytes(1)]);
    }
}
