//! Feeds whole requests to the readers of login requests. From the repository's root:
//!
//! ```sh
//! mkdir -p fuzz/corpus/body_readers
//! cargo +nightly fuzz run --sanitizer none body_readers fuzz/corpus/body_readers fuzz/seeds/body_readers \
//!     -- -dict=fuzz/body_readers.dict -max_total_time=600 -timeout=5
//! ```
//!
//! An input is a content type, a query and one more header's value, each on a line, and then the body.

#![no_main]

#[allow(dead_code)]
#[path = "../../src/credentials/mod.rs"]
mod credentials;

use std::sync::LazyLock;

use credentials::{Account, AccountSource, FieldName, Submission, fold_account};
use libfuzzer_sys::fuzz_target;
use serde_json::Value;

static NAMES: LazyLock<[FieldName; 2]> =
    LazyLock::new(|| ["email", "user.email"].map(|name| FieldName::parse(name).unwrap()));

fuzz_target!(|data: &[u8]| {
    let mut lines = data.splitn(4, |&byte| byte == b'\n');
    let [content_type, query, header, body] = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let headers: [(&[u8], &[u8]); 3] =
        [(b"content-type", content_type), (b"authorization", header), (b"x-user", header)];
    let target = [b"/login?", query].concat();
    let submission = Submission { method: "POST", target: &target, headers: &headers, body };
    let fold_accents = data.len() % 2 == 0;

    submission.overrides_method();
    let _ = FieldName::parse(&String::from_utf8_lossy(header));
    for source in [AccountSource::Basic, AccountSource::Header("x-user".into())] {
        if let Ok(Some(account)) = source.read(&submission, None, fold_accents) {
            check_folding(&account, fold_accents);
        }
    }

    let Ok(fields) = submission.fields() else { return };
    for name in &*NAMES {
        let Ok(account) = AccountSource::Field(name.clone()).read(&submission, Some(&fields), fold_accents) else {
            continue;
        };
        let in_body = plain_reading(content_type, body, name);
        // Whatever a plain parser finds is the account that is counted.
        for value in in_body.iter().flatten().chain(&form_values(query, name)) {
            assert_eq!(account.as_ref().map(|account| &account.folded), Some(&fold_account(value, fold_accents)));
        }
        let Some(account) = account else { continue };
        check_folding(&account, fold_accents);
        // A success may clear a count only if a plain parser finds that very name in the body.
        if let (Some(spelled), Some(values)) = (&account.spelled, &in_body) {
            let values: Vec<_> = values.iter().map(|value| value.trim_matches(' ')).collect();
            assert_eq!(values, [spelled.as_str()]);
        }
    }
});

fn check_folding(account: &Account, fold_accents: bool) {
    let folded = &account.folded;
    assert_eq!(fold_account(folded, fold_accents), *folded);
    assert_eq!(fold_account(&format!(" {}\u{200b}", folded.to_ascii_uppercase()), fold_accents), *folded);
    assert!(folded.trim() == folded && !folded.contains(char::is_control));
}

/// What an ordinary application would read, or `None` where this target has no second opinion.
fn plain_reading(content_type: &[u8], body: &[u8], name: &FieldName) -> Option<Vec<String>> {
    if content_type.starts_with(b"application/x-www-form-urlencoded") {
        return Some(form_values(body, name));
    }
    let document: Value = serde_json::from_slice(body).ok()?;
    let value = document.pointer(&format!("/{}", name.as_str().replace('.', "/")));
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    content_type.starts_with(b"application/json").then(|| value.map(text).into_iter().collect())
}

fn form_values(form: &[u8], name: &FieldName) -> Vec<String> {
    form_urlencoded::parse(form)
        .filter(|(key, _)| key == name.as_str() || (key == "user[email]" && name.as_str() == "user.email"))
        .map(|(_, value)| value.into_owned())
        .collect()
}
