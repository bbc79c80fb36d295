//! The syntax tree of a script, from tree-sitter's grammar for bash.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use tree_sitter::{ParseOptions, Parser, TreeCursor};

use super::{MOST_BYTES, MOST_DEPTH};

/// The parser reports progress after every hundred steps. The largest sound script takes a few thousand reports.
const MOST_PROGRESS_REPORTS: usize = 20_000;

/// A node that owns its text, so that a function can outlive the text that defined it.
#[derive(Debug)]
pub(super) struct Node {
    /// The grammar's name for it, or the token itself.
    pub kind: &'static str,
    /// Its role in its parent, or empty.
    pub field: &'static str,
    pub is_token: bool,
    pub is_error: bool,
    pub line: usize,
    pub range: Range<usize>,
    pub source: Rc<str>,
    /// Without comments.
    pub children: Vec<Rc<Node>>,
}

impl Node {
    pub fn text(&self) -> &str {
        &self.source[self.range.clone()]
    }

    pub fn child(&self, field: &str) -> Option<&Node> {
        self.children.iter().find(|child| child.field == field).map(Rc::as_ref)
    }

    /// The children that are not keywords or punctuation.
    pub fn parts(&self) -> impl Iterator<Item = &Node> {
        self.children.iter().map(Rc::as_ref).filter(|child| !child.is_token)
    }

    pub fn first_error(&self) -> Option<&Node> {
        self.children.iter().find_map(|child| child.first_error()).or(self.is_error.then_some(self))
    }
}

/// Parses scripts and their pieces.
pub(super) struct Bash(Parser);

impl Default for Bash {
    fn default() -> Self {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the parser's version");
        Self(parser)
    }
}

impl Bash {
    /// The tree may hold errors. The message is for text past a limit.
    pub fn parse(&mut self, text: &str) -> Result<Node, String> {
        if text.len() > MOST_BYTES {
            return Err(format!("a script may have at most {} KiB", MOST_BYTES >> 10));
        }
        let (source, mut reports): (Rc<str>, _) =
            (format!("{}\n", without_quoted_comments(text)).into(), 0..MOST_PROGRESS_REPORTS);
        let mut go_on =
            |_: &_| if reports.next().is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        let mut read = |at, _| source.as_bytes().get(at..).unwrap_or_default();
        self.0.reset();
        let tree = self.0.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut go_on)));
        let tree = tree.ok_or("it is too far from a shell script to be read")?;
        own(&mut tree.walk(), &source, 0).ok_or(format!("commands nest deeper than the limit of {MOST_DEPTH}"))
    }
}

/// A command of several lines may hold comments in backquotes, which the grammar cannot read.
fn without_quoted_comments(text: &str) -> String {
    let line =
        |line: &str| match line.split_once("`#").and_then(|(before, rest)| Some((before, rest.split_once('`')?.1))) {
            Some((before, after)) => format!("{before}{after}"),
            None => line.into(),
        };
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

fn own(cursor: &mut TreeCursor<'_>, source: &Rc<str>, depth: usize) -> Option<Node> {
    let (node, field, mut children) = (cursor.node(), cursor.field_name().unwrap_or(""), Vec::new());
    if depth > MOST_DEPTH || source.get(node.byte_range()).is_none() {
        return None;
    }
    if cursor.goto_first_child() {
        loop {
            if cursor.node().kind() != "comment" {
                children.push(Rc::new(own(cursor, source, depth + 1)?));
            }
            if !cursor.goto_next_sibling() {
                break;
            }
        }
        cursor.goto_parent();
    }
    let (kind, is_token, is_error) = (node.kind(), !node.is_named(), node.is_error() || node.is_missing());
    let (line, range) = (node.start_position().row + 1, node.byte_range());
    Some(Node { kind, field, is_token, is_error, line, range, source: source.clone(), children })
}
