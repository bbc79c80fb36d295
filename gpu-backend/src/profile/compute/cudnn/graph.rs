//! A graph of operations on tensors, as plain data.

/// `cudnnDataType_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Data {
    Fp32 = 0,
    Int32 = 4,
    Bf16 = 9,
    Boolean = 11,
}

/// `cudnnPointwiseMode_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pointwise {
    Add = 0,
    Multiply = 1,
    Divide = 6,
    Subtract = 9,
    Exp = 13,
    Log = 15,
    Identity = 21,
    Above = 302,
    AtLeast = 303,
    Index = 501,
    Select = 601,
}

/// `cudnnReduceTensorOp_t`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reduction {
    Sum = 0,
    Max = 3,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scalar {
    Float(f32),
    Integer(i32),
}

/// Sizes, and strides in elements, by batch, head, row and column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub sizes: [i64; 4],
    pub strides: [i64; 4],
}

impl Layout {
    pub fn packed(sizes @ [_, heads, rows, columns]: [i64; 4]) -> Self {
        Self { sizes, strides: [heads * rows * columns, rows * columns, columns, 1] }
    }

    pub fn transposed(mut self) -> Self {
        self.sizes.swap(2, 3);
        self.strides.swap(2, 3);
        self
    }
}

/// An index into a graph's tensors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tensor(pub(super) usize);

/// Where a tensor's values are.
#[derive(Clone, Copy, Debug)]
pub(super) enum Storage {
    /// Only inside the fused kernel.
    Virtual,
    Device(u64),
    Host(Scalar),
}

pub(super) struct TensorInfo {
    pub layout: Layout,
    pub data: Data,
    pub storage: Storage,
}

pub(super) enum Operation {
    Pointwise { mode: Pointwise, precision: Data, axis: Option<i64> },
    Reduce(Reduction),
    Matmul,
    Reshape,
}

pub(super) struct Node {
    pub operation: Operation,
    pub inputs: Vec<Tensor>,
    pub output: Tensor,
}

/// A result is a virtual fp32 tensor until it is cast or stored.
#[derive(Default)]
pub(crate) struct Graph {
    pub(super) tensors: Vec<TensorInfo>,
    pub(super) nodes: Vec<Node>,
}

impl Graph {
    fn tensor(&mut self, layout: Layout, data: Data, storage: Storage) -> Tensor {
        self.tensors.push(TensorInfo { layout, data, storage });
        Tensor(self.tensors.len() - 1)
    }

    fn node(&mut self, operation: Operation, inputs: &[Tensor], layout: Layout, data: Data) -> Tensor {
        let output = self.tensor(layout, data, Storage::Virtual);
        self.nodes.push(Node { operation, inputs: inputs.to_vec(), output });
        output
    }

    fn layout(&self, tensor: Tensor) -> Layout {
        self.tensors[tensor.0].layout
    }

    pub fn input(&mut self, (layout, data, address): (Layout, Data, u64)) -> Tensor {
        self.tensor(layout, data, Storage::Device(address))
    }

    /// Has a result written to memory.
    pub fn store(&mut self, result: Tensor, (layout, data, address): (Layout, Data, u64)) {
        assert_eq!(layout.sizes, self.layout(result).sizes);
        self.tensors[result.0] = TensorInfo { layout, data, storage: Storage::Device(address) };
    }

    pub fn cast(&mut self, result: Tensor, data: Data) -> Tensor {
        self.tensors[result.0].data = data;
        result
    }

    pub fn scalar(&mut self, value: Scalar) -> Tensor {
        let data = match value {
            Scalar::Float(_) => Data::Fp32,
            Scalar::Integer(_) => Data::Int32,
        };
        self.tensor(Layout::packed([1; 4]), data, Storage::Host(value))
    }

    /// The other inputs are broadcast to the first.
    pub fn apply(&mut self, mode: Pointwise, inputs: &[Tensor]) -> Tensor {
        self.apply_in(Data::Fp32, mode, inputs)
    }

    pub fn apply_in(&mut self, precision: Data, mode: Pointwise, inputs: &[Tensor]) -> Tensor {
        let layout = Layout::packed(self.layout(inputs[0]).sizes);
        self.node(Operation::Pointwise { mode, precision, axis: None }, inputs, layout, precision)
    }

    /// Each element's position along an axis.
    pub fn index(&mut self, tensor: Tensor, axis: i64) -> Tensor {
        let operation = Operation::Pointwise { mode: Pointwise::Index, precision: Data::Fp32, axis: Some(axis) };
        self.node(operation, &[tensor], self.layout(tensor), Data::Int32)
    }

    /// Shrinks an axis to `size`, by combining neighbours.
    pub fn reduce(&mut self, reduction: Reduction, tensor: Tensor, axis: usize, size: i64) -> Tensor {
        let mut sizes = self.layout(tensor).sizes;
        sizes[axis] = size;
        self.node(Operation::Reduce(reduction), &[tensor], Layout::packed(sizes), Data::Fp32)
    }

    /// `right` may have fewer heads, each of which then serves a group of `left`'s.
    pub fn matmul(&mut self, left: Tensor, right: Tensor) -> Tensor {
        let ([batch, heads, rows, _], [.., columns]) = (self.layout(left).sizes, self.layout(right).sizes);
        self.node(Operation::Matmul, &[left, right], Layout::packed([batch, heads, rows, columns]), Data::Fp32)
    }

    /// The transpose in bf16, ready for a product.
    pub fn transpose(&mut self, tensor: Tensor) -> Tensor {
        self.node(Operation::Reshape, &[tensor], self.layout(tensor).transposed(), Data::Bf16)
    }
}
