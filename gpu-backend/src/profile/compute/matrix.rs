//! Row-major matrices in the GPU's memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, result};
use half::bf16;

use super::Result;
use crate::cuda::GpuError;

/// A number for which any bits are a value, and zero bits are zero.
pub(crate) trait Element: Copy + Default {}
impl Element for bf16 {}
impl Element for f32 {}
impl Element for u32 {}
impl Element for u8 {}

/// Memory that is freed in its stream's order, so that work already queued there may still use it.
pub(crate) struct Matrix<T = bf16> {
    memory: CudaSlice<u8>,
    address: u64,
    pub rows: usize,
    pub columns: usize,
    element: PhantomData<T>,
}

/// Neighbouring rows of a matrix. The GPU writes through it, in stream order.
#[derive(Clone, Copy)]
pub(crate) struct View<'a, T = bf16> {
    address: u64,
    rows: usize,
    columns: usize,
    matrix: PhantomData<&'a Matrix<T>>,
}

impl<T: Element> Matrix<T> {
    pub(super) fn zeros(stream: &Arc<CudaStream>, rows: usize, columns: usize) -> Result<Self> {
        let bytes = rows.checked_mul(columns).and_then(|count| count.checked_mul(size_of::<T>()));
        let total = stream.context().total_mem()?;
        let bytes = bytes.filter(|&bytes| bytes <= total).ok_or(GpuError::OutOfMemory)?;
        let memory = stream.alloc_zeros::<u8>(bytes.max(1))?;
        let address = memory.device_ptr(stream).0;
        Ok(Self { memory, address, rows, columns, element: PhantomData })
    }

    pub fn view(&self) -> View<'_, T> {
        self.slice(0..self.rows)
    }

    pub fn slice(&self, rows: Range<usize>) -> View<'_, T> {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        let address = self.address + (rows.start * self.columns * size_of::<T>()) as u64;
        View { address, rows: rows.len(), columns: self.columns, matrix: PhantomData }
    }

    /// Replaces the values, after all that is queued, and waits.
    pub fn write(&self, values: &[T]) -> Result<()> {
        assert_eq!(values.len(), self.rows * self.columns);
        let stream = self.memory.stream();
        stream.context().bind_to_thread()?;
        // SAFETY: the lengths agree, and `values` outlives the copy, which is awaited.
        unsafe { result::memcpy_htod_async(self.address, values, stream.cu_stream()) }?;
        Ok(stream.synchronize()?)
    }

    /// The values, after all that is queued.
    #[cfg(test)]
    pub fn read(&self) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.rows * self.columns];
        let stream = self.memory.stream();
        stream.context().bind_to_thread()?;
        // SAFETY: the lengths agree, any bits are a `T`, and the copy is awaited.
        unsafe { result::memcpy_dtoh_async(&mut values, self.address, stream.cu_stream()) }?;
        stream.synchronize()?;
        Ok(values)
    }
}

impl Matrix<u8> {
    /// The bytes from `start` on, as a matrix of another type.
    pub fn part<T: Element>(&self, start: usize, rows: usize, columns: usize) -> View<'_, T> {
        assert!(start.is_multiple_of(16) && start + rows * columns * size_of::<T>() <= self.rows * self.columns);
        View { address: self.address + start as u64, rows, columns, matrix: PhantomData }
    }
}

impl<T> View<'_, T> {
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.columns)
    }

    pub fn count(&self) -> usize {
        self.rows * self.columns
    }

    pub fn bytes(&self) -> u64 {
        (self.count() * size_of::<T>()) as u64
    }

    pub(super) fn address(&self) -> u64 {
        self.address
    }

    /// The address, for code that will treat it as a matrix of this shape.
    #[track_caller]
    pub(super) fn address_as(&self, rows: usize, columns: usize) -> u64 {
        assert_eq!(self.shape(), (rows, columns));
        self.address
    }
}
