//! `predict`: the step time, throughput and memory of a whole training job.

mod overview;
mod report;
mod text;

use std::path::PathBuf;

use debubble_reports::{Layer, Panel, Picture};
use debubble_schedules::internal::{PreparedJob, WrittenRanks};
use debubble_sim::{Bytes, Graph};

pub use report::{LayerReport, MemoryReport, PredictReport, SpeedReport};
pub(crate) use text::{short_count, source};

use crate::command::Command;
use crate::draw::{DrawSpec, Drawing};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::job::{JobSpec, LoadedJob};
use crate::monitor::Monitor;
use crate::noise::NoiseSpec;
use crate::schedule::{Schedule, Source};
use crate::spec::spec;
use crate::verdict::Checks;

spec! {
    /// Predict a whole training job: its step time, throughput and memory.
    pub struct PredictSpec in "Output" {
        /// The job.
        job: JobSpec,
        /// The most that a GPU may hold. Defaults to its memory, less room for CUDA, NCCL and the allocator
        memory_limit: Option<Bytes>,
        /// The tokens of the whole run, such as 15T or 300B, for its days and GPU-hours. Defaults to 1T
        train_tokens: Option<String> as "COUNT" where is_token_count,
        /// Slow GPUs and jitter.
        noise: NoiseSpec,
        /// The pictures to write.
        draw: DrawSpec,
        /// Draw one layer, with every kernel and collective, in place of the whole step
        expand_layer: bool,
        /// Write the job as a program with all its GPUs, for `check`, `simulate` and `replay`
        export: Option<PathBuf>,
    }
}

/// Reads `15T`, `300 B`, `2e12` or `1_000_000`.
pub(crate) fn token_count(text: &str) -> Result<f64, String> {
    let plain = text.trim().replace('_', "").to_uppercase();
    let scales = [('K', 1e3), ('M', 1e6), ('B', 1e9), ('G', 1e9), ('T', 1e12)];
    let scaled = scales.into_iter().find_map(|(letter, scale)| Some((plain.strip_suffix(letter)?, scale)));
    let (number, scale) = scaled.unwrap_or((&plain, 1.0));
    let count = number.trim().parse::<f64>().ok().map(|number| number * scale);
    count
        .filter(|count| (1.0..=1e18).contains(count))
        .ok_or_else(|| format!("`{text}` is not a count such as 15T or 300B"))
}

pub(crate) fn is_token_count(text: &impl AsRef<str>) -> Result<(), String> {
    token_count(text.as_ref()).map(drop)
}

impl Command for PredictSpec {
    type Report = PredictReport;

    fn execute(&self, monitor: &dyn Monitor) -> Result<PredictReport> {
        let files = Files::default();
        let drawing = self.draw.resolve(&files)?;
        if self.expand_layer && drawing.is_empty() {
            return Err(Error::in_field("expand_layer", "this needs a picture; add --output layer.svg"));
        }
        self.export.iter().try_for_each(|path| files.reserve(path))?;
        let loaded = self.job.load(&files)?;
        let job = loaded.prepare()?;

        let report = self.predict(&loaded, &job, monitor, |report, mut picture| {
            if self.expand_layer {
                return draw_layer(&job, &picture.title, &drawing, &files);
            }
            if !drawing.is_empty() {
                (picture.memory_limit, picture.overview) = (self.memory_limit, report.overview(&job));
            }
            drawing.draw(picture, &files)
        })?;
        self.export_program(&job, &files)?;
        files.commit().map(|()| report)
    }
}

fn draw_layer(job: &PreparedJob<'_>, title: &str, drawing: &Drawing, files: &Files) -> Result<()> {
    let program = job.layer_program().map_err(Error::input)?;
    let graph = Graph::new(&program, Checks::default().assumptions);
    let timeline = graph.simulate();
    let mut picture = Picture::new(format!("One layer of {title}"), vec![Panel::new("", &timeline)]);
    picture.layers.push(Layer::Streams);
    drawing.draw(picture, files)
}

impl PredictSpec {
    /// Simulates and checks a job, and hands its picture to `draw` while the timeline is there.
    pub(crate) fn predict(
        &self,
        loaded: &LoadedJob,
        job: &PreparedJob<'_>,
        monitor: &dyn Monitor,
        draw: impl FnOnce(&PredictReport, Picture<'_>) -> Result<()>,
    ) -> Result<PredictReport> {
        let mut schedule = self.schedule(text::title(loaded, job), job)?;
        (schedule.costs, schedule.warnings) = job.sources();
        schedule.warnings.splice(..0, loaded.warnings.iter().cloned().chain(job.warnings()));
        let own_order = loaded.pipeline.iter().filter(|_| job.schedule_name().is_none());
        schedule.findings = own_order.flat_map(|pipeline| pipeline.findings(&schedule.program)).collect();
        let (checks, limit) = (Checks::default(), self.memory_limit.unwrap_or_else(|| job.usable_memory()));
        let noise = self.noise.measure(&mut schedule, checks.assumptions, monitor)?;
        let graph = checks.graph(&schedule);
        let timeline = schedule.simulate(&graph);
        let verdict = checks.verdict(&schedule, &timeline)?.with(report::out_of_memory(job, limit));
        let tokens = self.train_tokens.as_deref().map_or(Ok(1e12), token_count).map_err(Error::input)?;
        let mut report = PredictReport::new(loaded, job, &schedule, &timeline, verdict, limit, tokens)?;
        report.noise = noise;
        draw(&report, checks.picture(&schedule.title, &timeline, &report.verdict)).map(|()| report)
    }

    /// A step waits for its slowest pipeline. So where all slow GPUs are in one, that one stands for the job.
    fn schedule(&self, title: String, job: &PreparedJob<'_>) -> Result<Schedule> {
        let (mut noise, pipelines) = (self.noise.resolve()?, job.job().gpus / job.job().pipeline_parallel);
        self.noise.check_ranks(job.job().gpus as usize)?;
        let slow = &mut noise.slow_workers;
        let is_one_slow =
            slow.iter().all(|(rank, factor)| rank.0 % pipelines == slow[0].0.0 % pipelines && *factor >= 1.0);
        let ranks = if is_one_slow && noise.jitter == 0.0 {
            slow.iter_mut().for_each(|(rank, _)| rank.0 /= pipelines);
            WrittenRanks::OneOfEach
        } else {
            WrittenRanks::All
        };
        let mut schedule = Schedule::new(title, job.program(ranks)?, Source::Program);
        schedule.timing.noise = noise;
        Ok(schedule)
    }

    fn export_program(&self, job: &PreparedJob<'_>, files: &Files) -> Result<()> {
        let Some(path) = &self.export else { return Ok(()) };
        let program = job.program(WrittenRanks::All).map_err(|error| Error::in_field("export", error.message))?;
        files.write(path, |out| program.write_json(out))
    }
}
