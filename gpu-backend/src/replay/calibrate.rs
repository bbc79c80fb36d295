//! Measuring what the GPU adds between ops.
//!
//! The probes are fixed little programs that have nothing to do with the schedule to be predicted.
//! They share only its number of workers, because kernels that start together delay each other, and
//! the size of its largest message.

use debubble_sim::internal::{Overhead, Transfer};
use debubble_sim::{Bytes, Nanos, Op, OpKind, Program, ProgramBuilder, ProgramError, Span, WorkerBuilder, WorkerId};
use serde::{Deserialize, Serialize};

use super::error::ReplayError;
use super::observe::Observation;
use crate::cuda::GpuError;

/// The ring has three streams on each worker, and must fit the GPU's queues.
const MAX_WORKERS: usize = 10;

const ROUNDS: usize = 60;

/// Long enough for the host to keep up.
const COMPUTE_TIME: Nanos = Nanos::from_micros(200);

/// Long enough to cover a transfer's own bookkeeping.
const TRANSFER_TIME: Nanos = Nanos::from_micros(20);

/// What this GPU adds to the times that a program states, as measured on other programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Calibration {
    /// The delays between ops.
    pub overhead: Overhead,
    /// What a transfer takes that moves nothing and states no time.
    pub empty_transfer: Nanos,
    /// How fast one worker copies. `None` if the program moves nothing.
    pub copy_bytes_per_second: Option<f64>,
    /// Whether each op is kept on the host until it can run, as when there are more streams than queues.
    pub holds_ops_back: bool,
}

impl Calibration {
    /// The least that a transfer can take, because its bytes really move.
    pub fn copy_time(&self, transfer: Transfer<'_>) -> Nanos {
        let copiers = if transfer.collective.is_some() { transfer.workers.len() } else { 1 };
        let seconds = self.copy_bytes_per_second.map_or(0.0, |rate| transfer.bytes.0 as f64 / copiers as f64 / rate);
        self.empty_transfer + Nanos::from_seconds(seconds)
    }
}

/// The delays between ops, and the speed of copies of up to `largest_part` bytes.
pub(super) fn with_copies(run: Run<'_>, workers: usize, largest_part: Bytes) -> Result<Calibration, ReplayError> {
    let workers = workers.clamp(2, MAX_WORKERS);
    let overhead = overhead(run, workers)?;
    let mut probe = Probe { run, workers };
    let empty_transfer = probe.ring(1, Nanos::ZERO)?.transfer() - overhead.handshake;
    let copy_bytes_per_second = match largest_part {
        Bytes(0) => None,
        size => {
            // A smaller copy is all latency, and a larger one no faster.
            let size = size.clamp(Bytes(16 << 20), Bytes(256 << 20));
            let time = probe.copy(size)?.transfer() - overhead.handshake - empty_transfer;
            Some(size.0 as f64 / time.max(Nanos(1)).as_seconds())
        }
    };
    Ok(Calibration { overhead, empty_transfer, copy_bytes_per_second, holds_ops_back: false })
}

/// Runs a program once.
type Run<'a> = &'a mut dyn FnMut(&Program) -> Result<Observation, ReplayError>;

/// The delays between ops, whichever way messages travel. A lone worker has none to do with transfers.
pub(super) fn overhead(run: Run<'_>, workers: usize) -> Result<Overhead, ReplayError> {
    let mut probe = Probe { run, workers };
    let mut overhead = Overhead::default();
    overhead.launch = probe.repeat(&[Op::compute(COMPUTE_TIME)])?.gap();
    overhead.sync = probe.repeat(&[Op::compute(COMPUTE_TIME), Op::new(OpKind::SyncDevice)])?.gap() - overhead.launch;
    if workers < 2 {
        return Ok(overhead);
    }

    // With inputs that are there early, a compute op follows the one before it, a record and a wait.
    overhead.marker = (probe.ring(3, TRANSFER_TIME)?.gap() - overhead.launch) / 2;
    let after_markers = overhead.launch + overhead.marker * 2;

    // With inputs that come last, each round goes from compute to send, to receive, to compute.
    let ring = probe.ring(1, TRANSFER_TIME)?;
    let (to_send, to_compute) = (ring.compute_to_send(), ring.receive_to_compute());
    overhead.event = to_compute - after_markers;
    overhead.post = to_send + to_compute - after_markers - (overhead.marker + overhead.event) * 2;
    overhead.handshake = ring.transfer() - TRANSFER_TIME;
    Ok(overhead)
}

struct Probe<'a> {
    run: Run<'a>,
    workers: usize,
}

