//! Running one command line, and collecting all that it gives.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};

use crate::common::{Folder, files_in};

#[derive(Serialize, Deserialize)]
pub struct Outputs {
    pub status: i32,
    /// `stdout`, `stderr`, and each written file under its name.
    pub texts: BTreeMap<String, String>,
}

/// A folder that holds the input files in subfolders, so that any file at its top was written by a command.
pub struct Workspace(Folder);

impl Workspace {
    pub fn new() -> Self {
        let folder = Folder::new();
        folder.copy("examples", "examples").copy("tests/stored", "stored").copy("tests/released/inputs", "inputs");
        Self(folder)
    }

    pub fn run(&self, line: &str) -> Outputs {
        let run = self.0.run(line);
        let mut texts = BTreeMap::from([("stdout".into(), run.stdout), ("stderr".into(), run.stderr)]);
        for path in files_in(&self.0.path("")).filter(|path| path.is_file()) {
            let name = path.file_name().unwrap().to_str().unwrap();
            let text = self.0.read(name);
            let kept = match name.rsplit('.').next() {
                Some("svg") => labels(&text),
                // The browser tests look inside the page.
                Some("html") => text.lines().next().unwrap_or_default().into(),
                _ => text,
            };
            texts.insert(name.into(), kept);
            fs::remove_file(&path).unwrap();
        }
        Outputs { status: run.status, texts }
    }
}

/// The text of a picture, without its geometry.
fn labels(svg: &str) -> String {
    let labels = svg.split('<').filter(|tag| tag.starts_with("text") || tag.starts_with("title"));
    labels.filter_map(|tag| Some(tag.split_once('>')?.1.trim())).collect::<Vec<_>>().join("\n")
}
