//! Task graphs, from a file or from a pipeline.

use std::borrow::Cow;
use std::path::Path;

use debubble_schedules::internal::{Overlap, TaskGraph};
use debubble_sim::Warning;
use debubble_sim::internal::{CostNote, Origin};

use super::{Fact, Schedule, ScheduleArgs, SourceFile, communication};
use crate::error::{Error, Result};
use crate::files;

pub fn file(mut file: SourceFile, args: &ScheduleArgs) -> Result<Schedule> {
    let graph = TaskGraph::parse(&file.text).map_err(|error| Error::at(&file.path, error))?;
    let overlap = args.overlap("a task graph", Overlap::Off)?;
    let order = graph.order(overlap);
    let program = order.to_program().map_err(|error| Error::at(&file.path, error))?;
    let title = format!("{}, {} actors, {} tasks", file.path, graph.actors().len(), graph.task_count());
    let mut schedule = Schedule::new(title, program);
    schedule.costs.push(CostNote::new("times", Origin::Given, "in the graph, or 1 ms for a task that has none"));
    schedule.warnings.extend(held_back(order.held_back()));
    file.places = Box::new(move |schedule, text| {
        schedule.task_graph.as_ref().and_then(|graph| graph.order(overlap).places(text).ok()).unwrap_or_default()
    });
    schedule.source = Some(file);

    schedule.task_graph = Some(graph);
    schedule.reporters.push(Box::new(move |schedule, _| {
        Ok(schedule.task_graph.iter().map(actors_fact).chain([super::transfers_fact(overlap)]).collect())
    }));
    schedule.reporters.push(Box::new(communication::report));
    Ok(schedule)
}

/// Which worker each actor is.
fn actors_fact(graph: &TaskGraph) -> Fact {
    const SHOWN: usize = 8;
    let actors = graph.actors();
    let shown: Vec<String> = (0..SHOWN).zip(actors).map(|(worker, name)| format!("{worker} {name}")).collect();
    Fact::new("actors", shown.join(", ") + if actors.len() > SHOWN { ", ..." } else { "" }).field("actors", actors)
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

/// The graph that a schedule was read from, or that of its pipeline.
fn graph_of(schedule: &Schedule) -> Result<Cow<'_, TaskGraph>> {
    match (&schedule.pipeline, &schedule.task_graph) {
        (Some(loaded), _) if loaded.costs.replicas() > 1 => {
            Err(Error::input("a task graph holds one copy of a pipeline; leave out --replicas, or try --to program"))
        }
        (Some(loaded), _) => {
            TaskGraph::from_pipeline(&loaded.pipeline, &loaded.costs).map(Cow::Owned).map_err(Error::input)
        }
        (None, Some(graph)) => Ok(Cow::Borrowed(graph)),
        _ => Err(Error::input("only a pipeline or a task graph has tasks; try --to program")),
    }
}

/// `export --to graph`.
pub fn write_graph(schedule: &Schedule, _args: &ScheduleArgs, path: Option<&Path>) -> Result<()> {
    let graph = graph_of(schedule)?;
    files::write_or_print(path, |out| graph.write_json(out))
}

/// `export --to order`.
pub fn write_order(schedule: &Schedule, args: &ScheduleArgs, path: Option<&Path>) -> Result<()> {
    let graph = graph_of(schedule)?;
    let order = graph.order(args.overlap("a task graph", Overlap::Off)?);
    files::write_or_print(path, |out| order.write_json(out))
}
