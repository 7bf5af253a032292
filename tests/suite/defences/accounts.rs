//! Which count a login goes to.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;
use crate::support::process::edgeward;

on_both_stores!(
    every_kind_of_body_names_the_same_account,
    a_nested_field_is_the_same_in_json_and_in_a_form,
    a_header_names_the_account,
    basic_credentials_name_the_account,
    unicode_equivalents_share_a_count_and_accents_do_when_asked,
    two_names_of_one_user_are_two_counts,
    scope_keeps_tenants_apart_but_not_their_spellings,
    rules_with_one_counter_share_a_count,
    a_request_that_two_rules_of_one_counter_match_counts_once,
    when_fields_picks_the_password_grant_however_it_is_written,
    a_request_without_the_field_passes_only_where_that_is_allowed,
    an_exemption_never_lifts_a_lockout,
);

fn posted(content_type: &str, body: impl AsRef<[u8]>) -> Request {
    Request::post("/auth/login").body(content_type, body)
}

/// Each of the three fails once, which must lock them all.
async fn assert_one_count(site: &Site, guesses: [Request; 3]) {
    for guess in &guesses {
        assert_eq!(site.attempt(guess).await.text(), "from the application");
    }
    for guess in &guesses {
        assert_eq!(site.send(guess).await.code(), "locked_out");
    }
}

