//! Names come from users' files. These keep them plain text in every output.

use std::fmt::{self, Display, Write};

/// Text with whatever would steer a terminal, reorder a line or break XML spelt out, as `\u{1b}`.
pub fn printable(text: impl Display) -> String {
    let text = text.to_string();
    if !text.contains(is_unprintable) {
        return text;
    }
    let mut shown = String::new();
    for character in text.chars() {
        if is_unprintable(character) { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

/// Whether [`printable`] spells it out.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Printable text of at most `limit` characters.
pub(super) fn shortened(text: impl Display, limit: usize) -> String {
    let text = printable(text);
    if text.chars().nth(limit).is_none() {
        return text;
    }
    text.chars().take(limit.saturating_sub(1)).chain(['…']).collect()
}

/// Writes printable text as the content of an XML or HTML element.
pub(super) struct Markup<'a>(pub &'a str);

impl Display for Markup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            other => f.write_char(other),
        })
    }
}

/// `part` of `whole` in percent, to one decimal.
pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("a\u{1b}[31m\n\u{202e}é"), r"a\u{1b}[31m\n\u{202e}é");
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shortened("ééé", 3), "ééé");
        assert_eq!(shortened("éééé", 3), "éé…");
    }
}
