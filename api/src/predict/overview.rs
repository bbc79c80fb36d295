//! What a page says of a job above its timeline.

use debubble_reports::internal::{LayerKind, LayerOperator, Overview, StageMemory};
use debubble_schedules::internal::PreparedJob;

use super::{MemoryReport, PredictReport, text};
use crate::simulate::Line;

impl PredictReport {
    pub(crate) fn overview(&self, job: &PreparedJob<'_>) -> Overview {
        let owned = |(label, text): Line| (label.to_owned(), text);
        let limit = self.memory.limit_bytes;
        let memory = job.memory().into_iter().enumerate().map(|(rank, memory)| StageMemory {
            name: format!("pipeline rank {rank}"),
            parts: MemoryReport::new(rank, memory, limit).parts().map(|(name, bytes)| (name.into(), bytes)).into(),
        });
        let layers = job.operators().into_iter().map(|part| {
            let operators = part.operators.into_iter().map(|operator| {
                let [forward, backward] = operator.times;
                LayerOperator { name: operator.name, is_collective: operator.is_collective, forward, backward }
            });
            LayerKind { name: part.name, counts: part.counts, operators: operators.collect() }
        });
        let times = self.training.iter().flat_map(|training| training.time.parts()).filter(|(_, time)| time.0 > 0);
        let is_full = self.peak_memory_bytes > limit;
        let sources = self.costs.iter().map(|note| (note.cost.clone(), text::source(note)));
        Overview {
            answer: self.headline().into_iter().chain(text::job(self)).map(owned).collect(),
            findings: Vec::from_iter(
                is_full.then(|| format!("out of memory: a GPU holds {}, and only {limit} fit", self.peak_memory_bytes)),
            ),
            notes: vec![
                "One GPU of each pipeline rank is drawn. The collectives inside an action are drawn as one, after it."
                    .into(),
            ],
            warnings: self.verdict.warnings.iter().map(|warning| warning.message.clone()).collect(),
            time: times.map(|(name, time)| (name.into(), time)).collect(),
            memory: memory.collect(),
            memory_limit: Some(limit),
            layers: layers.collect(),
            assumptions: [owned(("error", text::trust(self)))]
                .into_iter()
                .chain(text::calibration(self).map(owned))
                .chain(sources)
                .collect(),
            ..Overview::default()
        }
    }

    /// The figures alone, short enough to be shown large.
    fn headline(&self) -> Vec<Line> {
        let memory = ("peak memory", self.peak_memory_bytes.to_string());
        let Some((step, speed)) = self.step.as_ref().zip(self.training) else { return vec![memory] };
        let error = self.typical_error.map_or(String::new(), |error| format!(" ± {:.0}%", 100.0 * error.mean));
        vec![
            ("step time", format!("{}{error}", step.step_time)),
            ("tokens/s", text::short_count(speed.tokens_per_second)),
            ("MFU", format!("{:.1}%", 100.0 * speed.mfu)),
            memory,
            ("training", text::duration(&speed)),
        ]
    }
}
