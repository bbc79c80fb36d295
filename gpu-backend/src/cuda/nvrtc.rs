//! Compiling CUDA C at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use super::error::GpuError;
use super::library::{Library, bindings, entries, toolkit_files};

const NAME: &str = "NVRTC";

type Program = *mut c_void;

bindings! {
    struct Api {
        fn nvrtcVersion(major: *mut c_int, minor: *mut c_int) -> c_int;
        fn nvrtcGetNumSupportedArchs(count: *mut c_int) -> c_int;
        fn nvrtcGetSupportedArchs(architectures: *mut c_int) -> c_int;
        fn nvrtcCreateProgram(
            program: *mut Program, source: *const c_char, name: *const c_char,
            header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char,
        ) -> c_int;
        fn nvrtcDestroyProgram(program: *mut Program) -> c_int;
        fn nvrtcCompileProgram(program: Program, option_count: c_int, options: *const *const c_char) -> c_int;
        fn nvrtcGetProgramLogSize(program: Program, size: *mut usize) -> c_int;
        fn nvrtcGetProgramLog(program: Program, log: *mut u8) -> c_int;
        fn nvrtcGetCUBINSize(program: Program, size: *mut usize) -> c_int;
        fn nvrtcGetCUBIN(program: Program, code: *mut u8) -> c_int;
        fn nvrtcGetErrorString(status: c_int) -> *const c_char;
    }
}

/// Machine code for a GPU of the given compute capability. It needs no GPU.
pub(crate) fn compile(source: &str, (major, minor): (i32, i32), driver: (u32, u32)) -> Result<Vec<u8>, GpuError> {
    let api = load(10 * major + minor, driver)?;
    let source = CString::new(source).expect("kernel source holds no NUL");
    let target = CString::new(format!("--gpu-architecture=sm_{major}{minor}")).expect("digits are not NUL");
    let mut program = ptr::null_mut();
    // SAFETY: the strings outlive the calls, and the program is used only between its creation and its destruction.
    unsafe {
        let name = c"debubble.cu".as_ptr();
        api.check((api.nvrtcCreateProgram)(&mut program, source.as_ptr(), name, 0, ptr::null(), ptr::null()))?;
        let code = match api.check((api.nvrtcCompileProgram)(program, 1, &target.as_ptr())) {
            Ok(()) => api.fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
            Err(error) => Err(match api.fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog) {
                Ok(log) if log.len() > 1 => {
                    GpuError::failed(NAME, String::from_utf8_lossy(&log).trim_end_matches('\0'))
                }
                _ => error,
            }),
        };
        (api.nvrtcDestroyProgram)(&mut program);
        code
    }
}

/// The first NVRTC that fits the GPU and the driver exactly, or else the first that should work.
fn load(architecture: i32, driver: (u32, u32)) -> Result<Api, GpuError> {
    let find = |least: Fit| {
        Library::find_usable(NAME, &toolkit_files("nvrtc", driver.0), |library| {
            let api = Api::bind(&library)?;
            let (version, architectures) = api.abilities()?;
            let unusable = |cause: &str| GpuError::no_library(NAME, format!("{} {cause}", library.path.display()));
            match fit(version, &architectures, architecture, driver).map_err(|cause| unusable(&cause))? {
                fit if fit < least => Err(unusable("is newer than the driver")),
                _ => Ok((api, library)),
            }
        })
    };
    let (api, library) = find(Fit::Exact).or_else(|_| find(Fit::NewerMinorVersion))?;
    // NVRTC asks the loader for its built-ins by name, which fails in a wheel unless they are loaded already.
    for builtins in library.path.parent().map_or(Vec::new(), |folder| entries(folder, "libnvrtc-builtins.so.")) {
        _ = Library::open(NAME, &builtins);
    }
    Ok(api)
}

/// How well a compiler suits the driver, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// CUDA's minor version compatibility lets the driver load its machine code, unless that uses a newer feature.
    NewerMinorVersion,
    Exact,
}

fn fit(version: (u32, u32), architectures: &[i32], gpu: i32, driver: (u32, u32)) -> Result<Fit, String> {
    let (major, minor) = version;
    if major > driver.0 {
        Err(format!("is for CUDA {major}.{minor}, and the driver supports {}.{}", driver.0, driver.1))
    } else if !architectures.contains(&gpu) {
        Err(format!("is for CUDA {major}.{minor}, which cannot compile for this GPU (sm_{gpu})"))
    } else {
        Ok(if version <= driver { Fit::Exact } else { Fit::NewerMinorVersion })
    }
}

impl Api {
    /// Its CUDA version, and the architectures that it compiles for, such as 90 for `sm_90`.
    fn abilities(&self) -> Result<((u32, u32), Vec<i32>), GpuError> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each call only writes its numbers, and the vector has room for `count`.
        unsafe {
            self.check((self.nvrtcVersion)(&mut major, &mut minor))?;
            self.check((self.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut architectures = vec![0; count as usize];
            self.check((self.nvrtcGetSupportedArchs)(architectures.as_mut_ptr()))?;
            Ok(((major as u32, minor as u32), architectures))
        }
    }

    fn check(&self, status: c_int) -> Result<(), GpuError> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC returns a static string for any status.
        Err(GpuError::failed(NAME, unsafe { CStr::from_ptr((self.nvrtcGetErrorString)(status)) }.to_string_lossy()))
    }

    /// # Safety
    /// `program` must be alive, and `size` must give the number of bytes that `content` writes.
    unsafe fn fetch(
        &self,
        program: Program,
        size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
        content: unsafe extern "C" fn(Program, *mut u8) -> c_int,
    ) -> Result<Vec<u8>, GpuError> {
        let mut length = 0;
        // SAFETY: the caller guarantees that the program is alive.
        self.check(unsafe { size(program, &mut length) })?;
        let mut bytes = vec![0; length];
        // SAFETY: the buffer has the size that NVRTC asked for.
        self.check(unsafe { content(program, bytes.as_mut_ptr()) })?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiler_must_know_the_gpu_and_should_not_be_newer_than_the_driver() {
        let on_driver_12_4 = |version, architectures: &[i32]| fit(version, architectures, 90, (12, 4));
        assert_eq!(
            [(12, 1), (12, 4)].map(|version| on_driver_12_4(version, &[80, 90])),
            [Ok(Fit::Exact), Ok(Fit::Exact)]
        );
        assert_eq!(on_driver_12_4((12, 8), &[80, 90]), Ok(Fit::NewerMinorVersion));
        assert_eq!(on_driver_12_4((13, 0), &[80, 90]).unwrap_err(), "is for CUDA 13.0, and the driver supports 12.4");
        assert!(on_driver_12_4((12, 0), &[80]).unwrap_err().contains("cannot compile for this GPU (sm_90)"));
    }

    #[test]
    #[ignore = "needs NVRTC, from a CUDA toolkit or PyTorch"]
    fn source_becomes_machine_code_or_the_compilers_log() {
        let code = compile(r#"extern "C" __global__ void one(int* x) { *x = 1; }"#, (9, 0), (13, 0)).unwrap();
        assert!(code.starts_with(b"\x7fELF"));
        let error = compile("nonsense", (9, 0), (13, 0)).unwrap_err().to_string();
        assert!(error.contains("debubble.cu(1)"), "{error}");
    }
}
