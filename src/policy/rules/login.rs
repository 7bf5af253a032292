//! `logins`: lockout by account and by address.

use super::common::parse_name;
use super::outcome::{OutcomeRule, ResponsePattern};
use super::{ChallengeRule, Context, Rule};
use crate::clock::{MINUTE, Millis, SECOND};
use crate::credentials::{AccountSource, FieldName};
use crate::limit::{Forget, Lockout, MAX_AFTER};
use crate::policy::matching::{Condition, PathPattern, Seen};
use crate::policy::syntax::{Fields, Node, Parsed};

const DEFAULT_LOCKOUT: Lockout = Lockout {
    after: 5,
    lock_for: SECOND,
    max_lock: 300 * SECOND,
    forget: Forget::AfterLast(30 * MINUTE),
    known_for: 0,
    unreported_fails: true,
};
const DEFAULT_PER_IP: Lockout = Lockout { after: 20, forget: Forget::Each(10 * MINUTE), ..DEFAULT_LOCKOUT };
const SOURCES: [&str; 3] = ["field", "header", "basic"];

/// What keeps one tenant's accounts apart from another's.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Domain,
    Host,
    Path,
}

pub struct AccountRule {
    pub source: AccountSource,
    pub may_be_missing: bool,
    pub fold_accents: bool,
    /// The application may hold both `Ann` and `ann`, so a success of one says nothing of the other.
    pub case_sensitive: bool,
    pub lockout: Lockout,
}

pub struct UnlockRule {
    pub when: Condition,
    pub account: AccountSource,
    pub success: ResponsePattern,
}

pub struct LoginRule {
    pub rule: Rule,
    /// Rules with the same counter share their counts. It is the rule's name unless stated.
    pub counter: String,
    pub scope: Scope,
    pub account: Option<AccountRule>,
    pub per_ip: Option<Lockout>,
    pub outcome: OutcomeRule,
    pub pending: Millis,
    pub unlocked_by: Option<UnlockRule>,
    pub challenge: Option<ChallengeRule>,
}

impl LoginRule {
    pub fn read(node: &Node, context: &mut Context) -> Parsed<Self> {
        let for_accounts = ["lockout", "known_sources", "unlocked_by", "fold_accents", "scope"];
        let others = ["account", "counter", "failure", "success", "otherwise", "pending", "per_ip", "challenge"];
        let (rule, fields) =
            Rule::read(node, "a login rule", &[&for_accounts[..], &others].concat(), Seen::ByAuthz, context)?;
        let per_ip = fields.optional("per_ip", |node| read_lockout(node, "`per_ip`", "within", DEFAULT_PER_IP))?;
        let account_keys = [&SOURCES[..], &["missing", "case_sensitive", "fold_accents", "scope"]].concat();
        let account_fields = fields.optional("account", |node| node.fields("`account`", &account_keys))?;
        if account_fields.is_none() {
            if per_ip.is_none() {
                fields.required("account", "{field: email}")?;
            }
            for_accounts.iter().try_for_each(|key| fields.forbid(key, "needs an `account`: add one, or remove it"))?;
        }
        let account = account_fields.as_ref().map(|account| read_account(account, &fields)).transpose()?;
        let scope = account_fields.and_then(|account| account.get("scope")).or(fields.get("scope"));
        let scopes = [("domain", Scope::Domain), ("host", Scope::Host), ("path", Scope::Path)];
        let unlocked_by = fields.get("unlocked_by").zip(account.as_ref());
        let unlocked_by = unlocked_by.map(|(node, account)| read_unlock(node, &account.source, &rule)).transpose()?;
        let scope = scope.map_or(Ok(Scope::Domain), |node| node.choice(&scopes))?;
        if scope == Scope::Host && !rule.when.facts.iter().any(|values| values.fact == "host") {
            let cause = format!("a caller gets fresh guesses at `{}` by inventing a host", rule.name);
            context
                .warn(rule.at, format!("{cause} that the application also serves: list the tenants in `when.hosts`"));
        }
        if scope == Scope::Path {
            fields.forbid(
                "unlocked_by",
                "could never match, since its path is another scope: use `scope: host`, or remove it",
            )?;
        }
        let outcome = OutcomeRule::read(&fields)?;
        if fields.get("success").is_none() && outcome.suggests_a_form() {
            let cause = format!("a redirect is no success for `{}`, so a form's login would clear nothing", rule.name);
            context.warn(rule.at, format!("{cause}: add `success`, as in {{status: [302, 303], cookie: session}}"));
        }
        Ok(Self {
            counter: fields.or("counter", rule.name.clone(), |node| node.parse(parse_name))?,
            scope,
            account,
            per_ip,
            outcome,
            pending: fields.or("pending", 30 * SECOND, Node::duration)?,
            unlocked_by,
            challenge: fields.optional("challenge", |node| ChallengeRule::read(node, &rule))?,
            rule,
        })
    }

