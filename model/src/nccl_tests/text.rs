//! What nccl-tests prints.
//!
//! A row is `size count type [redop] [root]`, then `time algbw busbw error` out of place and in
//! place. Launchers put a prefix before each line, and other output between them.

use debubble_sim::Nanos;

use super::run::{Checks, Device, Header, LogError, Row, Run, element_size, test_name};

pub(super) fn read(text: &str) -> Result<Vec<Run>, LogError> {
    let text = without_mpi_tags(&text.to_ascii_lowercase());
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
        let (device, header) = (read_device(&words), read_header(&words));
        if name.is_some() || device.is_some() || header.is_some() {
            if run.header.is_some() || !run.rows.is_empty() {
                runs.push(std::mem::take(&mut run));
            }
            run.line = if name.is_some() || run.line == 0 { line } else { run.line };
            run.name = name.or(run.name);
            run.devices.extend(device);
            run.header = header;
        } else if words.windows(2).any(|two| matches!(two, ["bounds", "values"] | ["bus", "bandwidth"])) {
            run.has_ended = run.line > 0;
        } else if let Some(start) = row_start(&words) {
            if start > 0 && words[start - 1] == "#" {
                continue;
            }
            run.line = if run.line == 0 { line } else { run.line };
            match read_row(&words[start..], run.header) {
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
        } else if run.header.is_some() && !run.has_ended && has_times(&words) {
            run.broken_line = run.broken_line.or(Some(line));
        }
    }
    runs.push(run);
    Ok(runs)
}

/// `mpirun --tag-output` writes `[1,0]<stdout>:` before each piece that it reads, even in the middle of a number.
/// Open MPI 5 writes `[prterun-host-7@1,0]<stdout>: `, with a space.
fn without_mpi_tags(text: &str) -> String {
    let mut pieces = text.split("]<stdout>:");
    let mut clean = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let tag = clean.rfind(|c: char| c == '[' || c.is_whitespace()).unwrap_or(0);
        let has_space = clean[tag..].contains('@');
        clean.truncate(if clean[tag..].starts_with('[') { tag } else { clean.len() });
        clean.push_str(piece.strip_prefix(' ').filter(|_| has_space).unwrap_or(piece));
    }
    clean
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

/// Reads `Rank 3 [Group 0] [Pid 1000] on HOST device 3`.
fn read_device(words: &[&str]) -> Option<Device> {
    let after = |label: &str| words.iter().position(|word| *word == label).and_then(|at| words.get(at + 1)).copied();
    let is_old_line = |five: &[&str]| matches!(five, ["rank", _, "on", _, "device"]);
    if after("pid").is_none() && !words.windows(5).any(is_old_line) {
        return None;
    }
    Some(Device {
        rank: after("rank")?.parse().ok()?,
        group: after("group").map_or(Some(0), |group| group.parse().ok())?,
        host: after("on")?.into(),
        number: after("device").and_then(|number| number.parse().ok()),
    })
}

fn read_header(words: &[&str]) -> Option<Header> {
    let has = |word| words.contains(&word);
    (has("algbw") && has("busbw")).then(|| Header {
        has_redop: has("redop"),
        has_root: has("root"),
        has_host_times: has("cputime"),
        has_milliseconds: has("bytes") && has("res"),
        has_iteration_times: has("i_min"),
    })
}

/// Where `size count type` stands.
fn row_start(words: &[&str]) -> Option<usize> {
    let is_count = |word: &str| word.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    words.windows(3).position(|three| is_count(three[0]) && is_count(three[1]) && element_size(three[2]).is_some())
}

/// Whether a row stops before its times, or NCCL's own output follows in their place.
fn is_interrupted(words: &[&str]) -> bool {
    words.len() <= 5 || words.iter().any(|word| word.contains("nccl"))
}

fn decimals(word: &str) -> usize {
    word.split_once('.').map_or(0, |(_, decimals)| decimals.len())
}

fn read_row(words: &[&str], header: Option<Header>) -> Option<Row> {
    let (size, count): (u64, u64) = (words[0].parse().ok()?, words[1].parse().ok()?);
    let redop = words.get(3).filter(|word| word.chars().all(char::is_alphabetic));
    let rest = &words[3 + usize::from(redop.is_some())..];
    // A long time has no decimals, like a root. So without a heading, a root shows only by the two bandwidths that
    // stand one place later.
    let is_bandwidth = |at: usize| rest.get(at).is_some_and(|word| decimals(word) == 2);
    let has_root_column = rest.first()?.parse::<i32>().is_ok()
        && (rest[0] == "-1" || header.is_some_and(|header| header.has_root) || is_bandwidth(2) && is_bandwidth(3));
    let numbers = rest.get(usize::from(has_root_column)..).filter(|numbers| numbers.len() >= 4)?;
    let number = |at: usize| numbers[at].parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
    let (time, algbw, busbw) = (number(0)?, number(1)?, number(2)?);

    // Without a header, milliseconds show by their three decimals, and by the bandwidth.
    let looks_like_milliseconds = decimals(numbers[0]) == 3 && time * 1e3 * algbw < size as f64 / 100.0;
    let is_first_layout = header.map_or(looks_like_milliseconds, |header| header.has_milliseconds);
    let in_place_check = if header.is_some_and(|header| header.has_iteration_times) { 11 } else { 7 };
    let row = Row {
        size,
        counted: count.saturating_mul(element_size(words[2])?),
        time: Nanos::from_seconds(time / if is_first_layout { 1e3 } else { 1e6 }),
        algbw,
        busbw,
        rounding: 0.5 / 10f64.powi(decimals(numbers[1]).min(decimals(numbers[2])).min(9) as i32),
        reduces: redop.is_some_and(|redop| *redop != "none"),
        has_root: has_root_column && rest[0] != "-1",
        checks: match (numbers[3], numbers.get(in_place_check)) {
            ("n/a", _) => Checks::Neither,
            (_, Some(&"n/a")) => Checks::OutOfPlace,
            _ => Checks::Both,
        },
        is_first_layout,
    };
    row.is_within_limits().then_some(row)
}
