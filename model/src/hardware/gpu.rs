//! What a data sheet says of a GPU.

use debubble_sim::Bytes;

use super::{Operator, Precision};

/// The shortest kernel, with the gap before the next. It only shapes the interpolation.
const LAUNCH_SECONDS: f64 = 3e-6;

/// The share of an H100's peak that large products sustain at its power limit. A GPU that states no share of its
/// own is taken to sustain the same.
const USUAL_SUSTAINED_SHARE: f64 = 0.68;

/// A kind of GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuSpec {
    /// Such as `h100`.
    pub name: String,
    /// All that CUDA reports.
    pub memory: Bytes,
    /// Dense bf16 FLOPs a second.
    pub bf16_peak: f64,
    /// Dense FP8 FLOPs a second, if it has FP8.
    pub fp8_peak: Option<f64>,
    /// Bytes a second.
    pub memory_bandwidth: f64,
    /// The share of its peak that large products sustain, if that is not the H100's.
    pub sustained_share: Option<f64>,
}

impl GpuSpec {
    /// FLOPs a second. Without FP8, it is bf16's for both.
    pub fn peak(&self, precision: Precision) -> f64 {
        self.fp8_peak.filter(|_| precision == Precision::Fp8).unwrap_or(self.bf16_peak)
    }

    /// A rough time in seconds, from the data sheet alone.
    pub fn roofline(&self, operator: &Operator) -> f64 {
        let rate = self.peak(operator.precision()) * self.sustained_share.unwrap_or(USUAL_SUSTAINED_SHARE);
        LAUNCH_SECONDS + (operator.flops() / rate).hypot(operator.bytes() / self.memory_bandwidth)
    }

    /// The time in seconds that nothing can beat.
    pub fn least_seconds(&self, operator: &Operator) -> f64 {
        (operator.flops() / self.peak(operator.precision())).max(operator.bytes() / self.memory_bandwidth)
    }
}
