//! What the command line adds to a spec: a name, examples, and which options the short help shows.

use clap::{Arg, ArgAction, ArgMatches};
use debubble_api::{ChildCommand, Command, Report};

use crate::status::Status;
use crate::{options, terminal};

pub struct Subcommand {
    pub name: &'static str,
    pub about: &'static str,
    /// Command lines, without the word `debubble`.
    pub examples: &'static [&'static str],
    /// The field that is given without an option's name.
    pub argument: Option<&'static str>,
    /// The options that `-h` shows. With none, it shows all.
    pub common: &'static [&'static str],
    /// Whether it takes `--json`.
    pub has_json: bool,
    /// Changes what this command has to say otherwise about an option.
    pub adjust: fn(clap::Command) -> clap::Command,
    pub spec: SpecType,
}

/// The spec that a command fills, with its type forgotten.
pub struct SpecType {
    arguments: fn(&Subcommand) -> Vec<Arg>,
    run: fn(&Subcommand, &ArgMatches, &ChildCommand) -> Status,
}

impl Subcommand {
    /// A command with no name and nothing but its spec's options and `--json`.
    pub fn of<S: Command>() -> Self {
        Self {
            name: "",
            about: "",
            examples: &[],
            argument: None,
            common: &[],
            has_json: true,
            adjust: |command| command,
            spec: SpecType { arguments: arguments::<S>, run: run::<S> },
        }
    }

    /// Its parser, or only its entry in the list of commands.
    pub fn parser(&self, is_whole: bool) -> clap::Command {
        let command = clap::Command::new(self.name).about(self.about);
        if !is_whole {
            return command;
        }
        let examples: String = self.examples.iter().map(|line| format!("\n  debubble {line}")).collect();
        let command = command.args((self.spec.arguments)(self)).after_long_help(format!("Examples:{examples}"));
        let short = match (self.common, self.examples.first()) {
            ([_, ..], Some(first)) => format!("Example: debubble {first}\n--help shows every option."),
            _ => format!("Examples:{examples}"),
        };
        (self.adjust)(command.after_help(short))
    }

    pub fn run(&self, matches: &ArgMatches, gpu_child: &ChildCommand) -> Status {
        (self.spec.run)(self, matches, gpu_child)
    }
}

fn arguments<S: Command>(command: &Subcommand) -> Vec<Arg> {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the result as one JSON object");
    let of_fields = S::fields().into_iter().map(|field| match command.argument {
        Some(name) if name == field.name => options::argument::<S>(&field).required(true),
        _ => options::option::<S>(&field),
    });
    let is_common = |arg: &Arg| {
        command.common.is_empty()
            || arg.is_positional()
            || ["json"].iter().chain(command.common).any(|id| arg.get_id() == id)
    };
    let all = of_fields.chain(command.has_json.then(|| json.help_heading("Output")));
    // The common options stand together at the top.
    all.map(|arg| match is_common(&arg) {
        true if !command.common.is_empty() => arg.help_heading(None),
        is_common => arg.hide_short_help(!is_common),
    })
    .collect()
}

fn run<S: Command>(command: &Subcommand, matches: &ArgMatches, gpu_child: &ChildCommand) -> Status {
    let as_json = command.has_json && matches.get_flag("json");
    let report = options::spec::<S>(matches).and_then(|mut spec| {
        // The text always says why workers are idle.
        if !as_json && S::fields().iter().any(|field| field.name == "why") {
            spec.set("why", "true")?;
        }
        spec.run(&terminal::Monitor::new(spec.finishes_on_stop(), gpu_child.clone()))
    });
    match report {
        Ok(report) => match (terminal::print_report(&report, as_json), report.refusal()) {
            (Status::Fine, Some(refusal)) => terminal::print_error(&refusal),
            (Status::Fine, None) => report.outcome().into(),
            (failure, _) => failure,
        },
        Err(error) => terminal::print_error(&error),
    }
}
