//! The forms of launch file that are not scripts.

use toml::de::{DeTable, DeValue};

use crate::arguments::Arguments;
use crate::shell::{MOST_BYTES, Unknowns};
use crate::{LaunchError, Result};

/// The lines such as `hidden_size ........ 4096` of a Megatron log, after any prefix that Slurm or torchrun adds.
/// `False` and `None` are kept as values.
pub(crate) fn log_table<'a>(text: &str, unknowns: &'a Unknowns) -> Option<Arguments<'a>> {
    let mut arguments = Arguments::new(unknowns);
    for (before, after) in text.lines().filter_map(|line| line.split_once(" ..")) {
        let (Some(name), Some(value)) =
            (before.split_whitespace().last(), after.trim_start_matches('.').strip_prefix(' '))
        else {
            continue;
        };
        if name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_') {
            arguments.insert(name, vec![value.trim().into()]);
        }
    }
    (arguments.has("hidden-size") && arguments.has("num-attention-heads")).then_some(arguments)
}

pub(crate) fn is_toml(text: &str) -> bool {
    let is_section =
        |line: &str| ["[job]", "[model]", "[training]", "[parallelism]"].iter().any(|own| line.starts_with(own));
    !text.starts_with("#!") && text.lines().any(|line| is_section(line.trim_start()))
}

/// Each value, under the name that its flag has.
pub(crate) fn toml<'a>(text: &str, unknowns: &'a Unknowns) -> Result<Arguments<'a>> {
    check_size(text)?;
    let table = DeTable::parse(text).map_err(|error| {
        let line = error.span().map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count());
        LaunchError::new(format!("line {}: it cannot be read as TOML: {}", line + 1, error.message()))
    })?;
    let mut arguments = Arguments::new(unknowns);
    insert_table(&mut arguments, "", table.get_ref());
    Ok(arguments)
}

fn insert_table(arguments: &mut Arguments<'_>, prefix: &str, table: &DeTable<'_>) {
    for (key, value) in table.iter() {
        let name = format!("{prefix}{}", key.get_ref());
        match value.get_ref() {
            DeValue::Table(table) => insert_table(arguments, &format!("{name}."), table),
            value => arguments.insert(&name, words(value)),
        }
    }
}

/// An inner list becomes one word, with commas.
fn words(value: &DeValue<'_>) -> Vec<String> {
    match value {
        DeValue::Array(items) => items.iter().map(|item| words(item.get_ref()).join(",")).collect(),
        DeValue::String(text) => vec![text.to_string()],
        DeValue::Integer(number) => vec![number.to_string()],
        DeValue::Float(number) => vec![number.to_string()],
        DeValue::Boolean(switch) => vec![switch.to_string()],
        other => vec![other.type_str().into()],
    }
}

/// Flags and values on any number of lines, with or without backslashes. Only quotes and comments are special.
pub(crate) fn argument_list(text: &str, unknowns: &mut Unknowns) -> Result<Vec<String>> {
    check_size(text)?;
    let mut words = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let line = line.trim_end().trim_end_matches('\\');
        let own =
            shlex::split(line).ok_or_else(|| LaunchError::new(format!("line {}: a quote is not closed", index + 1)))?;
        words.extend(own.into_iter().map(|word| match word.contains('$') && !word.starts_with('-') {
            true => unknowns.mark(format!("line {}: {word} is not set in the file", index + 1)).into(),
            false => word,
        }));
    }
    Ok(words)
}

fn check_size(text: &str) -> Result<()> {
    let message = || LaunchError::new(format!("a launch file may have at most {} KiB", MOST_BYTES >> 10));
    if text.len() > MOST_BYTES { Err(message()) } else { Ok(()) }
}
