//! Names: where else they come from, and how they are folded.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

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
