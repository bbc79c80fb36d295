//! Charts of latency tables.

mod chart;
mod contents;
mod table;

pub use contents::write_table_contents;
pub use table::TableCharts;
