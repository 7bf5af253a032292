//! What one request meets under a policy, and why it does not meet the rest. Nothing is counted.

mod defences;
mod reasons;
mod terms;
mod text;
mod tree;

use serde::Serialize;

use self::defences::{effect_of, keys_of};
use self::reasons::{any_of, why_not};
pub use self::terms::{AnyRule, tree_terms};
use crate::credentials::Submission;
use crate::policy::{CallerName, Condition, Domain, Facts, KeySpec, Keyed, Layers, Request, Rule};

#[derive(Default)]
pub struct Question<'a> {
    /// Empty where only descriptors are asked about.
    pub facts: Facts<'a>,
    /// What a login or a sign-up sees of the request.
    pub headers: Facts<'a>,
    /// A URL-encoded form.
    pub body: &'a [u8],
    pub descriptors: Vec<Facts<'a>>,
}

#[derive(Serialize)]
pub struct Explanation {
    pub domain: String,
    /// The facts in the form in which they are compared.
    pub request: Vec<String>,
    /// Servers read the path in different ways, so it earns no exemption.
    pub is_path_ambiguous: bool,
    /// The line of the first block that matches.
    pub blocked_by: Option<u32>,
    pub exempted_by: Option<u32>,
    pub rules: Vec<Finding>,
    /// Descriptors that lead to no limit.
    pub unmatched_descriptors: Vec<String>,
}

#[derive(Serialize)]
pub struct Finding {
    pub name: String,
    pub kind: &'static str,
    pub line: Option<u32>,
    pub shadow: bool,
    pub enforces: String,
    #[serde(flatten)]
    pub effect: Effect,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "effect", rename_all = "snake_case")]
pub enum Effect {
    /// A login may have two keys: the account and the address.
    Counts {
        keys: Vec<String>,
    },
    /// It refuses the request whatever the count.
    Refuses {
        reason: String,
    },
    /// Its conditions hold, but there is nothing to count the request under.
    Skips {
        reason: String,
    },
    None {
        reason: String,
    },
}

pub fn explain(domain: &Domain, question: &Question<'_>) -> Explanation {
    let (layers, request) = (&domain.layers, &Request::new(&question.facts));
    let is_asked = !question.facts.is_empty();
    let line_of = |condition: &Condition| condition.at.line;
    let blocked_by = layers.block.all().iter().find(|block| is_asked && block.matches(request)).map(line_of);
    let exempted_by = layers.exempt.all().iter().find(|exempt| is_asked && exempt.excuses(request)).map(line_of);
    let headers = form_headers(request, question.headers.iter().copied());
    let submission = Submission {
        method: request.method.as_deref().and_then(|method| str::from_utf8(method).ok()).unwrap_or_default(),
        target: request.raw("path").unwrap_or_default(),
        headers: &headers,
        body: question.body,
    };
    let finding = |any: AnyRule<'_>| {
        let limited = |key| match (unmet(any.rule(), request, layers), exempted_by) {
            (Some(reason), _) => Effect::None { reason },
            (None, Some(line)) => Effect::None { reason: format!("the exemption on line {line} lifts it") },
            (None, None) => keyed(key, request, layers),
        };
        let effect = match (blocked_by, any) {
            (Some(line), _) => Effect::None { reason: format!("the block on line {line} comes first") },
            (None, AnyRule::Limit(limit)) => limited(&limit.key),
            (None, AnyRule::Ceiling(ceiling)) => limited(&ceiling.key),
            (None, AnyRule::Login(login)) => {
                effect_of(&login.rule, request, &submission, layers, |sent| keys_of(login, sent))
            }
            (None, AnyRule::Signup(signup)) => effect_of(&signup.rule, request, &submission, layers, |sent| {
                Ok(keyed(&signup.key, sent.request, layers))
            }),
        };
        let Rule { name, at, shadow, .. } = any.rule();
        Finding {
            name: name.clone(),
            kind: any.kind(),
            line: Some(at.line),
            shadow: *shadow,
            enforces: any.terms(),
            effect,
        }
    };
    let (in_tree, unmatched_descriptors) = tree::findings(domain, &question.descriptors, blocked_by.is_some());
    Explanation {
        domain: domain.name.to_string(),
        request: normal_facts(&question.facts, request, layers),
        is_path_ambiguous: request.is_ambiguous(),
        blocked_by,
        exempted_by: exempted_by.filter(|_| blocked_by.is_none()),
        rules: AnyRule::all(layers).filter(|_| is_asked).map(finding).chain(in_tree).collect(),
        unmatched_descriptors,
    }
}

/// The headers that ext_authz would get with a request whose body is a form.
pub fn form_headers<'a>(request: &Request<'a>, others: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Facts<'a> {
    let form: (&[u8], &[u8]) = (b"content-type", b"application/x-www-form-urlencoded");
    others.chain([form]).chain(request.raw("upgrade").map(|value| (&b"upgrade"[..], value))).collect()
}

fn normal_facts(facts: &Facts<'_>, request: &Request<'_>, layers: &Layers) -> Vec<String> {
    let show = |&(name, _): &(&[u8], &[u8])| {
        let value = match str::from_utf8(name).ok()? {
            "ip" => request.ip?.to_string().into_bytes().into(),
            "path" if request.fact("path")?.is_empty() => b"/".into(),
            name => request.fact(name)?,
        };
        Some(CallerName::of_facts([(name, &*value)], &layers.facts).to_string())
    };
    facts.iter().filter_map(show).collect()
}

fn unmet(rule: &Rule, request: &Request<'_>, layers: &Layers) -> Option<String> {
    why_not(&rule.when, request, &layers.facts)
        .or_else(|| (!rule.when.has_method(request)).then(|| other_method(rule)))
        .or_else(|| lifted(rule, request))
}

fn other_method(rule: &Rule) -> String {
    format!("the method is not {}", any_of(rule.when.methods.iter().map(String::as_str)))
}

fn lifted(rule: &Rule, request: &Request<'_>) -> Option<String> {
    let unless = rule.unless.as_ref().filter(|_| rule.is_lifted_for(request))?;
    Some(format!("its `unless` on line {} matches", unless.at.line))
}

fn keyed(key: &KeySpec, request: &Request<'_>, layers: &Layers) -> Effect {
    match key.resolve(request, |_| {}) {
        Keyed::Yes => Effect::Counts { keys: vec![CallerName::of_key(key, request, &layers.facts).to_string()] },
        Keyed::Refuse(fact) => {
            Effect::Refuses { reason: format!("the request has no {}, and `if_missing` is `refuse`", any_of([fact])) }
        }
        Keyed::Skip => {
            let is_missing = |fact: &&str| match *fact {
                "principal" => false,
                "ip" => request.ip.is_none(),
                fact => request.fact(fact).is_none(),
            };
            let missing = any_of(key.facts.iter().map(String::as_str).filter(is_missing));
            Effect::Skips { reason: format!("the request has no {missing} to be counted by") }
        }
    }
}