    /// Whether two rules would keep one count in the same way.
    pub fn counts_like(&self, other: &Self) -> bool {
        let manner = |login: &Self| {
            let account = login.account.as_ref().map(|it| (it.lockout, it.fold_accents, it.case_sensitive));
            (account, login.per_ip, login.scope, login.rule.local, login.rule.shadow, login.rule.ipv6_prefix)
        };
        manner(self) == manner(other)
    }
}

fn read_source(fields: &Fields<'_>) -> Parsed<AccountSource> {
    let is_basic = fields.or("basic", false, Node::flag)?;
    match (fields.get("field"), fields.get("header"), is_basic) {
        (Some(field), None, false) => Ok(AccountSource::Field(field.parse(FieldName::parse)?)),
        (None, Some(header), false) => match http::HeaderName::try_from(header.text()?) {
            Ok(name) => Ok(AccountSource::Header(name.to_string())),
            Err(_) => Err(header.fault("this is not a header's name: use letters, digits and hyphens")),
        },
        (None, None, true) => Ok(AccountSource::Basic),
        _ => Err(fields
            .at
            .fault("an account has one source: give one of `field: email`, `header: x-user`, `basic: true`")),
    }
}

fn read_account(account: &Fields<'_>, rule: &Fields<'_>) -> Parsed<AccountRule> {
    let lockout =
        rule.or("lockout", DEFAULT_LOCKOUT, |node| read_lockout(node, "`lockout`", "forget_after", DEFAULT_LOCKOUT))?;
    Ok(AccountRule {
        source: read_source(account)?,
        may_be_missing: account.or("missing", false, |node| node.choice(&[("allow", true), ("refuse", false)]))?,
        fold_accents: account.get("fold_accents").or(rule.get("fold_accents")).map_or(Ok(false), Node::flag)?,
        case_sensitive: account.or("case_sensitive", false, Node::flag)?,
        lockout: Lockout { known_for: rule.or("known_sources", 0, Node::duration)?, ..lockout },
    })
}

fn read_lockout(node: &Node, what: &str, memory_key: &str, default: Lockout) -> Parsed<Lockout> {
    let fields = node.fields(what, &["after", "lock_for", "max_lock", memory_key])?;
    let lock_for = fields.or("lock_for", default.lock_for, Node::duration)?;
    let max_lock = fields.or("max_lock", default.max_lock.max(lock_for), Node::duration)?;
    if max_lock < lock_for {
        fields.forbid("max_lock", "is shorter than `lock_for`: make it at least as long")?;
    }
    let memory = fields.or(memory_key, default.memory(), Node::duration)?;
    Ok(Lockout {
        after: fields.or("after", default.after, |node| node.count(1..=MAX_AFTER))?,
        lock_for,
        max_lock,
        forget: if let Forget::Each(_) = default.forget { Forget::Each(memory) } else { Forget::AfterLast(memory) },
        ..default
    })
}

fn read_unlock(node: &Node, account: &AccountSource, login: &Rule) -> Parsed<UnlockRule> {
    let fields = node.fields("`unlocked_by`", &["paths", "methods", "account", "success"])?;
    let mut when = Condition::default();
    when.paths =
        fields.required("paths", "[/auth/reset-password]")?.each(|n| n.parse(|text| PathPattern::parse(text, true)))?;
    when.methods = fields.or("methods", vec!["POST".into()], |node| node.each(Condition::read_method))?;
    if when.paths.iter().any(|path| login.when.paths.iter().any(|own| path.covers(own))) {
        fields.forbid(
            "paths",
            "include the login itself, which would give strangers fresh guesses: list the reset alone",
        )?;
    }
    let success =
        |node: &Node| ResponsePattern::read(&node.fields("`success`", &["status", "location", "cookie"])?, None);
    Ok(UnlockRule {
        when,
        account: fields.or("account", account.clone(), |node| read_source(&node.fields("`account`", &SOURCES)?))?,
        success: fields.or("success", ResponsePattern::any_2xx(), success)?,
    })
}
