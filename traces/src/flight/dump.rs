//! From one rank's entries to the calls that it made.

use std::collections::{HashMap, HashSet};
use std::fmt;

use debubble_sim::WorkerId;
use debubble_sim::internal::limits;

use super::format::{Entry, File, element_size};

/// Why dumps cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DumpError(pub(super) String);

/// What one rank's Flight Recorder held.
#[derive(Clone, Debug)]
pub struct Dump {
    pub(super) rank: WorkerId,
    pub(super) groups: Vec<Group>,
    pub(super) calls: Vec<Call>,
    /// Whether it holds every call since the process began.
    pub(super) is_whole: bool,
}

/// A process group. Groups that were split from one parent may share a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub name: String,
    pub description: String,
    /// Empty where the dump does not say.
    pub ranks: Vec<WorkerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Issued,
    /// Only recorded with `TORCH_NCCL_ENABLE_TIMING`.
    Started,
    Ended,
}

/// A collective, a send, a receive, or a batch.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub record: u64,
    /// Its place in [`Dump::groups`], and in the job's groups once the dumps are put together.
    pub group: usize,
    pub state: State,
    pub issued_ns: Option<i64>,
    pub body: Body,
    /// The innermost frame outside PyTorch. It is kept only if the call has not ended.
    pub caller: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Collective { sequence: u64, name: String, payload: Option<Payload> },
    Transfers(Vec<Transfer>),
}

#[derive(Clone, Debug)]
pub(super) struct Transfer {
    pub is_send: bool,
    /// `None` for a receive from anyone.
    pub peer: Option<WorkerId>,
    pub payload: Option<Payload>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Payload {
    pub elements: u64,
    pub dtype: String,
}

impl Payload {
    fn of(sizes: &[Vec<u64>], dtypes: &[String]) -> Option<Self> {
        let count = |shape: &Vec<u64>| shape.iter().copied().fold(1, u64::saturating_mul);
        Some(Self { elements: sizes.iter().map(count).fold(0, u64::saturating_add), dtype: dtypes.first()?.clone() })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.elements.saturating_mul(element_size(&self.dtype).unwrap_or(1))
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {}", self.elements, self.dtype)
    }
}

impl Dump {
    /// Whether `bytes` start as a pickle does. A dump that is none is JSON.
    pub fn is_pickle(bytes: &[u8]) -> bool {
        File::is_pickle(bytes)
    }

    /// The rank in a file's name: the number that ends it, as in `nccl_trace_rank_7` or `rank_7.json`.
    pub fn rank_in_name(name: &str) -> Option<WorkerId> {
        let name = name.to_lowercase();
        let stem = [".gz", ".txt", ".json", ".pkl", ".pickle"]
            .iter()
            .fold(&*name, |name, end| name.strip_suffix(end).unwrap_or(name));
        let digits = &stem[stem.trim_end_matches(|last: char| last.is_ascii_digit()).len()..];
        digits.parse().ok().filter(|rank| (*rank as usize) < limits::WORKERS).map(WorkerId)
    }

    /// Reads the dump of `rank`, pickled or JSON. A pickle is parsed as data, and never executed.
    pub fn parse(rank: WorkerId, bytes: &[u8]) -> Result<Self, DumpError> {
        let file = File::parse(bytes).map_err(DumpError)?;
        let is_whole = match &file.entries[..] {
            [] => file.pg_status.is_empty(),
            entries => entries.iter().zip(0..).all(|(entry, position)| entry.record_id == position),
        };
        let mut reader = Reader::new(rank, is_whole);
        for (name, config) in &file.pg_config {
            let ranks = parse_ranks(&config.ranks).ok_or_else(|| {
                DumpError(format!("the `ranks` of group `{name}` are no list of ranks below {}", limits::WORKERS))
            })?;
            let group = reader.group(name, &config.desc);
            reader.dump.groups[group].ranks = ranks;
        }
        for entry in &file.entries {
            reader.add(entry).map_err(|why| DumpError(format!("record {}: {why}", entry.record_id)))?;
        }
        Ok(reader.dump)
    }
}

fn parse_ranks(text: &str) -> Option<Vec<WorkerId>> {
    let ranks: Vec<u32> = serde_json::from_str(text).ok()?;
    ranks.into_iter().map(|rank| ((rank as usize) < limits::WORKERS).then_some(WorkerId(rank))).collect()
}

struct Reader {
    dump: Dump,
    group_numbers: HashMap<String, usize>,
    /// For each group, the call that the next entry may still belong to.
    open: HashMap<usize, Open>,
    /// The groups that this rank has been found in.
    joined: HashSet<usize>,
}

#[derive(Clone, Copy)]
struct Open {
    call: usize,
    /// Whether it holds transfers, and its number among the group's calls of that sort.
    sequence: (bool, u64),
    op_id: Option<u64>,
}

impl Reader {
    fn new(rank: WorkerId, is_whole: bool) -> Self {
        let dump = Dump { rank, groups: Vec::new(), calls: Vec::new(), is_whole };
        Self { dump, group_numbers: HashMap::new(), open: HashMap::new(), joined: HashSet::new() }
    }

    fn group(&mut self, name: &str, description: &str) -> usize {
        if let Some(number) = self.group_numbers.get(name) {
            return *number;
        }
        self.group_numbers.insert(name.into(), self.dump.groups.len());
        self.dump.groups.push(Group { name: name.into(), description: description.into(), ranks: Vec::new() });
        self.dump.groups.len() - 1
    }

