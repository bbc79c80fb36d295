//! The leader's lines to the rank processes.
//!
//! Dropping a crew ends its processes, which frees their GPUs whatever they were doing. A rank
//! process also ends when its line closes, so none outlives the leader.

use std::io::{self, BufReader, Read};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use debubble_sim::Nanos;

use super::RANK_COMMAND;
use super::protocol::{Order, Reply, Report, read_line, write_line};
use crate::replay::ReplayError;
use crate::replay::queues::QUEUES;
use crate::replay::watchdog::Watchdog;

/// The longest silence of all processes while they set up. One communicator of a large job can take many seconds.
const SET_UP_TIME_OUT: Duration = Duration::from_secs(90);

/// How long a process may take to say where it stands.
const STOP_TIME_OUT: Duration = Duration::from_secs(3);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Starts a rank process that takes its orders from `line`.
pub(super) fn spawn_rank(line: OwnedFd) -> Result<Child, ReplayError> {
    let spawn = || {
        let mut command = Command::new(env::current_exe()?);
        // NCCL logs to standard output, which is the result's.
        command.arg(RANK_COMMAND).stdin(line).stdout(io::stderr());
        // A fixed address would serve one communicator only.
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", QUEUES.to_string()).env_remove("NCCL_COMM_ID");
        // Calls must block, and launches must not, or the rules under test are not NCCL's usual ones.
        command.env_remove("NCCL_COMM_BLOCKING").env_remove("CUDA_LAUNCH_BLOCKING");
        // Out of the terminal's group it survives Ctrl-C, to say where it stood.
        command.process_group(0).spawn()
    };
    spawn().map_err(cannot_start)
}

fn cannot_start(error: io::Error) -> ReplayError {
    ReplayError::Ranks(format!("a rank process could not be started: {error}"))
}

enum Line {
    Child(UnixStream, Child),
    Remote(TcpStream),
}

struct Member {
    line: Line,
    /// What it last said that it was doing.
    doing: String,
}

/// A reply from the process with this number, or the end of its line.
type News = (usize, io::Result<Reply>);

/// Why a run was cut short.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cut {
    /// It stalled, or a call failed.
    Stalled,
    Interrupted,
    /// With the process's fate, in words.
    Lost(String),
}

pub(super) struct Crew {
    /// With several, each runs the worker of its number.
    members: Vec<Member>,
    sender: Sender<News>,
    news: Receiver<News>,
}

impl Crew {
    /// One process on this machine, and then the launcher's others.
    pub fn new(followers: Vec<TcpStream>) -> Result<Self, ReplayError> {
        let (sender, news) = mpsc::channel();
        let mut crew = Self { members: Vec::new(), sender, news };
        crew.grow_to(1)?;
        for stream in followers {
            stream.set_write_timeout(Some(SET_UP_TIME_OUT)).map_err(cannot_start)?;
            crew.add(stream.try_clone().map_err(cannot_start)?, Line::Remote(stream));
        }
        Ok(crew)
    }

