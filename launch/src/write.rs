//! A job as its framework's own flags.

use std::fmt::{self, Display};

use debubble_model::architecture::Architecture;
use debubble_model::job::{Job, JobOptions};
use debubble_schedules::internal::Layout;

use crate::{Given, Launch, LaunchError, Result, megatron, read_launch, torchtitan};

/// What starts a job. It displays as the whole command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchFlags {
    /// The framework's flags, quoted for a shell. With the count of GPUs, they read back to the same job.
    pub flags: String,
    /// The environment variables that the job needs.
    pub variables: Vec<(&'static str, &'static str)>,
    /// torchrun with its options and the program.
    pub launcher: String,
    /// Whether the flags describe the model too. If not, reading them back needs the model beside them.
    pub has_model: bool,
    /// For torchtitan 0.4, which has no flags: lines for a recipe. Empty for Megatron.
    pub assignments: Vec<String>,
}

/// The flags of `job`, whose stages hold `layers` and run the built-in pipeline `schedule`.
///
/// It fails if the framework has no flags for the job, and says what it lacks.
pub fn write_launch(
    model: &Architecture,
    job: &Job,
    schedule: &str,
    layers: &[u32],
    gpus_per_node: u32,
) -> Result<LaunchFlags> {
    if layers.len() != job.stages() as usize || layers.iter().sum::<u32>() as usize != model.layers.len() {
        return Err(LaunchError::new("the layout does not give the model's layers to the job's stages"));
    }
    let per_node = (1..=gpus_per_node).rfind(|count| job.gpus.is_multiple_of(*count)).unwrap_or(1);
    let torchrun = format!("torchrun --nnodes {} --nproc-per-node {per_node}", job.gpus / per_node);
    let mut launch = if job.is_megatron() {
        if job.pipeline_parallel > 1 && schedule != if job.chunks > 1 { "interleaved" } else { "1f1b" } {
            return Err(LaunchError::new(format!("Megatron has no {schedule} schedule")));
        }
        let (flags, launcher) =
            (megatron::flags(model, job, layers, gpus_per_node)?.text(), torchrun + " pretrain_gpt.py");
        LaunchFlags { flags, variables: megatron::variables(job), launcher, has_model: true, assignments: Vec::new() }
    } else {
        let (words, assignments) = torchtitan::flags(model, job, schedule, layers)?;
        let launcher = torchrun + " -m torchtitan.train";
        LaunchFlags { flags: words.text(), variables: Vec::new(), launcher, has_model: true, assignments }
    };
    launch.has_model = read_back(&launch, job, None).is_ok_and(|read| is_same_model(&read.model, model));
    check(&read_back(&launch, job, Some(model))?, job, layers)?;
    Ok(launch)
}

fn read_back(launch: &LaunchFlags, job: &Job, model: Option<&Architecture>) -> Result<Launch> {
    let mut options = JobOptions::default();
    (options.gpus, options.routing_imbalance) = (Some(job.gpus), Some(job.routing_imbalance));
    read_launch(
        "flags",
        &launch.flags,
        Given { options: &options, model, vocabulary: None, read_file: &|_| Err(String::new()) },
    )
}

/// Whatever the flags leave out comes back with another value.
fn check(read: &Launch, job: &Job, layers: &[u32]) -> Result<()> {
    let own = Job::new(&read.model, &read.options).map_err(LaunchError::new)?;
    let [own, wanted] = [&own, job].map(|job| serde_json::to_value(job).unwrap_or_default());
    let fields = wanted.as_object().into_iter().flatten();
    let lost: Vec<String> =
        fields.filter(|(name, value)| own[name] != **value).map(|(name, value)| format!("{name} = {value}")).collect();
    if !lost.is_empty() {
        return Err(LaunchError::new(format!("{} has no flags for {}", job.framework, lost.join(", "))));
    }
    let layout = read.options.layout.as_ref().and_then(|text| text.parse::<Layout>().ok());
    match layout.is_none_or(|layout| layout.layers() == layers) {
        true => Ok(()),
        false => Err(LaunchError::new(format!("{} has no flags for the layout {}", job.framework, list(layers)))),
    }
}

/// Whether two models have the same shapes.
pub(crate) fn is_same_model(a: &Architecture, b: &Architecture) -> bool {
    Architecture { name: b.name.clone(), tokens: b.tokens, ..a.clone() } == *b
}

/// Layers for each stage, as `--layout` takes them.
pub(crate) fn list(layers: &[u32]) -> String {
    layers.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

impl Display for LaunchFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.variables.iter().try_for_each(|(name, value)| write!(f, "{name}={value} "))?;
        write!(f, "{} {}", self.launcher, self.flags)
    }
}

/// A command's arguments, as they are written.
#[derive(Default)]
pub(crate) struct Words(Vec<String>);

impl Words {
    pub fn word(&mut self, word: impl Display) -> &mut Self {
        self.0.push(word.to_string());
        self
    }

    pub fn values(&mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        values.into_iter().fold(self.word(format_args!("--{name}")), |words, value| words.word(value))
    }

    pub fn value(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.values(name, [value])
    }

    pub fn optional(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        value.into_iter().fold(self, |words, value| words.value(name, value))
    }

    pub fn switch(&mut self, name: &str, is_on: bool) -> &mut Self {
        if is_on { self.word(format_args!("--{name}")) } else { self }
    }

    fn text(&self) -> String {
        shlex::try_join(self.0.iter().map(String::as_str)).expect("flags hold no NUL")
    }
}
