//! `debubble compare`.

mod shapes;

use std::path::PathBuf;

use debubble_reports::internal::{Contender, LeftOut, Ranking, Standing};
use debubble_reports::{Panel, Picture};
use debubble_schedules::internal::ACTION_LIMIT;
use debubble_schedules::{Costs, Generator, Shape, Transfers};
use debubble_sim::{Graph, Timeline, Warning, check};
use rayon::prelude::*;
use serde_json::json;

pub(super) use shapes::{ChunkChoice, require_activations, rounding, with_chunks};
use shapes::{Counts, SHAPE_LIMIT};

use crate::costs::CostArgs;
use crate::draw::{self, DrawArgs};
use crate::error::{Error, Result, Status};
use crate::files;
use crate::judge::JudgeArgs;
use crate::schedule::pipeline::{self, PipelineArgs};
use crate::schedule::{Schedule, ShapeArgs};

/// Rank every built-in pipeline that fits the shape, for the same model
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble compare -p 4 -m 8 --transfer-time 100us --activation 1GiB -o all.svg
  debubble compare -p 4,8 -m 16-32:16 --model llama3-8b --memory-limit 70GiB --chart chart.svg
  debubble compare -p 8 -m 32 --model llama3-8b --transfers megatron-overlap")]
pub struct Args {
    /// Workers: a list or a range, such as 2,4,8 or 4-8. Costs are for the first shape [default: 4]
    #[arg(short = 'p', long, value_name = "N,...", help_heading = "Shape")]
    workers: Option<Counts>,
    /// Microbatches, such as 8,16 or 8-64:8 [default: 8]
    #[arg(short, long, value_name = "N,...", help_heading = "Shape")]
    microbatches: Option<Counts>,
    /// Stages on each worker [default: 1,2,4, and 3 if the layers are known]
    #[arg(short = 'v', long, value_name = "N,...", help_heading = "Shape")]
    chunks: Option<Counts>,
    #[command(flatten)]
    pipeline: PipelineArgs,
    #[command(flatten)]
    costs: CostArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    #[command(flatten)]
    draw: DrawArgs,
    /// How many timelines to draw, from the best down
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..), requires = "output", help_heading = "Output")]
    top: u16,
    /// Chart time against memory, as .svg
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    chart: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
}

struct Comparison<'a> {
    args: &'a Args,
    transfers: Transfers,
    /// Those of the shape on the command line.
    own: &'a Costs,
}

pub fn run(args: &Args) -> Result<Status> {
    args.draw.validate_with(&args.costs)?;
    let or = |counts: &Option<Counts>, default: &[u32]| counts.as_ref().map_or(default, |counts| &counts.0).to_vec();
    let workers = or(&args.workers, &[ShapeArgs::default().workers()]);
    let microbatches = or(&args.microbatches, &[ShapeArgs::default().microbatches()]);
    let chunks = ChunkChoice::new(workers[0], &or(&args.chunks, &[]), &args.costs)?;
    if workers.len() * microbatches.len() * chunks.counts.len() > SHAPE_LIMIT {
        return Err(Error::input(format_args!("-p, -m and -v together are over the limit of {SHAPE_LIMIT} shapes")));
    }
    // Chunks that were not asked for may be left out instead.
    let largest = |counts: &[u32]| counts.iter().copied().max();
    let mut shape = Shape::new(largest(&workers).unwrap_or(1), largest(&microbatches).unwrap_or(1));
    shape.chunks = largest(&or(&args.chunks, &[]));
    shape.check_limits(args.costs.cluster.replicas.unwrap_or(1)).map_err(Error::input)?;
    let own = args.costs.resolve(chunks.own_stages)?;
    require_activations(&args.judge, &own)?;
    args.check_chart(own.knows_activations)?;

    let comparison = Comparison { args, transfers: args.pipeline.lowering()?.transfers, own: &own.costs };
    let sizes = workers.iter().flat_map(|&workers| microbatches.iter().map(move |&count| (workers, count)));
    let contenders: Vec<Contender> =
        sizes.flat_map(|(workers, count)| contenders(workers, count, &chunks.counts)).collect();
    let (mut ranking, warnings) = comparison.rank(contenders);
    (ranking.memory_limit, ranking.costs) = (args.judge.memory_limit, own.notes);
    ranking.megatron_flags = ranking.winner().and_then(|winner| comparison.megatron_flags(&winner.contender));

    comparison.draw(&ranking)?;
    if let Some(path) = args.chart.as_ref().filter(|_| !ranking.standings().is_empty()) {
        files::write_file(path, |out| ranking.write_chart(out))?;
    }
    warnings.iter().for_each(|warning| files::print_note(format_args!("warning: {}", warning.message)));
    if args.json {
        let mut result = ranking.json();
        result.insert("warnings".into(), json!(warnings));
        files::print_json(&result)?;
    } else {
        files::print(|out| ranking.write_text(out))?;
    }
    match (ranking.winner(), ranking.least_memory()) {
        (Some(_), _) => Ok(Status::Fine),
        (None, Some(least)) => Err(Error::new(
            Status::Unsafe,
            format_args!(
                "nothing fits the memory limit; the least that would do is {least} ({} bytes), and `debubble search` may need less",
                least.0
            ),
        )),
        (None, None) => Err(Error::new(Status::Unsafe, "every built-in was left out")),
    }
}

