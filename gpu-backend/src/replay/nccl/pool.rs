//! The parent's connections to the rank processes.
//!
//! Dropping a pool ends its processes, which frees their GPUs whatever they were doing.

use std::io;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use debubble_sim::Nanos;

use super::protocol::{Command, Reply, Report};
use crate::child::{Caller, POLL_INTERVAL, Process, Role};
use crate::cuda::GpuError;
use crate::replay::error::ReplayError;
use crate::replay::watchdog::Watchdog;

/// How long all processes may be silent during setup. One communicator of a large job can take many seconds.
const SETUP_TIMEOUT: Duration = Duration::from_secs(90);

/// How long a process may take to report after a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

struct RankProcess {
    process: Process,
    /// What it last said that it was doing.
    activity: String,
}

/// A reply from the process with this index, or the end of its connection.
type Event = (usize, io::Result<Reply>);

/// Why a run was stopped early.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum StopReason {
    /// It stalled, or a call failed.
    Stalled,
    Cancelled,
    /// With what became of the process.
    ProcessLost(String),
}

pub(super) struct RankPool<'a> {
    /// If there are several, each runs the worker of its index.
    processes: Vec<RankProcess>,
    sender: Sender<Event>,
    events: Receiver<Event>,
    caller: Caller<'a>,
}

impl<'a> RankPool<'a> {
    /// One process on this machine, and then those of the launcher's other ranks.
    pub fn new(caller: Caller<'a>, peers: Vec<TcpStream>) -> Result<Self, GpuError> {
        let (sender, events) = mpsc::channel();
        let mut pool = Self { processes: Vec::new(), sender, events, caller };
        pool.grow_to(1)?;
        peers.into_iter().try_for_each(|stream| pool.add(Process::remote(stream)))?;
        Ok(pool)
    }

    pub fn grow_to(&mut self, count: usize) -> Result<(), GpuError> {
        while self.processes.len() < count {
            self.add(Process::start(self.caller.command, Role::NcclRanks)?)?;
        }
        Ok(())
    }

    fn add(&mut self, process: Process) -> Result<(), GpuError> {
        let (index, sender) = (self.processes.len(), self.sender.clone());
        process.listen(move |reply| _ = sender.send((index, reply)))?;
        self.processes.push(RankProcess { process, activity: "starting".into() });
        Ok(())
    }

    /// Sends each process its command, and waits for all replies.
    pub fn ask(&mut self, command_for: impl Fn(usize) -> Command) -> Result<Vec<Reply>, ReplayError> {
        self.processes.iter().enumerate().for_each(|(index, rank)| rank.process.send(&command_for(index)));
        let mut replies: Vec<Option<Reply>> = self.processes.iter().map(|_| None).collect();
        let mut last_event = Instant::now();
        while replies.iter().any(Option::is_none) {
            let busy = || self.activities(|index| replies[index].is_none());
            if (self.caller.is_cancelled)() {
                return Err(GpuError::Cancelled(busy()).into());
            } else if last_event.elapsed() > SETUP_TIMEOUT {
                return Err(ReplayError::Ranks(format!("nothing happened for {SETUP_TIMEOUT:?}\n{}", busy())));
            }
            let Ok((index, reply)) = self.events.recv_timeout(POLL_INTERVAL) else { continue };
            last_event = Instant::now();
            match reply {
                Ok(Reply::Activity(activity)) => self.processes[index].activity = activity,
                Ok(Reply::Failed(error)) => return Err(self.failure(index, error)),
                Ok(reply) => replies[index] = Some(reply),
                Err(error) => {
                    let cause = self.cause_of_end(index, &error);
                    return Err(ReplayError::Ranks(format!("{cause} while {}", self.processes[index].activity)));
                }
            }
        }
        Ok(replies.into_iter().flatten().collect())
    }

