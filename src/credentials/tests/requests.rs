//! What stands around the body.

use super::*;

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
