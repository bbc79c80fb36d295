//! Reading a launcher's environment: this process's rank, and where rank 0 listens.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use crate::replay::ReplayError;

const LOOPBACK: &str = "127.0.0.1";

/// Below those that Linux deals out to connections.
const PORTS: Range<u64> = 20_000..30_000;

/// Whatever of these is set tells one job from another.
const JOB_NAMES: [&str; 5] =
    ["TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID"];

/// A launcher's variables: for the rank, the count of ranks, and how many of those are on this machine.
struct Dialect {
    name: &'static str,
    rank: &'static str,
    size: &'static str,
    local_size: &'static str,
}

/// Innermost first, since `srun` may start the others. A batch script has `SLURM_PROCID` and
/// `SLURM_NTASKS` too, and only a task of `srun` has `SLURM_STEP_NUM_TASKS`.
const DIALECTS: [Dialect; 4] = [
    Dialect { name: "torchrun", rank: "RANK", size: "WORLD_SIZE", local_size: "LOCAL_WORLD_SIZE" },
    Dialect {
        name: "mpirun",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
    },
    Dialect { name: "mpirun", rank: "PMI_RANK", size: "PMI_SIZE", local_size: "MPI_LOCALNRANKS" },
    Dialect {
        name: "srun",
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "SLURM_STEP_TASKS_PER_NODE",
    },
];

/// One of several processes that a launcher started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Launch {
    pub launcher: &'static str,
    pub rank: usize,
    pub size: usize,
    /// Rank 0's machine.
    pub host: String,
    pub port: u16,
}

impl Launch {
    /// `None` if no launcher started this process, or it is the only one.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, ReplayError> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let is_spoken = |dialect: &&Dialect| {
            // `srun --mpi=pmi2` sets PMI's variables too, and MPICH's `mpirun` alone the third.
            let is_srun = dialect.rank == "PMI_RANK"
                && variable(dialect.local_size).is_none()
                && variable("SLURM_STEP_NUM_TASKS") == variable(dialect.size);
            variable(dialect.rank).is_some() && variable(dialect.size).is_some() && !is_srun
        };
        let Some(dialect) = DIALECTS.iter().find(is_spoken) else { return Ok(None) };
        let number = |name: &str, limit: usize| {
            let text = variable(name).unwrap_or_default();
            let refusal = || ReplayError::Unsuitable(format!("{name} is `{text}`, and must be a number below {limit}"));
            text.parse().ok().filter(|number| *number < limit).ok_or_else(refusal)
        };
        let size = number(dialect.size, 1 << 16)?;
        if size <= 1 {
            return Ok(None);
        }
        let rank = number(dialect.rank, size)?;
        let is_on_one_machine = variable(dialect.local_size) == variable(dialect.size);
        let host = if is_on_one_machine { Some(LOOPBACK.into()) } else { first_host(variable) };
        let host = host.ok_or_else(|| {
            let name = dialect.name;
            ReplayError::Unsuitable(format!("{name} does not say where rank 0 runs; give every rank MASTER_ADDR"))
        })?;
        let port = if variable("DEBUBBLE_PORT").is_some() {
            number("DEBUBBLE_PORT", 1 << 16)?
        } else if variable("MASTER_PORT").is_some() {
            // torchrun's own store listens on that very port.
            number("MASTER_PORT", (1 << 16) - 1)? + 1
        } else {
            let mut hasher = DefaultHasher::new();
            JOB_NAMES.map(&variable).hash(&mut hasher);
            (PORTS.start + hasher.finish() % (PORTS.end - PORTS.start)) as usize
        };
        Ok(Some(Self { launcher: dialect.name, rank, size, host, port: port as u16 }))
    }

    /// The address that rank 0 listens on.
    pub fn interface(&self) -> &'static str {
        match &*self.host {
            LOOPBACK | "localhost" => LOOPBACK,
            host if host.contains(':') => "::",
            _ => "0.0.0.0",
        }
    }
}

fn first_host(variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    // Such as `123.0;tcp://10.0.0.1,10.1.0.1:4567`, the addresses of Open MPI's `mpirun` itself.
    let of_mpirun =
        || Some(variable("OMPI_MCA_orte_hnp_uri")?.split_once("tcp://")?.1.split([',', ':']).next()?.into());
    // Slurm's step under `mpirun` holds only the machines that `mpirun` is not on.
    let is_mpirun = variable("OMPI_COMM_WORLD_RANK").is_some();
    let nodes = variable(if is_mpirun { "SLURM_JOB_NODELIST" } else { "SLURM_STEP_NODELIST" });
    variable("MASTER_ADDR").or(nodes.map(|list| first_node(&list))).or_else(of_mpirun)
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
    fn ranks_on_one_machine_stay_on_loopback() {
        let launch = read("RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29500").unwrap().unwrap();
        assert_eq!((&*launch.host, launch.interface(), launch.port), (LOOPBACK, LOOPBACK, 29501));
    }

    #[test]
    fn a_batch_script_or_a_single_task_is_no_launch() {
        assert_eq!(read("SLURM_PROCID=0 SLURM_NTASKS=8"), Ok(None));
        assert_eq!(read("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"), Ok(None));
    }

    #[test]
    fn the_ranks_of_a_job_agree_on_a_port_that_the_next_job_avoids() {
        let port =
            |more: &str| read(&format!("SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=a {more}")).unwrap().unwrap().port;
        assert_eq!(port("SLURM_PROCID=0 SLURM_JOB_ID=1"), port("SLURM_PROCID=1 SLURM_JOB_ID=1"));
        assert_ne!(port("SLURM_PROCID=0 SLURM_JOB_ID=1"), port("SLURM_PROCID=0 SLURM_JOB_ID=2"));
        assert_eq!(port("SLURM_PROCID=0 MASTER_PORT=5 DEBUBBLE_PORT=4000"), 4000);
    }

    #[test]
    fn what_is_missing_or_wrong_is_named() {
        let refusal = |environment| read(environment).unwrap_err().to_string();
        assert!(refusal("RANK=2 WORLD_SIZE=2").contains("RANK is `2`"));
        assert!(refusal("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2").contains("MASTER_ADDR"));
    }

    #[test]
    fn a_node_list_gives_its_first_name() {
        let lists = ["a,b", "gpu[007-009,012]-ib,cpu1", "r[1-2]n[3,5]", "solo"];
        assert_eq!(lists.map(first_node), ["a", "gpu007-ib", "r1n3", "solo"]);
    }
}
