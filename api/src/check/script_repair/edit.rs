//! Changes to a script's lines, made wherever a rank ran them.
//!
//! A call only ever moves later, along with its waits, and never past the first use of its tensors. So all that it
//! sends still exists, and all that it receives still comes in time.

use std::fmt;

use debubble_sim::{CommId, OpKind, OpRef};

use super::script::{Call, Position, Script, Step};

/// One kind of call on one line, as reached through some of its callers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Line<'p> {
    name: &'p str,
    source: &'p [String],
    /// Only its calls on this communicator, for a line in a loop over groups or peers.
    comm: Option<(CommId, &'p str)>,
}

impl<'p> Line<'p> {
    /// The lines of some calls, without the callers that they all share.
    pub fn of(calls: &[&Call<'p>]) -> Vec<Self> {
        let callers = |call: &&Call<'p>| call.about.source.iter().skip(1).rev();
        let shared_with_first = |call| callers(call).zip(callers(&calls[0])).take_while(|(one, other)| one == other);
        let shared = calls.iter().map(|call| shared_with_first(call).count()).min().unwrap_or(0);
        let line = |call: &&Call<'p>| {
            let source = &call.about.source[..call.about.source.len() - shared];
            Self { name: call.name(), source, comm: None }
        };
        calls.iter().map(line).collect()
    }

    fn has(&self, call: &Call<'_>) -> bool {
        let is_here = !self.source.is_empty() && call.about.source.starts_with(self.source);
        is_here && self.name == call.name() && self.comm.is_none_or(|(comm, _)| comm == call.comm)
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on = self.comm.map(|(_, name)| format!(" on `{name}`")).unwrap_or_default();
        write!(out, "the {}{on} at {}", self.name, self.source.first().map_or("", String::as_str))?;
        let caller = self.source.last().filter(|caller| **caller != self.source[0]);
        caller.map_or(Ok(()), |caller| write!(out, " (called from {caller})"))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Edit<'p> {
    /// The sends and receives of these lines go in one `batch_isend_irecv`, wherever they follow each other.
    Batch(Vec<Line<'p>>),
    /// The call of the first line goes after that of the second.
    Delay(Line<'p>, Line<'p>),
}

/// A rank's steps after an edit, and what its author must do for that.
pub(super) struct Edited<'p> {
    pub row: Vec<Step<'p>>,
    pub descriptions: Vec<String>,
}

/// Calls that are on their way to a later place.
#[derive(Default)]
struct Held<'p> {
    calls: Vec<Call<'p>>,
    /// The same, with their waits.
    steps: Vec<Step<'p>>,
    passed_a_sync: bool,
}

impl<'p> Edit<'p> {
    /// `None` if nothing in the script tells the two calls apart.
    pub fn delay(script: &Script<'p>, call: &Call<'p>, after: &Call<'p>) -> Option<Self> {
        let mut lines = Line::of(&[call, after]);
        if lines[0] == lines[1] {
            for (line, call) in lines.iter_mut().zip([call, after]) {
                line.comm = Some((call.comm, script.program.comm_name(call.comm)));
            }
        }
        (lines[0] != lines[1]).then(|| Self::Delay(lines[0], lines[1]))
    }

