//! Typed indices into a program's flat vectors.

use std::fmt;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in a vector.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// One host thread and its device.
    WorkerId
);
id!(
    /// An op. Ops are numbered worker by worker, in issue order; a group's members follow it.
    OpId
);
id!(
    /// The name of a stream. Every worker that uses the name has its own stream.
    StreamId
);
id!(
    /// A communicator.
    CommId
);
id!(
    /// The name of an event. Every worker that uses the name has its own event.
    EventId
);
id!(
    /// The name of a buffer. Every worker that uses the name has its own buffer.
    BufferId
);

impl StreamId {
    /// The default stream, `compute`.
    pub const COMPUTE: Self = Self(0);
}

impl CommId {
    /// The default communicator, `world`, which holds every worker.
    pub const WORLD: Self = Self(0);
}
