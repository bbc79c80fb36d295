//! Charts of latency tables, and of predictions against measurements.

mod accuracy;
mod chart;
mod contents;
mod table;
mod time_and_memory;

pub use accuracy::AccuracyCharts;
pub use contents::write_table_contents;
pub use table::TableCharts;
pub use time_and_memory::TimeAndMemory;
