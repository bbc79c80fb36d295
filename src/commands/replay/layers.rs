//! `--compute layers`: the costs are measured on the spot, and the prediction is made from them alone.

use debubble_gpu::{Backend, Calibration, Compute, LayerProbe, LayerSetup, SmClock};
use debubble_model::{ModelShape, Table};
use debubble_schedules::internal::Layout;
use debubble_sim::{Assumptions, Bytes, Graph, Nanos};

use crate::costs::{CostArgs, load_model};
use crate::error::{Error, Result};
use crate::schedule::{Schedule, ScheduleArgs, given::options_of};

/// Its forward takes about a millisecond on 8 SMs.
const SMALL_MODEL: &str = r#"{"model_type": "gpt2", "n_embd": 1024, "n_head": 8, "n_layer": 32, "vocab_size": 50257}"#;

const LAYERS_PER_STAGE: u32 = 2;

/// The cost options that say what to run. The others say what it costs.
const SIZES: [&str; 6] = ["model", "layers", "layout", "microbatch-size", "tokens", "message"];

/// A pipeline, and the layers that it is to run.
pub struct LayerJob {
    /// With no costs.
    pub args: ScheduleArgs,
    pub setup: LayerSetup,
    pub message: Bytes,
}

impl LayerJob {
    pub fn new(args: &ScheduleArgs) -> Result<Self> {
        let cost_options = options_of::<CostArgs>();
        let is_cost = |option: &str| cost_options.iter().any(|cost| cost == option) && !SIZES.contains(&option);
        if let Some(option) = args.given.names().find(|option| is_cost(option)) {
            let sizes = SIZES.join(", --");
            return Err(Error::input(format_args!(
                "--compute layers measures its own costs, so it takes no --{option}; it takes --{sizes}"
            )));
        }
        let sizes = &args.costs;
        let args = ScheduleArgs { costs: CostArgs::default(), ..args.clone() };
        let is_sliced = args.schedule.eq_ignore_ascii_case("terapipe");
        let stages = if is_sliced { None } else { args.load()?.pipeline.map(|loaded| loaded.pipeline.stages()) };
        let stages = stages.ok_or_else(|| {
            Error::at(&args.schedule, "--compute layers runs a pipeline of whole sequences, built in or from a CSV")
        })?;
        let layout = sizes.layout(stages)?.unwrap_or_else(|| Layout::even(LAYERS_PER_STAGE * stages, stages));
        if sizes.layout.as_ref().is_some_and(|given| *given != layout) {
            return Err(Error::input(format_args!("--layout must name the layers of each of the {stages} stages")));
        }
        let model = sizes.model.as_deref().map_or_else(|| Ok(small_model()), load_model)?;
        let (batch, tokens) = (sizes.microbatch_size.unwrap_or(1), sizes.tokens.unwrap_or(model.sequence));
        let message = sizes.message.unwrap_or(model.message_bytes(u64::from(batch) * u64::from(tokens)));
        let mut setup = LayerSetup::new(model, batch, tokens, layout.layers().to_vec());
        setup.recompute = args.pipeline.recompute;
        Ok(Self { args, setup, message })
    }

    /// Profiles the layer and the link, on as many workers as the schedule has.
    pub fn measure(&self, runner: &mut dyn Backend, workers: usize) -> Result<LayerProbe> {
        let mut probe = LayerProbe::measure(runner, &self.setup, workers)?;
        if workers > 1 {
            probe.measure_link(runner, self.message)?;
        }
        Ok(probe)
    }

    /// The schedule at the layer times of as many busy workers as its simulation has on average.
    pub fn predicted(&self, probe: &LayerProbe) -> Result<Schedule> {
        let crowded = self.priced(probe.table())?.program;
        let bubble = Graph::new(&crowded, Assumptions::default()).simulate().summary().bubble;
        self.priced(&probe.table_at(bubble))
    }

    /// The schedule with every cost taken from `table`, as `--costs` would.
    pub fn priced(&self, table: &Table) -> Result<Schedule> {
        let mut costs = CostArgs::default();
        costs.measured = Some(("the profile before the run".into(), table.clone()));
        costs.layout = Some(Layout::new(self.setup.layout.clone()));
        (costs.microbatch_size, costs.tokens) = (Some(self.setup.key.batch), Some(self.setup.key.tokens));
        costs.message = Some(self.message);
        ScheduleArgs { costs, ..self.args.clone() }.load()
    }

    pub fn compute(&self) -> Compute {
        Compute::Layers(self.setup.clone())
    }
}

pub fn small_model() -> ModelShape {
    ModelShape::from_config("a GPT of width 1024", SMALL_MODEL).expect("the small model is valid")
}

/// Leaves the delays between ops. Those inside a transfer are part of a measured link's times already.
pub fn beside_measured_links(mut calibration: Calibration) -> Calibration {
    (calibration.overhead.handshake, calibration.empty_transfer) = (Nanos::ZERO, Nanos::ZERO);
    calibration.copy_bytes_per_second = None;
    calibration
}

pub fn describe_clock(clock: SmClock) -> String {
    let SmClock { mean_mhz, top_mhz, .. } = clock;
    if clock.is_throttled() {
        format!("throttled to {mean_mhz} of {top_mhz} MHz, so times depend on the load")
    } else {
        format!("{mean_mhz} MHz, not throttled")
    }
}
