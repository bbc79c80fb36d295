//! `compare`: rank every built-in pipeline that fits the shape.

mod job;
mod report;

use std::path::PathBuf;

use debubble_schedules::Shape;

pub use report::CompareReport;

use crate::command::Command;
use crate::costs::{CostSpec, Pricing};
use crate::draw::DrawSpec;
use crate::error::{Error, Result};
use crate::files::{self, Files, Input};
use crate::monitor::Monitor;
use crate::noise::NoiseSpec;
use crate::schedule::PipelineSpec;
use crate::shapes::{ChunkChoice, Counts, DefaultShape, SHAPE_LIMIT};
use crate::spec::{Spec, at_least_one, spec};
use crate::verdict::AssumptionSpec;
use job::CompareJob;

const DEFAULT_TOP: u32 = 8;

spec! {
    /// Rank every built-in pipeline that fits the shape, for the same model.
    pub struct CompareSpec in "Output" {
        /// Your own PyTorch schedule CSV. It gives the shape, and is ranked with the built-ins
        schedule: Option<Input> as "SCHEDULE",
        /// The shapes to try.
        shapes: ShapeListSpec,
        /// The options of pipelines.
        pipeline: PipelineSpec,
        /// What the first shape costs.
        costs: CostSpec,
        /// What each is checked under.
        assumptions: AssumptionSpec,
        /// Slow GPUs and jitter.
        noise: NoiseSpec,
        /// The pictures to write.
        draw: DrawSpec,
        /// Rank only schedules that keep B whole, and never split it into I and W
        whole_backward: bool,
        /// How many timelines to draw, from the best down. Defaults to 8
        top: Option<u32> where at_least_one,
        /// Draw a chart of time against memory, as .svg
        chart: Option<PathBuf>,
    }
}

spec! {
    /// The shapes that `compare` tries: every combination of these.
    pub struct ShapeListSpec in "Shape" {
        /// Workers, such as 4, 2,4,8 or 4-8. Defaults to 4
        ///
        /// Costs are given for the first shape.
        workers | pipeline_parallel: Option<Counts> where Counts::are_valid,
        /// Microbatches, such as 8,16 or 8-64:8. Defaults to 8
        microbatches: Option<Counts> where Counts::are_valid,
        /// Stages on each worker. Defaults to 1,2,4, and 3 too if the layers are known
        chunks: Option<Counts> where Counts::are_valid,
    }
}

impl CompareSpec {
    fn resolve<'a>(&self, pricing: &'a Pricing, files: &Files) -> Result<CompareJob<'a>> {
        let default = DefaultShape::read(self.schedule.as_ref(), pricing, files)?;
        let or =
            |counts: &Option<Counts>, default: &[u32]| counts.as_ref().map_or(default, |counts| &counts.0).to_vec();
        let workers = or(&self.shapes.workers, &[default.workers()]);
        let microbatches = or(&self.shapes.microbatches, &[default.microbatches()]);
        let given_chunks = or(&self.shapes.chunks, &[]);
        let chunks = ChunkChoice::new(workers[0], &given_chunks, default.file.as_ref(), pricing)?;
        if workers.len() * microbatches.len() * chunks.counts.len() > SHAPE_LIMIT {
            return Err(Error::input(format_args!(
                "-p, -m and -v together are over the limit of {SHAPE_LIMIT} shapes"
            )));
        }
        // Chunks that were not asked for may be left out instead.
        let largest = |counts: &[u32]| counts.iter().copied().max();
        let mut shape = Shape::new(largest(&workers).unwrap_or(1), largest(&microbatches).unwrap_or(1));
        shape.chunks = largest(&given_chunks);
        pricing.check_limits(shape)?;
        self.noise
            .check_ranks(workers.iter().min().map_or(1, |fewest| *fewest as usize) * pricing.replicas() as usize)?;

        let (checks, first) = (self.assumptions.resolve(), pricing.stages(chunks.own_stages)?);
        checks.require_activations(first.knows_activations)?;
        if self.chart.is_some() && !first.knows_activations {
            return Err(Error::input("--chart needs the size of activations; give --activation or --model"));
        }
        Ok(CompareJob {
            workers,
            microbatches,
            chunks: chunks.counts,
            file: default.file,
            whole_backward: self.whole_backward,
            lead: self.pipeline.lead,
            group_size: self.pipeline.group_size,
            pipelines: self.pipeline.resolve(pricing, checks.assumptions)?,
            checks,
            first,
            given: self.given(),
            noise: self.noise.clone(),
        })
    }
}

impl Command for CompareSpec {
    type Report = CompareReport;

    fn execute(&self, monitor: &dyn Monitor) -> Result<CompareReport> {
        let files = Files::default();
        let drawing = self.draw.resolve(&files)?;
        if self.top.is_some() && drawing.is_empty() {
            return Err(Error::in_field("top", "this needs a picture; add --output timelines.svg"));
        }
        if let Some(path) = &self.chart {
            if files::ending(path).as_deref() != Some("svg") {
                return Err(Error::at(path.display(), "a chart's name must end in .svg"));
            }
            files.reserve(path)?;
        }
        let pricing = self.costs.resolve(&files)?.with_noise(self.noise.resolve()?).folded()?;
        let job = self.resolve(&pricing, &files)?;
        let top = if drawing.is_empty() { 0 } else { self.top.unwrap_or(DEFAULT_TOP) as usize };
        job.check_drawing(top)?;
        let report = job.run(monitor)?;
        if !report.ranking.schedules.is_empty() {
            job.draw(&report.ranking, top, &drawing, &files)?;
            self.chart.iter().try_for_each(|path| files.write(path, |out| report.ranking.write_chart(out)))?;
        }
        files.commit().map(|()| report)
    }
}
