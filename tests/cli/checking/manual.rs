//! The manual's examples, which are also the snapshots of the explanations.

use crate::common::{Folder, debubble, root};

#[test]
fn every_example_prints_what_the_manual_shows() {
    let manual = ["checking", "rules", "assumptions", "repairs", "dumps"]
        .map(|page| std::fs::read_to_string(root().join(format!("docs/{page}.md"))).unwrap());
    let manual = manual.concat().replace("\r\n", "\n");
    let blocks = manual.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let examples: Vec<&str> = blocks.flat_map(|block| block.split("$ debubble ").skip(1)).collect();
    assert!(examples.len() > 20);
    let folder = Folder::new();
    let output = folder.path("fixed.json").display().to_string();
    for example in examples {
        let (command, shown) = example.split_once('\n').unwrap();
        let run = debubble(&command.replace("fixed.json", &output));
        let printed = (run.stderr + &run.stdout).replace(&output, "fixed.json");
        assert!(printed == shown, "`{command}` now prints:\n{printed}");
        let is_safe = shown.lines().any(|line| line.starts_with("safe") || line.starts_with("rechecked: safe"));
        assert_eq!(run.status, i32::from(!is_safe), "{command}");
    }
}
