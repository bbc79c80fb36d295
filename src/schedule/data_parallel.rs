//! The built-ins in which every worker runs the whole model.

use std::path::PathBuf;

use debubble_schedules::internal::{
    DataParallelError, Ddp, Fsdp, InterBatch, Launcher, Layer, Overlap, Reshard, SingleProcess,
};
use debubble_sim::internal::{CostNote, Origin};
use debubble_sim::{Bytes, Memory, Nanos, OpKind, Program, Timeline, Warning};

use super::{Fact, Schedule, ScheduleArgs, communication};
use crate::costs::PerStage;
use crate::error::{Error, Result};
use crate::files;

const DEFAULT_LAYERS: u32 = 8;
const DEFAULT_WEIGHTS: Bytes = Bytes(32 << 20);
const DEFAULT_LAUNCH: Nanos = Nanos::from_micros(10);
const DEFAULT_ROUTE: Nanos = Nanos::from_millis(1000);

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Data parallelism")]
pub struct DataParallelArgs {
    /// ddp, fsdp, single-process-dp: the model's layers, in place of --layers and their costs
    #[arg(long, value_name = "FILE")]
    pub layer_file: Option<PathBuf>,
    /// ddp: the size at which a gradient bucket is closed [default: 1MiB for the first, then 25MiB]
    #[arg(long, value_name = "SIZE")]
    pub bucket_size: Option<Bytes>,
    /// fsdp, inter-batch: how many layers are gathered, or batches routed, ahead [default: 1]
    #[arg(long, value_name = "N")]
    pub prefetch: Option<u32>,
    /// fsdp: keep each layer's gathered weights from its forward to its backward
    #[arg(long)]
    pub no_reshard: bool,
    /// single-process-dp: the host's time to launch one operator on one device [default: 10us]
    #[arg(long, value_name = "TIME")]
    pub launch_time: Option<Nanos>,
    /// single-process-dp: launch from a thread for each device, and join after each operator
    #[arg(long)]
    pub thread_pool: bool,
    /// single-process-dp: the size of the batch that is scattered [default: 0]
    #[arg(long, value_name = "SIZE")]
    pub batch_bytes: Option<Bytes>,
    /// inter-batch: routing one batch's indices [default: 1s]
    #[arg(long, value_name = "TIME")]
    pub route_indices: Option<Nanos>,
    /// inter-batch: looking them up [default: 0]
    #[arg(long, value_name = "TIME")]
    pub lookup: Option<Nanos>,
    /// inter-batch: routing one batch's result [default: 1s]
    #[arg(long, value_name = "TIME")]
    pub route_result: Option<Nanos>,
}

/// The options that describe layers when there is no layer file.
pub const LAYER_OPTIONS: &[&str] = &[
    "layers",
    "model",
    "forward",
    "backward",
    "backward-input",
    "backward-weight",
    "update",
    "activation",
    "weights",
    "gradients",
    "optimizer-state",
    "tokens",
    "microbatch-size",
    "tensor-parallel",
];

/// The model behind a data-parallel program.
pub struct Layered {
    pub layers: Vec<Layer>,
    pub lower: Lower,
}

/// Makes the same schedule's program for any layers.
type Lower = Box<dyn Fn(&[Layer]) -> Result<Program, DataParallelError>>;

pub fn ddp(args: &ScheduleArgs) -> Result<Schedule> {
    let model = Model::load(args)?;
    let mut ddp = Ddp::new(args.shape.workers());
    ddp.microbatches = args.shape.microbatches.unwrap_or(ddp.microbatches);
    ddp.bucket_size = args.data_parallel.bucket_size;
    let sizes = ddp.bucket_sizes(&model.layers);
    let mut schedule = model.into_schedule("ddp", ddp.microbatches, Box::new(move |layers| ddp.to_program(layers)))?;
    schedule.reporters.push(Box::new(move |_, _| Ok(vec![buckets_fact(&sizes)])));
    Ok(schedule)
}