    fn add(&mut self, entry: &Entry<'_>) -> Result<(), String> {
        let group = self.group(&entry.process_group.0, &entry.process_group.1);
        self.check_membership(group)?;
        let (library, name) = entry.profiling_name.rsplit_once(':').unwrap_or(("", &entry.profiling_name));
        let state = match &*entry.state {
            "completed" => State::Ended,
            // Gloo has no events to ask, and only retires an entry.
            "scheduled" | "started" if library == "gloo" && entry.retired => State::Ended,
            "started" => State::Started,
            "scheduled" => State::Issued,
            other => return Err(format!("`{other}` is not a known state")),
        };
        let open = self.open.remove(&group);
        let closes_batch = matches!(name, "coalesced" | "ALLGATHER_coalesced" | "REDUCE_SCATTER_coalesced");
        if closes_batch {
            // The ring buffer may have lost the batch's own entries, or it may have had none.
            if let Some(open) = open.filter(|open| open.op_id == entry.op_id) {
                let call = &mut self.dump.calls[open.call];
                call.state = state;
                call.caller.take_if(|_| state == State::Ended);
            }
            return Ok(());
        }

        let transfer = self.transfer(group, name, entry)?;
        let sequence = if transfer.is_some() { (true, entry.p2p_seq_id) } else { (false, entry.collective_seq_id) };
        let batch = open.filter(|open| open.sequence == sequence && sequence != (true, 0)).map(|open| open.call);
        match (batch.map(|call| &mut self.dump.calls[call].body), transfer) {
            (Some(Body::Transfers(members)), Some(transfer)) => members.push(transfer),
            // The parts of a coalesced collective may be as uneven as the ranks' tensors.
            (Some(Body::Collective { payload, .. }), _) => *payload = None,
            (_, transfer) => {
                let body = transfer.map_or_else(|| collective(name, entry), |transfer| Body::Transfers(vec![transfer]));
                let caller = (state != State::Ended).then(|| caller(entry)).flatten();
                let (record, issued_ns) = (entry.record_id, entry.time_created_ns);
                self.dump.calls.push(Call { record, group, state, issued_ns, body, caller });
            }
        }
        if state == State::Issued {
            let call = batch.unwrap_or(self.dump.calls.len() - 1);
            self.open.insert(group, Open { call, sequence, op_id: entry.op_id });
        }
        Ok(())
    }

    fn check_membership(&mut self, group: usize) -> Result<(), String> {
        let (Group { name, ranks, .. }, rank) = (&self.dump.groups[group], self.dump.rank);
        if self.joined.insert(group) && !ranks.is_empty() && !ranks.contains(&rank) {
            return Err(format!("the file's name says rank {rank}, which is not in group `{name}`"));
        }
        Ok(())
    }

    /// Reads `send 0->1` or `recv 1<-0`, whose numbers count within the group and start with the rank's own.
    fn transfer(&self, group: usize, name: &str, entry: &Entry<'_>) -> Result<Option<Transfer>, String> {
        let (is_send, ends) = match name.split_once(' ').unwrap_or((name, "")) {
            ("send", ends) => (true, ends.split_once("->")),
            ("recv", ends) => (false, ends.split_once("<-")),
            ("recvAnySource", _) => (false, None),
            _ => return Ok(None),
        };
        let payload = Payload::of(&entry.input_sizes, &entry.input_dtypes)
            .or_else(|| Payload::of(&entry.output_sizes, &entry.output_dtypes));
        let Some((own, peer)) = ends.filter(|(_, peer)| *peer != "?") else {
            return Ok(Some(Transfer { is_send, peer: None, payload }));
        };
        let Group { name: group_name, ranks, .. } = &self.dump.groups[group];
        let member = |text: &str| {
            let number = text.parse::<u32>().ok().filter(|number| (*number as usize) < limits::WORKERS)?;
            if ranks.is_empty() { Some(WorkerId(number)) } else { ranks.get(number as usize).copied() }
        };
        match (member(own), member(peer)) {
            (Some(own), Some(peer)) if own == self.dump.rank => {
                Ok(Some(Transfer { is_send, peer: Some(peer), payload }))
            }
            (Some(_), Some(_)) if ranks.is_empty() => Ok(Some(Transfer { is_send, peer: None, payload })),
            (Some(own), Some(_)) => {
                Err(format!("`{name}` was issued by rank {own}, but the file's name says rank {}", self.dump.rank))
            }
            _ => Err(format!("`{name}` does not name two members of group `{group_name}`")),
        }
    }
}

/// Names a collective by what NCCL does, whichever of PyTorch's functions asked for it.
fn collective(name: &str, entry: &Entry<'_>) -> Body {
    let input = Payload::of(&entry.input_sizes, &entry.input_dtypes);
    let output = || Payload::of(&entry.output_sizes, &entry.output_dtypes);
    let letters = name.to_lowercase().replace('_', "");
    let starts = |start| letters.starts_with(start);
    let (family, payload) = match name {
        _ if letters.ends_with("barrier") => ("barrier", None),
        _ if starts("alltoall") => ("all_to_all", None),
        "all_gather_v" | "reduce_scatter_v" => (name, None),
        _ if starts("allreduce") => ("all_reduce", input),
        _ if starts("allgather") => ("all_gather", output()),
        _ if starts("reducescatter") => ("reduce_scatter", input),
        "broadcast" | "reduce" => (name, input),
        _ => (name, None),
    };
    Body::Collective { sequence: entry.collective_seq_id, name: family.into(), payload }
}

fn caller(entry: &Entry<'_>) -> Option<String> {
    let mut frames = entry.frames.iter();
    let frame = frames.find(|frame| frame.filename.ends_with(".py") && !frame.filename.contains("/torch/"))?;
    Some(format!("{} at {}:{}", frame.name, frame.filename, frame.line))
}
