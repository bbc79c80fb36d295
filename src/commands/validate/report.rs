//! A validation for people to read: a summary, tables in Markdown, and a plot.

use std::io::{self, Write};

use debubble_reports::internal::{AccuracyCharts, printable};

use super::record::Record;
use super::score::{CLEAR_LEAD, MEAN_TARGET, Score, WORST_TARGET};
use super::timing::{Bench, Stages};
use super::{gradients, verdicts};
use crate::commands::replay::transport::Via;

pub fn write_summary(record: &Record, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\n", printable(heading(record)))?;
    findings(record).iter().try_for_each(|(label, text)| writeln!(out, "{label:<11}{}", printable(text)))
}

/// `plot` is the file that [`write_plot`] filled.
pub fn write_markdown(record: &Record, plot: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "# Validation\n\n{}. The last column of each table marks what missed its target.\n",
        heading(record)
    )?;
    for (label, text) in findings(record) {
        writeln!(out, "- **{label}**: {}", printable(&text))?;
    }
    if record.has_timing() {
        writeln!(out, "\n## Timing\n")?;
        writeln!(out, "![Predicted against measured step times]({plot})\n")?;
        let titles = ["Set-up", "Stages", "Schedule", "Message", "Predicted", "Measured", "Error", "SM clock", ""];
        write_table(&titles, record.timing.iter().flat_map(timing_rows), out)?;
    }
    if !record.verdicts.is_empty() {
        writeln!(out, "\n## Verdicts against NCCL\n")?;
        write_table(&["Program", "Options", "Checker", "NCCL", ""], record.verdicts.iter().map(verdict_row), out)?;
    }
    if let Some(first) = record.gradients.chunk_by(is_same_schedule).next() {
        writeln!(out, "\n## Training\n\nThe error of the parameters, relative by norm, on the worst stage.\n")?;
        let optimizers = first.iter().map(|case| case.optimizer.name());
        let titles: Vec<&str> = ["Schedule"].into_iter().chain(optimizers).chain(["Peak activations", ""]).collect();
        write_table(&titles, record.gradients.chunk_by(is_same_schedule).map(training_row), out)?;
    }
    Ok(())
}

pub fn write_plot(record: &Record, out: &mut dyn Write) -> io::Result<()> {
    let mut charts = AccuracyCharts::default();
    for bench in &record.timing {
        bench.cases.iter().for_each(|case| charts.add(&set_up(bench), case.predicted_ns, case.measured_ns));
    }
    charts.write_svg(&format!("Transformer layers on one {}", printable(&record.gpu)), out)
}

fn heading(record: &Record) -> String {
    format!("{} on one {}, in {} s", record.tool, record.gpu, record.duration_s)
}

/// One line for each part that ran, and one for each thing that went wrong.
fn findings(record: &Record) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if !record.verdicts.is_empty() {
        let (agreed, all) = (record.verdicts.iter().filter(|case| case.agrees()).count(), record.verdicts.len());
        let text = format!("NCCL did as the checker said in {agreed} of {all} programs");
        lines.push(("verdicts", judged(agreed == all, text)));
    }
    if !record.gradients.is_empty() {
        lines.push(("gradients", training_line(&record.gradients)));
    }
    if record.has_timing() {
        lines.extend(timing_lines(&Score::of(&record.timing)));
    }
    lines.extend(record.not_run.iter().map(|missing| ("not run", format!("{}: {}", missing.step, missing.cause))));
    lines
}

fn judged(is_met: bool, text: String) -> String {
    format!("{}: {text}", if is_met { "met" } else { "MISSED" })
}

fn training_line(cases: &[gradients::Case]) -> String {
    let (controls, real): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.is_control);
    let passed = |cases: &[&gradients::Case]| {
        format!("{} of {}", cases.iter().filter(|case| case.passes()).count(), cases.len())
    };
    let worst = real.iter().map(|case| parameter_error(case).unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
    let text = format!(
        "{} runs gave one device's parameters and the simulated peak memory, off by {worst:.1e} at worst; \
         swapped receives were caught in {}",
        passed(&real),
        passed(&controls)
    );
    judged(cases.iter().all(gradients::Case::passes), text)
}

