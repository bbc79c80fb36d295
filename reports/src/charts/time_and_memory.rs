//! Time against memory, with a dot for each candidate.

use std::io::{self, Write};
use std::ops::Range;

use debubble_sim::{Bytes, Nanos};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::printable;

const SIZE: (u32, u32) = (900, 560);
const FONT: (&str, u32) = ("sans-serif", 15);
/// The room that a character of a label takes, in pixels.
const CHARACTER: (i32, i32) = (7, 14);
const RADIUS: i32 = 4;
const UNBEATEN: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const BEATEN: RGBColor = RGBColor(0x70, 0x70, 0x70);
const LIMIT: RGBColor = RGBColor(0xd5, 0x5e, 0x00);

type Pixel = (i32, i32);

struct Dot {
    label: String,
    /// Bytes and nanoseconds.
    place: (f64, f64),
    /// Whether no other is as good in both and better in one.
    is_unbeaten: bool,
}

/// An axis whose ticks are round numbers of the unit that its largest value prints in.
struct Axis {
    range: Range<f64>,
    unit: f64,
    /// If so, positions are logarithms to base 2.
    is_logarithmic: bool,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64> + Clone, base: f64) -> Self {
        let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(1.0, f64::max));
        let unit = base.powf(most.log(base).floor());
        let margin = 0.08 * (most - least.min(most)).max(0.1 * most);
        Self {
            range: (least.min(most) - margin).max(0.0) / unit..(most + 2.0 * margin) / unit,
            unit,
            is_logarithmic: false,
        }
    }

    /// A few very slow dots would press all others into one line, so a wide range of times is logarithmic.
    fn of_times(values: impl Iterator<Item = f64> + Clone) -> Self {
        let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.clone().fold(0.0, f64::max));
        if least < 1.0 || most <= 4.0 * least {
            return Self::new(values, 1000.0);
        }
        let unit = 1000f64.powf(least.log(1000.0).floor());
        Self { range: (least / unit).log2() - 0.3..(most / unit).log2() + 0.2, unit, is_logarithmic: true }
    }

    fn position(&self, value: f64) -> f64 {
        if self.is_logarithmic { (value / self.unit).log2() } else { value / self.unit }
    }

    fn value(&self, position: f64) -> u64 {
        (self.unit * if self.is_logarithmic { position.exp2() } else { position }).round() as u64
    }
}

/// A chart of time against peak memory. A line joins the dots that nothing beats in both.
pub struct TimeAndMemory {
    title: String,
    /// From the least memory to the most.
    dots: Vec<Dot>,
    limit: Option<Bytes>,
    /// What the time is of.
    pub time_label: &'static str,
}

impl TimeAndMemory {
    /// A dot for each label, with its peak and its time in nanoseconds.
    pub fn new(title: &str, dots: impl IntoIterator<Item = (String, Bytes, f64)>, limit: Option<Bytes>) -> Self {
        let dot = |(label, peak, time): (String, Bytes, f64)| Dot {
            label: printable(label),
            place: (peak.0 as f64, time),
            is_unbeaten: false,
        };
        let mut dots: Vec<Dot> = dots.into_iter().map(dot).collect();
        dots.sort_by(|a, b| a.place.0.total_cmp(&b.place.0).then(a.place.1.total_cmp(&b.place.1)));
        let mut fastest = (0.0, f64::INFINITY);
        for dot in &mut dots {
            dot.is_unbeaten = dot.place.1 < fastest.1 || dot.place == fastest;
            fastest = if dot.is_unbeaten { dot.place } else { fastest };
        }
        Self { title: printable(title), dots, limit, time_label: "step time" }
    }

    /// Writes it as SVG.
    pub fn write_svg(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut svg = String::new();
        self.draw(&SVGBackend::with_string(&mut svg, SIZE).into_drawing_area()).map_err(io::Error::other)?;
        out.write_all(svg.as_bytes())
    }

