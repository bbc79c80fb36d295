//! `$name` and `${name}`, with defaults and simple edits.

use super::parse::Node;
use super::unknown::is_mark;
use super::{Shell, is_known};
use crate::Result;

const NOT_SET: &str = "is not set in the file";

impl Shell {
    /// The values of an expansion: several for an array.
    pub(super) fn parameter(&mut self, node: &Node) -> Result<Vec<String>> {
        let source = node.text().trim_start();
        let Some(at) = node.children.iter().position(|child| !child.is_token) else { return Ok(vec![source.into()]) };
        let (name, prefix) = (&node.children[at], if at > 1 { node.children[1].kind } else { "" });
        let operator = node.children.get(at + 1).filter(|token| token.kind != "}");
        let argument = operator.map_or(0..0, |operator| operator.range.end..node.range.end - 1);
        let (operator, values) = (operator.map_or("", |operator| operator.text()), self.look_up(name)?);
        let is_null = |values: &Vec<String>| values.concat().is_empty() || self.is_unset(&values.concat());
        let values = values.filter(|values| !operator.starts_with(':') || !is_null(values));

        let value = match (prefix, operator.trim_start_matches(':'), values) {
            ("", "" | "?" | "-" | "=", Some(values)) if operator != ":" => return Ok(values),
            ("", "" | "?", None) => Some(self.unknown(format_args!("{source} {NOT_SET}"))),
            ("", "-" | "=", None) => {
                let value = self.text_within(node, argument, false)?;
                if operator.ends_with('=') {
                    self.variables.set(name.text(), value.clone());
                }
                Some(value)
            }
            ("", "+", None) => Some(String::new()),
            ("", "+", Some(values)) => {
                let mark = values.concat().chars().find(|c| is_mark(*c)).map_or(String::new(), String::from);
                let value = self.text_within(node, argument, false)?;
                Some(value.split(' ').map(|word| format!("{mark}{word}")).collect::<Vec<_>>().join(" "))
            }
            ("#", "", Some(values)) if name.text().ends_with("[@]") && is_known(&values.concat()) => {
                Some(values.len().to_string())
            }
            ("", _, Some(values)) => {
                let (value, argument) = (values.join(" "), self.text_within(node, argument, false)?);
                self.check_size(if operator == "//" { value.len() * argument.len() / 16 } else { 0 })?;
                edited(&value, operator, &argument)
            }
            _ => None,
        };
        Ok(vec![value.unwrap_or_else(|| self.unknown(format_args!("{source} is not worked out")))])
    }

    /// Whether `text` is only variables that are not set.
    pub(super) fn is_unset(&self, text: &str) -> bool {
        let is_unset =
            |c: char| self.script.unknowns.cause(&c.to_string()).is_some_and(|cause| cause.ends_with(NOT_SET));
        !text.is_empty() && text.chars().all(is_unset)
    }

    fn look_up(&mut self, node: &Node) -> Result<Option<Vec<String>>> {
        let name = node.child("name").unwrap_or(node).text();
        let (values, index) = match (node.child("index"), name, name.parse::<usize>()) {
            (Some(index), ..) => (self.variables.array(name).cloned(), self.text(index)?),
            (_, "@" | "*", _) => (self.arguments.clone(), name.into()),
            (_, "#", _) => (Some(vec![self.arguments.as_ref().map_or(0, Vec::len).to_string()]), "0".into()),
            (.., Ok(position @ 1..)) => (self.arguments.clone(), (position - 1).to_string()),
            (_, "?" | "$" | "!" | "0" | "-", _) => {
                (Some(vec![self.unknown(format_args!("${name} is known only when it runs"))]), "0".into())
            }
            _ => (self.variables.array(name).cloned(), "0".into()),
        };
        let Some(values) = values else { return Ok(None) };
        self.spend(8 * values.len())?;
        Ok(match index.as_str() {
            "@" => Some(values),
            "*" => Some(vec![values.join(" ")]),
            index => match self.arithmetic_of(index)? {
                Ok(index) => {
                    usize::try_from(index).ok().and_then(|index| values.get(index)).map(|value| vec![value.clone()])
                }
                Err(mark) => Some(vec![mark]),
            },
        })
    }
}

/// Changes of case, and replacements and removals of plain text.
fn edited(value: &str, operator: &str, argument: &str) -> Option<String> {
    if !is_known(argument) || argument.contains(['*', '?', '[', '$']) {
        return None;
    }
    let (pattern, replacement) = argument.split_once('/').unwrap_or((argument, ""));
    Some(match operator {
        ",," if argument.is_empty() => value.to_lowercase(),
        "^^" if argument.is_empty() => value.to_uppercase(),
        "#" | "##" => value.strip_prefix(argument).unwrap_or(value).into(),
        "%" | "%%" => value.strip_suffix(argument).unwrap_or(value).into(),
        "/" if !pattern.is_empty() => value.replacen(pattern, replacement, 1),
        "//" if !pattern.is_empty() => value.replace(pattern, replacement),
        _ => return None,
    })
}
