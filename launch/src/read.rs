//! Telling a launch file's form and framework, and reading it.

use crate::arguments::Arguments;
use crate::launcher::{self, Resources, Slurm};
use crate::shell::{self, Invocation, Unknowns, Wanted, without_marks};
use crate::{Given, Launch, LaunchError, Result, forms, megatron, torchtitan};

const PYTHON_ADVICE: &str = "A Python recipe shows its values only when it runs, and debubble never runs a launch \
    file. Give the log of a Megatron run, which begins with a table of all arguments; or describe the job with \
    --model, --gpus, --global-batch, --tokens and the parallel sizes";

/// Included files that only set up the environment.
const SETUP_FILES: [&str; 7] = ["activate", "conda", "bashrc", "profile", "module", "lmod", "spack"];

/// Reads a shell or Slurm script, a list of arguments, a Megatron log or a torchtitan TOML. `name` is the file's.
pub fn read_launch(name: &str, text: &str, given: Given<'_>) -> Result<Launch> {
    let text = text.replace("\r\n", "\n");
    let (ending, none) = (name.rsplit_once('.').map_or("", |(_, ending)| ending).to_lowercase(), Unknowns::default());
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let first = first.ok_or_else(|| LaunchError::new("it is empty"))?;
    let is_python = ["import ", "from ", "def ", "\"\"\""].iter().any(|start| first.starts_with(start));

    if let Some(mut arguments) = forms::log_table(&text, &none) {
        megatron::rename_logged(&mut arguments);
        let gpus = arguments.number("world-size", "gpus");
        megatron::read(name, &arguments, Resources { gpus: gpus.ok_or(None), ..Resources::default() }, given)
    } else if ending == "py" || is_python {
        Err(LaunchError::new(format!("this is Python. {PYTHON_ADVICE}")))
    } else if first.starts_with('{') && first.contains(['"']) || ["json", "yaml", "yml"].contains(&ending.as_str()) {
        Err(LaunchError::new(
            "JSON and YAML are not read as launch files. Give a model's config.json with --model; or give a shell \
             script, a list of Megatron's arguments, a Megatron log or a torchtitan TOML",
        ))
    } else if ending == "toml" || forms::is_toml(&text) {
        torchtitan::read(&forms::toml(&text, &none)?, Resources::default(), given)
    } else if first.trim_start_matches(['"', '\'']).starts_with(['-', '–', '—']) {
        let mut unknowns = Unknowns::default();
        let words = forms::argument_list(&text, &mut unknowns)?;
        read_command(
            name,
            &Invocation { line: 1, words, variables: Default::default() },
            &unknowns,
            &Slurm::default(),
            given,
        )
    } else {
        read_script(name, &text, given)
    }
}

fn read_script(name: &str, text: &str, given: Given<'_>) -> Result<Launch> {
    let slurm = Slurm::new(text);
    let script = shell::follow(
        &without_placeholders(text),
        &slurm.environment(),
        Wanted { is_job, variables: &["CONFIG_FILE", "NGPU"] },
    )?;
    let sourced = script.sourced.iter().filter(|file| !SETUP_FILES.iter().any(|known| file.contains(known)));
    let unread: Vec<String> = sourced.map(|file| format!("it includes {file}, which is not read")).collect();
    let with_unread = |error: LaunchError| LaunchError::new([vec![error.0], unread.clone()].concat().join("\n"));

    let read = |command| read_command(name, command, &script.unknowns, &slurm, given).map_err(with_unread);
    let Some((first, others)) = script.commands.split_first() else {
        let none = "no command in it has the arguments of Megatron, such as --num-layers, or of torchtitan";
        let advice = if text.contains(".py") { format!(". {PYTHON_ADVICE}") } else { String::new() };
        return Err(with_unread(LaunchError::new(format!("{none}{advice}"))));
    };
    let mut launch = read(first)?;
    for other in others.iter().filter(|other| other.words != first.words || other.variables != first.variables) {
        if read(other).map(|own| (own.model, own.options)) != Ok((launch.model.clone(), launch.options.clone())) {
            let lines = if other.line == first.line { "a loop".into() } else { format!("line {}", other.line) };
            let message = format!("it may start different jobs, at line {} and in {lines}; keep only one", first.line);
            return Err(LaunchError::new(message));
        }
    }
    launch.warnings.extend(unread.iter().map(|unread| format!("{unread}, so what that sets is left out")));
    Ok(launch)
}

/// Templates have lines such as `DATA=<Specify path>`, which no shell can read. Such a variable counts as not set.
fn without_placeholders(text: &str) -> String {
    let line = |line: &str| match line.split_once("=<").filter(|(_, rest)| rest.contains('>') && !rest.starts_with('('))
    {
        Some((name, _))
            if name.trim().trim_start_matches("export ").chars().all(|c| c.is_alphanumeric() || c == '_') =>
        {
            ":\n".into()
        }
        _ => format!("{line}\n"),
    };
    text.lines().map(line).collect()
}

fn is_job(words: &[String]) -> bool {
    words.iter().map(|word| without_marks(word)).any(|word| megatron::is_sign(&word) || torchtitan::is_sign(&word))
}

fn read_command(
    name: &str,
    command: &Invocation,
    unknowns: &Unknowns,
    slurm: &Slurm,
    given: Given<'_>,
) -> Result<Launch> {
    let (launcher, own) = launcher::split(&command.words);
    let mut resources = launcher::resources(launcher, slurm, unknowns);
    let arguments = Arguments::from_words(own, unknowns)?;
    if !command.words.iter().any(|word| torchtitan::is_sign(&without_marks(word))) {
        megatron::check_program(launcher)?;
        return megatron::read(name, &arguments, resources, given);
    }
    if arguments.has("module") || arguments.has("config") {
        return Err(LaunchError::new(format!("--module and --config name a function of torchtitan. {PYTHON_ADVICE}")));
    }
    // These two are how torchtitan's own run_train.sh is told what to run.
    if let Some(gpus) =
        command.variables.get("NGPU").and_then(|count| count.parse().ok()).filter(|_| resources.gpus == Err(None))
    {
        resources.gpus = Ok(gpus);
    }
    let file = arguments.words("job.config-file", "").and_then(|words| words.first());
    let Some(file) = file.or(command.variables.get("CONFIG_FILE")) else {
        return torchtitan::read(&arguments, resources, given);
    };
    if let Some(cause) = unknowns.cause(file) {
        return Err(LaunchError::new(format!("the name of its TOML file is unknown: {cause}")));
    }
    let in_file = |error: String| LaunchError::new(format!("its TOML file {file}: {error}"));
    let from_file =
        forms::toml(&(given.read_file)(file).map_err(in_file)?, unknowns).map_err(|error| in_file(error.0))?;
    torchtitan::read(&from_file.overridden_by(arguments), resources, given)
}
