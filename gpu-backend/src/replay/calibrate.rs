//! Measuring what the GPU adds between ops.
//!
//! Each delay has a tiny program of its own, which repeats one pattern and has nothing to do with
//! the schedule to be predicted. The delay is the median over the repeats.

use debubble_sim::{
    Bytes, Nanos, Op, OpId, OpKind, Overhead, ProgramBuilder, ProgramError, Span, WorkerBuilder, WorkerId,
};

use super::device::Device;
use super::plan::Plan;
use super::{Calibration, ReplayError, Settings, host};
use crate::GpuError;

/// The most streams that any of these programs has.
pub(super) const STREAMS: usize = 2;

const REPEATS: usize = 40;

/// Long enough for the host to keep up.
const HOLD: Nanos = Nanos::from_micros(100);

pub(super) fn measure(device: &Device, settings: Settings, largest_part: Bytes) -> Result<Calibration, ReplayError> {
    let probe = Probe { device, settings };
    let compute = || Op::compute(HOLD);
    let mut overhead = Overhead::default();
    overhead.launch = probe.gap(&[compute()])?;
    let marked = probe.gap(&[compute(), Op::record("e").on("side"), Op::wait("e"), Op::record("f")])?;
    overhead.marker = (marked - overhead.launch) / 2;
    let there_and_back = [
        compute(),
        Op::record("e"),
        Op::wait("e").on("side"),
        compute().on("side"),
        Op::record("e").on("side"),
        Op::wait("e"),
    ];
    overhead.event = probe.gap(&there_and_back)? - overhead.launch - overhead.marker * 2;
    overhead.sync = probe.gap(&[compute(), Op::new(OpKind::SyncDevice)])? - overhead.launch;
    overhead.handshake = probe.transfer(Bytes(0), HOLD)? - HOLD;

    let copy_bytes_per_second = match largest_part {
        Bytes(0) => None,
        size => {
            // Small copies are all latency, which hides behind the handshake.
            let size = size.clamp(Bytes(16 << 20), Bytes(256 << 20));
            let time = (probe.transfer(size, Nanos::ZERO)? - overhead.handshake).max(Nanos(1));
            Some(size.0 as f64 / time.as_seconds())
        }
    };
    Ok(Calibration { overhead, copy_bytes_per_second })
}

struct Probe<'a> {
    device: &'a Device,
    settings: Settings,
}

impl Probe<'_> {
    /// The time from the end of one compute op to the start of the next, as one worker repeats `pattern`.
    fn gap(&self, pattern: &[Op]) -> Result<Nanos, ReplayError> {
        let spans = &self.run(&[pattern], |kind| kind == OpKind::Compute)?[0];
        Ok(median(spans.windows(2).map(|pair| pair[1].start - pair[0].end)))
    }

    /// The time from the later arrival to the receiver's end, for a message that states `time`.
    fn transfer(&self, bytes: Bytes, time: Nanos) -> Result<Nanos, ReplayError> {
        // The receiver is the first to arrive, as in a schedule that runs well.
        let sender = [Op::compute(HOLD), Op::send(WorkerId(1), bytes.0).time(time)];
        let spans = self.run(&[&sender, &[Op::recv(WorkerId(0), bytes.0)]], OpKind::communicates)?;
        Ok(median(spans[0].iter().zip(&spans[1]).map(|(send, recv)| recv.end - send.ready.max(recv.ready))))
    }

    /// Has each worker repeat its pattern, and returns the spans of its ops of the wanted kinds.
    fn run(&self, patterns: &[&[Op]], is_wanted: impl Fn(OpKind) -> bool) -> Result<Vec<Vec<Span>>, ReplayError> {
        let repeat = |mut worker: WorkerBuilder<'_>, pattern: &[Op]| -> Result<Vec<OpId>, ProgramError> {
            pattern.iter().cycle().take(REPEATS * pattern.len()).map(|op| worker.push(op.clone())).collect()
        };
        let program = ProgramBuilder::new(patterns.len())
            .and_then(|mut builder| {
                patterns.iter().try_for_each(|pattern| repeat(builder.next_worker(), pattern).map(drop))?;
                builder.finish()
            })
            .expect("the patterns are valid");
        let seen = host::run(self.device, &Plan::new(&program)?, self.settings)?;
        let spans_of = |worker| {
            program.ops_of(worker).filter(|op| is_wanted(op.kind())).map(|op| seen.spans[op.id().index()]).collect()
        };
        let stalled = || GpuError::failed("Calibration", "its kernels stalled; is another process holding the GPU?");
        Ok(program.workers().map(spans_of).collect::<Option<_>>().ok_or_else(stalled)?)
    }
}

fn median(times: impl Iterator<Item = Nanos>) -> Nanos {
    let mut times: Vec<Nanos> = times.collect();
    times.sort_unstable();
    times[times.len() / 2]
}
