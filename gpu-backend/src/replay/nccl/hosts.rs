//! The host threads of one run in a rank process, and the calling thread as their reporter.
//!
//! A host can be stuck inside NCCL for good. So it keeps its position where the reporter can read
//! it, and a run that is stopped is never wound up: the process reports, and waits to be ended.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use debubble_sim::Nanos;

use super::process::{Desk, Leader, Rank};
use super::protocol::{Pace, Reply, Report, WorkerReport};
use super::stage::{Handles, Stage};
use crate::cuda::GpuError;
use crate::replay::backlog::{Backlog, Issue};
use crate::replay::board::{Board, Stamp};

const WATCH_INTERVAL: Duration = Duration::from_millis(5);

/// Long enough for the GPU to have fetched what was issued.
const SETTLING_TIME: Duration = Duration::from_millis(2);

/// A driver that blocks a launch while the gate is closed must not hang the start.
const START_TIME_OUT: Duration = Duration::from_secs(2);

const NO_CALL: u32 = u32::MAX;

/// What the threads of a run share.
struct Shared<'a> {
    stage: &'a Stage,
    board: &'a Board,
    /// How many hosts have yet to issue what comes before time zero.
    unprimed: AtomicUsize,
    positions: Vec<Position>,
    failure: OnceLock<String>,
}

/// Where one host stands.
struct Position {
    step_ends: Mutex<Vec<Nanos>>,
    calling: AtomicU32,
}

pub(super) fn run(desk: &Desk, stage: &Stage, leader: &Leader) -> Result<Report, GpuError> {
    let board = stage.new_board()?;
    stage.work.begin_run()?;
    stage.close_gate(&board, &desk.ranks[0]).unwrap_or_else(|error| leader.give_up(&error.into()));
    let position = |_| Position { step_ends: Mutex::default(), calling: AtomicU32::new(NO_CALL) };
    let shared = Shared {
        stage,
        board: &board,
        unprimed: AtomicUsize::new(stage.workers.len()),
        positions: stage.workers.iter().map(position).collect(),
        failure: OnceLock::new(),
    };
    thread::scope(|scope| {
        let parts = stage.workers.iter().zip(&desk.ranks).zip(&shared.positions);
        let host = |((own, rank), position)| Host { shared: &shared, own, rank, position };
        let hosts: Vec<_> = parts.map(host).map(|host| scope.spawn(move || host.run())).collect();
        shared.open_gate();
        if !shared.watch(leader, || hosts.iter().all(|host| host.is_finished())) {
            let mut report = shared.report();
            report.failure = report.failure.or_else(|| desk.ranks.iter().find_map(async_failure));
            leader.finish_with(&Reply::Ran(Box::new(report)));
        }
    });
    stage.drain()?;
    Ok(Report { tags: stage.tags()?, readings: stage.work.end_run()?, ..shared.report() })
}

/// A transfer that fails in NCCL's own threads looks like a hang from outside.
fn async_failure(rank: &Rank) -> Option<String> {
    let errors = rank.comms.iter().filter_map(|(slot, (comm, _))| Some((*slot, comm.health().err()?)));
    errors.min_by_key(|(slot, _)| *slot).map(|(_, error)| format!("worker {}: {error}", rank.worker))
}

impl Shared<'_> {
    fn open_gate(&self) {
        let began = Instant::now();
        while self.unprimed.load(Relaxed) > 0 && began.elapsed() < START_TIME_OUT {
            thread::yield_now();
        }
        thread::sleep(SETTLING_TIME);
        self.board.open_gate();
    }

    fn has_begun(&self) -> bool {
        self.board.has_ended(self.stage.zero_stamp())
    }

    /// Tells the leader of progress. False means that the run was stopped, or that a call failed.
    fn watch(&self, leader: &Leader, all_finished: impl Fn() -> bool) -> bool {
        let mut told = None;
        loop {
            let is_over = all_finished();
            if self.failure.get().is_some() {
                return false;
            }
            if self.has_begun() {
                let steps: usize = self.positions.iter().map(|position| position.step_ends().len()).sum();
                let ended = steps + self.board.stamps().filter(|stamp| stamp.end != 0).count();
                if told.replace(ended) != Some(ended) {
                    leader.tell(&Reply::Progress(ended));
                }
                if is_over {
                    return true;
                }
            }
            if leader.orders.recv_timeout(WATCH_INTERVAL).is_ok() {
                return false;
            }
        }
    }

    fn report(&self) -> Report {
        let stamps: Vec<Stamp> = self.board.stamps().collect();
        let zero = stamps[self.stage.zero_stamp().index()].end;
        let since_zero = |time: u64| (time != 0).then(|| Nanos(time.saturating_sub(zero)));
        let report_of = |(own, position): (&Handles, &Position)| {
            let stamps = self.stage.program.ops_of(own.worker).map(|op| stamps[op.id().index()]);
            WorkerReport {
                worker: own.worker.0,
                stamps: stamps.map(|stamp| [stamp.ready, stamp.end].map(since_zero)).collect(),
                step_ends: position.step_ends().clone(),
                calling: Some(position.calling.load(Relaxed)).filter(|op| *op != NO_CALL),
            }
        };
        Report {
            workers: self.stage.workers.iter().zip(&self.positions).map(report_of).collect(),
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
        let stage = self.shared.stage;
        let issue = if stage.pace == Pace::WhenRunnable { Issue::WhenRunnable } else { Issue::Ahead };
        let mut backlog = Backlog::new(&stage.plan.workers[self.own.worker.index()], issue);
        let mut primed = stage.enter(self.own);
        if stage.pace == Pace::Ahead {
            primed = primed.and_then(|()| self.issue_all(&mut backlog));
        }
        self.shared.unprimed.fetch_sub(1, Relaxed);
        if let Err(error) = primed.and_then(|()| self.work(&mut backlog)) {
            let place = match self.position.calling.load(Relaxed) {
                NO_CALL => String::new(),
                op => format!(", at {}", stage.program.op(debubble_sim::OpId(op))),
            };
            _ = self.shared.failure.set(format!("worker {}{place}: {error}", self.own.worker));
        }
    }

    /// It spins, since a sleep would show in the times, and yields, since NCCL's threads spin too.
    fn work(&self, backlog: &mut Backlog<'_>) -> Result<(), GpuError> {
        while !self.shared.has_begun() {
            thread::yield_now();
        }
        let (zero, steps) = (Instant::now(), &self.shared.stage.plan.workers[self.own.worker.index()].steps);
        // A step's time runs from the end of the one before, so it covers the issuing in between.
        let mut began = Nanos::ZERO;
        while !backlog.is_finished() {
            self.issue_all(backlog)?;
            let now = Nanos(zero.elapsed().as_nanos() as u64);
            match steps.get(backlog.steps_done) {
                Some(step) if now >= began + step.time && step.until.iter().all(|mark| backlog.has_passed(*mark)) => {
                    self.position.step_ends().push(now);
                    (began, backlog.steps_done) = (now, backlog.steps_done + 1);
                }
                _ => thread::yield_now(),
            }
        }
        Ok(())
    }

    fn issue_all(&self, backlog: &mut Backlog<'_>) -> Result<(), GpuError> {
        let Shared { stage, board, .. } = self.shared;
        backlog.issue_all(&|op| board.has_ended(op), &|stream, item, meanwhile| {
            let outer = self.position.calling.swap(item.op.0, Relaxed);
            stage.issue(board, self.own, self.rank, stream, item, meanwhile)?;
            self.position.calling.store(outer, Relaxed);
            Ok(())
        })
    }
}
