//! `terapipe`: a pipeline of slices.

use std::str::FromStr;

use debubble_schedules::internal::{Slice, Slicing, TeraPipe};
use debubble_sim::{Assumptions, Graph, Nanos, Warning};
use serde_json::json;

use super::{Fact, Schedule, ScheduleArgs, pipeline};
use crate::costs::{CostArgs, list_items};
use crate::error::{Error, Result};

const DEFAULT_TOKENS: u32 = 2048;

/// The value of `--slices`.
#[derive(Clone, Default)]
pub enum Slices {
    #[default]
    Auto,
    Equal(u32),
    /// For each group of sequences, how many they are if not all, and the lengths of their slices.
    Listed(Vec<(Option<u32>, Vec<u32>)>),
}

impl FromStr for Slices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| {
            let advice = "write `auto`, a count such as 4, or lengths such as 1024,640,384";
            text.trim().parse().ok().filter(|number| *number > 0).ok_or(format!("`{text}` is no count; {advice}"))
        };
        let group = |text: &str| {
            let (batch, lengths) =
                text.split_once(['x', 'X']).map_or((None, text), |(batch, lengths)| (Some(batch), lengths));
            Ok((batch.map(number).transpose()?, list_items(lengths).map(number).collect::<Result<_, _>>()?))
        };
        match text {
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ if text.contains([',', ';', 'x', 'X', '+']) => {
                text.split('+').map(group).collect::<Result<_, _>>().map(Self::Listed)
            }
            _ => number(text).map(Self::Equal),
        }
    }
}

pub fn built_in(args: &ScheduleArgs) -> Result<Schedule> {
    if args.shape.chunks.is_some_and(|chunks| chunks != 1) {
        return Err(Error::input("terapipe has one chunk for each worker; leave out -v"));
    }
    let shape = shape(args)?;
    let mut with_length = args.costs.clone();
    with_length.tokens = Some(DEFAULT_TOKENS);
    let cost_args = if args.costs.cost_model()?.tokens().is_some() { &args.costs } else { &with_length };
    let costs = cost_args.slices(args.shape.workers())?;

    let slicing = match args.slices.clone().unwrap_or_default() {
        Slices::Equal(count) => Slicing::equal(costs.batch(), costs.tokens(), count).map_err(Error::input)?,
        Slices::Listed(groups) => listed(groups, costs.batch(), costs.tokens())?,
        Slices::Auto => shape.fastest(&costs, |slicing| step_time(slicing, cost_args, args)).map_err(Error::input)?,
    };
    let mut schedule = lower(&slicing, cost_args, args)?;
    if costs.token_step() == 1 {
        let message = "with no layer table, a slice's cost is its share of the tokens, however \
                       small; give --costs or --model";
        schedule.warnings.push(Warning::new("proportional_slices", message));
    }
    schedule.reporters.push(Box::new(move |_, _| Ok(vec![slices_fact(slicing.slices())])));
    Ok(schedule)
}

fn shape(args: &ScheduleArgs) -> Result<TeraPipe> {
    let mut shape = TeraPipe::new(args.shape.workers(), args.shape.microbatches()).map_err(Error::input)?;
    shape.is_inference = args.pipeline.forward_only;
    Ok(shape)
}

fn listed(groups: Vec<(Option<u32>, Vec<u32>)>, batch: u32, tokens: u32) -> Result<Slicing> {
    let mut sums = groups.iter().map(|(_, lengths)| lengths.iter().copied().map(u64::from).sum::<u64>());
    if let Some(sum) = sums.find(|sum| *sum != u64::from(tokens)) {
        return Err(Error::input(format_args!("--slices adds up to {sum} tokens, and a sequence has {tokens}")));
    }
    let sequences: u64 = groups.iter().map(|(size, _)| u64::from(size.unwrap_or(batch))).sum();
    if sequences != u64::from(batch) {
        return Err(Error::input(format_args!("--slices has {sequences} sequences, and a microbatch has {batch}")));
    }
    Ok(groups.into_iter().map(|(size, lengths)| Slicing::of_lengths(size.unwrap_or(batch), lengths)).collect())
}

fn lower(slicing: &Slicing, costs: &CostArgs, args: &ScheduleArgs) -> Result<Schedule> {
    let (workers, microbatches) = (args.shape.workers(), args.shape.microbatches());
    let pipeline = shape(args)?.pipeline(slicing).map_err(Error::input)?;
    let title = format!("terapipe, {workers} workers, {microbatches} × {} slices", slicing.slices().len());
    pipeline::lower(title, pipeline, costs.resolve_slices(workers, slicing.slices())?, &args.pipeline)
}

fn step_time(slicing: &Slicing, costs: &CostArgs, args: &ScheduleArgs) -> Option<Nanos> {
    let mut schedule = lower(slicing, costs, args).ok()?;
    costs.apply_links(&mut schedule).ok()?;
    let graph = Graph::new(&schedule.program, Assumptions::default());
    let timeline = schedule.simulate(&graph);
    timeline.is_complete().then(|| timeline.step_time())
}

/// The slices as `--slices` takes them.
fn slices_fact(slices: &[Slice]) -> Fact {
    const LONGEST_TEXT: usize = 160;
    let groups: Vec<&[Slice]> = slices.chunk_by(|_, next| next.context > 0).collect();
    let spell = |group: &&[Slice]| {
        let lengths: Vec<String> = group.iter().map(|slice| slice.tokens.to_string()).collect();
        let is_plain = groups.len() == 1 && lengths.len() > 1;
        format!("{}{}", if is_plain { String::new() } else { format!("{}x", group[0].batch) }, lengths.join(","))
    };
    let fields =
        slices.iter().map(|slice| json!({"batch": slice.batch, "tokens": slice.tokens, "context": slice.context}));
    let option = groups.iter().map(spell).collect::<Vec<_>>().join("+");
    let lengths = || slices.iter().map(|slice| slice.tokens);
    let text = match lengths().min().zip(lengths().max()).filter(|_| option.len() > LONGEST_TEXT) {
        Some((least, most)) if least == most => format!("{} of {most} tokens each", slices.len()),
        Some((least, most)) => format!("{} of {least} to {most} tokens; --json lists them", slices.len()),
        None => option.clone(),
    };
    Fact::new("slices", text).field("slices", fields.collect::<Vec<_>>()).field("slices_option", option)
}
