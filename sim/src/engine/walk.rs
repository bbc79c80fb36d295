//! Settling a node by walking back through its dependencies. It serves any op under any rules.

use super::{LOOK_AHEAD, Rules, last_arrival};
use crate::graph::{Node, SimpleOp};
use crate::times::{Stamp, Times};
use crate::{Graph, OpId};

pub(crate) struct Walk<'r, R> {
    rules: &'r R,
    /// A node whose dependencies are being settled reads as [`Rules::ON_CYCLE`] meanwhile. That is
    /// the right answer for whatever finds it so, which lies on a cycle with it.
    pub times: Times,
    /// Nodes to settle, dependencies above what waits for them.
    stack: Vec<Visit>,
    simple_stack: Vec<SimpleOp>,
}

#[derive(Clone, Copy)]
enum Visit {
    /// Some other path may have settled it since it was stacked.
    First(Node),
    /// The dependencies that were stacked above it are settled now.
    Again(Node),
}

impl<'r, R: Rules> Walk<'r, R> {
    /// `times` must be empty.
    pub fn new(rules: &'r R, times: Times) -> Self {
        Self { rules, times, stack: Vec::new(), simple_stack: Vec::new() }
    }

    pub fn settle_all(mut self) -> Times {
        (0..self.rules.graph().program().op_count() as u32).for_each(|op| self.settle(OpId(op)));
        self.times
    }

    /// Settles the end of `op`, and all that it waits for.
    pub fn settle(&mut self, op: OpId) {
        self.stack.push(Visit::First(Node::end(op)));
        while let Some(visit) = self.stack.pop() {
            let node = match visit {
                Visit::First(node) if self.times.get(node) != Stamp::UNSEEN => continue,
                Visit::First(node) | Visit::Again(node) => node,
            };
            match self.rules.as_simple(node.op) {
                Some(simple) => self.visit_simple(simple),
                None => self.visit(node),
            }
        }
    }

    /// Settles `node`, or stacks its unseen dependencies above it.
    fn visit(&mut self, node: Node) {
        let Self { rules, times, stack, .. } = self;
        times.set(node, R::ON_CYCLE);
        let height = stack.len();
        stack.push(Visit::Again(node));
        let latest = last_arrival(*rules, times, node, |unseen| stack.push(Visit::First(unseen)));
        if stack.len() == height + 1 {
            stack.pop();
            times.set(node, latest.after(rules.delay(node)));
        }
    }

    /// The same walk over simple ops alone. At the first other op, what waits goes to the main stack.
    fn visit_simple(&mut self, simple: SimpleOp) {
        let waiting = &mut self.simple_stack;
        if let Some(general) = settle_simple(self.rules.graph(), &mut self.times, &simple, waiting) {
            self.stack.extend(waiting.drain(..).map(|simple| Visit::Again(Node::end(simple.op))));
            self.stack.push(Visit::First(Node::end(general)));
        }
    }
}

/// Settles `simple`, unless it comes to an unseen op that is not simple. It returns that, with the
/// way there in `waiting`.
#[inline(never)]
fn settle_simple(graph: &Graph<'_>, times: &mut Times, first: &SimpleOp, waiting: &mut Vec<SimpleOp>) -> Option<OpId> {
    let mut simple = *first;
    loop {
        let (previous, other) = (times.end(simple.previous), times.end(simple.other));
        if previous != Stamp::UNSEEN && other != Stamp::UNSEEN {
            graph.prefetch(simple.op.index() + LOOK_AHEAD);
            times.ends().prefetch(simple.op.index() + LOOK_AHEAD);
            times.set(Node::end(simple.op), previous.max(other).after(simple.duration));
            simple = waiting.pop()?;
            continue;
        }
        let dependency = if previous == Stamp::UNSEEN { simple.previous } else { simple.other };
        let dependency = dependency.get().expect("where there is no op, it has ended");
        times.set(Node::end(simple.op), Stamp::NEVER);
        waiting.push(simple);
        match graph.simple(dependency) {
            Some(next) => simple = next,
            None => return Some(dependency),
        }
    }
}
