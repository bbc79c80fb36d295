//! What the two ways to move messages have in common.

use debubble_sim::Program;

use super::calibrate::Calibration;
use super::compute::Compute;
use super::error::ReplayError;
use super::observe::Observation;

/// A way to run programs on the GPU. One backend runs any number of them.
pub trait Backend {
    /// The GPU's name.
    fn gpu_name(&self) -> &str;

    /// Measures the overhead that `program` will have, by running other programs.
    fn calibrate(&mut self, program: &Program, compute: &Compute) -> Result<Calibration, ReplayError>;

    /// Runs the program `runs` times, or until a run stalls. Then the GPU is freed, and the last
    /// observation says where each worker was stuck.
    fn run(&mut self, program: &Program, compute: &Compute, runs: u32) -> Result<Vec<Observation>, ReplayError>;
}
