//! Reading the value of an option.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use debubble_sim::internal::did_you_mean;
use debubble_sim::{Bytes, Nanos};
use serde_json::Value as Json;

use crate::files::Input;

/// A value as a front end has it.
#[derive(Clone, Copy)]
pub enum Written<'a> {
    Text(&'a OsStr),
    Json(&'a Json),
}

impl<'a> Written<'a> {
    /// As it would be typed.
    pub(crate) fn text(self) -> Result<Cow<'a, str>, String> {
        match self {
            Self::Text(text) => text.to_str().map(Cow::from).ok_or_else(|| "this is not valid UTF-8".into()),
            Self::Json(Json::String(text)) => Ok(text.into()),
            Self::Json(Json::Array(items)) if !items.iter().any(Json::is_array) => {
                let items: Vec<_> = items.iter().map(|item| Written::Json(item).text()).collect::<Result<_, _>>()?;
                // A comma at the end tells a list of one from a single value.
                Ok((items.join(",") + if items.len() == 1 { "," } else { "" }).into())
            }
            Self::Json(other) => Ok(other.to_string().into()),
        }
    }
}

/// One possible value of an option.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// How it is written. Letter case is free.
    pub name: &'static str,
    /// What it means.
    pub help: &'static str,
}

/// A type that an option can have.
pub trait Value: Sized {
    /// The word for it in the help.
    const NAME: &'static str;

    /// Whether several may be written as one text, where an option takes many.
    const IS_COMMA_SEPARATED: bool = false;

    /// Its possible values, if they are few.
    fn choices() -> Vec<Choice> {
        Vec::new()
    }

    fn parse(text: &str) -> Result<Self, String>;

    fn read(value: Written<'_>) -> Result<Self, String> {
        Self::parse(&value.text()?)
    }

    /// The one of `values` that `text` names. They stand in the order of [`Self::choices`].
    fn choose(text: &str, values: &[Self]) -> Result<Self, String>
    where
        Self: Copy,
    {
        let names: Vec<&str> = Self::choices().iter().map(|choice| choice.name).collect();
        let index = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
        index.map(|index| values[index]).ok_or_else(|| {
            format!("`{text}` is not one of {}{}", names.join(", "), did_you_mean(text, names.iter().copied()))
        })
    }
}

macro_rules! from_str {
    ($($type:ty: $name:literal,)*) => {$(
        impl Value for $type {
            const NAME: &'static str = $name;

            fn parse(text: &str) -> Result<Self, String> {
                text.parse::<Self>().map_err(|error| error.to_string())
            }
        }
    )*};
}

from_str! {
    Nanos: "TIME",
    Bytes: "SIZE",
    String: "TEXT",
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const NAME: &'static str = "N";
            const IS_COMMA_SEPARATED: bool = true;

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("`{text}` is not a whole number from 0 to {}", Self::MAX))
            }
        }
    )*};
}

whole_numbers!(u32, u64);

impl Value for f64 {
    const NAME: &'static str = "FACTOR";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().ok().filter(|number: &Self| number.is_finite()).ok_or_else(|| format!("`{text}` is not a number"))
    }
}

impl Value for PathBuf {
    const NAME: &'static str = "FILE";

    fn parse(text: &str) -> Result<Self, String> {
        Self::read(Written::Text(text.as_ref()))
    }

    fn read(value: Written<'_>) -> Result<Self, String> {
        match value {
            Written::Text(name) if !name.is_empty() => Ok(name.into()),
            Written::Json(Json::String(name)) if !name.is_empty() => Ok(name.into()),
            _ => Err("a name is required".into()),
        }
    }
}

/// In JSON, `{"name": ..., "text": ...}` is a file with that text, and any other object is its own file.
impl Value for Input {
    const NAME: &'static str = "FILE";

    fn parse(text: &str) -> Result<Self, String> {
        PathBuf::parse(text).map(Self::from)
    }

    fn read(value: Written<'_>) -> Result<Self, String> {
        let Written::Json(object @ Json::Object(fields)) = value else { return PathBuf::read(value).map(Self::from) };
        Ok(match (object["name"].as_str(), object["text"].as_str()) {
            (Some(name), Some(text)) if fields.len() == 2 => Self::text(name, text),
            _ => Self::text("the given object", format!("{object:#}")),
        })
    }
}

/// The rule for a count.
pub(crate) fn at_least_one(count: &u32) -> Result<(), &'static str> {
    if *count > 0 { Ok(()) } else { Err("it must be at least 1") }
}

/// The rule for text whose type is not public.
pub(crate) fn parses_as<T: FromStr<Err: Display>>(text: &impl AsRef<str>) -> Result<(), T::Err> {
    text.as_ref().parse::<T>().map(drop)
}
