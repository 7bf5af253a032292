//! From an operator's query to the keys that requests are counted under.
//!
//! A query that could only find a count that nobody uses is an error, since clearing it would seem to work.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{AccountQuery, Counting, KeyQuery, Query, Target};
use crate::credentials::{Account, fold_account};
use crate::engine::defences::unchallenged_key;
use crate::engine::{CEILING_KEY, Engine, LIMIT_KEY, RuleName, SIGNUP_KEY, key_per, placement_of};
use crate::limit::{AttemptOp, Caller, LeaseOp, Op, Quota, RateOp};
use crate::policy::{CallerName, Domain, Entry, KeySpec, Keyed, LoginRule, Policy, Request, Rule, Scope};
use crate::store::{Key, KeyParts, Step};

/// The most names that an error lists.
const LISTED: usize = 20;

type Found = Result<Vec<Target>, String>;

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.take(LISTED).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn domains<'a>(policy: &'a Policy, name: Option<&str>) -> Result<Vec<&'a Domain>, String> {
    let Some(name) = name else { return Ok(policy.domains().collect()) };
    let unknown =
        || format!("there is no domain {name:?}; the policy has: {}", listed(policy.domains().map(|d| &*d.name)));
    Ok(vec![policy.domain(name.as_bytes()).ok_or_else(unknown)?])
}

/// What Envoy could have sent, for a fact as [`CallerName`] shows it.
fn as_sent(fact: &str, shown: &str) -> String {
    const DECODED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b';');
    match fact {
        // A network of IPv6 addresses is shown with its prefix.
        "ip" => shown.split('/').next().unwrap_or_default().into(),
        "path" => format!("/{}", utf8_percent_encode(shown, DECODED)),
        _ => shown.into(),
    }
}

fn target(rule: &Rule, caller: &CallerName, counting: Counting, key: Key, op: Op) -> Target {
    let step = Step::new(key, op, placement_of(rule));
    Target { rule: RuleName::of(rule), caller: caller.clone(), counting, shadow: rule.shadow, step }
}

impl Engine {
    pub(super) fn find_targets(&self, query: &Query) -> Found {
        let active = self.active.load();
        let mut query = query.clone();
        let (domain, rule) = match &mut query {
            Query::Account(query) => (&mut query.domain, query.rule.as_mut()),
            Query::Key(query) => (&mut query.domain, Some(&mut query.rule)),
        };
        if let Some(rule) = rule
            && let Some((its_domain, name)) = active.policy.split_rule_name(rule)
        {
            (*domain, *rule) = (Some(its_domain.into()), name.into());
        }
        let targets = match &query {
            Query::Account(query) => self.find_account(&active.policy, query)?,
            Query::Key(query) => self.find_key(&active.policy, query)?,
        };
        // Rules with one `counter` share a key.
        let mut seen = std::collections::HashSet::new();
        Ok(targets.into_iter().filter(|target| seen.insert(target.step.key)).collect())
    }

    fn find_account(&self, policy: &Policy, query: &AccountQuery) -> Found {
        let logins =
            domains(policy, query.domain.as_deref())?.into_iter().flat_map(|domain| domain.layers.logins.all());
        let logins: Vec<_> = logins.filter(|login| login.account.is_some()).collect();
        let mut targets = Vec::new();
        for login in logins.iter().filter(|login| query.rule.as_ref().is_none_or(|name| *name == login.rule.name)) {
            targets.extend(self.account_under(login, query)?);
        }
        if targets.is_empty() {
            let names = listed(logins.iter().map(|login| login.rule.name.as_str()));
            return Err(format!("no such login rule counts by account; those that do: {names}"));
        }
        Ok(targets)
    }

