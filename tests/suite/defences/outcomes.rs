//! What the application's answer makes of an attempt.

use super::*;

on_both_stores!(
    a_redirect_is_judged_by_where_it_leads,
    a_redirect_too_long_for_envoy_to_report_buys_no_reset,
    only_a_cookie_that_is_really_set_makes_a_success,
    the_application_overrules_by_a_header_that_no_caller_sees_or_sets,
    a_caller_who_hangs_up_has_failed,
    other_answers_are_given_back_unless_otherwise_is_failure,
    a_success_that_does_not_clear_earns_nothing,
    an_attempt_without_a_report_or_a_final_status_is_a_failure,
    a_late_report_replaces_the_presumed_failure,
    a_repeated_report_changes_nothing,
    a_success_on_an_unlisted_spelling_of_the_path_earns_nothing,
    a_success_of_a_look_alike_account_earns_nothing,
    a_success_for_a_name_that_the_application_may_not_have_read_earns_nothing,
    head_is_counted_where_get_is_and_never_clears,
);

fn redirected(account: &str, location: &str) -> Request {
    Request::login(account, "x").answered_with(302).answered_with_header("location", location)
}

async fn a_redirect_is_judged_by_where_it_leads(store: StoreKind) {
    let policy = login_policy(&["failure: {status: [302], location: [/login]}", "success: {status: [302]}"]);
    let site = Site::start(store, &policy).await;
    site.attempt(&redirected(BOB, "/login?error")).await;
    site.attempt(&redirected(BOB, "/login")).await;
    site.attempt(&redirected(BOB, "/home?from=/login")).await;
    assert_eq!(guesses_left_at(&site, &redirected(BOB, "https://app.test/login?error")).await, 3);
    assert_eq!(guesses_left_at(&site, &redirected("eve", "//app.test/login;jsessionid=1")).await, 3);
}

async fn a_redirect_too_long_for_envoy_to_report_buys_no_reset(store: StoreKind) {
    let location = format!("/login?error&next={}", "a".repeat(9_000));
    for failure in ["failure: {status: [302], location: [/login]}", "failure: {location: [/login]}"] {
        let site = Site::start(store, &login_policy(&[failure, "success: {status: [302]}"])).await;
        assert_eq!(guesses_left_at(&site, &redirected(BOB, &location)).await, 3, "{failure}");
    }
}

async fn only_a_cookie_that_is_really_set_makes_a_success(store: StoreKind) {
    let policy = login_policy(&["failure: {status: [200]}", "success: {status: [200], cookie: session}"]);
    let site = Site::start(store, &policy).await;
    let setting = |account: &str, cookie: &str| {
        let request = Request::login(account, "x").answered_with(200);
        request.answered_with_header("set-cookie", "theme=dark").answered_with_header("set-cookie", cookie)
    };
    for no_session in [
        "sessions=1",
        "last_name=x,session",
        "last_name=x, session=1",
        "session=; Path=/",
        "session=gone; Max-Age=0",
        "session=gone; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
    ] {
        let account = no_session.replace(' ', "");
        assert_eq!(guesses_left_at(&site, &setting(&account, no_session)).await, 3, "{no_session}");
    }
    site.attempt(&setting(BOB, "other=1")).await;
    site.attempt(&setting(BOB, "session=abc; Expires=Fri, 01 Jan 2100 00:00:00 GMT; HttpOnly")).await;
    assert_eq!(guesses_left_at(&site, &setting(BOB, "other=1")).await, 3);
}

async fn the_application_overrules_by_a_header_that_no_caller_sees_or_sets(store: StoreKind) {
    let site = Site::start(store, &login_policy(&[])).await;
    let stating = |status, result| {
        Request::login(BOB, "x").answered_with(status).answered_with_header("x-edgeward-result", result)
    };
    let deactivated = stating(401, "neutral");
    assert_eq!(guesses_left_at(&site, &deactivated).await, UNLIMITED);
    assert_eq!(site.attempt(&deactivated).await.header("x-edgeward-result"), None);
    site.attempt(&stating(200, "failure")).await;
    site.attempt(&stating(401, "success")).await;
    assert_eq!(guesses_left_at(&site, &stating(200, "failure")).await, 3);
    let claiming = Request::login("eve", "x").header("x-edgeward-result", "success");
    assert_eq!(guesses_left_at(&site, &claiming).await, 3);
}

async fn a_caller_who_hangs_up_has_failed(store: StoreKind) {
    let site = Site::start(store, &login_policy(&[])).await;
    for sent in 1..=3 {
        let stream = Request::login(BOB, "guess").held().begin(site.envoy.address()).await;
        eventually("the guess arrives", async || site.application.reached() == sent).await;
        drop(stream);
        site.wait_for_outcomes(sent as u64).await;
    }
    assert_eq!(site.send(&Request::login(BOB, "guess")).await.code(), "locked_out");
}

async fn other_answers_are_given_back_unless_otherwise_is_failure(store: StoreKind) {
    for (otherwise, passes) in [("otherwise: neutral", UNLIMITED), ("otherwise: failure", 3)] {
        let service = Service::start(store, &login_policy(&[otherwise])).await;
        for status in [302, 400, 422, 500] {
            assert_eq!(passes_with(&service, &Check::login(&status.to_string()), status).await, passes, "{status}");
        }
        assert_eq!(passes_with(&service, &Check::login(BOB), 204).await, UNLIMITED);
    }
}

