use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Unreadable::*;
use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=XyZ";

#[derive(Clone, Debug, PartialEq)]
enum Seen {
    /// Counted, and a success may clear the count.
    Named(String),
    /// Counted, but a success clears nothing.
    Counted(String),
    Absent,
    Refused(Unreadable),
}
use Seen::{Absent, Refused};

fn named(name: &str) -> Seen {
    Seen::Named(name.into())
}

fn counted(name: &str) -> Seen {
    Seen::Counted(name.into())
}

#[derive(Clone)]
struct Request {
    method: &'static str,
    target: String,
    headers: Vec<(&'static str, Vec<u8>)>,
    body: Vec<u8>,
}

fn bare(method: &'static str) -> Request {
    Request { method, target: "/login".into(), headers: Vec::new(), body: Vec::new() }
}

fn post(content_type: &str, body: impl AsRef<[u8]>) -> Request {
    Request { body: body.as_ref().to_vec(), ..bare("POST") }.header("content-type", content_type)
}

impl Request {
    fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name, value.as_ref().to_vec()));
        self
    }

    fn query(self, query: &str) -> Self {
        Self { target: format!("/login?{query}"), ..self }
    }

    fn with<T>(&self, read: impl FnOnce(&Submission) -> T) -> T {
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (name.as_bytes(), &value[..])).collect();
        read(&Submission { method: self.method, target: self.target.as_bytes(), headers: &headers, body: &self.body })
    }

    fn account(&self, source: &AccountSource) -> Seen {
        match self.with(|submission| source.read(submission, None, false)) {
            Ok(Some(Account { folded, spelled: Some(_) })) => Seen::Named(folded),
            Ok(Some(Account { folded, spelled: None })) => Seen::Counted(folded),
            Ok(None) => Absent,
            Err(cause) => Refused(cause),
        }
    }

    fn field(&self, name: &str) -> Seen {
        self.account(&AccountSource::Field(FieldName::parse(name).unwrap()))
    }
}

#[track_caller]
fn check(content_type: &str, field: &str, cases: &[(&str, Seen)]) {
    for (body, expected) in cases {
        assert_eq!(post(content_type, body).field(field), *expected, "{body}");
    }
}

