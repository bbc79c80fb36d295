use debubble_model::hardware::{self, Hardware, Mask, Precision, Product, ProductPass, Shape};
use debubble_sim::Nanos;
use half::bf16;

use super::*;
use crate::cuda::Gpu;
use crate::profile::compute::{Attention, ComputeStream, CublasLt, Matmul, Matrix};

#[test]
fn a_resumed_scan_measures_only_what_is_missing_or_failed() {
    let mut scan = OperatorScan::default();
    let (all, batch) = (scan.pending().count(), scan.next_batch().unwrap().to_vec());
    let mut outcomes = vec![Ok(vec![Nanos(1); 4]); batch.len()];
    outcomes[0] = Err("no kernel".into());
    scan.record(outcomes);
    assert_eq!(scan.failures(), [(batch[0], "no kernel".into())]);

    let left: Vec<Shape> = OperatorScan::resume(scan.table().clone()).unwrap().pending().collect();
    assert_eq!(left.len(), all - batch.len() + 1);
    assert!(left.contains(&batch[0]) && !left.contains(&batch[1]));
}

#[test]
fn a_whole_scan_makes_a_table_that_can_be_used() {
    let mut scan = OperatorScan::default();
    let count = scan.pending().count();
    while let Some(batch) = scan.next_batch() {
        let time = |operator| Nanos::from_seconds(grid::rough_seconds(&operator));
        scan.record(batch.iter().map(|shape| Ok(shape.operators().into_iter().map(time).collect())).collect());
    }
    assert_eq!(scan.table().points.len(), count);
    Hardware::preset("h100").unwrap().add_table("scan", scan.table()).unwrap();
}

fn open() -> (Gpu, ComputeStream) {
    let gpu = Gpu::open().unwrap();
    let compute = ComputeStream::new(&gpu, gpu.context.new_stream().unwrap(), None).unwrap();
    (gpu, compute)
}

/// The values of a matrix with 1, 2 or 4 bytes for each: E4M3, bf16 or fp32.
fn values(matrix: &Matrix<u8>, size: usize) -> Vec<f64> {
    let value = |bytes: &[u8]| match *bytes {
        [byte] => {
            let half = half::f16::from_bits(u16::from(byte & 0x80) << 8 | u16::from(byte & 0x7f) << 7);
            half.to_f64() * 256.0
        }
        [low, high] => bf16::from_le_bytes([low, high]).to_f64(),
        _ => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
    };
    matrix.read().unwrap().chunks(size).map(value).collect()
}

fn relative_error(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (error, size) = pairs.fold((0.0, 0.0), |(error, size), (a, b)| (error + (a - b).powi(2), size + b * b));
    f64::sqrt(error / size)
}

#[test]
#[ignore = "needs an NVIDIA GPU with FP8"]
fn every_kind_of_product_equals_the_hosts() {
    let (gpu, compute) = open();
    let cublas = CublasLt::new(&gpu, &compute.stream).unwrap();
    for (precision, experts) in [(Precision::Bf16, 1), (Precision::Bf16, 3), (Precision::Fp8, 1), (Precision::Fp8, 3)] {
        for pass in ProductPass::ALL {
            let matmul = Matmul::new(Product { precision, experts, ..Product::dense(64, 96, 128) }, pass);
            let [left, right, result] = matmul.bytes().map(|bytes| compute.zeros::<u8>(1, bytes).unwrap());
            for operand in [&left, &right] {
                match precision {
                    Precision::Bf16 => compute.fill_normal(operand.part(0, 1, operand.columns / 2)).unwrap(),
                    Precision::Fp8 => compute.fill_normal_fp8(operand.view()).unwrap(),
                }
            }
            let plan = cublas.plan(matmul).unwrap();
            (0..2).for_each(|_| plan.run(left.view(), right.view(), result.view()).unwrap());

            let [left, right] = [&left, &right].map(|operand| values(operand, precision.bytes() as usize));
            let [m, n, k] = [matmul.rows, matmul.columns, matmul.inner].map(|size| size as usize);
            let expected = |at: usize| {
                let (batch, i, j) = (at / (m * n), at / n % m, at % n);
                let a = |l| left[batch * m * k + if matmul.left_is_transposed { l * m + i } else { i * k + l }];
                let b = |l| right[batch * k * n + if matmul.right_is_transposed { j * k + l } else { l * n + j }];
                (0..k).map(|l| a(l) * b(l)).sum::<f64>() * if matmul.accumulates { 2.0 } else { 1.0 }
            };
            let found = values(&result, if matmul.accumulates { 4 } else { 2 });
            let error = relative_error(found.into_iter().enumerate().map(|(at, value)| (value, expected(at))));
            assert!(error < 0.01, "{matmul:?}: {error}");
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_kind_of_attention_equals_the_hosts() {
    let (compute, tokens) = (open().1, 384);
    for (mask, qk, v) in [(Mask::Full, 128, 128), (Mask::Window(128), 64, 64), (Mask::Causal, 192, 128)] {
        let causal = hardware::Attention::causal(1, tokens as u64, 1, 1, qk as u64);
        let attention =
            Attention::new(&compute, attention_shape(hardware::Attention { mask, v_size: v as u64, ..causal }));
        let attention = attention.unwrap();
        compute.fill_normal(attention.d_output()).unwrap();
        attention.forward().and_then(|()| attention.backward()).unwrap();

        let [qkv, d_qkv, output, d_output] = attention.matrices().map(|matrix| {
            let values: Vec<f64> = matrix.read().unwrap().into_iter().map(bf16::to_f64).collect();
            values.chunks(matrix.columns).map(<[f64]>::to_vec).collect::<Vec<_>>()
        });
        let shares = |i: usize| {
            let sees = |j: usize| mask == Mask::Full || j <= i && (mask == Mask::Causal || j + 128 > i);
            let score = |j: usize| (0..qk).map(|c| qkv[i][c] * qkv[j][qk + c]).sum::<f64>() / (qk as f64).sqrt();
            let powers: Vec<f64> = (0..tokens).map(|j| if sees(j) { score(j).exp() } else { 0.0 }).collect();
            let sum: f64 = powers.iter().sum();
            powers.into_iter().map(|power| power / sum).collect::<Vec<_>>()
        };
        let shares: Vec<_> = (0..tokens).map(shares).collect();
        let cells = || (0..tokens).flat_map(|row| (0..v).map(move |c| (row, c)));
        let forward =
            cells().map(|(i, c)| (output[i][c], (0..tokens).map(|j| shares[i][j] * qkv[j][2 * qk + c]).sum()));
        let backward =
            cells().map(|(j, c)| (d_qkv[j][2 * qk + c], (0..tokens).map(|i| shares[i][j] * d_output[i][c]).sum()));
        let errors = [relative_error(forward), relative_error(backward)];
        assert!(errors.iter().all(|error| *error < 0.01), "{mask:?}: {errors:?}");
    }
}
