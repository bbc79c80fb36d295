//! `--compute layers`: the costs are measured first, and the prediction is made from them alone.

use debubble_gpu::{Backend, Calibration, Compute, LayerProbe, LayerSetup};
use debubble_model::{ModelShape, Table};
use debubble_schedules::internal::Layout;
use debubble_sim::{Assumptions, Bytes, Graph, Nanos, Program};

use crate::costs::{CostSpec, Pricing};
use crate::error::{Error, Result, option_name};
use crate::files::{Files, Input};
use crate::schedule::{Schedule, ScheduleSpec};
use crate::spec::Spec;

/// Its forward takes about a millisecond on 8 SMs.
const SMALL_MODEL: &str = r#"{"model_type": "gpt2", "n_embd": 1024, "n_head": 8, "n_layer": 32, "n_positions": 2048}"#;

const LAYERS_PER_STAGE: u32 = 2;

/// The cost options that say what to run. The others say what it costs.
const SIZES: [&str; 6] = ["model", "layers", "layout", "microbatch_size", "tokens", "message"];

/// A pipeline, and the layers that it is to run.
pub(crate) struct LayerJob {
    /// With no costs, and with its file in memory.
    spec: ScheduleSpec,
    default_costs: Pricing,
    assumptions: Assumptions,
    pub setup: LayerSetup,
    pub message: Bytes,
}

impl LayerJob {
    /// Also gives the schedule at default costs, which is enough to check it.
    pub fn new(spec: &ScheduleSpec, assumptions: Assumptions, files: &Files) -> Result<(Self, Schedule)> {
        if let Some(option) = spec.costs.given().into_iter().find(|option| !SIZES.contains(option)) {
            let (option, sizes) = (option_name(option), SIZES.map(option_name).join(", "));
            return Err(Error::input(format_args!(
                "--compute layers measures its own costs, so it takes no {option}; it takes {sizes}"
            )));
        }
        let (sizes, mut spec) = (&spec.costs, ScheduleSpec { costs: CostSpec::default(), ..spec.clone() });
        let not_a_pipeline =
            || Error::input("--compute layers runs a pipeline of whole sequences, built in or from a CSV");
        if spec.schedule.as_ref().and_then(Input::name).is_some_and(|name| name.eq_ignore_ascii_case("terapipe")) {
            return Err(not_a_pipeline());
        }
        let (schedule, default_costs) = spec.load(assumptions, files)?;
        let stages = schedule.pipeline().ok_or_else(not_a_pipeline)?.pipeline.stages();
        // Standard input can be read only once.
        spec.schedule = schedule.file.as_ref().map(|file| Input::text(&file.name, &*file.text)).or(spec.schedule);

        let given = sizes.resolve(files)?;
        let layout = given.layout(stages)?.unwrap_or_else(|| Layout::even(LAYERS_PER_STAGE * stages, stages));
        if given.options.layout.as_ref().is_some_and(|given| *given != layout) {
            return Err(Error::input(format_args!("--layout must name the layers of each of the {stages} stages")));
        }
        let model = given.options.model.unwrap_or_else(small_model);
        model.check_is_dense().map_err(|error| Error::in_field("model", error))?;
        let (batch, tokens) = (sizes.microbatch_size.unwrap_or(1), sizes.tokens.unwrap_or(model.sequence));
        let message = sizes.message.unwrap_or(model.message_bytes(u64::from(batch) * u64::from(tokens)));
        let mut setup = LayerSetup::new(model, batch, tokens, layout.layers().to_vec());
        setup.recompute = spec.pipeline.recompute;
        Ok((Self { spec, default_costs, assumptions, setup, message }, schedule))
    }

    /// Profiles the layer and the link, on as many workers as the schedule has.
    pub fn measure(&self, backend: &mut dyn Backend, workers: usize) -> Result<LayerProbe> {
        let mut probe = LayerProbe::measure(backend, &self.setup, workers)?;
        if workers > 1 {
            probe.measure_link(backend, self.message)?;
        }
        Ok(probe)
    }

    /// The schedule with the layer times for as many busy workers as its simulation has on average.
    pub fn predicted(&self, probe: &LayerProbe) -> Result<Schedule> {
        let all_busy = self.priced(probe.table())?;
        let bubble = all_busy.simulate(&Graph::new(&all_busy.program, Assumptions::default())).summary().bubble;
        self.priced(&probe.table_at(bubble))
    }

    /// The schedule with every cost taken from `table`, as `--costs` would.
    pub fn priced(&self, table: &Table) -> Result<Schedule> {
        let pricing = self.default_costs.with(|options| {
            options.tables = vec![("the profile before the run".into(), table.clone())];
            options.layout = Some(Layout::new(self.setup.layout.clone()));
            (options.microbatch_size, options.tokens) = (Some(self.setup.key.batch), Some(self.setup.key.tokens));
            options.message = Some(self.message);
        })?;
        self.spec.load_priced(&pricing, self.assumptions, &Files::default())
    }

    /// Measures the delays between ops. Those inside a transfer are left out, since a measured link includes them.
    pub fn calibrate(&self, backend: &mut dyn Backend, program: &Program) -> Result<Calibration> {
        let mut calibration = backend.calibrate(program, &self.compute())?;
        (calibration.overhead.handshake, calibration.empty_transfer) = (Nanos::ZERO, Nanos::ZERO);
        calibration.copy_bytes_per_second = None;
        Ok(calibration)
    }

    pub fn compute(&self) -> Compute {
        Compute::Layers(self.setup.clone())
    }
}

fn small_model() -> ModelShape {
    ModelShape::from_config("a GPT of width 1024", SMALL_MODEL).expect("the small model is valid")
}