async fn every_kind_of_body_names_the_same_account(store: StoreKind) {
    let site = Site::start(store, &login_policy(&[])).await;
    let json = posted("application/json; charset=UTF-8", r#"{"email":"bob@x.test"}"#);
    let parts = posted(MULTIPART, multipart(&[("password", "x"), ("email", BOB)]));
    assert_one_count(&site, [json, posted(FORM, "email=bob%40x.test"), parts]).await;
    assert_eq!(site.attempt(&Request::login("alice", RIGHT_PASSWORD)).await.status, 200);
    let numbered = [posted(JSON, r#"{"email":7}"#), posted(JSON, r#"{"email":"7"}"#), posted(FORM, "email=7")];
    assert_one_count(&site, numbered).await;
}

async fn a_nested_field_is_the_same_in_json_and_in_a_form(store: StoreKind) {
    let site = Site::start(store, &login_policy(&["account: {field: user.email}"])).await;
    let parts = posted(MULTIPART, multipart(&[("user[email]", "bob")]));
    let json = posted(JSON, r#"{"user":{"email":"bob"}}"#);
    assert_one_count(&site, [json, posted(FORM, "user%5Bemail%5D=bob"), parts]).await;
}

async fn a_header_names_the_account(store: StoreKind) {
    let site = Site::start(store, &login_policy(&["account: {header: X-User}"])).await;
    let named = |name: &[u8]| posted("text/plain", "any body").header("x-user", name);
    assert_one_count(&site, [named(b"bob"), named(b"BOB"), named("ｂob".as_bytes())]).await;
    assert_eq!(site.send(&named(b"eve").header("x-user", "bob")).await.status, 400);
    assert_eq!(site.send(&named(b"eve").header("x_user", "bob")).await.status, 400);
    // An application may drop the byte. Envoy would turn it into `!`, but for `encode_raw_headers`.
    assert_eq!(site.send(&named(b"bob\xff")).await.status, 415);
    assert_eq!(site.application.reached(), 3);
}

async fn basic_credentials_name_the_account(store: StoreKind) {
    let site = Site::start(store, &login_policy(&["account: {basic: true}"])).await;
    let with = |value: String| Request::post("/auth/login").header("authorization", value);
    let basic = |scheme, pair| with(format!("{scheme} {}", STANDARD.encode(pair)));
    assert_one_count(&site, [basic("Basic", "bob:1"), basic("basic", "BOB:2:3"), basic("BASIC", "b%6fb:4")]).await;
    let twice = basic("Basic", "eve:1").header("authorization", "Basic Ym9iOjE=");
    for unreadable in [twice, with("Basic Ym9i*OjE=".into()), with("Bearer x".into())] {
        assert_eq!(site.send(&unreadable).await.code(), "unreadable_request");
    }
    assert_eq!(site.application.reached(), 3);
}

async fn unicode_equivalents_share_a_count_and_accents_do_when_asked(store: StoreKind) {
    for (folding, left) in [("fold_accents: false", 3), ("fold_accents: true", 0)] {
        let site = Site::start(store, &login_policy(&[folding])).await;
        assert_one_count(&site, ["test", "ⓣest", "ｔｅｓｔ"].map(|name| Request::login(name, "x"))).await;
        assert_eq!(guesses_left_at(&site, &Request::login("tést", "x")).await, left);
    }
}

async fn two_names_of_one_user_are_two_counts(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[])).await;
    assert_eq!(guesses_left(&service, &Check::login("bob")).await, 3);
    assert_eq!(guesses_left(&service, &Check::login(BOB)).await, 3);
}

async fn scope_keeps_tenants_apart_but_not_their_spellings(store: StoreKind) {
    let at = |host: &str, path: &str| {
        let mut check = Check::login(BOB);
        (check.http.host, check.http.path) = (host.into(), path.into());
        check
    };
    for (scope, other_host, other_path) in [("scope: domain", 0, 0), ("scope: host", 3, 0), ("scope: path", 0, 3)] {
        let service = Service::start(store, &login_policy(&["when: {paths: [/*/login]}", scope])).await;
        fail(&service, 3, &at("a.test", "/a/login")).await;
        assert_eq!(guesses_left(&service, &at("A.test.:443", "/%41;x//login.json?q")).await, 0, "{scope}");
        assert_eq!(guesses_left(&service, &at("b.test", "/a/login")).await, other_host, "{scope}");
        assert_eq!(guesses_left(&service, &at("a.test", "/b/login")).await, other_path, "{scope}");
    }
}

#[test]
fn check_warns_where_a_caller_could_invent_the_host_that_scopes_a_count() {
    for (when, warns) in [("when: {paths: [/login]}", true), ("when: {paths: [/login], hosts: [a.test]}", false)] {
        let file = tempfile::Builder::new().prefix("policy").suffix(".yaml").tempfile().unwrap();
        std::fs::write(&file, login_policy(&[when, "scope: host"])).unwrap();
        let output = edgeward(&["check"]).arg(file.path()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!((output.status.code(), text.contains("inventing a host")), (Some(0), warns), "{text}");
    }
}

async fn rules_with_one_counter_share_a_count(store: StoreKind) {
    let policy = login_policy(&["counter: users"])
        + &login_rule(&["name: api", "when: {paths: [/api]}", "account: {header: x-user}", "counter: users"])
        + &login_rule(&["name: staff", "when: {paths: [/staff]}", "account: {header: x-user}"]);
    let service = Service::start(store, &policy).await;
    let at = |path| Check::post(path).header("x-user", BOB);
    fail(&service, 2, &Check::login(BOB)).await;
    service.attempt(&at("/api"), 200).await;
    fail(&service, 1, &Check::login(BOB)).await;
    assert_eq!(guesses_left(&service, &at("/api")).await, 2);
    assert_eq!(guesses_left(&service, &at("/staff")).await, 3);
}

async fn a_request_that_two_rules_of_one_counter_match_counts_once(store: StoreKind) {
    let policy =
        login_policy(&["counter: users"]) + &login_rule(&["name: wide", "when: {paths: [/auth/*]}", "counter: users"]);
    assert_eq!(guesses_left(&Service::start(store, &policy).await, &Check::login(BOB)).await, 3);
}

async fn when_fields_picks_the_password_grant_however_it_is_written(store: StoreKind) {
    let policy = login_policy(&["when: {paths: [/auth/login], fields: {grant_type: [password]}}"]);
    let site = Site::start(store, &policy).await;
    let in_the_query = Request::post("/auth/login?grant_type=password").form("email=bob");
    let json = posted(JSON, r#"{"Grant_Type":"password","email":"bob"}"#);
    assert_one_count(&site, [posted(FORM, "grant_type=+PASSWORD&email=bob"), json, in_the_query]).await;
    for body in ["grant_type=refresh_token&grant_type=password&email=bob", "grant_type[]=password&email=bob"] {
        assert_eq!(site.send(&posted(FORM, body)).await.code(), "unreadable_request", "{body}");
    }
    assert_eq!(site.admitted(5, &posted(FORM, "grant_type=refresh_token&refresh_token=t")).await, 5);
}

async fn a_request_without_the_field_passes_only_where_that_is_allowed(store: StoreKind) {
    let with = |body| Check::post("/auth/login").body(JSON, body);
    let service = Service::start(store, &login_policy(&[])).await;
    assert_eq!(service.check(&with(r#"{"passkey":1}"#)).await.status, 400);
    assert!(service.check(&Check::new("GET", "/auth/login")).await.passed());
    assert!(service.check(&Check::new("OPTIONS", "/auth/login")).await.passed());

    let service = Service::start(store, &login_policy(&["account: {field: email, missing: allow}"])).await;
    assert_eq!(guesses_left(&service, &with(r#"{"passkey":1}"#)).await, UNLIMITED);
    assert_eq!(guesses_left(&service, &Check::login(BOB)).await, 3);
    for hidden in [r#"{"email":["bob@x.test"]}"#, r#"[{"email":"bob@x.test"}]"#, r#"{"EMAIL":"bob@x.test"}"#] {
        assert!(!service.check(&with(hidden)).await.passed(), "{hidden}");
    }
}

async fn an_exemption_never_lifts_a_lockout(store: StoreKind) {
    let site = Site::start(store, &(login_policy(&[]) + "exempt: [{paths: [/auth/**]}]")).await;
    assert_eq!(guesses_left_at(&site, &Request::login(BOB, "guess")).await, 3);
}
