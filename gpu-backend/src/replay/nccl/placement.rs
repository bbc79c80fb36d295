//! Which process and which GPU each worker gets.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::replay::error::{ReplayError, check_limit};

/// More ranks than this would need more hardware queues than one process has.
const MAX_RANKS_IN_ONE_PROCESS: usize = 3;

/// Each takes about a gigabyte, and waits for all the others' turns.
const MAX_RANKS_ON_ONE_GPU: u64 = 16;

/// Ranks that share a GPU pose as different hosts and talk through sockets. NCCL must look for no other network.
const SOCKETS_ONLY: [(&str, &str); 4] =
    [("NCCL_IB_DISABLE", "1"), ("NCCL_NET_PLUGIN", "none"), ("NCCL_RAS_ENABLE", "0"), ("NCCL_MNNVL_ENABLE", "0")];

/// How the workers share GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sharing {
    /// Each has a GPU and a process.
    GpuEach,
    /// They are threads of one process on one GPU, so their kernels run at the same time.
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
    /// The names of the GPUs.
    #[serde(skip)]
    pub gpu_name: String,
    /// NCCL's version, once it has been loaded.
    pub nccl_version: Option<String>,
}

impl RankLayout {
    /// What in this layout the project has had no hardware to test.
    pub fn untested(&self) -> Option<&'static str> {
        match self.launcher {
            _ if self.machines > 1 => Some("on several machines"),
            _ if self.gpus > 1 => Some("on several GPUs"),
            Some("srun") => Some("under srun"),
            _ => None,
        }
    }
}

/// A machine, as one process sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Machine {
    pub id: String,
    /// The UUID and the name of each visible GPU.
    pub gpus: Vec<(String, String)>,
}

/// What one process runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Assignment {
    pub workers: Vec<u32>,
    /// Among the GPUs that it sees.
    pub gpu: usize,
    pub sharing: Sharing,
    pub is_one_machine: bool,
}

impl Assignment {
    /// The settings of NCCL that the process makes. They are constants, so a peer can only choose among them.
    pub fn nccl_settings(&self) -> Vec<(&'static str, &'static str)> {
        let mut settings = Vec::new();
        if self.sharing != Sharing::GpuEach {
            settings.extend(SOCKETS_ONLY);
        }
        if self.is_one_machine {
            // With a GPU each, sockets only set a communicator up, and data still takes NVLink or PCIe.
            settings.push(("NCCL_SOCKET_IFNAME", "lo"));
        }
        if self.sharing == Sharing::SideBySide {
            // Growing the kernels' stack at a first launch would wait for another rank's spinning kernel.
            settings.push(("NCCL_SET_STACK_SIZE", "1"));
        }
        settings
    }
}

#[derive(Clone, Debug)]
pub(super) struct RankPlacement {
    /// One for each process.
    pub assignments: Vec<Assignment>,
    pub layout: RankLayout,
    /// The most processes on one GPU.
    pub processes_per_gpu: usize,
}

