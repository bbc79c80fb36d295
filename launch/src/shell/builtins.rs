//! Running a command's words: functions, the few built-ins that shape arguments, and all else, which is only noted.

use super::arithmetic::to_text;
use super::{Invocation, Jump, Shell, Status, is_known, without_marks};
use crate::Result;

const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];
/// Commands that run a here-document as a script.
const RUNNERS: [&str; 4] = ["sbatch", "srun", "ssh", "docker"];

impl Shell {
    pub(super) fn dispatch(&mut self, words: &[String], input: Option<String>, is_redirected: bool) -> Result<Status> {
        let Some((name, rest)) = words.split_first() else { return Ok(Some(true)) };
        if let Some(function) = self.functions.get(name).cloned() {
            let outer = self.arguments.replace(rest.to_vec());
            let status = self.run(&function)?;
            let has_returned = self.jump.take_if(|jump| *jump == Jump::Return).is_some();
            self.arguments = outer;
            return Ok(status.filter(|_| !has_returned));
        }
        let arguments: Vec<&str> = rest.iter().map(String::as_str).collect();
        match (name.as_str(), &arguments[..], input) {
            ("[", [test @ .., "]"], _) | ("test", test, _) => return Ok(self.test(test)),
            ("false", ..) => return Ok(Some(false)),
            ("eval", ..) => return self.run_text(&rest.join(" ")),
            ("echo", ["-n" | "-e", text @ ..] | text, _) => self.output += &(text.join(" ") + "\n"),
            // A script that writes another is taken to run it.
            ("cat", [], Some(text)) if is_redirected && text.starts_with("#!") => return self.run_nested(&[], &text),
            ("cat", [], Some(text)) => self.output += &text,
            ("expr", ..) => {
                let number = self.arithmetic_of(&rest.join(" "))?;
                self.output += &to_text(number);
            }
            ("let", sums, _) => sums.iter().try_for_each(|sum| self.arithmetic_of(sum).map(drop))?,
            ("read", ["-r", "-d", "", name], Some(text)) => self.variables.set(name, text),
            ("read" | "mapfile" | "readarray" | "getopts", names, _) | ("printf", ["-v", names @ ..], _) => {
                let mark = self.unknown(format_args!("what `{name}` sets is known only when it runs"));
                names.iter().for_each(|name| self.variables.set(name, mark.clone()));
                return Ok(None);
            }
            ("shift", count, _) => {
                let count = count.first().and_then(|count| count.parse().ok()).unwrap_or(1);
                self.arguments.iter_mut().for_each(|values| _ = values.drain(..count.min(values.len())));
            }
            ("set", ["--", ..], _) => self.arguments = Some(rest[1..].to_vec()),
            ("source" | ".", [file, ..], _) => self.script.sourced.push(without_marks(file)),
            ("break", ..) => self.jump = Some(Jump::Break),
            ("continue", ..) => self.jump = Some(Jump::Continue),
            ("return", ..) => self.jump = Some(Jump::Return),
            // An exit before any job is a check of the arguments, which a real run would have been given.
            ("exit", ..) if self.unknown_conditions > 0 || !self.script.commands.is_empty() => {
                self.jump = Some(Jump::Exit)
            }
            ("exit" | "true" | ":" | "set", ..) => {}
            (_, _, input) => return self.run_external(words, input),
        }
        Ok(Some(true))
    }

    fn run_external(&mut self, words: &[String], input: Option<String>) -> Result<Status> {
        let is_shell = |word: &String| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word));
        let takes_text = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        let shell = words.iter().position(is_shell);
        let text_at = shell.and_then(|shell| Some(shell + words[shell..].iter().take(4).position(takes_text)? + 1));
        let wrapped = words.iter().position(|word| word == "--wrap").map(|at| at + 1);
        match (text_at.or(wrapped).filter(|at| *at < words.len()), input) {
            (Some(at), _) => return self.run_nested(&words[..at], &words[at]),
            (None, Some(text)) if shell.is_some() || RUNNERS.contains(&words[0].as_str()) => {
                return self.run_nested(words, &text);
            }
            _ => {}
        }
        let mark = self.unknown(format_args!("the output of `{}` is known only when it runs", words[0]));
        self.output += &mark;
        let all = [&self.outer_words, words].concat();
        if words[0].starts_with("--") && is_known(&words[0]) {
            let advice = "so the line before it lacks a `\\` at its very end";
            return Err(self.fault(format_args!("{} starts a command of its own, {advice}", words[0])));
        }
        if words[0] != "printf" && (self.wanted.is_job)(&all) {
            let value = |name: &&'static str| Some((*name, self.variables.get(name)?.clone()));
            let variables = self.wanted.variables.iter().filter_map(value).collect();
            self.script.commands.push(Invocation { line: self.line, words: all, variables });
        }
        Ok(None)
    }

    /// Follows `text`, which the command `outer` hands to a new shell.
    fn run_nested(&mut self, outer: &[String], text: &str) -> Result<Status> {
        let length = self.outer_words.len();
        self.outer_words.extend_from_slice(outer);
        self.in_subshell(&|shell| shell.run_text(text))?;
        self.outer_words.truncate(length);
        Ok(None)
    }
}
