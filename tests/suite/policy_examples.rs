//! Every policy that the manual shows loads.

use std::fs;
use std::path::{Path, PathBuf};

use edgeward::policy::Policy;

fn pages(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|end| end == "md")).collect()
}

/// The fenced YAML blocks, each padded so that its lines have the page's numbers.
fn yaml_blocks(page: &str) -> Vec<String> {
    let (mut lines, mut blocks) = (page.lines().enumerate(), Vec::new());
    while let Some((number, fence)) = lines.find(|(_, line)| matches!(line.trim(), "```yaml" | "```yml")) {
        let indent = fence.len() - fence.trim_start().len();
        let body = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
        let body = body.map(|line| format!("{}\n", line.get(indent..).unwrap_or_default()));
        blocks.push("\n".repeat(number + 1) + &body.collect::<String>());
    }
    blocks
}

/// Each policy in the README and the docs, after the name of its page.
pub fn in_the_manual() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let readme = Some(root.join("README.md")).filter(|path| path.exists());
    let mut policies = Vec::new();
    for page in pages(&root.join("docs")).into_iter().chain(readme) {
        let blocks = yaml_blocks(&fs::read_to_string(&page).unwrap()).into_iter();
        let blocks = blocks.filter(|block| block.lines().any(|line| line.starts_with("domain:")));
        policies.extend(blocks.map(|block| (page.display().to_string(), block)));
    }
    assert!(policies.len() >= 5, "only {} policies were found", policies.len());
    policies
}

#[test]
fn every_policy_in_the_readme_and_the_docs_loads() {
    for (page, text) in in_the_manual() {
        Policy::from_text(&page, &text).unwrap_or_else(|error| panic!("{error}"));
    }
}
