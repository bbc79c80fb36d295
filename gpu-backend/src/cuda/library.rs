//! Finding NVIDIA's libraries, in a CUDA toolkit or among a Python environment's packages.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::error::GpuError;

/// The major versions of CUDA whose libraries work, newest first.
const CUDA_MAJORS: [u32; 2] = [13, 12];

/// A loaded library. It is never unloaded, so its functions stay valid.
pub(crate) struct Library {
    name: &'static str,
    handle: &'static libloading::Library,
    /// The file that was loaded: a bare name if the system's loader found it.
    pub path: PathBuf,
}

impl Library {
    /// Loads a library whose file name ends in CUDA's major version, such as `libcublas.so.13`.
    pub fn of_toolkit(name: &'static str, stem: &str, driver_major: u32) -> Result<Self, GpuError> {
        Self::find(name, &toolkit_files(stem, driver_major))
    }

    /// Loads the first of `files` that is found, such as `libnccl.so.2`.
    pub fn find(name: &'static str, files: &[impl AsRef<str>]) -> Result<Self, GpuError> {
        Self::find_usable(name, files, Ok)
    }

    /// Goes through every copy of `files` that is found, and takes the first that `accept` takes. If
    /// there is none, the error is that of the first copy.
    pub fn find_usable<T>(
        name: &'static str,
        files: &[impl AsRef<str>],
        mut accept: impl FnMut(Self) -> Result<T, GpuError>,
    ) -> Result<T, GpuError> {
        let files: Vec<&str> = files.iter().map(AsRef::as_ref).collect();
        let mut first_error = None;
        for path in candidates(&files, |name| env::var_os(name)) {
            match Self::open(name, &path).map(&mut accept) {
                Ok(Ok(accepted)) => return Ok(accepted),
                // The system's loader does not have it.
                Err(_) if !path.is_absolute() => {}
                Ok(Err(error)) | Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let places = "on the loader's path, in a CUDA toolkit or among Python's packages";
        Err(first_error
            .unwrap_or_else(|| GpuError::no_library(name, format!("there is no {} {places}", files.join(" or ")))))
    }

    /// Loads one file.
    pub fn open(name: &'static str, path: &Path) -> Result<Self, GpuError> {
        // SAFETY: NVIDIA's libraries have no initialisers that place demands on the caller.
        match unsafe { libloading::Library::new(path) } {
            Ok(handle) => Ok(Self { name, handle: Box::leak(Box::new(handle)), path: path.to_owned() }),
            Err(error) => Err(GpuError::no_library(name, loader_message(&error))),
        }
    }

    /// Looks up a function.
    ///
    /// # Safety
    /// `F` must be a function pointer with the function's true signature.
    pub unsafe fn function<F: Copy>(&self, symbol: &str) -> Result<F, GpuError> {
        // SAFETY: the caller guarantees the type, and the library stays loaded.
        unsafe { self.handle.get::<F>(symbol) }.map(|function| *function).map_err(|_| {
            GpuError::no_library(
                self.name,
                format!("{} has no {symbol}, so it is probably too old", self.path.display()),
            )
        })
    }
}

/// The file names of a toolkit's library, newest first. A major version past the driver's would load, and then fail.
pub(super) fn toolkit_files(stem: &str, driver_major: u32) -> Vec<String> {
    CUDA_MAJORS.iter().filter(|&&major| major <= driver_major).map(|major| format!("lib{stem}.so.{major}")).collect()
}

/// libloading keeps the loader's own message in the error's source.
fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// Declares a struct of a C library's functions, with `bind(&Library)` to look them all up at once.
macro_rules! bindings {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $(fn $function:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy)]
        #[allow(non_snake_case, reason = "the fields bear the library's names")]
        $vis struct $name {
            $(pub $function: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
        }

        impl $name {
            $vis fn bind(library: &$crate::cuda::Library) -> std::result::Result<Self, $crate::cuda::GpuError> {
                // SAFETY: the declared signatures are those of the library's header.
                unsafe { Ok(Self { $($function: library.function(stringify!($function))?,)* }) }
            }
        }
    };
}
pub(crate) use bindings;

/// What to load, best first: the user's own folders, the loader's choice, toolkits, then Python's packages.
fn candidates(files: &[&str], variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let paths = |name: &str| -> Vec<PathBuf> {
        let value = variable(name).unwrap_or_default();
        env::split_paths(&value).filter_map(|path| std::path::absolute(path).ok()).collect()
    };
    let inside = |folders: Vec<PathBuf>| {
        let paths = folders.into_iter().flat_map(|folder| files.iter().map(move |file| folder.join(file)));
        paths.filter(|path| path.is_file())
    };

    let toolkits = [paths("CUDA_HOME"), paths("CUDA_PATH"), paths("CONDA_PREFIX"), vec!["/usr/local/cuda".into()]];
    let toolkits = toolkits.concat().iter().flat_map(|root| [root.join("lib64"), root.join("lib")]).collect();

    let beside_programs = paths("PATH").iter().filter_map(|bin| Some(bin.parent()?.to_owned())).collect();
    let of_user = paths("HOME").iter().map(|home| home.join(".local")).collect();
    let pythons = [paths("VIRTUAL_ENV"), paths("CONDA_PREFIX"), beside_programs, of_user].concat();
    let wheels = pythons.iter().flat_map(|prefix| wheel_folders(prefix)).collect();

    let by_loader = files.iter().map(PathBuf::from);
    inside(paths("DEBUBBLE_CUDA_LIBS")).chain(by_loader).chain(inside(toolkits)).chain(inside(wheels)).collect()
}

/// The folders `lib/python*/*-packages/nvidia/*/lib` of a Python installation.
fn wheel_folders(prefix: &Path) -> Vec<PathBuf> {
    let pythons = entries(&prefix.join("lib"), "python");
    let roots = pythons.iter().flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    roots.flat_map(|root| entries(&root.join("nvidia"), "")).map(|package| package.join("lib")).collect()
}

/// A folder's entries whose names begin with `start`, sorted. An unreadable folder has none.
pub(super) fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> =
        all.filter(|entry| entry.file_name().to_string_lossy().starts_with(start)).map(|entry| entry.path()).collect();
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn the_users_folder_comes_first_and_wheels_of_both_layouts_last() {
        let root = env::temp_dir().join(format!("debubble-libraries-{}", std::process::id()));
        let present = [
            "mine/libfake.so.12",
            "toolkit/lib64/libfake.so.13",
            "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libfake.so.13",
            "usr/lib/python3/dist-packages/nvidia/fake/lib/libfake.so.12",
        ]
        .map(|file| root.join(file));
        for file in &present {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let found = candidates(&["libfake.so.13", "libfake.so.12"], |name| {
            let set = [
                ("DEBUBBLE_CUDA_LIBS", "mine"),
                ("CUDA_HOME", "toolkit"),
                ("VIRTUAL_ENV", "venv"),
                ("PATH", "usr/bin"),
            ];
            set.iter().find(|(key, _)| *key == name).map(|(_, folder)| root.join(folder).into())
        });
        fs::remove_dir_all(&root).unwrap();
        let [mine, toolkit, venv, system] = present;
        assert_eq!(found, [mine, "libfake.so.13".into(), "libfake.so.12".into(), toolkit, venv, system]);
    }

    #[test]
    fn a_missing_library_gives_advice_and_skips_versions_past_the_driver() {
        let message = Library::of_toolkit("Fake", "debubble-absent", 12).err().unwrap().to_string();
        assert!(message.contains("there is no libdebubble-absent.so.12 on"), "{message}");
        assert!(message.contains("DEBUBBLE_CUDA_LIBS"), "{message}");
    }
}
