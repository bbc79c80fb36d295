//! From one rank's entries to the calls that it made.

use std::collections::{HashMap, HashSet};

use debubble_sim::WorkerId;
use debubble_sim::internal::limits;

use super::dump::{Batching, Body, Call, Dump, DumpError, Group, History, Payload, State, Transfer};
use super::format::{Entry, File};

impl Dump {
    /// Reads the dump of `rank`, pickled or JSON. A pickle is parsed as data, and never executed.
    pub fn parse(rank: WorkerId, bytes: &[u8]) -> Result<Self, DumpError> {
        let file = File::parse(bytes).map_err(DumpError)?;
        let mut reader = Reader::new(rank, &file);
        for (name, config) in &file.pg_config {
            let ranks = parse_ranks(&config.ranks).ok_or_else(|| {
                DumpError(format!("the `ranks` of group `{name}` are no list of ranks below {}", limits::WORKERS))
            })?;
            let group = reader.group(name, &config.desc);
            reader.dump.groups[group].ranks = ranks;
        }
        for (place, entry) in file.entries.iter().enumerate() {
            let next = file.entries.get(place + 1);
            reader.add(entry, next).map_err(|why| DumpError(format!("record {}: {why}", entry.record_id)))?;
        }
        Ok(reader.dump)
    }
}

fn parse_ranks(text: &str) -> Option<Vec<WorkerId>> {
    let ranks: Vec<u32> = serde_json::from_str(text).ok()?;
    ranks.into_iter().map(|rank| ((rank as usize) < limits::WORKERS).then_some(WorkerId(rank))).collect()
}

/// Gloo has no events to ask, and only retires an entry.
fn is_retired_by_gloo(entry: &Entry<'_>) -> bool {
    entry.retired && entry.backend_and_name().0 == "gloo"
}

fn history(file: &File<'_>) -> History {
    let entries = &file.entries;
    let shows_an_end = entries.iter().any(|entry| entry.state == "completed" || is_retired_by_gloo(entry));
    let has_gaps = entries.windows(2).any(|pair| pair[0].record_id.saturating_add(1) < pair[1].record_id);
    let has_completed = file.pg_status.values().any(|status| status.completed > Some(0));
    let is_from_the_start = entries.iter().zip(0..).all(|(entry, position)| entry.record_id == position);
    if entries.is_empty() && !file.pg_status.values().all(|status| status.is_idle() && status.completed.is_some()) {
        History::Latest
    } else if !shows_an_end && (has_gaps || has_completed) {
        History::OnlyActive
    } else if is_from_the_start {
        History::Whole
    } else {
        History::Latest
    }
}

struct Reader<'a> {
    dump: Dump,
    group_numbers: HashMap<String, usize>,
    /// For each group, its last entry and the call of that entry, if it has one.
    previous: HashMap<usize, (&'a Entry<'a>, Option<usize>)>,
    /// The groups that this rank has been found in.
    joined: HashSet<usize>,
}

impl<'a> Reader<'a> {
    fn new(rank: WorkerId, file: &File<'_>) -> Self {
        let dump = Dump {
            rank,
            groups: Vec::new(),
            calls: Vec::new(),
            history: history(file),
            status: file.pg_status.iter().filter_map(|(key, status)| Some((key.parse().ok()?, *status))).collect(),
            uses_gloo: file.entries.iter().any(|entry| entry.backend_and_name().0 == "gloo"),
            unclear_record: None,
        };
        Self { dump, group_numbers: HashMap::new(), previous: HashMap::new(), joined: HashSet::new() }
    }

    fn group(&mut self, name: &str, description: &str) -> usize {
        if let Some(number) = self.group_numbers.get(name) {
            return *number;
        }
        self.group_numbers.insert(name.into(), self.dump.groups.len());
        self.dump.groups.push(Group { name: name.into(), description: description.into(), ranks: Vec::new() });
        self.dump.groups.len() - 1
    }