impl Probe<'_> {
    /// Every worker repeats `pattern` by itself.
    fn repeat(&mut self, pattern: &[Op]) -> Result<Samples, ReplayError> {
        self.run(self.workers, |_, _| Ok(pattern.to_vec()))
    }

    /// Every worker computes, and passes the result to the next, which uses it `lead` rounds later.
    fn ring(&mut self, lead: usize, time: Nanos) -> Result<Samples, ReplayError> {
        let count = self.workers as u32;
        self.run(self.workers, |worker, round| {
            let own = worker.id();
            let (previous, next) = (WorkerId((own.0 + count - 1) % count), WorkerId((own.0 + 1) % count));
            let mut ops = Vec::new();
            if round >= lead {
                let comm = worker.comm(&previous.to_string(), [previous, own])?;
                ops.extend([Op::recv(previous, 0).comm(comm).on("in"), Op::record("got").on("in"), Op::wait("got")]);
            }
            ops.push(Op::compute(COMPUTE_TIME));
            if round + lead < ROUNDS {
                let comm = worker.comm(&own.to_string(), [own, next])?;
                ops.extend([
                    Op::record("made"),
                    Op::wait("made").on("out"),
                    Op::send(next, 0).comm(comm).on("out").time(time),
                ]);
            }
            Ok(ops)
        })
    }

    /// One worker sends to another, as fast as the bytes move.
    fn copy(&mut self, size: Bytes) -> Result<Samples, ReplayError> {
        self.run(2, |worker, _| {
            Ok(vec![if worker.id().0 == 0 { Op::send(WorkerId(1), size.0) } else { Op::recv(WorkerId(0), size.0) }])
        })
    }

    fn run(
        &mut self,
        workers: usize,
        ops_of_round: impl Fn(&mut WorkerBuilder<'_>, usize) -> Result<Vec<Op>, ProgramError>,
    ) -> Result<Samples, ReplayError> {
        let build = || {
            let mut builder = ProgramBuilder::new(workers)?;
            for _ in 0..workers {
                let mut worker = builder.next_worker();
                for round in 0..ROUNDS {
                    ops_of_round(&mut worker, round)?.into_iter().try_for_each(|op| worker.push(op).map(drop))?;
                }
            }
            builder.finish()
        };
        let program = build().expect("the probes are valid programs");
        let seen = (self.run)(&program)?;
        if !seen.stuck.is_empty() {
            return Err(
                GpuError::failed("Calibration", "its kernels stalled; is another process holding the GPU?").into()
            );
        }
        let mut samples = Samples(vec![WorkerSpans::default(); workers]);
        for (op, span) in program.ops().zip(seen.spans) {
            let spans = &mut samples.0[op.worker().index()];
            match op.kind() {
                OpKind::Compute => spans.computes.extend(span),
                OpKind::Send(_) => spans.sends.extend(span),
                OpKind::Recv(_) => spans.recvs.extend(span),
                _ => {}
            }
        }
        Ok(samples)
    }
}

#[derive(Clone, Default)]
struct WorkerSpans {
    computes: Vec<Span>,
    sends: Vec<Span>,
    recvs: Vec<Span>,
}

/// The spans of one probe. Each worker sends to the next.
struct Samples(Vec<WorkerSpans>);

impl Samples {
    /// From the end of a compute op to the start of the next.
    fn gap(&self) -> Nanos {
        typical(self.0.iter().flat_map(|own| own.computes.windows(2)).map(|pair| pair[1].start - pair[0].end))
    }

    fn compute_to_send(&self) -> Nanos {
        typical(
            self.0
                .iter()
                .flat_map(|own| own.computes.iter().zip(&own.sends))
                .map(|(compute, send)| send.ready - compute.end),
        )
    }

    fn receive_to_compute(&self) -> Nanos {
        let pairs = self.0.iter().flat_map(|own| own.recvs.iter().rev().zip(own.computes.iter().rev()));
        typical(pairs.map(|(recv, compute)| compute.start - recv.end))
    }

    /// From the later of the two arrivals to the receiver's end.
    fn transfer(&self) -> Nanos {
        let neighbours = self.0.iter().zip(self.0.iter().cycle().skip(1));
        let pairs = neighbours.flat_map(|(sender, receiver)| sender.sends.iter().zip(&receiver.recvs));
        typical(pairs.map(|(send, recv)| recv.end - send.ready.max(recv.ready)))
    }
}

/// Delays add up along a path, so their mean is what counts. The slowest twentieth is left out,
/// because one thread losing its core would outweigh the rest.
fn typical(times: impl Iterator<Item = Nanos>) -> Nanos {
    let mut times: Vec<Nanos> = times.collect();
    times.sort_unstable();
    times.truncate(times.len() - times.len() / 20);
    times.iter().copied().sum::<Nanos>() / times.len().max(1) as u64
}
