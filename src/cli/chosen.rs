//! The policy, and the one domain of it, that a command is about.

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;

use crate::policy::{Domain, Policy};
use crate::reload::PolicySource;

#[derive(clap::Args)]
pub struct Chosen {
    /// A policy file, a folder of them, or a ConfigMap manifest [default: the built-in policy]
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
    /// The domain to use, if the policy has several
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
}

impl Chosen {
    pub fn policy(&self) -> anyhow::Result<Policy> {
        Ok(PolicySource::path_or_built_in(self.policy.clone()).policy()?)
    }

    /// For commands whose output would not show that `--policy` was forgotten.
    pub fn announce_default(&self) {
        if self.policy.is_none() {
            _ = writeln!(std::io::stderr(), "note: using the built-in policy; name yours with --policy");
        }
    }

    pub fn domain_of<'a>(&self, policy: &'a Policy) -> anyhow::Result<&'a Domain> {
        let is_chosen = |domain: &&Domain| self.domain.as_deref().is_none_or(|chosen| *chosen == *domain.name);
        let [domain] = policy.domains().filter(is_chosen).collect::<Vec<_>>()[..] else {
            let names: Vec<_> = policy.domains().map(|domain| &domain.name).collect();
            bail!("the policy has the domains {names:?}: choose one of them with --domain");
        };
        Ok(domain)
    }
}