    fn add(&mut self, entry: &'a Entry<'a>, next: Option<&Entry<'_>>) -> Result<(), String> {
        let group = self.group(&entry.process_group.0, &entry.process_group.1);
        self.fill_in_default_group(group);
        self.check_membership(group)?;
        let (name, state) = (entry.backend_and_name().1, state(entry)?);
        let (previous, open) = self.previous.insert(group, (entry, None)).unzip();
        let open = previous.zip(open.flatten());
        if matches!(name, "coalesced" | "ALLGATHER_coalesced" | "REDUCE_SCATTER_coalesced") {
            // The ring buffer may have lost the batch's own entries, or it may have had none.
            if let Some((_, call)) = open.filter(|(member, _)| member.op_id == entry.op_id) {
                self.set_state(call, state);
            }
            return Ok(());
        }

        let transfer = self.transfer(group, name, entry)?;
        let continues = |(before, call): &(&Entry<'_>, usize)| self.continues(*call, before, entry, transfer.as_ref());
        let call = if let Some((_, call)) = open.filter(continues) {
            match (&mut self.dump.calls[call].body, transfer) {
                (Body::Transfers(members), transfer) => members.extend(transfer),
                // The parts of a coalesced collective may be as uneven as the ranks' tensors.
                (Body::Collective { payload, exchanged, .. }, _) => (*payload, *exchanged) = (None, None),
            }
            call
        } else {
            let batching = transfer.as_ref().map_or(Batching::Clear, |_| self.batching(group, previous, entry));
            let body = transfer.map_or_else(|| collective(name, entry), |transfer| Body::Transfers(vec![transfer]));
            let caller = (state != State::Ended).then(|| caller(entry)).flatten();
            let (record, issued_ns, status_key) = (entry.record_id, entry.time_created_ns, entry.pg_id);
            self.dump.calls.push(Call { record, group, status_key, state, issued_ns, body, caller, batching });
            self.dump.calls.len() - 1
        };
        if state == State::Issued {
            self.previous.insert(group, (entry, Some(call)));
            self.end_batch_without_its_entry(call, entry, next);
        }
        Ok(())
    }

    fn set_state(&mut self, call: usize, state: State) {
        let call = &mut self.dump.calls[call];
        call.state = state;
        call.caller.take_if(|_| state == State::Ended);
    }

    /// Whether `entry` is a further member of `call`, whose last member so far is `before`.
    fn continues(&self, call: usize, before: &Entry<'_>, entry: &Entry<'_>, transfer: Option<&Transfer>) -> bool {
        let call = &self.dump.calls[call];
        let has_same_collective = before.collective_seq_id == entry.collective_seq_id;
        match (&call.body, transfer) {
            (Body::Collective { .. }, None) => has_same_collective,
            (Body::Transfers(members), Some(transfer)) if entry.is_from_hook() => {
                // A loop makes several batches from one line. A new one shows where a channel comes round again.
                let is_on_channel =
                    |member: &Transfer| (member.is_send, member.peer) == (transfer.is_send, transfer.peer);
                let comes_round = members.iter().rev().skip_while(|member| is_on_channel(member)).any(is_on_channel);
                let has_same_caller = entry.batch_caller().is_some() && entry.batch_caller() == before.batch_caller();
                has_same_caller && entry.state == "scheduled" && follows(before, entry) && !comes_round
            }
            (Body::Transfers(_), Some(_)) if call.batching == Batching::TookCollectiveNumber => {
                has_same_collective && before.p2p_seq_id == entry.p2p_seq_id
            }
            (Body::Transfers(_), Some(_)) => {
                before.p2p_seq_id == entry.p2p_seq_id && entry.p2p_seq_id > 0 && has_same_collective
            }
            _ => false,
        }
    }

    /// Of a send or receive that begins a call. `previous` is the last entry of its group.
    fn batching(&self, group: usize, previous: Option<&Entry<'_>>, entry: &Entry<'_>) -> Batching {
        let numbers = |entry: &Entry<'_>| (entry.collective_seq_id, entry.p2p_seq_id);
        let (collectives, transfers) = previous.map_or((0, 0), numbers);
        let is_after_transfer = |call: &Call| call.group == group && matches!(call.body, Body::Transfers(_));
        if entry.is_from_hook() {
            let is_next = previous.is_some_and(|previous| follows(previous, entry));
            let may_continue =
                entry.frames.is_empty() && is_next && self.dump.calls.last().is_some_and(is_after_transfer);
            if may_continue { Batching::MayContinueBatch } else { Batching::Clear }
        } else if entry.p2p_seq_id == transfers && entry.collective_seq_id > collectives {
            Batching::TookCollectiveNumber
        } else {
            Batching::Clear
        }
    }

    /// A batch's members stay `scheduled` for ever. Only the `coalesced` entry after them completes, and then an
    /// only-active dump leaves it out. A batch of one looks like a plain call that hangs, but for the group's status.
    fn end_batch_without_its_entry(&mut self, call: usize, entry: &Entry<'_>, next: Option<&Entry<'_>>) {
        let Body::Transfers(members) = &self.dump.calls[call].body else { return };
        let is_plain = !entry.frames.is_empty() && entry.batch_caller().is_none() && members.len() == 1;
        let is_next_kept = next.is_some_and(|next| follows(entry, next));
        if self.dump.history != History::OnlyActive || entry.is_from_hook() || is_plain || is_next_kept {
            return;
        }
        let is_batch = members.len() > 1
            || entry.batch_caller().is_some()
            || self.dump.calls[call].batching == Batching::TookCollectiveNumber;
        let status = entry.pg_id.and_then(|key| self.dump.status.get(&key));
        let has_ended = match status {
            _ if is_batch => true,
            Some(status) if status.is_idle() => {
                // The last to complete may be a collective that happens to have the same number.
                if status.completed == Some(entry.p2p_seq_id) && entry.p2p_seq_id == entry.collective_seq_id {
                    self.dump.unclear_record.get_or_insert(entry.record_id);
                }
                true
            }
            Some(status) if status.enqueued == Some(entry.p2p_seq_id) => false,
            _ => next.is_some(),
        };
        if has_ended {
            self.set_state(call, State::Ended);
        }
    }

    /// Gloo files the ranks of the default group under an empty name.
    fn fill_in_default_group(&mut self, group: usize) {
        let Group { description, ranks, .. } = &self.dump.groups[group];
        if let Some(unnamed) = self.group_numbers.get("").filter(|_| description == "default_pg" && ranks.is_empty()) {
            self.dump.groups[group].ranks = self.dump.groups[*unnamed].ranks.clone();
        }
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

fn follows(before: &Entry<'_>, entry: &Entry<'_>) -> bool {
    before.record_id.checked_add(1) == Some(entry.record_id)
}

fn state(entry: &Entry<'_>) -> Result<State, String> {
    match &*entry.state {
        "completed" => Ok(State::Ended),
        "scheduled" | "started" if is_retired_by_gloo(entry) => Ok(State::Ended),
        "started" => Ok(State::Started),
        "scheduled" => Ok(State::Issued),
        other => Err(format!("`{other}` is not a known state")),
    }
}

/// Names a collective by what NCCL does, whichever of PyTorch's functions asked for it.
fn collective(name: &str, entry: &Entry<'_>) -> Body {
    let input = Payload::of(&entry.input_sizes, &entry.input_dtypes);
    let output = || Payload::of(&entry.output_sizes, &entry.output_dtypes);
    let letters = name.to_lowercase().replace('_', "");
    let starts = |start| letters.starts_with(start);
    let exchanged = starts("alltoall").then(|| input.clone().zip(output()).map(Box::new)).flatten();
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
    Body::Collective { sequence: entry.collective_seq_id, name: family.into(), payload, exchanged }
}

fn caller(entry: &Entry<'_>) -> Option<String> {
    let mut frames = entry.frames.iter();
    let frame = frames.find(|frame| frame.filename.ends_with(".py") && !frame.filename.contains("/torch/"))?;
    Some(format!("{} at {}:{}", frame.name, frame.filename, frame.line))
}
