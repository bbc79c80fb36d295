//! Reading a launcher's environment: this process's rank, and where rank 0 listens.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use sha2::{Digest, Sha256};

use crate::replay::error::ReplayError;

/// Below the ports that Linux assigns to outgoing connections.
const PORTS: Range<u64> = 20_000..30_000;

/// The names of the variables that one launcher sets.
struct Variables {
    launcher: &'static str,
    rank: &'static str,
    size: &'static str,
    /// How many ranks are on this machine.
    local_size: &'static str,
    /// These tell one job from another, and are the same on all its ranks.
    job: &'static [&'static str],
}

/// Innermost first, since `srun` may start the others. A batch script has `SLURM_PROCID` and
/// `SLURM_NTASKS` too, and only a task of `srun` has `SLURM_STEP_NUM_TASKS`. `SLURM_STEP_ID` counts
/// only under `srun` itself: `mpirun` uses a step for other machines, and none for its own.
const LAUNCHERS: [Variables; 4] = [
    Variables {
        launcher: "torchrun",
        rank: "RANK",
        size: "WORLD_SIZE",
        local_size: "LOCAL_WORLD_SIZE",
        job: &["TORCHELASTIC_RUN_ID"],
    },
    Variables {
        launcher: "mpirun",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    },
    Variables { launcher: "mpirun", rank: "PMI_RANK", size: "PMI_SIZE", local_size: "MPI_LOCALNRANKS", job: &[] },
    Variables {
        launcher: "srun",
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "SLURM_STEP_TASKS_PER_NODE",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// One of several processes that a launcher started. It has no `Debug`, which would print the secret.
#[derive(Clone)]
pub(super) struct Launch {
    pub launcher: &'static str,
    pub rank: usize,
    pub size: usize,
    /// Rank 0's machine: a name, or an address without brackets.
    pub host: String,
    pub port: u16,
    /// A hash of the job's name.
    pub job: u64,
    /// Empty if the user has set none.
    pub secret: String,
}

impl Launch {
    /// `None` if no launcher started this process, or it is the only one.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, ReplayError> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let are_set = |names: &&Variables| {
            // `srun --mpi=pmi2` sets PMI's variables too, and only MPICH's `mpirun` sets the local size.
            let is_srun = names.rank == "PMI_RANK"
                && variable(names.local_size).is_none()
                && variable("SLURM_STEP_NUM_TASKS") == variable(names.size);
            variable(names.rank).is_some() && variable(names.size).is_some() && !is_srun
        };
        let Some(names) = LAUNCHERS.iter().find(are_set) else { return Ok(None) };
        let number = |name: &str, limit: usize| {
            let text = variable(name).unwrap_or_default();
            let refusal = || ReplayError::Invalid(format!("{name} is `{text}`, and must be a number below {limit}"));
            text.parse().ok().filter(|number| *number < limit).ok_or_else(refusal)
        };
        let (launcher, size) = (names.launcher, number(names.size, 1 << 16)?);
        if size <= 1 {
            return Ok(None);
        }
        let rank = number(names.rank, size)?;
        let is_on_one_machine = match variable(names.local_size) {
            None => variable("SLURM_JOB_NUM_NODES").as_deref() == Some("1"),
            local_size => local_size == variable(names.size),
        };
        let host = if is_on_one_machine { None } else { Some(first_host(launcher, variable)?) };
        let host = host.filter(|host| host != "localhost").unwrap_or_else(|| Ipv4Addr::LOCALHOST.to_string());
        let job = hash(names.job.iter().map(|name| variable(name)));
        let port = if variable("DEBUBBLE_PORT").is_some() {
            number("DEBUBBLE_PORT", 1 << 16)?
        } else if variable("MASTER_PORT").is_some() {
            // torchrun's own store listens on MASTER_PORT.
            number("MASTER_PORT", (1 << 16) - 1)? + 1
        } else {
            (PORTS.start + hash([Some(job.to_string()), variable("SLURM_JOB_ID")]) % (PORTS.end - PORTS.start)) as usize
        };
        let secret = variable("DEBUBBLE_SECRET").unwrap_or_default();
        Ok(Some(Self { launcher, rank, size, host, port: port as u16, job, secret }))
    }

    /// Rank 0's address, if no other machine can reach it. A name is not looked up, since many
    /// machines resolve their own name to loopback while other machines resolve it to a real address.
    pub fn loopback(&self) -> Option<IpAddr> {
        self.host.parse().ok().filter(IpAddr::is_loopback)
    }
}

