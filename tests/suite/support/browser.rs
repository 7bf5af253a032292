//! Headless Chromium, driven over WebDriver.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::{Port, Process};
use super::{PATIENCE, Request, eventually};

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // No name resolves, so the browser reaches nothing but the test's own servers.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Chromium then ends with its driver, however that ends.
    "--remote-debugging-pipe",
];

pub struct Browser {
    /// The path of the WebDriver session.
    session: String,
    _driver: Process,
    port: Port,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, profile) = (Port::reserve(), TempDir::new().unwrap());
        let mut driver = Process::spawn(Command::new("chromedriver").arg(format!("--port={}", port.number())));
        driver.wait_until_listening(port.address()).await;

        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium's sandbox does not start for root.
        if profile.path().metadata().unwrap().uid() == 0 {
            flags.push("--no-sandbox".into());
        }
        let mut browser = Self { session: "/session".into(), _driver: driver, port, _profile: profile };
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        browser.session = format!("/session/{}", browser.command("", wanted).await["sessionId"].as_str().unwrap());
        browser
    }

    pub async fn open(&self, url: &str) {
        self.command("/url", json!({"url": url})).await;
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.command(&format!("{}/value", self.element(selector).await), json!({"text": text})).await;
    }

    pub async fn click(&self, selector: &str) {
        self.command(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    /// The value of a JavaScript expression, once it is a string with something in it.
    pub async fn wait_for(&self, expression: &str) -> String {
        let script = json!({"script": format!("return {expression}"), "args": []});
        let mut text = String::new();
        eventually(&format!("the page has {expression}"), async || {
            // A script fails while one page gives way to the next; its error is not a string.
            text = self.send("/execute/sync", &script).await["value"].as_str().unwrap_or_default().into();
            !text.is_empty()
        })
        .await;
        text
    }

    async fn element(&self, selector: &str) -> String {
        let found = self.command("/element", json!({"using": "css selector", "value": selector})).await;
        format!("/element/{}", found["element-6066-11e4-a52e-4f735466cecf"].as_str().unwrap())
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        let value = self.send(path, &body).await["value"].take();
        assert!(value["error"].is_null(), "{path}: {value}");
        value
    }

    async fn send(&self, path: &str, body: &Value) -> Value {
        let request = Request::post(format!("{}{path}", self.session)).header("host", "localhost");
        request.json(body).send(self.port.address()).await.json()
    }
}

impl Drop for Browser {
    /// Waits for Chromium to quit, or it would write to its profile after that is removed.
    fn drop(&mut self) {
        let Ok(mut stream) = TcpStream::connect(self.port.address()) else { return };
        let _ = stream.set_read_timeout(Some(PATIENCE));
        let _ = stream.write_all(format!("DELETE {} HTTP/1.1\r\nhost: localhost\r\n\r\n", self.session).as_bytes());
        let _ = stream.read(&mut [0; 1024]);
    }
}
