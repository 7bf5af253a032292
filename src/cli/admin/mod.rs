//! `edgeward status`, `top`, `unlock` and `reset`.

mod client;
mod text;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::client::Client;
use crate::engine::{AccountQuery, KeyQuery};

/// Which of the policy's counts an account is looked for in.
#[derive(clap::Args)]
struct Among {
    /// Only in this domain
    #[arg(long)]
    domain: Option<String>,
    /// Only under this rule
    #[arg(long)]
    rule: Option<String>,
    /// The tenant, for a login rule with `scope: host`
    #[arg(long, requires = "account")]
    host: Option<String>,
    /// The login's path, for a rule with `scope: path`
    #[arg(long, requires = "account")]
    path: Option<String>,
}

impl Among {
    fn account(self, account: String) -> Value {
        // As `top` prints it.
        let account = account.strip_prefix("account=").unwrap_or(&account).to_owned();
        json!(AccountQuery { account, domain: self.domain, rule: self.rule, host: self.host, path: self.path })
    }
}

#[derive(clap::Args)]
pub struct Status {
    /// Show this account's failures and lock, in place of the service's state
    account: Option<String>,
    #[command(flatten)]
    among: Among,
    /// Show this caller's counts under --rule, as `top` names it
    #[arg(long, value_name = "FACT=VALUE", num_args = 1.., requires = "rule", conflicts_with = "account")]
    caller: Vec<String>,
    /// List the rules in force
    #[arg(long, conflicts_with_all = ["account", "rule"])]
    rules: bool,
    #[command(flatten)]
    client: Client,
}

impl Status {
    pub fn run(self) -> Result<()> {
        if let Some(account) = self.account {
            return self.client.print("accounts/lookup", Some(self.among.account(account)), text::counts);
        }
        if let Some(rule) = self.among.rule {
            return self.client.print("keys/lookup", Some(key(rule, self.among.domain, &self.caller)?), text::counts);
        }
        ensure!(self.among.domain.is_none(), "--domain needs an account or --rule: add one, or leave it out");
        match self.rules {
            true => self.client.print("policy", None, text::policy),
            false => self.client.print("status", None, text::status),
        }
    }
}

#[derive(clap::Args)]
pub struct Top {
    /// Only the callers of this rule
    #[arg(long)]
    rule: Option<String>,
    /// How many to list of each kind
    #[arg(long, short = 'n', default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=500))]
    count: u16,
    #[command(flatten)]
    client: Client,
}

impl Top {
    pub fn run(self) -> Result<()> {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("count", &self.count.to_string()).extend_pairs(self.rule.map(|rule| ("rule", rule)));
        self.client.print(&format!("top?{}", query.finish()), None, text::top)
    }
}

#[derive(clap::Args)]
pub struct Unlock {
    /// The name as its owner types it
    account: String,
    #[command(flatten)]
    among: Among,
    #[command(flatten)]
    client: Client,
}

impl Unlock {
    pub fn run(self) -> Result<()> {
        self.client.print("accounts/unlock", Some(self.among.account(self.account)), text::cleared)
    }
}

#[derive(clap::Args)]
pub struct Reset {
    /// The rule's name
    rule: String,
    /// The caller as `top` names it, such as ip=192.0.2.1; none for a rule with `key: all`
    #[arg(value_name = "FACT=VALUE")]
    caller: Vec<String>,
    /// The rule's domain, where several have such a rule
    #[arg(long)]
    domain: Option<String>,
    #[command(flatten)]
    client: Client,
}

impl Reset {
    pub fn run(self) -> Result<()> {
        self.client.print("keys/reset", Some(key(self.rule, self.domain, &self.caller)?), text::cleared)
    }
}

fn key(rule: String, domain: Option<String>, words: &[String]) -> Result<Value> {
    // The word is not repeated, since it may be a secret.
    let fact = |word: &String| {
        let (name, value) = word.split_once('=').context("a caller is given as FACT=VALUE, as in ip=192.0.2.1")?;
        Ok((name.to_owned(), value.to_owned()))
    };
    let caller = match words {
        [] => None,
        [word] if word == "all" => Some(Vec::new()),
        _ => Some(words.iter().map(fact).collect::<Result<_>>()?),
    };
    Ok(json!(KeyQuery { rule, domain, caller }))
}
