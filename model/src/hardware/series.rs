//! From a table's points to the time of any operator.
//!
//! What is interpolated is the ratio of the measured time to [`GpuSpec::roofline`]. It varies far less than the
//! time, so it can be held constant past the grid's edges, and carried over to another GPU.

use std::collections::BTreeMap;

use super::grid::{Coordinates, Grid, MOST_STEPS};
use super::{Access, Attention, Direction, GpuSpec, Mask, Operator, OperatorTable, Precision, ProductPass};

/// Operators that differ only in sizes along which times are interpolated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    Product { precision: Precision, pass: ProductPass, is_grouped: bool },
    Attention { direction: Direction, head: (u64, u64), mask: MaskKind, is_grouped: bool },
    Memory(Access),
    Optimizer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum MaskKind {
    Causal,
    Full,
    Window,
}

/// A table, ready for look-ups.
#[derive(Clone, Debug, Default)]
pub(super) struct Ratios {
    /// The logarithm of the ratio, by the logarithms of the sizes.
    grids: BTreeMap<Series, Grid>,
}

impl Ratios {
    /// `gpu` is the one on which the table was measured.
    pub fn new(table: &OperatorTable, gpu: &GpuSpec) -> Result<Self, String> {
        let mut samples = BTreeMap::<Series, Vec<_>>::new();
        for (operator, time) in table.measurements() {
            let (series, at) = locate(&operator);
            samples.entry(series).or_default().push((at, (time.as_seconds() / gpu.roofline(&operator)).ln()));
        }
        let grids = samples.into_iter().map(|(series, samples)| Some((series, Grid::new(samples)?)));
        let fault = || format!("its points must lie on a grid with at most {MOST_STEPS} values of each size");
        Ok(Self { grids: grids.collect::<Option<_>>().ok_or_else(fault)? })
    }

    /// The time in seconds on `gpu`, or `None` if the table has nothing of this kind.
    pub fn seconds(&self, operator: &Operator, gpu: &GpuSpec) -> Option<f64> {
        let (series, at) = locate(operator);
        let (grid, operator) = match *operator {
            Operator::Attention(attention, direction) => {
                let ((qk_size, v_size), grid) = self.closest_attention(series)?;
                let (qk_size, v_size) = (qk_size.max(attention.qk_size), v_size.max(attention.v_size));
                (grid, Operator::Attention(Attention { qk_size, v_size, ..attention }, direction))
            }
            other => (self.grids.get(&series)?, other),
        };
        Some(gpu.roofline(&operator) * grid.at(at).exp())
    }

    /// Kernels exist for a few head sizes, and pad the others. So this takes the smallest head that is large enough,
    /// and then the same mask and grouping if they were measured.
    fn closest_attention(&self, wanted: Series) -> Option<((u64, u64), &Grid)> {
        let Series::Attention { direction, head: (qk, v), mask, is_grouped } = wanted else { return None };
        let candidates = self.grids.iter().filter_map(|(series, grid)| match *series {
            Series::Attention { direction: way, head, mask: own_mask, is_grouped: own_grouping }
                if way == direction =>
            {
                let size = (head.0 < qk || head.1 < v, head.0.abs_diff(qk).saturating_add(head.1.abs_diff(v)));
                Some(((size, own_mask != mask, own_mask, own_grouping != is_grouped), (head, grid)))
            }
            _ => None,
        });
        candidates.min_by_key(|(distance, _)| *distance).map(|(_, found)| found)
    }
}

fn locate(operator: &Operator) -> (Series, Coordinates) {
    let (series, sizes) = match *operator {
        Operator::Product(product, pass) => (
            Series::Product { precision: product.precision, pass, is_grouped: product.experts > 1 },
            [product.experts, product.tokens, product.inputs, product.outputs].map(|size| size as f64),
        ),
        Operator::Attention(attention, direction) => {
            // A kernel's rate depends on how many keys a query sees for each masked edge that it meets.
            let (mask, length) = match attention.mask {
                Mask::Full => (MaskKind::Full, attention.keys as f64),
                Mask::Window(window) if window < attention.keys => (MaskKind::Window, window as f64),
                Mask::Causal | Mask::Window(_) => (MaskKind::Causal, 2.0 * attention.keys_seen()),
            };
            let (head, is_grouped) = ((attention.qk_size, attention.v_size), attention.kv_heads < attention.heads);
            (Series::Attention { direction, head, mask, is_grouped }, [length, attention.rows(), 1.0, 1.0])
        }
        Operator::Memory { access, bytes } => (Series::Memory(access), [bytes as f64, 1.0, 1.0, 1.0]),
        Operator::Optimizer { parameters } => (Series::Optimizer, [parameters as f64, 1.0, 1.0, 1.0]),
    };
    (series, sizes.map(f64::log2))
}
