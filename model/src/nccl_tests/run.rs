//! One run of one test, from either kind of log, and what its columns say.

use debubble_sim::internal::{LinkOp, limits, volume};
use debubble_sim::{Collective, Nanos};

/// Tests of operations that no program has.
const OTHER_TESTS: [&str; 4] = ["gather_perf", "scatter_perf", "hypercube_perf", "alltoallv_perf"];

/// A time from a bandwidth is kept if rounding can have moved it by this share at most.
const LARGEST_ROUNDING: f64 = 0.02;

/// A log that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
#[non_exhaustive]
pub struct LogError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub message: String,
}

#[derive(Default)]
pub(super) struct Run {
    /// Its first line that was understood.
    pub line: usize,
    pub name: Option<&'static str>,
    pub devices: Vec<Device>,
    pub header: Option<Header>,
    pub has_ended: bool,
    pub rows: Vec<Row>,
    /// The first row that other output broke into.
    pub broken_line: Option<usize>,
}

/// A `Rank` line.
pub(super) struct Device {
    pub rank: u32,
    /// Above 0 only with `NCCL_TESTS_SPLIT`. The times are those of group 0.
    pub group: u32,
    pub host: String,
    /// Its number in the node.
    pub number: Option<u32>,
}

/// Which headings a run has.
#[derive(Clone, Copy, Default)]
pub(super) struct Header {
    pub has_redop: bool,
    pub has_root: bool,
    /// `cputime`, from `-C 1`.
    pub has_host_times: bool,
    /// `bytes`, `N` and `res`, as until March 2019.
    pub has_milliseconds: bool,
    /// The four columns that `i_min` begins.
    pub has_iteration_times: bool,
}

pub(super) struct Row {
    pub size: u64,
    /// `count` in bytes. It is less than `size` where it counts one rank's shard.
    pub counted: u64,
    pub time: Nanos,
    /// In GB/s, as is `busbw`.
    pub algbw: f64,
    pub busbw: f64,
    /// How far rounding can have moved either bandwidth.
    pub rounding: f64,
    pub reduces: bool,
    pub has_root: bool,
    pub checks: Checks,
    /// Of the layout until March 2019, which had no `sendrecv` and no `alltoall`.
    pub is_first_layout: bool,
}

/// Which results the test checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checks {
    Both,
    /// As `sendrecv` and `alltoall` do.
    OutOfPlace,
    /// As with `-c 0`.
    Neither,
}

fn operations() -> impl Iterator<Item = LinkOp> {
    Collective::ALL.iter().copied().map(LinkOp::Collective).chain([LinkOp::Send])
}

/// The test that a word or a path names.
pub(super) fn test_name(word: &str) -> Option<&'static str> {
    let program = word.rsplit('/').next()?;
    let program = program.strip_suffix("_mpi").unwrap_or(program);
    operations().map(LinkOp::nccl_test).chain(OTHER_TESTS).find(|name| *name == program)
}

pub(super) fn element_size(name: &str) -> Option<u64> {
    match name {
        "int8" | "uint8" | "char" | "f8e4m3" | "f8e5m2" | "fp8_e4m3" | "fp8_e5m2" => Some(1),
        "half" | "bfloat16" => Some(2),
        "float" | "int" | "int32" | "uint32" => Some(4),
        "double" | "int64" | "uint64" => Some(8),
        _ => None,
    }
}

impl Row {
    pub fn is_sharded(&self) -> bool {
        self.counted < self.size
    }

    pub fn is_within_limits(&self) -> bool {
        self.size <= limits::BYTES && self.time <= limits::TOTAL_TIME
    }

    /// One GB/s is one byte in a nanosecond.
    fn time_from_bandwidth(&self) -> Option<Nanos> {
        let time = Nanos((self.size as f64 / self.algbw).round() as u64);
        (self.algbw > 0.0 && self.rounding <= LARGEST_ROUNDING * self.algbw && time <= limits::TOTAL_TIME)
            .then_some(time)
    }
}

impl Run {
    pub fn largest_row(&self) -> Option<&Row> {
        self.rows.iter().max_by_key(|row| row.size)
    }

    /// Without a header, it shows in a time far too short for the bandwidth beside it.
    pub fn has_host_times(&self) -> bool {
        let is_too_short =
            |row: &Row| !row.is_first_layout && row.time_from_bandwidth().is_some_and(|real| row.time < real / 2);
        self.header.map_or_else(|| self.largest_row().is_some_and(is_too_short), |header| header.has_host_times)
    }

    pub fn times(&self) -> Vec<(u64, Nanos)> {
        let has_host_times = self.has_host_times();
        let time = |row: &Row| if has_host_times { row.time_from_bandwidth() } else { Some(row.time) };
        self.rows.iter().filter_map(|row| Some((row.size, time(row)?))).collect()
    }

    /// What was timed, by the name or else by the columns of `row`. `gpus` is what the `Rank` lines suggest.
    pub fn operation(&self, row: &Row, gpus: u32) -> Option<LinkOp> {
        if let Some(name) = self.name {
            return operations().find(|operation| operation.nccl_test() == name);
        }
        let all_reduce = LinkOp::Collective(Collective::AllReduce);
        let is_like_all_reduce = row.checks != Checks::OutOfPlace
            && (row.busbw >= 0.9 * volume(all_reduce, gpus.max(2)) * row.algbw || row.algbw == 0.0);
        // Before 2.13, only alltoall_perf has this heading over a blank column.
        let has_blank_redop = !row.reduces && self.header.is_some_and(|header| header.has_redop && !header.has_root);
        Some(LinkOp::Collective(match (row.has_root, row.is_sharded(), row.reduces) {
            (true, true, _) => return None,
            (true, false, true) => Collective::Reduce,
            (true, false, false) => Collective::Broadcast,
            (false, true, _) if row.checks == Checks::OutOfPlace || has_blank_redop => Collective::AllToAll,
            (false, true, true) => Collective::ReduceScatter,
            (false, true, false) => Collective::AllGather,
            (false, false, true) if is_like_all_reduce => Collective::AllReduce,
            (false, false, true) if row.is_first_layout => Collective::ReduceScatter,
            (false, false, false) if row.is_first_layout => Collective::AllGather,
            (false, false, _) => return Some(LinkOp::Send),
        }))
    }

    /// From 2.13, only the check tells an all-to-all from an all-gather.
    pub fn may_be_all_to_all(&self, row: &Row, operation: LinkOp) -> bool {
        let looks_alike = row.checks == Checks::Neither && self.header.is_none_or(|header| header.has_root);
        self.name.is_none()
            && operation == LinkOp::Collective(Collective::AllGather)
            && looks_alike
            && !row.is_first_layout
    }
}
