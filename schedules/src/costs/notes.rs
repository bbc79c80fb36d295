//! Saying where each cost came from, and warning where it may be wrong.

use debubble_model::ModelPart;
use debubble_sim::internal::{CostNote, LinkOp, Origin, SizeUnit, Traffic};
use debubble_sim::{Bytes, Collective, Warning, WorkerId};

use super::replicas::replica_traffic;
use super::rules::{Cost, PartialCosts, Source};
use super::split::{Slice, SliceCosts};

const BY_SHAPE: &str = "by the model's shape";

pub(super) struct Notes<'a> {
    costs: &'a SliceCosts<'a>,
    pub sources: Vec<CostNote>,
    pub warnings: Vec<Warning>,
    /// Those of both that are about messages between nodes.
    pub between_nodes: (Vec<CostNote>, Vec<Warning>),
}

impl SliceCosts<'_> {
    /// Where each cost of a microbatch in these slices comes from, and warnings about them.
    pub(super) fn describe(&self, slices: &[Slice]) -> Notes<'_> {
        let mut notes =
            Notes { costs: self, sources: Vec::new(), warnings: Vec::new(), between_nodes: Default::default() };
        let stages: Vec<PartialCosts> =
            (0..self.stages).map(|stage| self.whole_stage(stage, self.whole(), None)).collect();
        Cost::ALL.into_iter().for_each(|cost| notes.stage_cost(cost, &stages));
        notes.tables(slices);
        notes.ends(slices);
        if self.is_pipeline {
            notes.messages(slices);
        }
        notes.collectives(slices, &stages);
        // Notes with one source stand together, so that a summary names it once.
        let details: Vec<String> = notes.sources.iter().map(|note| note.detail.clone()).collect();
        notes.sources.sort_by_key(|note| details.iter().position(|detail| *detail == note.detail));
        notes
    }
}

