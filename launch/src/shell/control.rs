//! Lists, branches, loops and subshells.

use super::conditions::{both, either, matches_pattern, not};
use super::parse::Node;
use super::simple::Redirects;
use super::{Jump, Shell, Status, is_known, without_marks};
use crate::Result;

/// A loop that has not ended by then is taken to go on for an unknown time, as a loop of restarts does.
const MOST_TURNS: usize = 1024;

type Branch<'a> = &'a dyn Fn(&mut Shell) -> Result<Status>;

const NOTHING: Branch<'static> = &|_| Ok(Some(true));

impl Shell {
    /// Follows a script, or text that one hands to a shell.
    pub(super) fn run_text(&mut self, text: &str) -> Result<Status> {
        let tree = self.parse(text)?;
        self.texts += 1;
        if let Some(error) = tree.first_error() {
            self.note_line(error);
            let line: String = text.lines().nth(error.line - 1).unwrap_or("").trim().chars().take(80).collect();
            return Err(
                self.fault(format_args!("it cannot be read as a shell script, at or after {:?}", without_marks(&line)))
            );
        }
        let status = self.run(&tree);
        self.texts -= 1;
        status
    }

    /// What `$( )` gives.
    pub(super) fn substitute(&mut self, node: &Node) -> Result<String> {
        let outer = std::mem::take(&mut self.output);
        self.in_subshell(&|shell| shell.run_all(node.parts()))?;
        Ok(std::mem::replace(&mut self.output, outer).trim_end_matches('\n').into())
    }

    pub(super) fn in_subshell(&mut self, body: Branch) -> Result<Status> {
        self.spend(self.variables.bytes() / 16)?;
        let variables = self.variables.clone();
        let status = body(self)?;
        (self.variables, self.jump) = (variables, None);
        Ok(status)
    }

    pub(super) fn run(&mut self, node: &Node) -> Result<Status> {
        self.run_with(node, &Redirects::default())
    }

