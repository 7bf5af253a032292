//! What `edgeward init` prints does what its comments say.

use super::*;
use crate::support::process::edgeward;

on_both_stores!(
    single_server_regains_a_login_every_six_seconds,
    single_server_challenges_after_three_failures,
    public_api_counts_by_address_or_by_user_and_exempts_internal_routes,
    public_api_backs_off_an_address_whose_callbacks_fail,
);

fn preset(name: &str) -> String {
    let printed = edgeward(&["init", name]).output().unwrap();
    assert!(printed.status.success(), "{printed:?}");
    String::from_utf8(printed.stdout).unwrap()
}

#[test]
fn every_preset_is_commented_and_checks_without_a_warning() {
    assert_eq!(preset("default"), BUILT_IN);
    for name in ["default", "single-server", "public-api", "django"] {
        let file = tempfile::Builder::new().prefix("policy").suffix(".yaml").tempfile().unwrap();
        assert!(preset(name).contains("# "), "{name}");
        std::fs::write(&file, preset(name)).unwrap();
        let output = edgeward(&["check"]).arg(file.path()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && !text.contains("warning:"), "{name}: {text}");
    }
}

#[test]
fn an_unknown_preset_is_answered_with_the_list() {
    let output = edgeward(&["init", "rails"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("single-server"));
}

async fn single_server_regains_a_login_every_six_seconds(store: StoreKind) {
    let service = Service::start(store, &preset("single-server")).await;
    assert_eq!(service.admitted(6, &Facts::post("/auth/login")).await, 6);
    assert_eq!(service.admitted(6, &Facts::post("/auth/register")).await, 4);
    for (wait, admitted) in [(6 * SECOND - 1, 0), (1, 1), (12 * SECOND, 2)] {
        service.clock.advance(wait);
        assert_eq!(service.admitted(5, &Facts::post("/auth/login")).await, admitted);
    }
    assert_eq!(service.admitted(11, &Facts::post("/auth/login").ip("192.0.2.1")).await, 10);
}

async fn single_server_challenges_after_three_failures(store: StoreKind) {
    let site = Site::start(store, &preset("single-server")).await;
    assert_eq!(guesses_left_at(&site, &Request::login(BOB, "guess")).await, 3);
    assert_eq!(site.send(&Request::login(BOB, "guess")).await.code(), "challenge_required");
    assert!(site.send(&Request::get("/auth/challenge")).await.json()["signature"].is_string());
}

async fn public_api_counts_by_address_or_by_user_and_exempts_internal_routes(store: StoreKind) {
    let service = Service::start(store, &preset("public-api")).await;
    let (anonymous, alice) = (Facts::get("/v1/items"), Facts::get("/v1/items").user("alice"));
    assert_eq!(service.admitted(61, &anonymous).await, 60);
    assert_eq!(service.admitted(301, &alice).await, 300);
    assert_eq!(service.admitted(3, &anonymous.clone().label("internal")).await, 3);
    service.clock.advance(SECOND);
    assert_eq!((service.admitted(9, &anonymous).await, service.admitted(9, &alice).await), (1, 5));
    assert_eq!(service.admitted(6, &Facts::get("/oauth2/authorize").ip("192.0.2.1")).await, 6);
    assert_eq!(service.admitted(6, &Facts::post("/auth/refresh").ip("192.0.2.1").user("bob")).await, 4);
}

async fn public_api_backs_off_an_address_whose_callbacks_fail(store: StoreKind) {
    let site = Site::start(store, &preset("public-api")).await;
    let callback = Request::get("/oauth2/callback?code=guess").answered_with(400);
    assert_eq!(guesses_left_at(&site, &callback).await, 5);
    site.service.clock.advance(SECOND);
    assert_eq!(guesses_left_at(&site, &callback).await, 1);
    assert_eq!(site.send(&callback).await.retry_after(), Some(2));
    assert_eq!(site.attempt(&callback.source(2)).await.status, 400);
}
