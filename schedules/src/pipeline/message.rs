//! The results that pass between neighbouring stages.

/// Which way a message goes along the stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// An activation, to the next stage.
    Forward,
    /// A gradient, to the stage before.
    Backward,
}

impl Direction {
    pub(crate) fn letter(self) -> char {
        match self {
            Self::Forward => 'F',
            Self::Backward => 'B',
        }
    }
}

/// One result on its way from a stage to its neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Message {
    /// Which way it goes.
    pub direction: Direction,
    /// The lower of the two stages.
    pub boundary: u32,
    /// Whose result it is.
    pub microbatch: u32,
}

impl Message {
    /// The stage that makes it.
    #[inline]
    pub fn producer(self) -> u32 {
        self.boundary + u32::from(self.direction == Direction::Backward)
    }

    /// The stage that uses it.
    #[inline]
    pub fn consumer(self) -> u32 {
        self.boundary + u32::from(self.direction == Direction::Forward)
    }
}
