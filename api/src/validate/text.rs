//! A validation for people to read: a summary, tables in Markdown, and a plot.

use std::io::{self, Write};

use debubble_reports::internal::{AccuracyCharts, printable};
use debubble_sim::Warning;

use super::gradients::TrainingCase;
use super::report::ValidateReport;
use super::score::{CLEAR_LEAD, MEAN_TARGET, Score, WORST_TARGET};
use super::timing::{StageSplit, TimingGroup};
use super::verdicts::VerdictCase;
use crate::command::{Outcome, Report};
use crate::error::{Error, ErrorKind};
use crate::replay::Via;
use crate::text::Text;

impl Report for ValidateReport {
    fn outcome(&self) -> Outcome {
        if self.meets_targets() { Outcome::Safe } else { Outcome::Unsafe }
    }

    fn warnings(&self) -> &[Warning] {
        &[]
    }

    fn notes(&self) -> Vec<String> {
        self.markdown.iter().map(|path| format!("the report is {}", path.display())).collect()
    }

    /// A missed target outranks a step that could not run.
    fn refusal(&self) -> Option<Error> {
        let first = self.not_run.first().filter(|_| self.meets_targets())?;
        Some(Error::new(ErrorKind::NoGpu, format_args!("{} could not run: {}", first.step, first.cause)))
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        writeln!(out, "{}\n", printable(heading(self)))?;
        summary_lines(self).iter().try_for_each(|(label, text)| writeln!(out, "{label:<11}{}", printable(text)))
    }
}

impl ValidateReport {
    /// `plot` is the file that [`Self::write_plot`] filled.
    pub(super) fn write_markdown(&self, plot: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "# Validation\n\n{}. The last column of each table marks what missed its target.\n",
            heading(self)
        )?;
        for (label, text) in summary_lines(self) {
            writeln!(out, "- **{label}**: {}", printable(&text))?;
        }
        if !self.timing.is_empty() {
            writeln!(out, "\n## Timing\n")?;
            writeln!(out, "![Predicted against measured step times]({plot})\n")?;
            let titles = ["Set-up", "Stages", "Schedule", "Message", "Predicted", "Measured", "Error", "SM clock", ""];
            write_table(&titles, self.timing.iter().flat_map(timing_rows), out)?;
        }
        if !self.verdicts.is_empty() {
            writeln!(out, "\n## Verdicts against NCCL\n")?;
            write_table(&["Program", "Options", "Checker", "NCCL", ""], self.verdicts.iter().map(verdict_row), out)?;
        }
        if let Some(first) = self.gradients.chunk_by(is_same_schedule).next() {
            writeln!(out, "\n## Training\n\nThe error of the parameters, relative by norm, on the worst stage.\n")?;
            let optimizers = first.iter().map(|case| case.optimizer.name());
            let titles: Vec<&str> =
                ["Schedule"].into_iter().chain(optimizers).chain(["Peak activations", ""]).collect();
            write_table(&titles, self.gradients.chunk_by(is_same_schedule).map(training_row), out)?;
        }
        Ok(())
    }

    pub(crate) fn write_plot(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut charts = AccuracyCharts::default();
        for group in &self.timing {
            group.cases.iter().for_each(|case| charts.add(&setup(group), case.predicted, case.measured));
        }
        charts.write_svg(&format!("Transformer layers on one {}", printable(&self.gpu)), out)
    }
}

fn heading(report: &ValidateReport) -> String {
    format!("{} on one {}, in {} s", report.tool, report.gpu, report.duration_s)
}

/// One line for each part that ran, and one for each thing that went wrong.
fn summary_lines(report: &ValidateReport) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if !report.verdicts.is_empty() {
        let (agreed, all) = (report.verdicts.iter().filter(|case| case.agrees()).count(), report.verdicts.len());
        let text = format!("NCCL did as the checker said in {agreed} of {all} programs");
        lines.push(("verdicts", with_result(agreed == all, text)));
    }
    if !report.gradients.is_empty() {
        lines.push(("gradients", training_line(&report.gradients)));
    }
    if !report.timing.is_empty() {
        lines.extend(timing_lines(&Score::of(&report.timing)));
    }
    lines.extend(report.not_run.iter().map(|missing| ("not run", format!("{}: {}", missing.step, missing.cause))));
    lines
}