/// Each built-in with the chunks that it can take. One that can take none of them stands for itself,
/// so that the reason is given.
fn contenders(workers: u32, microbatches: u32, chunks: &[u32]) -> Vec<Contender> {
    let of = |generator: &Generator| {
        // With one chunk, those that take any number only repeat gpipe, 1f1b and zb-h1.
        let takes = |count: &u32| generator.fixed_chunks().map_or(*count > 1, |fixed| fixed == *count);
        let mut counts: Vec<u32> = chunks.iter().copied().filter(takes).collect();
        counts.extend(counts.is_empty().then_some(chunks[0]));
        let name = generator.name();
        counts.into_iter().map(move |count| Contender::new(name, workers, microbatches, count))
    };
    Generator::ALL.iter().flat_map(of).collect()
}

impl Args {
    fn check_chart(&self, knows_activations: bool) -> Result<()> {
        let Some(path) = &self.chart else { return Ok(()) };
        if !path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg")) {
            return Err(Error::at(path.display(), "a chart's name must end in .svg"));
        }
        if self.draw.without("svg").0.contains(path) {
            return Err(Error::at(path.display(), "-o and --chart need files of their own"));
        }
        if !knows_activations {
            return Err(Error::input("--chart needs the size of activations; give --activation or --model"));
        }
        draw::check_writable(path).and_then(|()| draw::check_not_input(path, &self.costs))
    }
}

