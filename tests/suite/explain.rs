//! `edgeward explain`.

use std::collections::BTreeMap;
use std::sync::Arc;

use edgeward::clock::ManualClock;
use edgeward::credentials::Submission;
use edgeward::engine::{AuthzCall, Call, Deadline, Descriptor, Engine, Ruling, Sighting, Watcher};
use edgeward::explain::{Effect, Question, explain, form_headers};
use edgeward::policy::{Facts, Policy, Request};
use edgeward::store::{Store, StoreSettings};
use edgeward::telemetry::Metrics;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::binary::policy_file;
use crate::support::DAY;
use crate::support::process::edgeward;

const POLICY: &str = "domain: edge
facts: {key: {header: x-key, secret: true}}
block: [{networks: [203.0.113.0/24]}]
exempt: [{paths: [/health/**]}]
limits:
  - {name: api, unless: {facts: {plan: [pro]}}, key: principal, rate: [20/s, 300/min]}
  - {name: partner, when: {facts: {key: [hunter2]}}, key: key, rate: 5/s, algorithm: token_bucket, queue: 2}
  - {name: writes, when: {methods: [PUT, POST]}, key: tenant, rate: 1/s}
  - {name: costly, when: {labels: [costly], hosts: ['*.test']}, key: all, rate: 1/s, shadow: true}
logins:
  - {name: login, when: {paths: [/login]}, account: {field: email}, failure: {status: [401]}, per_ip: {after: 9}}
descriptors:
  - {key: a, descriptors: [{key: b, rate_limit: {unit: minute, requests_per_unit: 7}}]}
";

fn printed(policy: &str, arguments: &str) -> Result<String, String> {
    let file = policy_file(policy);
    let output = edgeward(&["explain", "--policy", &file.path]).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn assert_says(arguments: &str, parts: &[&str]) {
    let text = printed(POLICY, arguments).unwrap();
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
    assert!(!text.contains("hunter") && !text.contains('\x1b'), "{text}");
}

#[test]
fn it_gives_keys_and_reasons_in_plain_words() {
    assert_says(
        "post https://API.test:8443//Login/?token=hunter3 --ip [2001:db8::1]:80 --field email=ANN@x.test",
        &[
            "Request: method=POST path=/login host=api.test ip=2001:db8::1\n",
            "api (limit, line 6): 20/s and 300/min\n    counted under ip=2001:db8::/64\n",
            "counted under account=ann@x.test, and under ip=2001:db8::/64\n",
            "writes (limit, line 8): the request has no tenant to be counted by\n",
            "costly (shadow limit, line 9): it needs label=costly, and the request has none\n",
        ],
    );
    assert_says(
        "GET / --fact plan=pro --fact key=hunter3",
        &[
            "its `unless` on line 6 matches",
            "it needs key=#",
            "the method is not PUT or POST",
            "the path is not /login",
        ],
    );
    assert_says(
        "GET / --fact key=hunter2 --subject \x1b[2J",
        &["5/s from a bucket of 5; queue of 2\n    counted under key=#"],
    );
    assert_says("POST /login", &["refuses: the request names no account; to give one, add --field email=NAME"]);
    assert_says("GET /health/a", &["Exempt by line 4", "the exemption on line 4 lifts it"]);
    assert_says("GET /x/../health", &["different ways", "No block or exemption matches"]);
    assert_says("GET /health --ip 203.0.113.7", &["Blocked by line 3"]);
    assert_says(
        "--descriptor a=1,b=2 --descriptor a=1",
        &["7/min\n    counted under a=1 b=2", "a=1 leads to no limit"],
    );
    let json: Value =
        serde_json::from_str(&printed(POLICY, "GET / --identity ann --issuer lab --json").unwrap()).unwrap();
    assert_eq!(
        (&json["rules"][0]["effect"], &json["rules"][0]["keys"]),
        (&json!("counts"), &json!(["identity=ann issuer=lab"]))
    );
}

#[test]
fn a_faulty_question_gets_its_fix() {
    let rows = [
        ("/a GET", "the method comes first"),
        ("GET a", "begin the path with a slash"),
        ("GET / --ip example.test", "write an address"),
        ("GET / --fact plan", "name=value"),
        ("GET / --fact ip=192.0.2.2", "use --ip"),
        ("GET / --subject a --fact subject=b", "given twice"),
        ("GET / --domain other", "has the domains [\"edge\"]"),
    ];
    for (arguments, fix) in rows {
        let error = printed(POLICY, arguments).unwrap_err();
        assert!(error.contains(fix), "{error}");
    }
}

#[test]
fn the_manuals_example_is_what_it_prints() {
    let after = |start| include_str!("../../docs/tuning.md").split_once(start).unwrap().1.split_once("```").unwrap().0;
    let (arguments, shown) = after("$ edgeward explain --policy policy.yaml ").split_once('\n').unwrap();
    assert_eq!(printed(after("```yaml\n"), arguments).unwrap(), shown);
}

/// What each rule made of the latest request, and under which key.
#[derive(Default)]
struct Seen(Mutex<BTreeMap<String, (Ruling, Option<String>)>>);

impl Watcher for Seen {
    fn saw(&self, sighting: &Sighting<'_>) {
        let key = sighting.charged.map(|charged| (charged.name)().to_string());
        self.0.lock().insert(sighting.rule.rule.clone(), (sighting.ruling, key));
    }
}

fn pick(random: &mut StdRng, choices: &'static str) -> &'static str {
    choices.split('|').collect::<Vec<_>>().choose(random).unwrap()
}

fn condition(random: &mut StdRng, parts: usize) -> String {
    let kinds = [
        "paths: [/a/**]|paths: [/a/*, /login]|paths: [/]",
        "methods: [GET]|methods: [POST, PUT]",
        "hosts: [a.test]|hosts: ['*.test']",
        "labels: [x]|labels: [y, z]",
        "networks: [192.0.2.0/25]|networks: ['2001:db8::/32']",
        "caller: anonymous|caller: authenticated",
        "upgrade: true|upgrade: false",
        "facts: {plan: [free]}|facts: {plan: [p*]}",
    ];
    let chosen: Vec<_> = kinds.sample(random, parts).copied().collect();
    format!("{{{}}}", chosen.into_iter().map(|kind| pick(random, kind)).collect::<Vec<_>>().join(", "))
}

fn random_policy(random: &mut StdRng) -> String {
    let mut text = format!("domain: edge\nblock: [{}]\nexempt: [{}]\n", condition(random, 3), condition(random, 2));
    // Enough limits for the engine to use its index.
    for (kind, count, own) in [("limits", 10, "rate: 99/s"), ("concurrency", 2, "max: 99")] {
        text += &format!("{kind}:\n");
        for number in 0..count {
            let parts = random.random_range(0..3);
            let (when, unless) = (condition(random, parts), condition(random, 3));
            let key = pick(random, "ip|all|principal|plan|[ip, path]|[host, plan]|label");
            let if_missing = pick(random, "skip|skip|skip|ip|ip|all|all|refuse, shadow: true|refuse");
            text += &format!(
                "- {{name: {kind}{number}, when: {when}, unless: {unless}, key: {key}, if_missing: {if_missing}, {own}}}\n"
            );
        }
    }
    let mut when = || {
        let more = pick(random, "|methods: [GET]|hosts: [a.test]|fields: {grant: [password]}|upgrade: false");
        format!("when: {{paths: [/login, /a/*], {more}}}, unless: {{networks: [192.0.2.200]}}")
    };
    let (login, signup) = (when(), when());
    let account = pick(random, "|account: {field: email},|account: {field: email, missing: allow},");
    text +=
        &format!("logins: [{{name: login, {login}, {account} per_ip: {{after: 9}}, failure: {{status: [401]}}}}]\n");
    text += &format!("signups: [{{name: signup, {signup}, rate: 9/s}}]\ndescriptors:\n");
    let limit = |name, more| format!("rate_limit: {{name: {name}, unit: second, requests_per_unit: 9, {more}}}");
    text + &format!(
        "- {{key: a, {}}}\n- {{key: a, value: x*, share_threshold: true, {}}}\n- {{key: b, descriptors: [{{key: a, {}}}]}}\n",
        limit("any", ""),
        limit("glob", ""),
        limit("deep", "replaces: [{name: any}]"),
    )
}

fn random_question(random: &mut StdRng) -> Question<'static> {
    let facts = [
        ("method", "GET|POST|POST|HEAD|put"),
        ("path", "/|/a/b|/A//b/|/a/../login|/login|/login.json|/login?_method=PUT|/a%2fb|/other"),
        ("ip", "192.0.2.1|192.0.2.200|2001:db8::1|"),
        ("host", "a.test|B.test:80|other|"),
        ("label", "x|y,x|w|"),
        ("identity", "ann|||"),
        ("subject", "7||"),
        ("issuer", "lab|||"),
        ("upgrade", "websocket|||"),
        ("plan", "free|pro|"),
    ];
    let entries = |text: &'static str| -> Facts<'static> {
        text.split(',').filter_map(|entry| entry.split_once('=')).map(|(k, v)| (k.as_bytes(), v.as_bytes())).collect()
    };
    Question {
        facts: facts.map(|(name, values)| (name.as_bytes(), pick(random, values).as_bytes())).into(),
        headers: Vec::new(),
        body: pick(random, "|email=a|email=a&grant=Password|grant=code|email=a&email=b").as_bytes(),
        descriptors: vec![entries(pick(random, "a=1|a=xy|c=1")), entries(pick(random, "b=1,a=2|b=1"))],
    }
}

/// Makes Envoy's two calls, and tells whether the request is blocked.
async fn ask(engine: &Arc<Engine>, question: &Question<'_>) -> bool {
    let facts = [vec![(&b"edgeward"[..], &b"request"[..])], question.facts.clone()].concat();
    let all = [facts].into_iter().chain(question.descriptors.clone());
    let descriptors: Vec<_> = all.map(|entries| Descriptor { entries, hits: 1, ..Default::default() }).collect();
    let (deadline, request) = (Deadline::after(None), Request::new(&question.facts));
    let decision = engine.rate_limit(&Call { domain: b"edge", descriptors: &descriptors, deadline }).await.unwrap();
    if !decision.is_refused {
        let headers = form_headers(&request, [].into_iter());
        let (method, target) = (request.method.as_deref().unwrap(), request.raw("path").unwrap());
        let submission =
            Submission { method: str::from_utf8(method).unwrap(), target, headers: &headers, body: question.body };
        let host = request.raw("host").unwrap_or_default();
        engine.authorize(&AuthzCall { domain: None, client: request.ip, host, submission, deadline }).await;
    }
    decision.is_blocked
}

#[tokio::test]
async fn it_says_what_the_engine_does() {
    let (mut random, mut tally) = (StdRng::seed_from_u64(9), BTreeMap::<_, u32>::new());
    for _ in 0..100 {
        let (text, policy) = loop {
            let text = random_policy(&mut random);
            match Policy::from_text("random", &text) {
                Ok(policy) => break (text, policy),
                Err(error) => assert!(error.message.contains("could never match"), "{error}\n{text}"),
            }
        };
        let (clock, metrics) = (ManualClock::at(DAY), Metrics::default());
        let store = Store::open(StoreSettings::default(), clock.clock(), &metrics).await.unwrap();
        let (engine, seen) =
            (Engine::new(policy, store, None, clock.clock(), &metrics).unwrap(), Arc::<Seen>::default());
        engine.watch(seen.clone());
        for _ in 0..50 {
            clock.advance(DAY);
            let question = random_question(&mut random);
            let explanation = engine.with_policy(|policy| explain(policy.domains().next().unwrap(), &question));
            assert_eq!(ask(&engine, &question).await, explanation.blocked_by.is_some());
            let seen = std::mem::take(&mut *seen.0.lock());
            // A refusal ends the call, before the rules that count are judged.
            let refusing =
                explanation.rules.iter().position(|it| matches!(it.effect, Effect::Refuses { .. }) && !it.shadow);
            let rules = refusing.map_or(&explanation.rules[..], |index| &explanation.rules[index..=index]);
            for rule in rules {
                let effect = match (&rule.effect, seen.get(&rule.name)) {
                    (Effect::Counts { keys }, Some((Ruling::Admitted, Some(key)))) if keys.last() == Some(key) => {
                        "counts"
                    }
                    // The engine names an account only once it is locked.
                    (Effect::Counts { keys }, Some((Ruling::Admitted, _))) if keys == &["account=a"] => "counts",
                    (Effect::Refuses { .. }, Some((Ruling::Refused | Ruling::Shadowed, _))) => "refuses",
                    (Effect::Skips { .. }, Some((Ruling::Skipped, _))) => "skips",
                    (Effect::Skips { .. }, None) if rule.kind == "login" => "skips",
                    (Effect::None { .. }, None) => "none",
                    differing => panic!("{}: {differing:?}\n{explanation}\n{text}", rule.name),
                };
                *tally.entry((rule.kind, effect)).or_default() += 1;
            }
        }
    }
    assert!(tally.len() == 18 && tally.values().all(|count| *count >= 5), "the cases are too narrow: {tally:?}");
}
