//! A prediction as text.

use std::io::{self, Write};

use debubble_model::job::{Job, Recompute, Sharding};
use debubble_schedules::internal::{Layout, PreparedJob};
use debubble_sim::Nanos;
use debubble_sim::internal::{CostNote, Origin};

use super::{PredictReport, SpeedReport};
use crate::job::{CalibratedRun, CalibrationReport, LoadedJob};
use crate::simulate::Line;
use crate::text::counted;

pub(super) fn title(loaded: &LoadedJob, job: &PreparedJob<'_>) -> String {
    let (model, gpu, job) = (&loaded.predictor.model().name, &loaded.predictor.hardware().gpu.name, job.job());
    format!("{model} on {} × {gpu}, with {}", job.gpus, if job.is_megatron() { "Megatron" } else { "torchtitan" })
}

pub(super) fn render(report: &PredictReport, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", debubble_reports::internal::printable(&report.title))?;
    let sources = report.costs.iter().map(|note| ("", format!("{}: {}", note.cost, source(note))));
    let blocks = [
        answer(report),
        report.training.as_ref().map(time).unwrap_or_default(),
        job(report),
        labelled("costs", sources),
    ];
    for block in blocks.iter().filter(|block| !block.is_empty()) {
        writeln!(out)?;
        block.iter().try_for_each(|(label, text)| writeln!(out, "{label:13}{text}"))?;
    }
    writeln!(out)?;
    report.verdict.render(out)
}

pub(crate) fn source(note: &CostNote) -> String {
    let origin = match note.origin {
        Origin::Measured => "measured",
        Origin::Given => "given",
        Origin::Assumed => "assumed",
    };
    format!("{origin}, {}", note.detail)
}

fn labelled(label: &'static str, lines: impl Iterator<Item = Line>) -> Vec<Line> {
    lines.enumerate().map(|(index, (_, text))| (if index == 0 { label } else { "" }, text)).collect()
}

/// Three digits and a letter, as in `70.6B`.
pub(crate) fn short_count(count: f64) -> String {
    let scales = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (scale, letter) = scales.into_iter().find(|(scale, _)| count >= 0.9995 * scale).unwrap_or((1.0, ""));
    three_digits(count / scale) + letter
}

fn three_digits(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 6.0) as usize;
    let text = format!("{number:.decimals$}");
    if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

pub(super) fn answer(report: &PredictReport) -> Vec<Line> {
    let mut lines = Vec::new();
    if let Some((step, training)) = report.step.as_ref().zip(report.training) {
        let rates = [training.tokens_per_second, training.tokens_per_second / f64::from(report.job.gpus)];
        let [rate, each] = rates.map(short_count);
        lines.extend([
            ("step time", format!("{}; {}", step.step_time, trust(report))),
            ("throughput", format!("{rate} tokens/s, {each} on each GPU")),
            ("MFU", format!("{:.1}%, or {:.0} TFLOP/s on each GPU", 100.0 * training.mfu, training.tflops_per_gpu)),
            ("training", duration(&training)),
        ]);
        lines.extend(report.noise.map(|noise| ("stragglers", noise.describe(step.step_time))));
    }
    let (peak, memory) = (report.peak_memory_bytes, report.memory);
    let fits = if peak <= memory.limit_bytes { "fits" } else { "does not fit" };
    let place = if report.job.pipeline_parallel > 1 {
        format!(", on pipeline rank {}", memory.pipeline_rank)
    } else {
        String::new()
    };
    let parts = memory.parts().map(|(name, bytes)| format!("{name} {:.1}", bytes.0 as f64 / f64::from(1 << 30)));
    lines.push(("memory", format!("{fits}: {peak} of a usable {}{place}", memory.limit_bytes)));
    lines.push(("", format!("in GiB: {}", parts.join(", "))));
    lines.extend(calibration(report));
    lines
}

pub(super) fn trust(report: &PredictReport) -> String {
    report.typical_error.map_or("this GPU's times are assumed, so the error is unknown".into(), |error| {
        format!("typically off by {:.0}% for {}", 100.0 * error.mean, error.jobs)
    })
}

pub(super) fn duration(speed: &SpeedReport) -> String {
    let [hours, tokens] = [speed.gpu_hours, speed.train_tokens].map(short_count);
    format!("{} days and {hours} GPU-hours for {tokens} tokens", three_digits(speed.days))
}

