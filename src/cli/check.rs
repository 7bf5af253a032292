//! `edgeward check`.

use std::path::PathBuf;

use crate::reload::PolicySource;

#[derive(clap::Args)]
pub struct Check {
    /// A policy file, a folder of them, or a ConfigMap manifest
    path: PathBuf,
}

impl Check {
    pub fn run(self) -> anyhow::Result<()> {
        let source = PolicySource::Path(self.path);
        let policy = source.load(&source.read()?)?;
        let remarks = policy.remarks.iter().map(|remark| format!("{remark}\n"));
        let domains = policy.domains().map(|domain| {
            let in_tree = domain.tree.limits().map(|limit| limit.path.as_str());
            let names: Vec<_> = domain.layers.rules().map(|rule| rule.name.as_str()).chain(in_tree).collect();
            let listed = if (1..=12).contains(&names.len()) {
                format!(" ({})", names.join(", ").escape_debug())
            } else {
                String::new()
            };
            let plural = if names.len() == 1 { "" } else { "s" };
            format!("ok: domain {:?} has {} rule{plural}{listed}\n", domain.name, names.len())
        });
        super::print(&remarks.chain(domains).collect::<String>())
    }
}
