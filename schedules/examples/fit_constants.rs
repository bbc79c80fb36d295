//! Fits `model/src/layer/constants.json` to measured runs, and scores the fit with each model left out.
//!
//! usage: cargo run --release --example fit_constants -- RUNS.csv score|fit|leave-out
//!
//! It prints a CSV of measured and predicted times. `score` predicts with the shipped constants. `fit` predicts with
//! new ones, which go to standard error. `leave-out` predicts each run with constants that were fitted without its
//! model. Runs in the group `titan-cluster` had slower GPUs, so their first compiled run calibrates the others.

use std::error::Error;
use std::path::Path;

use debubble_model::architecture::Architecture;
use debubble_model::hardware::Hardware;
use debubble_model::job::{Framework, JobError, JobOptions, Switch};
use debubble_model::layer::Constants;
use debubble_schedules::internal::{MeasuredRun, Predictor, calibrate, solve_least_squares};

/// A constant that is fitted: its name, the value at which a fit starts and stays if no run says otherwise, and its
/// reluctance. It changes by a factor of e only to take an error of that size off one layout.
type Fitted = (&'static str, f64, f64);

const MEGATRON: &[Fitted] = &[
    ("gpu_spread", 0.02, 0.03),
    ("overlap_slowdown", 0.2, 0.04),
    ("cast_slowdown", 1.3, 0.06),
    ("exchange_slowdown", 1.2, 0.06),
    ("routing_host_ms", 3.0, 0.03),
    ("routing_sync_ms", 0.3, 0.03),
    ("microbatch_stall_ms", 2.0, 0.03),
    ("pipeline_stall_ms", 0.2, 0.03),
];

/// torchtitan's runs have no experts or pipelines, so its other constants are copied from Megatron's by hand.
const TORCHTITAN: &[Fitted] = &[
    ("gpu_spread", 0.02, 0.06),
    ("overlap_slowdown", 0.2, 0.04),
    ("cast_slowdown", 1.3, 0.06),
    ("copy_slowdown", 1.3, 0.06),
    ("ring_slowdown", 1.1, 0.06),
];

fn fitted(framework: Framework) -> &'static [Fitted] {
    if framework == Framework::Megatron { MEGATRON } else { TORCHTITAN }
}

/// The shipped constants, with each fitted one at its start times the exponential of its entry in `logs`.
fn constants(framework: Framework, logs: &[f64]) -> Constants {
    let mut table = serde_json::json!(Constants::of(framework));
    for ((name, start, _), log) in fitted(framework).iter().zip(logs) {
        table[name] = ((start * log.exp() * 1e4).round() / 1e4).into();
    }
    serde_json::from_value(table).expect("the names are those of the constants")
}

/// The runs of one model and layout, at any scale. They count once.
struct Layout {
    predictor: Predictor,
    runs: Vec<MeasuredRun>,
}

impl Layout {
    fn group(&self) -> &str {
        &self.runs[0].group
    }

    /// A model that was cut short, as `grok1-314b-l8` was, is the same model.
    fn model(&self) -> &str {
        let name = &self.predictor.model().name;
        name.rsplit_once("-l").filter(|(_, layers)| layers.parse::<u32>().is_ok()).map_or(name, |(whole, _)| whole)
    }

    fn framework(&self) -> Framework {
        self.runs[0].options.framework.unwrap_or(Framework::Megatron)
    }

    /// Groups that vary more from one published run to the next count less.
    fn weight(&self) -> f64 {
        match self.group() {
            "many-experts" | "titan-cluster" | "titan-h200" => 0.4,
            "few-experts" => 0.6,
            _ => 1.0,
        }
    }
}

struct Runs {
    layouts: Vec<Layout>,
    calibrating: Option<Layout>,
}

impl Runs {
    fn read(path: &Path) -> Result<Self, Box<dyn Error>> {
        let (mut layouts, mut calibrating) = (Vec::<Layout>::new(), None);
        let key = |run: &MeasuredRun| {
            let mut options: JobOptions = run.options.clone();
            (options.gpus, options.global_batch) = (None, None);
            (run.model.clone(), run.gpu.clone(), options)
        };
        for run in MeasuredRun::read_all(&std::fs::read_to_string(path)?)? {
            if let Some(layout) = layouts.iter_mut().find(|layout| key(&layout.runs[0]) == key(&run)) {
                layout.runs.push(run);
                continue;
            }
            let config = path.with_file_name("").join(run.model.as_deref().ok_or("a run has no model")?);
            let name = config.file_stem().unwrap_or_default().to_string_lossy();
            let model = Architecture::from_config(&name, &std::fs::read_to_string(&config)?)?;
            let hardware = Hardware::preset(run.gpu.as_deref().unwrap_or("h100")).ok_or("unknown GPU")?;
            let calibrates =
                calibrating.is_none() && run.group == "titan-cluster" && run.options.compile == Some(Switch::On);
            let layout =
                Layout { predictor: Predictor::new(model, hardware.clone(), hardware.cluster()), runs: vec![run] };
            if calibrates { calibrating = Some(layout) } else { layouts.push(layout) }
        }
        Ok(Self { layouts, calibrating })
    }

