//! The host threads of one run in a rank process, and the calling thread as their reporter.
//!
//! A host can be stuck inside NCCL for ever. So it keeps its position where the reporter can read
//! it, and a run that is stopped is never cleaned up: the process reports, and waits to be ended.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use debubble_sim::Nanos;

use super::loaded::{Handles, LoadedProgram};
use super::protocol::{Command, IssueMode, Reply, Report, WorkerReport};
use super::ranks::{LocalRanks, Rank};
use crate::child::Parent;
use crate::cuda::GpuError;
use crate::replay::issue_queue::{Issue, IssueQueue};
use crate::replay::stamp_buffer::{Stamp, StampBuffer};

const WATCH_INTERVAL: Duration = Duration::from_millis(5);

/// Long enough for the GPU to have fetched what was issued.
const SETTLING_TIME: Duration = Duration::from_millis(2);

/// A driver that blocks a launch before the start must not hang the run.
const START_TIMEOUT: Duration = Duration::from_secs(2);

const NO_CALL: u32 = u32::MAX;

/// What the threads of a run share.
struct Shared<'a> {
    loaded: &'a LoadedProgram,
    stamp_buffer: &'a StampBuffer,
    /// How many hosts have yet to issue what comes before time zero.
    not_ready: AtomicUsize,
    positions: Vec<Position>,
    failure: OnceLock<String>,
}

/// How far one host has come.
struct Position {
    step_ends: Mutex<Vec<Nanos>>,
    calling: AtomicU32,
}

pub(super) fn run(local: &LocalRanks, loaded: &LoadedProgram, parent: &Parent<Command>) -> Result<Report, GpuError> {
    let stamp_buffer = loaded.new_stamp_buffer()?;
    loaded.work.begin_run()?;
    loaded.queue_start_wait(&stamp_buffer, &local.ranks[0]).unwrap_or_else(|error| parent.fail(error));
    let position = |_| Position { step_ends: Mutex::default(), calling: AtomicU32::new(NO_CALL) };
    let shared = Shared {
        loaded,
        stamp_buffer: &stamp_buffer,
        not_ready: AtomicUsize::new(loaded.workers.len()),
        positions: loaded.workers.iter().map(position).collect(),
        failure: OnceLock::new(),
    };
    thread::scope(|scope| {
        let parts = loaded.workers.iter().zip(&local.ranks).zip(&shared.positions);
        let host = |((own, rank), position)| Host { shared: &shared, own, rank, position };
        let hosts: Vec<_> = parts.map(host).map(|host| scope.spawn(move || host.run())).collect();
        shared.release_start();
        if !shared.watch(parent, || hosts.iter().all(|host| host.is_finished())) {
            let mut report = shared.report();
            report.failure = report.failure.or_else(|| local.ranks.iter().find_map(async_failure));
            parent.finish_with(&Reply::Ran(Box::new(report)));
        }
    });
    loaded.drain()?;
    Ok(Report { tags: loaded.tags()?, readings: loaded.work.end_run()?, ..shared.report() })
}

/// A transfer that fails in NCCL's own threads looks like a hang from outside.
fn async_failure(rank: &Rank) -> Option<String> {
    let errors = rank.comms.iter().filter_map(|(slot, (comm, _))| Some((*slot, comm.async_error().err()?)));
    errors.min_by_key(|(slot, _)| *slot).map(|(_, error)| format!("worker {}: {error}", rank.worker))
}

