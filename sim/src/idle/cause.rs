//! The causes of idle time, and amounts of it.

use std::iter::Sum;
use std::ops::{Index, IndexMut};

use crate::Nanos;

/// Why a worker runs no compute op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum IdleCause {
    /// Other workers compute while this one has yet to begin the forward and the backward of each
    /// of its stages, or after one of its stages has run its last forward.
    FillAndDrain,
    /// Other workers compute, and have more to do. A worker is never charged more of this than the
    /// busiest worker's time less its own.
    SlowerStage,
    /// Other workers compute in mid-step, though they have no more to do: the order of the work
    /// leaves this one without an input.
    Dependency,
    /// A message or a collective is in flight.
    Transfer,
    /// A message or a collective could go, but is behind another on its stream or communicator.
    Queueing,
    /// A host thread works.
    Host,
    /// An op starts later than all that it waits for has ended, as on a real device.
    Overhead,
}

const COUNT: usize = IdleCause::ALL.len();

impl IdleCause {
    /// Every cause.
    pub const ALL: &[Self] = &[
        Self::FillAndDrain,
        Self::SlowerStage,
        Self::Dependency,
        Self::Transfer,
        Self::Queueing,
        Self::Host,
        Self::Overhead,
    ];

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::FillAndDrain => "fill_and_drain",
            Self::SlowerStage => "slower_stage",
            Self::Dependency => "dependency",
            Self::Transfer => "transfer",
            Self::Queueing => "queueing",
            Self::Host => "host",
            Self::Overhead => "overhead",
        }
    }
}

/// An amount of time for each [`IdleCause`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdleTime([Nanos; COUNT]);

impl IdleTime {
    /// The sum over causes.
    pub fn total(&self) -> Nanos {
        self.0.iter().copied().sum()
    }

    /// Every cause with its time, in the order of [`IdleCause::ALL`].
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = (IdleCause, Nanos)> + use<> {
        IdleCause::ALL.iter().copied().zip(self.0)
    }

    /// The first of the causes with the most time, unless there is no time at all.
    pub fn largest(&self) -> Option<IdleCause> {
        self.parts().filter(|(_, time)| time.0 > 0).rev().max_by_key(|(_, time)| *time).map(|(cause, _)| cause)
    }

    /// Gives as much as there is, up to `most`, of one cause's time to another, and returns that.
    pub(super) fn shift(&mut self, from: IdleCause, to: IdleCause, most: Nanos) -> Nanos {
        let moved = self[from].min(most);
        self[from] = self[from] - moved;
        self[to] += moved;
        moved
    }

    pub(super) fn zip(mut self, other: &Self, combine: impl Fn(Nanos, Nanos) -> Nanos) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = combine(*own, other));
        self
    }

    /// The same proportions, with exactly this total.
    pub(super) fn scaled_to(mut self, total: Nanos) -> Self {
        let (largest, own_total) = (self.largest().unwrap_or(IdleCause::Overhead), self.total());
        if own_total != total {
            for time in &mut self.0 {
                *time = scaled(*time, total, own_total);
            }
            let left = total - self.total();
            self[largest] += left;
        }
        self
    }
}

/// `time` times `to` over `from`, rounded down.
pub(super) fn scaled(time: Nanos, to: Nanos, from: Nanos) -> Nanos {
    Nanos((u128::from(time.0) * u128::from(to.0) / u128::from(from.0.max(1))) as u64)
}

impl Index<IdleCause> for IdleTime {
    type Output = Nanos;
    #[inline]
    fn index(&self, cause: IdleCause) -> &Nanos {
        &self.0[cause as usize]
    }
}

impl IndexMut<IdleCause> for IdleTime {
    #[inline]
    fn index_mut(&mut self, cause: IdleCause) -> &mut Nanos {
        &mut self.0[cause as usize]
    }
}

impl Sum for IdleTime {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), |sum, item| sum.zip(&item, |one, other| one + other))
    }
}
