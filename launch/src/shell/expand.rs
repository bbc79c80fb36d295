//! Expanding a word: quotes, substitutions and the splitting into fields.

use std::ops::Range;

use super::Shell;
use super::arithmetic::to_text;
use super::parse::Node;
use crate::Result;

/// The nodes that are more than their own text.
const EXPANDED: [&str; 8] = [
    "string",
    "raw_string",
    "ansi_c_string",
    "concatenation",
    "simple_expansion",
    "expansion",
    "command_substitution",
    "arithmetic_expansion",
];

/// The fields of one word, as they grow.
#[derive(Default)]
struct Fields {
    done: Vec<String>,
    current: Option<String>,
    /// Off in an assignment, where all stays one field.
    splits: bool,
    /// Of all fields.
    bytes: usize,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.bytes += text.len() + 1;
        self.current.get_or_insert_default().push_str(text);
    }

    fn end_field(&mut self) {
        if self.splits { self.done.extend(self.current.take()) } else { self.push(" ") }
    }

    fn push_values(&mut self, values: &[String], is_quoted: bool) {
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                self.end_field();
            }
            if is_quoted || !self.splits {
                self.push(value);
                continue;
            }
            for (index, part) in value.split([' ', '\t', '\n']).enumerate() {
                if index > 0 {
                    self.end_field();
                }
                if !part.is_empty() {
                    self.push(part);
                }
            }
        }
    }
}

impl Shell {
    /// The arguments that a word gives.
    pub(super) fn fields(&mut self, word: &Node) -> Result<Vec<String>> {
        let mut fields = Fields { splits: true, ..Fields::default() };
        self.expand(word, &mut fields, false)?;
        fields.end_field();
        Ok(fields.done)
    }

    /// The word as one value.
    pub(super) fn text(&mut self, word: &Node) -> Result<String> {
        let mut fields = Fields::default();
        self.expand(word, &mut fields, false)?;
        Ok(fields.current.unwrap_or_default())
    }

    /// A stretch of a node as one value.
    pub(super) fn text_within(&mut self, node: &Node, range: Range<usize>, is_quoted: bool) -> Result<String> {
        let mut fields = Fields::default();
        self.expand_within(node, range, &mut fields, is_quoted)?;
        Ok(fields.current.unwrap_or_default())
    }

    fn expand(&mut self, node: &Node, out: &mut Fields, is_quoted: bool) -> Result<()> {
        let (text, Range { start, end }, before) = (node.text(), node.range.clone(), out.bytes);
        self.deeper(|shell| {
            match node.kind {
                "raw_string" | "ansi_c_string" => out.push(text.trim_start_matches('$').trim_matches('\'')),
                "string" if text.len() <= 2 => out.push(""),
                "string" => shell.expand_within(node, start + 1..end - 1, out, true)?,
                "simple_expansion" | "expansion" => out.push_values(&shell.parameter(node)?, is_quoted),
                // Inside `${ }` the grammar takes arithmetic for a subshell.
                "command_substitution" if text.starts_with("$((") && text.ends_with("))") => {
                    out.push(&to_text(shell.arithmetic_of(&text[3..text.len() - 2])?));
                }
                "command_substitution" => out.push_values(&[shell.substitute(node)?], is_quoted),
                "arithmetic_expansion" => out.push(&to_text(shell.arithmetic(node)?)),
                _ => shell.expand_within(node, start..end, out, is_quoted)?,
            }
            Ok(())
        })?;
        self.check_size(out.bytes)?;
        self.spend(out.bytes - before)
    }

    /// Text is taken from the source between the expanded children, because the grammar leaves white space out.
    fn expand_within(&mut self, node: &Node, range: Range<usize>, out: &mut Fields, is_quoted: bool) -> Result<()> {
        let mut at = range.start;
        let mut push_up_to = |out: &mut Fields, end: usize, next: usize| {
            node.source
                .get(at..end)
                .filter(|text| !text.is_empty())
                .inspect(|text| out.push(&unescaped(text, is_quoted)));
            at = next;
        };
        for child in node.parts().filter(|child| range.contains(&child.range.start) && EXPANDED.contains(&child.kind)) {
            // In a string, the grammar counts the space before an expansion as part of it.
            let space = if is_quoted { child.text().find(['$', '`']).unwrap_or(0) } else { 0 };
            push_up_to(out, child.range.start + space, child.range.end);
            self.expand(child, out, is_quoted)?;
        }
        push_up_to(out, range.end, range.end);
        Ok(())
    }
}

/// In quotes a backslash is special only before a few characters.
fn unescaped(text: &str, is_quoted: bool) -> String {
    let (mut plain, mut rest) = (String::new(), text.chars().peekable());
    while let Some(c) = rest.next() {
        match rest.next_if(|next| c == '\\' && (!is_quoted || "$`\"\\\n".contains(*next))) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(c)),
        }
    }
    plain
}
