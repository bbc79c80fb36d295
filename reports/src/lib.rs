//! Text and pictures.
//!
//! Nothing here knows whether a timeline was simulated or measured.

mod charts;
mod explain;
mod ranking;
mod views;

pub use charts::*;
pub use explain::*;
pub use ranking::*;
pub use views::*;
