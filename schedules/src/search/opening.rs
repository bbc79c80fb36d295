//! What a search knows before its first round: the bounds, and the best of the built-ins.

use debubble_sim::{Bytes, Nanos};
use rayon::prelude::*;

use super::model::Time;
use super::setting::{self, StageOrder};
use super::track::{Ground, Track};
use super::{Score, Search, SearchError};
use crate::{Costs, Generator, Pipeline, PipelineError, Shape};

/// The best pipeline so far.
pub(super) struct Winner {
    pub pipeline: Pipeline,
    pub costs: usize,
    pub stage_order: StageOrder,
    pub length: Time,
}

pub(super) struct Opening {
    pub grounds: Vec<Ground>,
    pub tracks: Vec<Track>,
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

impl Opening {
    pub fn new(search: &Search, costs: &[Costs]) -> Result<Self, SearchError> {
        let stage_orders = |index: usize| StageOrder::all(search.workers as usize, costs[index].stages.len());
        let places: Vec<(usize, StageOrder)> =
            (0..costs.len()).flat_map(|index| stage_orders(index).iter().map(move |&order| (index, order))).collect();
        let enter = |generator, pipeline: Pipeline, (index, stage_order): (usize, StageOrder)| Entry {
            score: search.score(&pipeline, &costs[index]),
            generator,
            pipeline,
            costs: index,
            stage_order,
        };
        let mut entries: Vec<Entry> = (places.par_iter())
            .flat_map(|&place| {
                search.built_ins(costs[place.0].stages.len(), place.1).map(move |built_in| (built_in, place))
            })
            .map(|((generator, pipeline), place)| enter(Some(generator), pipeline, place))
            .collect();
        if best(search, &entries).is_none() && !search.lowering.transfers.is_megatrons() {
            let serial = |&place: &(usize, StageOrder)| {
                enter(None, setting::serial(search, costs[place.0].stages.len(), place.1), place)
            };
            entries.par_extend(places.par_iter().map(serial));
        }
        let Some((best, score)) = best(search, &entries) else { return Err(failure(entries)) };
        let length = score.time.0 as Time;
        let winner =
            Winner { pipeline: best.pipeline.clone(), costs: best.costs, stage_order: best.stage_order, length };

        let grounds: Vec<Ground> =
            places.par_iter().filter_map(|&(index, order)| Ground::new(search, index, &costs[index], order)).collect();
        let open = grounds
            .par_iter()
            .enumerate()
            .filter(|(_, ground)| ground.bound < length && !search.lowering.transfers.is_megatrons());
        let tracks = open.flat_map_iter(|(index, ground)| {
            let mut tracks = Track::all(search, index, ground, &costs[ground.costs]);
            for entry in
                entries.iter().filter(|entry| (entry.costs, entry.stage_order) == (ground.costs, ground.stage_order))
            {
                tracks.iter_mut().for_each(|track| track.add_built_in(&entry.pipeline));
            }
            tracks
        });
        let best_built_in = best.generator.map(|generator| (generator, score.time));
        Ok(Self { tracks: tracks.collect(), grounds, winner, best_built_in })
    }
}

fn best<'a>(search: &Search, entries: &'a [Entry]) -> Option<(&'a Entry, Score)> {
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

impl Search {
    /// The built-ins that have these stages, and that the placement of transfers is meant for.
    pub(super) fn built_ins(
        &self,
        stages: usize,
        stage_order: StageOrder,
    ) -> impl ParallelIterator<Item = (Generator, Pipeline)> + use<> {
        let is_megatrons = self.lowering.transfers.is_megatrons();
        let shape = Shape { chunks: Some(stages as u32 / self.workers), ..Shape::new(self.workers, self.microbatches) };
        Generator::ALL.par_iter().filter_map(move |&generator| {
            let shape = if is_megatrons { generator.megatron_shape(shape).ok()? } else { shape };
            let pipeline = generator.generate(shape).ok()?;
            (pipeline.stages() as usize == stages && stage_order.is_that_of(&pipeline)).then_some((generator, pipeline))
        })
    }
}
