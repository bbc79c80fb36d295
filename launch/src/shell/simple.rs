//! Simple commands: their assignments, words and redirections.

use super::parse::Node;
use super::{Shell, Status};
use crate::Result;

/// An array's elements may be assigned up to this index.
const MOST_ELEMENTS: i64 = 1024;

/// What a command's redirections amount to.
#[derive(Clone, Default)]
pub(super) struct Redirects {
    /// A here-document.
    input: Option<String>,
    hides_output: bool,
    /// Arguments that stand after a redirection.
    words: Vec<String>,
}

impl Shell {
    pub(super) fn run_command(&mut self, node: &Node, redirects: &Redirects) -> Result<Status> {
        let (mut words, line) = (Vec::new(), self.line);
        for part in node.parts() {
            match part.field {
                "name" => words.extend(self.fields(part.parts().next().unwrap_or(part))?),
                "argument" => words.extend(self.fields(part)?),
                _ => {}
            }
        }
        words.extend_from_slice(&redirects.words);
        let has_assignments = node.parts().any(|part| part.kind == "variable_assignment");
        let outer = has_assignments.then(|| self.variables.clone());
        self.spend(outer.as_ref().map_or(0, |outer| outer.bytes() / 16))?;
        self.declare(node)?;

        let printed = self.output.len();
        self.line = line;
        let status = self.dispatch(&words, redirects.input.clone(), redirects.hides_output)?;
        if redirects.hides_output {
            self.output.truncate(printed);
        }
        if let Some(outer) = outer {
            self.variables = outer;
        }
        Ok(status)
    }

    pub(super) fn redirects(&mut self, nodes: &[&Node]) -> Result<Redirects> {
        let mut redirects = Redirects::default();
        let inner = nodes.iter().flat_map(|node| node.parts()).filter(|part| part.kind == "file_redirect");
        for node in nodes.iter().copied().chain(inner) {
            redirects.hides_output |= node.kind == "file_redirect" && !node.text().starts_with(['2', '<']);
            let later_words = node.parts().filter(|part| part.field == "destination").skip(1);
            for word in later_words.chain(node.parts().filter(|part| part.field == "argument")) {
                redirects.words.extend(self.fields(word)?);
            }
            let part = |kind| node.parts().find(|part| part.kind == kind);
            if let Some((start, body)) = part("heredoc_start").zip(part("heredoc_body")) {
                let is_literal = start.text().contains(['\'', '"', '\\']);
                let text =
                    if is_literal { body.text().into() } else { self.text_within(body, body.range.clone(), true)? };
                redirects.input = Some(text);
            }
        }
        Ok(redirects)
    }

    /// Carries out an assignment, or those that a command holds.
    pub(super) fn declare(&mut self, node: &Node) -> Result<Status> {
        for part in [node].into_iter().chain(node.parts()) {
            if part.kind == "variable_assignment" {
                self.assign(part)?;
            } else if node.kind == "unset_command" {
                self.variables.unset(part.text());
            }
        }
        // An assignment ends as its command substitution does.
        Ok((!node.text().contains("$(")).then_some(true))
    }

    fn assign(&mut self, node: &Node) -> Result<()> {
        let Some(target) = node.child("name") else { return Ok(()) };
        let (name, appends) =
            (target.child("name").unwrap_or(target).text(), node.children.iter().any(|own| own.kind == "+="));
        let index = target.child("index").map_or(Ok(Ok(0)), |index| self.arithmetic(index))?;
        match (node.child("value"), index) {
            (Some(array), _) if array.kind == "array" && !array.parts().any(|item| is_keyed(item.text())) => {
                let fields = array.parts().map(|item| self.fields(item)).collect::<Result<Vec<_>>>()?;
                let values = self.variables.array_mut(name);
                values.truncate(if appends { values.len() } else { 0 });
                values.extend(fields.concat());
            }
            (value, Ok(index @ 0..MOST_ELEMENTS)) if value.is_none_or(|value| value.kind != "array") => {
                let (value, index) = (value.map_or(Ok(String::new()), |value| self.text(value))?, index as usize);
                let values = self.variables.array_mut(name);
                values.resize(values.len().max(index + 1), String::new());
                values[index] = if appends { std::mem::take(&mut values[index]) + &value } else { value };
            }
            _ => {
                let mark = self.unknown(format_args!("the array {name} has keys, which are not worked out"));
                self.variables.set(name, mark);
            }
        }
        Ok(())
    }
}

fn is_keyed(item: &str) -> bool {
    item.starts_with('[') && item.contains("]=")
}
