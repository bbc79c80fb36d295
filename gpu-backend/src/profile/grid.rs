//! The points that a scan measures.

use debubble_model::{ModelPart, ModelShape, PointKey};

use super::ProfileError;

const MOST_POINTS: usize = 10_000;
const FEWEST_TOKENS: u32 = 8;

/// The most tokens in a microbatch, contexts included.
const MOST_ROWS: u64 = 1 << 24;

/// The widest head that fused attention takes.
const WIDEST_HEAD: u32 = 256;

/// The points to measure: every combination of these. An empty list stands for the usual values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileGrid {
    /// Usually all three.
    pub parts: Vec<ModelPart>,
    /// Usually 1.
    pub tensor_parallel: Vec<u32>,
    /// Usually 1 to 4.
    pub batches: Vec<u32>,
    /// Usually 128 to 8,192.
    pub tokens: Vec<u32>,
    /// For layers, beside the point without a context, which a context's cost is counted from.
    /// Usually a few within the model's sequence, and none if `tokens` is given.
    pub contexts: Vec<u32>,
}

/// Every combination of batches, tokens and contexts, for one part.
type Block = (ModelPart, [Vec<u32>; 3]);

fn given_or<T: Clone>(given: &[T], usual: &[T]) -> Vec<T> {
    if given.is_empty() { usual } else { given }.to_vec()
}

impl ProfileGrid {
    /// The points, those with the least work first.
    pub fn keys(&self, model: &ModelShape) -> Result<Vec<PointKey>, ProfileError> {
        let (blocks, sizes) = (self.blocks(model)?, given_or(&self.tensor_parallel, &[1]));
        let count = |(_, axes): &Block| axes.iter().map(Vec::len).fold(sizes.len(), usize::saturating_mul);
        if blocks.iter().map(count).fold(0, usize::saturating_add) > MOST_POINTS {
            return Err(ProfileError::new(format_args!("the grid is over the limit of {MOST_POINTS} points")));
        }
        let mut keys = Vec::new();
        for (part, [batches, tokens, contexts]) in &blocks {
            let plain = batches.iter().flat_map(|&batch| tokens.iter().map(move |&n| PointKey::new(*part, batch, n)));
            let placed = plain.flat_map(|key| contexts.iter().map(move |&context| key.with_context(context)));
            keys.extend(placed.flat_map(|key| sizes.iter().map(move |&size| key.with_tensor_parallel(size))));
        }
        keys.iter().try_for_each(|key| check_point(model, *key))?;
        keys.sort_by_key(|key| (work(model, *key), *key));
        keys.dedup();
        Ok(keys)
    }

    fn blocks(&self, model: &ModelShape) -> Result<Vec<Block>, ProfileError> {
        let parts = given_or(&self.parts, &[ModelPart::Layer, ModelPart::Embedding, ModelPart::Head]);
        let block = |part, batches: &[u32], tokens: &[u32], contexts: Vec<u32>| {
            (part, [given_or(&self.batches, batches), given_or(&self.tokens, tokens), contexts])
        };
        let plain = |&part| match part {
            ModelPart::Layer => block(part, &[1, 2, 4], &[128, 512, 1024, 2048, 4096, 8192], vec![0]),
            // The embedding and the head have no attention, so their times are nearly straight lines.
            _ => block(part, &[1, 4], &[128, 2048, 8192], vec![0]),
        };
        let mut blocks: Vec<Block> = parts.iter().map(plain).collect();
        if !parts.contains(&ModelPart::Layer) && !self.contexts.is_empty() {
            return Err(ProfileError::new("only a layer has a context, and the layer is not among the parts"));
        }
        if parts.contains(&ModelPart::Layer) && (self.tokens.is_empty() || !self.contexts.is_empty()) {
            let slice = (model.sequence.next_power_of_two() / 16).max(FEWEST_TOKENS);
            let contexts = [vec![0], given_or(&self.contexts, &[4 * slice, 15 * slice])].concat();
            blocks.push(block(ModelPart::Layer, &[1, 2], &[slice, 4 * slice], contexts));
        }
        Ok(blocks)
    }
}

