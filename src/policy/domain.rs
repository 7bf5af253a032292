//! One domain's layered rules, as one document gives them.

use std::collections::{HashMap, HashSet};

use super::facts::FactSource;
use super::lint;
use super::matching::{Condition, Indexed, Seen};
use super::rules::{ConcurrencyRule, Context, LimitRule, LoginRule, Rule, SignupRule};
use super::syntax::{Fields, Node, Parsed};

pub const KEYS: [&str; 13] = [
    "version",
    "domain",
    "facts",
    "exempt",
    "block",
    "limits",
    "concurrency",
    "logins",
    "signups",
    "headers",
    "allow_origins",
    "ipv6_prefix",
    "on_store_failure",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderStyle {
    /// `RateLimit-Limit`, `-Remaining` and `-Reset`.
    Separate,
    Ietf,
    None,
}

pub struct Layers {
    pub facts: Vec<FactSource>,
    pub exempt: Indexed<Condition>,
    pub block: Indexed<Condition>,
    pub limits: Indexed<LimitRule>,
    pub concurrency: Indexed<ConcurrencyRule>,
    pub logins: Indexed<LoginRule>,
    pub signups: Indexed<SignupRule>,
    pub headers: HeaderStyle,
    /// Pages that may read a refusal from another origin.
    pub allow_origins: Vec<String>,
    /// Every label that some condition names.
    pub labels: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    /// Some rule depends on who the caller is.
    pub needs_tokens: bool,
}

impl Layers {
    pub fn read(fields: &Fields<'_>, context: &mut Context) -> Parsed<Self> {
        if fields.get("version").is_some_and(|node| node.scalar() != Some("1")) {
            fields.forbid("version", "is not one that this release reads: write `version: 1`, or upgrade edgeward")?;
        }
        (context.ipv6_prefix, context.on_store_failure) = context.defaults_in(fields)?;
        let items = |key| fields.get(key).map_or(&[][..], Node::items).iter();
        let conditions = |key, what| -> Parsed<_> {
            let read = |node| match Condition::read(node, what, Seen::ByRateLimit)? {
                all if all.matches_everything() => {
                    Err(all.at.fault(format!("{what} has no condition: add one, or remove it")))
                }
                condition => Ok(condition),
            };
            Ok(Indexed::new(items(key).map(read).collect::<Parsed<_>>()?, |condition| condition))
        };
        fn rules<'a, T>(
            items: impl Iterator<Item = &'a Node>,
            read: fn(&Node, &mut Context) -> Parsed<T>,
            rule_of: fn(&T) -> &Rule,
            context: &mut Context,
        ) -> Parsed<Indexed<T>> {
            let rules = items.map(|node| read(node, context)).collect::<Parsed<_>>()?;
            Ok(Indexed::new(rules, |item| &rule_of(item).when))
        }
        let styles = [("separate", HeaderStyle::Separate), ("ietf", HeaderStyle::Ietf), ("none", HeaderStyle::None)];
        let mut layers = Self {
            facts: fields.or("facts", Vec::new(), FactSource::read_all)?,
            exempt: conditions("exempt", "an exemption")?,
            block: conditions("block", "a block")?,
            limits: rules(items("limits"), LimitRule::read, |limit| &limit.rule, context)?,
            concurrency: rules(items("concurrency"), ConcurrencyRule::read, |ceiling| &ceiling.rule, context)?,
            logins: rules(items("logins"), LoginRule::read, |login| &login.rule, context)?,
            signups: rules(items("signups"), SignupRule::read, |signup| &signup.rule, context)?,
            headers: fields.or("headers", HeaderStyle::Separate, |node| node.choice(&styles))?,
            allow_origins: fields.list("allow_origins", |node| node.parse(parse_origin))?,
            labels: HashSet::default(),
            needs_tokens: false,
        };
        let labels = layers.conditions().flat_map(|condition| &condition.facts).filter(|values| values.fact == "label");
        layers.labels = labels.flat_map(|values| values.exact.iter().cloned()).collect();
        let names_caller = |fact: &String| matches!(fact.as_str(), "principal" | "identity" | "subject");
        layers.needs_tokens = layers.conditions().any(|condition| condition.authenticated.is_some())
            || layers.keyed_rules().any(|(_, key)| key.facts.iter().any(names_caller));
        layers.check_names()?;
        lint::check(&layers, context)?;
        Ok(layers)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let defences = self.logins.all().iter().map(|login| &login.rule);
        let defences = defences.chain(self.signups.all().iter().map(|signup| &signup.rule));
        self.keyed_rules().map(|(rule, _)| rule).chain(defences)
    }

    /// Limits and concurrency rules: those that the rate limit API enforces.
    pub fn keyed_rules(&self) -> impl Iterator<Item = (&Rule, &super::matching::KeySpec)> {
        let limits = self.limits.all().iter().map(|limit| (&limit.rule, &limit.key));
        limits.chain(self.concurrency.all().iter().map(|ceiling| (&ceiling.rule, &ceiling.key)))
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let of_rules = self.rules().flat_map(|rule| std::iter::once(&rule.when).chain(&rule.unless));
        self.exempt.all().iter().chain(self.block.all()).chain(of_rules)
    }

    /// Names are unique within a kind, since counts are kept under them.
    fn check_names(&self) -> Parsed<()> {
        let kinds: [Vec<&Rule>; 4] = [
            self.limits.all().iter().map(|limit| &limit.rule).collect(),
            self.concurrency.all().iter().map(|ceiling| &ceiling.rule).collect(),
            self.logins.all().iter().map(|login| &login.rule).collect(),
            self.signups.all().iter().map(|signup| &signup.rule).collect(),
        ];
        for rules in kinds {
            let mut lines = HashMap::new();
            for rule in rules {
                if let Some(line) = lines.insert(&rule.name, rule.at.line) {
                    return Err(rule
                        .at
                        .fault(format!("the rule on line {line} is called `{}` too: rename one", rule.name)));
                }
            }
        }
        Ok(())
    }
}

fn parse_origin(text: &str) -> Result<String, String> {
    match url::Url::parse(text.trim()) {
        _ if text.trim() == "*" => Ok("*".into()),
        Ok(url) if url.origin().is_tuple() && url.path() == "/" && !text.contains('*') => {
            Ok(url.origin().ascii_serialization())
        }
        _ => Err(format!("`{text}` is not an origin: write it as https://app.example.com, or \"*\" for any")),
    }
}