/// Whether a success of `login` gives those who guess at `ross` anything: a cleared count, or one of their own.
async fn earns_guesses(store: StoreKind, settings: &[&str], login: &Check) -> bool {
    let mut earns = false;
    for known_sources in [&[][..], &["known_sources: 30d"]] {
        let service = Service::start(store, &login_policy(&[settings, known_sources].concat())).await;
        fail(&service, 2, &Check::login("ross")).await;
        service.attempt(login, 200).await;
        earns |= guesses_left(&service, &Check::login("ross")).await != 1;
    }
    earns
}

async fn a_success_that_does_not_clear_earns_nothing(store: StoreKind) {
    assert!(earns_guesses(store, &[], &Check::login(" Ross ")).await);
    assert!(!earns_guesses(store, &["success: {clears: false}"], &Check::login("ross")).await);
}

async fn an_attempt_without_a_report_or_a_final_status_is_a_failure(store: StoreKind) {
    let service = Service::start(store, &login_policy(&["pending: 10s"])).await;
    let bob = Check::login(BOB);
    service.ask(&Facts::outcome(service.check(&bob).await.attempt())).await;
    service.attempt(&bob, 100).await;
    assert!(service.check(&bob).await.passed());
    service.clock.advance(10 * SECOND);
    let refusal = service.check(&bob).await;
    assert_eq!((&*refusal.code(), refusal.retry_after()), ("locked_out", Some(60)));
}

async fn a_late_report_replaces_the_presumed_failure(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[])).await;
    for (status, left) in [(200, 3), (503, 2), (401, 1)] {
        let check = Check::login(&status.to_string());
        fail(&service, 1, &check).await;
        let slow = service.check(&check).await;
        service.clock.advance(31 * SECOND);
        service.report(slow.attempt(), status).await;
        assert_eq!(guesses_left(&service, &check).await, left, "{status}");
    }
}

async fn a_repeated_report_changes_nothing(store: StoreKind) {
    let service = Service::start(store, &login_policy(&[])).await;
    let bob = Check::login(BOB);
    let success = service.check(&bob).await;
    service.report(success.attempt(), 200).await;
    let failure = service.check(&bob).await;
    for status in [401, 401, 401, 503, 200] {
        service.report(failure.attempt(), status).await;
    }
    service.report(success.attempt(), 200).await;
    assert_eq!(guesses_left(&service, &bob).await, 2);
}

async fn a_success_on_an_unlisted_spelling_of_the_path_earns_nothing(store: StoreKind) {
    let site = Site::start(store, &login_policy(&["known_sources: 30d"])).await;
    let guess = Request::login(BOB, "guess");
    site.attempt(&guess).await;
    let paths = ["/auth/login.css", "/auth/LOGIN", "/auth/login/", "/auth/login;x", "/auth/login%0A"];
    for path in paths {
        let caught_by_all = Request::post(path).form("email=bob@x.test").answered_with(200);
        assert_eq!(site.attempt(&caught_by_all).await.status, 200, "{path}");
        assert_eq!(site.application.reached_at(path), 1, "{path}");
    }
    // Envoy resolves this one itself, unless it is old or does not normalise.
    let detour = Check::post("/auth/x/..;/login").body(FORM, "email=bob@x.test").ip("127.0.0.1");
    site.service.attempt(&detour, 200).await;
    assert_eq!(guesses_left_at(&site, &guess).await, 2);
    assert_eq!(gap(&site.service, "unlisted_success").await, paths.len() as u64 + 1);
}

async fn a_success_of_a_look_alike_account_earns_nothing(store: StoreKind) {
    for look_alike in ["roß", "ｒoss", "ro\u{200b}ss", "ross\t"] {
        assert!(!earns_guesses(store, &[], &Check::login(look_alike)).await, "{look_alike:?}");
    }
}

async fn a_success_for_a_name_that_the_application_may_not_have_read_earns_nothing(store: StoreKind) {
    let in_the_query = Check::post("/auth/login?email=ross").body(JSON, r#"{"phone":"123"}"#);
    let in_capitals = Check::post("/auth/login").body(JSON, r#"{"EMAIL":"ross","phone":"123"}"#);
    for login in [in_the_query, in_capitals] {
        assert!(!earns_guesses(store, &[], &login).await, "{}", login.http.path);
    }
}

async fn head_is_counted_where_get_is_and_never_clears(store: StoreKind) {
    let policy = login_policy(&["when: {methods: [GET], paths: [/auth/login]}", "account: {header: x-user}"]);
    let service = Service::start(store, &policy).await;
    let by = |method| Check::new(method, "/auth/login").header("x-user", BOB);
    fail(&service, 1, &by("GET")).await;
    assert_eq!(passes_with(&service, &by("HEAD"), 200).await, UNLIMITED);
    assert_eq!(guesses_left(&service, &by("HEAD")).await, 2);
    assert_eq!(guesses_left(&service, &by("GET")).await, 0);
}
