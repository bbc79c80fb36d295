//! Fits `model/src/layer/constants.json` to measured runs, and scores the fit with each model left out.
//!
//! usage: cargo run --release --example fit_constants -- RUNS.csv score|fit|leave-out
//!
//! `score` prints each layout's error with the shipped constants, and `fit` prints new constants. `leave-out` prints a
//! CSV in which every run is predicted by constants that were fitted without its model. Runs in the group
//! `titan-cluster` had slower GPUs, so their first compiled run calibrates the others.

use std::error::Error;
use std::path::Path;

use debubble_model::architecture::Architecture;
use debubble_model::hardware::Hardware;
use debubble_model::job::{Framework, JobError, JobOptions, Switch};
use debubble_model::layer::Constants;
use debubble_schedules::internal::{MeasuredRun, Predictor, calibrate, solve_least_squares};

/// Where each fit starts, and stays if no run says otherwise.
const START: Constants = Constants {
    gpu_spread: 0.02,
    overlap_slowdown: 0.2,
    cast_slowdown: 1.5,
    copy_slowdown: 1.3,
    ring_slowdown: 1.1,
    exchange_slowdown: 1.2,
    routing_host_ms: 4.0,
    routing_sync_ms: 0.3,
};

/// A constant changes by a factor of e only to take an error of this size off one layout.
const RELUCTANCE: [f64; 8] = [0.03, 0.03, 0.05, 0.05, 0.1, 0.05, 0.03, 0.02];

fn constants(logs: &[f64]) -> Constants {
    let value = |start: f64, which: usize| (start * logs[which].exp() * 1e4).round() / 1e4;
    Constants {
        gpu_spread: value(START.gpu_spread, 0),
        overlap_slowdown: value(START.overlap_slowdown, 1),
        cast_slowdown: value(START.cast_slowdown, 2),
        copy_slowdown: value(START.copy_slowdown, 3),
        ring_slowdown: value(START.ring_slowdown, 4),
        exchange_slowdown: value(START.exchange_slowdown, 5),
        routing_host_ms: value(START.routing_host_ms, 6),
        routing_sync_ms: value(START.routing_sync_ms, 7),
    }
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
            "many-experts" | "titan-cluster" => 0.4,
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
        let errors = |logs: &[f64]| {
            let errors = layouts.iter().zip(self.predict(layouts, constants(logs))?).flat_map(|(layout, times)| {
                let weight = layout.weight() / (times.len() as f64).sqrt();
                layout.runs.iter().zip(times).map(move |(run, time)| weight * (time / run.step_time.as_seconds()).ln())
            });
            Ok(errors.collect())
        };
        solve_least_squares(&RELUCTANCE, errors).map(|logs| constants(&logs))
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
    let (runs, mut fitted) = (Runs::read(path.as_ref())?, serde_json::Map::new());
    if mode != "fit" {
        println!("name,group,model,layout,measured_s,predicted_s");
    }
    for framework in [Framework::Megatron, Framework::Torchtitan] {
        let own: Vec<&Layout> = runs.layouts.iter().filter(|layout| layout.framework() == framework).collect();
        let models: std::collections::BTreeSet<&str> = own.iter().map(|layout| layout.model()).collect();
        match mode.as_str() {
            "fit" => _ = fitted.insert(framework.to_string(), serde_json::to_value(runs.fit(&own)?)?),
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
        println!("{}", serde_json::to_string_pretty(&fitted)?);
    }
    Ok(())
}
