//! Interpolation among samples that lie on a grid, some of whose points may be missing.

use std::sync::OnceLock;

/// A position. Unused axes are zero.
pub(super) type Coordinates = [f64; 4];

/// Samples may have this many different values on one axis.
pub(super) const MOST_STEPS: usize = 32;

/// Values on a rectangular grid.
#[derive(Clone, Debug)]
pub(super) struct Grid {
    axes: [Vec<f64>; 4],
    /// By cell, the last axis fastest. `None` was not measured.
    cells: Vec<OnceLock<f64>>,
    samples: Vec<(Coordinates, f64)>,
}

impl Grid {
    /// `None` without samples, or if they lie on no grid of at most [`MOST_STEPS`] steps an axis.
    pub fn new(samples: Vec<(Coordinates, f64)>) -> Option<Self> {
        let axes: [Vec<f64>; 4] = std::array::from_fn(|axis| {
            let mut steps: Vec<f64> = samples.iter().map(|(at, _)| at[axis]).collect();
            steps.sort_by(f64::total_cmp);
            steps.dedup();
            steps
        });
        if axes.iter().any(|steps| !(1..=MOST_STEPS).contains(&steps.len())) {
            return None;
        }
        let mut cells = vec![OnceLock::new(); axes.iter().map(Vec::len).product()];
        for (at, value) in &samples {
            let steps = std::array::from_fn(|axis| axes[axis].partition_point(|step| *step < at[axis]));
            cells[cell(&axes, steps)] = OnceLock::from(*value);
        }
        Some(Self { axes, cells, samples })
    }

    /// Linear along each axis, and constant past its ends.
    pub fn at(&self, at: Coordinates) -> f64 {
        let brackets: [(usize, f64); 4] = std::array::from_fn(|axis| bracket(&self.axes[axis], at[axis]));
        let corner = |bits: usize| {
            let upper = |axis: usize| bits >> axis & 1;
            let share = |axis: usize| if upper(axis) == 1 { brackets[axis].1 } else { 1.0 - brackets[axis].1 };
            let weight: f64 = (0..4).map(share).product();
            if weight > 0.0 {
                weight * self.value(std::array::from_fn(|axis| brackets[axis].0 + upper(axis)))
            } else {
                0.0
            }
        };
        (0..16).map(corner).sum()
    }

    /// A point that was not measured takes the mean of the nearest that were.
    fn value(&self, steps: [usize; 4]) -> f64 {
        *self.cells[cell(&self.axes, steps)].get_or_init(|| {
            let distance =
                |at: &Coordinates| (0..4).map(|axis| (at[axis] - self.axes[axis][steps[axis]]).powi(2)).sum();
            let least = self.samples.iter().map(|(at, _)| distance(at)).fold(f64::INFINITY, f64::min);
            let nearest = self.samples.iter().filter(|(at, _)| distance(at) <= least * 1.01);
            let (sum, count) = nearest.fold((0.0, 0.0), |(sum, count), (_, value)| (sum + value, count + 1.0));
            sum / count
        })
    }
}

fn cell(axes: &[Vec<f64>; 4], steps: [usize; 4]) -> usize {
    axes.iter().zip(steps).fold(0, |index, (axis, step)| index * axis.len() + step)
}

/// The step at or below `at`, and how far `at` is towards the next.
fn bracket(steps: &[f64], at: f64) -> (usize, f64) {
    match steps.partition_point(|step| *step <= at) {
        0 => (0, 0.0),
        next if next == steps.len() => (next - 1, 0.0),
        next => (next - 1, (at - steps[next - 1]) / (steps[next] - steps[next - 1])),
    }
}
