//! Filling a table point by point, so that it can be saved after each and taken up again.

use std::collections::VecDeque;
use std::fmt::Display;

use debubble_model::{Measurement, ModelPart, ModelShape, PointKey, PointOutcome, Table, TableSource};

use crate::cuda::GpuError;

pub(super) const TOOL: &str = "debubble profile";

/// The key, among a table's details, of the libraries' versions.
pub(super) const LIBRARIES: &str = "libraries";

/// A grid that cannot be measured, or a table that cannot be continued.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProfileError(String);

impl ProfileError {
    pub(super) fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

/// A table, and the points that it still lacks.
#[derive(Clone, Debug)]
pub struct ProfileScan {
    table: Table,
    pending: VecDeque<PointKey>,
}

impl ProfileScan {
    /// Starts an empty table.
    pub fn new(model: &ModelShape, keys: &[PointKey]) -> Self {
        let mut table = Table::default();
        (table.model, table.source.tool) = (Some(model.clone()), Some(TOOL.into()));
        Self { table, pending: keys.iter().copied().collect() }
    }

    /// Continues a table of the same model. All of its points stay, and none is measured again.
    pub fn resume(table: Table, model: &ModelShape, keys: &[PointKey]) -> Result<Self, ProfileError> {
        let Some(earlier) = table.model.as_ref().filter(|_| table.source.tool.as_deref() == Some(TOOL)) else {
            return Err(ProfileError::new(format_args!("`{TOOL}` did not make this table")));
        };
        if ![ModelPart::Layer, ModelPart::Head].iter().all(|part| earlier.has_same(*part, model)) {
            let (earlier, name) = (&earlier.name, &model.name);
            return Err(ProfileError::new(format_args!("it is a table of {earlier}, with other sizes than {name}")));
        }
        let pending = keys.iter().copied().filter(|key| !table.points.contains_key(key)).collect();
        Ok(Self { table, pending })
    }

    /// Notes where the next points are measured, and refuses to mix two kinds of GPU.
    pub fn set_source(&mut self, source: &TableSource) -> Result<(), ProfileError> {
        merge_source(&mut self.table.source, source)
    }

    /// The points that are left, the next one first.
    pub fn pending(&self) -> impl ExactSizeIterator<Item = PointKey> {
        self.pending.iter().copied()
    }

    /// Measures the next point, if there is one. Running out of memory is an outcome, not an error.
    pub fn measure_next(
        &mut self,
        measure: impl FnOnce(PointKey) -> Result<Measurement, GpuError>,
    ) -> Result<Option<PointOutcome>, GpuError> {
        let Some(&key) = self.pending.front() else { return Ok(None) };
        let outcome = match measure(key) {
            Ok(measurement) => PointOutcome::Measured(measurement),
            Err(GpuError::OutOfMemory) => PointOutcome::OutOfMemory,
            Err(error) => return Err(error),
        };
        self.table.points.insert(key, outcome);
        self.pending.pop_front();
        Ok(Some(outcome))
    }

    /// The table so far.
    pub fn table(&self) -> &Table {
        &self.table
    }
}

pub(super) fn merge_source(known: &mut TableSource, source: &TableSource) -> Result<(), ProfileError> {
    if let (Some(earlier), Some(now)) = (&known.gpu, &source.gpu)
        && earlier != now
    {
        return Err(ProfileError::new(format_args!("it was measured on an {earlier}, and this GPU is an {now}")));
    }
    known.gpu.clone_from(&source.gpu);
    for (name, value) in &source.details {
        let values = known.details.entry(name.clone()).or_insert_with(|| value.clone());
        if !values.split("; ").any(|earlier| earlier == value) {
            *values = format!("{values}; {value}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use debubble_model::MeasuredTime;
    use debubble_sim::Nanos;

    use super::*;
    use crate::ProfileGrid;

    fn model(name: &str) -> ModelShape {
        ModelShape::preset(name).unwrap()
    }

    /// A GPU that has room for 4,096 tokens.
    fn fake(key: PointKey) -> Result<Measurement, GpuError> {
        let mut measurement = Measurement::default();
        measurement.forward = Some(MeasuredTime::new(Nanos(u64::from(key.tokens))));
        if key.batch * key.tokens > 4096 { Err(GpuError::OutOfMemory) } else { Ok(measurement) }
    }

    fn saved(scan: &ProfileScan) -> Table {
        let mut bytes = Vec::new();
        scan.table().write_json(&mut bytes).unwrap();
        Table::parse(&String::from_utf8(bytes).unwrap()).unwrap()
    }

    fn source(gpu: &str, libraries: &str) -> TableSource {
        let mut source = TableSource::default();
        source.gpu = Some(gpu.into());
        source.details.insert(LIBRARIES.into(), libraries.into());
        source
    }

    #[test]
    fn a_scan_that_is_killed_after_every_point_measures_each_once() {
        let model = model("llama3-8b");
        let keys = ProfileGrid::default().keys(&model).unwrap();
        let (mut scan, mut asked) = (ProfileScan::new(&model, &keys), Vec::new());
        while let Some(key) = { scan.pending().next() } {
            asked.push(key);
            scan.measure_next(fake).unwrap();
            scan = ProfileScan::resume(saved(&scan), &model, &keys).unwrap();
        }
        assert_eq!(asked, keys);
        assert_eq!(scan.measure_next(|_| unreachable!()), Ok(None));
        for key in keys {
            assert_eq!(scan.table().points[&key], fake(key).map_or(PointOutcome::OutOfMemory, PointOutcome::Measured));
        }
    }

    #[test]
    fn a_failure_leaves_its_point_pending_and_another_grid_keeps_the_old_points() {
        let model = model("gpt3-1b");
        let [small, large] = [8, 16].map(|tokens| PointKey::new(ModelPart::Layer, 1, tokens));
        let mut scan = ProfileScan::new(&model, &[small]);
        assert_eq!(scan.measure_next(|_| Err(GpuError::NoDriver)), Err(GpuError::NoDriver));
        scan.measure_next(fake).unwrap();
        let mut scan = ProfileScan::resume(saved(&scan), &model, &[large]).unwrap();
        scan.measure_next(fake).unwrap();
        assert!(scan.table().points.keys().eq(&[small, large]));
    }

    #[test]
    fn tables_of_other_models_tools_and_gpus_are_not_mixed() {
        let mut scan = ProfileScan::new(&model("llama3-8b"), &[]);
        for libraries in ["old", "new", "old"] {
            scan.set_source(&source("NVIDIA H100", libraries)).unwrap();
        }
        assert_eq!(scan.table().source.details[LIBRARIES], "old; new");
        assert!(scan.set_source(&source("NVIDIA H200", "new")).unwrap_err().0.contains("measured on an NVIDIA H100"));
        assert!(ProfileScan::resume(saved(&scan), &model("llama3-70b"), &[]).unwrap_err().0.contains("other sizes"));
        assert!(
            ProfileScan::resume(Table::default(), &model("llama3-8b"), &[]).unwrap_err().0.contains("did not make")
        );
    }
}
