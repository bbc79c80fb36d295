//! `debubble profile`.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use debubble_gpu::{ProfileEffort, ProfileGrid, ProfileScan, ProfilerProcess};
use debubble_model::{Estimator, MeasuredTime, ModelPart, ModelShape, PointKey, PointOutcome, Table};
use debubble_sim::Nanos;
use indicatif::{ProgressBar, ProgressStyle};

use super::profile_links::{self, LinkArgs};
use crate::costs::load_model;
use crate::error::{Error, Result, Status};
use crate::files;

const PARTS: [ModelPart; 3] = [ModelPart::Layer, ModelPart::Embedding, ModelPart::Head];

/// Measure a latency table on the GPU
///
/// Times a transformer layer, the embedding and the head in bf16, at every combination of the sizes
/// given. The table is saved after each point: run the same command again to resume, or give other
/// sizes to add to it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble profile --model llama3-8b --tensor-parallel 1,2 -o llama3-8b.json
  debubble profile --model config.json --parts layer --tokens 2048,4096 -o table.json")]
pub struct Args {
    /// A preset such as llama3-8b, or a Hugging Face config.json
    #[arg(long, required_unless_present = "links")]
    model: Option<String>,
    /// The table to write, or to continue
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also write the layer's points in TeraPipe's format
    #[arg(long, value_name = "FILE")]
    terapipe: Option<PathBuf>,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,

    /// What to measure [default: all three]
    #[arg(long, help_heading = "Grid", value_name = "PART,...", value_delimiter = ',', value_parser = part_parser())]
    parts: Vec<ModelPart>,
    /// How many GPUs share a layer; one GPU's shard is measured [default: 1]
    #[arg(long, help_heading = "Grid", value_name = "N,...", value_delimiter = ',')]
    tensor_parallel: Vec<u32>,
    /// Sequences in a microbatch [default: from 1 to 4]
    #[arg(long, help_heading = "Grid", value_name = "N,...", value_delimiter = ',')]
    microbatch_size: Vec<u32>,
    /// Tokens in a sequence [default: from 128 to 8192]
    #[arg(long, help_heading = "Grid", value_name = "N,...", value_delimiter = ',')]
    tokens: Vec<u32>,
    /// Earlier tokens that attention also reads, beside 0 [default: a few, or none with --tokens]
    #[arg(long, help_heading = "Grid", value_name = "N,...", value_delimiter = ',')]
    context: Vec<u32>,

    /// How long a point runs before it is timed
    #[arg(long, help_heading = "Effort", value_name = "TIME", default_value_t = ProfileEffort::default().warm_up)]
    warm_up: Nanos,
    /// The least time for which a point is timed
    #[arg(long, help_heading = "Effort", value_name = "TIME", default_value_t = ProfileEffort::default().time)]
    time: Nanos,
    /// The least number of times that a point is timed
    #[arg(long, help_heading = "Effort", value_name = "N", default_value_t = ProfileEffort::default().repeats)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    repeats: u32,

    #[command(flatten)]
    links: LinkArgs,
}

fn part_parser() -> impl TypedValueParser<Value = ModelPart> {
    let named = |name: String| PARTS.into_iter().find(|part| part.name() == name).expect("clap checked the name");
    PossibleValuesParser::new(PARTS.map(ModelPart::name)).map(named)
}

pub fn run(args: &Args) -> Result<Status> {
    let Some(model) = &args.model else { return profile_links::run(&args.links, &args.output, args.json) };
    let model = load_model(model)?;
    let keys = args.grid().keys(&model).map_err(Error::input)?;
    let terapipe =
        args.terapipe.as_deref().map(|path| Ok::<_, Error>((path, terapipe_size(args, path, &keys)?))).transpose()?;

    let mut scan = open_scan(&args.output, &model, &keys)?;
    let known = keys.len() - scan.pending().len();
    if known > 0 {
        files::print_note(format_args!("{} already has {known} of the {} points", args.output.display(), keys.len()));
    }
    if known < keys.len() {
        measure(args, &model, &mut scan)?;
    }

    let table = scan.table();
    if let Some((path, size)) = terapipe {
        files::write_file(path, |out| table.write_terapipe(size, out))?;
    }
    files::print(|out| if args.json { table.write_json(out) } else { write_summary(table, &keys, out) })?;
    Ok(Status::Fine)
}

impl Args {
    fn grid(&self) -> ProfileGrid {
        let mut grid = ProfileGrid::default();
        (grid.parts, grid.tensor_parallel) = (self.parts.clone(), self.tensor_parallel.clone());
        (grid.batches, grid.tokens) = (self.microbatch_size.clone(), self.tokens.clone());
        grid.contexts = self.context.clone();
        grid
    }