/// Roughly the multiplications of a forward.
fn work(model: &ModelShape, key: PointKey) -> u128 {
    let attention = u64::from(model.heads * model.head_dim) * u64::from(key.tokens + 2 * key.context);
    let per_token = match key.part {
        ModelPart::Layer => model.parameters(key.part) + attention,
        ModelPart::Embedding => u64::from(model.hidden),
        _ => model.parameters(key.part),
    };
    u128::from(per_token) * u128::from(key.batch * key.tokens) / u128::from(key.tensor_parallel)
}

/// Refuses what the kernels cannot run on any GPU.
pub(super) fn check_point(model: &ModelShape, key: PointKey) -> Result<(), ProfileError> {
    let ModelShape { name, hidden, head_dim, .. } = model;
    let rows = u64::from(key.batch).saturating_mul(u64::from(key.context) + u64::from(key.tokens));
    let problem = if !hidden.is_multiple_of(8) || !head_dim.is_multiple_of(8) || *head_dim > WIDEST_HEAD {
        format!(
            "{name} has a hidden size of {hidden} and heads of {head_dim}; both must be multiples of 8, \
             and a head at most {WIDEST_HEAD} wide"
        )
    } else if key.batch == 0 || key.tensor_parallel == 0 || key.tokens < FEWEST_TOKENS {
        format!("the {key} is too small: it takes one GPU and one sequence of {FEWEST_TOKENS} tokens at least")
    } else if rows > MOST_ROWS {
        format!("the {key} is over the limit of {MOST_ROWS} tokens in a microbatch")
    } else {
        return model.check_tensor_parallel(key.tensor_parallel).map_err(ProfileError::new);
    };
    Err(ProfileError::new(problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(grid: ProfileGrid) -> Result<Vec<PointKey>, ProfileError> {
        grid.keys(&ModelShape::preset("llama3-8b").unwrap())
    }

    #[test]
    fn given_lists_are_crossed_once_and_the_smallest_comes_first() {
        let (parts, batches, tokens) = (vec![ModelPart::Layer], vec![4, 1, 1], vec![1024, 64]);
        let keys = keys(ProfileGrid { parts, batches, tokens, contexts: vec![512], ..Default::default() }).unwrap();
        let sizes: Vec<_> = keys.iter().map(|key| (key.batch, key.tokens, key.context)).collect();
        let plain = [(1, 64), (4, 64), (1, 1024), (4, 1024)];
        assert_eq!(sizes, plain.map(|(batch, tokens)| [(batch, tokens, 0), (batch, tokens, 512)]).concat());
    }

    #[test]
    fn the_usual_grid_has_every_part_and_a_base_for_each_context() {
        let keys = keys(ProfileGrid::default()).unwrap();
        for part in [ModelPart::Layer, ModelPart::Embedding, ModelPart::Head] {
            assert!(keys.contains(&PointKey::new(part, 1, 8192)));
        }
        assert_eq!(keys.iter().filter(|key| key.context > 0).count(), 8);
        assert!(keys.iter().all(|key| keys.contains(&key.with_context(0))));
    }

    #[test]
    fn given_tokens_bring_no_contexts() {
        assert_eq!(keys(ProfileGrid { tokens: vec![64], batches: vec![1], ..Default::default() }).unwrap().len(), 3);
    }

    #[test]
    fn impossible_grids_are_refused() {
        let usual = ProfileGrid::default;
        for (grid, words) in [
            (ProfileGrid { tokens: vec![1], ..usual() }, "too small"),
            (ProfileGrid { tensor_parallel: vec![0], ..usual() }, "too small"),
            (ProfileGrid { tensor_parallel: vec![3], ..usual() }, "cannot share"),
            (ProfileGrid { batches: vec![u32::MAX], contexts: vec![u32::MAX], ..usual() }, "over the limit"),
            (ProfileGrid { tokens: (8..5000).collect(), ..usual() }, "limit of 10000 points"),
            (ProfileGrid { parts: vec![ModelPart::Head], contexts: vec![8], ..usual() }, "only a layer"),
        ] {
            let error = keys(grid).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
