//! Which communicators the ranks have, and what is connected in them.
//!
//! Making and connecting a communicator waits for its other members. So every process goes through
//! one list in one order, which cannot deadlock.

use std::collections::{BTreeSet, HashMap};

use debubble_sim::Program;

use super::protocol::{Connection, ConnectionBatch, Slot};

/// A communicator takes a good part of a second to make, so one serves program after program.
#[derive(Default)]
pub(super) struct Registry {
    /// The members of each slot.
    members: Vec<Vec<u32>>,
    /// How many slots the ranks have made.
    made: usize,
    connected: BTreeSet<Connection>,
}

impl Registry {
    /// A slot of its own for each communicator that `program` uses. A cold program gets unused ones.
    pub fn assign(&mut self, program: &Program, is_cold: bool) -> Vec<Option<Slot>> {
        let first = if is_cold { self.members.len() } else { 0 };
        let mut slots = vec![None; program.comm_count()];
        for op in program.ops().filter(|op| op.kind().communicates()) {
            if slots[op.comm().index()].is_none() {
                let members = program.comm_members(op.comm()).iter().map(|worker| worker.0).collect();
                slots[op.comm().index()] =
                    Some(self.find(members, |slot| slot >= first && !slots.contains(&Some(slot))));
            }
        }
        slots
    }

    /// A slot that holds every rank.
    pub fn of_all(&mut self, workers: usize) -> Slot {
        self.find((0..workers as u32).collect(), |_| true)
    }

    fn find(&mut self, members: Vec<u32>, is_free: impl Fn(Slot) -> bool) -> Slot {
        (0..self.members.len()).find(|slot| self.members[*slot] == members && is_free(*slot)).unwrap_or_else(|| {
            self.members.push(members);
            self.members.len() - 1
        })
    }

    /// The slots that are yet to be made, with their members, in order. They then count as made.
    pub fn take_new(&mut self) -> Vec<(Slot, Vec<u32>)> {
        let first = std::mem::replace(&mut self.made, self.members.len());
        self.in_rounds(first..self.made).into_iter().map(|slot| (slot, self.members[slot].clone())).collect()
    }

    /// The calls that make those of `connections` that do not exist yet, in order. They then count as made.
    pub fn take_connections(&mut self, connections: impl IntoIterator<Item = Connection>) -> Vec<ConnectionBatch> {
        let new: BTreeSet<Connection> =
            connections.into_iter().filter(|connection| self.connected.insert(*connection)).collect();
        let mut calls = Vec::new();
        for slot in self.in_rounds(new.iter().map(|connection| connection.slot()).collect::<BTreeSet<_>>()) {
            let (channels, collectives): (Vec<Connection>, Vec<Connection>) = new
                .iter()
                .filter(|connection| connection.slot() == slot)
                .partition(|connection| matches!(connection, Connection::Channel { .. }));
            calls.extend((!channels.is_empty()).then_some(channels));
            calls.extend(collectives.into_iter().map(|connection| vec![connection]));
        }
        calls
    }

    /// Orders slots in rounds whose communicators share no member. In the order of a pipeline, each
    /// would wait for the one before.
    fn in_rounds(&self, slots: impl IntoIterator<Item = Slot>) -> Vec<Slot> {
        let mut busy: HashMap<u32, BTreeSet<usize>> = HashMap::new();
        let mut rounds = Vec::new();
        for slot in slots {
            let members = &self.members[slot];
            let is_taken =
                |round| members.iter().any(|member| busy.get(member).is_some_and(|own| own.contains(&round)));
            let round = (0..).find(|round| !is_taken(*round)).expect("there is always a later round");
            members.iter().for_each(|member| _ = busy.entry(*member).or_default().insert(round));
            rounds.push((round, slot));
        }
        rounds.sort_unstable();
        rounds.into_iter().map(|(_, slot)| slot).collect()
    }
}

#[cfg(test)]
mod tests {
    use debubble_sim::internal::LinkOp;
    use debubble_sim::{Collective, ProgramFile};

    use super::*;

    fn chain() -> Program {
        let text = r#"{"version": 1, "comms": {"a": [0, 1], "b": [0, 1], "c": [1, 2], "d": [2, 3], "idle": [0, 3]},
            "workers": [[{"op": "send", "peer": 1, "comm": "a"}, {"op": "send", "peer": 1, "comm": "b"}],
                        [{"op": "send", "peer": 2, "comm": "c"}], [{"op": "send", "peer": 3, "comm": "d"}], []]}"#;
        ProgramFile::parse(text).unwrap().program
    }

    #[test]
    fn communicators_with_the_same_members_stay_apart_and_are_reused_unless_cold() {
        let mut registry = Registry::default();
        let slots = registry.assign(&chain(), false);
        assert_eq!(slots, [None, Some(0), Some(1), Some(2), Some(3), None]);
        assert_eq!(registry.take_new().iter().map(|(slot, _)| *slot).collect::<Vec<_>>(), [0, 3, 1, 2]);
        assert_eq!((registry.assign(&chain(), false), registry.take_new()), (slots, Vec::new()));
        assert_eq!(registry.assign(&chain(), true), [None, Some(4), Some(5), Some(6), Some(7), None]);
    }

    #[test]
    fn a_communicators_channels_connect_in_one_call_and_only_once() {
        let mut registry = Registry::default();
        registry.of_all(2);
        let (there, back) =
            (Connection::Channel { slot: 0, from: 0, to: 1 }, Connection::Channel { slot: 0, from: 1, to: 0 });
        let sum = Connection::Collective { slot: 0, operation: LinkOp::Collective(Collective::AllReduce), floats: 4 };
        assert_eq!(registry.take_connections([sum, back, there, back]), [vec![there, back], vec![sum]]);
        assert!(registry.take_connections([there, sum]).is_empty());
    }
}
