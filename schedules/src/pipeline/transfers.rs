//! The ways to place a pipeline's transfers, by name.

/// Where a pipeline's sends and receives go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfers {
    /// The ideal: each result leaves as soon as it is made, and never holds up compute.
    #[default]
    Overlap,
    /// On the compute stream, in one global order.
    Blocking,
    /// Megatron's and `Schedule1F1B`'s fused send-and-receive groups, each awaited at once.
    Batched,
    /// Megatron's default for interleaved schedules up to 0.17: unbatched, and awaited one action later.
    MegatronOverlap,
    /// Where PyTorch 2.11's lowering puts them.
    PyTorch,
    /// Where simulation finds them cheapest for the costs and the communicators.
    Tuned,
    /// Megatron's default from 0.18: as [`Self::MegatronOverlap`], but a forward's send is awaited at once.
    /// Without interleaving it is [`Self::Batched`].
    Megatron0_18,
    /// Where PyTorch 2.16's lowering puts them, on the communicators that torchtitan 0.4 asks for.
    PyTorch2_16,
}

impl Transfers {
    /// Every placement.
    pub const ALL: &[Self] = &[
        Self::Overlap,
        Self::Blocking,
        Self::Batched,
        Self::MegatronOverlap,
        Self::PyTorch,
        Self::Tuned,
        Self::Megatron0_18,
        Self::PyTorch2_16,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Overlap => "overlap",
            Self::Blocking => "blocking",
            Self::Batched => "batched",
            Self::MegatronOverlap => "megatron-overlap",
            Self::PyTorch => "pytorch-2.11",
            Self::Tuned => "tuned",
            Self::Megatron0_18 => "megatron-0.18",
            Self::PyTorch2_16 => "pytorch-2.16",
        }
    }

    /// The placement of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|transfers| transfers.name().eq_ignore_ascii_case(name))
    }

    /// Whether PyTorch's runtime can run it, so that [`Pipeline::place`](super::Pipeline::place) can write it out.
    #[doc(hidden)]
    pub fn suits_pytorch(self) -> bool {
        matches!(self, Self::PyTorch | Self::PyTorch2_16 | Self::Tuned)
    }

    /// The only communicators that it can use, if it leaves no choice.
    #[doc(hidden)]
    pub fn fixed_communicators(self) -> Option<Communicators> {
        match self {
            Self::Overlap => Some(Communicators::Edge),
            Self::Batched => Some(Communicators::Shared),
            _ => None,
        }
    }
}

/// Which messages share a communicator, and so wait for each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Communicators {
    /// One for all.
    #[default]
    Shared,
    /// One for each pair of workers.
    Pair,
    /// One for each directed pair.
    Edge,
}

impl Communicators {
    /// Every choice.
    pub const ALL: &[Self] = &[Self::Shared, Self::Pair, Self::Edge];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Pair => "pair",
            Self::Edge => "edge",
        }
    }
}
