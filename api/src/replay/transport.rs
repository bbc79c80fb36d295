//! How messages travel in a replay, and what that means for its prediction.

use std::fmt;

use debubble_gpu::{Backend, Calibration, Caller, CopyBackend, NcclBackend, RankLayout, Rendezvous, Sharing};
use debubble_sim::{Bytes, OpKind, Program, Warning};
use serde::{Serialize, Serializer};

use super::spec::{ComputeKind, TransportSpec, Via};
use crate::error::{Error, Result};
use crate::gpu;
use crate::monitor::Monitor;
use crate::spec::Spec;
use crate::verdict::{AssumptionSpec, Checks};

/// Why the times of a run through NCCL say nothing about the simulation. It serialises as its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UntimedReason {
    /// The spec has `untimed`.
    Requested,
    /// The schedule is unsafe.
    Unsafe,
    /// Channels were connected during the run.
    Cold,
    /// The ranks' processes share a GPU.
    TakingTurns,
    /// The messages are those of the small network, and not of the stated sizes.
    Training,
    /// Some messages have no size.
    UnsizedMessages,
}

impl fmt::Display for UntimedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requested => "--untimed was given",
            Self::Unsafe => "the schedule is unsafe",
            Self::Cold => "connecting takes time that the simulation leaves out",
            Self::TakingTurns => "the ranks take turns on a GPU",
            Self::Training => "the messages are the small network's",
            Self::UnsizedMessages => "messages have no stated size; give --message",
        })
    }
}

impl Serialize for UntimedReason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TransportSpec {
    pub(super) fn resolve_via(&self) -> Result<Via> {
        let given = self.given();
        let via = self.via.unwrap_or(if given.is_empty() { Via::Copy } else { Via::Nccl });
        match given.into_iter().find(|field| via == Via::Copy && !["via", "buffer"].contains(field)) {
            Some(field) => Err(Error::input(format_args!("--{field} needs --via nccl"))),
            None => Ok(via),
        }
    }

    pub(super) fn checks(&self) -> Checks {
        AssumptionSpec { cold: self.cold, buffer: self.buffer, ..AssumptionSpec::default() }.resolve()
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        let message = "device copies buffer nothing, so --buffer changes only the prediction";
        (self.via == Some(Via::Copy) && self.buffer.is_some()).then(|| Warning::new("unbuffered_copies", message))
    }
}

/// The backend of a replay.
#[allow(clippy::large_enum_variant, reason = "a replay has one")]
pub(super) enum Transport<'a> {
    Copy(CopyBackend<'a>),
    Nccl(NcclBackend<'a>),
}

impl<'a> Transport<'a> {
    pub fn copies(caller: Caller<'a>, program: &Program) -> Result<Self> {
        CopyBackend::check_program(program)?;
        Ok(Self::Copy(CopyBackend::open(caller)?))
    }

    pub fn nccl(
        caller: Caller<'a>,
        rendezvous: Rendezvous,
        spec: &TransportSpec,
        program: &Program,
        is_safe: bool,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let mut nccl = gpu::open_nccl(caller, rendezvous, Some(program.worker_count()), monitor)?;
        let options = &mut nccl.options;
        (options.cold, options.buffers_unsized, options.timeout) = (spec.cold, spec.buffer.is_some(), spec.timeout);
        // Confirming a stall takes seconds, and matters only if the checker did not predict it.
        options.expects_stall = !is_safe;
        nccl.place_ranks_for(program)?;
        Ok(Self::Nccl(nccl))
    }

    pub fn backend(&mut self) -> &mut dyn Backend {
        match self {
            Self::Copy(copies) => copies,
            Self::Nccl(nccl) => nccl,
        }
    }

    pub fn layout(&self) -> Option<&RankLayout> {
        if let Self::Nccl(nccl) = self { Some(nccl.layout()) } else { None }
    }

    pub fn untimed_reason(
        &self,
        spec: &TransportSpec,
        program: &Program,
        compute: ComputeKind,
        is_safe: bool,
    ) -> Option<UntimedReason> {
        let sharing = self.layout()?.sharing;
        let is_unsized = compute == ComputeKind::Timed && spec.buffer.is_none() && has_unsized(program);
        let reasons = [
            (spec.untimed, UntimedReason::Requested),
            (!is_safe, UntimedReason::Unsafe),
            (spec.cold, UntimedReason::Cold),
            (sharing == Sharing::TakingTurns, UntimedReason::TakingTurns),
            (compute == ComputeKind::Train, UntimedReason::Training),
            (is_unsized, UntimedReason::UnsizedMessages),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
    }

    /// What NCCL moves for those of the program's transfers that state no size, if there are any.
    pub fn unsized_bytes(&self, program: &Program, compute: ComputeKind) -> Option<Bytes> {
        let Self::Nccl(nccl) = self else { return None };
        (compute != ComputeKind::Train && has_unsized(program)).then(|| nccl.unsized_bytes())
    }

    /// The program with the times that its transfers will take. A copy lasts at least its stated
    /// time, and an NCCL transfer as long as it was measured to.
    pub fn time_transfers(&mut self, program: &Program, calibration: &Calibration) -> Result<Program> {
        if let Self::Nccl(nccl) = self {
            return Ok(nccl.time_transfers(program)?);
        }
        let mut timed = program.clone();
        timed.stretch_transfers(|transfer| calibration.copy_time(transfer)).map_err(Error::input)?;
        Ok(timed)
    }
}

fn has_unsized(program: &Program) -> bool {
    program.ops().any(|op| op.kind().communicates() && op.kind() != OpKind::Group && op.bytes().0 == 0)
}
