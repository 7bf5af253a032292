//! `edgeward check`.

use std::path::PathBuf;

use crate::policy::LoadOptions;
use crate::reload::PolicySource;

#[derive(clap::Args)]
pub struct Check {
    /// A policy file, a folder of them, or a ConfigMap manifest
    path: PathBuf,
    /// Read the folder as `edgeward ratelimit` does: every file, whatever its name ends in
    #[arg(long)]
    ratelimit: bool,
    /// Let files share a domain, as MERGE_DOMAIN_CONFIG does
    #[arg(long, requires = "ratelimit")]
    merge_domains: bool,
}

impl Check {
    pub fn run(self) -> anyhow::Result<()> {
        let options = LoadOptions { merge_domains: self.merge_domains, as_reference: true, ..LoadOptions::default() };
        let source =
            if self.ratelimit { PolicySource::Runtime(self.path, options) } else { PolicySource::Path(self.path) };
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
