//! The host threads of one run: one for each worker, and the calling thread as the watchdog.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use debubble_sim::Nanos;

use super::device::{Device, Run};
use crate::cuda::GpuError;
use crate::replay::error::ReplayError;
use crate::replay::issue_queue::{Issue, IssueQueue};
use crate::replay::observe::{HostLog, Observation, observe};
use crate::replay::plan::{Plan, WorkerPlan};
use crate::replay::watchdog::Watchdog;
use crate::replay::work::Work;

const WATCH_INTERVAL: Duration = Duration::from_millis(5);

/// Long enough for the GPU to have fetched what was issued, and for every host thread to be awake.
const SETTLING_TIME: Duration = Duration::from_millis(2);

/// A driver that blocks a launch before the start must not hang the run.
const START_TIMEOUT: Duration = Duration::from_secs(2);

/// How a program is run. Its calibration is run in the same way.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub issue: Issue,
    /// The most blocks that copy one message.
    pub copy_blocks: u64,
}

/// What the threads of a run share.
struct Shared<'a> {
    run: &'a Run<'a>,
    issue: Issue,
    /// How many hosts have yet to issue what comes before their first blocking op.
    not_ready: AtomicUsize,
    /// The host's time when the GPU's was zero.
    zero: OnceLock<Instant>,
    steps_done: AtomicUsize,
    stop: AtomicBool,
    /// Hosts spin, since a sleep would show in the times. With too few cores they must take turns.
    must_yield: bool,
}

pub(super) fn run(
    device: &mut Device,
    plan: &Plan,
    work: &dyn Work,
    settings: Settings,
) -> Result<Observation, ReplayError> {
    let run = device.prepare(plan, work, settings.copy_blocks)?;
    work.begin_run()?;
    run.queue_start_wait(settings.issue)?;
    let shared = Shared {
        run: &run,
        issue: settings.issue,
        not_ready: AtomicUsize::new(plan.workers.len()),
        zero: OnceLock::new(),
        steps_done: AtomicUsize::new(0),
        stop: AtomicBool::new(false),
        must_yield: thread::available_parallelism().is_ok_and(|cores| cores.get() <= plan.workers.len()),
    };
    let logs = thread::scope(|scope| {
        let mut hosts = Vec::new();
        for (index, worker) in plan.workers.iter().enumerate() {
            let host = Host { shared: &shared, plan: worker, index, queue: IssueQueue::new(worker, shared.issue) };
            hosts.push(scope.spawn(move || host.run()));
        }
        shared.start();
        shared.watch(plan.longest_op, || hosts.iter().all(|host| host.is_finished()));
        hosts.into_iter().map(|host| host.join().expect("a host thread does not panic")).collect::<Result<Vec<_>, _>>()
    })?;
    if logs.iter().all(|log| log.stuck.is_empty()) {
        run.drain()?;
    }
    // Stamps are read before the abort, which lets queued kernels through.
    let (stamps, zero): (Vec<_>, _) =
        (run.stamp_buffer.stamps().take(plan.op_count).collect(), run.stamp_buffer.zero());
    run.stamp_buffer.abort();
    run.drain()?;
    let zero = zero.ok_or_else(|| GpuError::failed("CUDA", "the first kernel never ran"))?;
    let mut seen = observe(plan, &stamps, zero, &logs)?;
    if seen.stuck.is_empty() {
        seen.readings = work.end_run()?;
    }
    Ok(seen)
}

impl Shared<'_> {
    fn start(&self) {
        self.wait_until(|| self.not_ready.load(Relaxed) == 0);
        thread::sleep(SETTLING_TIME);
        self.run.stamp_buffer.release_start();
        self.wait_until(|| self.run.stamp_buffer.zero().is_some());
        self.zero.get_or_init(Instant::now);
    }

    fn wait_until(&self, is_done: impl Fn() -> bool) {
        let began = Instant::now();
        while !is_done() && began.elapsed() < START_TIMEOUT {
            self.pause();
        }
    }

    fn watch(&self, longest_op: Nanos, all_finished: impl Fn() -> bool) {
        let mut watchdog = Watchdog::new(longest_op, Instant::now());
        while !all_finished() {
            thread::sleep(WATCH_INTERVAL);
            let ended =
                self.run.stamp_buffer.stamps().filter(|stamp| stamp.end != 0).count() + self.steps_done.load(Relaxed);
            if watchdog.is_stalled(ended, Instant::now()) {
                self.stop.store(true, Relaxed);
            }
        }
    }

    fn pause(&self) {
        if self.must_yield { thread::yield_now() } else { std::hint::spin_loop() }
    }
}

struct Host<'a> {
    shared: &'a Shared<'a>,
    plan: &'a WorkerPlan,
    /// Which worker it is.
    index: usize,
    queue: IssueQueue<'a>,
}

impl Host<'_> {
    fn run(mut self) -> Result<HostLog, GpuError> {
        let ready = self.issue_before_start();
        self.shared.not_ready.fetch_sub(1, Relaxed);
        let log = ready.and_then(|()| self.work());
        if log.is_err() {
            self.shared.stop.store(true, Relaxed);
        }
        log
    }

    /// Issuing takes no time by the rules, so as much as possible is issued before time zero.
    fn issue_before_start(&mut self) -> Result<(), GpuError> {
        self.shared.run.enter(self.index)?;
        if self.shared.issue == Issue::Ahead { self.issue_all() } else { Ok(()) }
    }

    fn work(&mut self) -> Result<HostLog, GpuError> {
        let zero = loop {
            match self.shared.zero.get() {
                Some(zero) => break *zero,
                None => self.shared.pause(),
            }
        };
        let mut step_ends: Vec<Nanos> = Vec::with_capacity(self.plan.steps.len());
        while !self.queue.is_finished() && !self.shared.stop.load(Relaxed) {
            self.issue_all()?;
            let now = Nanos(zero.elapsed().as_nanos() as u64);
            // A step's time runs from the end of the one before, so it covers the issuing in between.
            let began = step_ends.last().copied().unwrap_or_default();
            match self.plan.steps.get(step_ends.len()) {
                Some(step)
                    if now >= began + step.time
                        && step.until.iter().all(|position| self.queue.has_passed(*position)) =>
                {
                    step_ends.push(now);
                    self.queue.steps_done += 1;
                    self.shared.steps_done.fetch_add(1, Relaxed);
                }
                _ => self.shared.pause(),
            }
        }
        Ok(HostLog { step_ends, stuck: self.queue.heads().collect() })
    }

    fn issue_all(&mut self) -> Result<(), GpuError> {
        let (run, worker) = (self.shared.run, self.index);
        self.queue.issue_all(&|op| run.stamp_buffer.has_ended(op), &|stream, item, issue_others| {
            run.issue(worker, stream, item, issue_others)
        })
    }
}
