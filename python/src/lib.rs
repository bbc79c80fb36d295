//! `debubble._native`: `debubble-api` for Python. Options come as JSON and reports go as JSON, so it holds no logic,
//! and knows nothing of PyTorch.

mod background;
mod commands;
mod report;

use std::ffi::OsString;

use debubble_api::{Arity, ChildCommand, Error, ErrorKind, Field};
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde_json::{Value, json};

use report::Report;

pyo3::create_exception!(
    debubble,
    InputError,
    PyValueError,
    "An option or a file is wrong. `keyword` names the option."
);
pyo3::create_exception!(debubble, UnsafeError, PyRuntimeError, "There is no safe schedule to give a result for.");
pyo3::create_exception!(debubble, NoGpuError, PyRuntimeError, "There is no usable GPU or library.");

/// The options of a command, as JSON.
#[pyfunction]
fn fields(command: &str) -> PyResult<String> {
    let describe = |field: Field| {
        let choices: Vec<&str> = field.choices.iter().map(|choice| choice.name).collect();
        json!({
            "name": field.name,
            "aliases": field.aliases,
            "help": field.help,
            "value": field.value_name,
            "is_switch": field.arity == Arity::Switch,
            "is_list": field.arity == Arity::Many,
            "choices": choices,
        })
    };
    Ok((commands::find(command)?.fields)().into_iter().map(describe).collect::<Value>().to_string())
}

/// Runs a command on the options in a JSON object. `listener` has the methods `progress` and `note`.
#[pyfunction]
fn run(command: &str, options: &str, listener: &Bound<'_, PyAny>) -> PyResult<Report> {
    let (py, run) = (listener.py(), commands::find(command)?.run);
    let options = serde_json::from_str(options).map_err(|error| InputError::new_err(error.to_string()))?;
    background::run(listener, gpu_child(py)?, move |monitor| run(&options, monitor))?
        .map_err(|error| exception(py, &error))
}

fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let message = error.spelled(str::to_owned);
    let exception = match error.kind() {
        ErrorKind::Unsafe => UnsafeError::new_err(message),
        ErrorKind::NoGpu => NoGpuError::new_err(message),
        ErrorKind::Cancelled => PyKeyboardInterrupt::new_err(message),
        _ => InputError::new_err(message),
    };
    exception.value(py).setattr("keyword", error.field()).err().unwrap_or(exception)
}

/// Runs a command line, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
    let child = gpu_child(py)?;
    Ok(py.detach(|| debubble::run(arguments, &child)))
}

/// GPU work runs in a new Python, so it never meets the caller's own CUDA or NCCL.
fn gpu_child(py: Python<'_>) -> PyResult<ChildCommand> {
    let python: OsString = py.import("sys")?.getattr("executable")?.extract()?;
    let script: OsString = py.import("debubble._gpu_child")?.getattr("__file__")?.extract()?;
    Ok(ChildCommand::new(python, ["-I".into(), script, debubble::GPU_CHILD.into()]))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("InputError", py.get_type::<InputError>())?;
    module.add("UnsafeError", py.get_type::<UnsafeError>())?;
    module.add("NoGpuError", py.get_type::<NoGpuError>())?;
    module.add_class::<Report>()?;
    module.add_function(wrap_pyfunction!(fields, module)?)?;
    module.add_function(wrap_pyfunction!(run, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
