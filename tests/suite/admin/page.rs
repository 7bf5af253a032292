//! The status page, in Chromium.

use super::*;
use crate::support::browser::Browser;

async fn shows(browser: &Browser, selector: &str, text: &str) {
    let holds = format!("e.checkVisibility() && e.textContent.includes({})", json!(text));
    browser
        .wait_for(&format!("[...document.querySelectorAll({})].some(e => {holds}) ? 'yes' : ''", json!(selector)))
        .await;
}

#[tokio::test]
async fn an_operator_sees_what_goes_on_and_unlocks_an_account() {
    let policy = format!("{LOGIN}limits: [{{name: api, key: principal, rate: 2/hour}}]");
    let mut service = administered(&policy).replicas(2).start().await;
    let account = "<b>bob</b>";
    lock(&service, &Check::login(account)).await;
    service.admitted(7, &Facts::get("/").user(HOSTILE)).await;
    service.ask_in(HOSTILE, &Facts::get("/")).await;

    let browser = Browser::start().await;
    browser.open(&format!("http://{}/ui/", service.app.http_address())).await;
    for (token, selector, text) in
        [("wrong", "#trouble", "not this service's token"), (TOKEN, "#whose", "one of 2 replicas")]
    {
        shows(&browser, "#sign-in", "Admin token").await;
        browser.type_into("#token", token).await;
        browser.click("#sign-in button").await;
        shows(&browser, selector, text).await;
    }
    shows(&browser, "#charts figure", "edge/api2 admitted, 5 refused").await;
    let heights = "[...document.querySelector('#charts svg').querySelectorAll('rect')]\
                   .map(bar => Math.round(7 * bar.getBoundingClientRect().height / bar.parentNode.getBoundingClientRect().height)).join()";
    assert_eq!(browser.wait_for(heights).await, "2,5");
    shows(&browser, "#heaviest td", r#"<img src=x onerror="document.title='run'">\u{1b}[2J\u{a}\u{9b}\u{202e}x"#).await;
    shows(&browser, "#most-refused td", account).await;
    shows(&browser, "#warnings .alarm", "unknown_domain <img").await;

    browser.type_into("#account", account).await;
    browser.click("#look-up button").await;
    shows(&browser, "#account-state", "Locked for 60 s").await;
    browser.click("#unlock").await;
    shows(&browser, "#account-state", "Unlocked on every replica").await;
    assert!(service.replica(1).check(&Check::login(account)).await.passed());

    assert_eq!(browser.wait_for("document.title + document.querySelectorAll('img, b').length").await, "edgeward0");
    let origins = "[...new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).host))].join()";
    assert_eq!(browser.wait_for(origins).await, service.app.http_address().to_string());

    service.redis().kill();
    shows(&browser, "#health", "Redis is not answering").await;
    service.replicas.clear();
    shows(&browser, "#trouble", "out of date").await;
}

#[tokio::test]
async fn without_a_token_the_page_says_how_to_turn_it_on() {
    let (service, browser) = (Service::start(StoreKind::Memory, LOGIN).await, Browser::start().await);
    browser.open(&format!("http://{}/ui", service.app.http_address())).await;
    shows(&browser, "#trouble", "EDGEWARD_ADMIN_TOKEN").await;
}
