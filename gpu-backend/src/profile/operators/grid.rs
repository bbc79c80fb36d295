//! The shapes that are measured, and which of them run together.

use debubble_model::hardware::{Access, Attention, Hardware, Mask, Operator, Precision, Product, Shape};

/// The values of a product's largest matrix.
pub(super) const MOST_VALUES: u64 = 1 << 29;

/// Rates no longer change past this size.
const MOST_FLOPS: f64 = 1e13;

/// The width of the matrices in memory-bound kernels.
pub(super) const WIDTH: u64 = 4096;

/// The limits of a batch: its shapes, the seconds that one turn of all takes, and the bytes of its attention.
const MOST_SHAPES: usize = 20;
const MOST_SECONDS: f64 = 0.25;
const MOST_ATTENTION_BYTES: f64 = 5e9;

/// Every shape, in batches.
pub(super) fn batches(is_wanted: impl Fn(&Shape) -> bool) -> Vec<Vec<Shape>> {
    let families = [
        products(Precision::Bf16, &[1], &[512, 2048, 4096, 8192, 32768], &[128, 512, 1024, 2048, 4096, 8192, 32768]),
        products(Precision::Bf16, &[4, 16, 64], &[128, 512, 2048, 8192], &[512, 2048, 8192]),
        products(Precision::Fp8, &[1], &[512, 2048, 8192, 32768], &[512, 2048, 4096, 8192, 32768]),
        products(Precision::Fp8, &[4, 32], &[128, 1024, 8192], &[512, 2048, 8192]),
        memory_bound(),
        attention(),
    ];
    families.into_iter().flat_map(|family| split(family.into_iter().filter(&is_wanted).collect())).collect()
}

/// An operator's time on an H100 by its data sheet, which is enough to plan the work.
pub(super) fn rough_seconds(operator: &Operator) -> f64 {
    Hardware::reference_gpu().roofline(operator)
}

/// The bytes that each value of a matrix costs a kernel.
pub(super) fn bytes_per_value(access: Access) -> u64 {
    if access == Access::Elementwise { 6 } else { 4 }
}

fn products(precision: Precision, experts: &[u64], tokens: &[u64], widths: &[u64]) -> Vec<Shape> {
    let fits = |product: &Product| {
        let Product { experts, tokens, inputs, outputs, .. } = *product;
        experts * (tokens * inputs.max(outputs)).max(inputs * outputs) <= MOST_VALUES && product.flops() <= MOST_FLOPS
    };
    let product = |((experts, tokens), (inputs, outputs))| Product { precision, experts, tokens, inputs, outputs };
    pairs(&pairs(experts, tokens), &pairs(widths, widths))
        .into_iter()
        .map(product)
        .filter(fits)
        .map(Shape::Product)
        .collect()
}

fn attention() -> Vec<Shape> {
    use Mask::{Causal, Full};
    // A sequence's length or a window's, and the queries of all heads.
    let fine = pairs(&[512, 2048, 4096, 8192, 32768], &[1 << 14, 1 << 16, 1 << 18, 1 << 20]);
    let coarse = pairs(&[1024, 4096, 16384], &[1 << 15, 1 << 17, 1 << 19]);
    let windows = pairs(&[128, 1024, 4096], &[1 << 16, 1 << 19]);
    // Head sizes, query heads for each key head, and the mask, where `None` is a window.
    let series = [
        ((128, 128), 4, Some(Causal), &fine),
        ((128, 128), 1, Some(Causal), &fine),
        ((128, 128), 4, Some(Full), &coarse),
        ((128, 128), 4, None, &windows),
        ((64, 64), 4, Some(Causal), &coarse),
        ((64, 64), 1, Some(Causal), &coarse),
        ((64, 64), 4, None, &windows),
        ((96, 96), 1, Some(Causal), &coarse),
        ((192, 128), 1, Some(Causal), &coarse),
        ((256, 256), 2, Some(Causal), &coarse),
    ];
    let shapes = series.into_iter().flat_map(|((qk_size, v_size), group, mask, points)| {
        points.iter().filter_map(move |&(length, rows)| {
            let (mask, tokens) = mask.map_or((Mask::Window(length), 16384), |mask| (mask, length));
            let heads: u64 = (rows / tokens).min(32);
            let kv_heads = heads.div_ceil(group);
            let is_possible = heads > 0 && (kv_heads < heads) == (group > 1);
            let causal = Attention::causal(rows / tokens / heads.max(1), tokens, heads, kv_heads, qk_size);
            is_possible.then_some(Shape::Attention(Attention { v_size, mask, ..causal }))
        })
    });
    shapes.collect()
}

fn memory_bound() -> Vec<Shape> {
    let accesses = [Access::Elementwise, Access::RowReduction, Access::Gather];
    let kernel = |(access, rows)| Shape::Memory { access, bytes: rows * WIDTH * bytes_per_value(access) };
    let steps = [1 << 16, 1 << 20, 1 << 23, 1 << 27].map(|parameters| Shape::Optimizer { parameters });
    pairs(&accesses, &[16u64, 128, 512, 2048, 8192, 65536]).into_iter().map(kernel).chain(steps).collect()
}

fn pairs<A: Copy, B: Copy>(first: &[A], second: &[B]) -> Vec<(A, B)> {
    first.iter().flat_map(|&a| second.iter().map(move |&b| (a, b))).collect()
}

/// Batches of shapes that keep the tensor cores about equally busy, the busiest first.
fn split(mut shapes: Vec<Shape>) -> Vec<Vec<Shape>> {
    let total = |shape: &Shape, of: fn(&Operator) -> f64| shape.operators().iter().map(of).sum::<f64>();
    let rate = |shape: &Shape| total(shape, Operator::flops) / total(shape, rough_seconds);
    shapes.sort_by(|a, b| rate(b).total_cmp(&rate(a)));

    let (mut batches, mut seconds, mut bytes) = (Vec::<Vec<Shape>>::new(), 0.0, 0.0);
    for shape in shapes {
        let own_seconds = total(&shape, rough_seconds);
        let own_bytes =
            if matches!(shape, Shape::Attention(_)) { total(&shape, Operator::bytes) * 2.0 / 3.0 } else { 0.0 };
        (seconds, bytes) = (seconds + own_seconds, bytes + own_bytes);
        match batches.last_mut() {
            Some(batch) if batch.len() < MOST_SHAPES && seconds <= MOST_SECONDS && bytes <= MOST_ATTENTION_BYTES => {
                batch.push(shape);
            }
            _ => {
                batches.push(vec![shape]);
                (seconds, bytes) = (own_seconds, own_bytes);
            }
        }
    }
    batches
}
