//! Telling a built-in from a file, and one kind of file from another.

use debubble_schedules::Generator;
use debubble_sim::internal::{CostNote, Origin, did_you_mean};
use debubble_sim::{Assumptions, ProgramFile};
use debubble_traces::Capture;

use super::content::Content;
use super::loaded::{Locator, Schedule, Source, SourceFile};
use super::spec::ScheduleSpec;
use super::unused::unused_options;
use super::{data_parallel, pipeline, task_graph, terapipe};
use crate::costs::Pricing;
use crate::draw::Drawing;
use crate::error::{Error, Result};
use crate::files::{Files, Input};
use crate::spec::{Spec, required};

type BuiltIn = fn(&ScheduleSpec, &Pricing, Assumptions, &Files) -> Result<Schedule>;

/// The built-ins that are no [`Generator`].
const BUILT_INS: &[(&str, BuiltIn)] = &[
    ("terapipe", |spec, pricing, assumptions, _| terapipe::built_in(spec, pricing, assumptions)),
    ("inter-batch", |spec, pricing, _, _| data_parallel::inter_batch(spec, pricing)),
    ("ddp", |spec, pricing, _, files| data_parallel::ddp(spec, pricing, files)),
    ("fsdp", |spec, pricing, _, files| data_parallel::fsdp(spec, pricing, files)),
    ("single-process-dp", |spec, pricing, _, files| data_parallel::single_process(spec, pricing, files)),
];

impl ScheduleSpec {
    /// Reads every file that it names, and makes the program.
    pub(crate) fn load(&self, assumptions: Assumptions, files: &Files) -> Result<(Schedule, Pricing)> {
        let pricing = self.costs.resolve(files)?;
        Ok((self.load_priced(&pricing, assumptions, files)?, pricing))
    }

    /// The same, for a command that needs no more of the program than `drawing` shows. With nothing to draw, ranks
    /// that do the same are simulated once.
    pub(crate) fn load_to_simulate(
        &self,
        drawing: &Drawing,
        assumptions: Assumptions,
        files: &Files,
    ) -> Result<(Schedule, Pricing)> {
        let pricing = self.costs.resolve(files)?;
        let pricing = if drawing.is_empty() { pricing.folded()? } else { pricing };
        Ok((self.load_priced(&pricing, assumptions, files)?, pricing))
    }

    /// The same, under any costs.
    pub(crate) fn load_priced(&self, pricing: &Pricing, assumptions: Assumptions, files: &Files) -> Result<Schedule> {
        self.load_warning_of(&self.given(), pricing, assumptions, files)
    }

    /// The same, for a command that has added options of its own. Only those in `given` can be called unused.
    pub(crate) fn load_warning_of(
        &self,
        given: &[&'static str],
        pricing: &Pricing,
        assumptions: Assumptions,
        files: &Files,
    ) -> Result<Schedule> {
        let input = required(&self.schedule, "schedule")?;
        let mut schedule = self.build(input, pricing, assumptions, files)?.priced(pricing)?;
        let unused = unused_options(given, &input.to_string(), &schedule, pricing);
        schedule.warnings.splice(..0, unused.into_iter().map(|(_, warning)| warning));
        Ok(schedule)
    }

    fn build(&self, input: &Input, pricing: &Pricing, assumptions: Assumptions, files: &Files) -> Result<Schedule> {
        if let Some(generator) = input.name().and_then(Generator::named) {
            return pipeline::built_in(generator, self, pricing, assumptions);
        }
        if let Some(build) = input.name().and_then(other_built_in) {
            return build(self, pricing, assumptions, files);
        }
        if input.folder().is_some() {
            let advice = "this is a folder; name a schedule file, or give Flight Recorder dumps to `debubble check`";
            return Err(Error::at(input, advice));
        }
        if let Some(name) = input.name().filter(|name| !input.exists() && !name.contains(['.', '/', '\\'])) {
            return Err(unknown_name(name));
        }
        let text = files.read_text(input)?;
        match Content::of(&text) {
            Content::Csv => pipeline::csv_file(input, text, self, pricing, assumptions),
            Content::Program => program_file(input, text),
            Content::TaskGraph => task_graph::file(input, text, &self.pipeline),
            Content::Other(advice) => Err(Error::at(input, advice)),
        }
    }
}

fn other_built_in(name: &str) -> Option<BuiltIn> {
    let name = name.to_lowercase().replace('_', "-");
    BUILT_INS.iter().find(|(own, _)| *own == name).map(|(_, build)| *build)
}

/// A built-in wins over a file or a folder of the same name.
pub(crate) fn is_built_in(input: &Input) -> bool {
    input.name().is_some_and(|name| Generator::named(name).is_some() || other_built_in(name).is_some())
}

pub(crate) fn program_file(input: &Input, text: String) -> Result<Schedule> {
    let read = ProgramFile::parse(&text).map_err(|error| Error::at(input, error))?;
    let mut schedule = Schedule::new(input.to_string(), read.program, Source::Program);
    schedule.costs.push(CostNote::new("times", Origin::Given, "in the program"));
    if let Some(section) = read.capture {
        let capture = Capture::parse(&text, section, &schedule.program).map_err(|error| Error::at(input, error))?;
        schedule.warnings.extend(capture.warnings());
        schedule.capture = Some(capture);
    }
    schedule.file = Some(SourceFile::new(input, text, Locator::Known(read.places)));
    Ok(schedule)
}

fn built_in_names() -> Vec<&'static str> {
    let generators = Generator::ALL.iter().map(|generator| generator.name());
    generators.chain(BUILT_INS.iter().map(|(name, _)| *name)).collect()
}

fn unknown_name(name: &str) -> Error {
    let names = built_in_names();
    let lower = name.to_lowercase();
    let hint = did_you_mean(lower.strip_prefix("schedule").unwrap_or(&lower), names.iter().copied());
    Error::input(format_args!(
        "`{name}` is neither a file nor a built-in schedule{hint}\nThe built-ins are {}.",
        names.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use debubble_schedules::Transfers;

    use super::*;

    #[test]
    fn the_help_names_every_built_in_and_placement() {
        let help = |name| ScheduleSpec::fields().into_iter().find(|field| field.name == name).unwrap().help;
        let words = |name| help(name).split([' ', ',']).map(|word| word.trim_end_matches('.').to_owned()).collect();
        let (schedules, placements): (Vec<String>, Vec<String>) = (words("schedule"), words("transfers"));
        for name in built_in_names() {
            assert!(schedules.contains(&name.into()), "{name}");
        }
        for transfers in Transfers::ALL {
            assert!(placements.contains(&transfers.name().into()), "{transfers:?}");
        }
    }
}
