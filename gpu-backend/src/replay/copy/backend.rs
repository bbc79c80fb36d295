//! The caller's side of a replay by copies.

use debubble_sim::Program;

use super::child::Request;
use crate::child::{Caller, Client, Role};
use crate::replay::backend::Backend;
use crate::replay::calibrate::Calibration;
use crate::replay::compute::Compute;
use crate::replay::error::ReplayError;
use crate::replay::observe::Observation;
use crate::replay::plan::Plan;
use crate::replay::serialized::SerializedProgram;
use crate::replay::work::Timed;

/// Runs all workers on the first visible GPU, with copies for messages. Dropping it frees the GPU.
pub struct CopyBackend<'a> {
    child: Client<'a>,
    gpu_name: String,
}

impl<'a> CopyBackend<'a> {
    /// Refuses a program that is too large for any GPU. This needs no GPU.
    pub fn check_program(program: &Program) -> Result<(), ReplayError> {
        Plan::new(program, &Timed).map(drop)
    }

    /// Starts the child process, which opens the GPU.
    pub fn open(caller: Caller<'a>) -> Result<Self, ReplayError> {
        let mut child = Client::start(caller, Role::CopyReplay)?;
        Ok(Self { gpu_name: child.receive::<_, ReplayError>()?, child })
    }
}

impl Backend for CopyBackend<'_> {
    fn gpu_name(&self) -> &str {
        &self.gpu_name
    }

    fn calibrate(&mut self, program: &Program, compute: &Compute) -> Result<Calibration, ReplayError> {
        self.child.call(&Request::Calibrate { program: SerializedProgram::new(program), compute: compute.clone() })
    }

    fn run(&mut self, program: &Program, compute: &Compute, runs: u32) -> Result<Vec<Observation>, ReplayError> {
        self.child.call(&Request::Run { program: SerializedProgram::new(program), compute: compute.clone(), runs })
    }
}
