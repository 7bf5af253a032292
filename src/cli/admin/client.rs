//! Calls the admin API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpStream;
use url::{Position, Url};

use super::text::printable;
use crate::admin::views::{Problem, Seen};
use crate::cli::print;
use crate::cli::serve::{ADMIN_TOKEN, secret_variable};

const TIME_LIMIT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
#[command(after_help = "The service's token is read from EDGEWARD_ADMIN_TOKEN.")]
pub struct Client {
    /// The --http address of any replica
    #[arg(long, env = "EDGEWARD_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    /// Print the API's reply as JSON
    #[arg(long)]
    json: bool,
}

impl Client {
    /// Prints the reply as `show` writes it, or as it came. With a body it is a POST.
    #[tokio::main(flavor = "current_thread")]
    pub async fn print<T: DeserializeOwned>(
        &self,
        route: &str,
        body: Option<Value>,
        show: impl FnOnce(&Seen<T>) -> String,
    ) -> Result<()> {
        let url = self.url_of(route)?;
        let place = &url[Position::BeforeHost..Position::AfterPort];
        let called = tokio::time::timeout(TIME_LIMIT, call(&url, body)).await;
        let (status, reply) = called.ok().with_context(|| format!("{place} gave no answer in 15 s"))??;
        if let Ok(problem) = serde_json::from_slice::<Problem>(&reply) {
            bail!("{}", printable(&problem.title));
        }
        let strange =
            || format!("{place} is not edgeward's admin API (status {status}): give its --http address as --url");
        let seen = serde_json::from_slice(&reply).ok().with_context(strange)?;
        print(&if self.json { ascii_json(&serde_json::from_slice(&reply)?) } else { show(&seen) })
    }

    fn url_of(&self, route: &str) -> Result<Url> {
        let scheme = if self.url.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}/v1/{route}", self.url.trim_end_matches('/')));
        let url = url.context("--url is not a URL: write it as in http://127.0.0.1:8080")?;
        ensure!(
            url.scheme() == "http",
            "the admin API speaks plain HTTP: reach it by `kubectl port-forward` or `exec`"
        );
        Ok(url)
    }
}

async fn call(url: &Url, body: Option<Value>) -> Result<(u16, Bytes)> {
    let token = secret_variable(ADMIN_TOKEN).with_context(|| format!("set {ADMIN_TOKEN} to the service's token"))?;
    let bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let bearer = bearer.with_context(|| format!("{ADMIN_TOKEN} has a control character: copy it again"))?;
    let place = &url[Position::BeforeHost..Position::AfterPort];
    let request = Request::builder()
        .method(if body.is_some() { Method::POST } else { Method::GET })
        .uri(&url[Position::BeforePath..])
        .header(HOST, place)
        .header(AUTHORIZATION, bearer)
        .header(CONTENT_TYPE, "application/json")
        .body(Full::<Bytes>::from(body.map(|body| body.to_string()).unwrap_or_default()))?;
    let exchange = async {
        let stream = TcpStream::connect(&*url.socket_addrs(|| None)?).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        anyhow::Ok((head.status.as_u16(), body.to_bytes()))
    };
    exchange
        .await
        .with_context(|| format!("cannot ask {place}: start the service, or give its --http address as --url"))
}

/// JSON leaves some control characters bare, and a terminal would obey them.
fn ascii_json(value: &Value) -> String {
    let escape = |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    format!("{value:#}\n").encode_utf16().map::<String, _>(escape).collect()
}
