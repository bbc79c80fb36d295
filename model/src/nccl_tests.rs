//! Logs of nccl-tests, old and new.
//!
//! A row is `size count type [redop] [root]`, then `time algbw busbw error` out of place and in
//! place. Launchers put a prefix before each line, and other output between them.

use std::collections::BTreeMap;

use debubble_sim::internal::{LinkCurve, LinkOp, limits, volume};
use debubble_sim::{Collective, Nanos, Warning};

use crate::Table;

/// Tests of operations that no program has.
const OTHER_TESTS: [&str; 4] = ["gather_perf", "scatter_perf", "hypercube_perf", "alltoallv_perf"];

fn operations() -> impl Iterator<Item = LinkOp> {
    Collective::ALL.iter().copied().map(LinkOp::Collective).chain([LinkOp::Send])
}

/// What a log of nccl-tests holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NcclLog {
    /// A link curve for each operation and group, of the out-of-place times.
    pub table: Table,
    /// Tests that were cut off, left out or not named.
    pub warnings: Vec<Warning>,
}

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

/// One run of one test.
#[derive(Default)]
struct Run<'a> {
    /// Its first line that was understood.
    line: usize,
    name: Option<&'a str>,
    hosts: BTreeMap<u32, &'a str>,
    has_header: bool,
    has_ended: bool,
    rows: Vec<Row>,
    /// The first row that other output broke into.
    broken_line: Option<usize>,
}

struct Row {
    size: u64,
    time: Nanos,
    /// Whether `count` is that of one rank's shard.
    is_sharded: bool,
    reduces: bool,
    has_root: bool,
    /// Bus bandwidth over algorithm bandwidth.
    volume: f64,
    /// `sendrecv` and `alltoall` check their result only out of place.
    skips_check_in_place: bool,
}

impl NcclLog {
    /// Reads a log with any number of tests.
    pub fn parse(text: &str) -> Result<Self, LogError> {
        let mut warnings = Vec::new();
        let mut samples: BTreeMap<_, Vec<(u64, Nanos)>> = BTreeMap::new();
        let text = text.to_ascii_lowercase();
        let runs = read_runs(&text)?;
        for run in &runs {
            let mut warn = |kind, what| warnings.push(Warning::new(kind, format!("line {}: {what}", run.line)));
            let name = run.name.unwrap_or("a test");
            if !run.has_ended && (run.has_header || !run.hosts.is_empty()) {
                warn("cut_off_log", format!("{name} was cut off after {} sizes", run.rows.len()));
            }
            if let Some(line) = run.broken_line.filter(|_| run.has_ended) {
                warn(
                    "cut_off_log",
                    format!("{name} lacks a size, because line {line} is damaged, or other output broke into it"),
                );
            }
            let Some(largest) = run.rows.iter().max_by_key(|row| row.size) else { continue };
            let gpus = u32::try_from(run.hosts.len()).ok().filter(|gpus| *gpus > 0);
            let Some(operation) = run.operation(largest).filter(|_| gpus != Some(1)) else {
                warn("unused_test", format!("{name} is left out: it times no transfer that a schedule has"));
                continue;
            };
            if run.name.is_none() {
                warn("unnamed_test", format!("the test is not named, and by its columns is {}", operation.nccl_test()));
            }
            let group = samples.entry((operation, gpus, gpus.map(|_| run.nodes()))).or_default();
            group.extend(run.rows.iter().map(|row| (row.size, row.time)));
        }
        if samples.is_empty() {
            return Err(match runs.iter().rfind(|run| run.has_header || run.name.is_some()) {
                Some(run) => LogError {
                    line: run.line,
                    message: "this log times no transfer between GPUs; it may have been cut off".into(),
                },
                None => LogError { line: 1, message: "this is neither a latency table nor a log of nccl-tests".into() },
            });
        }
        let curve = |((operation, gpus, nodes), times)| LinkCurve { gpus, nodes, ..LinkCurve::new(operation, times) };
        Ok(Self { table: Table { links: samples.into_iter().map(curve).collect(), ..Table::default() }, warnings })
    }
}

/// `text` is in lower case.
fn read_runs(text: &str) -> Result<Vec<Run<'_>>, LogError> {
    let mut runs = Vec::new();
    let mut run = Run::default();
    let lines = || text.trim_end().lines().flat_map(|line| line.split('\r'));
    // Elsewhere a comma may be a decimal one, which must not part a number.
    let has_commas =
        lines().any(|line| line.split(',').skip(1).any(|cell| element_size(cell.trim_matches([' ', '"'])).is_some()));
    let last_line = lines().count();
    for (line, content) in (1..).zip(lines()) {
        let words = words(content, has_commas);
        let name = words.iter().find_map(|word| test_name(word)).filter(|_| !words.contains(&"concluded"));
        let rank = rank_and_host(&words);
        let is_header = words.contains(&"algbw") && words.contains(&"busbw");
        if name.is_some() || rank.is_some() || is_header {
            if run.has_header || !run.rows.is_empty() {
                runs.push(std::mem::take(&mut run));
            }
            run.line = if name.is_some() || run.line == 0 { line } else { run.line };
            run.name = name.or(run.name);
            run.hosts.extend(rank);
            run.has_header = is_header;
        } else if words.windows(2).any(|two| matches!(two, ["bounds", "values"] | ["bus", "bandwidth"])) {
            run.has_ended = run.line > 0;
        } else if let Some(start) = row_start(&words) {
            if start > 0 && words[start - 1] == "#" {
                continue;
            }
            run.line = if run.line == 0 { line } else { run.line };
            match read_row(&words[start..]) {
                Some(row) => run.rows.extend(Some(row).filter(|row| row.size > 0)),
                // A run that dies leaves half a row, with or without NCCL's last words after it.
                None if line == last_line || is_interrupted(&words[start..]) => {
                    run.broken_line = run.broken_line.or(Some(line))
                }
                None => {
                    let message = format!("this row needs a size, a time and two bandwidths: `{}`", content.trim());
                    return Err(LogError { line, message });
                }
            }
        } else if run.has_header && !run.has_ended && has_times(&words) {
            run.broken_line = run.broken_line.or(Some(line));
        }
    }
    runs.push(run);
    Ok(runs)
}

