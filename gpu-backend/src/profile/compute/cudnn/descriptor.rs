//! cuDNN's descriptors: objects that are given their attributes by number, and then finalised.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use super::{Api, Raw, Result};

/// `cudnnBackendDescriptorType_t`.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Pointwise = 0,
    EngineConfig = 3,
    Heuristics = 4,
    Plan = 5,
    PointwiseOp = 13,
    Graph = 15,
    Arguments = 16,
    Tensor = 17,
    Matmul = 18,
    MatmulOp = 19,
    Reduction = 21,
    ReductionOp = 22,
    ReshapeOp = 31,
}

/// `cudnnBackendAttributeName_t`.
#[derive(Clone, Copy)]
pub(super) enum Attribute {
    PointwiseMode = 0,
    PointwisePrecision = 1,
    PointwiseAxis = 9,
    HeuristicsMode = 200,
    HeuristicsGraph = 201,
    HeuristicsResults = 202,
    PlanHandle = 400,
    PlanConfig = 401,
    PlanWorkspaceBytes = 402,
    PointwiseOpSettings = 750,
    PointwiseOpFirst = 751,
    PointwiseOpSecond = 752,
    PointwiseOpOutput = 753,
    PointwiseOpThird = 758,
    GraphHandle = 800,
    GraphOps = 801,
    TensorAlignment = 900,
    TensorData = 901,
    TensorSizes = 902,
    TensorStrides = 903,
    TensorId = 906,
    TensorIsVirtual = 907,
    TensorIsByValue = 908,
    ArgumentIds = 1000,
    ArgumentAddresses = 1001,
    ArgumentWorkspace = 1003,
    MatmulPrecision = 1500,
    MatmulOpLeft = 1520,
    MatmulOpRight = 1521,
    MatmulOpOutput = 1522,
    MatmulOpSettings = 1523,
    ReductionOperator = 1600,
    ReductionPrecision = 1601,
    ReductionOpInput = 1610,
    ReductionOpOutput = 1611,
    ReductionOpSettings = 1612,
    ReshapeOpInput = 2200,
    ReshapeOpOutput = 2201,
}

/// An attribute's value, by its `cudnnBackendAttributeType_t`.
pub(super) enum Value<'a> {
    Handle(Raw),
    Data(c_int),
    Flag(bool),
    Integers(&'a [i64]),
    Addresses(&'a [u64]),
    HeuristicsMode(c_int),
    PointwiseMode(c_int),
    ReductionOperator(c_int),
    One(&'a Arc<Descriptor>),
    Many(&'a [Arc<Descriptor>]),
}

const INTEGER: c_int = 3;
const DESCRIPTOR: c_int = 15;

pub(super) struct Descriptor {
    api: Api,
    pub raw: Raw,
    /// cuDNN may go on pointing at the descriptors that were given as attributes.
    parts: Vec<Arc<Descriptor>>,
}

// SAFETY: a descriptor belongs to no thread, and is shared only once it is finalised, when it is read-only.
unsafe impl Send for Descriptor {}
// SAFETY: likewise.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    fn empty(api: Api, kind: Kind) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: it only writes the pointer.
        api.check(unsafe { (api.cudnnBackendCreateDescriptor)(kind as c_int, &mut raw) })?;
        Ok(Self { api, raw, parts: Vec::new() })
    }

    pub fn new(api: Api, kind: Kind, attributes: &[(Attribute, Value)]) -> Result<Arc<Self>> {
        let mut descriptor = Self::empty(api, kind)?;
        for (attribute, value) in attributes {
            descriptor.set(*attribute, value)?;
        }
        // SAFETY: the descriptor and its parts are alive.
        api.check(unsafe { (api.cudnnBackendFinalize)(descriptor.raw) })?;
        Ok(Arc::new(descriptor))
    }

    fn set(&mut self, attribute: Attribute, value: &Value) -> Result<()> {
        fn one<T>(kind: c_int, value: &T) -> (c_int, usize, *const c_void) {
            (kind, 1, ptr::from_ref(value).cast())
        }
        let parts = match value {
            Value::One(part) => std::slice::from_ref(*part),
            Value::Many(parts) => parts,
            _ => &[],
        };
        self.parts.extend_from_slice(parts);
        let raws: Vec<Raw> = parts.iter().map(|part| part.raw).collect();
        let (kind, count, values) = match value {
            Value::Handle(handle) => one(0, handle),
            Value::Data(data) => one(1, data),
            Value::Flag(flag) => one(2, flag),
            Value::Integers(integers) => (INTEGER, integers.len(), integers.as_ptr().cast()),
            Value::Addresses(addresses) => (6, addresses.len(), addresses.as_ptr().cast()),
            Value::HeuristicsMode(mode) => one(8, mode),
            Value::PointwiseMode(mode) => one(14, mode),
            Value::ReductionOperator(operator) => one(18, operator),
            Value::One(_) | Value::Many(_) => (DESCRIPTOR, raws.len(), raws.as_ptr().cast()),
        };
        // SAFETY: `values` points at `count` values of that kind, which cuDNN copies.
        let status =
            unsafe { (self.api.cudnnBackendSetAttribute)(self.raw, attribute as c_int, kind, count as i64, values) };
        self.api.check(status)
    }

    pub fn integer(&self, attribute: Attribute) -> Result<i64> {
        let mut value = [0];
        // SAFETY: an integer attribute is an `i64`.
        unsafe { self.get(attribute, INTEGER, &mut value) }?;
        Ok(value[0])
    }

    /// The first `limit` descriptors that an attribute lists.
    pub fn list(self: &Arc<Self>, attribute: Attribute, kind: Kind, limit: usize) -> Result<Vec<Arc<Self>>> {
        let mut list = (0..limit).map(|_| Self::empty(self.api, kind)).collect::<Result<Vec<_>>>()?;
        let mut raws: Vec<Raw> = list.iter().map(|descriptor| descriptor.raw).collect();
        // SAFETY: cuDNN fills in descriptors that the caller has made.
        list.truncate(unsafe { self.get(attribute, DESCRIPTOR, &mut raws) }?);
        list.iter_mut().for_each(|descriptor| descriptor.parts.push(self.clone()));
        Ok(list.into_iter().map(Arc::new).collect())
    }

    /// # Safety
    /// `T` must be the type that `kind` stands for.
    unsafe fn get<T>(&self, attribute: Attribute, kind: c_int, values: &mut [T]) -> Result<usize> {
        let (room, values, mut count) = (values.len() as i64, values.as_mut_ptr().cast(), 0);
        // SAFETY: cuDNN writes at most `room` values, of the caller's type.
        let status = unsafe {
            (self.api.cudnnBackendGetAttribute)(self.raw, attribute as c_int, kind, room, &mut count, values)
        };
        self.api.check(status).map(|()| count as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: whatever points at this descriptor holds it among its parts, and so is gone.
        unsafe { (self.api.cudnnBackendDestroyDescriptor)(self.raw) };
    }
}
