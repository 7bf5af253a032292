//! The `django` preset in front of a project as `django-admin startproject` makes it.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::envoy::{Envoy, EnvoyConfig};
use crate::support::http::Response;
use crate::support::process::{Port, Process};
use crate::support::{RIGHT_PASSWORD, Request, SECOND, Service, StoreKind, eventually};

const PRESET: &str = include_str!("../../src/policy/presets/django.yaml");
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/venv/bin/python");
const ADMIN: &str = "/admin/login/?next=/admin/";
const ACCOUNTS: &str = "/accounts/login/";

/// `admin` is staff; `Admin` and `ann` are not. All have the same password.
const CREATE_USERS: &str = "
from django.contrib.auth.models import User
admin = User.objects.create_superuser('admin', password='correct-horse')
for name in ['Admin', 'ann']:
    User.objects.create(username=name, password=admin.password)
";

/// Django ships no template for this view, so it borrows the admin site's.
const ACCOUNTS_URL: &str = "
from django.contrib.auth.views import LoginView
view = LoginView.as_view(template_name='admin/login.html', redirect_authenticated_user=True)
urlpatterns += [path('accounts/login/', view)]
";

struct Django {
    envoy: Envoy,
    service: Service,
    _server: (Process, Port, TempDir),
}

impl Django {
    async fn start(more_urls: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let python = |arguments: &[&str]| {
            let mut command = Command::new(PYTHON);
            command.args(arguments).current_dir(folder.path()).env_remove("DJANGO_SETTINGS_MODULE");
            command
        };
        let steps: [&[&str]; 3] = [
            &["-m", "django", "startproject", "mysite", "."],
            &["manage.py", "migrate"],
            &["manage.py", "shell", "--command", CREATE_USERS],
        ];
        for step in steps {
            let output = python(step).output().expect("cannot run Django: `make test` installs what is missing");
            assert!(output.status.success(), "{step:?}: {}", String::from_utf8_lossy(&output.stderr));
        }
        let urls = folder.path().join("mysite/urls.py");
        fs::write(&urls, fs::read_to_string(&urls).unwrap() + more_urls).unwrap();
        let address = port.address().to_string();
        let mut server = Process::spawn(&mut python(&["manage.py", "runserver", "--noreload", &address]));
        server.wait_until_listening(port.address()).await;

        let service = Service::start(StoreKind::Memory, PRESET).await;
        let envoy = Envoy::start(EnvoyConfig::generated(PRESET, &[]), &service.grpc_addresses(), port.address()).await;
        Self { envoy, service, _server: (server, port, folder) }
    }

    /// Someone at 127.0.0.`host` who has loaded the form.
    async fn visitor(&self, host: u8) -> Visitor<'_> {
        let mut visitor = Visitor { site: self, host, cookies: BTreeMap::new() };
        assert_eq!(visitor.send(Request::get(ADMIN)).await.status, 200);
        visitor
    }

    async fn outcomes(&self, labels: &[(&str, &str)]) -> u64 {
        self.service.metric("edgeward_outcomes_total", labels).await
    }

    /// Successes, failures and neutral answers so far.
    async fn tally(&self) -> [u64; 3] {
        let of = async |result| self.outcomes(&[("result", result)]).await;
        [of("success").await, of("failure").await, of("neutral").await]
    }
}

struct Visitor<'a> {
    site: &'a Django,
    host: u8,
    cookies: BTreeMap<String, String>,
}

