//! What the commands that use a GPU have in common. All their GPU work runs in child processes.

use debubble_gpu::{Caller, GpuError, NcclBackend, RankLayout, Rendezvous, ReplayError, Sharing};

use crate::error::{Error, ErrorKind, Result};
use crate::monitor::Monitor;

/// Hands `work` what it needs to start child processes and to be cancelled.
pub(crate) fn with_caller<T>(monitor: &dyn Monitor, work: impl FnOnce(Caller<'_>) -> T) -> T {
    work(Caller { command: &monitor.gpu_child(), is_cancelled: &|| monitor.should_stop() })
}

/// Connects to a launcher's other processes. A command does this first, so that they learn of any later error.
/// `None` means that this process was one of them, and has done its part.
pub(crate) fn join_launcher(caller: Caller<'_>, monitor: &dyn Monitor) -> Result<Option<Rendezvous>> {
    Ok(Rendezvous::join(caller, &|message| monitor.note(&format!("warning: {message}")))?)
}

pub(crate) fn open_nccl<'a>(
    caller: Caller<'a>,
    rendezvous: Rendezvous,
    workers: Option<usize>,
    monitor: &dyn Monitor,
) -> Result<NcclBackend<'a>> {
    let nccl = NcclBackend::open(caller, rendezvous, workers)?;
    if let Some(setup) = nccl.layout().untested() {
        monitor.note(&format!("warning: running {setup} is untested. The same code has been tested on one GPU"));
    }
    Ok(nccl)
}

/// Where the ranks run, in words.
pub(crate) fn describe_ranks(layout: &RankLayout) -> String {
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

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        Self::new(if matches!(error, GpuError::Cancelled(_)) { ErrorKind::Cancelled } else { ErrorKind::NoGpu }, error)
    }
}

impl From<ReplayError> for Error {
    fn from(error: ReplayError) -> Self {
        match error {
            ReplayError::Gpu(error) => error.into(),
            _ if error.is_bad_input() => Self::input(error),
            _ => Self::new(ErrorKind::NoGpu, error),
        }
    }
}
