//! How messages travel in a replay, and what that means for its prediction.

use debubble_gpu::{Backend, Calibration, Compute, CopyBackend, NcclBackend, RankLayout, Rendezvous, Sharing};
use debubble_sim::{Bytes, Nanos, OpKind, Program};

use crate::error::{Error, Result};
use crate::files;
use crate::judge::JudgeArgs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    /// Kernels that copy within the GPU's memory
    Copy,
    /// Real NCCL, with a rank for each worker
    Nccl,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Transport")]
pub struct TransportArgs {
    /// How messages travel [default: nccl with any of the options below, else copy]
    #[arg(long, value_enum)]
    via: Option<Via>,
    /// Leave NCCL to connect each channel at its first use, which blocks the host
    #[arg(long)]
    cold: bool,
    /// Predict that a send ends without its receive while at most 8 undelivered messages fit in SIZE
    #[arg(long, value_name = "SIZE")]
    buffer: Option<Bytes>,
    /// Only see whether it completes: measure no link beforehand, and judge no time
    #[arg(long)]
    untimed: bool,
    /// Take it for a hang when no op ends for a second more than this [default: from the longest op and message]
    #[arg(long, value_name = "TIME")]
    patience: Option<Nanos>,
}

impl TransportArgs {
    pub fn via(&self) -> Via {
        let asks_for_nccl = self.cold || self.buffer.is_some() || self.untimed || self.patience.is_some();
        self.via.unwrap_or(if asks_for_nccl { Via::Nccl } else { Via::Copy })
    }

    pub fn judge(&self) -> JudgeArgs {
        JudgeArgs { cold: self.cold, buffer: self.buffer, ..JudgeArgs::default() }
    }

    /// Meets the launcher's other processes. It comes first, so that they learn of any error here.
    /// `None` means that this was one of them, and has done its part.
    pub fn venue(&self) -> Result<Option<Rendezvous>> {
        if self.via() == Via::Nccl {
            return Ok(Rendezvous::join(crate::commands::gpu::caller(), &crate::commands::gpu::warn)?);
        }
        let given = [("--cold", self.cold), ("--untimed", self.untimed), ("--patience", self.patience.is_some())];
        if let Some((option, _)) = given.iter().find(|(_, is_given)| *is_given) {
            return Err(Error::input(format_args!("{option} needs --via nccl")));
        }
        if self.buffer.is_some() {
            files::print_note("warning: device copies buffer nothing, so --buffer changes only the prediction");
        }
        Ok(Some(Rendezvous::default()))
    }

    pub fn open(&self, venue: Rendezvous, program: &Program, is_safe: bool) -> Result<Transport> {
        if self.via() == Via::Copy {
            CopyBackend::check_program(program)?;
            return Ok(Transport::Copy(CopyBackend::open(crate::commands::gpu::caller())?));
        }
        let mut ranks = open_ranks(venue, Some(program.worker_count()))?;
        let options = &mut ranks.options;
        (options.cold, options.buffers_unsized, options.timeout) = (self.cold, self.buffer.is_some(), self.patience);
        // A second look at a stall costs seconds, and matters when it would be news.
        options.expects_stall = !is_safe;
        ranks.place_ranks_for(program)?;
        Ok(Transport::Nccl(ranks))
    }

    /// Why the times of a run through NCCL say nothing about the simulation, if so.
    pub fn untimed(
        &self,
        transport: &Transport,
        program: &Program,
        compute: &Compute,
        is_safe: bool,
    ) -> Option<&'static str> {
        let sharing = transport.layout()?.sharing;
        let reasons = [
            (self.untimed, "--untimed was given"),
            (!is_safe, "the schedule is unsafe"),
            (self.cold, "connecting takes time that the simulation leaves out"),
            (sharing == Sharing::TakingTurns, "the ranks take turns on a GPU"),
            (matches!(compute, Compute::Train(_)), "the messages are the small network's"),
            (
                *compute == Compute::Timed && self.buffer.is_none() && has_unsized(program),
                "messages have no stated size; give --message",
            ),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
    }
}

/// Opens NCCL's ranks for a command, which Ctrl-C then ends with a report.
pub fn open_ranks(venue: Rendezvous, workers: Option<usize>) -> Result<NcclBackend<'static>> {
    let ranks = NcclBackend::open(crate::commands::gpu::caller(), venue, workers)?;
    if let Some(untried) = ranks.layout().untested() {
        files::print_note(format_args!(
            "warning: running {untried} is untried. It shares its code with what has been tried on one GPU"
        ));
    }
    Ok(ranks)
}

fn has_unsized(program: &Program) -> bool {
    program.ops().any(|op| op.kind().communicates() && op.kind() != OpKind::Group && op.bytes().0 == 0)
}

#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
pub enum Transport {
    Copy(CopyBackend<'static>),
    Nccl(NcclBackend<'static>),
}

impl Transport {
    pub fn runner(&mut self) -> &mut dyn Backend {
        match self {
            Self::Copy(rig) => rig,
            Self::Nccl(ranks) => ranks,
        }
    }

    pub fn layout(&self) -> Option<&RankLayout> {
        if let Self::Nccl(ranks) = self { Some(ranks.layout()) } else { None }
    }

    /// What NCCL is given for those of the program's transfers that state no size, if there are any.
    pub fn unsized_bytes(&self, program: &Program, compute: &Compute) -> Option<Bytes> {
        let Self::Nccl(ranks) = self else { return None };
        (!matches!(compute, Compute::Train(_)) && has_unsized(program)).then(|| ranks.unsized_bytes())
    }

    /// The program with the times that its transfers will take. A copy lasts at least its stated
    /// time, and NCCL as long as it was measured to.
    pub fn as_run(&mut self, program: &Program, calibration: &Calibration) -> Result<Program> {
        if let Self::Nccl(ranks) = self {
            return Ok(ranks.time_transfers(program)?);
        }
        let mut as_run = program.clone();
        as_run.stretch_transfers(|transfer| calibration.copy_time(transfer)).map_err(Error::input)?;
        Ok(as_run)
    }
}

/// Where the ranks run, in words.
pub fn describe(layout: &RankLayout) -> String {
    let RankLayout { workers, gpus, machines, .. } = layout;
    let gpus = if *gpus == 1 { "one GPU".into() } else { format!("{gpus} GPUs") };
    let mut words = match layout.sharing {
        Sharing::GpuEach if *workers == 1 => "one rank".into(),
        Sharing::GpuEach => format!("{workers} ranks with a GPU each"),
        Sharing::SideBySide => format!("{workers} ranks side by side on {gpus}, over sockets"),
        _ => format!("{workers} ranks that take turns on {gpus}, over sockets"),
    };
    words.extend((*machines > 1).then(|| format!(", on {machines} machines")));
    words.extend(layout.launcher.map(|launcher| format!(", under {launcher}")));
    words
}