impl Visitor<'_> {
    async fn send(&mut self, request: Request) -> Response {
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let request = request.source(self.host).header("host", "localhost").header("accept", "text/html");
        let response = request.header("cookie", cookies.join("; ")).send(self.site.envoy.address()).await;
        for (_, cookie) in response.headers.iter().filter(|(name, _)| name == "set-cookie") {
            let (name, value) = cookie.split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.into(), value.into());
        }
        response
    }

    /// Waits for the outcome too, unless edgeward has refused the request.
    async fn post(&mut self, path: &str, form: &str) -> Response {
        let settled = self.site.outcomes(&[]).await;
        let response = self.send(Request::post(path).form(form)).await;
        if response.header("x-envoy-upstream-service-time").is_some() {
            eventually("Envoy has reported the outcome", async || self.site.outcomes(&[]).await > settled).await;
        }
        response
    }

    async fn log_in(&mut self, path: &str, name: &str, password: &str) -> Response {
        let token = &self.cookies["csrftoken"];
        self.post(path, &format!("csrfmiddlewaretoken={token}&username={name}&password={password}")).await
    }

    async fn guess(&mut self, times: usize, path: &str, name: &str) {
        for _ in 0..times {
            let response = self.log_in(path, name, "wrong").await;
            assert_eq!(response.status, 200);
            assert!(response.text().contains("Please enter"), "{}", response.text());
        }
    }
}

#[tokio::test]
async fn an_unchanged_project_locks_a_guesser_out_and_lets_the_owner_in() {
    let site = Django::start("").await;
    let (mut owner, mut stranger) = (site.visitor(2).await, site.visitor(3).await);
    assert_eq!(owner.log_in(ADMIN, "admin", RIGHT_PASSWORD).await.header("location"), Some("/admin/"));
    assert!(owner.send(Request::get("/admin/")).await.text().contains("Site administration"));

    assert_eq!(stranger.post(ADMIN, "username=admin&password=without-csrf").await.status, 403);
    assert_eq!(site.tally().await, [1, 0, 1]);

    stranger.guess(5, ADMIN, "admin").await;
    let locked = stranger.log_in(ADMIN, "admin", RIGHT_PASSWORD).await;
    assert_eq!((locked.status, locked.retry_after()), (429, Some(1)));
    assert_eq!(locked.header("content-type"), Some("text/html; charset=utf-8"));
    assert!(locked.text().contains("too many failed attempts to sign in. Try again in a second."));
    // Django strips and normalises a name, so these are `admin` too.
    for name in ["+admin%09", "%EF%BD%81dmin"] {
        assert_eq!(stranger.log_in(ADMIN, name, RIGHT_PASSWORD).await.status, 429, "{name}");
    }

    // Django's form views answer PUT, but read no fields from it, so the preset may leave it out.
    let put = Request::new("PUT", ADMIN).header("x-csrftoken", &stranger.cookies["csrftoken"]);
    let answer = stranger.send(put.form(&format!("username=admin&password={RIGHT_PASSWORD}"))).await;
    assert!(answer.text().contains("This field is required."), "{}", answer.text());
    assert!(!stranger.cookies.contains_key("sessionid"));

    assert_eq!(owner.log_in(ADMIN, "admin", RIGHT_PASSWORD).await.status, 302);
    assert_eq!(stranger.log_in(ADMIN, "admin", RIGHT_PASSWORD).await.status, 429);
    site.service.clock.advance(SECOND);
    assert_eq!(stranger.log_in(ADMIN, "admin", RIGHT_PASSWORD).await.status, 302);

    // To the admin site, the right password of someone who is not staff is a wrong one.
    assert_eq!(site.visitor(4).await.log_in(ADMIN, "ann", RIGHT_PASSWORD).await.status, 200);
    assert_eq!(site.tally().await, [3, 6, 1]);
}

#[tokio::test]
async fn both_forms_share_a_count_that_no_other_user_can_clear() {
    let site = Django::start(ACCOUNTS_URL).await;
    let mut guesser = site.visitor(2).await;
    guesser.guess(2, ACCOUNTS, "admin").await;
    guesser.guess(2, ADMIN, "admin").await;

    assert_eq!(guesser.log_in(ACCOUNTS, "Admin", RIGHT_PASSWORD).await.status, 302);
    assert_eq!(site.tally().await, [1, 4, 0]);
    // Now signed in, the caller is redirected whatever the form says.
    assert_eq!(guesser.log_in(ACCOUNTS, "admin", "wrong").await.status, 302);
    assert_eq!(site.tally().await, [1, 4, 1]);

    guesser.guess(1, ADMIN, "admin").await;
    for path in [ADMIN, ACCOUNTS] {
        assert_eq!(guesser.log_in(path, "admin", "wrong").await.status, 429, "{path}");
    }
}
