//! Process groups across dumps: who belongs to each, and which collectives of its members are the same one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use debubble_sim::WorkerId;
use indexmap::IndexMap;

use super::dump::{Batching, Body, Call, Dump, Group, History, State};

/// A group's collectives end in order, even those whose entries are never updated.
pub(super) fn end_overtaken_collectives(calls: &mut [Call]) {
    let mut overtaken = HashSet::new();
    for call in calls.iter_mut().rev().filter(|call| matches!(call.body, Body::Collective { .. })) {
        if call.state == State::Ended {
            overtaken.insert(call.group);
        } else if overtaken.contains(&call.group) {
            call.state = State::Ended;
        }
    }
}

/// Numbers the groups of all dumps together, and renumbers their calls to match. Also gives the groups whose ranks no dump lists.
pub(super) fn join_groups(dumps: &mut [Dump], unknowns: &mut Vec<String>) -> (Vec<Group>, HashSet<usize>) {
    let mut groups: IndexMap<(String, Vec<WorkerId>), String> = IndexMap::new();
    let mut described = HashMap::new();
    for group in dumps.iter().flat_map(|dump| &dump.groups).filter(|group| !group.ranks.is_empty()) {
        let (number, known) = groups.insert_full((group.name.clone(), group.ranks.clone()), group.description.clone());
        if known.is_none() {
            described.extend(group.ranks.iter().map(|rank| ((group.name.clone(), *rank), number)));
        }
    }
    // The ranks that use each group which no dump describes.
    let mut users: BTreeMap<usize, Vec<WorkerId>> = BTreeMap::new();
    for dump in dumps.iter_mut() {
        let mut numbers = vec![None; dump.groups.len()];
        for call in &mut dump.calls {
            let Group { name, description, ranks } = &dump.groups[call.group];
            call.group = *numbers[call.group].get_or_insert_with(|| {
                let known = groups.get_index_of(&(name.clone(), ranks.clone())).filter(|_| !ranks.is_empty());
                known.or_else(|| described.get(&(name.clone(), dump.rank)).copied()).unwrap_or_else(|| {
                    let number = groups.insert_full((name.clone(), Vec::new()), description.clone()).0;
                    users.entry(number).or_default().push(dump.rank);
                    number
                })
            });
        }
    }
    let mut groups: Vec<Group> =
        groups.into_iter().map(|((name, ranks), description)| Group { name, description, ranks }).collect();
    if let Some(first) = users.keys().next() {
        unknowns.push(format!("who belongs to group `{}`: no dump lists its ranks", groups[*first].name));
    }
    let unlisted = users.keys().copied().collect();
    for (number, ranks) in users {
        let is_default = groups[number].description == "default_pg";
        groups[number].ranks = if is_default { dumps.iter().map(|dump| dump.rank).collect() } else { ranks };
    }
    (groups, unlisted)
}

/// In PyTorch 2.5 a batch takes a collective's number, so ranks with more batches count further. This takes the
/// batches out of the count. Where the count's start is lost, the last collectives that ended are taken to be the same.
pub(super) fn renumber_collectives(dumps: &mut [Dump], groups: &[Group], unknowns: &mut Vec<String>) {
    let calls = || dumps.iter().flat_map(|dump| dump.calls.iter().map(move |call| (dump, call)));
    let numbered = calls().filter(|(_, call)| call.batching == Batching::TookCollectiveNumber);
    let affected: BTreeSet<usize> = numbered.map(|(_, call)| call.group).collect();
    let is_lost = |dump: &Dump, call: &Call| {
        dump.history != History::Whole && affected.contains(&call.group) && matches!(call.body, Body::Collective { .. })
    };
    let guessed: BTreeSet<usize> =
        calls().filter(|(dump, call)| is_lost(dump, call)).map(|(_, call)| call.group).collect();
    let mut ended: HashMap<(usize, WorkerId), u64> = HashMap::new();
    for (dump, call) in calls().filter(|(_, call)| call.state == State::Ended && guessed.contains(&call.group)) {
        *ended.entry((call.group, dump.rank)).or_default() += u64::from(matches!(call.body, Body::Collective { .. }));
    }
    let most_ended = ended.values().copied().max().unwrap_or(0);
    for dump in dumps {
        // For each group, its batches and its collectives so far.
        let mut counts: HashMap<usize, (u64, u64)> = HashMap::new();
        for call in dump.calls.iter_mut().filter(|call| affected.contains(&call.group)) {
            let (batches, collectives) = counts.entry(call.group).or_default();
            *batches += u64::from(call.batching == Batching::TookCollectiveNumber);
            let Body::Collective { sequence, .. } = &mut call.body else { continue };
            *collectives += 1;
            *sequence = if guessed.contains(&call.group) {
                most_ended - ended.get(&(call.group, dump.rank)).copied().unwrap_or(0) + *collectives
            } else {
                sequence.saturating_sub(*batches)
            };
        }
    }
    unknowns.extend(guessed.first().map(|group| {
        format!(
            "which collectives of group `{}` belong together: this PyTorch numbers batches among them and the \
             earliest calls are lost, so they were paired by which have ended",
            groups[*group].name
        )
    }));
}
