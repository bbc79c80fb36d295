//! What a path stands for.

use std::path::{Path, PathBuf};

use same_file::Handle;

/// Whether a name stands for standard input or output.
pub(crate) fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether it is a pipe, a device or a file that the shell has opened. Those cannot be replaced, only written to.
pub(super) fn is_stream(path: &Path) -> bool {
    is_standard_stream(path)
        || ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|folder| path.starts_with(folder))
        || path.metadata().is_ok_and(|existing| !existing.is_file() && !existing.is_dir())
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where a file is or would be, with links followed.
pub(super) fn location(path: &Path) -> PathBuf {
    let in_folder = |_| folder_of(path).canonicalize().map(|folder| folder.join(path.file_name().unwrap_or_default()));
    path.canonicalize().or_else(in_folder).unwrap_or_else(|_| path.into())
}

/// Whether reading `input` reads the file at `output`, under whatever name.
pub(super) fn is_read_by(output: &Path, input: &Path) -> bool {
    let input = if is_standard_stream(input) {
        Handle::stdin()
    } else if input.is_file() {
        Handle::from_path(input)
    } else {
        return false;
    };
    output.is_file() && input.is_ok_and(|input| Handle::from_path(output).is_ok_and(|output| output == input))
}

/// A path's ending, in lower case.
pub(crate) fn ending(path: &Path) -> Option<String> {
    path.extension().map(|ending| ending.to_string_lossy().to_lowercase())
}
