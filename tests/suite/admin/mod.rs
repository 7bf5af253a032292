//! The admin API, its commands, the status page and the log's events.

mod api;
mod commands;
mod counts;
mod events;
mod page;

use std::sync::LazyLock;

use boon::{Compiler, Schemas};
use serde_json::{Value, json};

use crate::support::service::{Builder, Replica};
use crate::support::*;

const TOKEN: &str = "a-token-for-the-tests";
const BOB: &str = "bob@example.com";
const LOGIN: &str = "domain: edge
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 2, lock_for: 1m, max_lock: 1h}
    known_sources: 30d
";
/// Markup, a terminal's escape, a line break and a change of direction.
const HOSTILE: &str = "<img src=x onerror=\"document.title='run'\">\u{1b}[2J\n\u{9b}\u{202e}x";

static OPENAPI: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../src/admin/openapi.json")).unwrap());

fn administered(policy: &str) -> Builder {
    with_token(Service::with_policy(policy))
}

fn with_token(builder: Builder) -> Builder {
    builder.adjust(|_, settings| settings.admin_token = Some(TOKEN.parse().unwrap()))
}

fn assert_fits(value: &Value, described: &Value) {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    let schema = json!({"$ref": described["$ref"].as_str().unwrap(), "components": OPENAPI["components"]});
    compiler.add_resource("urn:admin", schema).unwrap();
    let index = compiler.compile("urn:admin", &mut schemas).unwrap();
    schemas.validate(value, index).unwrap_or_else(|error| panic!("{value} is not as described: {error:#}"));
}

/// A POST if there is a body. Each reply, and each request that succeeds, is held to the OpenAPI description.
async fn ask(replica: &Replica, route: &str, body: Option<Value>) -> Result<Value, (u16, String)> {
    let path = format!("/v1/{route}");
    let request = body.as_ref().map_or(Request::get(&path), |body| Request::post(&path).json(body));
    let response = request.bearer(TOKEN).send(replica.app.http_address()).await;
    let reply = response.json();
    if response.status != 200 {
        assert_fits(&reply, &json!({"$ref": "#/components/schemas/Problem"}));
        return Err((response.status, reply["title"].as_str().unwrap().into()));
    }
    let described = &OPENAPI["paths"][path.split('?').next().unwrap()][if body.is_some() { "post" } else { "get" }];
    assert_fits(&reply, &described["responses"]["200"]["content"]["application/json"]["schema"]);
    body.inspect(|body| assert_fits(body, &described["requestBody"]["content"]["application/json"]["schema"]));
    Ok(reply)
}

async fn get(replica: &Replica, route: &str) -> Value {
    ask(replica, route, None).await.unwrap()
}

/// Each count as `[used, limit, refusing]`.
async fn counts(replica: &Replica, route: &str, query: Value) -> Value {
    let reply = ask(replica, route, Some(query)).await.unwrap();
    reply["counts"].as_array().unwrap().iter().map(|it| json!([it["used"], it["limit"], it["refusing"]])).collect()
}

async fn lock(client: &grpc::Client, check: &Check) {
    for _ in 0..2 {
        client.attempt(check, 401).await;
    }
    assert_eq!(client.check(check).await.code(), "locked_out");
}