fn buckets_fact(sizes: &[Bytes]) -> Fact {
    const SHOWN: usize = 6;
    let shown: Vec<String> = sizes.iter().take(SHOWN).map(Bytes::to_string).collect();
    let text = match sizes.len() {
        0 => "none".into(),
        count => format!("{count}: {}{}", shown.join(", "), if count > SHOWN { ", ..." } else { "" }),
    };
    Fact::new("buckets", text).field("bucket_bytes", sizes.iter().map(|size| size.0).collect::<Vec<_>>())
}

pub fn fsdp(args: &ScheduleArgs) -> Result<Schedule> {
    let model = Model::load(args)?;
    let mut fsdp = Fsdp::new(args.shape.workers());
    fsdp.microbatches = args.shape.microbatches.unwrap_or(fsdp.microbatches);
    fsdp.prefetch = args.data_parallel.prefetch.unwrap_or(fsdp.prefetch);
    if args.data_parallel.no_reshard {
        fsdp.reshard = Reshard::AfterBackward;
    }
    model.into_schedule("fsdp", fsdp.microbatches, Box::new(move |layers| fsdp.to_program(layers)))
}

pub fn single_process(args: &ScheduleArgs) -> Result<Schedule> {
    let options = &args.data_parallel;
    let mut model = Model::load(args)?;
    let launch = noted("launch-time", options.launch_time, DEFAULT_LAUNCH, &mut model.notes);
    let mut process = SingleProcess::new(args.shape.workers(), launch);
    process.batch = options.batch_bytes.unwrap_or_default();
    if options.thread_pool {
        process.launcher = Launcher::Pool;
    }
    let mut schedule =
        model.into_schedule("single-process-dp", 1, Box::new(move |layers| process.to_program(layers)))?;
    schedule.reporters.push(Box::new(|_, timeline| Ok(vec![host_fact(timeline)])));
    Ok(schedule)
}

/// Sets the host's work against that of the last device, whose launches come last.
fn host_fact(timeline: &Timeline<'_>) -> Fact {
    let program = timeline.program();
    let (mut host, mut starved, mut free_at) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
    for op in program.workers().next_back().into_iter().flat_map(|last| program.ops_of(last)) {
        match timeline.span(op.id()) {
            Some(span) if op.kind() == OpKind::Host => host = span.end,
            Some(span) => (starved, free_at) = (starved + (span.ready - free_at), span.end),
            None => {}
        }
    }
    let is_bottleneck = host > timeline.step_time() - starved;
    let verdict = if is_bottleneck { "the bottleneck" } else { "keeps ahead" };
    Fact::new("host", format!("{verdict}: launching takes {host}, and the last device waits {starved} for it"))
        .field("host_time_ns", host.0)
        .field("waiting_for_host_ns", starved.0)
        .field("host_is_bottleneck", is_bottleneck)
}

pub fn inter_batch(args: &ScheduleArgs) -> Result<Schedule> {
    let options = &args.data_parallel;
    let mut notes = Vec::new();
    let indices = noted("route-indices", options.route_indices, DEFAULT_ROUTE, &mut notes);
    let result = noted("route-result", options.route_result, DEFAULT_ROUTE, &mut notes);
    let mut batches = InterBatch::new(args.shape.workers(), args.shape.microbatches(), indices, result);
    batches.lookup = noted("lookup", options.lookup, batches.lookup, &mut notes);
    batches.prefetch = options.prefetch.unwrap_or(batches.prefetch);
    batches.overlap = args.overlap("inter-batch", Overlap::On)?;

    let title = format!("inter-batch, {} workers, {} batches", batches.workers, batches.batches);
    let mut schedule = Schedule::new(title, batches.to_program().map_err(Error::input)?);
    schedule.costs = notes;
    if batches.overlap == Overlap::Off {
        schedule.warnings = args.given.ignored("inter-batch with blocking transfers", |option| option != "prefetch");
    }
    schedule.reporters.push(Box::new(move |_, _| Ok(vec![super::transfers_fact(batches.overlap)])));
    schedule.reporters.push(Box::new(communication::report));
    Ok(schedule)
}