    /// Runs the loaded job, and stops it when no op has ended for a second more than `timeout`.
    /// Returns the report of each process that gave one. After a stop, the pool cannot be used again.
    pub fn run(&mut self, timeout: Nanos) -> Result<(Vec<Report>, Option<StopReason>), ReplayError> {
        self.processes.iter().for_each(|rank| rank.process.send(&Command::Run));
        let mut watchdog = PoolWatchdog::new(self.processes.len(), timeout, Instant::now());
        let mut reports: Vec<Option<Report>> = vec![None; self.processes.len()];
        let mut running = vec![true; self.processes.len()];
        let (mut stop, mut stopped_at) = (None, None);
        while let Some(first_running) = running.iter().position(|running| *running) {
            match self.events.recv_timeout(POLL_INTERVAL) {
                Ok((index, Ok(Reply::Progress(ended)))) => watchdog.progress[index] = Some(ended),
                Ok((index, Ok(Reply::Ran(report)))) => {
                    stop = stop.or(report.failure.as_ref().map(|_| StopReason::Stalled));
                    (reports[index], running[index]) = (Some(*report), false);
                }
                Ok((index, Ok(Reply::Failed(error)))) => return Err(self.failure(index, error)),
                // A process that dies explains its peers' failures, whichever is reported first.
                Ok((index, Err(error))) if !matches!(stop, Some(StopReason::ProcessLost(_))) => {
                    (stop, running[index]) = (Some(StopReason::ProcessLost(self.cause_of_end(index, &error))), false);
                }
                Ok((index, Err(_))) => running[index] = false,
                _ => {}
            }
            stop = stop.or_else(|| (self.caller.is_cancelled)().then_some(StopReason::Cancelled));
            stop = stop.or(watchdog.is_stalled(Instant::now()).then_some(StopReason::Stalled));
            if stop.is_some() && stopped_at.is_none() {
                let unfinished = self.processes.iter().zip(&running).filter(|(_, running)| **running);
                unfinished.for_each(|(rank, _)| rank.process.send(&Command::Stop));
                stopped_at = Some(Instant::now());
            }
            if stopped_at.is_some_and(|time| time.elapsed() > STOP_TIMEOUT) {
                let silent = StopReason::ProcessLost(format!("{} does not answer", self.name(first_running)));
                stop = stop.filter(|stop| *stop != StopReason::Stalled).or(Some(silent));
                break;
            }
        }
        let has_failure = reports.iter().flatten().any(|report| report.failure.is_some());
        if stop == Some(StopReason::Stalled) && !watchdog.has_begun() && !has_failure {
            return Err(ReplayError::Ranks(format!("the run did not begin in {SETUP_TIMEOUT:?}")));
        }
        Ok((reports.into_iter().flatten().collect(), stop))
    }

    fn name(&self, index: usize) -> String {
        if self.processes.len() == 1 { "the rank process".into() } else { format!("the process of worker {index}") }
    }

    fn activities(&self, is_busy: impl Fn(usize) -> bool) -> String {
        let busy = (0..self.processes.len()).filter(|index| is_busy(*index));
        let lines = busy.map(|index| format!("  {} was {}", self.name(index), self.processes[index].activity));
        lines.collect::<Vec<_>>().join("\n")
    }

    fn failure(&self, index: usize, error: ReplayError) -> ReplayError {
        if error.is_bad_input() || self.processes.len() == 1 {
            return error;
        }
        ReplayError::Ranks(format!("worker {index}: {error}"))
    }

    fn cause_of_end(&mut self, index: usize, error: &io::Error) -> String {
        let cause = self.processes[index].process.cause_of_end(error);
        format!("{} {cause}", self.name(index))
    }
}

impl Drop for RankPool<'_> {
    /// Kills all before it waits for any, so that they release their GPUs at the same time.
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(|rank| rank.process.kill());
    }
}

/// The watchdog of a run in several processes. A process that waits for a busy peer has not stalled,
/// so only the sum of their progress counts, and only once all have begun.
struct PoolWatchdog {
    progress: Vec<Option<usize>>,
    watchdog: Watchdog,
    created: Instant,
}

impl PoolWatchdog {
    fn new(processes: usize, timeout: Nanos, now: Instant) -> Self {
        Self { progress: vec![None; processes], watchdog: Watchdog::new(timeout, now), created: now }
    }

    fn has_begun(&self) -> bool {
        self.progress.iter().all(Option::is_some)
    }

    fn is_stalled(&mut self, now: Instant) -> bool {
        // Beginning counts as progress.
        match self.progress.iter().try_fold(1, |sum: usize, ended| Some(sum.wrapping_add((*ended)?))) {
            Some(progress) => self.watchdog.is_stalled(progress, now),
            None => now - self.created > SETUP_TIMEOUT,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_the_silence_of_all_processes_after_all_have_begun() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut watchdog = PoolWatchdog::new(2, Nanos::from_millis(1000), start);
        watchdog.progress[0] = Some(0);
        assert!(!watchdog.is_stalled(at(20)));
        watchdog.progress[1] = Some(0);
        assert!(!watchdog.is_stalled(at(21)));
        watchdog.progress[1] = Some(1);
        assert!(!watchdog.is_stalled(at(24)) && !watchdog.is_stalled(at(26)));
        assert!(watchdog.is_stalled(at(27)));
        assert!(PoolWatchdog::new(1, Nanos::ZERO, start).is_stalled(at(91)));
    }
}
