//! How a model's layers are split over the stages.

use std::fmt;
use std::str::FromStr;

use super::error::CostError;

/// The most layers, and the most symbols that a Megatron layout may expand to.
pub(super) const LIMIT: usize = 1 << 22;

/// The layers of each stage. It reads `3,4,4,3`, and Megatron's `Et*3|(t*4|)*2,t*3L` and
/// `[['embedding', 'decoder'], ['decoder', 'loss']]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    layers: Vec<u32>,
    /// Megatron's `m`, by stage.
    multi_token_heads: Vec<u32>,
}

impl Layout {
    /// So many layers on each stage.
    pub fn new(layers: Vec<u32>) -> Self {
        Self { multi_token_heads: vec![0; layers.len()], layers }
    }

    /// `layers` spread over `stages`, earlier ones taking any extra.
    pub fn even(layers: u32, stages: u32) -> Self {
        Self::new((0..stages).map(|stage| layers / stages + u32::from(stage < layers % stages)).collect())
    }

    /// The layers of each stage.
    pub fn layers(&self) -> &[u32] {
        &self.layers
    }

    /// The layers of the whole model.
    pub fn total(&self) -> u32 {
        self.layers.iter().fold(0, |total, layers| total.saturating_add(*layers))
    }

    pub(crate) fn multi_token_heads(&self) -> &[u32] {
        &self.multi_token_heads
    }

    /// The chunks on each of so many workers. As in Megatron, they must divide the stages.
    pub fn chunks(&self, workers: u32) -> Result<u32, CostError> {
        let stages = self.layers.len() as u32;
        match stages.is_multiple_of(workers) {
            true => Ok(stages / workers),
            false => {
                Err(CostError(format!("--layout has {stages} stages, which {workers} workers cannot share evenly")))
            }
        }
    }

    /// As Megatron's `--pipeline-model-parallel-layout` takes it.
    pub fn to_megatron(&self) -> String {
        let repeated = |symbol: &str, count: u32| {
            if count > 2 { format!("{symbol}*{count}") } else { symbol.repeat(count as usize) }
        };
        let stages = self.layers.iter().zip(&self.multi_token_heads);
        let stages: Vec<_> = stages.map(|(layers, heads)| repeated("t", *layers) + &repeated("m", *heads)).collect();
        format!("E{}L", stages.join("|"))
    }

    fn from_list(text: &str) -> Result<Self, String> {
        let count = |item: &str| item.parse().map_err(|_| format!("`{item}` is not a count of layers"));
        let items = text.strip_suffix([',', ';']).unwrap_or(text).split([',', ';', '|']).map(str::trim);
        // An empty item is an error, and not one stage fewer.
        let items = items.flat_map(|item| item.split_whitespace().chain(item.is_empty().then_some(item)));
        items.map(count).collect::<Result<_, _>>().map(Self::new)
    }

    fn from_megatron(symbols: &[u8]) -> Result<Self, String> {
        if symbols.iter().skip(1).any(|symbol| *symbol == b'e') {
            return Err("the embedding, `E`, can only come first".into());
        }
        if symbols.iter().rev().skip(1).any(|symbol| *symbol == b'l') {
            return Err("the loss, `L`, can only come last".into());
        }
        let counts = |wanted: u8| {
            let count = |stage: &[u8]| stage.iter().filter(|symbol| **symbol == wanted).count() as u32;
            symbols.split(|symbol| *symbol == b'|').map(count).collect()
        };
        Ok(Self { layers: counts(b't'), multi_token_heads: counts(b'm') })
    }
}

/// The symbols of a list that has a list of names for each stage.
fn nested_lists(text: &str) -> Result<Vec<u8>, String> {
    const EXPECTED: &str = "expected a list of names for each stage, such as [[embedding, decoder], [decoder, loss]]";
    let text: String = text.split_whitespace().collect();
    let mut rest = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).ok_or(EXPECTED)?;
    let mut symbols = Vec::new();
    while !rest.is_empty() {
        let (stage, after) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).ok_or(EXPECTED)?;
        for name in stage.split_terminator(',') {
            symbols.push(match name.to_ascii_lowercase().as_str() {
                "embedding" => b'e',
                "decoder" => b't',
                "mtp" => b'm',
                "loss" => b'l',
                _ => return Err(format!("`{name}` is none of embedding, decoder, mtp and loss")),
            });
        }
        symbols.push(b'|');
        rest = after.strip_prefix(',').or(after.is_empty().then_some(after)).ok_or(EXPECTED)?;
    }
    symbols.pop();
    Ok(symbols)
}

