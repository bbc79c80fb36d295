//! Plans as text.

use std::io::{self, Write};

use debubble_reports::internal::printable;
use debubble_sim::Bytes;

use super::layout::{PlanLayout, settings, sizes};
use super::report::{FlagChange, PlanReport};
use crate::predict::{short_count, source};

const LINE_WIDTH: usize = 100;

pub(super) fn render(report: &PlanReport, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", printable(&report.title))?;
    if report.scaling.is_empty() { write_plans(report, out) } else { write_scaling(report, out) }?;
    let Some(best) = report.plans.first() else { return Ok(()) };
    if let Some(order) = &report.searched_order {
        let gain = 100.0 * order.gain;
        writeln!(
            out,
            "\nA searched schedule with tuned transfers takes {} in plan 1's layout: {gain:.1}% less.",
            order.step_time_ns
        )?;
        match &order.output {
            Some(path) => writeln!(out, "It is in {}, as a compute_comms file for PyTorch 2.11.", printable(path)),
            None => writeln!(
                out,
                "-o best.csv writes it. It needs PyTorch's pipeline runtime, which Megatron does not use."
            ),
        }?;
    }
    if let Some(changes) = report.changes.as_ref().filter(|changes| !changes.is_empty()) {
        writeln!(out, "\nTo get plan 1, change these flags. Your file may spell some of them in another way.")?;
        changes.iter().try_for_each(|change| writeln!(out, "  {}", describe_change(change)))?;
    }
    write_launch(best, out)?;

    writeln!(out, "\n{} layouts or sets of them were bounded, and {} simulated.", report.considered, report.simulated)?;
    match report.typical_error {
        Some(error) => writeln!(out, "Predictions are typically off by {:.0}% for {}.", 100.0 * error.mean, error.jobs),
        None => writeln!(out, "This GPU's times are assumed, so the error of these predictions is unknown."),
    }?;
    report.costs.iter().try_for_each(|note| writeln!(out, "  {}: {}", note.cost, source(note)))
}

fn write_plans(report: &PlanReport, out: &mut dyn Write) -> io::Result<()> {
    if report.plans.is_empty() && report.current.is_none() {
        return Ok(());
    }
    writeln!(out, "\nplan   step time     MFU  peak memory    headroom  layout")?;
    for (number, plan) in (1..).zip(&report.plans) {
        write_row(&number.to_string(), plan, out)?;
        if let Some((why, next)) = plan.why.as_ref().zip(report.plans.get(number)) {
            let close = if plan.within_error == Some(true) { " (within the prediction's error)" } else { "" };
            writeln!(
                out,
                "{:7}{:.1}% ahead of plan {}{close}:\n{:7}{why}",
                "",
                100.0 * plan.lead_over(next),
                number + 1,
                ""
            )?;
        }
    }
    let Some(current) = &report.current else { return Ok(()) };
    write_row("yours", current, out)?;
    match report.plans.first().filter(|best| best.step_time_ns < current.step_time_ns) {
        Some(best) => {
            let lead = best.lead_over(current);
            let is_close = report.typical_error.is_some_and(|error| lead < error.mean);
            let close = if is_close { " (within the prediction's error)" } else { "" };
            writeln!(
                out,
                "{:7}plan 1 is {:.2} times as fast{close}:\n{:7}{}",
                "",
                1.0 + lead,
                "",
                best.why_beats(current)
            )
        }
        None if current.headroom_bytes < 0 => writeln!(out, "{:7}it does not fit", ""),
        None => writeln!(out, "{:7}no plan is faster", ""),
    }
}

fn write_row(label: &str, plan: &PlanLayout, out: &mut dyn Write) -> io::Result<()> {
    let sign = if plan.headroom_bytes < 0 { "-" } else { "" };
    let headroom = format!("{sign}{}", Bytes(plan.headroom_bytes.unsigned_abs()));
    let (time, mfu, peak) = (plan.step_time_ns, 100.0 * plan.speed.mfu, plan.peak_memory_bytes);
    writeln!(out, "{label:6}{time:>10}  {mfu:5.1}%  {peak:>11}  {headroom:>10}  {}", sizes(&plan.job))?;
    writeln!(out, "{:7}{}", "", settings(&plan.job, plan.schedule))
}

fn write_scaling(report: &PlanReport, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\n  GPUs   step time     MFU     days  GPU-hours  best layout")?;
    for point in &report.scaling {
        let Some(plan) = report.plans.iter().find(|plan| plan.job.gpus == point.gpus) else {
            writeln!(out, "{:6}  no layout is valid and fits", point.gpus)?;
            continue;
        };
        let (time, speed) = (plan.step_time_ns, &plan.speed);
        let (mfu, days, hours) = (100.0 * speed.mfu, short_count(speed.days), short_count(speed.gpu_hours));
        writeln!(out, "{:6}  {time:>10}  {mfu:5.1}%  {days:>7}  {hours:>9}  {}", point.gpus, sizes(&plan.job))?;
    }
    writeln!(out, "Days and GPU-hours are for {} tokens.", short_count(report.train_tokens))
}

fn describe_change(FlagChange { flag, from, to }: &FlagChange) -> String {
    let with = |value: &str| {
        if value.is_empty() {
            flag.clone()
        } else if flag.starts_with('-') {
            format!("{flag} {value}")
        } else {
            format!("{flag}={value}")
        }
    };
    match (from, to) {
        (Some(from), Some(to)) => format!("set     {}  (now {from})", with(to)),
        (None, Some(to)) => format!("add     {}", with(to)),
        (from, None) => format!("remove  {}", with(from.as_deref().unwrap_or_default())),
    }
}

fn write_launch(plan: &PlanLayout, out: &mut dyn Write) -> io::Result<()> {
    let Some(command) = &plan.command else {
        return writeln!(out, "\nThe framework has no flags for this schedule.");
    };
    writeln!(
        out,
        "\nThe fastest plan's flags. Add your own for data, tokenizer and optimizer; --json has every plan's.\n"
    )?;
    let mut line = String::from(" ");
    for (index, piece) in command.split(" --").enumerate() {
        if index > 0 && line.len() + piece.len() + 5 > LINE_WIDTH {
            writeln!(out, "{} \\", std::mem::replace(&mut line, "   ".into()))?;
        }
        line.extend([if index > 0 { " --" } else { " " }, piece]);
    }
    writeln!(out, "{line}")?;
    if !plan.assignments.is_empty() {
        writeln!(out, "\ntorchtitan 0.4 has no flags. There, end a recipe with these lines:\n")?;
    }
    plan.assignments.iter().try_for_each(|line| writeln!(out, "  {line}"))
}
