//! The built-ins in which every worker runs the whole model.

use debubble_schedules::internal::{Ddp, Fsdp, InterBatch, Launcher, Layer, Overlap, Reshard, SingleProcess};
use debubble_sim::internal::{CostNote, Origin};
use debubble_sim::{Bytes, Memory, Nanos, Warning};

use super::loaded::{DataParallel, DataParallelKind, Schedule, Source};
use super::spec::ScheduleSpec;
use crate::costs::Pricing;
use crate::error::{Error, Result};
use crate::files::Files;

const DEFAULT_LAYERS: u32 = 8;
const DEFAULT_WEIGHTS: Bytes = Bytes(32 << 20);
const DEFAULT_LAUNCH: Nanos = Nanos::from_micros(10);
const DEFAULT_ROUTE: Nanos = Nanos::from_millis(1000);

pub(super) fn ddp(spec: &ScheduleSpec, pricing: &Pricing, files: &Files) -> Result<Schedule> {
    let mut ddp = Ddp::new(spec.shape.workers());
    ddp.microbatches = spec.shape.microbatches.unwrap_or(ddp.microbatches);
    ddp.bucket_size = spec.data_parallel.bucket_size;
    Model::load(spec, pricing, files)?.into_schedule(DataParallelKind::Ddp(ddp), pricing)
}

pub(super) fn fsdp(spec: &ScheduleSpec, pricing: &Pricing, files: &Files) -> Result<Schedule> {
    let mut fsdp = Fsdp::new(spec.shape.workers());
    fsdp.microbatches = spec.shape.microbatches.unwrap_or(fsdp.microbatches);
    fsdp.prefetch = spec.data_parallel.prefetch.unwrap_or(fsdp.prefetch);
    if spec.data_parallel.no_reshard {
        fsdp.reshard = Reshard::AfterBackward;
    }
    Model::load(spec, pricing, files)?.into_schedule(DataParallelKind::Fsdp(fsdp), pricing)
}

pub(super) fn single_process(spec: &ScheduleSpec, pricing: &Pricing, files: &Files) -> Result<Schedule> {
    let options = &spec.data_parallel;
    let mut model = Model::load(spec, pricing, files)?;
    let launch = noted("launch-time", options.launch_time, DEFAULT_LAUNCH, &mut model.notes);
    let mut process = SingleProcess::new(spec.shape.workers(), launch);
    process.batch = options.batch_bytes.unwrap_or_default();
    if options.thread_pool {
        process.launcher = Launcher::Pool;
    }
    model.into_schedule(DataParallelKind::SingleProcess(process), pricing)
}

pub(super) fn inter_batch(spec: &ScheduleSpec, pricing: &Pricing) -> Result<Schedule> {
    let options = &spec.data_parallel;
    let mut notes = Vec::new();
    let indices = noted("route-indices", options.route_indices, DEFAULT_ROUTE, &mut notes);
    let result = noted("route-result", options.route_result, DEFAULT_ROUTE, &mut notes);
    let mut batches = InterBatch::new(spec.shape.workers(), spec.shape.microbatches(), indices, result);
    batches.lookup = noted("lookup", options.lookup, batches.lookup, &mut notes);
    batches.prefetch = options.prefetch.unwrap_or(batches.prefetch);
    batches.overlap = spec.pipeline.overlap("inter-batch", Overlap::On)?;

    let title = format!("inter-batch, {} workers, {} batches", batches.workers, batches.batches);
    let program = batches.to_program(pricing.symmetry(batches.workers)).map_err(Error::input)?;
    Ok(Schedule { costs: notes, ..Schedule::new(title, program, Source::InterBatch(batches)) })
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
    has_layer_file: bool,
}

impl Model {
    fn load(spec: &ScheduleSpec, pricing: &Pricing, files: &Files) -> Result<Self> {
        let Some(file) = &spec.data_parallel.layer_file else {
            return Self::from_options(spec.shape.workers(), pricing);
        };
        let layers = Layer::parse_all(&files.read_text(file)?).map_err(|error| Error::at(file, error))?;
        Ok(Self {
            notes: vec![CostNote::new("layers", Origin::Given, format!("in {file}"))],
            warnings: Vec::new(),
            knows_activations: layers.iter().any(|layer| layer.activation > Bytes(0)),
            has_layer_file: true,
            layers,
        })
    }

    /// The weights of each layer are one tensor.
    fn from_options(workers: u32, pricing: &Pricing) -> Result<Self> {
        let has_weights = !pricing.options.weights.is_empty() || pricing.options.model.is_some();
        let model = pricing.with(|options| options.weights.extend((!has_weights).then_some(DEFAULT_WEIGHTS)))?.model;
        let layers = model.layers().unwrap_or(DEFAULT_LAYERS);
        let simulated = pricing.symmetry(workers).map_or(workers, |symmetry| symmetry.simulated());
        Layer::check_count(layers, simulated).map_err(Error::input)?;
        let mut resolved = model.resolve_layers(layers)?;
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
            has_layer_file: false,
        })
    }

    fn into_schedule(self, kind: DataParallelKind, pricing: &Pricing) -> Result<Schedule> {
        let Self { layers, notes, warnings, knows_activations, has_layer_file } = self;
        let program = kind.to_folded_program(&layers, pricing).map_err(Error::input)?;
        let mut title = format!("{}, {} workers, {} layers", kind.name(), program.rank_count(), layers.len());
        if kind.microbatches() > 1 {
            title += &format!(", {} microbatches", kind.microbatches());
        }
        let source = Source::DataParallel(DataParallel { kind, layers, has_layer_file });
        Ok(Schedule { costs: notes, warnings, knows_activations, ..Schedule::new(title, program, source) })
    }
}
