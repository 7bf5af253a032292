//! No spelling of the path, the content type or the account gets a locked account through.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const ACCOUNT: &str = "kiss@x.test";
const CASES: u64 = 600;

on_both_stores!(no_spelling_gets_a_locked_account_through);

struct Speller(StdRng);

impl Speller {
    /// Mostly the first, so that one oddity is not always hidden by the refusal of another.
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        if self.0.random_bool(0.7) { choices[0] } else { choices.choose(&mut self.0).unwrap() }
    }

    fn cased(&mut self, text: &str) -> String {
        text.chars().map(|c| if self.0.random_bool(0.1) { c.to_ascii_uppercase() } else { c }).collect()
    }

    fn percent_encoded(&mut self, text: &str) -> String {
        let mut byte = |byte: u8| match byte.is_ascii_alphanumeric() && self.0.random_bool(0.9) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02x}"),
        };
        text.bytes().map(&mut byte).collect()
    }

    fn json_string(&mut self, text: &str) -> String {
        let mut unit = |unit: u16| match char::from_u32(unit.into()).filter(|c| !c.is_control()) {
            Some(c) if self.0.random_bool(0.9) => c.to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        format!("\"{}\"", text.encode_utf16().map(&mut unit).collect::<String>())
    }

    fn path(&mut self) -> String {
        let separators =
            ["/", "//", "/./", "/%2e/", "/x/../", "/x/%2E%2e/", "/x/..;/", "/;a/", "/.;a/", "/x;/y/..;/..;b/", "/\\"];
        let mut path = self.pick(&["", "http://app.test", "/.."]).to_owned();
        for (segment, more) in [("auth", &[][..]), ("login", &["\\", "%2f", "%5C"])] {
            path += self.pick(&[&separators, more].concat());
            let segment = self.cased(segment);
            path += &self.percent_encoded(&segment);
            if !more.is_empty() {
                path += self.pick(&["", ".json", ".", ".a.b", "%2ejson", "%20", "%09", "%0a", "%00", "%00x"]);
            }
            path += self.pick(&["", ";", ";jsessionid=1", ";a=%ff"]);
        }
        path + self.pick(&["", "/", "//", "/.", "/x/..", "/;a"]) + self.pick(&["", "?", "?next=/a/../b", "?a=1#b"])
    }

    fn account(&mut self) -> String {
        let padding = ["", " ", "\t", "\r\n", "\u{a0}", "\u{3000}", "\u{feff}", "\0"];
        let mut name = self.pick(&padding).to_owned();
        for c in ACCOUNT.replace("ss", self.pick(&["ss", "ß", "ẞ", "ſs"])).chars() {
            name.push(match (c, self.0.random_range(0..12)) {
                ('k', 0) => '\u{212a}',
                ('i', 0) => 'ı',
                ('a'..='z', 1) => c.to_ascii_uppercase(),
                ('a'..='z', 2) => char::from_u32(c as u32 - 'a' as u32 + 'ⓐ' as u32).unwrap(),
                ('!'..='~', 3) => char::from_u32(c as u32 + 0xfee0).unwrap(),
                _ => c,
            });
            name += self.pick(&["", "", "", "", "\u{ad}", "\u{200d}", "\u{e0001}"]);
        }
        name + self.pick(&padding)
    }

    /// The content type and the body.
    fn body(&mut self) -> (String, String) {
        let (account, field) = (self.account(), self.pick(&["email", "Email", "EMAIL"]));
        let (own_type, body) = match self.0.random_range(0..3) {
            0 => {
                let decoy = self.pick(&["", "\"email\":\"eve\",", "\"a\":{\"email\":\"eve\"},", "\n "]);
                let json_type = self.pick(&[JSON, "application/ld+json", "text/json"]);
                (json_type, format!("{{{decoy}{}:{}}}", self.json_string(field), self.json_string(&account)))
            }
            1 => {
                let decoy = self.pick(&["", "&", "email=eve&", "email=eve&a=1;", "email=eve&+"]);
                (FORM, format!("{decoy}{}={}", self.percent_encoded(field), self.percent_encoded(&account)))
            }
            _ => (MULTIPART, multipart(&[(self.pick(&["password", "email"]), "eve"), (field, &account)])),
        };
        let media = self.pick(&[own_type, own_type, JSON, FORM, "text/plain", ""]);
        let (name, boundary) = media.split_at(media.find(';').unwrap_or(media.len()));
        let parameter =
            self.pick(&["", ";", "; charset=utf-8", ";CHARSET=\"UTF-8\"", "; charset=utf-16", ", text/plain"]);
        (self.cased(name) + boundary + parameter, body)
    }
}

async fn no_spelling_gets_a_locked_account_through(store: StoreKind) {
    let site = Site::start(store, &login_policy(&[])).await;
    assert_eq!(guesses_left_at(&site, &Request::login(ACCOUNT, "guess")).await, 3);
    let mut codes = BTreeMap::<String, u64>::new();
    let first_seed = if store == StoreKind::Memory { 0 } else { CASES };
    for seed in first_seed..first_seed + CASES {
        let mut speller = Speller(StdRng::seed_from_u64(seed));
        let (path, (content_type, body)) = (speller.path(), speller.body());
        let response = site.send(&Request::post(&path).body(&content_type, &body)).await;
        assert_eq!(site.application.reached(), 3, "seed {seed}: {path} {content_type:?} {body:?}");
        *codes.entry(response.code()).or_default() += 1;
    }
    assert!(codes["locked_out"] > CASES / 4, "too few spellings were read at all: {codes:?}");
    assert_eq!(site.attempt(&Request::login("eve", RIGHT_PASSWORD)).await.status, 200);
}
