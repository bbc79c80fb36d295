//! Task graphs from a file.

use debubble_schedules::internal::{Overlap, TaskGraph};
use debubble_sim::Warning;
use debubble_sim::internal::{CostNote, Origin};

use super::loaded::{Locator, Schedule, Source, SourceFile};
use super::spec::PipelineSpec;
use crate::error::{Error, Result};
use crate::files::Input;

pub(super) fn file(input: &Input, text: String, options: &PipelineSpec) -> Result<Schedule> {
    let graph = TaskGraph::parse(&text).map_err(|error| Error::at(input, error))?;
    let overlap = options.overlap("a task graph", Overlap::Off)?;
    let (program, warning) = {
        let order = graph.order(overlap);
        (order.to_program().map_err(|error| Error::at(input, error))?, held_back(order.held_back()))
    };
    let title = format!("{input}, {} actors, {} tasks", graph.actors().len(), graph.task_count());
    let mut schedule = Schedule::new(title, program, Source::TaskGraph(graph.into(), overlap));
    schedule.costs.push(CostNote::new("times", Origin::Given, "in the graph, or 1 ms for a task that has none"));
    schedule.warnings.extend(warning);
    schedule.file = Some(SourceFile::new(input, text, Locator::TaskGraph));
    Ok(schedule)
}

fn held_back<'a>(tasks: impl ExactSizeIterator<Item = &'a str>) -> Option<Warning> {
    const SHOWN: usize = 5;
    let more = if tasks.len() > SHOWN { format!(" and {} more", tasks.len() - SHOWN) } else { String::new() };
    let names: Vec<String> = tasks.take(SHOWN).map(|name| format!("`{name}`")).collect();
    let message = format!(
        "moving every NCCL READ ahead, as Ray's overlap does, would deadlock this graph; the READ of {}{more} stays in place",
        names.join(", ")
    );
    (!names.is_empty()).then(|| Warning::new("read_held_back", message))
}
