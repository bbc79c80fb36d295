//! The published bubbles and peaks, as exact equalities. They assume free transfers.

use debubble_schedules::{Generator, Transfers};
use debubble_sim::Nanos;
use proptest::prelude::*;

use crate::{config, even_costs, generate, summary};

/// What a schedule gives: the idle time of each worker by step and by span, and each one's peak activations.
#[derive(Debug)]
struct Figures {
    idle: u64,
    idle_by_span: u64,
    peaks: Vec<u64>,
}

impl Figures {
    fn of(generator: Generator, [p, v, m]: [u64; 3], times: [u64; 3]) -> Self {
        Self::with_pair(generator, [p, v, m], times, None)
    }

    fn with_pair(generator: Generator, [p, v, m]: [u64; 3], times: [u64; 3], pair: Option<u64>) -> Self {
        let pipeline = generate(generator, p as u32, v as u32, m as u32);
        let mut costs = even_costs(&pipeline, times);
        costs.stages.iter_mut().for_each(|stage| stage.pair = pair.map(Nanos));
        let summary = summary(&pipeline.to_program(&costs, Transfers::Overlap).unwrap());
        // Workers differ only in how many pairs they overlap, and DualPipe's formula is for the turn of its V.
        let turn = if generator == Generator::DualPipe { p / 2 } else { p - 1 };
        let busy = summary.workers[turn as usize].busy;
        Self {
            idle: (summary.step_time - busy).0,
            idle_by_span: (summary.longest_span - busy).0,
            peaks: summary.workers.iter().map(|worker| worker.peak_memory.total().0).collect(),
        }
    }

    fn peak(&self) -> u64 {
        self.peaks.iter().copied().max().unwrap()
    }
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn gpipe_and_1f1b(p in 1..9u64, m in 1..20u64, [f, i, w] in [1..50u64, 1..50, 1..50]) {
        let gpipe = Figures::of(Generator::GPipe, [p, 1, m], [f, i, w]);
        prop_assert_eq!((gpipe.idle, gpipe.peak()), ((p - 1) * (f + i + w), m));
        let alternating = Figures::of(Generator::OneFOneB, [p, 1, m], [f, i, w]);
        prop_assert_eq!(alternating.idle, gpipe.idle);
        prop_assert_eq!(alternating.peaks, (0..p).map(|r| m.min(p - r)).collect::<Vec<_>>());
    }

    #[test]
    fn the_looped_schedules(p in 1..7u64, v in 1..5u64, rounds in 2..5u64, [f, i, w] in [1..50u64, 1..50, 1..50]) {
        let m = rounds * p;
        let breadth_first = Figures::of(Generator::LoopedBfs, [p, v, m], [f, i, w]);
        prop_assert_eq!((breadth_first.idle, breadth_first.peak()), ((p - 1) * (f + i + w), v * m));
        let interleaved = Figures::of(Generator::Interleaved, [p, v, m], [f, i, w]);
        prop_assert_eq!((interleaved.idle, interleaved.peak()), ((p - 1) * (f + i + w), v * p + p - 1));
        let zero_bubble = Figures::of(Generator::InterleavedZeroBubble, [p, v, m], [f, f, f]);
        prop_assert_eq!((zero_bubble.idle, zero_bubble.peak()), ((p - 1) * f, v * p));
    }

    #[test]
    fn zb_h1_and_zb_h2(p in 1..9u64, extra in 0..9u64, w in 1..30u64, [more_f, more_i] in [0..30u64, 0..30]) {
        let (m, f, i) = (2 * p - 1 + extra, w + more_f, w + more_i);
        let h1 = Figures::of(Generator::ZbH1, [p, 1, m], [f, i, w]);
        prop_assert_eq!((h1.idle, h1.peak()), ((p - 1) * (f + i - w), p));
        let h2 = Figures::of(Generator::ZbH2, [p, 1, m], [f, i, w]);
        prop_assert_eq!((h2.idle_by_span, h2.peak()), ((p - 1) * (f + i - 2 * w), 2 * p - 1));
    }

    #[test]
    fn the_vs_with_equal_costs(p in 1..17u64, extra in 0..9u64) {
        let m = 2 * p + extra;
        let zb_v = Figures::of(Generator::ZbV, [p, 2, m], [1, 1, 1]);
        prop_assert_eq!((zb_v.idle, zb_v.idle_by_span, zb_v.peak()), (p - 1, 0, 2 * p));

        // No V that holds k activations can idle for less.
        let bound = |k: u64| (6 * p).saturating_sub(3 * k + 1).max(p - 1);
        let (half, limit) = (Figures::of(Generator::VHalf, [p, 2, m], [1, 1, 1]), 2 * (p + 1).div_ceil(2));
        prop_assert_eq!((half.idle, half.peak()), (bound(limit), limit.min(2 * p)));
        let (min, limit) = (Figures::of(Generator::VMin, [p, 2, m], [1, 1, 1]), 2 * (p + 2).div_ceil(3));
        prop_assert_eq!(min.idle, bound(limit) + if p % 3 == 2 && p > 5 { 4 } else { 0 });
        prop_assert!(min.peak() <= limit);
    }

    #[test]
    fn the_dual_pipes(p in 1..7u64, extra in 0..9u64, w in 1..30u64, more in 0..30u64, exposed in 0..=100u64) {
        let (m, f) = (2 * p + extra, w + more);
        let (times, b) = ([f, f, w], f + w);
        let pair = b + f * exposed / 100;
        let idle = (p - 1) * (pair + b - 3 * w);
        let v = Figures::with_pair(Generator::DualPipeV, [p, 2, m], times, Some(pair));
        prop_assert_eq!((v.idle, v.peak()), (idle, 2 * p + 1));
        let mirrored = Figures::with_pair(Generator::DualPipe, [2 * p, 1, 2 * m], times, Some(pair));
        prop_assert_eq!((mirrored.idle, mirrored.peak()), (idle, 2 * p + 1));
    }
}
