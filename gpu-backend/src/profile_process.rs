//! The profiler in a child process: the caller's side, and the child's.

use debubble_model::hardware::Shape;
use debubble_model::{Measurement, ModelShape, PointKey, TableSource};
use serde::{Deserialize, Serialize};

use crate::child::{Caller, Client, Parent, Role};
use crate::cuda::GpuError;
use crate::profile::{OperatorOutcome, ProfileEffort, Profiler};

/// The reply to each is a `Result<_, GpuError>`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Prepare { model: ModelShape, upcoming: Vec<PointKey> },
    Measure { model: ModelShape, key: PointKey, effort: ProfileEffort },
    MeasureOperators { upcoming: Vec<Shape>, count: usize, effort: ProfileEffort },
}

/// Measures operators, and the parts of a transformer, on the first visible GPU. Dropping it frees the GPU.
pub struct ProfilerProcess<'a> {
    child: Client<'a>,
    source: TableSource,
}

impl<'a> ProfilerProcess<'a> {
    /// Starts the child, which opens the GPU with cuBLAS and cuDNN.
    pub fn open(caller: Caller<'a>) -> Result<Self, GpuError> {
        let mut child = Client::start(caller, Role::Profiler)?;
        Ok(Self { source: child.receive::<_, GpuError>()?, child })
    }

    /// The GPU and the libraries.
    pub fn source(&self) -> &TableSource {
        &self.source
    }

    /// Compiles attention for the next few of `upcoming` on all cores, if the first needs it. This is
    /// optional, and saves most of the time of a scan.
    pub fn prepare(&mut self, model: &ModelShape, upcoming: &[PointKey]) -> Result<(), GpuError> {
        self.child.call(&Request::Prepare { model: model.clone(), upcoming: upcoming.to_vec() })
    }

    /// Measures one point. After [`GpuError::OutOfMemory`] the profiler can go on.
    pub fn measure(
        &mut self,
        model: &ModelShape,
        key: PointKey,
        effort: ProfileEffort,
    ) -> Result<Measurement, GpuError> {
        self.child.call(&Request::Measure { model: model.clone(), key, effort })
    }

    /// Measures the first `count` of `upcoming` in one loop. A shape that the GPU cannot run fails alone.
    pub fn measure_operators(
        &mut self,
        upcoming: Vec<Shape>,
        count: usize,
        effort: ProfileEffort,
    ) -> Result<Vec<OperatorOutcome>, GpuError> {
        self.child.call(&Request::MeasureOperators { upcoming, count, effort })
    }
}

pub(crate) fn serve(parent: &Parent<Request>) {
    let profiler = Profiler::open();
    parent.send(&profiler.as_ref().map(Profiler::source));
    let Ok(profiler) = profiler else { return };
    for request in &parent.requests {
        match request {
            Request::Prepare { model, upcoming } => {
                profiler.prepare(&model, &upcoming);
                parent.send(&Ok::<(), GpuError>(()));
            }
            Request::Measure { model, key, effort } => parent.send(&profiler.measure(&model, key, effort)),
            Request::MeasureOperators { upcoming, count, effort } => {
                parent.send(&profiler.measure_operators(&upcoming, count, effort));
            }
        }
    }
}
