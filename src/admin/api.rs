//! The routes under `/v1`. Names travel in bodies, since proxies log URLs.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{self, DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::views::{Counts, PolicyView, Problem, Seen, Status, StoreView, Top, Traffic};
use super::{Admin, rules};
use crate::engine::{Cleared, Query, RuleName};
use crate::telemetry::catalog;

const MAX_BODY_BYTES: usize = 128 << 10;
const MAX_TALKERS: usize = 500;

type Shared = State<Arc<Admin>>;
type Body = Result<Bytes, BytesRejection>;
type Reply<T> = Result<Json<Seen<T>>, Problem>;

pub fn router(admin: Arc<Admin>) -> Router {
    let description = ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"));
    Router::new()
        .route("/status", get(status))
        .route("/policy", get(policy))
        .route("/traffic", get(traffic))
        .route("/top", get(top))
        .route("/accounts/lookup", post(async |admin, body| look_up(admin, Query::Account(read(body)?)).await))
        .route("/accounts/unlock", post(async |admin, body| clear(admin, Query::Account(read(body)?)).await))
        .route("/keys/lookup", post(async |admin, body| look_up(admin, Query::Key(read(body)?)).await))
        .route("/keys/reset", post(async |admin, body| clear(admin, Query::Key(read(body)?)).await))
        .fallback(async || problem(404, "not_found", "there is no such route: see /v1/openapi.json"))
        .method_not_allowed_fallback(async || problem(405, "wrong_method", "wrong method: see /v1/openapi.json"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(admin.clone(), authenticate))
        .route("/openapi.json", get(async move || description))
        .with_state(admin)
}

pub fn turned_off() -> Router {
    let title = "the admin API is off: start the service with EDGEWARD_ADMIN_TOKEN";
    Router::new().fallback(async move || problem(404, "admin_off", title))
}

async fn authenticate(State(admin): Shared, request: Request, next: Next) -> Response {
    let given = request.headers().get(AUTHORIZATION);
    if given.is_some_and(|given| admin.token.is_in(given.as_bytes())) {
        return ([(CACHE_CONTROL, "no-store")], next.run(request).await).into_response();
    }
    if given.is_some() && admin.wrong_tokens.is_due() {
        tracing::warn!("the admin API was called with a wrong token");
    }
    let title = "the token is missing or wrong: send the service's EDGEWARD_ADMIN_TOKEN as a bearer token";
    ([(WWW_AUTHENTICATE, "Bearer")], problem(401, "unauthorized", title)).into_response()
}

async fn status(State(admin): Shared) -> Reply<Status> {
    let store = admin.engine.store();
    admin.reply(Status {
        version: env!("CARGO_PKG_VERSION").into(),
        started_at: admin.started_at,
        store: StoreView {
            redis: store.has_redis(),
            degraded: !store.is_redis_up(),
            keys_in_memory: store.keys_in_memory(),
        },
        policy: admin.reloader.load_record(),
        gaps: admin.engine.seen_gaps(),
    })
}

async fn policy(State(admin): Shared) -> Reply<PolicyView> {
    admin.reply(admin.engine.with_policy(|policy| PolicyView {
        record: admin.reloader.load_record(),
        remarks: policy.remarks.iter().map(ToString::to_string).collect(),
        rules: policy.domains().flat_map(rules::describe).collect(),
    }))
}

async fn traffic(State(admin): Shared) -> Reply<Traffic> {
    admin.reply(admin.monitor.traffic())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopQuery {
    count: Option<usize>,
    rule: Option<String>,
}

async fn top(State(admin): Shared, query: Result<extract::Query<TopQuery>, QueryRejection>) -> Reply<Top> {
    let query = query.map_err(|rejection| bad_request(rejection.body_text()))?;
    let is_wanted = |name: &RuleName| {
        let is_named = |rule: &String| *rule == name.rule || *rule == format!("{}/{}", name.domain, name.rule);
        query.rule.as_ref().is_none_or(is_named)
    };
    if let Some(rule) = &query.rule
        && !admin.engine.with_policy(|policy| policy.has_rule(rule) || policy.split_rule_name(rule).is_some())
    {
        return Err(bad_request(format!("there is no rule {rule:?}: `edgeward status --rules` lists them")));
    }
    admin.reply(admin.monitor.top(query.count.unwrap_or(10).min(MAX_TALKERS), is_wanted))
}

async fn look_up(State(admin): Shared, query: Query) -> Reply<Counts> {
    admin.reply(Counts { counts: admin.engine.look_up(&query).await.map_err(bad_request)? })
}

async fn clear(State(admin): Shared, query: Query) -> Reply<Counts> {
    // A task of its own, so that a client who hangs up cannot leave it half done or unlogged.
    let cleared = tokio::spawn(async move {
        let cleared = admin.engine.clear(&query).await.map_err(bad_request)?;
        admin.audit(if matches!(query, Query::Account(_)) { "unlock" } else { "reset" }, &cleared);
        if !cleared.is_everywhere {
            let title = "Redis is not answering, so this may hold on one replica alone: repeat it once Redis is back";
            return Err(problem(503, "store_unavailable", title));
        }
        admin.reply(Counts { counts: cleared.counts })
    });
    cleared.await.unwrap_or_else(|_| Err(problem(503, "stopping", "this replica is stopping: try another")))
}

impl Admin {
    fn reply<T>(&self, view: T) -> Reply<T> {
        let (replica, replicas) = (self.replica.clone(), self.engine.store().replicas());
        Ok(Json(Seen { replica, replicas, now: self.clock.now(), view }))
    }

    /// Never held back, and a warning so that the quiet log of `edgeward ratelimit` has it too.
    fn audit(&self, event: &str, Cleared { counts, is_everywhere }: &Cleared) {
        let result = if *is_everywhere { "success" } else { "error" };
        self.metrics.counter(&catalog::ADMIN_ACTIONS, &[event, result]).increment(1);
        for count in counts {
            let (domain, rule, key, used) = (&count.rule.domain, &count.rule.rule, &count.key, count.used);
            let caller = count.caller.to_string();
            tracing::warn!(event, domain, rule, key, by = "admin", caller, used, result, "an operator cleared a count");
        }
    }
}

fn read<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    let body = body.map_err(|rejection| problem(rejection.status().as_u16(), "bad_request", rejection.body_text()))?;
    serde_json::from_slice(&body)
        .map_err(|error| bad_request(format!("the body is not as /v1/openapi.json says: {error}")))
}

fn problem(status: u16, code: &str, title: impl Into<String>) -> Problem {
    Problem { status, code: code.into(), title: title.into() }
}

fn bad_request(title: String) -> Problem {
    problem(400, "bad_request", title)
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        (status, [(CONTENT_TYPE, "application/problem+json")], Json(self)).into_response()
    }
}
