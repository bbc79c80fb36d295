//! The GPUs that run one worker of a pipeline, and the groups that they form.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use debubble_sim::internal::{Cluster, LinkOp, Traffic};
use debubble_sim::{ActionKind, Bytes, Collective, Nanos, WorkerId};

use crate::pipeline::Work;

/// The copies of each worker of a pipeline.
#[derive(Clone, Debug, PartialEq)]
pub struct Replicas {
    /// How many there are. Each is a worker of the program.
    pub count: u32,
    /// Those that hold the same weights.
    pub dense: Group,
    /// Those that hold the same experts. `None` is the same as `dense`.
    pub experts: Option<Group>,
    /// The size and the time of an all-reduce between the first and the last stage, before the update.
    pub tied_embeddings: Option<(Bytes, Nanos)>,
}

impl Replicas {
    /// The members of `dense`, and no others.
    pub fn new(dense: Group) -> Self {
        Self { count: dense.size, dense, experts: None, tied_embeddings: None }
    }

    pub(super) fn of_cluster(cluster: &Arc<Cluster>) -> Self {
        Self::new(Group { size: cluster.replicas, stride: 1, time: GroupTime::Links(cluster.clone()) })
    }
}

/// How the copies of a worker divide into communicators: each has `size` members, `stride` apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub(crate) size: u32,
    pub(crate) stride: u32,
    time: GroupTime,
}

type TimeFn = dyn Fn(Collective, Bytes, WorkerId) -> Nanos + Send + Sync + RefUnwindSafe;

#[derive(Clone)]
enum GroupTime {
    /// It is left for [`Program::fill_transfer_times`](debubble_sim::Program::fill_transfer_times).
    Unknown,
    Links(Arc<Cluster>),
    Given(Arc<TimeFn>),
}

impl Group {
    /// A group whose collectives have no times yet. `size` times `stride` must divide the copies of a worker.
    pub fn new(size: u32, stride: u32) -> Self {
        Self { size: size.max(1), stride: stride.max(1), time: GroupTime::Unknown }
    }

    /// Times its collectives, from their kind, their whole buffer and the worker of the pipeline.
    #[must_use]
    pub fn timed(
        self,
        time: impl Fn(Collective, Bytes, WorkerId) -> Nanos + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { time: GroupTime::Given(Arc::new(time)), ..self }
    }

    pub(crate) fn time(&self, collective: Collective, bytes: Bytes, worker: WorkerId) -> Option<Nanos> {
        match &self.time {
            GroupTime::Unknown => None,
            GroupTime::Links(cluster) => Some(cluster.time(replica_traffic(cluster, collective, bytes, worker))),
            GroupTime::Given(time) => Some(time(collective, bytes, worker)),
        }
    }
}

impl PartialEq for GroupTime {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown, Self::Unknown) => true,
            (Self::Links(one), Self::Links(other)) => one == other,
            (Self::Given(one), Self::Given(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

impl fmt::Debug for GroupTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "Unknown",
            Self::Links(_) => "Links",
            Self::Given(_) => "Given",
        })
    }
}

/// Collectives inside a stage's actions that compute does not hide, such as those of tensor parallelism.
///
/// Their times are a part of the actions' times. They run as one op on the compute stream, after the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct ExposedCollective {
    /// What the op and its communicator are called.
    pub name: String,
    /// One without a root.
    pub collective: Collective,
    /// The whole buffer.
    pub bytes: Bytes,
    /// Who takes part. Its own times are not used.
    pub group: Group,
    /// Its part of F.
    pub forward: Nanos,
    /// Of B.
    pub backward: Nanos,
    /// Of I.
    pub backward_input: Nanos,
    /// Of W.
    pub backward_weight: Nanos,
    /// Of an overlapped pair whose forward is on this stage.
    pub pair: Nanos,
}

impl ExposedCollective {
    pub(crate) fn time(&self, work: Work) -> Nanos {
        let Work::Single(action) = work else { return self.pair };
        match action.kind {
            ActionKind::Forward => self.forward,
            ActionKind::Backward => self.backward,
            ActionKind::BackwardInput => self.backward_input,
            _ => self.backward_weight,
        }
    }
}

/// A collective over the replicas of one worker.
pub(super) fn replica_traffic(cluster: &Cluster, collective: Collective, bytes: Bytes, worker: WorkerId) -> Traffic {
    let first = WorkerId(worker.0 * cluster.replicas);
    cluster.traffic_in_row(LinkOp::Collective(collective), bytes, first, cluster.replicas)
}