    fn draw(&self, page: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<(), DrawingAreaErrorKind<io::Error>> {
        let (dots, limit) = (&self.dots, self.limit.map(|limit| limit.0 as f64));
        let x = Axis::new(dots.iter().map(|dot| dot.place.0).chain(limit), 1024.0);
        let y = Axis::of_times(dots.iter().map(|dot| dot.place.1));
        let place = |dot: &Dot| (x.position(dot.place.0), y.position(dot.place.1));
        page.fill(&WHITE)?;
        let mut plot = ChartBuilder::on(page)
            .caption(&self.title, (FONT.0, 20))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(84)
            .build_cartesian_2d(x.range.clone(), y.range.clone())?;
        plot.configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(FONT)
            .x_desc("peak memory of the fullest worker")
            .y_desc(format!("{}{}", self.time_label, if y.is_logarithmic { ", on a logarithmic scale" } else { "" }))
            .x_label_formatter(&|value| Bytes(x.value(*value)).to_string())
            .y_label_formatter(&|value| Nanos(y.value(*value)).to_string())
            .draw()?;
        plot.draw_series(LineSeries::new(dots.iter().filter(|dot| dot.is_unbeaten).map(place), UNBEATEN.mix(0.4)))?;
        if let Some(limit) = limit.map(|limit| x.position(limit)) {
            plot.draw_series(LineSeries::new([(limit, y.range.start), (limit, y.range.end)], LIMIT))?;
            let (left, top) = plot.backend_coord(&(limit, y.range.end));
            page.draw_text("limit", &FONT.into_text_style(page).color(&LIMIT), (left + RADIUS, top))?;
        }

        let pixels: Vec<Pixel> = dots.iter().map(|dot| plot.backend_coord(&place(dot))).collect();
        let mut labels = Labels::new(&pixels, plot.plotting_area().get_pixel_range());
        // The unbeaten dots get their labels first, the fastest before all, and lie on top.
        let mut in_order: Vec<(&Dot, Pixel)> = dots.iter().zip(pixels).collect();
        in_order.sort_by_key(|(dot, _)| (!dot.is_unbeaten, dot.place.1 as u64));
        let colour = |dot: &Dot| if dot.is_unbeaten { UNBEATEN } else { BEATEN };
        for (dot, pixel) in in_order.iter().rev() {
            page.draw(&Circle::new(*pixel, RADIUS, colour(dot).filled()))?;
        }
        for (dot, pixel) in in_order {
            if let Some(corner) = labels.place(pixel, &dot.label) {
                page.draw_text(&dot.label, &FONT.into_text_style(page).color(&colour(dot)), corner)?;
            }
        }
        page.present()
    }
}

/// Finds each label a place beside its dot that covers nothing else, if there is one.
struct Labels {
    frame: (Range<i32>, Range<i32>),
    /// Upper left and lower right corners.
    taken: Vec<(Pixel, Pixel)>,
}

impl Labels {
    fn new(dots: &[Pixel], frame: (Range<i32>, Range<i32>)) -> Self {
        Self { frame, taken: dots.iter().map(|(x, y)| ((x - RADIUS, y - RADIUS), (x + RADIUS, y + RADIUS))).collect() }
    }

    fn place(&mut self, (x, y): Pixel, text: &str) -> Option<Pixel> {
        let (width, height) = (CHARACTER.0 * text.chars().count() as i32, CHARACTER.1);
        let (right, left, level) = (x + 2 * RADIUS, x - 2 * RADIUS - width, y - height / 2);
        let (above, below) = (level - height, level + height);
        let corners = [(right, level), (x, above), (x, below), (left, level), (x - width, above), (x - width, below)];
        let mut boxes = corners.into_iter().map(|corner| (corner, (corner.0 + width, corner.1 + height)));
        let free = boxes.find(|(from, to)| {
            let covers =
                |(start, end): &(Pixel, Pixel)| from.0 < end.0 && start.0 < to.0 && from.1 < end.1 && start.1 < to.1;
            let is_inside = [from, to].iter().all(|(x, y)| self.frame.0.contains(x) && self.frame.1.contains(y));
            is_inside && !self.taken.iter().any(covers)
        })?;
        self.taken.push(free);
        Some(free.0)
    }
}
