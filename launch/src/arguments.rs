//! A job's flags by name, and the faults found while they are read.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::shell::{Unknowns, is_known, without_marks};
use crate::{Given, LaunchError, Result};

/// The option that makes a flag needless, such as `tensor_parallel` or `model`. Empty if there is none.
pub(crate) type Override = &'static str;

/// Flags without their dashes, and with `-` for `_`. The last repeat wins.
pub(crate) struct Arguments<'a> {
    flags: BTreeMap<String, Flag>,
    unknowns: &'a Unknowns,
    /// The flags that were looked for.
    asked: RefCell<Vec<&'static str>>,
    faults: RefCell<Vec<(Override, String)>>,
    warnings: RefCell<Vec<String>>,
}

#[derive(Default)]
struct Flag {
    values: Vec<String>,
    /// The flag as it was written, if it is unknown whether it is given.
    doubtful: Option<String>,
}

impl<'a> Arguments<'a> {
    pub fn new(unknowns: &'a Unknowns) -> Self {
        let (asked, faults, warnings) = Default::default();
        Self { flags: BTreeMap::new(), unknowns, asked, faults, warnings }
    }

    pub fn from_words(words: &[String], unknowns: &'a Unknowns) -> Result<Self> {
        let (mut arguments, mut last) = (Self::new(unknowns), String::new());
        // Quoted arrays may hold a flag with its value in one word.
        let parts = |word: &'_ String| match word.split_once([' ', '=']) {
            Some((flag, value)) if without_marks(flag).starts_with("--") => vec![flag.to_string(), value.trim().into()],
            _ => vec![word.clone()],
        };
        for word in words.iter().flat_map(parts) {
            let plain = without_marks(&word);
            if plain.starts_with(['–', '—', '−']) || plain.starts_with("--") && !plain.is_ascii() {
                return Err(LaunchError::new(format!(
                    "{plain:?} has a dash or a space that is not ASCII; type it again"
                )));
            }
            if plain == "#" || plain.starts_with("#-") {
                return Err(LaunchError::new(format!(
                    "a # after --{last} is in quotes, so it starts no comment; remove it"
                )));
            }
            match plain.strip_prefix("--") {
                Some(name) => {
                    last = name.replace('_', "-");
                    let flag = Flag { values: Vec::new(), doubtful: (!is_known(&word)).then_some(word) };
                    arguments.flags.insert(last.clone(), flag);
                }
                None => {
                    let values = &mut arguments.flags.entry(last.clone()).or_default().values;
                    // The first unknown word after a flag is taken for its value, until the flag is read as a switch.
                    let may_be_flags = plain.is_empty() && (!values.is_empty() || last.is_empty());
                    values.push(word.clone());
                    if may_be_flags {
                        arguments.warn_of_unknown_flags(&word);
                    }
                }
            }
        }
        Ok(arguments)
    }

    pub fn insert(&mut self, name: &str, values: Vec<String>) {
        self.flags.insert(name.replace('_', "-"), Flag { values, doubtful: None });
    }

    pub fn remove(&mut self, name: &str) -> Option<Vec<String>> {
        self.flags.remove(name).map(|flag| flag.values)
    }

    pub fn overridden_by(mut self, later: Self) -> Self {
        for name in later.flags.keys() {
            // On torchtitan's command line, `--a.no-b` sets `a.b` to false.
            self.flags.remove(&name.replace(".no-", "."));
        }
        self.flags.extend(later.flags);
        Self { flags: self.flags, ..later }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.flags.keys().map(String::as_str)
    }

    /// Whether the flag is, or may be, given.
    pub fn has(&self, name: &str) -> bool {
        self.flags.contains_key(name)
    }

    /// The flag's first value as it stands, for a warning.
    pub fn peek(&self, name: &str) -> Option<String> {
        self.flags.get(name).map(|flag| flag.values.first().map_or(String::new(), |value| without_marks(value)))
    }

    /// All words after the flag.
    pub fn words(&self, name: &'static str, instead: Override) -> Option<&[String]> {
        self.asked.borrow_mut().push(name);
        let flag = self.flags.get(name)?;
        if let Some(cause) = flag.doubtful.as_ref().and_then(|word| self.unknowns.cause(word)) {
            self.fault(instead, format_args!("whether --{name} is given is unknown: {cause}"));
        }
        Some(&flag.values)
    }

    /// Whether a flag without a value is given. It may have `true` or `false` after it.
    pub fn switch(&self, name: &'static str, instead: Override) -> bool {
        let Some(values) = self.words(name, instead) else { return false };
        let Some(value) = values.first() else { return true };
        match without_marks(value).to_lowercase().as_str() {
            "" => self.warn_of_unknown_flags(value),
            "true" => {}
            "false" => return false,
            other => self.fault(instead, format_args!("--{name} takes no value, and {other:?} follows it")),
        }
        true
    }

    /// The flag's values, split at commas too.
    pub fn list(&self, name: &'static str, instead: Override) -> Option<Vec<String>> {
        let values = self.words(name, instead)?;
        let known = values.iter().take_while(|value| is_known(value)).count();
        if values.get(known).is_some_and(|value| known == 0 || !without_marks(value).is_empty()) {
            return self.unknown(name, &values[known], instead);
        }
        let parts = values[..known].iter().flat_map(|value| value.split([',', ' ', '[', ']', '(', ')', '\'']));
        Some(parts.filter(|part| !part.is_empty()).map(String::from).collect())
    }

    pub fn text(&self, name: &'static str, instead: Override) -> Option<&str> {
        let values = self.words(name, instead)?;
        match values {
            [value, ..] if !is_known(value) => return self.unknown(name, value, instead),
            [value, more @ ..] if more.iter().all(|word| without_marks(word).is_empty()) => return Some(value),
            [] => self.fault(instead, format_args!("--{name} has no value")),
            [_, more @ ..] => {
                self.fault(
                    instead,
                    format_args!("--{name} takes one value, and {:?} follows it", without_marks(&more.join(" "))),
                );
            }
        }
        None
    }

    /// A count, which may be 0.
    pub fn count(&self, name: &'static str, instead: Override) -> Option<u32> {
        self.parsed(name, instead, "a whole number")
    }

    /// A size above 0.
    pub fn number(&self, name: &'static str, instead: Override) -> Option<u32> {
        self.parsed::<std::num::NonZeroU32>(name, instead, "a whole number above 0").map(u32::from)
    }

    pub fn parsed<T: FromStr>(&self, name: &'static str, instead: Override, kind: &str) -> Option<T> {
        let text = self.text(name, instead)?;
        let digits = text.replace('_', "");
        let value = text.parse().or_else(|_| digits.parse()).ok();
        if value.is_none() {
            self.fault(instead, format_args!("--{name} is {text:?}, and must be {kind}"));
        }
        value
    }

    /// A size that the framework has no default for.
    pub fn needed(&self, name: &'static str, instead: Override) -> Option<u32> {
        if !self.has(name) {
            self.fault(instead, format_args!("--{name} is not given"));
        }
        self.number(name, instead)
    }

    fn unknown<T>(&self, name: &str, word: &str, instead: Override) -> Option<T> {
        self.fault(instead, format_args!("--{name} is unknown: {}", self.unknowns.cause(word)?));
        None
    }

    pub fn fault(&self, instead: Override, message: impl Display) {
        self.faults.borrow_mut().push((instead, message.to_string()));
    }

    pub fn warn(&self, message: impl Display) {
        self.warnings.borrow_mut().push(message.to_string());
    }

    fn warn_of_unknown_flags(&self, word: &str) {
        if let Some(cause) = self.unknowns.cause(word) {
            self.warn(format_args!("{cause}, so any flags that it adds are left out"));
        }
    }

    /// Warns of each flag in a table of `name` or `name=harmless,values`, separated by white space.
    pub fn warn_of_unmodelled(&self, table: &str) {
        for (name, value) in self.found_in(table) {
            let flag = format!("--{name} {value}");
            self.warn(format_args!("{} would change the answer, and is not modelled", flag.trim_end()));
        }
    }

    /// The flags of such a table that are given with a value that matters.
    pub fn found_in<'t>(&self, table: &'t str) -> Vec<(&'t str, String)> {
        let found = table.split_whitespace().filter_map(|entry| {
            let (name, harmless) = entry.split_once('=').unwrap_or((entry, "false"));
            let value = self.peek(name)?;
            let matters = !harmless.split(',').any(|harmless| harmless.eq_ignore_ascii_case(&value));
            matters.then(|| (name, if value == "true" { String::new() } else { value }))
        });
        found.collect()
    }

    /// Ends the reading, with all faults that the user's options do not make needless, or else the warnings.
    pub fn finish(&self, given: Given<'_>) -> Result<Vec<String>> {
        self.warn_of_misspellings();
        let options = serde_json::to_value(given.options).unwrap_or_default();
        let is_given =
            |field: Override| if field == "model" { given.model.is_some() } else { options.get(field).is_some() };
        let faults = self.faults.borrow();
        let lines = faults.iter().filter(|(field, _)| !is_given(field)).map(|(field, message)| match *field {
            "" => message.clone(),
            "model" => format!("{message}. Set it in the file, or give --model"),
            field => format!("{message}. Set it in the file, or give --{}", field.replace('_', "-")),
        });
        let (lines, warnings) = (distinct(lines), distinct(self.warnings.take().into_iter()));
        if lines.is_empty() { Ok(warnings) } else { Err(LaunchError::new([lines, warnings].concat().join("\n"))) }
    }

    /// Most flags do not concern the prediction, so one that is not known is named only if it is nearly one that does.
    fn warn_of_misspellings(&self) {
        let asked = self.asked.borrow();
        for name in self.names().filter(|name| name.len() < 64 && !asked.contains(name)) {
            let is_near = |known: &&&str| {
                let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
                let most_edits = known.len() / 16 + 1;
                name.len().abs_diff(known.len()) <= most_edits
                    && !self.has(known)
                    && digits(name) == digits(known)
                    && strsim::damerau_levenshtein(name, known) <= most_edits
            };
            if let Some(known) = asked.iter().find(is_near) {
                self.warn(format_args!("--{name} is not read; is it meant to be --{known}?"));
            }
        }
    }
}

fn distinct(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    lines.filter(|line| seen.insert(line.clone())).collect()
}
