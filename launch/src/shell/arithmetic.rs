//! `$(( ))`.

use super::parse::Node;
use super::{Shell, is_known};
use crate::Result;

/// A number, or a mark that says why it is unknown.
pub(super) type Number = std::result::Result<i64, String>;

pub(super) fn to_text(number: Number) -> String {
    number.map_or_else(|mark| mark, |number| number.to_string())
}

impl Shell {
    /// The value of expanded text, such as the arguments of `expr`.
    pub(super) fn arithmetic_of(&mut self, text: &str) -> Result<Number> {
        if let Ok(number) = text.trim().parse() {
            return Ok(Ok(number));
        }
        let tree = if is_known(text) { Some(self.parse(&format!("(( {text} ))"))?) } else { None };
        match tree.filter(|tree| tree.first_error().is_none()) {
            Some(tree) => self.arithmetic(&tree),
            None => Ok(Err(self.not_a_number(text))),
        }
    }

    pub(super) fn arithmetic(&mut self, node: &Node) -> Result<Number> {
        self.deeper(|shell| shell.evaluate(node))
    }

    fn evaluate(&mut self, node: &Node) -> Result<Number> {
        let operator = node.children.iter().find(|child| child.is_token).map_or("", |token| token.text());
        let parts: Vec<&Node> = node.parts().collect();
        Ok(match (node.kind, operator, &parts[..]) {
            ("binary_expression" | "variable_assignment", "=", [target, value]) => {
                let value = self.arithmetic(value)?;
                self.store(target, value)
            }
            ("binary_expression" | "variable_assignment", _, [left, right]) => {
                let (a, b) = (self.arithmetic(left)?, self.arithmetic(right)?);
                let stored = operator.strip_suffix('=').filter(|_| !["==", "!=", "<=", ">="].contains(&operator));
                let value = a.and_then(|a| self.apply(stored.unwrap_or(operator), a, b?));
                if stored.is_some() { self.store(left, value) } else { value }
            }
            ("unary_expression" | "postfix_expression", "++" | "--", [target]) => {
                let old = self.arithmetic(target)?;
                let new = old.clone().and_then(|old| self.apply(&operator[..1], old, 1));
                let new = self.store(target, new);
                if node.kind == "postfix_expression" { old } else { new }
            }
            ("unary_expression", "!", [operand]) => self.arithmetic(operand)?.map(|number| (number == 0).into()),
            ("unary_expression", _, [operand]) => {
                self.arithmetic(operand)?.and_then(|number| self.apply(operator, 0, number))
            }
            ("ternary_expression", _, [test, yes, no]) => match self.arithmetic(test)? {
                Ok(test) => self.arithmetic(if test != 0 { yes } else { no })?,
                unknown => unknown,
            },
            ("program" | "compound_statement" | "arithmetic_expansion" | "parenthesized_expression", _, [_, ..]) => {
                parts.iter().try_fold(Ok(0), |_, part| self.arithmetic(part))?
            }
            _ => {
                let text = self.text(node)?;
                self.value_of(text.trim())
            }
        })
    }

    /// A number, or the number in the variable of that name.
    fn value_of(&mut self, text: &str) -> Number {
        let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && is_known(text);
        let value = match self.variables.get(text) {
            None if is_name => return Err(self.unknown(format_args!("{text} has no value in the file"))),
            value => value.map_or(text, String::as_str).to_string(),
        };
        value.trim().parse().map_err(|_| self.not_a_number(&value))
    }

    fn not_a_number(&mut self, text: &str) -> String {
        match text.chars().find(|c| !is_known(&c.to_string())) {
            Some(mark) => mark.into(),
            None => self.unknown(format_args!("`{}` is not a whole number", text.trim())),
        }
    }

    fn store(&mut self, target: &Node, value: Number) -> Number {
        self.variables.set(target.text(), to_text(value.clone()));
        value
    }

    fn apply(&mut self, operator: &str, a: i64, b: i64) -> Number {
        let small = u32::try_from(b).ok();
        let result = match operator {
            "+" => a.checked_add(b),
            "-" => a.checked_sub(b),
            "*" => a.checked_mul(b),
            "/" => a.checked_div(b),
            "%" => a.checked_rem(b),
            "**" => small.and_then(|b| a.checked_pow(b)),
            "<<" => small.and_then(|b| a.checked_shl(b)),
            ">>" => small.and_then(|b| a.checked_shr(b)),
            "&&" => Some((a != 0 && b != 0).into()),
            "||" => Some((a != 0 || b != 0).into()),
            _ => compare(operator, a, b).map(i64::from),
        };
        result.ok_or_else(|| self.unknown(format_args!("{a} {operator} {b} is not worked out")))
    }
}

/// A comparison as arithmetic or `test` writes it.
pub(super) fn compare(operator: &str, a: i64, b: i64) -> Option<bool> {
    Some(match operator {
        "==" | "-eq" => a == b,
        "!=" | "-ne" => a != b,
        "<" | "-lt" => a < b,
        "<=" | "-le" => a <= b,
        ">" | "-gt" => a > b,
        ">=" | "-ge" => a >= b,
        _ => return None,
    })
}
