//! From a spec's fields to clap's arguments, and from what was typed back to the spec.

use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;

use clap::builder::{OsStringValueParser, PossibleValue, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use debubble_api::{Arity, Choice, Field, Result, Spec, printable};

/// A field as an option.
pub fn option<S: Spec>(field: &Field) -> Arg {
    // clap wants names that last as long as the process.
    let spelled = |name: &&str| &*name.replace('_', "-").leak();
    let option = argument::<S>(field).long(spelled(&field.name)).visible_aliases(field.aliases.iter().map(spelled));
    let option = option.short(field.letter()).help_heading(field.group);
    // So that `--forward -1ms` is called negative, and not an unknown option.
    match field.value_name.split(',').next() {
        Some("TIME" | "SIZE" | "RATE") => option.allow_hyphen_values(true),
        Some("N" | "FACTOR") => option.allow_negative_numbers(true),
        _ => option,
    }
}

/// A field as the command's argument.
pub fn argument<S: Spec>(field: &Field) -> Arg {
    let (summary, _) = field.help.split_once("\n\n").unwrap_or((&field.help, ""));
    let argument = Arg::new(field.name).help(summary.to_owned()).long_help(field.help.clone());
    if field.arity == Arity::Switch {
        return argument.action(ArgAction::SetTrue);
    }
    let parser = FieldParser::<S> { name: field.name, choices: field.choices.clone(), spec: PhantomData };
    let action = if field.arity == Arity::Many { ArgAction::Append } else { ArgAction::Set };
    let hint = if field.value_name.ends_with("FILE") { clap::ValueHint::AnyPath } else { clap::ValueHint::Unknown };
    argument.action(action).value_name(field.value_name).value_parser(parser).value_hint(hint)
}

/// The spec that was typed.
pub fn spec<S: Spec>(matches: &ArgMatches) -> Result<S> {
    let mut spec = S::default();
    for field in S::fields().iter().filter(|field| matches.value_source(field.name) == Some(ValueSource::CommandLine)) {
        matches.get_raw(field.name).into_iter().flatten().try_for_each(|text| spec.set(field.name, text))?;
    }
    Ok(spec)
}

/// Tries each value on an empty spec, so that a bad one is reported like any other error of usage.
#[derive(Clone)]
struct FieldParser<S> {
    name: &'static str,
    choices: Vec<Choice>,
    spec: PhantomData<S>,
}

impl<S: Spec> TypedValueParser for FieldParser<S> {
    type Value = OsString;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<OsString, clap::Error> {
        let outcome = S::default().set(self.name, value).map_err(|error| error.cause().to_owned());
        // clap quotes the value, so it is given one that is safe to print.
        let shown = printable(&value.to_string_lossy()).into_owned();
        OsStringValueParser::new().try_map(move |_| outcome.clone()).parse_ref(command, arg, shown.as_ref())?;
        Ok(value.into())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let value = |choice: &Choice| match choice.help {
            "" => PossibleValue::new(choice.name),
            help => PossibleValue::new(choice.name).help(help),
        };
        (!self.choices.is_empty()).then(|| Box::new(self.choices.iter().map(value)) as _)
    }
}
