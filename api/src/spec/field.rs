//! What a front end is told about an option, and the kinds of member that a spec can have.

use serde_json::Value as Json;

use super::value::{Choice, Value, Written};
use crate::error::{Error, Result, option_name};

/// The options that also go by one letter.
const LETTERS: [(&str, char); 5] =
    [("workers", 'p'), ("pipeline_parallel", 'p'), ("microbatches", 'm'), ("chunks", 'v'), ("output", 'o')];

/// One option of a [`Spec`](super::Spec).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// In snake case.
    pub name: &'static str,
    /// Other names that it goes by.
    pub aliases: &'static [&'static str],
    /// The heading that it stands under.
    pub group: &'static str,
    /// A line, and then perhaps paragraphs of detail.
    pub help: String,
    /// A word for its value, such as `TIME`.
    pub value_name: &'static str,
    /// How many values it takes.
    pub arity: Arity,
    /// Its possible values, if they are few.
    pub choices: Vec<Choice>,
}

/// How many values an option takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arity {
    /// It is on or off.
    #[default]
    Switch,
    /// One.
    One,
    /// Any number.
    Many,
}

impl Field {
    pub(crate) fn new(
        names: &'static [&'static str],
        group: &'static str,
        doc: &[&str],
        value: &[&'static str],
    ) -> Self {
        let paragraphs = doc.split(|line| line.trim().is_empty()).map(|lines| lines.concat().trim().to_owned());
        let help = paragraphs.collect::<Vec<_>>().join("\n\n").replace("\\[", "[").replace("\\]", "]");
        let value_name = value.first().copied().unwrap_or_default();
        Self { name: names[0], aliases: &names[1..], group, help, value_name, ..Self::default() }
    }

    /// Its short form on a command line.
    pub fn letter(&self) -> Option<char> {
        LETTERS.iter().find(|(name, _)| *name == self.name).map(|(_, letter)| *letter)
    }

    /// Whether a word of a message is this option.
    pub(crate) fn is_written(&self, word: &str) -> bool {
        word.starts_with('-')
            && (word == option_name(self.name) || self.letter().is_some_and(|letter| word == format!("-{letter}")))
    }

    fn taking<T: Value>(self, arity: Arity) -> Self {
        let value_name = if self.value_name.is_empty() { T::NAME } else { self.value_name };
        Self { arity, value_name, choices: T::choices(), ..self }
    }
}

/// A member of a spec: one option, or a whole spec whose options it takes in.
pub trait Member {
    /// Adds its options. `own` is how it was declared.
    fn describe(own: Field, fields: &mut Vec<Field>);

    /// Sets the option `field`, or gives `None` if it has none of that name. `own` is its name and its aliases.
    fn assign(&mut self, own: &[&'static str], field: &str, value: Written<'_>) -> Option<Result<()>>;

    /// Adds the names of those that are not absent.
    fn list_given(&self, own: &'static str, names: &mut Vec<&'static str>);

    /// Checks each value on its own.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

/// Runs `assign` if `field` is among `own`, unless the value is `null`.
fn if_named(
    own: &[&'static str],
    field: &str,
    value: Written<'_>,
    assign: impl FnOnce() -> Result<(), String>,
) -> Option<Result<()>> {
    own.contains(&field).then(|| match value {
        Written::Json(Json::Null) => Ok(()),
        _ => assign().map_err(|cause| Error::in_field(own[0], cause)),
    })
}

impl Member for bool {
    fn describe(own: Field, fields: &mut Vec<Field>) {
        fields.push(own);
    }

    fn assign(&mut self, own: &[&'static str], field: &str, value: Written<'_>) -> Option<Result<()>> {
        if_named(own, field, value, || {
            value.text()?.parse().map(|is_on| *self = is_on).map_err(|_| "this is a switch: true or false".into())
        })
    }

    fn list_given(&self, own: &'static str, names: &mut Vec<&'static str>) {
        names.extend(self.then_some(own));
    }
}

impl<T: Value> Member for Option<T> {
    fn describe(own: Field, fields: &mut Vec<Field>) {
        fields.push(own.taking::<T>(Arity::One));
    }

    fn assign(&mut self, own: &[&'static str], field: &str, value: Written<'_>) -> Option<Result<()>> {
        if_named(own, field, value, || T::read(value).map(|value| *self = Some(value)))
    }

    fn list_given(&self, own: &'static str, names: &mut Vec<&'static str>) {
        names.extend(self.is_some().then_some(own));
    }
}

impl<T: Value> Member for Vec<T> {
    fn describe(own: Field, fields: &mut Vec<Field>) {
        fields.push(own.taking::<T>(Arity::Many));
    }

    fn assign(&mut self, own: &[&'static str], field: &str, value: Written<'_>) -> Option<Result<()>> {
        if_named(own, field, value, || {
            let items: Result<Vec<T>, String> = match value {
                Written::Json(Json::Array(items)) => items.iter().map(|item| T::read(Written::Json(item))).collect(),
                _ if T::IS_COMMA_SEPARATED => value.text()?.split(',').map(T::parse).collect(),
                _ => T::read(value).map(|item| vec![item]),
            };
            items.map(|items| self.extend(items))
        })
    }

    fn list_given(&self, own: &'static str, names: &mut Vec<&'static str>) {
        names.extend((!self.is_empty()).then_some(own));
    }
}
