//! Running the binary from tests.

use std::path::{Path, PathBuf};
use std::process::Command;

/// What one run of the binary did.
#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Asserts that it refused its input, with a message that holds `words`.
    #[track_caller]
    pub fn refuses_with(&self, words: &str) {
        assert!(self.status == 2 && self.stderr.contains(words), "expected `{words}`: {self:?}");
    }
}

/// The project's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).expect("a folder").map(|entry| entry.expect("it is listed").path())
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir(to).expect("the folder is made");
    for path in files_in(from) {
        let copy = to.join(path.file_name().expect("an entry has a name"));
        if path.is_dir() { copy_folder(&path, &copy) } else { _ = std::fs::copy(path, copy).expect("it is copied") }
    }
}

/// The binary under test. `DEBUBBLE` names it where the tests run away from their build.
pub fn binary() -> PathBuf {
    std::env::var_os("DEBUBBLE").map_or_else(|| env!("CARGO_BIN_EXE_debubble").into(), PathBuf::from)
}

/// Runs the binary in the project's root. Arguments are split at spaces.
pub fn debubble(line: &str) -> Run {
    run_in(root(), line)
}

fn run_in(folder: &Path, line: &str) -> Run {
    let mut command = Command::new(binary());
    let output = command.args(line.split_whitespace()).current_dir(folder).output().expect("the binary runs");
    Run {
        status: output.status.code().expect("it was not killed"),
        stdout: String::from_utf8(output.stdout).expect("its output is text"),
        stderr: String::from_utf8(output.stderr).expect("its output is text"),
    }
}

/// A temporary folder to run the binary in.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), content).expect("the file is written");
        self
    }

    /// Copies a folder of the project into it.
    pub fn copy(&self, from: &str, name: &str) -> &Self {
        copy_folder(&root().join(from), &self.path(name));
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).expect("the file is read")
    }

    pub fn run(&self, line: &str) -> Run {
        run_in(self.0.path(), line)
    }
}
