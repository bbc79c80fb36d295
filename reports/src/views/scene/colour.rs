//! Colours: hue gives the kind of work, and shade the chunk.
//!
//! The hues of F, B, I and W lie apart on the blue-yellow axis and in lightness, which red-green
//! colour blindness leaves intact.

use std::fmt;

use debubble_sim::{Action, ActionKind, Collective, OpKind, OpRef, Program, WorkerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::views) enum Hue {
    Forward,
    Backward,
    BackwardInput,
    BackwardWeight,
    Update,
    Compute,
    Message,
    Gather,
    Reduce,
    Collective,
    Host,
    Sync,
}

impl Hue {
    pub const ALL: [Self; 12] = [
        Self::Forward,
        Self::Backward,
        Self::BackwardInput,
        Self::BackwardWeight,
        Self::Update,
        Self::Compute,
        Self::Message,
        Self::Gather,
        Self::Reduce,
        Self::Collective,
        Self::Host,
        Self::Sync,
    ];

    /// Its name in a legend, and its lightest and darkest colour.
    fn legend_entry(self) -> (&'static str, u32, u32) {
        match self {
            Self::Forward => ("forward", 0x8fcaf7, 0x2a6fbd),
            Self::Backward => ("backward", 0xf4a468, 0xb5470f),
            Self::BackwardInput => ("input gradient", 0xfdf1a8, 0xf2cf1d),
            Self::BackwardWeight => ("weight gradient", 0xc2e3c6, 0x35634a),
            Self::Update => ("update", 0xe9b7d4, 0xa34a7f),
            Self::Compute => ("compute", 0xb4c7dc, 0xb4c7dc),
            Self::Message => ("message", 0x6b7380, 0x6b7380),
            Self::Gather => ("all-gather", 0xd5c8f2, 0xd5c8f2),
            Self::Reduce => ("reduction", 0x6f52b0, 0x6f52b0),
            Self::Collective => ("collective", 0xa48fd8, 0xa48fd8),
            Self::Host => ("host", 0xcdb998, 0xcdb998),
            Self::Sync => ("host waits", 0xe3e1dc, 0xe3e1dc),
        }
    }

    pub fn name(self) -> &'static str {
        self.legend_entry().0
    }
}

/// One colour. It prints as its class in CSS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::views) struct Colour {
    pub hue: Hue,
    pub shade: u8,
}

impl Colour {
    const DARKEST: u8 = 3;

    pub fn lightest(hue: Hue) -> Self {
        Self { hue, shade: 0 }
    }

    /// Every colour, in the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        Hue::ALL.into_iter().flat_map(|hue| (0..=Self::DARKEST).map(move |shade| Self { hue, shade }))
    }

    pub fn index(self) -> usize {
        self.hue as usize * usize::from(Self::DARKEST + 1) + usize::from(self.shade)
    }

    pub fn rgb(self) -> [u8; 3] {
        let (_, light, dark) = self.hue.legend_entry();
        let (shade, darkest) = (u32::from(self.shade), u32::from(Self::DARKEST));
        [16, 8, 0]
            .map(|bit| (((light >> bit & 0xff) * (darkest - shade) + (dark >> bit & 0xff) * shade) / darkest) as u8)
    }

    pub fn hex(self) -> String {
        let [red, green, blue] = self.rgb();
        format!("#{red:02x}{green:02x}{blue:02x}")
    }

    /// Whether white reads better on it than black.
    pub fn is_dark(self) -> bool {
        let [red, green, blue] = self.rgb().map(f64::from);
        0.299 * red + 0.587 * green + 0.114 * blue < 128.0
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.index())
    }
}

/// A part of an op's box. An overlapped pair has two, one above the other.
#[derive(Clone, Copy)]
pub(in crate::views) struct BoxPart {
    pub colour: Colour,
    pub action: Option<Action>,
}

/// Colours the ops of one worker.
pub(in crate::views) struct Palette {
    /// The worker's stages, in rising order.
    stages: Vec<u32>,
}

impl Palette {
    pub fn new(program: &Program, worker: WorkerId) -> Self {
        let mut stages: Vec<u32> = program.ops_of(worker).flat_map(OpRef::actions).map(|action| action.stage).collect();
        stages.sort_unstable();
        stages.dedup();
        Self { stages }
    }

    pub fn stages(&self) -> &[u32] {
        &self.stages
    }

    pub fn parts(&self, op: OpRef<'_>) -> impl ExactSizeIterator<Item = BoxPart> {
        let mut actions = op.actions();
        (0..actions.len().max(1)).map(move |_| {
            let action = actions.next();
            BoxPart { colour: action.map_or(Colour::lightest(hue_of(op.kind())), |action| self.colour(action)), action }
        })
    }

    fn colour(&self, action: Action) -> Colour {
        let hue = match action.kind {
            ActionKind::Forward => Hue::Forward,
            ActionKind::Backward => Hue::Backward,
            ActionKind::BackwardInput => Hue::BackwardInput,
            ActionKind::BackwardWeight => Hue::BackwardWeight,
            ActionKind::Update => Hue::Update,
            _ => Hue::Compute,
        };
        let (chunk, last) = (self.stages.partition_point(|stage| *stage < action.stage), self.stages.len() - 1);
        Colour { hue, shade: ((chunk * usize::from(Colour::DARKEST) + last / 2) / last.max(1)) as u8 }
    }
}

fn hue_of(kind: OpKind) -> Hue {
    match kind {
        OpKind::Compute => Hue::Compute,
        OpKind::Collective(Collective::AllGather) => Hue::Gather,
        OpKind::Collective(Collective::AllReduce | Collective::ReduceScatter | Collective::Reduce) => Hue::Reduce,
        OpKind::Collective(_) => Hue::Collective,
        OpKind::Host => Hue::Host,
        kind if kind.is_on_host() => Hue::Sync,
        _ => Hue::Message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Normal sight, then protanopia, deuteranopia and tritanopia at full severity, on linear RGB
    /// (Machado, Oliveira and Fernandes, 2009).
    const SIGHTS: [[[f64; 3]; 3]; 4] = [
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ];

    /// CIELAB.
    fn seen(colour: Colour, sight: [[f64; 3]; 3]) -> [f64; 3] {
        let times =
            |matrix: [[f64; 3]; 3], v: [f64; 3]| matrix.map(|row| row[0] * v[0] + row[1] * v[1] + row[2] * v[2]);
        let linear = times(sight, colour.rgb().map(|value| (f64::from(value) / 255.0).powf(2.2)));
        let to_xyz = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]];
        let [x, y, z] = times(to_xyz, linear.map(|value| value.clamp(0.0, 1.0))).map(f64::cbrt);
        [116.0 * y - 16.0, 500.0 * (x - y), 200.0 * (y - z)]
    }

    #[test]
    fn the_colours_of_a_two_chunk_pipeline_stay_apart_for_the_colour_blind() {
        let is_used = |colour: &Colour| colour.hue < Hue::Update && colour.shade.is_multiple_of(Colour::DARKEST);
        for sight in SIGHTS {
            for one in Colour::all().filter(is_used) {
                for other in Colour::all().filter(is_used).filter(|other| *other > one) {
                    let differences =
                        seen(one, sight).into_iter().zip(seen(other, sight)).map(|(a, b)| (a - b).powi(2));
                    let distance = differences.sum::<f64>().sqrt();
                    assert!(distance > 15.0, "{one:?} and {other:?} are {distance} apart under {sight:?}");
                }
            }
        }
    }
}
