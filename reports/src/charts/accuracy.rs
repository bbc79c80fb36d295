//! Predicted against measured step times.

use std::io;

use debubble_sim::Nanos;

use super::chart::{self, Axis, Chart, Marks, Series};

/// Errors are charted in hundredths of a percent.
const ERROR_UNITS: f64 = 10_000.0;

/// Predictions beside their measurements, in groups that each get a colour.
#[derive(Clone, Debug, Default)]
pub struct AccuracyCharts {
    /// Each group's name, with its pairs of measured and predicted time.
    groups: Vec<(String, Vec<(f64, f64)>)>,
}

impl AccuracyCharts {
    /// Adds one run to the group of this name.
    pub fn add(&mut self, group: &str, predicted: Nanos, measured: Nanos) {
        let point = (measured.0.max(1) as f64, predicted.0 as f64);
        match self.groups.iter_mut().find(|(name, _)| name == group) {
            Some((_, points)) => points.push(point),
            None => self.groups.push((group.into(), vec![point])),
        }
    }

    /// Draws the times against each other, and their errors.
    pub fn write_svg(&self, heading: &str, out: &mut dyn io::Write) -> io::Result<()> {
        let time = |label| Axis { label, base: None, tick: |time| Nanos(time as u64).to_string() };
        let error = Axis { label: "error", base: None, tick: |units| format!("{}%", 100.0 * units / ERROR_UNITS) };
        let longest = self.groups.iter().flat_map(|(_, points)| points).map(|point| point.0).fold(0.0, f64::max);
        let chart = |title: &str, y, value: fn(f64, f64) -> f64| {
            let place = |&(measured, predicted): &(f64, f64)| (measured, value(measured, predicted));
            let dots = self.groups.iter().map(|(name, points)| Series {
                label: name.clone(),
                points: points.iter().map(place).collect(),
                marks: Marks::Dots,
            });
            let exact = [(1.0, 1.0), (longest, longest)].iter().map(place).collect();
            let series = dots.chain([Series { label: "exact".into(), points: exact, marks: Marks::Line }]).collect();
            Chart { title: title.into(), x: time("measured"), y, series }
        };
        let mut charts = [
            chart("Step time", time("predicted"), |_, predicted| predicted),
            chart("Error of the prediction", error, |measured, predicted| ERROR_UNITS * (predicted / measured - 1.0)),
        ];
        // Errors can fall in any corner, where a legend would hide them.
        charts[1].series.iter_mut().for_each(|series| series.label.clear());
        chart::write_svg(heading, &charts, out)
    }
}