    fn account_under(&self, login: &LoginRule, query: &AccountQuery) -> Result<Option<Target>, String> {
        let (Some(by_account), rule) = (&login.account, &login.rule) else { return Ok(None) };
        let facts = [("host", &query.host), ("path", &query.path)];
        let facts = facts.map(|(name, value)| (name.as_bytes(), value.as_deref().unwrap_or_default().as_bytes()));
        let request = Request::new(&facts);
        match login.scope {
            Scope::Host if request.raw("host").is_none() => {
                return Err(format!(
                    "`{}` keeps each host's accounts apart: give the host, or another rule",
                    rule.name
                ));
            }
            Scope::Path if rule.when.stem_of(&request).is_none() => {
                return Err(format!(
                    "`{}` keeps each path's accounts apart: give one of its paths, or another rule",
                    rule.name
                ));
            }
            _ => {}
        }
        let account = Account { folded: fold_account(&query.account, by_account.fold_accents), spelled: None };
        let (key, caller) = self.identify(login, &account, &request);
        let op = Op::Attempt(by_account.lockout, caller, AttemptOp::Inspect);
        Ok(Some(target(rule, &CallerName::of_account(&account.folded), Counting::Failures, key, op)))
    }

    fn find_key(&self, policy: &Policy, query: &KeyQuery) -> Found {
        let domains = domains(policy, query.domain.as_deref())?;
        let having: Vec<_> =
            domains.iter().filter(|domain| domain.rule_names().any(|name| name == query.rule)).collect();
        let domain = match having[..] {
            [domain] => domain,
            [] => {
                let names = listed(domains.iter().flat_map(|domain| domain.rule_names()));
                return Err(format!("there is no rule {:?}; the policy has: {names}", query.rule));
            }
            _ => {
                let names = listed(having.iter().map(|domain| &*domain.name));
                return Err(format!("several domains have the rule `{}`: give one of {names}", query.rule));
            }
        };
        let given = query.caller.iter().flatten();
        if !domain.layers.rules().any(|rule| rule.name == query.rule) {
            return self.find_descriptor(domain, query, given.map(|(k, v)| (k.as_bytes(), v.as_bytes())).collect());
        }
        let given: Vec<_> = given.map(|(name, value)| (name, as_sent(name, value))).collect();
        let facts: Vec<Entry<'_>> = given.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
        let request = Request::new(&facts);
        if request.ip.is_none() && facts.iter().any(|(name, _)| name == b"ip") {
            return Err("the value of `ip` is not an address: write it as in 192.0.2.1".into());
        }
        // Rules of different kinds may share a name, and the caller need fit only one.
        let (found, faults): (Vec<_>, Vec<_>) =
            self.find_in_layers(domain, query, &request).into_iter().partition(Result::is_ok);
        let found: Vec<_> = found.into_iter().flatten().flatten().collect();
        if found.is_empty() { faults.into_iter().next().unwrap_or(Ok(found)) } else { Ok(found) }
    }

