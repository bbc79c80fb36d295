//! Timing the steps of a pass on a cluster.

use std::cell::RefCell;

use debubble_sim::internal::{Cluster, LinkOp, Traffic};
use debubble_sim::{Bytes, Collective, Nanos};
use foldhash::HashMap;

use super::experts::ALL_TO_ALL;
use super::{Activity, Calibration, Constants, Kernel, Step, Transfer};
use crate::hardware::{Hardware, Operator, ProductPass};
use crate::job::{Job, Ranks};

/// The host's time for one call into PyTorch: 3 ms were measured for the 30 of a Llama layer's forward and backward.
const LAUNCH_SECONDS: f64 = 100e-6;

/// Times steps for one job.
pub struct Timer<'a> {
    pub hardware: &'a Hardware,
    pub cluster: &'a Cluster,
    pub constants: Constants,
    calibration: Calibration,
    /// How many times longer kernels take on the job's slowest GPU than in the table.
    slowdown: f64,
    /// The table's time for each operator so far. Layers repeat theirs, and a ring does so once for each rank.
    known: RefCell<HashMap<Operator, Nanos>>,
}

/// The time of a pass, and where it goes.
#[derive(Clone, Debug, Default)]
pub struct PassTime {
    pub total: Nanos,
    /// Its kernels alone, at the table's speed.
    pub device: Nanos,
    /// The parts of `total` in which the GPU only waits for transfers.
    pub exposed: Vec<Exposed>,
    by_activity: [Nanos; Activity::ALL.len()],
    host: Nanos,
}

/// All transfers of one kind in a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exposed {
    pub activity: Activity,
    pub operation: LinkOp,
    pub ranks: Ranks,
    /// Of the largest.
    pub bytes: Bytes,
    /// What no kernel hides.
    pub time: Nanos,
}

impl PassTime {
    /// The part of the total that goes to `activity`. Transfers count where they block, or slow the kernels beside them.
    pub fn of(&self, activity: Activity) -> Nanos {
        self.by_activity[activity as usize]
    }

    pub(super) fn spend(&mut self, activity: Activity, time: Nanos) {
        self.total += time;
        self.by_activity[activity as usize] += time;
    }

    fn expose(&mut self, transfer: &Transfer, time: Nanos) {
        let Transfer { activity, operation, ranks, bytes, .. } = *transfer;
        self.spend(activity, time);
        match self
            .exposed
            .iter_mut()
            .find(|known| (known.activity, known.operation, known.ranks) == (activity, operation, ranks))
        {
            Some(known) => (known.time, known.bytes) = (known.time + time, known.bytes.max(Bytes(bytes))),
            None => self.exposed.push(Exposed { activity, operation, ranks, bytes: Bytes(bytes), time }),
        }
    }
}

fn scaled(time: Nanos, factor: f64) -> Nanos {
    Nanos((time.0 as f64 * factor).round() as u64)
}

impl<'a> Timer<'a> {
    pub fn new(
        hardware: &'a Hardware,
        cluster: &'a Cluster,
        job: &Job,
        constants: Constants,
        calibration: Calibration,
    ) -> Self {
        // The largest of n normal draws lies about this many standard deviations above their mean.
        let deviations = (2.0 * f64::from(job.gpus).ln()).sqrt();
        let slowdown = 1.0 + constants.gpu_spread * deviations;
        Self { hardware, cluster, constants, calibration, slowdown, known: RefCell::default() }
    }

    pub fn gpus_per_node(&self) -> u32 {
        self.cluster.gpus_per_node.unwrap_or(u32::MAX).max(1)
    }

    /// A pass cannot end before the host has launched it all.
    pub fn pass(&self, steps: &[Step]) -> PassTime {
        self.pass_of(steps, &|_| true)
    }

    /// A backward as I and W.
    pub fn split_backward(&self, steps: &[Step]) -> (PassTime, Nanos) {
        let is_for_weight = |kernel: &Kernel| {
            matches!(
                kernel.operator,
                Operator::Product(_, ProductPass::WeightGradient | ProductPass::WeightGradientBf16)
            )
        };
        let mut weight = Nanos::ZERO;
        for step in steps {
            step.walk(&mut |step| match step {
                Step::Kernel(kernel) if is_for_weight(kernel) => weight += self.kernel(kernel),
                _ => {}
            });
        }
        (self.pass_of(steps, &|kernel| !is_for_weight(kernel)), weight)
    }

    fn pass_of(&self, steps: &[Step], runs: &dyn Fn(&Kernel) -> bool) -> PassTime {
        let mut pass = PassTime::default();
        self.add_steps(&mut pass, steps, runs);
        pass.spend(Activity::Host, scaled(pass.host, self.calibration.host) - pass.total);
        pass
    }

