//! The manual's tables are whole, and its links lead somewhere.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use edgeward::telemetry::catalog;

use crate::support::process::edgeward;

fn page(name: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

fn words_from<'a>(text: &'a str, start: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || "-_".contains(c)));
    words.filter(|word| word.starts_with(start) && word.trim_matches('-').len() > 1).collect()
}

#[test]
fn each_metric_is_listed_with_its_labels() {
    let text = page("docs/operations.md");
    assert_eq!(words_from(&text, "edgeward_"), catalog::ALL.iter().map(|metric| metric.name).collect());
    for metric in catalog::ALL {
        let labels: Vec<_> = metric.labels.iter().map(|label| format!(" `{label}`")).collect();
        let row = format!("| `{}` |{} |", metric.name, labels.join(","));
        assert!(text.contains(&row), "no row begins {row}");
    }
}

#[test]
fn each_flag_of_serve_is_listed() {
    let help = String::from_utf8(edgeward(&["serve", "--help"]).output().unwrap().stdout).unwrap();
    let text = page("docs/deployment.md");
    let rows: String = text.lines().filter(|line| line.starts_with("| `--")).collect();
    assert_eq!(words_from(&(rows + " --help"), "--"), words_from(&help, "--"));
}

fn anchors(text: &str) -> Vec<String> {
    let headings = text.lines().filter_map(|line| Some(line.strip_prefix('#')?.trim_start_matches('#').trim()));
    let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    headings.map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()).collect()
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs: Vec<PathBuf> = docs.filter(|path| path.extension().is_some_and(|end| end == "md")).collect();
    for path in docs.iter().chain(&[root.join("README.md"), root.join("ARCHITECTURE.md")]) {
        let text = page(path);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_there = target.exists() && (anchor.is_empty() || anchors(&page(&target)).contains(&anchor.into()));
            assert!(is_there, "{} links to {link}", path.display());
        }
    }
    for name in docs.iter().map(|path| path.file_name().unwrap().display()) {
        assert!(page("README.md").contains(&format!("(docs/{name})")), "the README does not list {name}");
    }
}