    fn effort(&self) -> ProfileEffort {
        let mut effort = ProfileEffort::default();
        (effort.warm_up, effort.time, effort.repeats) = (self.warm_up, self.time, self.repeats);
        effort
    }
}

/// The tensor-parallel sizes at which `keys` have a layer, in rising order.
fn layer_sizes(keys: &[PointKey]) -> Vec<u32> {
    let sizes = keys.iter().filter(|key| key.part == ModelPart::Layer).map(|key| key.tensor_parallel);
    sizes.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// The one tensor-parallel size that goes into TeraPipe's file.
fn terapipe_size(args: &Args, path: &Path, keys: &[PointKey]) -> Result<u32> {
    let place = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    match layer_sizes(keys)[..] {
        _ if place(path) == place(&args.output) => Err(Error::input("--terapipe and -o need different files")),
        [size] => Ok(size),
        _ => Err(Error::input(
            "--terapipe holds the layer at one tensor-parallel size; ask for just one, with the layer",
        )),
    }
}

fn open_scan(path: &Path, model: &ModelShape, keys: &[PointKey]) -> Result<ProfileScan> {
    match path.metadata() {
        Ok(file) if !file.is_file() => Err(Error::at(path.display(), "the table needs a plain file, to resume from")),
        Ok(file) if file.len() > 0 => {
            let table = Table::parse(&files::read_text(path)?).map_err(|error| cannot_continue(path, error))?;
            ProfileScan::resume(table, model, keys).map_err(|error| cannot_continue(path, error))
        }
        _ => Ok(ProfileScan::new(model, keys)),
    }
}

fn cannot_continue(path: &Path, cause: impl Display) -> Error {
    Error::at(path.display(), format_args!("{cause}\nIt was left as it is. Name another file with -o, or delete it."))
}

/// Measures what is pending, and saves the table after each point.
fn measure(args: &Args, model: &ModelShape, scan: &mut ProfileScan) -> Result<()> {
    let mut profiler = ProfilerProcess::open(super::gpu::caller())?;
    scan.set_source(profiler.source()).map_err(|error| cannot_continue(&args.output, error))?;
    let save = |scan: &ProfileScan| files::write_file(&args.output, |out| scan.table().write_json(out));
    save(scan)?;

    let pending: Vec<PointKey> = scan.pending().collect();
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}").expect("a valid template");
    let bar = ProgressBar::new(pending.len() as u64).with_style(style);
    for (index, key) in pending.iter().enumerate() {
        bar.set_message(key.to_string());
        // A log gets a line for each point in place of the bar.
        if bar.is_hidden() {
            files::print_note(format_args!("[{}/{}] {key}", index + 1, pending.len()));
        }
        profiler.prepare(model, &pending[index..])?;
        let outcome = scan.measure_next(|key| profiler.measure(model, key, args.effort())).map_err(|error| {
            Error::new(
                Error::from(error.clone()).status(),
                format_args!("the {key}: {error}\nThe points before it are saved."),
            )
        })?;
        save(scan)?;
        if outcome == Some(PointOutcome::OutOfMemory) {
            bar.suspend(|| files::print_note(format_args!("warning: the {key} does not fit in the GPU's memory")));
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(())
}

fn write_summary(table: &Table, keys: &[PointKey], out: &mut dyn Write) -> io::Result<()> {
    let name = table.model.as_ref().map_or("", |model| &model.name);
    writeln!(out, "{name} on one {}\n", table.source.gpu.as_deref().unwrap_or("GPU"))?;
    write!(out, "part       TP  batch  tokens  context")?;
    ["F", "B", "I", "W", "update", "kept"].iter().try_for_each(|title| write!(out, "{title:>11}"))?;
    let mut keys = keys.to_vec();
    keys.sort();
    for key in &keys {
        let PointKey { tensor_parallel, batch, tokens, context, .. } = key;
        write!(out, "\n{:<9} {tensor_parallel:>3} {batch:>6} {tokens:>7} {context:>8}", key.part.name())?;
        let Some(PointOutcome::Measured(costs)) = table.points.get(key) else {
            write!(out, "   out of memory")?;
            continue;
        };
        let times = [costs.forward, costs.backward, costs.backward_input, costs.backward_weight, costs.update];
        let cells = times.map(|timing| timing.map(|timing: MeasuredTime| timing.mean.to_string()));
        for cell in cells.into_iter().chain([costs.activation.map(|bytes| bytes.to_string())]) {
            write!(out, "{:>11}", cell.as_deref().unwrap_or("-"))?;
        }
    }
    writeln!(out)?;
    for size in layer_sizes(&keys) {
        if let Some(fit) = Estimator::new(table, ModelPart::Layer, size).and_then(|layer| layer.context_fit()) {
            writeln!(out, "context at tensor-parallel {size}: {fit}")?;
        }
    }
    Ok(())
}