/// Each part is what follows `form-data; ` in its headers, and its content.
fn multipart(parts: &[(&str, &str)]) -> String {
    let part = |(head, content): &(&str, &str)| {
        format!("--XyZ\r\nContent-Disposition: form-data; {head}\r\n\r\n{content}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--XyZ--\r\n"
}

#[test]
fn json_bodies() {
    let deep = format!(r#"{{"email":"bob","a":{}{}}}"#, "[".repeat(64), "]".repeat(64));
    let brackets = format!(r#"{{"email":"bob","password":"\"{}"}}"#, "[".repeat(99));
    check(
        JSON,
        "email",
        &[
            (r#" {"email": " Bob ", "password": "&email=eve"} "#, named("bob")),
            ("\u{feff}{\"email\":\"bob\"}", named("bob")),
            (r#"{"\u0065mail":"b\u006fb"}"#, named("bob")),
            (r#"{"email":"bob","password":"\ud800","n":1e999,"n":99999999999999999999999}"#, named("bob")),
            (r#"{"email":"bob","device":{"email":"eve"},"email.verified":true}"#, named("bob")),
            (&brackets, named("bob")),
            (r#"{"email":42}"#, named("42")),
            (r#"{"email":""}"#, named("")),
            (r#"{"email":"bob\u0000"}"#, named("bob")),
            (r#"{"EMAIL":"bob"}"#, counted("bob")),
            ("{}", Absent),
            (r#"{"email":"bob\u0000x"}"#, Refused(AmbiguousBody)),
            (r#"{"email":"x","email":"bob"}"#, Refused(Repeated)),
            (r#"{"email":"x","Email":"bob"}"#, Refused(Repeated)),
            (r#"{"email":"x","\u0065mail":"bob"}"#, Refused(Repeated)),
            (r#"{"email":"x","emaıl":"bob"}"#, Refused(Repeated)),
            (r#"{"email":"x","email\u0000a":"bob"}"#, Refused(Repeated)),
            (r#"[{"email":"bob"}]"#, Refused(Malformed)),
            (r#"{"email":"x"}{"email":"bob"}"#, Refused(Malformed)),
            (r#"{"email":"x"/*,"email":"bob"*/}"#, Refused(Malformed)),
            (r#"{"email":"x","email\ud800":"bob"}"#, Refused(Malformed)),
            (&deep, Refused(TooComplex)),
        ],
    );
    for value in ["null", "true", "1.0", "1e2", "-0", "1e999", r#"["bob"]"#, r#"{"a":1}"#, r#""\ud800""#] {
        check(JSON, "email", &[(&format!(r#"{{"email":{value}}}"#), Refused(NotText))]);
    }
    check(
        JSON,
        "user.key",
        &[
            (r#"{"user":{"key":"bob"},"key":"eve"}"#, named("bob")),
            (r#"{"uſer":{"\u212aey":"bob"}}"#, counted("bob")),
            (r#"{"user[key]":"bob"}"#, counted("bob")),
            (r#"{"key":"bob"}"#, counted("bob")),
            (r#"{"user":{}}"#, Absent),
            (r#"{"user":[{"key":"bob"}]}"#, Refused(NotText)),
            (r#"{"user":{"key":"x"},"User":{}}"#, Refused(Repeated)),
            (r#"{"user":{},"user":{"key":"x"}}"#, Refused(Repeated)),
            (r#"{"user":{"key":"x"},"user.key":"bob"}"#, Refused(Repeated)),
        ],
    );
    assert_eq!(post(JSON, b"{\"email\":\"bob\xff\"}").field("email"), Refused(Charset));
}

#[test]
fn form_bodies() {
    check(
        FORM,
        "email",
        &[
            ("email=Bob%40x.test&password=%ff%zz;100%&email_confirmation=eve", named("bob@x.test")),
            ("%65mail=+j%C3%BCrgen+&_charset_=UTF-8", named("jürgen")),
            ("email=bob&model.email=bob", named("bob")),
            ("email", named("")),
            ("password=x", Absent),
            ("email[]=bob", Refused(NotText)),
            ("email%5Ba%5D=bob", Refused(NotText)),
            ("email=bob%ff", Refused(Charset)),
            ("email=bob&_charset_=ibm037", Refused(Charset)),
            ("email=%C3%BC&_charset_=iso-8859-1", Refused(Charset)),
            ("email=b%u006fb", Refused(AmbiguousBody)),
            ("email=bob%", Refused(AmbiguousBody)),
            ("email=bob;1", Refused(AmbiguousBody)),
            (r#"{"email":"bob","a":"&email=x&"}"#, Refused(AmbiguousBody)),
            ("\u{feff} {\"email\":\"bob\"}&email=x", Refused(AmbiguousBody)),
            (r#"/*&email=x&*/{"email":"bob"}"#, Refused(AmbiguousBody)),
            (r#"[{"email":"bob"}]&email=x"#, Refused(AmbiguousBody)),
            (&format!("{}email=bob", "&".repeat(1000)), Refused(TooComplex)),
        ],
    );
    check(
        FORM,
        "user.email",
        &[
            ("user[email]=bob&user[password]=x&email=eve", named("bob")),
            ("user%5Bemail%5D=bob", named("bob")),
            ("user.email=bob", named("bob")),
            ("email=bob", counted("bob")),
            ("user[][email]=bob", Refused(NotText)),
            ("user[email]x=bob", Refused(NotText)),
            ("user[email]=x&user.email=bob", Refused(Repeated)),
            ("user[email]=x&user=bob", Refused(Repeated)),
        ],
    );
}

#[test]
fn a_variant_key_counts_alone_and_is_refused_beside_the_field() {
    let cases: [(&str, &[&str]); 3] = [
        (
            "email",
            &[
                "EMAIL",
                "ema%C4%B0l",
                "+email",
                "[email]",
                "email]",
                "email%00x",
                "%u0065mail",
                "%25u0065mail",
                "a=1;email",
                "a;email",
                "!email",
                "%EF%BB%BFemail",
                "model.email",
                "model[Email]",
            ],
        ),
        ("user_name", &["user.name", "user+name", "user[name"]),
        ("user[email]", &["user_email", "[user][email]", "user[email", "user['email']"]),
    ];
    for (field, keys) in cases {
        for key in keys {
            check(
                FORM,
                field,
                &[(&format!("{key}=bob"), counted("bob")), (&format!("{field}=x&{key}=bob"), Refused(Repeated))],
            );
            let request = post(FORM, format!("{field}=x")).query(&format!("{key}=bob"));
            assert_eq!(request.field(field), Refused(Repeated), "{key}");
        }
    }
}

#[test]
fn other_fields_ignore_prefixes() {
    let fields = post(FORM, "type=Login&device[type]=phone").with(|submission| submission.fields()).unwrap();
    assert_eq!(fields.get(&FieldName::parse("type").unwrap()), Ok(Some("Login".into())));
}

#[test]
fn multipart_bodies() {
    let email = r#"name="email""#;
    let plain = multipart(&[(email, "bob")]);
    let with = |header: &str, content| multipart(&[(&format!("{email}\r\n{header}"), content)]);
    let beside = |head, content| multipart(&[(email, "bob"), (head, content)]);
    check(
        MULTIPART,
        "email",
        &[
            (&plain, named("bob")),
            (plain.trim_end(), named("bob")),
            (&format!("\r\n{plain}"), named("bob")),
            (&multipart(&[(email, "")]), named("")),
            (&multipart(&[("name=email\r\nContent-Type: text/plain; charset=utf-8", "Jürgen")]), named("jürgen")),
            (&with("Content-Transfer-Encoding: binary\r\nContent-Length: 3", "bob"), named("bob")),
            (&with("Content-Type: text/plain; charset=ISO-8859-1", "bob"), named("bob")),
            (&beside("name=password", "\r\n\r\n--\n\"\0"), named("bob")),
            (
                &beside("name=a; filename=\"my; ü.png\"; filename*=utf-8''a\r\nContent-Type: image/png", "x"),
                named("bob"),
            ),
            (&multipart(&[("name=%65mail", "bob")]), counted("bob")),
            (&multipart(&[]), Absent),
            (&beside("name=Email", "x"), Refused(Repeated)),
            (&beside("name=_charset_", "utf-16"), Refused(Charset)),
            (&multipart(&[("name=email; filename=\"\"", "bob")]), Refused(NotText)),
            (&with("Content-Type: application/json", "\"bob\""), Refused(NotText)),
            (&with("Content-Type: text/plain; charset=utf-16le", "b\0"), Refused(Charset)),
            (&plain.replace("--XyZ--", ""), Refused(Malformed)),
        ],
    );
    for body in [
        with("Content-Transfer-Encoding: quoted-printable", "b=6fb"),
        with("Content-Length: 3", "bob1"),
        with("Content-Disposition: form-data; name=a", "bob"),
        with(" ; name=a", "bob"),
        with("Content-ID: a", "bob"),
        beside("name=a; name=email", "x"),
        beside("name=a; name*=utf-8''email", "x"),
        beside("name='email'", "x"),
        beside(r#"name="e\mail""#, "x"),
        beside(r#"name="=?utf-8?q?email?=""#, "x"),
        beside(r#"name="a"; filename="; name=email""#, "x"),
        beside("name=a\n\nx", "x"),
        beside("name=a", "x\n--XyZ\nContent-Disposition: form-data; name=email\n\neve"),
        beside("name=a", "--X\r\nContent-Disposition: form-data; name=email\r\n\r\neve"),
        plain.replace("\r\n", "\n"),
        format!("Content-Disposition: form-data; name=email\r\n\r\neve\r\n{plain}"),
        format!("{plain}{plain}"),
    ] {
        check(MULTIPART, "email", &[(&body, Refused(AmbiguousBody))]);
    }
}

#[test]
fn content_types() {
    let (json, parts) = (r#"{"email":"bob"}"#, multipart(&[("name=email", "bob")]));
    for (content_type, body, expected) in [
        ("Application/JSON ; Charset=\"UTF-8\";", json, named("bob")),
        ("application/vnd.api+json; version=2", json, named("bob")),
        ("application/x-www-form-urlencoded; charset=ISO-8859-1", "email=bob&password=%FC", named("bob")),
        ("multipart/form-data; charset=utf-8; boundary=\"XyZ\"", &parts, named("bob")),
        ("multipart/form-data;boundary===1==", &parts.replace("XyZ", "==1=="), named("bob")),
        ("image/png", "", Absent),
        ("application/json; charset=utf-16", json, Refused(Charset)),
        ("application/json; charset=iso-8859-1", r#"{"email":"ü"}"#, Refused(Charset)),
    ] {
        assert_eq!(post(content_type, body).field("email"), expected, "{content_type}");
    }
    for content_type in [
        "",
        "text/plain",
        "application/json,application/x-www-form-urlencoded",
        "application/json; a=application/x-www-form-urlencoded",
        "application/json; charset=utf-8; charset=utf-7",
        "application/json; charset*=utf-8''utf-7",
        "application/x-www-form-urlencoded+json",
        "multipart/mixed; boundary=XyZ",
        "multipart/form-data",
        "multipart/form-data; boundary=XyZ; Boundary=a",
        "multipart/form-data; xboundary=a; boundary=XyZ",
        "multipart/form-data; boundary=\"XyZ;a\"",
    ] {
        assert_eq!(post(content_type, json).field("email"), Refused(ContentType), "{content_type}");
    }
}

#[test]
fn the_request_around_the_body() {
    let login = || post(FORM, "email=bob");
    let cases = [
        (login().header("x-envoy-auth-partial-body", "false").header("content-length", "9"), named("bob")),
        (login().header("content-encoding", "identity").header("transfer-encoding", "chunked"), named("bob")),
        (login().query("email=b%6Fb&next=/a;b"), named("bob")),
        (bare("POST").query("email=bob"), counted("bob")),
        (Request { method: "GET", ..login() }, counted("bob")),
        (bare("POST").header("content-length", "0"), Absent),
        (login().query("email=eve"), Refused(Repeated)),
        (login().query("email[]=bob"), Refused(Repeated)),
        (bare("POST").query("email=bob&email=bob"), Refused(Repeated)),
        (login().header("x-envoy-auth-partial-body", "true"), Refused(Cut)),
        (login().header("content-length", "10"), Refused(Cut)),
        (bare("POST").header("content-length", "9"), Refused(Cut)),
        (bare("POST").header("transfer-encoding", "chunked"), Refused(Cut)),
        (bare("POST").header("upgrade", "websocket"), Refused(Cut)),
        (login().header("content-encoding", "identity, gzip"), Refused(Compressed)),
        (login().header("content-type", JSON), Refused(ContentType)),
        (Request { headers: Vec::new(), ..login() }, Refused(ContentType)),
    ];
    for (row, (request, expected)) in cases.into_iter().enumerate() {
        assert_eq!(request.field("email"), expected, "row {row}");
    }
}

#[test]
fn method_overrides() {
    let cases = [
        (bare("GET").header("x-http-method-override", "POST"), true),
        (bare("GET").header("x_http_method", "POST"), true),
        (bare("POST").header("x-method-override", "POST,PUT"), true),
        (bare("GET").query(&format!("{}%5Fmethod=POST", "a&".repeat(2000))), true),
        (post("text/plain", "x").query("_method=PUT"), true),
        (post(FORM, "_method=post&_method=put"), true),
        (post(FORM, ".method=put"), true),
        (post(JSON, r#"{"_method":["PUT"]}"#), true),
        (post(MULTIPART, multipart(&[("name=_method", "PUT")])), true),
        (bare("POST").header("x-http-method-override", "post"), false),
        (post(FORM, "_method=post&method=password"), false),
        (post(FORM, "_method="), false),
        (post("text/plain", "_method=put"), false),
    ];
    for (row, (request, expected)) in cases.into_iter().enumerate() {
        assert_eq!(request.with(|submission| submission.overrides_method()), expected, "row {row}");
    }
}

#[test]
fn header_accounts() {
    let user = |value: &[u8]| bare("POST").header("x-user", value);
    let cases = [
        (user(b" Bob"), named("bob")),
        (bare("POST").header("x_user", "bob"), counted("bob")),
        (bare("POST"), Absent),
        (user(b"x,bob"), Refused(Repeated)),
        (user(b"x").header("x-user", "bob"), Refused(Repeated)),
        (user(b"x").header("x_user", "bob"), Refused(Repeated)),
        (user(b"bob\xa0"), Refused(Charset)),
    ];
    for (row, (request, expected)) in cases.into_iter().enumerate() {
        assert_eq!(request.account(&AccountSource::Header("X-User".into())), expected, "row {row}");
    }
}

#[test]
fn basic_accounts() {
    let basic = |pair: &[u8]| format!("Basic {}", STANDARD.encode(pair));
    for (value, expected) in [
        (basic(b"Bob:\xff:,"), named("bob")),
        (basic(b"%62ob:x"), named("bob")),
        ("bASIC  Ym9iOng".into(), named("bob")),
        ("Digest username=\"bob\", realm=\"x\"".into(), Absent),
        ("Bearer x, Basic Ym9iOng=".into(), Refused(Repeated)),
        ("Basic Ym9i!Ong=".into(), Refused(BasicCredentials)),
        ("BasicXYm9iOng=".into(), Refused(BasicCredentials)),
        (basic(b"bob"), Refused(BasicCredentials)),
        (basic(b"bob\xff:x"), Refused(Charset)),
    ] {
        assert_eq!(bare("GET").header("authorization", &value).account(&AccountSource::Basic), expected, "{value}");
    }
}

#[test]
fn folding() {
    for (name, folded, without_accents) in [
        (" ⓣＥ\u{200b}s\u{7}t\u{a0}", "test", "test"),
        ("Roß", "ross", "ross"),
        ("Jose\u{34f}\u{301}", "josé", "jose"),
        ("İıI", "iii", "iii"),
        ("Søren \u{2003}Œ", "søren œ", "soren oe"),
        ("㎒™", "mhztm", "mhztm"),
        ("한글", "한글", "한글"),
    ] {
        assert_eq!(fold_account(name, false), folded);
        assert_eq!(fold_account(name, true), without_accents);
    }
}

#[test]
fn spelling_keeps_what_folding_drops() {
    let source = AccountSource::Field(FieldName::parse("email").unwrap());
    let account = post(FORM, "email=+ROß+").with(|submission| source.read(submission, None, false));
    let account = account.unwrap().unwrap();
    assert_eq!((account.folded.as_str(), account.spelled.as_deref()), ("ross", Some("ROß")));
    assert_eq!(format!("{account:?}"), "Account { .. }");
}

#[test]
fn field_names() {
    for name in ["email", "user.email", "a[b][c]", "ctl00$Main$User Name"] {
        assert_eq!(FieldName::parse(name).unwrap().as_str(), name);
    }
    for name in ["", "a.", "a[]", "[a]", "a[b", "a]", "a[b]c", " a", "a\n"] {
        assert!(FieldName::parse(name).is_err(), "{name:?}");
    }
}

#[test]
fn long_names_and_bodies_are_read() {
    let marks = format!("a{}", "\u{301}\u{323}".repeat(15_000));
    let keys: String = (0..70_000).map(|n| format!(r#""k{n}":0,"#)).collect();
    let expected = Seen::Named(fold_account(&marks, false));
    assert_eq!(post(JSON, format!(r#"{{{keys}"email":"{marks}"}}"#)).field("email"), expected);
    assert_eq!(post(FORM, format!("email={marks}&{}=", "[".repeat(900_000))).field("email"), expected);
    let body = multipart(&[("name=a", &"-".repeat(900_000)), ("name=email", &marks)]);
    assert_eq!(post(MULTIPART, body).field("email"), expected);
}

fn random_text(rng: &mut StdRng) -> String {
    const PIECES: [&str; 24] = [
        "a", "I", "ı", "ß", "ᾼ", "¨", "ᄒ", "ᅡ", "\u{301}", "\u{307}", "\u{345}", "\u{34f}", " ", "\r\n", "\"", "\\",
        "%", "%u", "+", ";", "&email=", "--", "{", "]=",
    ];
    (0..rng.random_range(0..8))
        .map(|_| match rng.random_range(0..4) {
            0 => rng.random_range('\u{1}'..'\u{3400}').to_string(),
            _ => PIECES.choose(rng).unwrap().to_string(),
        })
        .collect()
}

#[test]
fn any_name_and_password_are_read_alike_in_every_encoding() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let (name, password) = (random_text(&mut rng), random_text(&mut rng));
        let pairs = [("password", &password), ("email", &name)];
        for request in [
            post(JSON, serde_json::json!({"password": password, "email": name}).to_string()),
            post(FORM, form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()),
            post(MULTIPART, multipart(&[("name=password", &password), ("name=email", &name)])),
        ] {
            assert_eq!(request.field("email"), Seen::Named(fold_account(&name, false)), "{pairs:?}");
        }
        for fold_accents in [false, true] {
            let folded = fold_account(&name, fold_accents);
            assert_eq!(fold_account(&folded, fold_accents), folded, "{name:?}");
        }
    }
}
