//! Turning a graph into kernels, and running them.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use super::descriptor::{Attribute, Descriptor, Kind, Value};
use super::graph::{Node, Operation, Storage, TensorInfo};
use super::{Api, Cudnn, Data, Graph, NAME, Result, Scalar};
use crate::cuda::GpuError;
use crate::profile::compute::Matrix;

/// cuDNN's usual heuristics, then its list of fallbacks.
const HEURISTICS_MODES: [c_int; 2] = [3, 2];

/// How many of the engines that each suggests are tried.
const ENGINES_TRIED: usize = 16;

/// A compiled graph. It depends on the graph's layouts, and not on its addresses.
pub(crate) struct Engine {
    plan: Arc<Descriptor>,
    cudnn: Arc<Cudnn>,
}

impl Engine {
    pub fn compile(cudnn: &Arc<Cudnn>, graph: &Graph) -> Result<Self> {
        cudnn.stream.context().bind_to_thread()?;
        Ok(Self { plan: compile(cudnn, &describe(cudnn.api, graph)?)?, cudnn: cudnn.clone() })
    }
}

/// An engine, with its arguments bound.
pub(crate) struct Plan {
    arguments: Arc<Descriptor>,
    /// `arguments` points into these two.
    _scalars: Vec<u32>,
    _workspace: Matrix<u8>,
    engine: Engine,
    one_thread: PhantomData<*const ()>,
}

impl Plan {
    /// # Safety
    /// `graph` must be the engine's but for its addresses, whose memory must be as large as the
    /// layouts and outlive the plan.
    pub unsafe fn new(engine: Engine, graph: &Graph) -> Result<Self> {
        let Engine { plan, cudnn } = &engine;
        let workspace = Matrix::zeros(&cudnn.stream, 1, plan.integer(Attribute::PlanWorkspaceBytes)? as usize)?;

        let bits = |tensor: &TensorInfo| match tensor.storage {
            Storage::Host(Scalar::Float(value)) => value.to_bits(),
            Storage::Host(Scalar::Integer(value)) => value as u32,
            _ => 0,
        };
        let scalars: Vec<u32> = graph.tensors.iter().map(bits).collect();
        let bound = graph.tensors.iter().enumerate().filter_map(|(index, tensor)| match tensor.storage {
            Storage::Virtual => None,
            Storage::Device(address) => Some((id(index), address)),
            Storage::Host(_) => Some((id(index), ptr::from_ref(&scalars[index]) as u64)),
        });
        let (ids, addresses): (Vec<_>, Vec<_>) = bound.unzip();
        let attributes = [
            (Attribute::ArgumentIds, Value::Integers(&ids)),
            (Attribute::ArgumentAddresses, Value::Addresses(&addresses)),
            (Attribute::ArgumentWorkspace, Value::Addresses(&[workspace.view().address()])),
        ];
        let arguments = Descriptor::new(cudnn.api, Kind::Arguments, &attributes)?;
        Ok(Self { arguments, _scalars: scalars, _workspace: workspace, engine, one_thread: PhantomData })
    }

    pub fn run(&self) -> Result<()> {
        let Cudnn { api, handle, stream, .. } = &*self.engine.cudnn;
        stream.context().bind_to_thread()?;
        // SAFETY: the plan keeps its scalars and workspace, and its maker vouched for the rest.
        api.check(unsafe { (api.cudnnBackendExecute)(*handle, self.engine.plan.raw, self.arguments.raw) })
    }
}

/// The plan of the first suggested engine that accepts the operations.
fn compile(cudnn: &Cudnn, operations: &[Arc<Descriptor>]) -> Result<Arc<Descriptor>> {
    let attributes =
        [(Attribute::GraphOps, Value::Many(operations)), (Attribute::GraphHandle, Value::Handle(cudnn.handle))];
    let graph = Descriptor::new(cudnn.api, Kind::Graph, &attributes)?;
    let mut refusal = None;
    for mode in HEURISTICS_MODES {
        let attributes = [
            (Attribute::HeuristicsGraph, Value::One(&graph)),
            (Attribute::HeuristicsMode, Value::HeuristicsMode(mode)),
        ];
        let heuristics = Descriptor::new(cudnn.api, Kind::Heuristics, &attributes)?;
        for config in heuristics.list(Attribute::HeuristicsResults, Kind::EngineConfig, ENGINES_TRIED)? {
            let attributes =
                [(Attribute::PlanHandle, Value::Handle(cudnn.handle)), (Attribute::PlanConfig, Value::One(&config))];
            match Descriptor::new(cudnn.api, Kind::Plan, &attributes) {
                Ok(plan) => return Ok(plan),
                Err(error) => _ = refusal.get_or_insert(error),
            }
        }
    }
    Err(refusal.unwrap_or_else(|| GpuError::failed(NAME, "it has no fused attention for this shape on this GPU")))
}