    /// The predicted seconds of each run of each layout. A job that was published twice is predicted once.
    fn predict(&self, layouts: &[&Layout], constants: Constants) -> Result<Vec<Vec<f64>>, JobError> {
        let needs_calibration = |layout: &&Layout| layout.group() == "titan-cluster";
        let known = self.calibrating.iter().filter(|_| layouts.iter().any(needs_calibration));
        let known = known.map(|known| {
            (known.predictor.with_constants(constants), known.runs[0].options.clone(), known.runs[0].step_time)
        });
        let calibration = calibrate(&known.collect::<Vec<_>>())?;
        let of_layout = |layout: &&Layout| {
            let predictor = layout.predictor.with_constants(constants);
            let predictor = if needs_calibration(layout) { predictor.calibrated(calibration) } else { predictor };
            let mut times: Vec<f64> = Vec::new();
            for run in &layout.runs {
                times.push(
                    match layout.runs[..times.len()].iter().position(|earlier| earlier.options == run.options) {
                        Some(earlier) => times[earlier],
                        None => predictor.prepare(&run.options)?.step_time()?.as_seconds(),
                    },
                );
            }
            Ok(times)
        };
        layouts.iter().map(of_layout).collect()
    }

    fn fit(&self, layouts: &[&Layout]) -> Result<Constants, JobError> {
        let framework = layouts.first().map_or(Framework::Megatron, |layout| layout.framework());
        let errors = |logs: &[f64]| {
            let errors =
                layouts.iter().zip(self.predict(layouts, constants(framework, logs))?).flat_map(|(layout, times)| {
                    let weight = layout.weight() / (times.len() as f64).sqrt();
                    layout
                        .runs
                        .iter()
                        .zip(times)
                        .map(move |(run, time)| weight * (time / run.step_time.as_seconds()).ln())
                });
            Ok(errors.collect())
        };
        let reluctance: Vec<f64> = fitted(framework).iter().map(|(.., reluctance)| *reluctance).collect();
        solve_least_squares(&reluctance, errors).map(|logs| constants(framework, &logs))
    }

    fn print(&self, layouts: &[&Layout], constants: Constants) -> Result<(), JobError> {
        for (layout, times) in layouts.iter().zip(self.predict(layouts, constants)?) {
            for (run, time) in layout.runs.iter().zip(times) {
                let (first, measured) = (layout.runs[0].line, run.step_time.as_seconds());
                println!("{},{},{},{first},{measured},{time:.4}", run.name, run.group, layout.model());
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [path, mode] = args.as_slice() else { return Err("usage: fit_constants RUNS.csv score|fit|leave-out".into()) };
    let (runs, mut table) = (Runs::read(path.as_ref())?, serde_json::Map::new());
    println!("name,group,model,layout,measured_s,predicted_s");
    for framework in [Framework::Megatron, Framework::Torchtitan] {
        let own: Vec<&Layout> = runs.layouts.iter().filter(|layout| layout.framework() == framework).collect();
        let models: std::collections::BTreeSet<&str> = own.iter().map(|layout| layout.model()).collect();
        match mode.as_str() {
            "fit" => {
                let constants = runs.fit(&own)?;
                runs.print(&own, constants)?;
                table.insert(framework.to_string(), serde_json::to_value(constants)?);
            }
            "leave-out" => {
                for model in models {
                    let (left_out, others): (Vec<&Layout>, Vec<&Layout>) =
                        own.iter().partition(|layout| layout.model() == model);
                    runs.print(&left_out, runs.fit(&others)?)?;
                }
            }
            _ => runs.print(&own, Constants::of(framework))?,
        }
    }
    if mode == "fit" {
        eprintln!("{}", serde_json::to_string_pretty(&table)?);
    }
    Ok(())
}
