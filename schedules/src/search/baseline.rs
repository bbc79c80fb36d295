//! What a search knows before its first round: the bounds, and the best of the built-ins.

use debubble_sim::{ActionKind, Bytes, Nanos};
use rayon::prelude::*;

use super::convert::{self, StageOrder};
use super::job::Score;
use super::model::Time;
use super::subsearch::{Partition, Subsearch};
use super::{SearchError, SearchJob};
use crate::costs::Costs;
use crate::pipeline::{Generator, Pipeline, PipelineError, Shape};

/// The best pipeline so far.
pub(super) struct Winner {
    pub pipeline: Pipeline,
    pub costs: usize,
    pub stage_order: StageOrder,
    pub length: Time,
}

pub(super) struct Baseline {
    pub partitions: Vec<Partition>,
    pub subsearches: Vec<Subsearch>,
    pub winner: Winner,
    pub best_built_in: Option<(Generator, Nanos)>,
}

/// A pipeline, and what the engine says of it.
struct Entry {
    generator: Option<Generator>,
    pipeline: Pipeline,
    costs: usize,
    stage_order: StageOrder,
    score: Result<Option<Score>, PipelineError>,
}

impl Entry {
    fn score(&self) -> Option<Score> {
        *self.score.as_ref().ok()?
    }
}

impl Baseline {
    pub fn new(search: &SearchJob<'_>, costs: &[Costs]) -> Result<Self, SearchError> {
        let stage_orders = |index: usize| search.stage_orders(costs[index].stages.len());
        let places: Vec<(usize, StageOrder)> =
            (0..costs.len()).flat_map(|index| stage_orders(index).map(move |order| (index, order))).collect();
        if places.is_empty() {
            return Err(PipelineError::Shape("no costs have that stage order; a V needs 2 chunks".into()).into());
        }
        let enter = |generator, pipeline: Pipeline, (index, stage_order): (usize, StageOrder)| Entry {
            score: search.score(&pipeline, &costs[index]),
            generator,
            pipeline,
            costs: index,
            stage_order,
        };
        let mut entries: Vec<Entry> = (places.par_iter())
            .flat_map(|&place| {
                search
                    .built_ins(costs[place.0].stages.len(), place.1)
                    .into_par_iter()
                    .map(move |built_in| (built_in, place))
            })
            .map(|((generator, pipeline), place)| enter(Some(generator), pipeline, place))
            .collect();
        if best(search, &entries).is_none() && !search.lowering.transfers.is_megatrons() {
            let serial = |&place: &(usize, StageOrder)| {
                enter(None, convert::serial(search, costs[place.0].stages.len(), place.1), place)
            };
            entries.par_extend(places.par_iter().map(serial));
        }
        let Some((best, score)) = best(search, &entries) else { return Err(failure(entries)) };
        let length = score.time.0 as Time;
        let winner =
            Winner { pipeline: best.pipeline.clone(), costs: best.costs, stage_order: best.stage_order, length };

        let partitions: Vec<Partition> = places
            .par_iter()
            .filter_map(|&(index, order)| Partition::new(search, index, &costs[index], order))
            .collect();
        let open = partitions
            .par_iter()
            .enumerate()
            .filter(|(_, partition)| partition.bound < length && !search.lowering.transfers.is_megatrons());
        let subsearches = open.flat_map_iter(|(index, partition)| {
            let mut subsearches = Subsearch::all(search, index, partition, &costs[partition.costs]);
            for entry in entries
                .iter()
                .filter(|entry| (entry.costs, entry.stage_order) == (partition.costs, partition.stage_order))
            {
                subsearches.iter_mut().for_each(|subsearch| subsearch.add_built_in(&entry.pipeline));
            }
            subsearches
        });
        let best_built_in = best.generator.map(|generator| (generator, score.time));
        Ok(Self { subsearches: subsearches.collect(), partitions, winner, best_built_in })
    }
}

fn best<'a>(search: &SearchJob<'_>, entries: &'a [Entry]) -> Option<(&'a Entry, Score)> {
    let admitted =
        entries.iter().filter_map(|entry| Some((entry, entry.score().filter(|score| search.admits(score))?)));
    admitted.min_by_key(|(_, score)| score.time)
}

fn failure(entries: Vec<Entry>) -> SearchError {
    let least: Option<Bytes> = entries.iter().filter_map(|entry| Some(entry.score()?.peak)).min();
    let is_placed = entries.iter().any(|entry| entry.score.is_ok());
    match (least, entries.into_iter().find_map(|entry| entry.score.err())) {
        (Some(least), _) => SearchError::NothingFits { least },
        (None, Some(error)) if !is_placed => error.into(),
        _ => SearchError::NothingSafe,
    }
}

impl SearchJob<'_> {
    /// The built-ins that have these stages, and that the placement of transfers is meant for.
    ///
    /// Under Megatron's placements those are the ones that Megatron runs. Where it runs none in this
    /// shape, its orders are still tried, as `simulate` would take them.
    pub(super) fn built_ins(&self, stages: usize, stage_order: StageOrder) -> Vec<(Generator, Pipeline)> {
        let shape = Shape { chunks: Some(stages as u32 / self.workers), ..Shape::new(self.workers, self.microbatches) };
        let generate = |generator: Generator, shape: Shape| {
            let pipeline = generator.generate(shape).ok()?;
            let fits = pipeline.stages() as usize == stages && stage_order.is_that_of(&pipeline);
            (fits && !(self.whole_backward && pipeline.splits_backward())).then_some((generator, pipeline))
        };
        if self.lowering.transfers.is_megatrons() {
            let generator = if stages == self.workers as usize { Generator::OneFOneB } else { Generator::Interleaved };
            return generate(generator, generator.megatron_shape(shape).unwrap_or(shape)).into_iter().collect();
        }
        Generator::ALL.par_iter().filter_map(|&generator| generate(generator, shape)).collect()
    }
}

impl Pipeline {
    /// Whether any backward is split into I and W.
    #[doc(hidden)]
    pub fn splits_backward(&self) -> bool {
        self.rows().iter().flatten().flat_map(|work| work.actions()).any(|it| it.kind == ActionKind::BackwardInput)
    }
}