fn timing_lines(score: &Score<'_>) -> Vec<(&'static str, String)> {
    let Score { cases, contests, throttled, .. } = *score;
    let [mean, worst, mean_target, worst_target, lead] =
        [score.mean_error, score.worst_error, MEAN_TARGET, WORST_TARGET, CLEAR_LEAD].map(|share| 100.0 * share);
    let errors = format!(
        "{cases} step times are off by {mean:.2}% on average and {worst:.2}% at worst; \
         the targets are {mean_target}% and {worst_target}%"
    );
    let named = contests - score.upsets.len();
    let winners = format!("the faster schedule was named in {named} of {contests} pairs that differ by over {lead}%");
    let mut lines = vec![
        ("timing", judged(mean <= mean_target && worst <= worst_target, errors)),
        ("winners", judged(score.upsets.is_empty(), winners)),
    ];
    for (bench, winner, loser) in &score.upsets {
        let (stages, set_up) = (stages_name(winner.stages), set_up(bench));
        lines.push(("upset", format!("{} beat {} on {set_up}, {stages} stages", winner.schedule, loser.schedule)));
    }
    lines.push(("clock", format!("the GPU was throttled in {throttled} of {cases} cases")));
    lines
}

fn set_up(bench: &Bench) -> String {
    format!("{} workers, {}", bench.workers, if bench.via == Via::Nccl { "NCCL" } else { "copies" })
}

fn stages_name(stages: Stages) -> &'static str {
    if stages == Stages::Even { "even" } else { "uneven" }
}

fn timing_rows(bench: &Bench) -> impl Iterator<Item = Vec<String>> {
    bench.cases.iter().map(|case| {
        vec![
            set_up(bench),
            stages_name(case.stages).into(),
            format!("`{}`", case.schedule),
            case.message_bytes.to_string(),
            case.predicted_ns.to_string(),
            case.measured_ns.to_string(),
            format!("{:+.2}%", 100.0 * case.error()),
            case.sm_clock.map_or_else(String::new, |clock| format!("{} MHz", clock.mean_mhz)),
            mark(case.error().abs() <= WORST_TARGET),
        ]
    })
}

fn verdict_row(case: &verdicts::Case) -> Vec<String> {
    let observed = case.failure.as_ref().map_or(case.observed.words().into(), |failure| format!("fails: {failure}"));
    vec![case.name.clone(), case.options.clone(), case.expected.words().into(), observed, mark(case.agrees())]
}

fn is_same_schedule(one: &gradients::Case, other: &gradients::Case) -> bool {
    one.schedule == other.schedule
}

fn parameter_error(case: &gradients::Case) -> Option<f64> {
    case.training.as_ref()?.parameter_error
}

/// One schedule, with each optimizer.
fn training_row(cases: &[gradients::Case]) -> Vec<String> {
    let control = if cases[0].is_control { ", which must fail" } else { "" };
    let errors = cases.iter().map(|case| parameter_error(case).map_or("none".into(), |error| format!("{error:.1e}")));
    let peaks_agree =
        cases.iter().all(|case| case.training.as_ref().is_some_and(|run| run.peaks_agree() == Some(true)));
    let peaks = if peaks_agree { "as simulated" } else { "not as simulated" };
    let verdict = [peaks.into(), mark(cases.iter().all(gradients::Case::passes))];
    [format!("`{}`{control}", cases[0].schedule)].into_iter().chain(errors).chain(verdict).collect()
}

fn mark(is_met: bool) -> String {
    if is_met { "" } else { "miss" }.into()
}

fn write_table(titles: &[&str], rows: impl Iterator<Item = Vec<String>>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "| {} |\n|{}", titles.join(" | "), " --- |".repeat(titles.len()))?;
    rows.into_iter().try_for_each(|row| writeln!(out, "| {} |", printable(row.join(" | "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_report_is_that_of_the_published_result() {
        let record = Record::parse(include_str!("../../../docs/validation/result.json")).unwrap();
        let mut report = Vec::new();
        write_markdown(&record, "timing.svg", &mut report).unwrap();
        assert_eq!(String::from_utf8(report).unwrap(), include_str!("../../../docs/validation/report.md"));
    }
}
