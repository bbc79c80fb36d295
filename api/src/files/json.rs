//! From JSON as people and Python write it to strict JSON.
//!
//! Comments, commas before a closing bracket, and the `.0` of a whole number become spaces, so every
//! value keeps its place. `NaN` and `Infinity` become text, which is an error only in a field that is read.

/// The deepest nesting of lists and objects.
const NESTING_LIMIT: usize = 100;

const NOT_FINITE: [&[u8]; 7] = [b"NaN", b"nan", b"-nan", b"Infinity", b"-Infinity", b"inf", b"-inf"];

/// Whether a text was meant as JSON, even if a few other lines stand before it.
pub fn holds_json(text: &str) -> bool {
    const LINES_BEFORE: usize = 20;
    let starts = text.match_indices('\n').map(|(at, _)| at + 1).take(LINES_BEFORE);
    opens_json(text.as_bytes()) || starts.map(|start| &text[start..]).any(|rest| rest.trim_start().starts_with('{'))
}

/// A label such as `[rank 0]` is not a list.
fn opens_json(bytes: &[u8]) -> bool {
    match after_blanks(bytes) {
        [b'{', ..] => true,
        [b'[', rest @ ..] => matches!(after_blanks(rest), [b'{' | b'[' | b']' | b'"', ..]),
        _ => false,
    }
}

fn after_blanks(mut bytes: &[u8]) -> &[u8] {
    while let Some(length) = blank_length(bytes) {
        bytes = &bytes[length..];
    }
    bytes
}

/// The length of the space or the comment that `bytes` start with.
fn blank_length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b' ' | b'\t'..=b'\r', ..] => Some(1),
        // Spaces that do not break or have no width, the ideographic space, and a byte-order mark.
        [0xc2, 0xa0, ..] => Some(2),
        [0xe2, 0x80, 0x80..=0x8b | 0xaf, ..] | [0xe3, 0x80, 0x80, ..] | [0xef, 0xbb, 0xbf, ..] => Some(3),
        [b'#', ..] | [b'/', b'/', ..] => Some(bytes.iter().take_while(|byte| **byte != b'\n').count()),
        [b'/', b'*', rest @ ..] => Some(rest.windows(2).position(|end| end == b"*/").map_or(bytes.len(), |at| at + 4)),
        _ => None,
    }
}

/// Any text that is not JSON comes back as it was. What is wrong in other ways is left for its reader to say.
pub(super) fn make_strict(text: String) -> Result<String, String> {
    if !opens_json(text.as_bytes()) {
        return Ok(text);
    }
    let mut bytes = text.into_bytes();
    let (mut at, mut depth) = (0, 0usize);
    let mut last_comma = None;
    // Where to put quotes.
    let mut quotes = Vec::new();
    while let Some(&byte) = bytes.get(at) {
        let rest = &mut bytes[at..];
        // Most of any file, and quickly passed.
        if matches!(byte, b'"' | b'0'..=b':') {
            at += if byte == b'"' { pass_string(rest) } else { 1 };
            last_comma = None;
            continue;
        } else if byte == b' ' {
            at += 1;
            continue;
        }
        if !matches!(byte, b',' | b'0'..=b'~')
            && let Some(length) = blank_length(rest)
        {
            rest[..length].iter_mut().filter(|byte| !b"\t\n\r".contains(byte)).for_each(|byte| *byte = b' ');
            at += length;
            continue;
        }
        let length = match byte {
            b'.' => pass_point(rest),
            b'N' | b'n' | b'I' | b'i' | b'-' => {
                let ends = |length: usize| !rest.get(length).is_some_and(u8::is_ascii_alphabetic);
                let word = NOT_FINITE.iter().find(|word| rest.starts_with(word) && ends(word.len()));
                word.inspect(|word| quotes.extend([at, at + word.len()])).map_or(1, |word| word.len())
            }
            _ => 1,
        };
        if matches!(byte, b']' | b'}') {
            depth = depth.saturating_sub(1);
            last_comma.into_iter().for_each(|comma: usize| bytes[comma] = b' ');
        }
        depth += usize::from(matches!(byte, b'[' | b'{'));
        if depth > NESTING_LIMIT {
            let line = 1 + bytes[..at].iter().filter(|byte| **byte == b'\n').count();
            return Err(format!("line {line}: lists and objects are nested over the limit of {NESTING_LIMIT} deep"));
        }
        last_comma = (byte == b',').then_some(at);
        at += length;
    }
    Ok(with_quotes(String::from_utf8(bytes).expect("only whole characters were replaced"), &quotes))
}

/// The length of a string. PyTorch's profiler leaves control characters in names, which become spaces.
fn pass_string(bytes: &mut [u8]) -> usize {
    let mut at = 1;
    while let Some(byte) = bytes.get_mut(at) {
        match byte {
            b'#'..=b'[' | b']'.. => {}
            b'"' | b'\n' => return at + 1,
            b'\\' => at += 1,
            ..b' ' => *byte = b' ',
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

/// The length of a decimal point with its zeros, which are dropped if they end the number.
fn pass_point(bytes: &mut [u8]) -> usize {
    let length = 1 + bytes[1..].iter().take_while(|byte| **byte == b'0').count();
    if !bytes.get(length).is_some_and(u8::is_ascii_alphanumeric) {
        bytes[..length].fill(b' ');
    }
    length
}

fn with_quotes(text: String, quotes: &[usize]) -> String {
    if quotes.is_empty() {
        return text;
    }
    let (mut quoted, mut start) = (String::with_capacity(text.len() + quotes.len()), 0);
    for &end in quotes {
        quoted.extend([&text[start..end], "\""]);
        start = end;
    }
    quoted + &text[start..]
}
