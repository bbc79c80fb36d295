//! The vocabulary of PyTorch's pipeline runtime, and how it is spelt.

use std::fmt;
use std::str::FromStr;

use debubble_sim::{Action, ActionKind};

use super::message::{Direction, Message};
use super::work::{Actions, Work};

/// One entry of a worker's list in PyTorch's runtime. It prints and parses as a cell of its CSV.
///
/// ```
/// use debubble_schedules::internal::Step;
///
/// let Ok(Step::Recv(message)) = "1recv_f3".parse() else { panic!() };
/// assert_eq!(Step::Send(message).to_string(), "0SEND_F3");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Step {
    /// An action, or an overlapped pair.
    Compute(Work),
    /// Posts a send.
    Send(Message),
    /// Posts a receive. Compute waits for it just before using it.
    Recv(Message),
    /// Holds compute until a send has ended.
    WaitSend(Message),
    /// Begins to gather a stage's sharded weights.
    Unshard(u32),
    /// Drops a stage's gathered weights.
    Reshard(u32),
    /// Begins to sum a stage's gradients over the replicas.
    ReduceGrad(u32),
    /// Holds compute until that sum has ended.
    WaitReduceGrad(u32),
}

/// Why a text is not a [`Step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum StepError {
    #[error("expected a stage, an action and a microbatch, such as 2F5, 2I5, 2SEND_B5 or 2REDUCE_GRAD")]
    Malformed,
    #[error("a pair is one forward and one backward, such as (0F7;7B3)OVERLAP_F_B")]
    MalformedPair,
    #[error("its number is too large")]
    TooLarge,
    #[error("there is no stage before stage 0")]
    BeforeFirstStage,
    #[error("it is not an F, B, I or W")]
    NotCompute,
}

const PAIR: &str = "OVERLAP_F_B";

impl Step {
    /// Its work, if it computes.
    #[inline]
    pub fn work(self) -> Option<Work> {
        match self {
            Self::Compute(work) => Some(work),
            _ => None,
        }
    }

    /// Its actions: none, one or two.
    #[inline]
    pub(crate) fn actions(self) -> impl Iterator<Item = Action> {
        match self {
            Self::Compute(Work::Single(action)) => Actions(Some(action), None),
            Self::Compute(Work::Pair(forward, backward)) => Actions(Some(forward), Some(backward)),
            _ => Actions(None, None),
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single(action) => action.fmt(f),
            Self::Pair(forward, backward) => write!(f, "({forward};{backward}){PAIR}"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stage, verb, message) = match *self {
            Self::Compute(work) => return work.fmt(f),
            Self::Unshard(stage) => return write!(f, "{stage}UNSHARD"),
            Self::Reshard(stage) => return write!(f, "{stage}RESHARD"),
            Self::ReduceGrad(stage) => return write!(f, "{stage}REDUCE_GRAD"),
            Self::WaitReduceGrad(stage) => return write!(f, "{stage}WAIT_REDUCE_GRAD"),
            Self::Send(message) => (message.producer(), "SEND", message),
            Self::WaitSend(message) => (message.producer(), "WAIT_SEND", message),
            Self::Recv(message) => (message.consumer(), "RECV", message),
        };
        write!(f, "{stage}{verb}_{}{}", message.direction.letter(), message.microbatch)
    }
}

impl FromStr for Step {
    type Err = StepError;

    fn from_str(text: &str) -> Result<Self, StepError> {
        match text.strip_prefix('(') {
            Some(rest) => parse_pair(rest).map(Self::Compute).ok_or(StepError::MalformedPair),
            None => parse_single(text),
        }
    }
}

impl FromStr for Work {
    type Err = StepError;

    fn from_str(text: &str) -> Result<Self, StepError> {
        text.parse::<Step>()?.work().ok_or(StepError::NotCompute)
    }
}

fn parse_pair(text: &str) -> Option<Work> {
    let (halves, name) = text.split_once(')')?;
    // A spreadsheet may have split the pair at its semicolon, and quoted the pieces.
    let (first, second) = halves.split_once([';', ',', '\t']).filter(|_| name.eq_ignore_ascii_case(PAIR))?;
    let half = |text: &str| parse_single(text.trim_matches([' ', '"'])).ok()?.actions().next();
    let (first, second) = (half(first)?, half(second)?);
    match (first.kind == ActionKind::Forward, second.kind == ActionKind::Forward) {
        (true, false) => Some(Work::Pair(first, second)),
        (false, true) => Some(Work::Pair(second, first)),
        _ => None,
    }
}

fn parse_single(text: &str) -> Result<Step, StepError> {
    let (stage, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let (verb, microbatch) = rest.split_at(rest.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let mut capitals = [0; "WAIT_REDUCE_GRAD".len()];
    let capitals = capitals.get_mut(..verb.len()).ok_or(StepError::Malformed)?;
    capitals.copy_from_slice(verb.as_bytes());
    capitals.make_ascii_uppercase();

    let stage = number(stage)?;
    let compute = |kind| Ok(Step::Compute(Action::new(kind, stage, number(microbatch)?).into()));
    let message = |direction, boundary: Option<u32>| {
        let boundary = boundary.ok_or(StepError::BeforeFirstStage)?;
        Ok(Message { direction, boundary, microbatch: number(microbatch)? })
    };
    let (above, below) = (Some(stage), stage.checked_sub(1));
    match (&*capitals, microbatch) {
        (b"F", _) => compute(ActionKind::Forward),
        (b"B" | b"BW", _) => compute(ActionKind::Backward),
        (b"I", _) => compute(ActionKind::BackwardInput),
        (b"W", _) => compute(ActionKind::BackwardWeight),
        (b"SEND_F", _) => message(Direction::Forward, above).map(Step::Send),
        (b"SEND_B", _) => message(Direction::Backward, below).map(Step::Send),
        (b"RECV_F", _) => message(Direction::Forward, below).map(Step::Recv),
        (b"RECV_B", _) => message(Direction::Backward, above).map(Step::Recv),
        (b"WAIT_SEND_F", _) => message(Direction::Forward, above).map(Step::WaitSend),
        (b"WAIT_SEND_B", _) => message(Direction::Backward, below).map(Step::WaitSend),
        (b"UNSHARD", "") => Ok(Step::Unshard(stage)),
        (b"RESHARD", "") => Ok(Step::Reshard(stage)),
        (b"REDUCE_GRAD", "") => Ok(Step::ReduceGrad(stage)),
        (b"WAIT_REDUCE_GRAD", "") => Ok(Step::WaitReduceGrad(stage)),
        _ => Err(StepError::Malformed),
    }
}

/// A stage or a microbatch. There is always room for one more.
fn number(digits: &str) -> Result<u32, StepError> {
    if digits.is_empty() {
        return Err(StepError::Malformed);
    }
    digits.parse().ok().filter(|number| *number < u32::MAX).ok_or(StepError::TooLarge)
}
