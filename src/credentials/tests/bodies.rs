//! JSON, forms and multipart.

use super::*;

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