impl Notes<'_> {
    fn note(&mut self, cost: &str, origin: Origin, detail: impl Into<String>) {
        self.sources.push(CostNote::new(cost, origin, detail));
    }

    fn warn(&mut self, kind: &'static str, message: impl Into<String>) {
        self.warnings.push(Warning::new(kind, message));
    }

    fn stage_cost(&mut self, cost: Cost, stages: &[PartialCosts]) {
        let Some((_, source)) = stages.first().and_then(|first| first.get(cost)) else { return };
        if !self.costs.is_pipeline && matches!(cost, Cost::Input | Cost::Weight | Cost::Kept) {
            return;
        }
        let is_nothing = stages.iter().all(|stage| stage.amount(cost) == 0);
        if is_nothing && cost.is_memory() && cost != Cost::Activation && source != Source::Given {
            return;
        }
        let model = self.costs.model;
        let reason = match source {
            Source::Given => &self.given_values(cost),
            Source::LayerTable => model.layer_table.as_ref().map_or("", |table| &table.source),
            Source::StageTable => model.stage_table.as_ref().map_or("", |table| &table.source),
            Source::Shape => BY_SHAPE,
            Source::Arithmetic(reason) | Source::Default(reason) => reason,
        };
        self.note(cost.name(), origin(cost, &stages[0]), reason);
    }

    fn given_values(&self, cost: Cost) -> String {
        let values = || self.costs.model.given[cost as usize].iter().copied();
        let [least, most] = [values().min(), values().max()].map(|value| cost.format(value.unwrap_or(0)));
        let unit = if self.costs.layout.is_some() { " a layer" } else { "" };
        if least == most { format!("{most}{unit}") } else { format!("{least} to {most}{unit}") }
    }

    fn tables(&mut self, slices: &[Slice]) {
        let costs = self.costs;
        let model = costs.model;
        let options = &model.options;
        if let Some(table) = &model.layer_table {
            let warnings =
                slices.iter().map(|slice| table.layer.extrapolation(slice.batch, slice.tokens, slice.context));
            self.warnings.extend(warnings.flatten().next());
            if let Some(fit) = table.layer.context_fit().filter(|_| slices.iter().any(|slice| slice.context > 0)) {
                self.note("context", Origin::Measured, fit.to_string());
            }
            if costs.layout.is_none() && costs.is_pipeline {
                self.warn("one_layer", "the table's costs are those of one layer, and so is each stage; give --layers");
            }
        }
        if let Some(table) = &model.stage_table {
            let is_resplit = costs
                .layout
                .as_ref()
                .is_some_and(|layout| *layout != super::Layout::even(layout.total(), table.stages.len() as u32));
            if table.stages.len() != costs.stages || is_resplit {
                let detail =
                    format!("the table's {} stages are cut again, as if each were uniform", table.stages.len());
                self.note("split", Origin::Assumed, detail);
            }
        }
        match (model.tokens(), &options.model) {
            (Some(tokens), Some(_)) if options.tokens.is_none() => {
                self.note("tokens", Origin::Assumed, format!("{tokens}, the model's usual length"));
            }
            (Some(tokens), None) if options.tokens.is_none() => {
                self.note("tokens", Origin::Assumed, format!("{tokens}, the longest in the table"));
            }
            _ => {}
        }
    }

    fn ends(&mut self, slices: &[Slice]) {
        let model = self.costs.model;
        if model.options.model.is_none() {
            if self
                .costs
                .layout
                .as_ref()
                .is_some_and(|layout| layout.multi_token_heads().iter().any(|heads| *heads > 0))
            {
                self.note("multi-token head", Origin::Assumed, "free without --model");
            }
            return;
        }
        if model.options.model.as_ref().is_some_and(|shape| shape.other_layer.is_some()) {
            self.note(
                "layers",
                Origin::Assumed,
                "all like the mean layer, with no expert parallelism; `debubble predict` has that",
            );
        }
        for (part, rule) in [
            (ModelPart::Embedding, "no time in its passes"),
            (ModelPart::Head, "scaled from a layer by its parameters"),
        ] {
            match self.costs.estimator(part).zip(model.layer_table.as_ref()) {
                _ if model.stage_table.is_some() => {}
                Some((estimator, table)) => {
                    self.note(part.name(), Origin::Measured, table.source.clone());
                    // A key that is beyond the table for a layer has drawn its warning already.
                    let is_new = |slice: &&Slice| table.layer.extrapolation(slice.batch, slice.tokens, 0).is_none();
                    let warning = |slice: &Slice| estimator.extrapolation(slice.batch, slice.tokens, 0);
                    self.warnings.extend(slices.iter().filter(is_new).find_map(warning));
                }
                None => self.note(part.name(), Origin::Assumed, rule),
            }
        }
    }

    fn messages(&mut self, slices: &[Slice]) {
        let costs = self.costs;
        let (model, cluster) = (costs.model, &costs.model.cluster);
        let size = costs.message_bytes(costs.whole());
        match (model.options.message, &model.options.model) {
            (Some(_), _) => self.note("message", Origin::Given, size.to_string()),
            (None, Some(_)) => self.note("message", Origin::Assumed, BY_SHAPE),
            (None, None) if size.0 > 0 => self.note("message", Origin::Measured, size.to_string()),
            (None, None) => {}
        }
        if let Some(time) = model.options.transfer_time {
            return self.note("transfer-time", Origin::Given, time.to_string());
        }
        if let Some(table) = model.stage_table.as_ref().filter(|_| costs.traced_transfers().is_some()) {
            return self.note("transfer-time", Origin::Measured, table.source.clone());
        }
        let is_sized = size.0 > 0 || model.options.message.is_some();
        let sends = || cluster.curves.iter().map(|(_, curve)| curve).filter(|curve| curve.operation == LinkOp::Send);
        let has_bandwidth = cluster.inside_node.bandwidth.or(cluster.between_nodes.bandwidth).is_some();
        let missing = match sends().any(|curve| curve.unit == SizeUnit::Tokens) {
            true => model.tokens().is_none().then_some("--tokens"),
            false => (!is_sized && (has_bandwidth || sends().next().is_some())).then_some("--message"),
        };
        if let Some(option) = missing {
            self.warn("unknown_size", format!("the size of a message is not known; give {option} or --model"));
        }
        let worker_gpus = cluster.first_gpu(WorkerId(1), 0);
        if cluster.gpus_per_node.is_none_or(|size| u64::from(size) >= 2 * worker_gpus) {
            self.link("transfer-time", slices.iter().map(|slice| costs.message(*slice, 1)));
        }
        if cluster.node_of(worker_gpus * costs.stages as u64 - 1) > 0 {
            let (sources, warnings) = (self.sources.len(), self.warnings.len());
            self.link("transfer-time between nodes", slices.iter().map(|slice| costs.message(*slice, 2)));
            self.between_nodes = (self.sources[sources..].to_vec(), self.warnings[warnings..].to_vec());
        }
    }

    fn collectives(&mut self, slices: &[Slice], stages: &[PartialCosts]) {
        let costs = self.costs;
        let cluster = &costs.model.cluster;
        if costs.all_reduce(costs.whole()).is_some() {
            self.link("tensor-parallel all-reduce", slices.iter().filter_map(|slice| costs.all_reduce(*slice)));
        } else if cluster.tensor_parallel > 1 && costs.model.stage_table.is_none() {
            self.note(
                "tensor-parallel all-reduce",
                Origin::Assumed,
                "free without --model or both --layers and --message",
            );
        }
        if cluster.replicas > 1 && costs.is_pipeline {
            let gradients = Bytes(stages.iter().map(|stage| stage.amount(Cost::Gradients)).max().unwrap_or(0));
            if gradients.0 == 0 {
                self.warn("unknown_size", "the replicas have no gradients to exchange; give --weights or --model");
            } else if !cluster.has_links() {
                self.warn(
                    "missing_link",
                    "the replicas exchange their gradients in no time; give --bandwidth or --costs",
                );
            }
            let traffic = replica_traffic(cluster, Collective::AllReduce, gradients, WorkerId(0));
            self.link("data-parallel collectives", std::iter::once(traffic));
        }
    }

    /// Notes the first of some like transfers, and the first warning about any.
    fn link(&mut self, cost: &str, transfers: impl Iterator<Item = Traffic> + Clone) {
        let cluster = &self.costs.model.cluster;
        let Some(first) = transfers.clone().next() else { return };
        self.sources.push(cluster.describe(cost, first).0);
        // An unknown size has drawn its own warning.
        let is_unknown = self.warnings.iter().any(|warning| warning.kind == "unknown_size");
        let mut sized = transfers.filter(|traffic| traffic.bytes.0 > 0 || !is_unknown);
        let warning = sized.find_map(|traffic| cluster.describe(cost, traffic).1);
        self.warnings.extend(warning.filter(|warning| !self.warnings.contains(warning)));
    }
}

fn origin(cost: Cost, costs: &PartialCosts) -> Origin {
    match costs.get(cost).map(|(_, source)| source) {
        Some(Source::Given) => Origin::Given,
        Some(Source::LayerTable | Source::StageTable) => Origin::Measured,
        // One of B, I and W that follows from the other two is as good as the worse of them.
        Some(Source::Arithmetic(_)) => {
            let others = [Cost::Backward, Cost::Input, Cost::Weight].into_iter().filter(|other| *other != cost);
            others.map(|other| origin(other, costs)).max().unwrap_or(Origin::Assumed)
        }
        _ => Origin::Assumed,
    }
}