/// The same on every machine and in every build, which the standard library's hash need not be.
fn hash(values: impl IntoIterator<Item = Option<String>>) -> u64 {
    let text: Vec<String> = values.into_iter().map(Option::unwrap_or_default).collect();
    Sha256::digest(text.join("\n"))[..8].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

fn first_host(launcher: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, ReplayError> {
    // Slurm's step under `mpirun` has only the machines that `mpirun` is not on.
    let is_open_mpi = variable("OMPI_COMM_WORLD_RANK").is_some();
    let nodes = variable(if is_open_mpi { "SLURM_JOB_NODELIST" } else { "SLURM_STEP_NODELIST" });
    let host = variable("MASTER_ADDR")
        .or(nodes.map(|list| first_node(&list)))
        .or_else(|| open_mpi_4_host(&variable("OMPI_MCA_orte_hnp_uri")?))
        .or_else(|| open_mpi_5_host(&variable("PMIX_NAMESPACE")?));
    host.map(|host| host.trim_matches(['[', ']']).into()).ok_or_else(|| {
        ReplayError::Invalid(format!("{launcher} does not say where rank 0 runs; give every rank MASTER_ADDR"))
    })
}

/// The first address of `mpirun` in `123.0;tcp://10.0.0.1,10.1.0.1:4567` or `123.0;tcp6://[fd00::1]:4567`.
fn open_mpi_4_host(uri: &str) -> Option<String> {
    let addresses = uri.split_once("tcp://").or(uri.split_once("tcp6://"))?.1.split(';').next()?;
    Some(addresses.rsplit_once(':')?.0.split(',').next()?.into())
}

/// The machine of `mpirun` in `prterun-HOST-PID@1`.
fn open_mpi_5_host(namespace: &str) -> Option<String> {
    Some(namespace.strip_prefix("prterun-")?.rsplit_once('-')?.0.into())
}

/// The first name in a list such as `gpu[007-009,012]-ib,cpu1`.
fn first_node(list: &str) -> String {
    let (mut name, mut rest) = (String::new(), list);
    loop {
        let (plain, after) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        name += plain;
        let Some((ranges, after)) = after.strip_prefix('[').and_then(|inside| inside.split_once(']')) else {
            return name;
        };
        name += ranges.split(['-', ',']).next().unwrap_or_default();
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &str) -> Result<Option<Launch>, ReplayError> {
        let pairs = || environment.split_whitespace().filter_map(|pair| pair.split_once('='));
        Launch::read(|name| pairs().find(|(key, _)| *key == name).map(|(_, value)| value.into()))
    }

    fn summary(environment: &str) -> String {
        let Launch { launcher, rank, size, host, .. } = read(environment).unwrap().unwrap();
        format!("{launcher} {rank}/{size} {host}")
    }

    #[test]
    fn each_launcher_gives_its_rank_and_rank_zeros_machine() {
        assert_eq!(summary("RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a"), "torchrun 3/4 a");
        let open_mpi = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2";
        assert_eq!(summary(&format!("{open_mpi} OMPI_MCA_orte_hnp_uri=7.0;tcp://b,c:45")), "mpirun 1/2 b");
        assert_eq!(summary(&format!("{open_mpi} SLURM_JOB_NODELIST=n[1-2] SLURM_STEP_NODELIST=n2")), "mpirun 1/2 n1");
        assert_eq!(summary("PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=1 MASTER_ADDR=a"), "mpirun 0/2 a");
        let srun = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_TASKS_PER_NODE=4(x2) SLURM_STEP_NODELIST=g[07-08]";
        assert_eq!(summary(srun), "srun 5/8 g07");
        assert_eq!(summary(&format!("{srun} PMI_RANK=5 PMI_SIZE=8")), "srun 5/8 g07");
        assert_eq!(summary(&format!("{srun} RANK=1 WORLD_SIZE=16 MASTER_ADDR=a")), "torchrun 1/16 a");
    }

    #[test]
    fn open_mpi_5_and_ipv6_addresses_are_understood() {
        let host = |more: &str| summary(&format!("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 {more}"));
        assert_eq!(host("PMIX_NAMESPACE=prterun-gpu-a-07-4411@1"), "mpirun 1/2 gpu-a-07");
        assert_eq!(host("OMPI_MCA_orte_hnp_uri=7.0;tcp6://[fd00::1,fd00::2]:45"), "mpirun 1/2 fd00::1");
        assert_eq!(host("MASTER_ADDR=[fd00::1]"), "mpirun 1/2 fd00::1");
    }

    #[test]
    fn ranks_on_one_machine_stay_on_loopback() {
        let is_on_loopback =
            |more: &str| read(&format!("RANK=1 WORLD_SIZE=2 {more}")).unwrap().unwrap().loopback().is_some();
        let local = [
            "LOCAL_WORLD_SIZE=2 MASTER_ADDR=a",
            "SLURM_JOB_NUM_NODES=1 MASTER_ADDR=a",
            "MASTER_ADDR=localhost",
            "MASTER_ADDR=::1",
        ];
        assert_eq!(local.map(is_on_loopback), [true; 4]);
        assert!(!is_on_loopback("LOCAL_WORLD_SIZE=1 SLURM_JOB_NUM_NODES=1 MASTER_ADDR=a"));
    }

    #[test]
    fn a_batch_script_or_a_single_task_is_no_launch() {
        assert!(read("SLURM_PROCID=0 SLURM_NTASKS=8").unwrap().is_none());
        assert!(read("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1").unwrap().is_none());
    }

    #[test]
    fn under_mpirun_in_slurm_the_ranks_agree_though_their_steps_differ() {
        for size in ["OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK", "MPI_LOCALNRANKS=1 PMI_SIZE=2 PMI_RANK"] {
            let launch = |more: &str| read(&format!("MASTER_ADDR=a SLURM_JOB_ID=5 {size}={more}")).unwrap().unwrap();
            let (first, second) = (launch("0"), launch("1 SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=1"));
            assert_eq!((first.port, first.job), (second.port, second.job));
        }
    }

    #[test]
    fn the_ranks_of_a_job_agree_on_a_port_that_the_next_job_avoids() {
        let port =
            |more: &str| read(&format!("SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=a {more}")).unwrap().unwrap().port;
        assert_eq!(port("SLURM_PROCID=0 SLURM_JOB_ID=1"), port("SLURM_PROCID=1 SLURM_JOB_ID=1"));
        assert_ne!(port("SLURM_PROCID=0 SLURM_JOB_ID=1"), port("SLURM_PROCID=0 SLURM_JOB_ID=2"));
        assert_eq!(port("SLURM_PROCID=0 MASTER_PORT=5 DEBUBBLE_PORT=4000"), 4000);
        assert_eq!(port("SLURM_PROCID=0 MASTER_PORT=29500"), 29501);
    }

    #[test]
    fn what_is_missing_or_wrong_is_named() {
        let refusal = |environment| read(environment).err().unwrap().to_string();
        assert!(refusal("RANK=2 WORLD_SIZE=2").contains("RANK is `2`"));
        assert!(refusal("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2").contains("MASTER_ADDR"));
    }

    #[test]
    fn a_node_list_gives_its_first_name() {
        let lists = ["a,b", "gpu[007-009,012]-ib,cpu1", "r[1-2]n[3,5]", "solo"];
        assert_eq!(lists.map(first_node), ["a", "gpu007-ib", "r1n3", "solo"]);
    }
}