impl Shared<'_> {
    fn release_start(&self) {
        let began = Instant::now();
        while self.not_ready.load(Relaxed) > 0 && began.elapsed() < START_TIMEOUT {
            thread::yield_now();
        }
        thread::sleep(SETTLING_TIME);
        self.stamp_buffer.release_start();
    }

    fn has_begun(&self) -> bool {
        self.stamp_buffer.has_ended(self.loaded.zero_stamp())
    }

    /// Sends the progress to the parent. False means that the run was stopped, or that a call failed.
    fn watch(&self, parent: &Parent<Command>, all_finished: impl Fn() -> bool) -> bool {
        let mut last_sent = None;
        loop {
            let is_over = all_finished();
            if self.failure.get().is_some() {
                return false;
            }
            if self.has_begun() {
                let steps: usize = self.positions.iter().map(|position| position.step_ends().len()).sum();
                let ended = steps + self.stamp_buffer.stamps().filter(|stamp| stamp.end != 0).count();
                if last_sent.replace(ended) != Some(ended) {
                    parent.send(&Reply::Progress(ended));
                }
                if is_over {
                    return true;
                }
            }
            if parent.requests.recv_timeout(WATCH_INTERVAL).is_ok() {
                return false;
            }
        }
    }

    fn report(&self) -> Report {
        let stamps: Vec<Stamp> = self.stamp_buffer.stamps().collect();
        let zero = stamps[self.loaded.zero_stamp().index()].end;
        let since_zero = |time: u64| (time != 0).then(|| Nanos(time.saturating_sub(zero)));
        let report_of = |(own, position): (&Handles, &Position)| {
            let stamps = self.loaded.program.ops_of(own.worker).map(|op| stamps[op.id().index()]);
            WorkerReport {
                worker: own.worker.0,
                stamps: stamps.map(|stamp| [stamp.ready, stamp.end].map(since_zero)).collect(),
                step_ends: position.step_ends().clone(),
                calling: Some(position.calling.load(Relaxed)).filter(|op| *op != NO_CALL),
            }
        };
        Report {
            workers: self.loaded.workers.iter().zip(&self.positions).map(report_of).collect(),
            failure: self.failure.get().cloned(),
            ..Report::default()
        }
    }
}

impl Position {
    fn step_ends(&self) -> MutexGuard<'_, Vec<Nanos>> {
        self.step_ends.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Host<'a> {
    shared: &'a Shared<'a>,
    own: &'a Handles,
    rank: &'a Rank,
    position: &'a Position,
}

impl Host<'_> {
    fn run(&self) {
        let loaded = self.shared.loaded;
        let issue = if loaded.issue_mode == IssueMode::WhenRunnable { Issue::WhenRunnable } else { Issue::Ahead };
        let mut queue = IssueQueue::new(&loaded.plan.workers[self.own.worker.index()], issue);
        let mut ready = loaded.enter(self.own);
        if loaded.issue_mode == IssueMode::Ahead {
            ready = ready.and_then(|()| self.issue_all(&mut queue));
        }
        self.shared.not_ready.fetch_sub(1, Relaxed);
        if let Err(error) = ready.and_then(|()| self.work(&mut queue)) {
            let place = match self.position.calling.load(Relaxed) {
                NO_CALL => String::new(),
                op => format!(", at {}", loaded.program.op(debubble_sim::OpId(op))),
            };
            _ = self.shared.failure.set(format!("worker {}{place}: {error}", self.own.worker));
        }
    }

    /// It spins, since a sleep would show in the times, and yields, since NCCL's threads spin too.
    fn work(&self, queue: &mut IssueQueue<'_>) -> Result<(), GpuError> {
        while !self.shared.has_begun() {
            thread::yield_now();
        }
        let (zero, steps) = (Instant::now(), &self.shared.loaded.plan.workers[self.own.worker.index()].steps);
        // A step's time runs from the end of the one before, so it covers the issuing in between.
        let mut began = Nanos::ZERO;
        while !queue.is_finished() {
            self.issue_all(queue)?;
            let now = Nanos(zero.elapsed().as_nanos() as u64);
            match steps.get(queue.steps_done) {
                Some(step) if now >= began + step.time && step.until.iter().all(|until| queue.has_passed(*until)) => {
                    self.position.step_ends().push(now);
                    (began, queue.steps_done) = (now, queue.steps_done + 1);
                }
                _ => thread::yield_now(),
            }
        }
        Ok(())
    }

    fn issue_all(&self, queue: &mut IssueQueue<'_>) -> Result<(), GpuError> {
        let Shared { loaded, stamp_buffer, .. } = self.shared;
        queue.issue_all(&|op| stamp_buffer.has_ended(op), &|stream, item, issue_others| {
            let outer = self.position.calling.swap(item.op.0, Relaxed);
            loaded.issue(stamp_buffer, self.own, self.rank, stream, item, issue_others)?;
            self.position.calling.store(outer, Relaxed);
            Ok(())
        })
    }
}