/// An option's value or its default, with a note of which.
fn noted(option: &str, given: Option<Nanos>, default: Nanos, notes: &mut Vec<CostNote>) -> Nanos {
    let (time, origin) = given.map_or((default, Origin::Assumed), |time| (time, Origin::Given));
    notes.push(CostNote::new(option, origin, time.to_string()));
    time
}

/// The layers that the options describe, and how far to trust them.
struct Model {
    layers: Vec<Layer>,
    notes: Vec<CostNote>,
    warnings: Vec<Warning>,
    knows_activations: bool,
    /// Whether its times are those of the options' tokens.
    counts_tokens: bool,
}

impl Model {
    fn load(args: &ScheduleArgs) -> Result<Self> {
        let Some(path) = &args.data_parallel.layer_file else { return Self::from_options(args) };
        let layers = Layer::parse_all(&files::read_text(path)?).map_err(|error| Error::at(path.display(), error))?;
        Ok(Self {
            notes: vec![CostNote::new("layers", Origin::Given, format!("in {}", path.display()))],
            warnings: Vec::new(),
            knows_activations: layers.iter().any(|layer| layer.activation > Bytes(0)),
            counts_tokens: false,
            layers,
        })
    }

    /// The weights of each layer are one tensor.
    fn from_options(args: &ScheduleArgs) -> Result<Self> {
        let mut options = args.costs.clone();
        let has_weights = options.weights.is_some() || options.model.is_some();
        if !has_weights {
            options.weights = Some(PerStage::from(DEFAULT_WEIGHTS));
        }
        let layers = options.cost_model()?.layers().unwrap_or(DEFAULT_LAYERS);
        Layer::check_count(layers, args.shape.workers()).map_err(Error::input)?;
        let mut resolved = options.resolve_layers(DEFAULT_LAYERS)?;
        if !has_weights {
            resolved.notes.retain(|note| note.cost != "weights");
            resolved.notes.push(CostNote::new("weights", Origin::Assumed, format!("{DEFAULT_WEIGHTS} a layer")));
        }
        let layers = resolved.costs.stages.iter().enumerate().map(|(index, costs)| {
            let Memory { weights, gradients, optimizer, .. } = costs.resident;
            let mut layer = Layer::new(format!("layer {index}"), Vec::new(), costs.forward, costs.backward);
            layer.gradients.extend((gradients > Bytes(0)).then_some(gradients));
            (layer.update, layer.activation) = (costs.update, costs.activation);
            (layer.weights, layer.optimizer_state) = (weights, optimizer);
            layer
        });
        Ok(Self {
            layers: layers.collect(),
            notes: resolved.notes,
            warnings: resolved.warnings,
            knows_activations: resolved.knows_activations,
            counts_tokens: true,
        })
    }

    fn into_schedule(self, name: &str, microbatches: u32, lower: Lower) -> Result<Schedule> {
        let program = lower(&self.layers).map_err(Error::input)?;
        let accumulated = if microbatches > 1 { format!(", {microbatches} microbatches") } else { String::new() };
        let title = format!("{name}, {} workers, {} layers{accumulated}", program.worker_count(), self.layers.len());
        let mut schedule = Schedule::new(title, program);
        (schedule.costs, schedule.warnings) = (self.notes, self.warnings);
        schedule.knows_activations = self.knows_activations;
        schedule.microbatches =
            self.counts_tokens.then_some(u64::from(microbatches) * schedule.program.worker_count() as u64);
        schedule.reporters.push(Box::new(communication::report));
        schedule.layered = Some(Layered { layers: self.layers, lower });
        Ok(schedule)
    }
}