impl RankPlacement {
    /// Puts each worker on the least used GPU that it sees. `machines` has an entry for each worker.
    pub fn new(machines: &[Machine], may_share_process: bool) -> Result<Self, ReplayError> {
        let mut users: HashMap<&str, usize> = HashMap::new();
        let (mut ordinals, mut names) = (Vec::new(), Vec::new());
        for (worker, machine) in machines.iter().enumerate() {
            let least_used = machine.gpus.iter().enumerate().min_by_key(|(_, (uuid, _))| users.get(uuid.as_str()));
            let (ordinal, (uuid, name)) =
                least_used.ok_or_else(|| ReplayError::Ranks(format!("worker {worker} sees no GPU")))?;
            *users.entry(uuid).or_default() += 1;
            ordinals.push(ordinal);
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        let most = users.values().copied().max().unwrap_or(0);
        check_limit("NCCL ranks", most as u64, MAX_RANKS_ON_ONE_GPU)?;
        let sharing = match most {
            1 => Sharing::GpuEach,
            _ if may_share_process && users.len() == 1 && most <= MAX_RANKS_IN_ONE_PROCESS => Sharing::SideBySide,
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
        let assign = |workers, gpu| Assignment { workers, gpu, sharing, is_one_machine: layout.machines == 1 };
        let (assignments, processes_per_gpu) = match sharing {
            Sharing::SideBySide => (vec![assign((0..most as u32).collect(), ordinals[0])], 1),
            _ => ((0..).zip(ordinals).map(|(worker, gpu)| assign(vec![worker], gpu)).collect(), most),
        };
        Ok(Self { assignments, layout, processes_per_gpu })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOPBACK: (&str, &str) = ("NCCL_SOCKET_IFNAME", "lo");

    fn machine(id: &str, gpus: &[u32]) -> Machine {
        Machine { id: id.into(), gpus: gpus.iter().map(|gpu| (format!("{id}{gpu}"), "H100".into())).collect() }
    }

    fn gpus(placement: &RankPlacement) -> Vec<usize> {
        placement.assignments.iter().map(|assignment| assignment.gpu).collect()
    }

    #[test]
    fn with_enough_gpus_each_worker_gets_one_and_nccl_only_stays_on_loopback() {
        let placement = RankPlacement::new(&vec![machine("a", &[0, 1, 2, 3]); 3], true).unwrap();
        assert_eq!((placement.layout.sharing, gpus(&placement)), (Sharing::GpuEach, vec![0, 1, 2]));
        assert!(placement.assignments.iter().all(|assignment| assignment.nccl_settings() == [LOOPBACK]));
        assert_eq!(placement.layout.untested(), Some("on several GPUs"));
    }

    #[test]
    fn a_few_workers_on_one_gpu_share_a_process_and_more_take_turns() {
        let on_one = |workers, may_share| RankPlacement::new(&vec![machine("a", &[0]); workers], may_share);
        let few = on_one(3, true).unwrap();
        assert_eq!((few.layout.sharing, &few.assignments[0].workers[..]), (Sharing::SideBySide, &[0, 1, 2][..]));
        assert_eq!(few.layout.untested(), None);
        for apart in [on_one(4, true).unwrap(), on_one(2, false).unwrap()] {
            assert_eq!(apart.layout.sharing, Sharing::TakingTurns);
            assert_eq!(apart.assignments.len(), apart.processes_per_gpu);
            assert_eq!(apart.assignments[1].nccl_settings(), [&SOCKETS_ONLY[..], &[LOOPBACK]].concat());
        }
        assert!(on_one(17, true).is_err());
    }

    #[test]
    fn gpus_are_told_apart_by_their_uuids_when_each_task_sees_only_its_own() {
        let machines = [machine("a", &[0]), machine("a", &[1]), machine("b", &[0])];
        let placement = RankPlacement::new(&machines, false).unwrap();
        assert_eq!((placement.layout.sharing, gpus(&placement)), (Sharing::GpuEach, vec![0, 0, 0]));
        assert_eq!((placement.layout.gpus, placement.layout.machines), (3, 2));
        assert!(placement.assignments[2].nccl_settings().is_empty());
    }

    #[test]
    fn ranks_that_share_gpus_on_several_machines_keep_their_network() {
        let machines = [machine("a", &[0]), machine("a", &[0]), machine("b", &[0])];
        assert_eq!(RankPlacement::new(&machines, false).unwrap().assignments[0].nccl_settings(), SOCKETS_ONLY);
    }

    #[test]
    fn an_assignment_that_names_environment_variables_is_refused() {
        let parse = |more: &str| {
            let text = format!(r#"{{"workers": [0], "gpu": 0, "sharing": "gpu_each", "is_one_machine": true{more}}}"#);
            serde_json::from_str::<Assignment>(&text)
        };
        assert!(parse("").is_ok() && parse(r#", "variables": [["NCCL_NET_PLUGIN", "other"]]"#).is_err());
    }
}
