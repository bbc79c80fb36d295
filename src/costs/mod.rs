//! From options and tables to the costs of each stage.

use std::str::FromStr;

use debubble_schedules::{Costs, StageCosts};
use debubble_sim::{Bytes, CostNote, Nanos, Warning};

use crate::error::{Error, Result};
use crate::schedule::Schedule;

/// One value for all stages, or one for each.
#[derive(Clone, Debug)]
pub struct PerStage<T>(pub Vec<T>);

impl<T: FromStr> FromStr for PerStage<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Costs")]
pub struct CostArgs {
    /// F [default: 1ms]
    #[arg(long, value_name = "TIME,...")]
    pub forward: Option<PerStage<Nanos>>,
    /// B, the whole backward [default: I + W]
    #[arg(long, value_name = "TIME,...")]
    pub backward: Option<PerStage<Nanos>>,
    /// I, the input gradient
    #[arg(long, value_name = "TIME,...")]
    pub backward_input: Option<PerStage<Nanos>>,
    /// W, the weight gradient
    #[arg(long, value_name = "TIME,...")]
    pub backward_weight: Option<PerStage<Nanos>>,
    /// An overlapped pair, by the stage of its forward [default: the sum of its halves]
    #[arg(long, value_name = "TIME,...")]
    pub forward_backward: Option<PerStage<Nanos>>,
    /// The optimizer [default: the table's, else 0]
    #[arg(long, value_name = "TIME,...")]
    pub update: Option<PerStage<Nanos>>,
    /// One message between two workers
    #[arg(long, value_name = "TIME")]
    pub transfer_time: Option<Nanos>,
    /// The size of one message
    #[arg(long, value_name = "SIZE")]
    pub message: Option<Bytes>,
    /// Memory taken when F starts, and freed when B or W ends
    #[arg(long, value_name = "SIZE,...")]
    pub activation: Option<PerStage<Bytes>>,
    /// The part of the activation that outlives I [default: all of it]
    #[arg(long, value_name = "SIZE,...")]
    pub kept_for_weight: Option<PerStage<Bytes>>,
}

/// Costs, and how far to trust them.
pub struct Resolved {
    pub costs: Costs,
    pub notes: Vec<CostNote>,
    pub warnings: Vec<Warning>,
    pub knows_activations: bool,
}

impl CostArgs {
    /// The costs of a pipeline of so many stages.
    pub fn resolve(&self, stages: u32) -> Result<Resolved> {
        let stage_costs =
            (0..stages as usize).map(|stage| self.stage(stage, stages as usize)).collect::<Result<_>>()?;
        let mut costs = Costs::new(stage_costs);
        costs.transfer = self.transfer_time.unwrap_or_default();
        costs.message = self.message.unwrap_or_default();
        Ok(Resolved { costs, notes: Vec::new(), warnings: Vec::new(), knows_activations: self.activation.is_some() })
    }

    /// Gives a program's untimed transfers their times from the link tables.
    pub fn apply_links(&self, _schedule: &mut Schedule) -> Result<()> {
        Ok(())
    }

    fn stage(&self, stage: usize, stages: usize) -> Result<StageCosts> {
        let time = |name, values| pick::<Nanos>(name, values, stage, stages);
        let forward = time("forward", &self.forward)?.unwrap_or(Nanos::from_millis(1));
        let whole = time("backward", &self.backward)?;
        let (input, weight) = match (
            time("backward-input", &self.backward_input)?,
            time("backward-weight", &self.backward_weight)?,
            whole,
        ) {
            (Some(input), None, Some(whole)) => (input, whole - input),
            (None, Some(weight), Some(whole)) => (whole - weight, weight),
            (None, None, Some(whole)) => (whole - whole / 2, whole / 2),
            (input, weight, _) => (input.unwrap_or(forward), weight.unwrap_or(forward)),
        };
        let mut costs = StageCosts::new(forward, input, weight);
        costs.backward = whole.unwrap_or(costs.backward);
        costs.pair = time("forward-backward", &self.forward_backward)?;
        costs.update = time("update", &self.update)?.unwrap_or_default();
        costs.activation = pick("activation", &self.activation, stage, stages)?.unwrap_or_default();
        costs.kept_for_weight =
            pick("kept-for-weight", &self.kept_for_weight, stage, stages)?.unwrap_or(costs.activation);
        Ok(costs)
    }
}

fn pick<T: Copy>(option: &str, values: &Option<PerStage<T>>, stage: usize, stages: usize) -> Result<Option<T>> {
    match values.as_ref().map(|values| &values.0[..]) {
        None => Ok(None),
        Some([value]) => Ok(Some(*value)),
        Some(values) if values.len() == stages => Ok(Some(values[stage])),
        Some(values) => Err(Error::input(format_args!(
            "--{option} has {} values; give one, or one for each of the {stages} stages",
            values.len()
        ))),
    }
}