fn with_result(is_met: bool, text: String) -> String {
    format!("{}: {text}", if is_met { "met" } else { "MISSED" })
}

fn training_line(cases: &[TrainingCase]) -> String {
    let (controls, real): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.is_control);
    let passed =
        |cases: &[&TrainingCase]| format!("{} of {}", cases.iter().filter(|case| case.passes()).count(), cases.len());
    let worst = real.iter().map(|case| parameter_error(case).unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
    let text = format!(
        "{} runs gave one device's parameters and the simulated peak memory, off by {worst:.1e} at worst; \
         swapped receives were caught in {}",
        passed(&real),
        passed(&controls)
    );
    with_result(cases.iter().all(TrainingCase::passes), text)
}

fn timing_lines(score: &Score<'_>) -> Vec<(&'static str, String)> {
    let Score { cases, clear_pairs, throttled, .. } = *score;
    let [mean, worst, mean_target, worst_target, lead] =
        [score.mean_error, score.worst_error, MEAN_TARGET, WORST_TARGET, CLEAR_LEAD].map(|share| 100.0 * share);
    let errors = format!(
        "{cases} step times are off by {mean:.2}% on average and {worst:.2}% at worst; \
         the targets are {mean_target}% and {worst_target}%"
    );
    let named = clear_pairs - score.wrong_winners.len();
    let winners =
        format!("the faster schedule was named in {named} of {clear_pairs} pairs that differ by over {lead}%");
    let mut lines = vec![
        ("timing", with_result(mean <= mean_target && worst <= worst_target, errors)),
        ("winners", with_result(score.wrong_winners.is_empty(), winners)),
    ];
    for (group, winner, loser) in &score.wrong_winners {
        let (stages, setup) = (stages_name(winner.stages), setup(group));
        lines.push((
            "",
            format!("against the prediction, {} beat {} on {setup}, {stages} stages", winner.schedule, loser.schedule),
        ));
    }
    lines.push(("clock", format!("the GPU was throttled in {throttled} of {cases} cases")));
    lines
}

fn setup(group: &TimingGroup) -> String {
    format!("{} workers, {}", group.workers, if group.via == Via::Nccl { "NCCL" } else { "copies" })
}

fn stages_name(stages: StageSplit) -> &'static str {
    if stages == StageSplit::Even { "even" } else { "uneven" }
}

fn timing_rows(group: &TimingGroup) -> impl Iterator<Item = Vec<String>> {
    group.cases.iter().map(|case| {
        vec![
            setup(group),
            stages_name(case.stages).into(),
            format!("`{}`", case.schedule),
            case.message.to_string(),
            case.predicted.to_string(),
            case.measured.to_string(),
            format!("{:+.2}%", 100.0 * case.error()),
            case.sm_clock.map_or_else(String::new, |clock| format!("{} MHz", clock.mean_mhz)),
            mark(case.error().abs() <= WORST_TARGET),
        ]
    })
}

fn verdict_row(case: &VerdictCase) -> Vec<String> {
    let observed = case.failure.as_ref().map_or(case.observed.words().into(), |failure| format!("fails: {failure}"));
    vec![case.name.clone(), case.options.clone(), case.expected.words().into(), observed, mark(case.agrees())]
}

fn is_same_schedule(one: &TrainingCase, other: &TrainingCase) -> bool {
    one.schedule == other.schedule
}

fn parameter_error(case: &TrainingCase) -> Option<f64> {
    case.training.as_ref()?.parameter_error
}

/// One schedule, with each optimizer.
fn training_row(cases: &[TrainingCase]) -> Vec<String> {
    let control = if cases[0].is_control { ", which must fail" } else { "" };
    let errors = cases.iter().map(|case| parameter_error(case).map_or("none".into(), |error| format!("{error:.1e}")));
    let peaks_agree =
        cases.iter().all(|case| case.training.as_ref().is_some_and(|run| run.peaks_agree() == Some(true)));
    let peaks = if peaks_agree { "as simulated" } else { "not as simulated" };
    let verdict = [peaks.into(), mark(cases.iter().all(TrainingCase::passes))];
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
        let report = ValidateReport::parse(include_str!("../../../docs/validation/result.json")).unwrap();
        let mut markdown = Vec::new();
        report.write_markdown("timing.svg", &mut markdown).unwrap();
        assert_eq!(String::from_utf8(markdown).unwrap(), include_str!("../../../docs/validation/report.md"));
    }
}
