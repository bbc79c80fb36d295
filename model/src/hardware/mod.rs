//! GPUs, their links, and how long an operator takes on them.
//!
//! Times come from an [`OperatorTable`], which is measured on a grid that knows no model. A GPU without a table
//! gets the H100's, scaled by the two data sheets. All times are the device's alone, at sustained load.

mod description;
mod gpu;
mod grid;
mod operator;
mod presets;
mod series;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use debubble_sim::Nanos;
use debubble_sim::internal::{Cluster, CostNote, DefaultLinks, Origin};

pub use gpu::GpuSpec;
pub use operator::{Access, Attention, Direction, Mask, Operator, Precision, Product, ProductPass};
pub use presets::GPU_NAMES;
use series::Ratios;
pub use table::{OperatorTable, Shape};

/// A kind of GPU, the nodes that hold it, and its operators' times. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// The data sheet.
    pub gpu: GpuSpec,
    /// The GPUs that NVLink joins.
    pub gpus_per_node: u32,
    /// The links that serve where no option or log says otherwise.
    pub links: DefaultLinks,
    /// The first that has an operator's kind times it.
    timings: Vec<Timings>,
}

#[derive(Clone, Debug)]
struct Timings {
    ratios: Arc<Ratios>,
    /// The table's name, or `None` if it is another GPU's.
    measured_in: Option<String>,
}

impl Hardware {
    /// Puts a user's table, which was measured on this GPU, before the others. `name` is its file's.
    pub fn add_table(&mut self, name: &str, table: &OperatorTable) -> Result<(), String> {
        let is_too_fast = |(operator, time): &(Operator, Nanos)| {
            time.as_seconds() < operator.flops() / self.gpu.peak(operator.precision())
        };
        if let Some((operator, time)) = table.measurements().find(is_too_fast) {
            return Err(format!(
                "it has an operator at {:.0} TFLOP/s, and the peak of the {} is {:.0}; name or describe the GPU that it \
                 was measured on",
                operator.flops() / time.as_seconds() / 1e12,
                self.gpu.name,
                self.gpu.peak(operator.precision()) / 1e12,
            ));
        }
        let ratios = Arc::new(Ratios::new(table, &self.gpu)?);
        self.timings.insert(0, Timings { ratios, measured_in: Some(name.into()) });
        Ok(())
    }

    /// The operator's device time. It never beats the GPU's peak rate or its memory's bandwidth.
    pub fn time(&self, operator: &Operator) -> Nanos {
        if operator.bytes() == 0.0 {
            return Nanos::ZERO;
        }
        let seconds = self.look_up(operator).0.max(self.gpu.least_seconds(operator));
        Nanos((seconds * 1e9).ceil() as u64)
    }

    /// Where the times of `operators` come from, as a note on `cost`. One assumed time makes it assumed.
    pub fn describe<'a>(&self, cost: &str, operators: impl IntoIterator<Item = &'a Operator>) -> CostNote {
        let tables: Option<Vec<&str>> = operators.into_iter().map(|operator| self.look_up(operator).1).collect();
        match tables {
            Some(mut tables) => {
                tables.sort_unstable();
                tables.dedup();
                CostNote::new(cost, Origin::Measured, tables.join(" and "))
            }
            None => {
                let detail = format!("scaled to the {} from the h100, by their data sheets", self.gpu.name);
                CostNote::new(cost, Origin::Assumed, detail)
            }
        }
    }

    /// Nodes of this hardware with its default links. The user's link options and logs go on top.
    pub fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::default();
        cluster.gpus_per_node = Some(self.gpus_per_node);
        cluster.default_links = Some(self.links);
        cluster
    }

    /// The time in seconds, and the table of this GPU that gave it.
    fn look_up(&self, operator: &Operator) -> (f64, Option<&str>) {
        let found = self
            .timings
            .iter()
            .find_map(|timings| Some((timings.ratios.seconds(operator, &self.gpu)?, timings.measured_in.as_deref())));
        found.unwrap_or_else(|| (self.gpu.roofline(operator), None))
    }
}
