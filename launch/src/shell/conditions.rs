//! `[ ]`, `[[ ]]` and the patterns of `case`.

use super::arithmetic::compare;
use super::parse::Node;
use super::{Shell, Status, is_known, without_marks};
use crate::Result;

/// A longer test is not worked out.
const MOST_WORDS: usize = 64;

impl Shell {
    /// The grammar's precedence is not that of `test`, so the test is read again from its words.
    pub(super) fn run_test(&mut self, node: &Node) -> Result<Status> {
        let mut words = Vec::new();
        self.flatten(node, &mut words)?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        Ok(match &words[..] {
            ["[", test @ .., "]"] | ["[[", test @ .., "]]"] => self.test(test),
            _ => None,
        })
    }

    fn flatten(&mut self, node: &Node, words: &mut Vec<String>) -> Result<()> {
        if node.kind.ends_with("_expression") || node.kind == "test_command" {
            return node.children.iter().try_for_each(|child| self.flatten(child, words));
        }
        words.push(self.text(node)?);
        Ok(())
    }

    /// The arguments of `test`.
    pub(super) fn test(&self, words: &[&str]) -> Status {
        if words.len() > MOST_WORDS {
            return None;
        }
        let depth_at =
            |at: usize| words[..at].iter().map(|word| i32::from(*word == "(") - i32::from(*word == ")")).sum::<i32>();
        let split = |names: [&str; 2]| (1..words.len()).find(|at| names.contains(&words[*at]) && depth_at(*at) == 0);
        if let Some(at) = split(["||", "-o"]) {
            return either(self.test(&words[..at]), self.test(&words[at + 1..]));
        }
        if let Some(at) = split(["&&", "-a"]) {
            return both(self.test(&words[..at]), self.test(&words[at + 1..]));
        }
        match *words {
            ["(", ref inner @ .., ")"] => self.test(inner),
            ["!", ref rest @ ..] => not(self.test(rest)),
            ["-v", name] => Some(self.variables.array(name).is_some()),
            ["-z", text] | [text, "=" | "==", ""] => self.is_empty(text),
            [text] | ["-n", text] | [text, "!=", ""] => not(self.is_empty(text)),
            [text, "=" | "==", pattern] => matches_pattern(text, pattern),
            [text, "!=", pattern] => not(matches_pattern(text, pattern)),
            [a, operator, b] if operator.starts_with('-') => {
                compare(operator, a.trim().parse().ok()?, b.trim().parse().ok()?)
            }
            _ => None,
        }
    }

    /// A variable that is not set counts as empty here, because that is how scripts choose their defaults.
    fn is_empty(&self, text: &str) -> Status {
        if is_known(text) || self.is_unset(text) { Some(without_marks(text).is_empty()) } else { None }
    }
}

/// Whether all of `text` matches a pattern with `*` and `?`. Other patterns are not worked out.
pub(super) fn matches_pattern(text: &str, pattern: &str) -> Status {
    if pattern == "*" {
        return Some(true);
    }
    let is_simple = is_known(text) && is_known(pattern) && !pattern.contains(['[', '(']) && pattern.len() < 256;
    is_simple.then(|| wildmatch::WildMatch::new(pattern).matches(text))
}

pub(super) fn not(status: Status) -> Status {
    status.map(|holds| !holds)
}

pub(super) fn both(a: Status, b: Status) -> Status {
    if a == Some(false) || b == Some(false) { Some(false) } else { a.and(b) }
}

pub(super) fn either(a: Status, b: Status) -> Status {
    not(both(not(a), not(b)))
}