    /// `None` if it changes nothing here, or would change what the script computes.
    pub fn apply(&self, script: &Script<'p>, row: &[Step<'p>], is_cut_short: bool) -> Option<Edited<'p>> {
        let (mut edited, mut held) = (Edited { row: Vec::new(), descriptions: Vec::new() }, Held::default());
        let mut last_call = None;
        for (place, step) in row.iter().enumerate() {
            match step {
                Step::Call(call) if self.line_of(call).is_some() => held.take(call)?,
                _ => edited.row.extend(held.pass(step)?),
            }
            last_call = step.call().or(last_call);
            let rest = &row[place + 1..];
            if held.calls.is_empty() {
                continue;
            }
            // A rank that was cut short may not have reached the new place.
            if is_cut_short && !edited.descriptions.is_empty() && rest.iter().all(|step| step.call().is_none()) {
                return Some(edited);
            }
            let description = match self {
                Self::Batch(_) if !self.batch_goes_on(&held, rest) => self.close_batch(script, &mut held)?,
                Self::Delay(line, after) if last_call.is_some_and(|call| ends_line(after, call, rest)) => {
                    format!("move {line} to after {after}")
                }
                _ => continue,
            };
            edited.descriptions.extend((!edited.descriptions.contains(&description)).then_some(description));
            let Held { calls, steps, passed_a_sync } = std::mem::take(&mut held);
            edited.row.extend(steps);
            // The recorder leaves out a sync of a stream that is idle, and this one no longer is.
            edited.row.extend(calls.iter().filter(|_| passed_a_sync).map(|call| Step::Sync(&call.about.stream)));
        }
        (!edited.descriptions.is_empty() && held.calls.is_empty()).then_some(edited)
    }

    /// The line of a call that moves.
    fn line_of(&self, call: &Call<'_>) -> Option<&Line<'p>> {
        match self {
            Self::Batch(lines) => lines.iter().find(|line| line.has(call)),
            Self::Delay(line, _) => line.has(call).then_some(line),
        }
    }

    /// Whether the next call joins the batch. Once the script has waited, a line that comes round again starts another.
    fn batch_goes_on(&self, held: &Held<'p>, rest: &[Step<'p>]) -> bool {
        let Some((between, next)) = rest.iter().enumerate().find_map(|(at, step)| Some((&rest[..at], step.call()?)))
        else {
            return false;
        };
        let (line, last) = (self.line_of(next), held.calls.last().and_then(|call| self.line_of(call)));
        let has_waited = held.steps.len() > held.calls.len() || between.iter().any(|step| held.is_own_wait(step));
        let comes_round = line != last && held.calls.iter().any(|call| self.line_of(call) == line);
        line.is_some() && !(has_waited && comes_round) && !between.iter().any(|step| held.is_own_use(step))
    }

    /// Makes one call of those that are held, and describes that.
    fn close_batch(&self, script: &Script<'p>, held: &mut Held<'p>) -> Option<String> {
        let (first, comm) = (&held.calls[0], script.batch_comm(&held.calls[0])?);
        let fits = |call: &Call<'_>| script.batch_comm(call) == Some(comm) && call.about.stream == first.about.stream;
        held.calls.iter().all(fits).then_some(())?;
        let (ops, events) = held.calls.iter().map(|call| (call.ops[0], call.events[0])).unzip();
        held.steps.retain(|step| step.call().is_none());
        held.steps.insert(0, Step::Call(Call { ops, events, about: first.about, comm, position: Position::Batched }));
        let mut lines: Vec<String> = Vec::new();
        for line in held.calls.iter().filter_map(|call| self.line_of(call)).map(Line::to_string) {
            lines.extend((!lines.contains(&line)).then_some(line));
        }
        Some(match &lines[..] {
            [only] if held.calls.len() == 1 => format!("put {only} in a batch_isend_irecv of its own"),
            _ => format!("put {} in one batch_isend_irecv", lines.join(" and ")),
        })
    }
}

/// Whether `call` is of `line`, and the line has nothing more to do. DDP, for one, makes many calls and waits on a line.
fn ends_line(line: &Line<'_>, call: &Call<'_>, rest: &[Step<'_>]) -> bool {
    let is_same_line =
        |next: &Call<'_>| line.has(next) || !next.about.can_move && next.about.source == call.about.source;
    let goes_on = match rest.first() {
        None | Some(Step::Call(_)) => false,
        Some(Step::Op(op)) if op.event().is_some_and(|event| call.events.contains(&event)) => true,
        Some(_) => !call.about.can_move,
    };
    line.has(call) && !goes_on && !rest.iter().find_map(Step::call).is_some_and(is_same_line)
}

impl<'p> Held<'p> {
    fn take(&mut self, call: &Call<'p>) -> Option<()> {
        let position = if call.position == Position::Batched { Position::Batched } else { Position::Moved };
        self.steps.push(Step::Call(Call { position, ..call.clone() }));
        self.calls.push(call.clone());
        call.about.can_move.then_some(())
    }

    /// Gives back a step that stays where it is, or `None` if the calls cannot pass it.
    fn pass(&mut self, step: &Step<'p>) -> Option<Option<Step<'p>>> {
        if self.is_own_wait(step) {
            self.steps.push(step.clone());
            return Some(None);
        }
        let is_sync = matches!(step, Step::Sync(_)) || matches!(step, Step::Op(op) if op.kind().is_on_host());
        self.passed_a_sync |= is_sync && !self.calls.is_empty();
        let trades_partners = step.call().is_some_and(|other| self.calls.iter().any(|own| are_alike(own, other)));
        (!self.is_own_use(step) && !trades_partners).then(|| Some(step.clone()))
    }

    fn is_own_wait(&self, step: &Step<'_>) -> bool {
        let Step::Op(op) = step else { return false };
        op.event().is_some_and(|event| self.calls.iter().any(|call| call.events.contains(&event)))
    }

    fn is_own_use(&self, step: &Step<'_>) -> bool {
        matches!(step, Step::FirstUse(event) if self.calls.iter().any(|call| call.events.contains(event)))
    }
}

/// What two ops that meet must agree on.
pub(super) fn content(op: OpRef<'_>) -> impl PartialEq + use<> {
    let collective = matches!(op.kind(), OpKind::Collective(_)).then(|| op.kind());
    (collective, op.root(), op.bytes(), op.data().map(|data| data.to_string()))
}

/// Whether they could meet each other's partners, and no check would tell.
fn are_alike(one: &Call<'_>, other: &Call<'_>) -> bool {
    let is_in_other =
        |op: OpRef<'_>| other.parts().any(|each| each.kind() == op.kind() && content(each) == content(op));
    one.comm == other.comm && one.parts().any(is_in_other)
}
