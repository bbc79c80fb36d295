//! The crates are as `docs/architecture.md` says.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::{files_in, root};

/// From the top down, as the page lists them.
fn folders() -> Vec<&'static str> {
    let rows = include_str!("../../docs/architecture.md").lines().filter_map(|line| line.strip_prefix("| `"));
    rows.filter_map(|row| Some(row.split_once("/` |")?.0)).collect()
}

fn crate_name(folder: &str) -> String {
    let manifest = manifest(folder);
    manifest.lines().find_map(|line| line.strip_prefix("name = ")).unwrap().trim_matches('"').into()
}

fn manifest(folder: &str) -> String {
    fs::read_to_string(root().join(folder.trim_end_matches("src")).join("Cargo.toml")).unwrap()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    files_in(folder).flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

#[test]
fn each_crate_uses_only_those_below_it() {
    let folders = folders();
    for (place, folder) in folders.iter().enumerate() {
        let manifest = manifest(folder);
        let section = manifest.split("\n[dependencies]\n").nth(1).unwrap().split("\n[").next().unwrap();
        let used = section
            .lines()
            .filter(|line| line.starts_with("debubble"))
            .filter_map(|line| line.split(['.', ' ']).next());
        let below = if *folder == "src" { &folders[place + 1..place + 2] } else { &folders[place + 1..] };
        for name in used {
            assert!(below.iter().any(|lower| crate_name(lower) == name), "{folder} uses {name}");
        }
    }
}

#[test]
fn all_that_is_internal_is_used_by_another_crate() {
    let is_rust = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "rs");
    let all: Vec<PathBuf> =
        folders().iter().chain(&["tests"]).flat_map(|folder| sources(&root().join(folder))).filter(is_rust).collect();
    for folder in ["sim", "schedules", "reports"] {
        let own = root().join(folder).join("src");
        let others: String =
            all.iter().filter(|path| !path.starts_with(&own)).map(|path| fs::read_to_string(path).unwrap()).collect();
        let used: std::collections::HashSet<&str> = words(&others).collect();
        let library = fs::read_to_string(own.join("lib.rs")).unwrap();
        let listed = library.split_once("pub mod internal").unwrap().1;
        assert!(!listed.contains('*'), "{folder} lists what is internal by name");
        let items = listed.split([',', ';', '}']).filter_map(|item| words(item).last());
        assert_eq!(items.filter(|item| !used.contains(item)).collect::<Vec<_>>(), [""; 0], "{folder}");
    }
}
