//! The manual and the help: every link leads somewhere, and every command runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{Folder, debubble, files_in, root};

fn pages() -> Vec<PathBuf> {
    let docs = files_in(&root().join("docs")).filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    docs.chain([root().join("README.md")]).collect()
}

/// A page without its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = || prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == section);
            if !target.exists() || !(section.is_empty() || has_section()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&root().join("README.md"));
    for name in pages().iter().map(|page| page.file_name().unwrap().to_str().unwrap()) {
        assert!(name == "README.md" || readme.contains(&format!("(docs/{name})")), "{name}");
    }
}

#[test]
fn the_library_page_shows_the_examples() {
    for example in [include_str!("../../examples/simulate_model.rs"), include_str!("../../examples/new_schedule.rs")] {
        assert!(include_str!("../../docs/library.md").contains(example.split_once("\n\n").unwrap().1));
    }
}

/// The arguments of each line that calls the binary, up to any pipe or redirection.
fn commands(text: &str) -> Vec<Vec<String>> {
    let arguments = |line: &str| {
        let is_code = line.starts_with("  ");
        let rest = ["debubble ", "cargo run --release -- "].iter().find_map(|call| line.trim().strip_prefix(call))?;
        let words = shlex::split(rest).filter(|_| is_code)?;
        Some(words.into_iter().take_while(|word| !word.starts_with(['>', '|'])).collect())
    };
    let indent_fenced = |(index, part): (usize, &str)| part.replace('\n', if index % 2 == 1 { "\n  " } else { "\n" });
    let text: String = text.replace("\\\n", " ").split("```").enumerate().map(indent_fenced).collect();
    text.lines().filter_map(arguments).collect()
}

/// Runs a text's commands in turn, with no GPU, and gives the complaints. A command may find a schedule
/// unsafe, need a GPU, or name a file of the reader's own.
fn failures(text: &str) -> Vec<String> {
    let folder = Folder::new();
    folder.copy("examples", "examples");
    let complaint = |arguments: Vec<String>| {
        let mut command = Command::new(crate::common::binary());
        let output = command.args(&arguments).current_dir(folder.path("")).env("CUDA_VISIBLE_DEVICES", "").output();
        let output = output.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_own_file = |word: &String| !word.starts_with("examples/") && said.contains(word.trim_end_matches('/'));
        let lacks_own_file = said.contains("there is no such file") && arguments[1..].iter().any(is_own_file);
        let is_fine = match output.status.code() {
            Some(0 | 3) => !said.contains("has no effect"),
            Some(1) => !said.contains("error:"),
            _ => lacks_own_file,
        };
        (!is_fine).then(|| format!("debubble {}: {said}", arguments.join(" ")))
    };
    commands(text).into_iter().filter_map(complaint).collect()
}

#[test]
fn a_wrong_command_is_noticed() {
    assert_eq!(failures("    debubble check 1f1b --colder\n```sh\ndebubble check examples/none.csv\n```").len(), 2);
}

#[test]
fn every_command_in_the_manual_runs() {
    let failed: Vec<String> = pages().iter().flat_map(|page| failures(&fs::read_to_string(page).unwrap())).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn the_help_of_every_command_has_examples_that_run() {
    let overview = debubble("--help").stdout;
    let listed = overview.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in names.filter(|name| !name.is_empty()).map(|name| if name == "help" { "" } else { name }) {
        let help = debubble(&format!("{name} --help")).stdout;
        let examples = help.split_once("Examples:").unwrap_or_else(|| panic!("`{name}` has no examples")).1;
        assert!(!commands(examples).is_empty(), "{name}");
        assert_eq!(failures(examples), [""; 0]);
    }
}

#[test]
fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = debubble(&format!("completions {shell}")).stdout;
        assert!(script.contains("simulate") && script.contains("memory-limit"), "{shell}");
    }
}
