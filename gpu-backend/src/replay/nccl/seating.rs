//! Which process and which GPU each worker gets.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::protocol::{Machine, Seat};
use crate::replay::ReplayError;

/// More ranks than this would need more hardware queues than one process has.
const MOST_SIDE_BY_SIDE: usize = 3;

/// Each takes about a gigabyte, and waits for all the others' turns.
const MOST_ON_ONE_GPU: usize = 16;

/// Ranks that feign hosts talk through sockets, and nothing else may look for a network between them.
const FEIGNED_HOSTS: [(&str, &str); 4] =
    [("NCCL_IB_DISABLE", "1"), ("NCCL_NET_PLUGIN", "none"), ("NCCL_RAS_ENABLE", "0"), ("NCCL_MNNVL_ENABLE", "0")];

/// How the workers share GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sharing {
    /// Each has a GPU and a process.
    GpuEach,
    /// They are threads of one process on one GPU, so their kernels run side by side.
    SideBySide,
    /// Their processes take turns on a GPU, so times mean nothing.
    TakingTurns,
}

/// Where the ranks run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RankLayout {
    /// How many ranks there are.
    pub workers: usize,
    /// How they share GPUs.
    pub sharing: Sharing,
    /// How many GPUs they use.
    pub gpus: usize,
    /// On how many machines.
    pub machines: usize,
    /// The launcher that started them, such as `torchrun`.
    pub launcher: Option<&'static str>,
    /// The names of the cards.
    #[serde(skip)]
    pub gpu_name: String,
    /// NCCL's version, once it has been loaded.
    pub nccl_version: Option<String>,
}

impl RankLayout {
    /// What in this layout the project has had no hardware to try.
    pub fn untried(&self) -> Option<&'static str> {
        match self.launcher {
            _ if self.machines > 1 => Some("on several machines"),
            _ if self.gpus > 1 => Some("on several GPUs"),
            Some("srun") => Some("under srun"),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Seating {
    /// One for each process.
    pub seats: Vec<Seat>,
    pub layout: RankLayout,
    /// The most processes on one GPU.
    pub turns: usize,
}

/// Seats each worker on the least used GPU that it sees. `machines` has an entry for each worker,
/// and each has a GPU.
pub(super) fn seat(machines: &[Machine], may_share_process: bool) -> Result<Seating, ReplayError> {
    let mut users: HashMap<&str, usize> = HashMap::new();
    let (mut ordinals, mut names) = (Vec::new(), Vec::new());
    for machine in machines {
        let least_used = machine.gpus.iter().enumerate().min_by_key(|(_, (uuid, _))| users.get(uuid.as_str()));
        let (ordinal, (uuid, name)) = least_used.expect("a surveyed machine has a GPU");
        *users.entry(uuid).or_default() += 1;
        ordinals.push(ordinal);
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    let most = users.values().copied().max().unwrap_or(0);
    if most > MOST_ON_ONE_GPU {
        return Err(ReplayError::TooLarge { what: "NCCL ranks", found: most as u64, limit: MOST_ON_ONE_GPU as u64 });
    }
    let sharing = match most {
        1 => Sharing::GpuEach,
        _ if may_share_process && users.len() == 1 && most <= MOST_SIDE_BY_SIDE => Sharing::SideBySide,
        _ => Sharing::TakingTurns,
    };
    let layout = RankLayout {
        workers: machines.len(),
        sharing,
        gpus: users.len(),
        machines: machines.iter().map(|machine| &machine.id).collect::<HashSet<_>>().len(),
        launcher: None,
        gpu_name: names.join(" and "),
        nccl_version: None,
    };
    let seat = |workers, gpu| Seat { workers, gpu, feigns_hosts: most > 1, variables: variables(&layout) };
    let (seats, turns) = match sharing {
        Sharing::SideBySide => (vec![seat((0..most as u32).collect(), ordinals[0])], 1),
        _ => ((0..).zip(ordinals).map(|(worker, gpu)| seat(vec![worker], gpu)).collect(), most),
    };
    Ok(Seating { seats, layout, turns })
}

/// With a GPU each, NCCL runs as the user has set it up.
fn variables(layout: &RankLayout) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    if layout.sharing != Sharing::GpuEach {
        variables.extend(FEIGNED_HOSTS);
        variables.extend((layout.machines == 1).then_some(("NCCL_SOCKET_IFNAME", "lo")));
    }
    if layout.sharing == Sharing::SideBySide {
        // Growing the kernels' stack at a first launch would wait for another rank's spinning kernel.
        variables.push(("NCCL_SET_STACK_SIZE", "1"));
    }
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(id: &str, gpus: &[u32]) -> Machine {
        Machine { id: id.into(), gpus: gpus.iter().map(|gpu| (format!("{id}{gpu}"), "H100".into())).collect() }
    }

    fn gpus(seating: &Seating) -> Vec<usize> {
        seating.seats.iter().map(|seat| seat.gpu).collect()
    }

    fn is_on_loopback(seat: &Seat) -> bool {
        seat.variables.contains(&("NCCL_SOCKET_IFNAME".into(), "lo".into()))
    }

    #[test]
    fn with_enough_gpus_each_worker_gets_one_and_nccl_is_left_alone() {
        let seating = seat(&vec![machine("a", &[0, 1, 2, 3]); 3], true).unwrap();
        assert_eq!((seating.layout.sharing, gpus(&seating)), (Sharing::GpuEach, vec![0, 1, 2]));
        assert!(seating.seats.iter().all(|seat| !seat.feigns_hosts && seat.variables.is_empty()));
        assert_eq!(seating.layout.untried(), Some("on several GPUs"));
    }

    #[test]
    fn a_few_workers_on_one_gpu_share_a_process_and_more_take_turns() {
        let on_one = |workers, may_share| seat(&vec![machine("a", &[0]); workers], may_share).unwrap();
        let few = on_one(3, true);
        assert_eq!((few.layout.sharing, &few.seats[0].workers[..]), (Sharing::SideBySide, &[0, 1, 2][..]));
        assert_eq!(few.layout.untried(), None);
        for apart in [on_one(4, true), on_one(2, false)] {
            assert_eq!((apart.layout.sharing, apart.seats.len()), (Sharing::TakingTurns, apart.turns));
            assert!(apart.seats.iter().all(|seat| seat.feigns_hosts && is_on_loopback(seat)));
        }
        assert!(seat(&vec![machine("a", &[0]); 17], true).is_err());
    }

    #[test]
    fn gpus_are_told_apart_by_their_uuids_when_each_task_sees_only_its_own() {
        let seating = seat(&[machine("a", &[0]), machine("a", &[1]), machine("b", &[0])], false).unwrap();
        assert_eq!((seating.layout.sharing, gpus(&seating)), (Sharing::GpuEach, vec![0, 0, 0]));
        assert_eq!((seating.layout.gpus, seating.layout.machines), (3, 2));
    }

    #[test]
    fn ranks_that_share_gpus_on_several_machines_keep_their_network() {
        let seating = seat(&[machine("a", &[0]), machine("a", &[0]), machine("b", &[0])], false).unwrap();
        assert!(seating.seats.iter().all(|seat| seat.feigns_hosts && !is_on_loopback(seat)));
    }
}
