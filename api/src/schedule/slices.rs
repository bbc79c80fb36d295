//! The value of `--slices`.

use debubble_schedules::internal::Slice;

use crate::spec::{Value, list_items};

/// How `terapipe` cuts a microbatch along its sequences.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Slices {
    /// In the way that is fastest.
    #[default]
    Auto,
    /// Into so many equal slices.
    Equal(u32),
    /// For each group of sequences: how many they are if not all, and the lengths of their slices.
    Listed(Vec<(Option<u32>, Vec<u32>)>),
}

impl Value for Slices {
    const NAME: &'static str = "SLICES";

    fn parse(text: &str) -> Result<Self, String> {
        let number = |text: &str| {
            let advice = "write `auto`, a count such as 4, or lengths such as 1024,640,384";
            text.trim().parse().ok().filter(|number| *number > 0).ok_or(format!("`{text}` is no count; {advice}"))
        };
        let group = |text: &str| {
            let (batch, lengths) =
                text.split_once(['x', 'X']).map_or((None, text), |(batch, lengths)| (Some(batch), lengths));
            Ok((batch.map(number).transpose()?, list_items(lengths).map(number).collect::<Result<_, _>>()?))
        };
        match text {
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ if text.contains([',', ';', 'x', 'X', '+']) => {
                text.split('+').map(group).collect::<Result<_, _>>().map(Self::Listed)
            }
            _ => number(text).map(Self::Equal),
        }
    }
}

impl Slices {
    /// The text that gives these slices.
    pub(crate) fn spell(slices: &[Slice]) -> String {
        let groups: Vec<&[Slice]> = slices.chunk_by(|_, next| next.context > 0).collect();
        let spell = |group: &&[Slice]| {
            let lengths: Vec<String> = group.iter().map(|slice| slice.tokens.to_string()).collect();
            let is_plain = groups.len() == 1 && lengths.len() > 1;
            format!("{}{}", if is_plain { String::new() } else { format!("{}x", group[0].batch) }, lengths.join(","))
        };
        groups.iter().map(spell).collect::<Vec<_>>().join("+")
    }
}
