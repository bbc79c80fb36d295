//! Specs: what the user wrote.
//!
//! An option is declared once, as a field in a `spec!`. Its name, its documentation and the way its value is read
//! then serve Rust, JSON, Python and the command line alike.

mod field;
mod lists;
mod macros;
mod value;

use std::ffi::OsStr;

use debubble_sim::internal::did_you_mean;
use serde_json::{Map, Value as Json};

pub(crate) use field::Member;
pub use field::{Arity, Field};
pub use lists::PerStage;
pub(crate) use lists::list_items;
pub(crate) use macros::{choices, spec};
pub use value::Choice;
pub(crate) use value::{Value, Written, at_least_one, parses_as};

use crate::error::{Error, Result};

/// A set of options, each of which may be absent. Its groups are flat to a front end: `workers`, not `shape.workers`.
pub trait Spec: Member + Clone + Default + Send + Sync + 'static {
    /// Its options, in the order of the help.
    fn fields() -> Vec<Field> {
        let mut fields = Vec::new();
        Self::describe(Field::default(), &mut fields);
        // A spec may declare an option of a later member in its own way.
        let mut seen = std::collections::BTreeSet::new();
        fields.retain(|field| seen.insert(field.name));
        fields
    }

    /// Sets an option from text as it is typed. A switch takes `true` or `false`, and a list grows by each call.
    fn set(&mut self, field: &str, text: impl AsRef<OsStr>) -> Result<()> {
        set(self, field, Written::Text(text.as_ref()))
    }

    /// A spec with these options. `null` means absent. A number or a list stands for the text that spells it, and an
    /// object for a file with that content.
    fn from_fields(fields: &Map<String, Json>) -> Result<Self> {
        let mut spec = Self::default();
        fields.iter().try_for_each(|(field, value)| set(&mut spec, field, Written::Json(value)))?;
        Ok(spec)
    }

    /// The options that are not absent.
    fn given(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        self.list_given("", &mut names);
        names
    }
}

fn set<S: Spec>(spec: &mut S, field: &str, value: Written<'_>) -> Result<()> {
    let Some(result) = spec.assign(&[], field, value) else {
        let hint = did_you_mean(field, S::fields().iter().map(|field| field.name));
        return Err(Error::input(format_args!("there is no option `{field}`{hint}")));
    };
    result.and_then(|()| spec.validate())
}

/// The value of a field that has no default.
pub(crate) fn required<'a, T>(value: &'a Option<T>, field: &'static str) -> Result<&'a T> {
    value.as_ref().ok_or_else(|| Error::in_field(field, "this is required"))
}