/// Spells out `x*n` and `(...)*n`, in lower case.
fn expand(text: &str) -> Result<Vec<u8>, String> {
    let mut symbols = Vec::new();
    let mut open = Vec::new();
    // Where the symbol or the group that a `*` would repeat begins.
    let mut repeatable = None;
    let mut rest = text.chars().filter(|character| !character.is_whitespace()).peekable();
    // Everything that was spelt out, which bounds the time even where `*0` takes it back.
    let mut written: usize = 0;
    while let Some(character) = rest.next() {
        match character.to_ascii_lowercase() {
            ',' => {}
            'e' | 't' | 'm' | 'l' | '|' => {
                repeatable = Some(symbols.len());
                symbols.push(character.to_ascii_lowercase() as u8);
            }
            '(' => {
                repeatable = None;
                open.push(symbols.len());
            }
            ')' => repeatable = Some(open.pop().ok_or("a `)` closes nothing")?),
            '*' => {
                let digits: String = std::iter::from_fn(|| rest.next_if(char::is_ascii_digit)).collect();
                if digits.is_empty() {
                    return Err("a `*` needs a count after it".into());
                }
                let count = digits.parse().unwrap_or(usize::MAX);
                let unit = symbols.split_off(repeatable.take().ok_or("a `*` has nothing before it to repeat")?);
                let length = unit.len().saturating_mul(count);
                written = written.saturating_add(length);
                if length.saturating_add(symbols.len()) > LIMIT || written > 8 * LIMIT {
                    return Err(format!("it is over the limit of {LIMIT} layers and stages"));
                }
                symbols.extend(unit.repeat(count));
            }
            _ => return Err(format!("`{character}` is none of E, t, m, L, |, (, ) and *")),
        }
    }
    if open.is_empty() { Ok(symbols) } else { Err("a `(` is never closed".into()) }
}

impl FromStr for Layout {
    type Err = CostError;

    fn from_str(text: &str) -> Result<Self, CostError> {
        // Megatron's launch scripts often leave shell quotes and escapes in the string.
        let text = text.replace(['"', '\'', '\\', '‘', '’', '“', '”'], "");
        let list = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']).trim();
        let is_list = list.starts_with(|first: char| first.is_ascii_digit() || first == '-');
        let layout = match text.trim_start().starts_with('[') {
            _ if is_list => Self::from_list(list),
            true => nested_lists(&text).and_then(|symbols| Self::from_megatron(&symbols)),
            false => expand(&text).and_then(|symbols| Self::from_megatron(&symbols)),
        };
        let layout = layout.map_err(CostError)?;
        if layout.total() == 0 { Err(CostError("it holds no layer".into())) } else { Ok(layout) }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.layers.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Layout {
        text.parse().unwrap()
    }

    #[test]
    fn earlier_stages_take_the_extra_layers() {
        assert_eq!(Layout::even(10, 4).layers(), [3, 3, 2, 2]);
    }

    #[test]
    fn megatron_strings_expand() {
        let deepseek = read("Et*3|(tt|)*29,m|L");
        assert_eq!((deepseek.layers().len(), deepseek.total()), (32, 61));
        assert_eq!(deepseek.layers()[28..], [2, 2, 0, 0]);
        assert_eq!(deepseek.multi_token_heads()[29..], [0, 1, 0]);
        assert_eq!(read("E((t)*2|)*2,t*11L").layers(), [2, 2, 11]);
    }

    #[test]
    fn nested_lists_equal_their_string() {
        assert_eq!(
            read(
                r#"[['Embedding', "decoder",], [], ['DECODER', 'mtp'],
 ['loss'],]"#
            ),
            read("Et||tm|L")
        );
    }

    #[test]
    fn both_spellings_read_back() {
        for text in ["3,4,4,3", "0,12,1,0", "7", "Et*3|(tt|)*29,m|L"] {
            assert_eq!(read(&read(text).to_megatron()), read(text));
            assert_eq!(read(&read(text).to_string()).layers(), read(text).layers());
        }
        assert_eq!(read("0,2,5").to_megatron(), "E|tt|t*5L");
    }

    #[test]
    fn bad_layouts_say_why() {
        let cases = [
            ("t|Et", "only come first"),
            ("tL|t", "only come last"),
            ("(tt", "never closed"),
            ("tt)", "closes nothing"),
            ("*3", "nothing before"),
            ("t*", "needs a count"),
            ("tx", "`x`"),
            ("3,,4", "not a count"),
            ("E|L", "no layer"),
            ("[['decoder'], ['decodr']]", "`decodr` is none"),
            ("[['decoder'] * 4]", "a list of names for each stage"),
            ("['decoder', 'loss']", "a list of names for each stage"),
            ("[['decoder'], ['embedding']]", "only come first"),
            ("((t*9999)*9999)*9999", "limit"),
        ];
        for (text, why) in cases {
            assert!(text.parse::<Layout>().unwrap_err().to_string().contains(why), "{text}");
        }
    }
}
