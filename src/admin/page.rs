//! Serves `/ui`. The files hold no data: the page asks `/v1` with the token that its user types in.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::Redirect;
use axum::routing::get;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 6] = [
    ("/ui", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/ui/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/ui/main.js", SCRIPT, include_str!("page/main.js")),
    ("/ui/accounts.js", SCRIPT, include_str!("page/accounts.js")),
    ("/ui/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/ui/parts.js", SCRIPT, include_str!("page/parts.js")),
];

pub fn router() -> Router {
    // Links are relative, so that the page also works below a proxy's prefix.
    let router = Router::new().route("/ui/", get(async || Redirect::permanent("../ui")));
    FILES.into_iter().fold(router, |router, (path, kind, text)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
