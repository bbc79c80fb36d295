//! Line and dot charts, side by side in one SVG.

use std::io;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

const WIDTH: u32 = 560;
const HEIGHT: u32 = 380;
const HEADING: u32 = 44;
const FONT: &str = "sans-serif";

/// Okabe and Ito's colours, which people with any colour vision tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x33, 0x33, 0x33),
];

/// A line through more points than this is clearer without its dots.
const MOST_DOTS: usize = 70;

pub(super) struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
}

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub label: &'static str,
    /// `None` is linear, and takes in zero. A logarithmic axis has its ticks at the powers of this base.
    pub base: Option<f64>,
    pub tick: fn(f64) -> String,
}

pub(super) struct Series {
    /// If it is empty, the series is not in the legend.
    pub label: String,
    pub points: Vec<(f64, f64)>,
    pub marks: Marks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Marks {
    Dots,
    Line,
    Both,
}

impl Axis {
    /// Where a value lies. Zero has no place on a logarithmic axis.
    fn place(&self, value: f64) -> Option<f64> {
        Some(self.base.map_or(value, |base| value.log(base))).filter(|place| place.is_finite())
    }

    fn range(&self, places: impl Iterator<Item = f64> + Clone) -> Range<f64> {
        let (least, most) = (places.clone().reduce(f64::min).unwrap_or(0.0), places.reduce(f64::max).unwrap_or(0.0));
        match self.base {
            Some(_) => least.floor()..most.ceil().max(least.floor() + 1.0),
            None => (least * 1.05).min(0.0)..(most * 1.05).max(1.0),
        }
    }

    /// Everything charted is a whole number of some unit, so a tick in between has no label.
    fn label_at(&self, place: f64) -> String {
        let is_whole = (place - place.round()).abs() < 1e-6;
        if is_whole { (self.tick)(self.base.map_or(place, |base| base.powf(place)).round()) } else { String::new() }
    }
}

pub(super) fn write_svg(heading: &str, charts: &[Chart], out: &mut dyn io::Write) -> io::Result<()> {
    let columns = charts.len().clamp(1, 2);
    let rows = charts.len().div_ceil(columns).max(1);
    let mut svg = String::new();
    let draw = |svg: &mut String| {
        let size = (WIDTH * columns as u32, HEADING + HEIGHT * rows as u32);
        let page = SVGBackend::with_string(svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw_text(heading, &(FONT, 20).into_text_style(&page), (16, 14))?;
        let areas = page.margin(HEADING, 0, 0, 0).split_evenly((rows, columns));
        charts.iter().zip(&areas).try_for_each(|(chart, area)| chart.draw(area))?;
        page.present()
    };
    draw(&mut svg).map_err(io::Error::other)?;
    out.write_all(svg.as_bytes())
}

impl Chart {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<(), DrawingAreaErrorKind<io::Error>> {
        let place = |(x, y): &(f64, f64)| self.x.place(*x).zip(self.y.place(*y));
        let all = || self.series.iter().flat_map(|series| &series.points).filter_map(place);
        let mut plot = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 17))
            .margin(12)
            .margin_right(28)
            .x_label_area_size(42)
            .y_label_area_size(76)
            .build_cartesian_2d(self.x.range(all().map(|(x, _)| x)), self.y.range(all().map(|(_, y)| y)))?;
        plot.configure_mesh()
            .x_labels(8)
            .y_labels(8)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style((FONT, 14))
            .x_desc(self.x.label)
            .y_desc(self.y.label)
            .x_label_formatter(&|place| self.x.label_at(*place))
            .y_label_formatter(&|place| self.y.label_at(*place))
            .draw()?;
        for (series, colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            let points = || series.points.iter().filter_map(place);
            let has_dots =
                series.marks == Marks::Dots || series.marks == Marks::Both && series.points.len() <= MOST_DOTS;
            plot.draw_series(points().filter(|_| has_dots).map(|point| Circle::new(point, 2, colour.filled())))?;
            let line = LineSeries::new(points().filter(|_| series.marks != Marks::Dots), colour.stroke_width(2));
            let drawn = plot.draw_series(line)?;
            if !series.label.is_empty() {
                drawn
                    .label(&series.label)
                    .legend(|(x, y)| Rectangle::new([(x, y - 4), (x + 14, y + 4)], colour.filled()));
            }
        }
        if self.series.iter().all(|series| series.label.is_empty()) {
            return Ok(());
        }
        plot.configure_series_labels()
            .position(self.free_corner(all()))
            .label_font((FONT, 14))
            .background_style(WHITE.mix(0.85))
            .draw()
    }

    /// Lines that start low leave the upper left free, and the others the lower right.
    fn free_corner(&self, places: impl Iterator<Item = (f64, f64)> + Clone) -> SeriesLabelPosition {
        let (xs, ys) = (self.x.range(places.clone().map(|(x, _)| x)), self.y.range(places.clone().map(|(_, y)| y)));
        let is_low = |range: &Range<f64>, place: f64| place < (range.start + range.end) / 2.0;
        let count =
            |is_left| places.clone().filter(|(x, y)| is_low(&xs, *x) == is_left && is_low(&ys, *y) != is_left).count();
        if count(true) <= count(false) { SeriesLabelPosition::UpperLeft } else { SeriesLabelPosition::LowerRight }
    }
}
