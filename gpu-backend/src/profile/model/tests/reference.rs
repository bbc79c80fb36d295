//! The forward passes in f64 on the host, straight from their definitions.

use std::collections::BTreeMap;

use debubble_model::LayerFamily;

use super::super::Shard;
use crate::profile::compute::AttentionShape;

pub type Row = Vec<f64>;

/// Every input and parameter, by name, row after row. A model without biases has none here.
pub type Values = BTreeMap<String, Vec<f64>>;

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn sum(a: &[f64], b: &[f64]) -> Row {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn biased(values: &Values, name: &str, row: Row) -> Row {
    values.get(&format!("{name}.bias")).map_or(row.clone(), |bias| sum(&row, bias))
}

fn linear(values: &Values, name: &str, row: &[f64]) -> Row {
    biased(values, name, values[name].chunks(row.len()).map(|weights| dot(weights, row)).collect())
}

/// Normalises this GPU's rows, and appends the other GPUs' as they are.
fn norm_and_gather(shard: &Shard, values: &Values, name: &str, own: &[f64]) -> Vec<Row> {
    let width = shard.hidden as f64;
    let normalise = |row: &[f64]| {
        let mean = if shard.architecture == LayerFamily::Gpt { row.iter().sum::<f64>() / width } else { 0.0 };
        let deviation = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width + 1e-5).sqrt();
        biased(values, name, row.iter().zip(&values[name]).map(|(x, gain)| (x - mean) / deviation * gain).collect())
    };
    let others = values[&format!("{name}.gathered")].chunks(shard.hidden).skip(shard.own_rows);
    own.chunks(shard.hidden).map(normalise).chain(others.map(<[f64]>::to_vec)).collect()
}

fn rotate(head: &mut [f64], position: usize) {
    let size = head.len() as f64;
    for (index, pair) in head.chunks_mut(2).enumerate() {
        let (sin, cos) = (position as f64 * 10_000f64.powf(-2.0 * index as f64 / size)).sin_cos();
        (pair[0], pair[1]) = (pair[0] * cos - pair[1] * sin, pair[0] * sin + pair[1] * cos);
    }
}

/// What row `query` of `qkv` attends to: the rows of its own sequence, up to itself.
fn attend(shape: AttentionShape, qkv: &[Row], query: usize) -> Row {
    let AttentionShape { batch, heads, kv_heads, head_size, .. } = shape;
    let head = |row: usize, head: usize| &qkv[row][head * head_size..][..head_size];
    let mut output = vec![0.0; heads * head_size];
    for (index, output) in output.chunks_mut(head_size).enumerate() {
        let keys = heads + index / (heads / kv_heads);
        let weight = |row| (row, (dot(head(query, index), head(row, keys)) / (head_size as f64).sqrt()).exp());
        let weights: Vec<_> = (query % batch..=query).step_by(batch).map(weight).collect();
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        for (row, weight) in weights {
            output.iter_mut().zip(head(row, keys + kv_heads)).for_each(|(sum, value)| *sum += weight / total * value);
        }
    }
    output
}

fn activate(architecture: LayerFamily, wide: &[f64]) -> Row {
    if architecture == LayerFamily::Gpt {
        let slope = (2.0 / std::f64::consts::PI).sqrt();
        return wide.iter().map(|x| 0.5 * x * (1.0 + (slope * (x + 0.044715 * x.powi(3))).tanh())).collect();
    }
    let (gates, values) = wide.split_at(wide.len() / 2);
    gates.iter().zip(values).map(|(gate, value)| gate / (1.0 + (-gate).exp()) * value).collect()
}

pub fn layer(shard: &Shard, values: &Values) -> Vec<f64> {
    let shape = shard.attention;
    let mut qkv: Vec<Row> = values["context"].chunks(shape.qkv_width()).map(<[f64]>::to_vec).collect();
    let first = qkv.len();
    for normed in norm_and_gather(shard, values, "first_norm", &values["input"]) {
        let mut row = linear(values, "qkv", &normed);
        if shard.architecture == LayerFamily::Llama {
            let heads = row.chunks_mut(shape.head_size).take(shape.heads + shape.kv_heads);
            heads.for_each(|head| rotate(head, qkv.len() / shape.batch));
        }
        qkv.push(row);
    }
    let attended = (first..first + shard.own_rows).flat_map(|row| linear(values, "out", &attend(shape, &qkv, row)));
    let middle = sum(&values["input"], &attended.collect::<Row>());
    let normed = norm_and_gather(shard, values, "second_norm", &middle);
    let feed_forward = |row: &Row| linear(values, "down", &activate(shard.architecture, &linear(values, "up", row)));
    sum(&middle, &normed[..shard.own_rows].iter().flat_map(feed_forward).collect::<Row>())
}

pub fn embedding(shard: &Shard, values: &Values) -> Vec<f64> {
    let row = |token: &f64| values["table"].chunks(shard.hidden).nth(*token as usize).map(<[f64]>::to_vec);
    values["tokens"].iter().flat_map(|token| row(token).unwrap_or(vec![0.0; shard.hidden])).collect()
}

/// Each token's loss.
pub fn head(shard: &Shard, values: &Values) -> Vec<f64> {
    let loss = |(row, target): (&Row, &f64)| {
        let logits = linear(values, "projection", row);
        logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits.get(*target as usize).unwrap_or(&0.0)
    };
    norm_and_gather(shard, values, "norm", &values["input"]).iter().zip(&values["targets"]).map(loss).collect()
}
