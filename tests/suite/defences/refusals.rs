//! What a locked user is shown.

use super::*;
use crate::support::http::Response;

const BROWSER: &str = "text/html,application/xhtml+xml,*/*;q=0.8";

async fn locked(policy: &str) -> Site {
    let site = Site::start(StoreKind::Memory, policy).await;
    fail(&site.service, 3, &Check::login(BOB)).await;
    site
}

fn login() -> Request {
    Request::login(BOB, RIGHT_PASSWORD)
}

#[tokio::test]
async fn a_program_gets_a_problem_and_a_browser_a_page() {
    let site = locked(&login_policy(&[])).await;
    let problem = site.send(&login()).await;
    assert_eq!((problem.status, problem.header("content-type")), (429, Some("application/problem+json")));
    assert_eq!((&problem.json()["status"], &*problem.code()), (&429.into(), "locked_out"));
    assert_eq!((problem.retry_after(), problem.header("cache-control")), (Some(60), Some("no-store")));
    let page = site.send(&login().header("accept", BROWSER)).await;
    assert_eq!((page.status, page.header("content-type")), (429, Some("text/html; charset=utf-8")));
    assert!(page.text().contains("Try again in 60 seconds"), "{}", page.text());
}

#[tokio::test]
async fn a_form_is_redirected_with_the_wait_but_an_unreadable_one_is_told_why() {
    let site = locked(&login_policy(&["refuse: {redirect: '/locked?why={code}&wait={retry_after}'}"])).await;
    let refusal = site.send(&login()).await;
    assert_eq!((refusal.status, refusal.header("location")), (303, Some("/locked?why=locked_out&wait=60")));
    let refusal = site.send(&Request::post("/auth/login").form("password=x")).await;
    assert_eq!((refusal.status, refusal.header("location")), (400, None));
}

#[tokio::test]
async fn a_rule_may_have_its_own_page_status_and_headers() {
    let own = "refuse: {status: 200, body: '<p>Wait {retry_after} s</p>', headers: {X-Why: '{code}'}}";
    let site = locked(&login_policy(&[own])).await;
    for _ in 0..2 {
        let page = site.send(&login()).await;
        assert_eq!((page.status, &*page.text(), page.header("x-why")), (200, "<p>Wait 60 s</p>", Some("locked_out")));
        assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));
    }
    assert_eq!(site.application.reached(), 0);
}

#[tokio::test]
async fn only_a_listed_origin_may_read_a_refusal_or_a_challenge() {
    let policy = login_policy(&["challenge: {path: /auth/challenge, after: 9, difficulty: 2}"])
        + "allow_origins: [https://ui.test]\nlimits: [{name: closed, when: {paths: [/api]}, key: ip, rate: 0/min}]";
    let site = locked(&policy).await;
    let cors = |response: &Response, name| response.header(&format!("access-control-{name}")).map(str::to_owned);
    for request in [login(), Request::post("/auth/login"), Request::get("/auth/challenge"), Request::get("/api")] {
        let listed = site.send(&request.clone().header("origin", "https://ui.test")).await;
        assert_eq!(cors(&listed, "allow-origin").as_deref(), Some("https://ui.test"), "{listed:?}");
        assert_eq!(cors(&listed, "allow-credentials").as_deref(), Some("true"));
        assert!(cors(&listed, "expose-headers").unwrap().contains("retry-after"));
        let other = site.send(&request.header("origin", "https://ui.test.other.test")).await;
        assert_eq!(cors(&other, "allow-origin"), None);
    }
    let preflight = Request::new("OPTIONS", "/auth/login").header("origin", "https://ui.test");
    assert_eq!(site.admitted(1, &preflight).await, 1);
}
