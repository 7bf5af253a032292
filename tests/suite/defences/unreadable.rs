//! A request that the application could read differently never reaches it.

use super::*;
use crate::support::envoy::EnvoyConfig;

fn posted(content_type: &str, body: impl AsRef<[u8]>) -> Request {
    Request::post("/auth/login").body(content_type, body)
}

async fn with_bob_locked(store: StoreKind, config: EnvoyConfig) -> Site {
    let site = Site::around(Service::start(store, &login_policy(&[])).await, config).await;
    assert_eq!(guesses_left_at(&site, &Request::login("bob", "guess")).await, 3);
    site
}

on_both_stores!(each_is_refused_with_its_status_and_counts_for_nothing);

async fn each_is_refused_with_its_status_and_counts_for_nothing(store: StoreKind) {
    let site = with_bob_locked(store, EnvoyConfig::default()).await;
    let eve = || Request::login("eve", "guess");
    let cases = [
        (400, "repeated", posted(JSON, r#"{"email":"eve","email":"bob"}"#)),
        (400, "repeated", posted(JSON, r#"{"email":"eve","Email":"bob"}"#)),
        (400, "repeated", posted(JSON, r#"{"email":"eve","\u0065mail":"bob"}"#)),
        (400, "repeated", posted(FORM, "email=eve&%65mail=bob")),
        (400, "repeated", posted(MULTIPART, multipart(&[("email", "eve"), ("email", "bob")]))),
        (400, "repeated", Request::post("/auth/login?email=bob").form("email=eve")),
        (400, "not_text", posted(JSON, r#"{"email":["bob"]}"#)),
        (400, "not_text", posted(JSON, r#"{"email":{"a":1}}"#)),
        (400, "not_text", posted(FORM, "email[]=bob")),
        (400, "malformed", posted(JSON, r#"[{"email":"eve"},{"email":"bob"}]"#)),
        (400, "malformed", posted(JSON, r#"{"email":"eve"}{"email":"bob"}"#)),
        (400, "missing", posted(JSON, r#"{"password":"x"}"#)),
        (400, "ambiguous_body", posted(FORM, r#"{"email":"bob","x":"&email=eve&"}"#)),
        (400, "method_override", eve().header("x-http-method-override", "DELETE")),
        (400, "method_override", Request::get("/auth/login?_method=POST&email=bob")),
        (400, "method_override", Request::new("PUT", "/auth/login").form("_method=post&email=bob")),
        (415, "compressed", eve().header("content-encoding", "gzip")),
        (415, "content_type", posted("text/plain", r#"{"email":"bob"}"#)),
        (415, "content_type", posted("application/xml", "<email>bob</email>")),
        (415, "content_type", eve().header("content-type", FORM)),
        (415, "charset", posted("application/json; charset=utf-7", r#"{"email":"+AGI-ob"}"#)),
        (415, "charset", posted(FORM, "email=bob%ff")),
    ];
    for (index, (status, cause, request)) in cases.iter().enumerate() {
        let counted = async || site.service.metric("edgeward_unreadable_total", &[("cause", cause)]).await;
        let (before, refusal) = (counted().await, site.send(request).await);
        let found = (refusal.status, refusal.code(), refusal.retry_after(), counted().await - before);
        assert_eq!(found, (*status, "unreadable_request".into(), None, 1), "{index}: {}", refusal.text());
    }
    assert_eq!(site.application.reached(), 3);
    assert_eq!(guesses_left_at(&site, &eve()).await, 3);
}

#[tokio::test]
async fn a_name_beyond_what_envoy_passes_on_is_refused() {
    let partial = EnvoyConfig::default().edit(
        "max_request_bytes: 16384, allow_partial_message: false",
        "max_request_bytes: 1024, allow_partial_message: true",
    );
    for (config, padding) in [(partial, 2_048), (EnvoyConfig::default(), 17_000)] {
        let site = with_bob_locked(StoreKind::Memory, config).await;
        let padded = posted(FORM, format!("email=eve&padding={}&email=bob", "a".repeat(padding)));
        assert_eq!(site.send(&padded).await.status, 413);
        assert_eq!(site.send(&padded.header("x-envoy-auth-partial-body", "false")).await.status, 413);
        assert_eq!(site.application.reached(), 3);
    }
}

#[tokio::test]
async fn invalid_utf8_does_not_make_envoy_fail_open() {
    let open = EnvoyConfig::default().edit("failure_mode_allow: false", "failure_mode_allow: true");
    let site = with_bob_locked(StoreKind::Memory, open).await;
    for request in [
        Request::login("bob", "guess").header("x-note", b"\xff"),
        Request::post(b"/auth/login?x=\xff").form("email=bob"),
        posted(FORM, b"email=bob&password=\xff"),
        posted(JSON, b"{\"email\":\"bob\",\"password\":\"\xff\"}"),
    ] {
        let refusal = site.send(&request).await;
        assert!([400, 415, 429].contains(&refusal.status), "{refusal:?}");
    }
    assert_eq!(site.application.reached(), 3);
}

#[tokio::test]
async fn an_override_cannot_hide_in_a_body_that_only_the_application_can_read() {
    let policy = login_policy(&["when: {methods: [PUT], paths: [/auth/login]}"]);
    let site = Site::start(StoreKind::Memory, &policy).await;
    for content_type in [FORM, "", "application/x-www-form-urlencoded; charset=koi8-r"] {
        let refusal = site.send(&posted(content_type, "_method=put&email=bob")).await;
        assert_eq!(refusal.code(), "unreadable_request", "{content_type:?}");
    }
    assert_eq!(site.admitted(1, &posted(FORM, "email=bob")).await, 1);
}

#[tokio::test]
async fn what_browsers_and_libraries_really_send_passes() {
    let site = Site::start(StoreKind::Memory, &login_policy(&[])).await;
    let chunked = posted(JSON, "4\r\n{\"em\r\nb\r\nail\":\"bob\"}\r\n0\r\n\r\n").header("transfer-encoding", "chunked");
    for (index, request) in [
        posted(
            "application/x-www-form-urlencoded; charset=UTF-8",
            "utf8=%E2%9C%93&email=bob&password=a%3Bb%26&r=0&r=1",
        ),
        posted("application/x-www-form-urlencoded; charset=ISO-8859-1", "email=bob&password=%E9"),
        posted("application/vnd.api+json", r#"{"email":"bob","password":"a&email=b","device":{"id":[1]}}"#),
        posted(FORM, "_method=post&email=o%27brien%2Btag%40x.test"),
        Request::post("/auth/login?email=bob&next=%2Fa%3Fb%3D1").form("email=bob"),
        Request::login("bob", "x").header("cookie", b"name=Ren\xe9").header("cookie", "b=2"),
        chunked,
    ]
    .into_iter()
    .enumerate()
    {
        let response = site.attempt(&request.answered_with(200)).await;
        assert_eq!(response.status, 200, "{index}: {}", response.text());
    }
}
