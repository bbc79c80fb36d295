//! Options that take a list.

use std::fmt::Display;
use std::str::FromStr;

use debubble_sim::{Bytes, Nanos, Warning};

use super::value::Value;

/// One value for all stages, or one for each.
#[derive(Clone, Debug)]
pub struct PerStage<T> {
    pub(crate) values: Vec<T>,
    /// Set if its commas may have been meant otherwise.
    pub(crate) warning: Option<Warning>,
}

/// The items of `1,2,3`, also with semicolons, a comma at the end, or Python's brackets.
pub(crate) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim();
    let text = text.strip_prefix(['[', '(']).and_then(|rest| rest.strip_suffix([']', ')'])).unwrap_or(text);
    text.strip_suffix([',', ';']).unwrap_or(text).split([',', ';']).map(str::trim)
}

impl<T> From<T> for PerStage<T> {
    fn from(value: T) -> Self {
        Self { values: vec![value], warning: None }
    }
}

impl<T> FromIterator<T> for PerStage<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self { values: values.into_iter().collect(), warning: None }
    }
}

impl Value for PerStage<Nanos> {
    const NAME: &'static str = "TIME,...";

    fn parse(text: &str) -> Result<Self, String> {
        Self::from_str(text).map_err(|error| error.to_string())
    }
}

impl Value for PerStage<Bytes> {
    const NAME: &'static str = "SIZE,...";

    fn parse(text: &str) -> Result<Self, String> {
        Self::from_str(text).map_err(|error| error.to_string())
    }
}

impl<T: FromStr + Display> FromStr for PerStage<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        let items: Vec<&str> = list_items(text).collect();
        let values: Vec<T> = items.iter().map(|item| item.parse()).collect::<Result<_, _>>()?;
        let is_bare = |item: &&str| item.parse().is_ok_and(|number: f64| number > 0.0);
        let has_unit = |item: &&str| item.ends_with(char::is_alphabetic);
        // `1,5ms` may hold a decimal comma, `1,024MiB` a thousands separator, and `100,200us` one unit for all.
        let is_ambiguous = items.split_last().is_some_and(|(last, others)| {
            let is_padded = last.len() == 3 && last.starts_with('0') && !last.contains('.');
            others.iter().any(is_bare) && !others.iter().any(has_unit) && (has_unit(last) || is_padded)
        });
        let warning = is_ambiguous.then(|| {
            let message = format!(
                "`{text}` is read as {} values, the first being {}; give each its unit, and write decimals with a point",
                values.len(),
                values[0]
            );
            Warning::new("doubtful_list", message)
        });
        Ok(Self { values, warning })
    }
}