impl Comparison<'_> {
    fn rank(&self, contenders: Vec<Contender>) -> (Ranking, Vec<Warning>) {
        // Those in memory at once stay within the limit of one pipeline, however many cores there are.
        let actions = |one: &Contender| {
            [one.workers, one.chunks, one.microbatches, self.own.replicas()]
                .map(u64::from)
                .into_iter()
                .fold(3, u64::saturating_mul)
        };
        let at_once = (ACTION_LIMIT / contenders.iter().map(actions).fold(1, u64::max)).max(1);
        let stand_all = |some: &[Contender]| some.par_iter().map(|contender| self.stand(contender)).collect::<Vec<_>>();
        let outcomes: Vec<_> = contenders.chunks(at_once as usize).flat_map(stand_all).collect();
        let (mut standings, mut left_out, mut warnings) = (Vec::new(), Vec::new(), Vec::<Warning>::new());
        for (contender, outcome) in contenders.into_iter().zip(outcomes) {
            match outcome {
                Ok((standing, own_warnings)) => {
                    standings.push(standing);
                    for warning in own_warnings {
                        warnings
                            .extend(warnings.iter().all(|known| known.message != warning.message).then_some(warning));
                    }
                }
                Err(error) => left_out.push(LeftOut::new(contender, error.to_string())),
            }
        }
        (Ranking::new(self.transfers.name(), standings, left_out), warnings)
    }

    fn stand(&self, contender: &Contender) -> Result<(Standing, Vec<Warning>)> {
        let schedule = self.schedule(contender)?;
        let graph = Graph::new(&schedule.program, self.args.judge.assumptions());
        let timeline = schedule.simulate(&graph);
        if let Some(finding) = check(&timeline, None).findings.first() {
            return Err(Error::input(format_args!("it is unsafe ({}); `debubble check` says why", finding.kind())));
        }
        let mut standing = Standing::new(contender.clone(), &timeline.summary());
        standing.peak_memory = standing.peak_memory.filter(|_| schedule.knows_activations);
        standing.fits = self.args.judge.memory_limit.is_none_or(|limit| standing.peak_memory <= Some(limit));
        Ok((standing, schedule.warnings.clone()))
    }

    fn shape(&self, contender: &Contender) -> Result<(Generator, Shape)> {
        let generator = Generator::named(&contender.name).expect("the contenders are built-ins");
        let mut shape = Shape::new(contender.workers, contender.microbatches);
        shape.chunks = Some(contender.chunks);
        shape.lead = self.args.pipeline.lead.filter(|_| generator == Generator::OneFOneB);
        let takes_groups = matches!(generator, Generator::Interleaved | Generator::InterleavedZeroBubble);
        shape.group_size = self.args.pipeline.group_size.filter(|_| takes_groups);
        if self.transfers.is_megatrons() {
            shape = generator.megatron_shape(shape).map_err(Error::input)?;
        }
        match generator.fixed_chunks() {
            Some(fixed) if fixed != contender.chunks => Err(Error::input(format_args!("it needs -v {fixed}"))),
            None if contender.chunks == 1 => Err(Error::input("it needs -v 2 or more")),
            _ => Ok((generator, shape)),
        }
    }

    /// The error is the reason for leaving it out.
    fn schedule(&self, contender: &Contender) -> Result<Schedule> {
        let (generator, shape) = self.shape(contender)?;
        let pipeline = generator.generate(shape).map_err(Error::input)?;
        if self.transfers.suits_pytorch() {
            pipeline.fits_pytorch().map_err(Error::input)?;
        }
        let mut resolved = self.args.costs.resolve_as(self.own.stages.len() as u32, pipeline.stages())?;
        resolved.warnings.extend(rounding(self.own, &resolved.costs));
        let options = with_chunks(&self.args.pipeline, self.transfers, contender.chunks);
        let mut schedule = pipeline::lower(contender.name.clone(), pipeline, resolved, &options)?;
        self.args.costs.apply_links(&mut schedule)?;
        Ok(schedule)
    }

    fn megatron_flags(&self, winner: &Contender) -> Option<String> {
        let (_, shape) = self.shape(winner).ok().filter(|_| self.transfers.is_megatrons())?;
        let layout = self.args.costs.layout(winner.workers * winner.chunks).ok()?;
        Some(shape.megatron_flags(self.transfers, layout.as_ref()))
    }

    /// Only figures are kept of a comparison, so the best few are made again.
    fn draw(&self, ranking: &Ranking) -> Result<()> {
        let best = &ranking.standings()[..ranking.standings().len().min(self.args.top.into())];
        if self.args.draw.outputs().is_empty() || best.is_empty() {
            return Ok(());
        }
        let schedules: Vec<Schedule> =
            best.iter().map(|standing| self.schedule(&standing.contender)).collect::<Result<_>>()?;
        let graphs: Vec<Graph<'_>> =
            schedules.iter().map(|schedule| Graph::new(&schedule.program, self.args.judge.assumptions())).collect();
        let timelines: Vec<Timeline<'_>> =
            schedules.iter().zip(&graphs).map(|(schedule, graph)| schedule.simulate(graph)).collect();
        let panels = best
            .iter()
            .zip(&timelines)
            .map(|(standing, timeline)| Panel::new(ranking.label(&standing.contender), timeline));
        let mut picture = Picture::new(ranking.title(), panels.collect());
        picture.memory_limit = self.args.judge.memory_limit;
        self.args.draw.draw(&picture)
    }
}
