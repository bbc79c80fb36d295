//! Compiling CUDA C at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use super::library::entries;
use super::{GpuError, Library, bindings};

const NAME: &str = "NVRTC";

type Program = *mut c_void;

bindings! {
    struct Api {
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

/// Machine code for a card of the given compute capability. It needs no GPU.
pub(crate) fn compile(source: &str, (major, minor): (i32, i32), driver_major: u32) -> Result<Vec<u8>, GpuError> {
    let api = load(driver_major)?;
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

fn load(driver_major: u32) -> Result<Api, GpuError> {
    let library = Library::of_toolkit(NAME, "nvrtc", driver_major)?;
    // NVRTC asks the loader for its built-ins by name, which fails in a wheel unless they are loaded already.
    for builtins in library.path.parent().map_or(Vec::new(), |folder| entries(folder, "libnvrtc-builtins.so.")) {
        _ = Library::open(NAME, &builtins);
    }
    Api::bind(&library)
}

impl Api {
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
        // SAFETY: the caller vouches for the program.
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
    #[ignore = "needs NVRTC, from a CUDA toolkit or PyTorch"]
    fn source_becomes_machine_code_or_the_compilers_log() {
        let code = compile(r#"extern "C" __global__ void one(int* x) { *x = 1; }"#, (9, 0), 13).unwrap();
        assert!(code.starts_with(b"\x7fELF"));
        let error = compile("nonsense", (9, 0), 13).unwrap_err().to_string();
        assert!(error.contains("debubble.cu(1)"), "{error}");
    }
}
