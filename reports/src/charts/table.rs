//! A chart for each thing that a table holds.

use std::collections::BTreeSet;
use std::io::{self, Write};

use debubble_model::{Estimator, MeasuredTime, Measurement, ModelPart, PointKey, Table};
use debubble_sim::internal::{LinkCurve, SizeUnit};
use debubble_sim::{Bytes, Nanos};

use super::chart::{self, Axis, Chart, Marks, Series};
use super::contents::curve_name;

const TOKENS: Axis = Axis { label: "tokens in a sequence", base: None, tick: |count| count.to_string() };
const TIME: Axis = Axis { label: "", base: None, tick: |nanos| Nanos(nanos as u64).to_string() };
const MEMORY: Axis = Axis { label: "", base: None, tick: |mebibytes| format!("{mebibytes} MiB") };
const SIZE: Axis = Axis { label: "size", base: Some(2.0), tick: |bytes| Bytes(bytes as u64).to_string() };

type Quantity = (&'static str, fn(&Measurement) -> Option<f64>);

const PASSES: [Quantity; 4] = [
    ("F", |costs| mean(costs.forward)),
    ("B", |costs| mean(costs.backward)),
    ("I", |costs| mean(costs.backward_input)),
    ("W", |costs| mean(costs.backward_weight)),
];

const KEPT: [Quantity; 2] =
    [("after F", |costs| mebibytes(costs.activation)), ("after I", |costs| mebibytes(costs.kept_for_weight))];

fn mean(timing: Option<MeasuredTime>) -> Option<f64> {
    timing.map(|timing| timing.mean.0 as f64)
}

fn mebibytes(bytes: Option<Bytes>) -> Option<f64> {
    bytes.map(|bytes| bytes.0 as f64 / f64::from(1 << 20))
}

/// F and B together.
fn both_passes(costs: &Measurement) -> Option<f64> {
    let backward = mean(costs.backward).or_else(|| Some(mean(costs.backward_input)? + mean(costs.backward_weight)?));
    Some(mean(costs.forward)? + backward.unwrap_or(0.0))
}

/// The charts of a table.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TableCharts<'a> {
    /// What is drawn.
    pub table: &'a Table,
    /// The tensor-parallel size of the points that are drawn.
    pub tensor_parallel: u32,
    /// The batch size, in charts that show only one.
    pub batch: u32,
}

impl<'a> TableCharts<'a> {
    /// The charts of the smallest tensor-parallel size and batch size in `table`.
    pub fn new(table: &'a Table) -> Self {
        let (tensor_parallel, batch) =
            table.measured().next().map_or((1, 1), |(key, _)| (key.tensor_parallel, key.batch));
        Self { table, tensor_parallel, batch }
    }

    /// Draws them under `heading`.
    pub fn write_svg(&self, heading: &str, out: &mut dyn Write) -> io::Result<()> {
        let charts = [
            self.by_tokens("One layer", ModelPart::Layer, &PASSES, TIME),
            self.per_token(),
            self.context(),
            self.by_tokens("Memory that a layer keeps", ModelPart::Layer, &KEPT, MEMORY),
            self.by_tokens("The embedding", ModelPart::Embedding, &PASSES, TIME),
            self.by_tokens("The head", ModelPart::Head, &PASSES, TIME),
            self.stages(),
        ];
        let mut charts: Vec<Chart> = charts.into_iter().chain(self.links()).collect();
        charts.iter_mut().for_each(|chart| chart.series.retain(|series| !series.points.is_empty()));
        charts.retain(|chart| !chart.series.is_empty());
        chart::write_svg(heading, &charts, out)
    }

    fn points(&self, part: ModelPart) -> impl Iterator<Item = (PointKey, &Measurement)> {
        self.table.measured().filter(move |(key, _)| key.part == part && key.tensor_parallel == self.tensor_parallel)
    }

    fn row(&self, part: ModelPart, batch: u32) -> impl Iterator<Item = (f64, &Measurement)> {
        let row = self.points(part).filter(move |(key, _)| key.batch == batch && key.context == 0);
        row.map(|(key, costs)| (f64::from(key.tokens), costs))
    }

