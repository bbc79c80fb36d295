//! Working out which commands a shell script would run, without running any.
//!
//! The script is followed as if it were started with no arguments and an empty environment. What only a real run
//! could tell, such as a command's output, becomes an [`Unknowns`] mark inside the text. Where a condition is
//! unknown, both branches are followed, and whatever differs between them is marked.

mod arithmetic;
mod builtins;
mod conditions;
mod control;
mod expand;
mod parameters;
mod parse;
mod simple;
#[cfg(test)]
mod tests;
mod unknown;
mod variables;

use std::collections::HashMap;
use std::rc::Rc;

use parse::{Bash, Node};
pub(crate) use unknown::{Unknowns, is_known, without_marks};
use variables::Variables;

use crate::{LaunchError, Result};

/// The largest script, and the largest value in it.
pub(crate) const MOST_BYTES: usize = 256 << 10;
/// The bytes that may be expanded, parsed and copied in all. It bounds the time of any loop.
const MOST_WORK: usize = 16 << 20;
/// How deep commands, functions and substitutions may nest.
const MOST_DEPTH: usize = 128;

/// A command that the script would run.
#[derive(Clone, Debug)]
pub(crate) struct Invocation {
    pub line: usize,
    /// Its expanded words, after those of the commands that it is nested in, such as `srun bash -c`.
    pub words: Vec<String>,
    /// The values of the variables that the caller asked for.
    pub variables: HashMap<&'static str, String>,
}

/// What the caller wants to know.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// Whether a command's words start a job. Only such commands are noted.
    pub is_job: fn(&[String]) -> bool,
    pub variables: &'static [&'static str],
}

impl Default for Wanted {
    fn default() -> Self {
        Self { is_job: |_| true, variables: &[] }
    }
}

/// What a script would do.
#[derive(Debug, Default)]
pub(crate) struct Script {
    pub commands: Vec<Invocation>,
    /// The files that it includes, which are not read.
    pub sourced: Vec<String>,
    pub unknowns: Unknowns,
}

/// How a command ended: `None` if only a real run could tell.
type Status = Option<bool>;

/// Why the commands that follow are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Jump {
    Continue,
    Break,
    Return,
    Exit,
}

#[derive(Default)]
struct Shell {
    bash: Bash,
    script: Script,
    wanted: Wanted,
    variables: Variables,
    functions: HashMap<String, Rc<Node>>,
    /// The arguments of the running function. `None` is the script's own, which are unknown.
    arguments: Option<Vec<String>>,
    /// What the running command substitution has printed.
    output: String,
    /// The words of the commands that started the running text.
    outer_words: Vec<String>,
    jump: Option<Jump>,
    line: usize,
    /// How many texts deep it is. Past 1, the parser's line numbers are not the file's.
    texts: usize,
    depth: usize,
    /// How many unknown conditions enclose the running command.
    unknown_conditions: usize,
    work: usize,
}

/// Follows `text` with `environment` set.
pub(crate) fn follow(text: &str, environment: &[(&str, String)], wanted: Wanted) -> Result<Script> {
    let mut shell = Shell { wanted, line: 1, ..Shell::default() };
    environment.iter().for_each(|(name, value)| shell.variables.set(name, value.clone()));
    shell.run_text(text)?;
    Ok(shell.script)
}

impl Shell {
    /// A mark for a value that only a real run could tell.
    fn unknown(&mut self, cause: impl std::fmt::Display) -> String {
        self.script.unknowns.mark(format!("line {}: {cause}", self.line)).into()
    }

    fn fault(&self, message: impl std::fmt::Display) -> LaunchError {
        LaunchError::new(format!("line {}: {message}", self.line))
    }

    fn parse(&mut self, text: &str) -> Result<Node> {
        let tree = self.bash.parse(text).map_err(LaunchError::new)?;
        self.spend(4 * text.len()).map(|()| tree)
    }

    fn check_size(&self, bytes: usize) -> Result<()> {
        match bytes > MOST_BYTES {
            true => Err(self.fault(format_args!("a value is over the limit of {} KiB", MOST_BYTES >> 10))),
            false => Ok(()),
        }
    }

    /// Counts the handling of so many bytes against the limit.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.work += bytes + 32;
        match self.work > MOST_WORK {
            true => Err(self.fault("the script loops too long to be followed; give the arguments as a plain list")),
            false => Ok(()),
        }
    }

    fn deeper<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MOST_DEPTH {
            return Err(self.fault(format_args!("commands nest deeper than the limit of {MOST_DEPTH}")));
        }
        self.spend(0)?;
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }
}
