//! Fitting streams into the GPU's hardware queues.
//!
//! An op that waits in a queue blocks every other stream in it. So streams that share a queue must
//! get each op only once it can run.

use std::thread;
use std::time::Duration;

use debubble_sim::{Nanos, OpId};

use super::plan::{Call, Plan, StreamItem};
use super::stamp_buffer::StampBuffer;
use super::stream::Stream;
use crate::cuda::GpuError;

/// When there are more streams than queues, so many keep a queue each. The others spill into the rest.
pub(super) const OWN_QUEUES: usize = 30;

/// More than enough for an empty kernel that nothing blocks.
const PROBE_TIME: Duration = Duration::from_millis(50);

/// The streams to spill, by worker and stream, if enough of them record no event. Nothing else on
/// the GPU waits for those, so all other streams can still be filled ahead.
pub(super) fn to_spill(plan: &Plan) -> Option<Vec<(usize, usize)>> {
    let records = |items: &[StreamItem]| items.iter().any(|item| matches!(item.call, Call::Record { .. }));
    let mut unawaited = Vec::new();
    for (worker, own) in plan.workers.iter().enumerate() {
        let streams = own.streams.iter().enumerate().filter(|(_, items)| !records(items));
        unawaited.extend(streams.map(|(stream, items)| (items.len(), worker, stream)));
    }
    unawaited.sort_unstable();
    let shortest = unawaited.get(..plan.stream_count().saturating_sub(OWN_QUEUES))?;
    Some(shortest.iter().map(|(_, worker, stream)| (*worker, *stream)).collect())
}

/// Those of `candidates` that share no queue with a stream of `busy`. The driver does not say which
/// queue a stream has, so this blocks the busy ones and sees which candidates still run.
pub(super) fn apart_from(busy: &[Stream], candidates: &[Stream]) -> Result<Vec<Stream>, GpuError> {
    let (stamp_buffer, spare) = (StampBuffer::new(candidates.len() + 1)?, OpId(candidates.len() as u32));
    let all = || busy.iter().chain(candidates);
    let drain = || all().try_for_each(|stream| stream.cuda.synchronize());
    let probe = || {
        all().try_for_each(|stream| stream.warm_up(&stamp_buffer, spare))?;
        drain()?;
        for stream in busy {
            stream.busy_wait(&stamp_buffer, spare, Nanos::from_millis(5000))?;
            stream.busy_wait(&stamp_buffer, spare, Nanos::ZERO)?;
        }
        (0..).zip(candidates).try_for_each(|(op, stream)| stream.busy_wait(&stamp_buffer, OpId(op), Nanos::ZERO))?;
        thread::sleep(PROBE_TIME);
        let free = (0..).zip(candidates).filter(|(op, _)| stamp_buffer.has_ended(OpId(*op)));
        Ok(free.map(|(_, stream)| stream.clone()).collect())
    };
    let free = probe();
    stamp_buffer.abort();
    drain()?;
    free
}

#[cfg(test)]
mod tests {
    use super::super::plan::tests::plan;
    use super::*;

    #[test]
    fn the_shortest_streams_that_nothing_waits_for_are_spilled() {
        let awaited = r#"[{"op": "record", "event": "e"}],"#;
        let others = r#"[{"op": "compute"}, {"op": "compute"}], [{"op": "compute"}]"#;
        let spilled = |count| to_spill(&plan(&format!("[{}{others}]", awaited.repeat(count))));
        assert_eq!(spilled(OWN_QUEUES - 1), Some(vec![(OWN_QUEUES, 0)]));
        assert_eq!(spilled(OWN_QUEUES + 1), None);
    }
}
