//! Where the costs behind a result came from.

use serde::Serialize;

/// How far a cost can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Read from a table of measurements.
    Measured,
    /// Typed by the user, in an option or a file.
    Given,
    /// A default, or derived by a rule of thumb.
    Assumed,
}

/// The origin of one cost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CostNote {
    /// The cost, by the name of its option where it has one.
    pub cost: String,
    /// How far it can be trusted.
    pub origin: Origin,
    /// Its value or source in a few words.
    pub detail: String,
}

impl CostNote {
    /// A note on `cost`.
    pub fn new(cost: impl Into<String>, origin: Origin, detail: impl Into<String>) -> Self {
        Self { cost: cost.into(), origin, detail: detail.into() }
    }
}
