//! The vocabulary that generators write a worker's row in.

use std::ops::Range;

use debubble_sim::{Action, ActionKind};

use crate::pipeline::Work;

/// A worker's row so far. Each call takes the next microbatch of one of its chunks.
///
/// Actions past a chunk's last microbatch are left out. So a pattern written for many microbatches
/// also serves few: taking a microbatch out of a sound order leaves it sound.
pub(super) struct Row {
    work: Vec<Work>,
    chunks: Vec<Chunk>,
}

struct Chunk {
    stage: u32,
    forwards: Range<u32>,
    backwards: Range<u32>,
    /// The microbatches whose I has run and whose W has not.
    weights: Range<u32>,
}

impl Row {
    /// An empty row for these chunks, each a stage with the microbatches that it gets here.
    pub(super) fn new(chunks: impl IntoIterator<Item = (u32, Range<u32>)>) -> Self {
        let chunk =
            |(stage, all): (u32, Range<u32>)| Chunk { stage, forwards: all.clone(), backwards: all, weights: 0..0 };
        let chunks: Vec<Chunk> = chunks.into_iter().map(chunk).collect();
        Self { work: Vec::with_capacity(2 * chunks.iter().map(|chunk| chunk.forwards.len()).sum::<usize>()), chunks }
    }

    /// Repeats a phase, stopping early once it has run out of microbatches.
    pub(super) fn repeat(&mut self, count: u32, mut phase: impl FnMut(&mut Self)) {
        for _ in 0..count {
            let before = self.work.len();
            phase(self);
            if self.work.len() == before {
                break;
            }
        }
    }

    /// F.
    #[inline]
    pub(super) fn forward(&mut self, chunk: usize) {
        self.single(chunk, ActionKind::Forward);
    }

    /// B.
    #[inline]
    pub(super) fn backward(&mut self, chunk: usize) {
        self.single(chunk, ActionKind::Backward);
    }

    /// I.
    #[inline]
    pub(super) fn input(&mut self, chunk: usize) {
        let chunk = &mut self.chunks[chunk];
        let Some(input) = chunk.take(ActionKind::BackwardInput) else { return };
        chunk.weights =
            if chunk.weights.is_empty() { input.microbatch } else { chunk.weights.start }..input.microbatch + 1;
        self.work.push(input.into());
    }

    /// The chunk's oldest pending W.
    #[inline]
    pub(super) fn weight(&mut self, chunk: usize) {
        self.single(chunk, ActionKind::BackwardWeight);
    }

    #[inline(always)]
    fn single(&mut self, chunk: usize, kind: ActionKind) {
        if let Some(action) = self.chunks[chunk].take(kind) {
            self.work.push(Work::Single(action));
        }
    }

    /// Every pending W of the chunk.
    pub(super) fn flush(&mut self, chunk: usize) {
        self.repeat(u32::MAX, |row| row.weight(chunk));
    }

    /// One chunk's F overlapped with another's B.
    #[inline]
    pub(super) fn pair(&mut self, forward: usize, backward: usize) {
        match (self.chunks[forward].take(ActionKind::Forward), self.chunks[backward].take(ActionKind::Backward)) {
            (Some(forward), Some(backward)) => self.work.push(Work::Pair(forward, backward)),
            (forward, backward) => self.work.extend(forward.or(backward).map(Work::Single)),
        }
    }

    pub(super) fn finish(self) -> Vec<Work> {
        self.work
    }
}

impl Chunk {
    #[inline]
    fn take(&mut self, kind: ActionKind) -> Option<Action> {
        let microbatches = match kind {
            ActionKind::Forward => &mut self.forwards,
            ActionKind::BackwardWeight => &mut self.weights,
            _ => &mut self.backwards,
        };
        Some(Action::new(kind, self.stage, microbatches.next()?))
    }
}
