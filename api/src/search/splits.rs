//! The ways to split the model into stages that a search tries.

use debubble_schedules::internal::{Layout, ResolvedCosts};
use debubble_schedules::{Costs, Search, SearchError, SearchMonitor, SearchResult};
use rayon::prelude::*;

use crate::error::{Error, ErrorKind, Result};
use crate::schedule::pipeline::PipelineJob;
use crate::shapes::{ChunkChoice, rounding};
use crate::verdict::Checks;

/// A search over every number of chunks and split of the layers.
#[derive(Clone, Copy)]
pub(super) struct SplitSearch<'a> {
    pub search: Search,
    pub chunks: &'a ChunkChoice,
    pub pipelines: PipelineJob<'a>,
    pub checks: Checks,
}

/// One way to split the model into stages.
pub(super) struct Split {
    pub layout: Option<Layout>,
    pub resolved: ResolvedCosts,
}

type CostsOf<'a> = &'a (dyn Fn(&Layout) -> Option<Costs> + Sync);

/// Proposes splits of the layers, given the even one.
type Propose<'a> = &'a (dyn Fn(&Layout, CostsOf<'_>) -> Vec<Layout> + Sync);

impl SplitSearch<'_> {
    pub(super) fn run(&self, monitor: &dyn SearchMonitor) -> Result<(SearchResult, Split)> {
        let (search, timing) = (&self.search, &self.pipelines.pricing.timing);
        let mut splits = self.splits(&|even, costs_of| search.balance(even, costs_of, timing, monitor))?;
        let mut found = self.search_among(&splits, monitor);
        // Those splits depend on the limit. A least limit must come from ones that a search under it will try too.
        if matches!(found, Err(SearchError::NothingFits { .. })) {
            splits = self.splits(&|even, costs_of| search.smallest_layouts(even, costs_of, timing))?;
            found = self.search_among(&splits, monitor);
        }
        let found = found?;
        let split = splits.swap_remove(found.costs);
        Ok((found, split))
    }

    fn search_among(&self, splits: &[Split], monitor: &dyn SearchMonitor) -> Result<SearchResult, SearchError> {
        let costs: Vec<Costs> = splits.iter().map(|split| self.as_run(split.resolved.costs.clone())).collect();
        self.search.run_with(&costs, &self.pipelines.pricing.timing, monitor)
    }

    fn as_run(&self, costs: Costs) -> Costs {
        if self.pipelines.recompute { costs.with_recomputation() } else { costs }
    }

    /// The first number of chunks must work. The others are left out if they are too many for the layers, the sizes
    /// or the search.
    fn splits(&self, propose: Propose<'_>) -> Result<Vec<Split>> {
        let splits = self.chunks.counts.par_iter().map(|&count| {
            let stages = u64::from(self.search.workers) * u64::from(count);
            self.search.check_stages(stages)?;
            self.splits_into(stages as u32, propose)
        });
        let mut splits = splits.collect::<Vec<_>>().into_iter();
        let mut kept = splits.next().expect("there is a number of chunks")?;
        let is_same_model = |other: &Vec<Split>| rounding(&kept[0].resolved.costs, &other[0].resolved.costs).is_none();
        let others: Vec<Split> = splits.flatten().filter(is_same_model).flatten().collect();
        kept.extend(others);
        Ok(kept)
    }

    fn splits_into(&self, stages: u32, propose: Propose<'_>) -> Result<Vec<Split>> {
        let (pricing, own_stages) = (self.pipelines.pricing, self.chunks.own_stages);
        let resolved = pricing.model.resolve(own_stages, stages)?;
        self.checks.require_activations(resolved.knows_activations)?;
        self.search.check_costs(&resolved.costs)?;
        let even = match pricing.layout(stages)? {
            Some(even) if pricing.options.layout.is_none() => even,
            layout => return Ok(vec![Split { layout, resolved }]),
        };
        let resolve = |layout: &Layout| pricing.model.resolve_layout(own_stages, layout);
        let layouts = propose(&even, &|layout| Some(self.as_run(resolve(layout).ok()?.costs)));
        layouts.into_iter().map(|layout| Ok(Split { resolved: resolve(&layout)?, layout: Some(layout) })).collect()
    }
}

impl From<SearchError> for Error {
    fn from(error: SearchError) -> Self {
        match error {
            SearchError::NothingFits { .. } | SearchError::NothingSafe => Self::new(ErrorKind::Unsafe, error),
            error => Self::input(error),
        }
    }
}
