//! The fields of a `config.json`, under our own names.
//!
//! `families.json` has an entry for each `model_type`. It gives each of our names either a fixed value, or a list:
//! the config's fields that hold it, and last the default of the transformers class. `like` names an entry to
//! start from.

use std::sync::LazyLock;

use debubble_sim::internal::{closest, did_you_mean, misspelt_field};
use serde_json::{Map, Value};

use super::ArchitectureError;

type Object = Map<String, Value>;
type Read<T> = Result<T, ArchitectureError>;

static FAMILIES: LazyLock<Object> =
    LazyLock::new(|| serde_json::from_str(include_str!("families.json")).expect("a test reads every family"));

/// Every `model_type` that can be read.
pub(super) fn model_types() -> impl Iterator<Item = &'static str> {
    FAMILIES.keys().map(String::as_str)
}

pub(super) struct Fields<'a> {
    config: &'a Object,
    family: &'static Value,
}

impl<'a> Fields<'a> {
    pub(super) fn new(model_type: &str, config: &'a Object) -> Read<Self> {
        let family = FAMILIES.get(model_type).ok_or_else(|| {
            let (hint, known) = (did_you_mean(model_type, model_types()), model_types().collect::<Vec<_>>().join(", "));
            ArchitectureError(format!(
                "the layers of `model_type` {model_type:?} cannot be described{hint}\nThe known types are {known}."
            ))
        })?;
        Ok(Self { config, family })
    }

    fn rule(&self, name: &str) -> Option<&'static Value> {
        let families = std::iter::successors(Some(self.family), |family| FAMILIES.get(family.get("like")?.as_str()?));
        families.into_iter().find_map(|family| family.get(name))
    }

    /// The config's own name for `name`.
    fn field<'n>(&self, name: &'n str) -> &'n str {
        self.rule(name).and_then(|rule| rule.get(0)?.as_str()).unwrap_or(name)
    }

    /// The config's value, else the default. A misspelt field would otherwise give the default in silence.
    fn value(&self, name: &str) -> Read<Option<&'a Value>> {
        let value = match self.rule(name) {
            Some(Value::Array(rule)) => match rule.iter().filter_map(Value::as_str).find_map(|path| self.at(path)) {
                None => match misspelt_field(self.field(name), self.config.keys()) {
                    Some(slip) => return Err(ArchitectureError(slip)),
                    None => rule.last(),
                },
                found => found,
            },
            fixed => fixed,
        };
        Ok(value.filter(|value| !value.is_null()))
    }

    fn at(&self, path: &str) -> Option<&'a Value> {
        match path.split_once('.') {
            Some((outer, inner)) => self.config.get(outer)?.get(inner),
            None => self.config.get(path),
        }
    }

    fn read<T>(&self, name: &str, wanted: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Read<Option<T>> {
        let wrong = |value| ArchitectureError(format!("`{}` is {value}, and must be {wanted}", self.field(name)));
        self.value(name)?.map(|value| convert(value).ok_or_else(|| wrong(value))).transpose()
    }

    /// A whole number that may be zero.
    pub(super) fn count(&self, name: &str) -> Read<Option<u32>> {
        self.read(name, "a whole number", whole_number)
    }

    pub(super) fn size(&self, name: &str) -> Read<Option<u32>> {
        self.read(name, "a whole number from 1 up", |value| whole_number(value).filter(|size| *size > 0))
    }

    pub(super) fn needed(&self, name: &str) -> Read<u32> {
        self.size(name)?.ok_or_else(|| self.missing(name))
    }

    /// Refuses a config that leaves `name` to its default.
    pub(super) fn insist_on(&self, name: &str) -> Read<()> {
        let mut paths = self.rule(name).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        if paths.any(|path| self.at(path).is_some()) { Ok(()) } else { Err(self.missing(name)) }
    }

    fn missing(&self, name: &str) -> ArchitectureError {
        let wanted = self.field(name);
        ArchitectureError(match closest(wanted, self.config.keys().map(String::as_str).filter(|key| *key != wanted)) {
            Some(found) => format!("`{wanted}` is missing; there is a `{found}`, did you mean `{wanted}`?"),
            None => format!("`{wanted}` is missing"),
        })
    }

    pub(super) fn flag(&self, name: &str) -> Read<bool> {
        Ok(self.read(name, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    pub(super) fn is_positive(&self, name: &str) -> Read<bool> {
        Ok(self.read(name, "a number", Value::as_f64)?.is_some_and(|number| number > 0.0))
    }

    pub(super) fn numbers(&self, name: &str) -> Read<Option<Vec<u32>>> {
        self.read(name, "a list of whole numbers", |value| value.as_array()?.iter().map(whole_number).collect())
    }

    /// A list with one word for each of `layers`. It may be longer, as when a model was cut short.
    pub(super) fn words_by_layer(&self, name: &str, layers: u32) -> Read<Option<Vec<&'a str>>> {
        let words = |value: &'a Value| value.as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
        let wanted = format!("a list of {layers} names, one for each layer");
        self.read(name, &wanted, |value| words(value).filter(|words| words.len() >= layers as usize))
    }

    /// Refuses a config that turns on a feature with no description here.
    pub(super) fn refuse_unsupported(&self) -> Read<()> {
        if self.flag("unsupported")? {
            return Err(ArchitectureError(format!("a model with `{}` cannot be described", self.field("unsupported"))));
        }
        Ok(())
    }
}

fn whole_number(value: &Value) -> Option<u32> {
    value
        .as_f64()
        .filter(|number| number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(number))
        .map(|number| number as u32)
}