    fn run_all<'a>(&mut self, nodes: impl IntoIterator<Item = &'a Node>) -> Result<Status> {
        nodes.into_iter().try_fold(Some(true), |_, node| self.run(node))
    }

    fn note_line(&mut self, node: &Node) {
        self.line = if self.texts == 1 { node.line } else { self.line };
    }

    /// The grammar hangs redirections on a whole list or pipe, and they belong to its last command.
    fn run_with(&mut self, node: &Node, redirects: &Redirects) -> Result<Status> {
        if self.jump.is_some() {
            return Ok(None);
        }
        self.note_line(node);
        let (parts, token): (Vec<&Node>, _) =
            (node.parts().collect(), node.children.iter().find(|child| child.is_token));
        self.deeper(|shell| match (node.kind, token.map_or("", |token| token.kind), &parts[..]) {
            ("command", ..) => shell.run_command(node, redirects),
            ("declaration_command" | "variable_assignments" | "variable_assignment" | "unset_command", ..) => {
                shell.declare(node)
            }
            ("test_command", ..) => shell.run_test(node),
            ("redirected_statement", _, [body, rest @ ..]) => {
                let redirects = shell.redirects(rest)?;
                shell.run_with(body, &redirects)
            }
            ("list", operator, [first, second]) => {
                let (status, second): (_, Branch) = (shell.run(first)?, &|shell| shell.run_with(second, redirects));
                Ok(match operator {
                    "&&" => both(status, shell.branch(status, second, NOTHING)?),
                    _ => either(status, shell.branch(status, NOTHING, second)?),
                })
            }
            ("pipeline", ..) => shell.run_pipeline(&parts),
            ("negated_command", ..) => shell.run_all(parts).map(not),
            ("compound_statement", "((", _) => shell.holds(Some(node)),
            ("program" | "compound_statement" | "do_group" | "else_clause", ..) => shell.run_all(parts),
            ("subshell", ..) => shell.in_subshell(&|shell| shell.run_all(node.parts())),
            ("if_statement", ..) => shell.run_if(node, &[]),
            ("case_statement", _, [value, items @ ..]) => {
                let value = shell.text(value)?;
                shell.run_case(&value, items)
            }
            ("for_statement", _, [name, words @ .., body]) => shell.run_for(name.text(), words, body),
            ("while_statement", keyword, [test @ .., body]) => {
                let test = |shell: &mut Self| {
                    Ok(shell.run_all(test.iter().copied())?.map(|holds| holds == (keyword == "while")))
                };
                shell.run_loop(&test, body, NOTHING)
            }
            ("c_style_for_statement", _, [.., body]) => {
                shell.holds(node.child("initializer"))?;
                shell.run_loop(&|shell| shell.holds(node.child("condition")), body, &|shell| {
                    shell.holds(node.child("update"))
                })
            }
            ("function_definition", _, [name, ..]) => {
                let body = node.children.iter().find(|child| child.field == "body");
                shell.functions.extend(body.map(|body| (name.text().into(), body.clone())));
                Ok(Some(true))
            }
            _ => Ok(None),
        })
    }

    /// Whether arithmetic gives other than 0.
    fn holds(&mut self, node: Option<&Node>) -> Result<Status> {
        node.map_or(Ok(Some(true)), |node| Ok(self.arithmetic(node)?.ok().map(|number| number != 0)))
    }

    fn run_pipeline(&mut self, commands: &[&Node]) -> Result<Status> {
        let printed = std::mem::take(&mut self.output);
        for command in commands {
            self.in_subshell(&|shell| shell.run(command))?;
        }
        self.output = printed + &self.unknown("the output of a pipe is known only when it runs");
        Ok(None)
    }

    /// An `if`, or an `elif` with the clauses that follow it.
    fn run_if(&mut self, node: &Node, later: &[&Node]) -> Result<Status> {
        let then = node.children.iter().find(|child| child.kind == "then").map_or(0, |then| then.range.start);
        let (clauses, own): (Vec<&Node>, Vec<_>) = node.parts().partition(|part| part.kind.ends_with("_clause"));
        let (condition, body) = own.split_at(own.partition_point(|part| part.range.start < then));
        let holds = self.run_all(condition.iter().copied())?;
        self.branch(holds, &|shell| shell.run_all(body.iter().copied()), &|shell| match &[&clauses, later].concat()[..]
        {
            [next, later @ ..] if next.kind == "elif_clause" => shell.deeper(|shell| shell.run_if(next, later)),
            last => shell.run_all(last.iter().copied()),
        })
    }

    fn run_case(&mut self, value: &str, items: &[&Node]) -> Result<Status> {
        let [item, rest @ ..] = items else { return Ok(Some(true)) };
        let mut matches = Some(false);
        for pattern in item.parts().filter(|part| part.field == "value") {
            matches = either(matches, matches_pattern(value, &self.text(pattern)?));
        }
        let body = |shell: &mut Self| shell.run_all(item.parts().filter(|part| part.field != "value"));
        self.branch(matches, &body, &|shell| shell.deeper(|shell| shell.run_case(value, rest)))
    }

    fn run_for(&mut self, name: &str, words: &[&Node], body: &Node) -> Result<Status> {
        let mut values = if words.is_empty() { self.arguments.clone().unwrap_or_default() } else { Vec::new() };
        for word in words {
            match word.text().starts_with('{') || word.text().contains('*') && !word.text().contains("[*]") {
                true => values.push(self.unknown(format_args!("{} is not worked out", word.text()))),
                false => values.extend(self.fields(word)?),
            }
        }
        for value in values {
            // An unknown word may stand for any number of turns.
            let runs = is_known(&value).then_some(true);
            self.variables.set(name, value);
            self.branch(runs, &|shell| shell.run(body), NOTHING)?;
            if self.leaves_loop() {
                break;
            }
        }
        Ok(None)
    }

    fn run_loop(&mut self, test: Branch, body: &Node, after: Branch) -> Result<Status> {
        for _ in 0..MOST_TURNS {
            let (holds, commands) = (test(self)?, self.script.commands.len());
            self.branch(holds, &|shell| shell.run(body), NOTHING)?;
            // A loop that starts a job is one of restarts.
            if self.leaves_loop() || holds != Some(true) || self.script.commands.len() > commands {
                break;
            }
            after(self)?;
        }
        Ok(None)
    }

    fn leaves_loop(&mut self) -> bool {
        let jump = self.jump;
        self.jump = jump.filter(|jump| matches!(jump, Jump::Return | Jump::Exit));
        jump.is_some_and(|jump| jump != Jump::Continue)
    }

    /// Follows the branch that is taken, or both. Of two, one that exits leaves nothing behind.
    fn branch(&mut self, holds: Status, yes: Branch, no: Branch) -> Result<Status> {
        if let Some(holds) = holds {
            return if holds { yes(self) } else { no(self) };
        }
        let mark = self.unknown("it depends on a condition that is known only when the script runs");
        self.spend(self.variables.bytes() / 8)?;
        let (before, printed) = (self.variables.clone(), self.output.len());
        self.unknown_conditions += 1;
        yes(self)?;
        let (after_yes, yes_jump) = (std::mem::replace(&mut self.variables, before), self.jump.take());
        no(self)?;
        self.unknown_conditions -= 1;
        match (yes_jump, self.jump) {
            (Some(Jump::Exit), _) => {}
            (_, Some(Jump::Exit)) => (self.variables, self.jump) = (after_yes, yes_jump),
            _ => {
                self.variables = after_yes.merged(&self.variables, &mark);
                self.jump = self.jump.filter(|_| yes_jump == self.jump);
            }
        }
        if let Some(text) = self.output.get(printed..).filter(|text| !text.is_empty()) {
            let words: Vec<String> = text.split_whitespace().map(|word| format!("{mark}{word}")).collect();
            self.output.replace_range(printed.., &words.join(" "));
        }
        Ok(None)
    }
}