/// A `#` is a word of its own. Semicolons, quotes and bars are what spreadsheets and Markdown add.
fn words(line: &str, splits_at_commas: bool) -> Vec<&str> {
    let mut is_quoted = false;
    let pieces = line.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() || matches!(c, ':' | ';' | '"' | '|') || (c == ',' && splits_at_commas && !is_quoted)
    });
    let parts = pieces.flat_map(|piece| <[&str; 2]>::from(piece.split_at(usize::from(piece.starts_with('#')))));
    parts.filter(|word| !word.is_empty()).collect()
}

/// Whether a time and two bandwidths stand in a line, so that it is what is left of a row.
fn has_times(words: &[&str]) -> bool {
    words.windows(3).any(|three| three.iter().all(|word| word.parse::<f64>().is_ok()) && three[2].contains('.'))
}

fn test_name(word: &str) -> Option<&'static str> {
    let program = word.rsplit('/').next()?;
    let program = program.strip_suffix("_mpi").unwrap_or(program);
    operations().map(LinkOp::nccl_test).chain(OTHER_TESTS).find(|name| *name == program)
}

/// Reads `Rank 3 [Group 0] Pid 1000 on HOST device 3`. Only the first group is taken.
fn rank_and_host<'a>(words: &[&'a str]) -> Option<(u32, &'a str)> {
    let after = |label: &str| words.iter().position(|word| *word == label).and_then(|at| words.get(at + 1)).copied();
    after("pid").filter(|_| after("group").is_none_or(|group| group == "0"))?;
    Some((after("rank")?.parse().ok()?, after("on")?))
}

/// Where `size count type` stands.
fn row_start(words: &[&str]) -> Option<usize> {
    let is_count = |word: &str| word.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    words.windows(3).position(|three| is_count(three[0]) && is_count(three[1]) && element_size(three[2]).is_some())
}

fn element_size(name: &str) -> Option<u64> {
    match name {
        "int8" | "uint8" | "char" | "f8e4m3" | "f8e5m2" | "fp8_e4m3" | "fp8_e5m2" => Some(1),
        "half" | "bfloat16" => Some(2),
        "float" | "int" | "int32" | "uint32" => Some(4),
        "double" | "int64" | "uint64" => Some(8),
        _ => None,
    }
}

/// Whether a row stops before its times, or NCCL's own output follows in their place.
fn is_interrupted(words: &[&str]) -> bool {
    words.len() <= 5 || words.iter().any(|word| word.contains("nccl"))
}

fn read_row(words: &[&str]) -> Option<Row> {
    let (size, count): (u64, u64) = (words[0].parse().ok()?, words[1].parse().ok()?);
    let redop = words.get(3).filter(|word| word.chars().all(char::is_alphabetic));
    let rest = &words[3 + usize::from(redop.is_some())..];
    // Bandwidths always have decimals and a root never, but a long time has none either. So a root
    // shows only by the whole number or the time that follows it, before two bandwidths.
    let has_decimals =
        |at: usize| rest.get(at).is_some_and(|word| word.split_once('.').is_some_and(|(_, d)| d.len() == 2));
    let is_whole = rest.first()?.parse::<i32>().is_ok();
    let has_root_column = is_whole && (rest[0] == "-1" || has_decimals(2) && has_decimals(3));
    let numbers = &rest[usize::from(has_root_column)..];
    let number = |at: usize| numbers.get(at)?.parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
    let time = Nanos::from_seconds(number(0)? / 1e6);
    (size <= limits::BYTES && time <= limits::TOTAL_TIME && numbers.len() >= 4).then_some(Row {
        size,
        time,
        is_sharded: count.saturating_mul(element_size(words[2])?) < size,
        reduces: redop.is_some_and(|redop| *redop != "none"),
        has_root: has_root_column && rest[0] != "-1",
        volume: number(2)? / number(1)?,
        skips_check_in_place: numbers.get(7) == Some(&"n/a") && numbers[3] != "n/a",
    })
}

impl Run<'_> {
    fn nodes(&self) -> u32 {
        self.hosts.values().collect::<std::collections::BTreeSet<_>>().len() as u32
    }

    fn operation(&self, row: &Row) -> Option<LinkOp> {
        if let Some(name) = self.name {
            return operations().find(|operation| operation.nccl_test() == name);
        }
        let all_reduce = LinkOp::Collective(Collective::AllReduce);
        let is_below_all_reduce = row.volume < 0.9 * volume(all_reduce, self.hosts.len().max(2) as u32);
        Some(LinkOp::Collective(match *row {
            Row { has_root: true, is_sharded: true, .. } => return None,
            Row { has_root: true, reduces: true, .. } => Collective::Reduce,
            Row { has_root: true, .. } => Collective::Broadcast,
            Row { is_sharded: true, skips_check_in_place: true, .. } => Collective::AllToAll,
            Row { is_sharded: true, reduces: true, .. } => Collective::ReduceScatter,
            Row { is_sharded: true, .. } => Collective::AllGather,
            Row { reduces: true, skips_check_in_place: false, .. } if !is_below_all_reduce => Collective::AllReduce,
            _ => return Some(LinkOp::Send),
        }))
    }
}