    fn find_in_layers(&self, domain: &Domain, query: &KeyQuery, request: &Request<'_>) -> Vec<Found> {
        let (layers, mut found) = (&domain.layers, Vec::new());
        let acquire = |max, ttl| Op::Lease(LeaseOp::Acquire { id: 0, max, ttl });
        let keyed = |kind, rule, spec| self.key_of_caller(domain, (kind, rule, spec), query, request);
        for limit in layers.limits.all().iter().filter(|limit| limit.rule.name == query.rule) {
            found.push(keyed(LIMIT_KEY, &limit.rule, &limit.key).map(|(parts, caller)| {
                let rate = |&(quota, fallback): &(Quota, _)| {
                    let (key, op) = (key_per(&parts, quota.period), Op::Rate(quota, RateOp::NeedBalance));
                    let mut target = target(&limit.rule, &caller, Counting::Requests, key, op);
                    target.step.placement.fallback = fallback;
                    target
                };
                limit.quotas.iter().map(rate).collect()
            }));
        }
        for ceiling in layers.concurrency.all().iter().filter(|ceiling| ceiling.rule.name == query.rule) {
            found.push(keyed(CEILING_KEY, &ceiling.rule, &ceiling.key).map(|(parts, caller)| {
                let op = acquire(ceiling.max, ceiling.ttl);
                vec![target(&ceiling.rule, &caller, Counting::OpenStreams, parts.finish(), op)]
            }));
        }
        for signup in layers.signups.all().iter().filter(|signup| signup.rule.name == query.rule) {
            found.push(keyed(SIGNUP_KEY, &signup.rule, &signup.key).map(|(parts, caller)| {
                let rates = signup.rates.iter().map(|rate| (rate.period, acquire(rate.limit, rate.period.length())));
                let limits = rates.map(|(period, op)| (Counting::Signups, key_per(&parts, period), op));
                let unchallenged = signup.unchallenged().map(|(most, within)| {
                    (Counting::SignupsWithoutProof, unchallenged_key(parts.clone()), acquire(most, within))
                });
                let counts = limits.chain(unchallenged);
                counts.map(|(counting, key, op)| target(&signup.rule, &caller, counting, key, op)).collect()
            }));
        }
        for login in layers.logins.all().iter().filter(|login| login.rule.name == query.rule) {
            found.push(match (login.per_ip, request.ip) {
                (Some(lockout), Some(ip)) => {
                    let caller = CallerName::of_address(Some(ip), login.rule.ipv6_prefix);
                    let op = Op::Attempt(lockout, Caller::default(), AttemptOp::Inspect);
                    Ok(vec![target(&login.rule, &caller, Counting::Failures, self.address_key(login, ip), op)])
                }
                (Some(_), None) => {
                    Err(format!("`{}` counts addresses here: give ip, or unlock an account", query.rule))
                }
                (None, _) => Err(format!("`{}` counts by account alone: look up or unlock the account", query.rule)),
            });
        }
        found
    }

    fn key_of_caller(
        &self,
        domain: &Domain,
        (kind, rule, spec): (&str, &Rule, &KeySpec),
        query: &KeyQuery,
        request: &Request<'_>,
    ) -> Result<(KeyParts<'_>, CallerName), String> {
        let mut parts = self.key_for(kind, &rule.domain, &rule.name);
        let is_keyed = spec.resolve(request, |part| _ = parts.push(part)) == Keyed::Yes;
        let caller = CallerName::of_key(spec, request, &domain.layers.facts);
        let is_all_used = match &query.caller {
            Some(given) => given.iter().all(|(name, _)| caller.has(name)),
            None => spec.facts.is_empty(),
        };
        if is_keyed && is_all_used {
            return Ok((parts, caller));
        }
        Err(match spec.facts.join(" and ").replace("principal", "identity, subject (each with its issuer) or ip") {
            facts if facts.is_empty() => format!("`{}` has one count for all callers: give no facts", rule.name),
            facts => format!("`{}` counts by {facts}: give the caller by that, and by nothing else", rule.name),
        })
    }

    fn find_descriptor(&self, domain: &Domain, query: &KeyQuery, entries: Vec<Entry<'_>>) -> Found {
        let found = domain.tree.find(&entries).filter(|found| found.limit.shown_name(&domain.name) == query.rule);
        let Some(found) = found.filter(|found| !found.limit.quotas.is_empty()) else {
            return Err(format!(
                "these entries lead to no count of `{}`: give the descriptor's entries in order",
                query.rule
            ));
        };
        let caller = CallerName::of_facts(found.counted(&entries), &domain.layers.facts);
        let steps = self.steps_of(domain, &found, &entries);
        let rule = RuleName { domain: domain.name.to_string(), rule: query.rule.clone() };
        let (counting, shadow) = (Counting::Requests, found.limit.shadow);
        let target = |step| Target { rule: rule.clone(), caller: caller.clone(), counting, shadow, step };
        Ok(steps.into_iter().map(target).collect())
    }
}