    fn add_steps(&self, pass: &mut PassTime, steps: &[Step], runs: &dyn Fn(&Kernel) -> bool) {
        for step in steps {
            match step {
                Step::Kernel(kernel) if runs(kernel) => {
                    let device = self.in_table(kernel);
                    pass.device += device;
                    pass.host += Nanos::from_seconds(kernel.launches * LAUNCH_SECONDS);
                    pass.spend(kernel.activity, self.slowed(kernel, device));
                }
                Step::Kernel(_) => {}
                Step::Transfer(transfer, beside) => {
                    let (start, time) = (pass.total, self.transfer(transfer));
                    self.add_steps(pass, beside, runs);
                    let hidden = time.min(pass.total - start);
                    pass.host += Nanos::from_seconds(transfer.share * LAUNCH_SECONDS);
                    pass.spend(transfer.activity, self.contention(hidden));
                    pass.expose(transfer, time - hidden);
                }
                Step::Host(time) => pass.host += *time,
                Step::Sync(time) => pass.spend(Activity::Host, self.stall(*time)),
            }
        }
    }

    /// A kernel's time on the job's slowest GPU.
    pub fn kernel(&self, kernel: &Kernel) -> Nanos {
        self.slowed(kernel, self.in_table(kernel))
    }

    fn in_table(&self, kernel: &Kernel) -> Nanos {
        let mut known = self.known.borrow_mut();
        scaled(*known.entry(kernel.operator).or_insert_with(|| self.hardware.time(&kernel.operator)), kernel.repeats)
    }

    /// No calibration takes a kernel past the GPU's peak.
    fn slowed(&self, kernel: &Kernel, device: Nanos) -> Nanos {
        let least = kernel.repeats * self.hardware.gpu.least_seconds(&kernel.operator);
        let factor = match kernel.operator {
            Operator::Product(..) => self.calibration.products,
            Operator::Attention(..) => self.calibration.attention,
            _ => self.calibration.memory_bound,
        };
        scaled(device, self.slowdown * factor).max(Nanos::from_seconds(least))
    }

    /// A wait for the host, on the user's cluster.
    pub fn stall(&self, time: Nanos) -> Nanos {
        scaled(time, self.calibration.host)
    }

    /// What kernels lose while a transfer runs beside them for so long.
    pub fn contention(&self, hidden: Nanos) -> Nanos {
        scaled(hidden, self.constants.overlap_slowdown)
    }

    pub fn transfer(&self, transfer: &Transfer) -> Nanos {
        let Transfer { operation, ranks, bytes, .. } = *transfer;
        let time = match transfer.network_bytes {
            None => self.among(operation, Bytes(bytes), ranks),
            // The two hops are pipelined, so the slower one counts.
            Some(network_bytes) => {
                let inside = Ranks { size: ranks.size.min(self.gpus_per_node()), stride: 1 };
                let network = if network_bytes > 0 { self.send(Bytes(network_bytes), 2) } else { Nanos::ZERO };
                self.among(operation, Bytes(bytes), inside).max(network)
            }
        };
        let is_exchange = transfer.activity == Activity::ExpertParallel && operation == ALL_TO_ALL;
        scaled(time, transfer.share * if is_exchange { self.constants.exchange_slowdown } else { 1.0 })
    }

    /// A collective on a whole buffer of `bytes`.
    pub fn collective(&self, collective: Collective, bytes: Bytes, ranks: Ranks) -> Nanos {
        self.among(LinkOp::Collective(collective), bytes, ranks)
    }

    /// One message between two GPUs, on one node or two.
    pub fn send(&self, bytes: Bytes, nodes: u32) -> Nanos {
        self.link(Traffic::new(LinkOp::Send, bytes, 2, nodes))
    }

    /// What `ranks` do in `operation`. A send is one hop of their ring, and the slowest.
    pub fn traffic(&self, operation: LinkOp, bytes: Bytes, ranks: Ranks) -> Traffic {
        let span = u64::from(ranks.size) * u64::from(ranks.stride);
        let nodes = span.div_ceil(self.gpus_per_node().into()).min(ranks.size.into()) as u32;
        match operation {
            LinkOp::Send => Traffic::new(operation, bytes, 2, nodes.min(2)),
            _ => Traffic::new(operation, bytes, ranks.size, nodes),
        }
    }

    fn among(&self, operation: LinkOp, bytes: Bytes, ranks: Ranks) -> Nanos {
        self.link(self.traffic(operation, bytes, ranks))
    }

    fn link(&self, traffic: Traffic) -> Nanos {
        scaled(self.cluster.time(traffic), self.calibration.links)
    }
}
