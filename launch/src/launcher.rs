//! How many GPUs a command gets: from torchrun, mpirun, srun or the `#SBATCH` lines.

use debubble_model::hardware::GPU_NAMES;

use crate::arguments::Arguments;
use crate::shell::{Unknowns, without_marks};

/// A count, or else why it is unknown. `Err(None)` was not given.
pub(crate) type Count = Result<u32, Option<String>>;

/// What a job runs on.
#[derive(Clone, Debug)]
pub(crate) struct Resources {
    pub gpus: Count,
    pub gpus_per_node: Option<u32>,
    pub gpu: Option<&'static str>,
}

impl Default for Resources {
    fn default() -> Self {
        Self { gpus: Err(None), gpus_per_node: None, gpu: None }
    }
}

impl Resources {
    /// The count of GPUs. If there is none, that is a fault of `arguments`.
    pub fn needed_gpus(&self, arguments: &Arguments<'_>) -> Option<u32> {
        if let Err(cause) = &self.gpus {
            let cause = cause.as_deref().unwrap_or("no launcher in the file gives it");
            arguments.fault("gpus", format_args!("the count of GPUs is unknown: {cause}"));
        }
        self.gpus.clone().ok()
    }
}

/// The words of a script's `#SBATCH` lines.
#[derive(Default)]
pub(crate) struct Slurm(Vec<String>);

const NODES: &[&str] = &["-N", "--nodes"];
const TASKS: &[&str] = &["-n", "--ntasks", "-np", "--np"];
const TASKS_PER_NODE: &[&str] = &["--ntasks-per-node", "--tasks-per-node", "-npernode", "--npernode"];
const GPUS_PER_NODE: &[&str] = &["--gpus-per-node", "--gres"];

impl Slurm {
    pub fn new(text: &str) -> Self {
        let lines = text.lines().filter_map(|line| line.strip_prefix("#SBATCH"));
        Self(lines.filter_map(shlex::split).flatten().collect())
    }

    /// The variables that Slurm would set.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let none = Unknowns::default();
        let get = |names| Options(&self.0, &none).count(names).ok();
        let (nodes, per_node) = (get(NODES), get(TASKS_PER_NODE));
        let tasks = get(TASKS).or(nodes.zip(per_node).map(|(nodes, each)| nodes.saturating_mul(each)));
        let variables: [(&[&str], _); 4] = [
            (&["SLURM_NNODES", "SLURM_JOB_NUM_NODES"], nodes),
            (&["SLURM_NTASKS", "SLURM_NPROCS"], tasks),
            (&["SLURM_NTASKS_PER_NODE"], per_node),
            (&["SLURM_GPUS_PER_NODE", "SLURM_GPUS_ON_NODE"], get(GPUS_PER_NODE)),
        ];
        let set = variables.into_iter().filter_map(|(names, value)| Some((names, value?)));
        set.flat_map(|(names, value)| names.iter().map(move |name| (*name, value.to_string()))).collect()
    }
}

/// Splits a command after the training program's name. Without one, all words serve as both parts.
pub(crate) fn split(words: &[String]) -> (&[String], &[String]) {
    let is_program = |word: &String| {
        let word = without_marks(word);
        !word.starts_with('-') && [".py", "torchtitan.train", "run_train.sh"].iter().any(|end| word.ends_with(end))
    };
    let is_own_flag = |word: &String| crate::megatron::is_sign(&without_marks(word));
    let first_flag = words.iter().position(is_own_flag).unwrap_or(words.len());
    words[..first_flag].iter().position(is_program).map_or((words, words), |at| words.split_at(at + 1))
}

/// Each process has one GPU. torchrun counts the processes if it is there, and otherwise srun or mpirun does.
pub(crate) fn resources(launcher: &[String], slurm: &Slurm, unknowns: &Unknowns) -> Resources {
    let has = |names: &[&str]| launcher.iter().any(|word| names.iter().any(|name| word.ends_with(name)));
    let all = [&slurm.0[..], launcher].concat();
    let options = Options(&all, unknowns);
    let or = |first: Count, second: Count| match first {
        Err(None) => second,
        Err(cause) => second.map_err(|_| cause),
        known => known,
    };
    let (nodes, gpus_per_node) = (options.count(NODES), options.count(GPUS_PER_NODE));
    let processes = options.count(&["--nproc-per-node", "--num-gpus"]);
    let (gpus, per_node) = if processes != Err(None) || has(&["torchrun", "distributed.run", "distributed.launch"]) {
        // torchrun's defaults are one node and one process.
        let or_one = |count: Count| if count == Err(None) { Ok(1) } else { count };
        let nodes = if has(&["--standalone"]) { Ok(1) } else { or(options.count(&["--nnodes", "--num-nodes"]), nodes) };
        let processes = or(or_one(processes), gpus_per_node);
        (product(or_one(nodes), processes.clone()), processes)
    } else {
        let per_node = or(options.count(TASKS_PER_NODE), gpus_per_node);
        let tasks = match options.count(TASKS) {
            Err(None) => or(product(nodes.clone(), per_node.clone()), options.count(&["--gpus", "-G"])),
            tasks => tasks,
        };
        let even = tasks.clone().and_then(|tasks| Ok(tasks.div_ceil(nodes?)));
        (tasks, or(per_node, even))
    };
    let wishes =
        options.values(&["--gpus-per-node", "--gres", "--gpus", "--constraint", "-C"]).join(" ").to_lowercase();
    let mut named =
        GPU_NAMES.into_iter().filter(|name| wishes.split(|c: char| !c.is_alphanumeric()).any(|own| own == *name));
    Resources { gpus, gpus_per_node: per_node.ok(), gpu: named.next().filter(|_| named.next().is_none()) }
}

fn product(a: Count, b: Count) -> Count {
    Ok(a?.saturating_mul(b?))
}

/// Options as launchers take them: `--name value`, `--name=value`, `-N 4` or `-N4`.
struct Options<'a>(&'a [String], &'a Unknowns);

impl Options<'_> {
    fn values(&self, names: &[&str]) -> Vec<String> {
        let value = |(at, word): (usize, &String)| {
            let (name, attached) =
                word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            let marks = name.replace(|c: char| c.is_ascii(), "");
            if names.contains(&without_marks(name).replace('_', "-").as_str()) {
                return attached.or(self.0.get(at + 1).map(String::as_str)).map(|value| marks + value);
            }
            let joined = names.iter().filter(|name| name.len() == 2).find_map(|name| word.strip_prefix(name));
            joined.filter(|digits| digits.parse::<u32>().is_ok()).map(String::from)
        };
        self.0.iter().enumerate().filter_map(value).collect()
    }

    /// The last value, which may be written as `gpu:h100:8`, or as a range such as `4:4` or `4-4`.
    fn count(&self, names: &[&str]) -> Count {
        let value = self.values(names).pop().ok_or(None)?;
        if let Some(cause) = self.1.cause(&value) {
            return Err(Some(cause.into()));
        }
        let own = value.split(',').find(|part| part.starts_with("gpu")).unwrap_or(&value);
        let is_range = own.starts_with(|c: char| c.is_ascii_digit());
        let ends: Vec<&str> = own.split([':', '-']).collect();
        let count = ends.last().and_then(|last| last.parse().ok()).filter(|count| *count > 0);
        let count = count.filter(|_| !is_range || ends.first() == ends.last());
        count.ok_or_else(|| Some(format!("{value:?} is not one whole number")))
    }
}