pub(super) fn calibration(report: &PredictReport) -> Option<Line> {
    let CalibrationReport { factors, runs } = report.calibration.as_ref()?;
    let worst = |predicted: fn(&CalibratedRun) -> Nanos| {
        let errors = runs.iter().map(|run| (predicted(run).as_seconds() / run.measured_ns.as_seconds() - 1.0).abs());
        100.0 * errors.fold(0.0, f64::max)
    };
    let factors = factors.factors().map(|(name, factor)| format!("{name} × {factor:.2}")).join(", ");
    let (before, after, runs) =
        (worst(|run| run.before_ns), worst(|run| run.after_ns), counted(runs.len(), "run", "runs"));
    Some(("calibration", format!("{factors}; the worst error over {runs} goes from {before:.0}% to {after:.0}%")))
}

fn time(training: &SpeedReport) -> Vec<Line> {
    let parts = training.time.parts();
    let total = parts.iter().map(|(_, time)| time.as_seconds()).sum::<f64>();
    let shares = parts.into_iter().map(|(name, time)| (name, time, 100.0 * time.as_seconds() / total));
    let line = |(name, time, share): (&str, Nanos, f64)| ("", format!("{share:4.1}%  {:>9}  {name}", time.to_string()));
    labelled("time", shares.filter(|(.., share)| *share >= 0.05).map(line))
}

pub(super) fn job(report: &PredictReport) -> Vec<Line> {
    let job = &report.job;
    let [all, active] = [report.parameters, report.active_parameters].map(|count| short_count(count as f64));
    let active = if active == all { String::new() } else { format!(", {active} of them active") };
    let layout = Layout::new(report.layers.clone());
    let batch = format!(
        "{} of {} tokens; each replica runs {} of {}",
        counted(job.global_batch as usize, "sequence", "sequences"),
        job.tokens,
        counted(job.microbatches as usize, "microbatch", "microbatches"),
        job.microbatch_size,
    );
    let mut lines = vec![
        ("model", format!("{all} parameters{active}, in {}", counted(layout.total() as usize, "layer", "layers"))),
        ("batch", batch),
        ("parallelism", parallelism(job)),
    ];
    if job.stages() > 1 {
        let split = match report.layers.windows(2).all(|pair| pair[0] == pair[1]) {
            true => format!("{} on each", counted(report.layers[0] as usize, "layer", "layers")),
            false => format!("layers {}", runs_of(&report.layers)),
        };
        let schedule = report.schedule.unwrap_or("the given order");
        lines.push((
            "pipeline",
            format!("{schedule} with {} transfers; {} stages, {split}", report.transfers, job.stages()),
        ));
    }
    lines.push(("settings", settings(job)));
    lines
}

/// `2, 3 × 30, 2` for a list of 32.
fn runs_of(layers: &[u32]) -> String {
    let run =
        |same: &[u32]| if same.len() > 1 { format!("{} × {}", same[0], same.len()) } else { same[0].to_string() };
    layers.chunk_by(u32::eq).map(run).collect::<Vec<_>>().join(", ")
}

fn parallelism(job: &Job) -> String {
    let product = |sizes: &[(&str, u32)]| {
        let factors = sizes.iter().filter(|(_, size)| *size > 1).map(|(name, size)| format!("{name} {size}"));
        factors.collect::<Vec<_>>().join(" × ")
    };
    let pipeline = ("pipeline", job.pipeline_parallel);
    let dense = product(&[
        ("tensor", job.tensor_parallel),
        ("context", job.context_parallel),
        ("data", job.data_parallel),
        pipeline,
    ]);
    let experts = [
        ("tensor", job.expert_tensor_parallel),
        ("expert", job.expert_parallel),
        ("data", job.expert_replicas().size),
        pipeline,
    ];
    match job.expert_parallel {
        _ if job.gpus == 1 => "none".into(),
        1 if job.expert_tensor_parallel == job.tensor_parallel => dense,
        _ => format!("{dense}; for experts {}", product(&experts)),
    }
}

fn settings(job: &Job) -> String {
    let sharding = match job.sharding {
        Sharding::None => "no sharding",
        Sharding::Optimizer => "sharded optimizer",
        Sharding::Full => "fully sharded",
    };
    let modules: Vec<&str> = job.recompute_modules.iter().map(|module| module.name()).collect();
    let words = [
        Some(format!("{} with {} gradients, {sharding}", job.precision, job.gradient_precision)),
        (job.recompute != Recompute::None).then(|| match modules.is_empty() {
            true => format!("{} recomputation", job.recompute),
            false => format!("recomputing {}", modules.join(" and ")),
        }),
        job.tp_overlap.then(|| "TP overlap".into()),
        (job.context_parallel > 1).then(|| format!("CP by {}", job.context_exchange)),
        (job.expert_parallel > 1).then(|| format!("{} dispatch", job.dispatcher)),
        job.ep_overlap.then(|| "EP overlap".into()),
        (!job.compile).then(|| "not compiled".into()),
    ];
    words.into_iter().flatten().collect::<Vec<String>>().join(", ")
}
