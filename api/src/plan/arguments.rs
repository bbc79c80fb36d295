//! The options with which `predict` gives a plan's figures.

use debubble_model::job::JobOptions;
use debubble_schedules::internal::PreparedJob;
use serde_json::{Value, json};

use super::PlanSpec;
use crate::error::option_name;

pub(super) struct Arguments {
    /// Those that name the model and the cluster.
    common: Vec<String>,
    /// The launch file's options, each of which must be overridden.
    in_file: Value,
}

impl Arguments {
    pub(super) fn new(spec: &PlanSpec, in_file: &JobOptions) -> Self {
        fn text(value: &Option<impl ToString>) -> Option<String> {
            value.as_ref().map(ToString::to_string)
        }
        let (job, machine) = (&spec.job, &spec.job.machine);
        let options = [
            ("model", text(&job.model)),
            ("layers", text(&job.layers)),
            ("multi_token_heads", text(&job.multi_token_heads)),
            ("vocab_size", text(&job.vocab_size)),
            ("calibrate", text(&job.calibrate)),
            ("schedule", text(&job.parallel.schedule)),
            ("gpu", text(&machine.gpu)),
            ("gpus_per_node", text(&machine.gpus_per_node)),
            ("latency", machine.latency.map(|time| time.exact())),
            ("bandwidth", text(&machine.bandwidth)),
            ("inter_node_latency", machine.inter_node_latency.map(|time| time.exact())),
            ("inter_node_bandwidth", text(&machine.inter_node_bandwidth)),
            ("nics_per_node", text(&machine.nics_per_node)),
            ("memory_limit", spec.memory_limit.map(|limit| limit.0.to_string())),
        ];
        let costs = machine.costs.iter().map(|file| ("costs", Some(file.to_string())));
        let pairs = options.into_iter().chain(costs).filter_map(|(name, value)| Some([option_name(name), value?]));
        Self { common: text(&job.launch).into_iter().chain(pairs.flatten()).collect(), in_file: json!(in_file) }
    }

    pub(super) fn of(&self, options: &JobOptions, job: &PreparedJob<'_>) -> Vec<String> {
        let (chosen, mut resolved) = (json!(options), json!(job.job()));
        resolved["schedule"] = json!(job.schedule_name().filter(|_| !self.common.contains(&option_name("schedule"))));
        resolved["layout"] = json!(job.layout().to_string());
        if resolved["recompute_layers"].is_null() {
            resolved["recompute_layers"] = json!(job.layout().total());
        }
        let names =
            JobOptions::NAMES.iter().filter(|name| !chosen[**name].is_null() || !self.in_file[**name].is_null());
        let pairs = names.filter_map(|name| Some([option_name(name), spell(&resolved[*name])?]));
        self.common.iter().cloned().chain(pairs.flatten()).collect()
    }
}

fn spell(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Bool(is_on) => Some(if *is_on { "on" } else { "off" }.into()),
        Value::String(word) => Some(word.clone()),
        Value::Array(items) => items.iter().filter_map(spell).reduce(|list, item| list + "," + &item),
        number => Some(number.to_string()),
    }
}
