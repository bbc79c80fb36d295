//! Which parameters travel together.

use debubble_sim::Bytes;

use crate::costs::Layer;
use crate::lower::options::Buckets;

/// Parameters that one collective moves.
#[derive(Clone, Copy, Default)]
pub(super) struct Bucket {
    pub weights: Bytes,
    pub gradients: Bytes,
    /// Its lowest layer: the first to need its weights, and the last to fill its gradients.
    pub layer: u32,
    /// The lowest and the highest layer whose last gradient it takes.
    pub completes: Option<(u32, u32)>,
}

/// Which parameters of a layer are meant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Dense,
    Experts,
}

impl Kind {
    pub(super) const ALL: [Self; 2] = [Self::Dense, Self::Experts];

    /// The size of a layer's weights, and that of each of their gradients.
    fn tensors(self, layer: &Layer) -> (Bytes, &[Bytes]) {
        match self {
            Self::Dense => (layer.weights, &layer.gradients),
            Self::Experts if layer.experts.gradients == Bytes(0) => (layer.experts.weights, &[]),
            Self::Experts => (layer.experts.weights, std::slice::from_ref(&layer.experts.gradients)),
        }
    }
}

impl Buckets {
    /// The size of each bucket of a single stage's gradients, in the order in which they are reduced.
    pub(crate) fn sizes(self, layers: &[Layer]) -> Vec<Bytes> {
        self.fill(0, layers, Kind::Dense).iter().map(|bucket| bucket.gradients).collect()
    }

    /// Tensors fill buckets in the reverse order of their definition.
    pub(super) fn fill(self, stage: u32, layers: &[Layer], kind: Kind) -> Vec<Bucket> {
        let mut buckets: Vec<Bucket> = Vec::new();
        for (index, layer) in layers.iter().enumerate().rev() {
            let (weights, tensors) = kind.tensors(layer);
            let all_gradients: Bytes = tensors.iter().copied().sum();
            for (tensor, &size) in tensors.iter().enumerate().rev() {
                let full = match self {
                    Self::PyTorch => Bytes(if buckets.len() == 1 { 1 << 20 } else { 25 << 20 }),
                    Self::Megatron(_) if stage > 0 => Bytes(u64::MAX),
                    Self::Size(size) | Self::Megatron(size) => size,
                };
                let mut open = buckets.pop_if(|open| open.gradients < full).unwrap_or_default();
                open.gradients += size;
                open.weights += Bytes(share(weights.0, size.0, all_gradients.0));
                open.layer = index as u32;
                if tensor == 0 {
                    open.completes.get_or_insert((0, open.layer)).0 = open.layer;
                }
                buckets.push(open);
            }
        }
        buckets
    }
}

/// A bucket for each layer that has such parameters, from the last layer to the first.
pub(super) fn by_layer(layers: &[Layer], kind: Kind) -> Vec<Bucket> {
    let bucket = |(index, layer): (usize, &Layer)| {
        let (weights, tensors) = kind.tensors(layer);
        let (layer, gradients) = (index as u32, tensors.iter().copied().sum());
        let has_parameters = weights > Bytes(0) || !tensors.is_empty();
        has_parameters.then_some(Bucket { weights, gradients, layer, completes: Some((layer, layer)) })
    };
    layers.iter().enumerate().rev().filter_map(bucket).collect()
}

/// `amount` times `part` over `whole`, rounded down.
pub(super) fn share(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part) / u128::from(whole.max(1))) as u64
}
