//! The options that take one of a few words.

use std::fmt;
use std::str::FromStr;

use debubble_sim::internal::did_you_mean;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* #[doc = concat!("`", $word, "`.")] $variant,)*
        }

        impl $name {
            /// The word for each choice.
            pub const NAMES: &[&str] = &[$($word),*];

            /// Its word on the command line and in JSON.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word.trim().to_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)*
                    _ => Err(unknown(word, Self::NAMES)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match Word::deserialize(deserializer)? {
                    Word::Text(word) => word.parse(),
                    Word::Flag(flag) => flag.to_string().parse(),
                }
                .map_err(de::Error::custom)
            }
        }
    )*};
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a word")]
enum Word {
    Text(String),
    Flag(bool),
}

fn unknown(word: &str, known: &[&str]) -> String {
    format!("{word:?} is none of {}{}", known.join(", "), did_you_mean(word, known.iter().copied()))
}

choices! {
    /// An option that is on or off.
    Switch {
        On = "on" | "true",
        Off = "off" | "false",
    }

    /// A training framework.
    Framework {
        Megatron = "megatron",
        Torchtitan = "torchtitan",
    }

    /// What data-parallel replicas divide among themselves.
    Sharding {
        /// Nothing, as in DDP:
        None = "none" | "false",
        /// The optimizer's state, as with Megatron's distributed optimizer:
        Optimizer = "optimizer",
        /// Weights and gradients too, as in FSDP:
        Full = "full",
    }

    /// Activation recomputation.
    Recompute {
        None = "none" | "false",
        Selective = "selective",
        Full = "full" | "true",
    }

    /// A value of Megatron's `--recompute-modules`.
    RecomputeModule {
        CoreAttention = "core_attn",
        Norm = "layernorm",
        Mlp = "mlp",
        Moe = "moe",
        MoeActivation = "moe_act",
        SharedExperts = "shared_experts",
        LatentUpProjection = "mla_up_proj",
    }

    /// The precision of the layers' matrix products.
    ComputePrecision {
        Bf16 = "bf16",
        Fp8 = "fp8",
    }

    /// The precision of gradients.
    GradientPrecision {
        Fp32 = "fp32",
        Bf16 = "bf16",
    }

    /// The kernels of Megatron's loss.
    CrossEntropy {
        /// Without `--cross-entropy-loss-fusion`:
        Unfused = "unfused",
        /// With that flag:
        Native = "native",
        /// With `--cross-entropy-fusion-impl te` too:
        Te = "te",
    }

    /// A value of Megatron's `--cp-comm-type`.
    ContextExchange {
        /// Keys and values go round a ring:
        Ring = "p2p",
        /// Each rank takes some heads of the whole sequence:
        AllToAll = "a2a",
        /// Each rank fetches all keys and values first:
        AllGather = "all_gather" | "allgather",
        /// All-to-all inside a node, and a ring between nodes:
        Hierarchical = "a2a+p2p",
    }

    /// How tokens reach their experts.
    Dispatcher {
        /// Every rank gets every token:
        AllGather = "allgather",
        /// A token is sent once for each of its experts:
        AllToAll = "alltoall",
        /// A token is sent once to each node, and there once to each GPU:
        DeepEp = "deepep" | "flex",
    }
}

impl Switch {
    /// Whether it is on.
    pub fn is_on(self) -> bool {
        self == Self::On
    }
}

impl From<bool> for Switch {
    fn from(is_on: bool) -> Self {
        if is_on { Self::On } else { Self::Off }
    }
}

impl GradientPrecision {
    /// Of one value.
    pub fn bytes(self) -> u64 {
        match self {
            Self::Fp32 => 4,
            Self::Bf16 => 2,
        }
    }
}
