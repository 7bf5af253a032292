//! `edgeward check`.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::policy::{LoadOptions, Policy, Severity};
use crate::proxy::{Needs, audit};
use crate::reload::PolicySource;

#[derive(clap::Args)]
pub struct Check {
    /// A policy file, a folder of them, or a ConfigMap manifest
    #[arg(required_unless_present = "policy")]
    path: Option<PathBuf>,
    /// The same, as the other commands take it
    #[arg(long, value_name = "PATH", conflicts_with = "path")]
    policy: Option<PathBuf>,
    /// Read the folder as `edgeward ratelimit` does: every file, whatever its name ends in
    #[arg(long)]
    ratelimit: bool,
    /// Let files share a domain, as MERGE_DOMAIN_CONFIG does
    #[arg(long, requires = "ratelimit")]
    merge_domains: bool,
    /// Also name what this Envoy bootstrap or config dump, in YAML or JSON, would leave unenforced
    #[arg(long, value_name = "FILE")]
    envoy: Option<PathBuf>,
    /// Only trusted proxies can reach that Envoy, so it may believe their headers about the client's address
    #[arg(long, requires = "envoy")]
    behind_proxy: bool,
}

impl Check {
    pub fn run(self) -> anyhow::Result<()> {
        let options = LoadOptions { merge_domains: self.merge_domains, as_reference: true, ..LoadOptions::default() };
        let path = self.path.or(self.policy).unwrap_or_default();
        let source = if self.ratelimit { PolicySource::Runtime(path, options) } else { PolicySource::Path(path) };
        let policy = source.policy()?;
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
        super::print(&remarks.chain(domains).collect::<String>())?;
        self.envoy.map_or(Ok(()), |path| check_envoy(&policy, &path, self.behind_proxy))
    }
}

fn check_envoy(policy: &Policy, path: &Path, is_behind_proxy: bool) -> anyhow::Result<()> {
    let file = path.display().to_string();
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {file}"))?;
    let documents = audit::parse(&text).map_err(|fault| fault.in_file(&file, Severity::Error))?;
    let mut findings = 0;
    for domain in policy.domains() {
        let report = audit::audit(&Needs::of(domain), &documents, is_behind_proxy);
        report.notes.iter().try_for_each(|note| super::print(&format!("{file}: note: {note}\n")))?;
        report.findings.iter().try_for_each(|finding| super::print(&format!("{file}: finding: {finding}\n")))?;
        findings += report.findings.len();
    }
    anyhow::ensure!(findings == 0, "{file} would leave the policy unenforced: mend each finding");
    super::print(&format!("ok: {file} has no finding\n"))
}