fn id(tensor_index: usize) -> i64 {
    tensor_index as i64 + 1
}

/// The graph's operations, as descriptors.
fn describe(api: Api, graph: &Graph) -> Result<Vec<Arc<Descriptor>>> {
    let tensors = graph.tensors.iter().enumerate().map(|(index, tensor)| describe_tensor(api, id(index), tensor));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    graph.nodes.iter().map(|node| describe_node(api, node, &tensors)).collect()
}

fn describe_tensor(api: Api, id: i64, tensor: &TensorInfo) -> Result<Arc<Descriptor>> {
    let is_scalar = matches!(tensor.storage, Storage::Host(_));
    let attributes = [
        (Attribute::TensorData, Value::Data(tensor.data as c_int)),
        (Attribute::TensorSizes, Value::Integers(&tensor.layout.sizes)),
        (Attribute::TensorStrides, Value::Integers(&tensor.layout.strides)),
        (Attribute::TensorId, Value::Integers(&[id])),
        (Attribute::TensorAlignment, Value::Integers(&[if is_scalar { 4 } else { 16 }])),
        (Attribute::TensorIsVirtual, Value::Flag(matches!(tensor.storage, Storage::Virtual))),
        (Attribute::TensorIsByValue, Value::Flag(is_scalar)),
    ];
    Descriptor::new(api, Kind::Tensor, &attributes)
}

fn describe_node(api: Api, node: &Node, tensors: &[Arc<Descriptor>]) -> Result<Arc<Descriptor>> {
    use Attribute::*;
    let fp32 = Value::Data(Data::Fp32 as c_int);
    let (kind, settings, inputs, output): (_, _, &[Attribute], _) = match node.operation {
        Operation::Pointwise { mode, precision, axis } => {
            let mut settings = vec![
                (PointwiseMode, Value::PointwiseMode(mode as c_int)),
                (PointwisePrecision, Value::Data(precision as c_int)),
            ];
            settings.extend(axis.as_ref().map(|axis| (PointwiseAxis, Value::Integers(std::slice::from_ref(axis)))));
            let settings = (PointwiseOpSettings, Descriptor::new(api, Kind::Pointwise, &settings)?);
            (
                Kind::PointwiseOp,
                Some(settings),
                &[PointwiseOpFirst, PointwiseOpSecond, PointwiseOpThird],
                PointwiseOpOutput,
            )
        }
        Operation::Reduce(reduction) => {
            let settings =
                [(ReductionPrecision, fp32), (ReductionOperator, Value::ReductionOperator(reduction as c_int))];
            let settings = (ReductionOpSettings, Descriptor::new(api, Kind::Reduction, &settings)?);
            (Kind::ReductionOp, Some(settings), &[ReductionOpInput], ReductionOpOutput)
        }
        Operation::Matmul => {
            let settings = (MatmulOpSettings, Descriptor::new(api, Kind::Matmul, &[(MatmulPrecision, fp32)])?);
            (Kind::MatmulOp, Some(settings), &[MatmulOpLeft, MatmulOpRight], MatmulOpOutput)
        }
        Operation::Reshape => (Kind::ReshapeOp, None, &[ReshapeOpInput], ReshapeOpOutput),
    };
    let ports = inputs.iter().copied().zip(&node.inputs).chain([(output, &node.output)]);
    let ports = ports.map(|(attribute, tensor)| (attribute, Value::One(&tensors[tensor.0])));
    let settings = settings.iter().map(|(attribute, settings)| (*attribute, Value::One(settings)));
    Descriptor::new(api, kind, &settings.chain(ports).collect::<Vec<_>>())
}
