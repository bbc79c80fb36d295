//! Typical values by key.

use std::collections::BTreeMap;

/// The lower of two middle values, so that of one slow and one healthy rank the healthy one is typical.
pub(super) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

pub(super) fn group<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups: BTreeMap<K, Vec<V>> = BTreeMap::new();
    pairs.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

pub(super) fn medians<K: Ord>(pairs: impl IntoIterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    group(pairs).into_iter().filter_map(|(key, values)| Some((key, median(values)?))).collect()
}

pub(super) fn means<K: Ord>(pairs: impl IntoIterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    group(pairs).into_iter().filter_map(|(key, values)| Some((key, mean(values)?))).collect()
}

pub(super) fn sums<K: Ord>(pairs: impl IntoIterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    let mut sums = BTreeMap::new();
    pairs.into_iter().for_each(|(key, value)| *sums.entry(key).or_default() += value);
    sums
}

/// The keys whose amount is at least a quarter of the largest, the largest first.
pub(super) fn leading<K: Ord>(amounts: impl IntoIterator<Item = (K, f64)>) -> Vec<K> {
    let mut amounts = Vec::from_iter(sums(amounts));
    amounts.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let least = amounts.first().map_or(0.0, |(_, largest)| largest / 4.0);
    amounts.into_iter().filter(|(_, amount)| *amount > 0.0 && *amount >= least).map(|(key, _)| key).collect()
}

/// `part / whole`, or 1 where there is no whole.
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 1.0 }
}