    pub fn grow_to(&mut self, count: usize) -> Result<(), ReplayError> {
        while self.members.len() < count {
            let (ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
            ours.set_write_timeout(Some(SET_UP_TIME_OUT)).map_err(cannot_start)?;
            self.add(ours.try_clone().map_err(cannot_start)?, Line::Child(ours, spawn_rank(theirs.into())?));
        }
        Ok(())
    }

    fn add(&mut self, input: impl Read + Send + 'static, line: Line) {
        let (number, sender) = (self.members.len(), self.sender.clone());
        thread::spawn(move || {
            let mut input = BufReader::new(input);
            loop {
                let reply = read_line(&mut input);
                let is_last = reply.is_err();
                if sender.send((number, reply)).is_err() || is_last {
                    break;
                }
            }
        });
        self.members.push(Member { line, doing: "starting".into() });
    }

    /// Gives each process its order, and waits for all answers.
    pub fn ask(&mut self, order_of: impl Fn(usize) -> Order) -> Result<Vec<Reply>, ReplayError> {
        (0..self.members.len()).for_each(|number| self.tell(number, &order_of(number)));
        let mut answers: Vec<Option<Reply>> = self.members.iter().map(|_| None).collect();
        let mut last_news = Instant::now();
        while answers.iter().any(Option::is_none) {
            let busy = || self.activities(|number| answers[number].is_none());
            if INTERRUPTED.load(Relaxed) {
                return Err(ReplayError::Interrupted(busy()));
            } else if last_news.elapsed() > SET_UP_TIME_OUT {
                return Err(ReplayError::Ranks(format!("nothing happened for {SET_UP_TIME_OUT:?}\n{}", busy())));
            }
            let Ok((number, reply)) = self.news.recv_timeout(POLL_INTERVAL) else { continue };
            last_news = Instant::now();
            match reply {
                Ok(Reply::Doing(doing)) => self.members[number].doing = doing,
                Ok(Reply::Failed { message, is_bad_input }) => return Err(self.failure(number, message, is_bad_input)),
                Ok(answer) => answers[number] = Some(answer),
                Err(error) => {
                    let fate = self.fate(number, &error);
                    return Err(ReplayError::Ranks(format!("{fate} while {}", self.members[number].doing)));
                }
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }

    /// Runs the loaded job, and stops it when no op has ended for a second more than `patience`.
    /// Returns the report of each process that gave one. After a cut the crew is of no more use.
    pub fn run(&mut self, patience: Nanos) -> Result<(Vec<Report>, Option<Cut>), ReplayError> {
        (0..self.members.len()).for_each(|number| self.tell(number, &Order::Run));
        let mut vigil = Vigil::new(self.members.len(), patience, Instant::now());
        let mut reports: Vec<Option<Report>> = vec![None; self.members.len()];
        let mut silent = vec![true; self.members.len()];
        let (mut cut, mut stopped_at) = (None, None);
        while let Some(first_silent) = silent.iter().position(|silent| *silent) {
            match self.news.recv_timeout(POLL_INTERVAL) {
                Ok((number, Ok(Reply::Progress(ended)))) => vigil.progress[number] = Some(ended),
                Ok((number, Ok(Reply::Ran(report)))) => {
                    cut = cut.or(report.failure.as_ref().map(|_| Cut::Stalled));
                    (reports[number], silent[number]) = (Some(*report), false);
                }
                Ok((number, Ok(Reply::Failed { message, is_bad_input }))) => {
                    return Err(self.failure(number, message, is_bad_input));
                }
                // A death explains its peers' failures, whichever was heard of first.
                Ok((number, Err(error))) if !matches!(cut, Some(Cut::Lost(_))) => {
                    (cut, silent[number]) = (Some(Cut::Lost(self.fate(number, &error))), false);
                }
                Ok((number, Err(_))) => silent[number] = false,
                _ => {}
            }
            cut = cut.or(INTERRUPTED.load(Relaxed).then_some(Cut::Interrupted));
            cut = cut.or(vigil.is_stalled(Instant::now()).then_some(Cut::Stalled));
            if cut.is_some() && stopped_at.is_none() {
                (0..silent.len()).filter(|number| silent[*number]).for_each(|number| self.tell(number, &Order::Stop));
                stopped_at = Some(Instant::now());
            }
            if stopped_at.is_some_and(|time| time.elapsed() > STOP_TIME_OUT) {
                let mute = Cut::Lost(format!("{} does not answer", self.name(first_silent)));
                cut = cut.filter(|cut| *cut != Cut::Stalled).or(Some(mute));
                break;
            }
        }
        if cut == Some(Cut::Stalled) && !vigil.has_begun() && reports.iter().flatten().all(|it| it.failure.is_none()) {
            return Err(ReplayError::Ranks(format!("the run did not begin in {SET_UP_TIME_OUT:?}")));
        }
        Ok((reports.into_iter().flatten().collect(), cut))
    }

    /// A line that cannot be written is closed, and its reader says so.
    fn tell(&self, number: usize, order: &Order) {
        _ = match &self.members[number].line {
            Line::Child(stream, _) => write_line(stream, order).or_else(|_| stream.shutdown(Shutdown::Both)),
            Line::Remote(stream) => write_line(stream, order).or_else(|_| stream.shutdown(Shutdown::Both)),
        };
    }

    fn name(&self, number: usize) -> String {
        if self.members.len() == 1 { "the rank process".into() } else { format!("the process of worker {number}") }
    }

    fn activities(&self, is_busy: impl Fn(usize) -> bool) -> String {
        let busy = (0..self.members.len()).filter(|number| is_busy(*number));
        let lines = busy.map(|number| format!("  {} was {}", self.name(number), self.members[number].doing));
        lines.collect::<Vec<_>>().join("\n")
    }

    fn failure(&self, number: usize, message: String, is_bad_input: bool) -> ReplayError {
        match self.members.len() {
            _ if is_bad_input => ReplayError::Unsuitable(message),
            1 => ReplayError::Ranks(message),
            _ => ReplayError::Ranks(format!("worker {number}: {message}")),
        }
    }

    /// What became of a process whose line has ended.
    fn fate(&mut self, number: usize, error: &io::Error) -> String {
        let name = self.name(number);
        let status = match &mut self.members[number].line {
            // Killing one that is dying already does not change its status.
            Line::Child(_, child) => child.kill().and_then(|()| child.wait()).ok(),
            Line::Remote(_) => None,
        };
        match status {
            _ if error.kind() == io::ErrorKind::InvalidData => format!("{name} was not understood ({error})"),
            Some(status) => format!("{name} died ({status})"),
            None => format!("{name} died or was cut off"),
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for member in &mut self.members {
            _ = match &mut member.line {
                Line::Child(_, child) => child.kill(),
                Line::Remote(stream) => stream.shutdown(Shutdown::Both),
            };
        }
        for member in &mut self.members {
            if let Line::Child(_, child) = &mut member.line {
                _ = child.wait();
            }
        }
    }
}

/// The watchdog of a run in several processes. One that waits for a busy peer has not stalled, so
/// only the sum of their progress counts, and only once all have begun.
struct Vigil {
    progress: Vec<Option<usize>>,
    watchdog: Watchdog,
    ordered: Instant,
}

impl Vigil {
    fn new(processes: usize, patience: Nanos, now: Instant) -> Self {
        Self { progress: vec![None; processes], watchdog: Watchdog::new(patience, now), ordered: now }
    }

    fn has_begun(&self) -> bool {
        self.progress.iter().all(Option::is_some)
    }

    fn is_stalled(&mut self, now: Instant) -> bool {
        match self.progress.iter().copied().sum::<Option<usize>>() {
            // Beginning counts as progress.
            Some(ended) => self.watchdog.is_stalled(ended + 1, now),
            None => now - self.ordered > SET_UP_TIME_OUT,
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
        let mut vigil = Vigil::new(2, Nanos::from_millis(1000), start);
        vigil.progress[0] = Some(0);
        assert!(!vigil.is_stalled(at(20)));
        vigil.progress[1] = Some(0);
        assert!(!vigil.is_stalled(at(21)));
        vigil.progress[1] = Some(1);
        assert!(!vigil.is_stalled(at(24)) && !vigil.is_stalled(at(26)));
        assert!(vigil.is_stalled(at(27)));
        assert!(Vigil::new(1, Nanos::ZERO, start).is_stalled(at(91)));
    }
}