    fn by_tokens(&self, title: &str, part: ModelPart, quantities: &[Quantity], y: Axis) -> Chart {
        let title = format!("{title}, batch {}, tensor-parallel {}", self.batch, self.tensor_parallel);
        Chart { title, x: TOKENS, y, series: lines(quantities, &self.row(part, self.batch).collect::<Vec<_>>()) }
    }

    /// Shows how many tokens it takes to keep the GPU busy.
    fn per_token(&self) -> Chart {
        let batches: BTreeSet<u32> = self.points(ModelPart::Layer).map(|(key, _)| key.batch).collect();
        let line = |batch: u32| {
            let rate = |(tokens, costs)| Some((tokens, f64::from(batch) * tokens * 1e9 / both_passes(costs)?));
            let points = self.row(ModelPart::Layer, batch).filter_map(rate).collect();
            Series { label: format!("batch {batch}"), points, marks: Marks::Both }
        };
        Chart {
            title: "Tokens a second through one layer's F and B".into(),
            x: TOKENS,
            y: Axis { label: "", base: None, tick: |rate| rate.to_string() },
            series: batches.into_iter().map(line).collect(),
        }
    }

    fn context(&self) -> Chart {
        let estimator = Estimator::new(self.table, ModelPart::Layer, self.tensor_parallel);
        let pair = |(key, costs): (PointKey, &Measurement)| {
            both_passes(costs).zip(both_passes(&estimator.as_ref()?.at(key.batch, key.tokens, key.context)))
        };
        let points: Vec<_> =
            self.points(ModelPart::Layer).filter(|(key, _)| key.context > 0).filter_map(pair).collect();
        let longest = points.iter().map(|(measured, _)| *measured).reduce(f64::max);
        let diagonal = longest.into_iter().flat_map(|longest| [(0.0, 0.0), (longest, longest)]).collect();
        Chart {
            title: "F and B with a context: the fit against what was measured".into(),
            x: Axis { label: "measured", ..TIME },
            y: TIME,
            series: vec![
                Series { label: "fitted".into(), points, marks: Marks::Dots },
                Series { label: "no error".into(), points: diagonal, marks: Marks::Line },
            ],
        }
    }

    fn stages(&self) -> Chart {
        let stages: Vec<_> = (0u32..).map(f64::from).zip(self.table.stages.iter().map(|stage| &stage.costs)).collect();
        Chart {
            title: "Each stage".into(),
            x: Axis { label: "stage", ..TOKENS },
            y: TIME,
            series: lines(&PASSES, &stages),
        }
    }

    fn links(&self) -> [Chart; 3] {
        let curves = |unit: SizeUnit, value: fn(f64, f64) -> f64| {
            let line = |curve: &LinkCurve| {
                let points = curve.times.iter().map(|(size, time)| (*size as f64, value(*size as f64, time.0 as f64)));
                Series { label: curve_name(curve), points: points.collect(), marks: Marks::Both }
            };
            self.table.links.iter().filter(|curve| curve.unit == unit).map(line).collect()
        };
        let chart = |title: &str, x, y, series| Chart { title: title.into(), x, y, series };
        let rate = Axis { label: "", base: None, tick: |rate| format!("{rate} GB/s") };
        [
            chart(
                "A transfer's time",
                SIZE,
                Axis { base: Some(10.0), ..TIME },
                curves(SizeUnit::Bytes, |_, time| time),
            ),
            chart("Bandwidth: size over time", SIZE, rate, curves(SizeUnit::Bytes, |size, time| size / time)),
            chart(
                "A message's time",
                Axis { label: "tokens", ..TOKENS },
                TIME,
                curves(SizeUnit::Tokens, |_, time| time),
            ),
        ]
    }
}

fn lines(quantities: &[Quantity], points: &[(f64, &Measurement)]) -> Vec<Series> {
    let line = |(label, value): &Quantity| {
        let points = points.iter().filter_map(|(x, costs)| Some((*x, value(costs)?))).collect();
        Series { label: (*label).into(), points, marks: Marks::Both }
    };
    quantities.iter().map(line).collect()
}
