//! Each format, and logs as people save them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{line, printed, refused, replay, report_of, rule, run};
use crate::support::*;

const POLICY: &str =
    "domain: edge\nlimits: [{name: api, when: {paths: [/api/*], methods: [GET]}, key: ip, rate: 2/min}]";

const ENVOY: &str = r#"[2026-03-01T00:TIME.125Z] "GET /api/"a"?b HTTP/1.1" 200 - 0 12 3 2 "198.51.100.9,CLIENT" "say "hi" \" "id" "app.test" "10.0.0.2:80""#;
const ISTIO: &str = r#"[2026-03-01T00:TIME.125Z] "GET /api/a HTTP/2" 503 URX,UF upstream_reset{a} - "TLS error: "x" 1" 0 12 3 - "198.51.100.9" "curl" "id" "app.test" "10.0.0.2:80" outbound|80||app 10.0.0.1:1 10.0.0.1:443 CLIENT:5555 app.test default"#;
const ISTIO_JSON: &str = r#"{"authority":"app.test","downstream_remote_address":"CLIENT:5555","duration":3,"method":"GET","path":"/api/a","response_code":200,"response_flags":"-","route_name":null,"start_time":"2026-03-01T00:TIME.125Z","x_forwarded_for":"198.51.100.9"}"#;
const GATEWAY_JSON: &str = r#"{":authority":"app.test","duration":"3","method":"GET","x-envoy-origin-path":"\/api\/\u0061","response_code":"200","start_time":"2026-03-01T00:TIME.125Z","x-forwarded-for":"CLIENT","more":{"method":"PUT"}}"#;
const NGINX: &str = r#"CLIENT - - [01/Mar/2026:01:TIME +0100] "GET /\x61pi/\x22a HTTP/1.1" 200 12 "-" "curl""#;
const ALL: [(&str, &str); 5] =
    [(ENVOY, "envoy"), (ISTIO, "istio"), (ISTIO_JSON, "json"), (GATEWAY_JSON, "json"), (NGINX, "nginx")];

/// Under `POLICY`, 192.0.2.1 is refused twice.
fn log_in(template: &str) -> String {
    let requests = [("00:01", 1), ("00:02", 2), ("00:03", 1), ("00:04", 1), ("00:59", 1), ("01:00", 1)];
    let line = |(time, host)| template.replace("TIME", time).replace("CLIENT", &format!("192.0.2.{host}")) + "\n";
    requests.map(line).concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn error_of(files: &[(&str, &[u8])], arguments: &[&str]) -> String {
    let output = run(POLICY, files, arguments);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn every_format_is_recognised_and_can_be_forced() {
    for (template, format) in ALL {
        let report = replay(POLICY, log_in(template), &[]);
        assert_eq!(
            (&report["log"]["formats"], &report["log"]["skipped"]),
            (&json!([format]), &json!({})),
            "{template}"
        );
        assert_eq!(refused(&report, "api"), [("ip=192.0.2.1", 2)], "{template}");
    }
    let mixed = replay(POLICY, log_in(NGINX) + &log_in(ISTIO), &["--format", "istio"]);
    assert_eq!((&mixed["requests"], &mixed["log"]["skipped"]["other_format"]["lines"]), (&json!(6), &json!(6)));
}

#[test]
fn logs_as_people_save_them_give_the_clean_files_result() {
    for (template, _) in ALL {
        let clean = log_in(template);
        let each = |wrap: &dyn Fn(&str) -> String| clean.lines().map(wrap).collect::<String>().into_bytes();
        let utf16 =
            |mark: &str, unit: fn(u16) -> [u8; 2]| (mark.to_owned() + &clean).encode_utf16().flat_map(unit).collect();
        let stamp = "2026-03-01T00:02:00.123456789Z";
        let messages = "[2026-03-01 00:00:00.000][7][warning][main] [source/server.cc:1] a \"b\"\n\
            2026-03-01T00:00:00.000000Z\tinfo\txdsproxy\tconnected\n{\"level\":\"info\",\"msg\":\"up\"}\n";
        let variants: Vec<(&str, Vec<u8>)> = vec![
            ("mark", format!("\u{feff}{clean}").into()),
            ("commas", each(&|line| format!("{line}{}\n", if line.starts_with('{') { "," } else { "" }))),
            ("crlf", each(&|line| format!("{line}\r\n"))),
            ("cr", each(&|line| format!("{line}\r"))),
            ("blanks", each(&|line| format!("\n  {line} \t\n"))),
            ("no last newline", clean.trim_end().into()),
            ("utf-16", utf16("\u{feff}", u16::to_le_bytes)),
            ("utf-16 without a mark", utf16("", u16::to_be_bytes)),
            ("utf-16 in gzip", gzip(&utf16("\u{feff}", u16::to_be_bytes))),
            ("gzip members", [gzip(&clean.as_bytes()[..99]), gzip(&clean.as_bytes()[99..])].concat()),
            (
                "not utf-8",
                clean
                    .replace("app.test", "~")
                    .replace("curl", "~")
                    .bytes()
                    .map(|b| if b == b'~' { 0xE9 } else { b })
                    .collect(),
            ),
            ("messages", each(&|line| format!("{messages}{line}\n"))),
            ("kubectl", each(&|line| format!("[pod/gateway-1/istio-proxy] {stamp} {line}\n"))),
            ("compose", each(&|line| format!("envoy-1  | {line}\n"))),
            ("cri", each(&|line| format!("{stamp} stdout F {line}\n"))),
            (
                "cri in pieces",
                each(&|line| {
                    let (head, tail) = line.split_at(line.find(' ').map_or(30, |space| space + 1));
                    format!("{stamp} stdout P {head}\n{stamp} stdout F {tail}\n")
                }),
            ),
            ("docker", each(&|line| format!("{{\"log\":{},\"stream\":\"stdout\"}}\n", json!(format!("{line}\n"))))),
            ("cut", (clean.clone() + &clean[..clean.find('\n').unwrap() * 3 / 5]).into()),
        ];
        let expected = replay(POLICY, &clean, &[]);
        for (name, bytes) in variants {
            let report = replay(POLICY, bytes, &[]);
            assert_eq!((&report["rules"], &report["requests"]), (&expected["rules"], &json!(6)), "{name}: {template}");
            let causes: Vec<_> = report["log"]["skipped"].as_object().unwrap().keys().collect();
            let named = [("messages", "proxy_message"), ("cut", "cut")].into_iter().filter(|(it, _)| *it == name);
            assert_eq!(causes, named.map(|(_, cause)| cause).collect::<Vec<_>>(), "{name}: {template}");
        }
    }
}

#[test]
fn files_are_merged_by_time_whatever_their_order() {
    let on_one_proxy =
        |offset| (0..30).map(|minute| line(minute * MINUTE + offset, json!({"path": "/api/a"}))).collect::<String>();
    let [a, b, c] = [1, 2, 3].map(on_one_proxy);
    let packed = gzip(b.as_bytes());
    let files = [("a", a.as_bytes()), ("b.gz", &packed), ("stdin", c.as_bytes())];
    let report = report_of(POLICY, &files, &["-", "b.gz", "a"]);
    assert_eq!((&report["requests"], refused(&report, "api")), (&json!(90), vec![("ip=192.0.2.1", 30)]));
}

#[test]
fn lines_are_sorted_within_the_window_and_counted_beyond_it() {
    let at = |minute| line(minute * MINUTE, json!({"path": "/api/a"}));
    let log = [0, 0, 4, 0].map(at).concat() + &line(20 * MINUTE, json!({})).repeat(15) + &at(1) + &at(20);
    let report = replay(POLICY, &log, &[]);
    let late = &report["log"]["skipped"]["too_late"];
    assert_eq!([&report["refused"], &late["lines"], &late["first_line"]], [1, 1, 20]);
    assert!(printed(run(POLICY, &[("log", log.as_bytes())], &["log"])).contains("needs --reorder 19m"));
    assert_eq!(replay(POLICY, &log, &["--reorder", "19m"])["requests"], 21);

    let with_wrong_dates = at(1).repeat(20) + &[9_999_999, 9_999_999 + 10, 0, 1, 0, 0].map(at).concat();
    let report = replay(POLICY, with_wrong_dates, &[]);
    assert_eq!([&report["requests"], &report["refused"]], [26, 20]);
}

#[test]
fn the_client_is_counted_from_the_right_of_the_forwarded_addresses() {
    let client = |log: &str, flags: &[&str]| {
        let report = replay("domain: edge\nlimits: [{name: none, key: ip, rate: 0/s}]", log_in(log), flags);
        refused(&report, "none").last().unwrap().0.to_owned()
    };
    assert_eq!(client(ENVOY, &[]), "ip=192.0.2.2");
    assert_eq!(client(ENVOY, &["--trusted-hops=1"]), "ip=198.51.100.9");
    assert_eq!(client(ENVOY, &["--trusted-hops=2"]), "ip=192.0.2.2");
    assert_eq!(client(ISTIO, &["--trusted-hops=0"]), "ip=198.51.100.9");
    let main = format!("{NGINX} \"203.0.113.1, 2001:db8::1\"");
    assert_eq!(client(&main, &[]), "ip=192.0.2.2");
    assert_eq!(client(&main, &["--trusted-hops=1"]), "ip=2001:db8::/64");
    let json = r#"{"time":"2026-03-01T00:TIMEZ","method":"GET","uri":"/","remote_addr":"CLIENT","http_x_forwarded_for":"203.0.113.1, 198.51.100.7"}"#;
    assert_eq!(client(json, &["--trusted-hops=1"]), "ip=198.51.100.7");
}

#[test]
fn quotes_in_a_header_cannot_pin_requests_on_another_address() {
    let forged = log_in(&ENVOY.replace("198.51.100.9,", r#"198.51.100.9" ","#));
    let report = replay(POLICY, log_in(ENVOY) + &forged, &[]);
    assert_eq!(refused(&report, "api"), [("ip=192.0.2.1", 2)]);
    assert_eq!(report["log"]["skipped"]["surplus_fields"]["lines"], 6);
}

#[test]
fn a_huge_cost_gives_a_suggestion_that_loads() {
    let policy = "domain: edge\nlimits: [{name: a, key: ip, rate: 5/min, cost: {fact: units}}]";
    let report = replay(policy, line(0, json!({"units": 1e30})).repeat(2), &[]);
    assert!(rule(&report, "a").to_string().contains("rate: 4294967295/min"), "{report}");
}

#[test]
fn lines_that_are_left_out_are_counted_by_cause() {
    let lines = [
        line(0, json!({})),
        "hello\r\n\n".into(),
        "{\"method\": \n".into(),
        line(0, json!({"start_time": "yesterday"})),
        "{\"start_time\": 1772323200}\n".into(),
        "[2026-03-01T00:00:00.000Z] \"- - -\" 0 - 1 1 1 - \"-\" \"-\" \"-\" \"-\" \"10.0.0.2:5432\"\n".into(),
        "192.0.2.1 - - [01/Mar/2026:00:00:00 +0000] \"\\x16\\x03\\x01\" 400 0 \"-\" \"-\"\n".into(),
        "x".repeat(2 << 20) + "\nagain\n",
    ];
    let report = replay(POLICY, lines.concat(), &[]);
    let skipped = report["log"]["skipped"].as_object().unwrap();
    let found: Value =
        skipped.iter().map(|(cause, it)| (cause.clone(), json!([it["lines"], it["first_line"]]))).collect();
    let expected = json!({
        "unknown_format": [2, 2], "bad_json": [1, 4], "no_time": [1, 5], "no_request": [1, 6], "not_http": [2, 7],
        "too_long": [1, 9],
    });
    assert_eq!((found, &report["log"]["lines"]), (expected, &json!(9)));

    let packed = gzip(log_in(ENVOY).as_bytes());
    let report = replay(POLICY, &packed[..packed.len() - 4], &[]);
    assert_eq!([&report["requests"], &report["log"]["skipped"]["cut"]["lines"]], [6, 1]);
}

#[test]
fn a_log_that_gives_nothing_is_an_error_with_its_cause() {
    assert!(error_of(&[], &["absent"]).contains("cannot read absent"));
    assert!(error_of(&[], &["."]).contains("is a folder"));
    assert!(error_of(&[("log", b"")], &["log"]).contains("the log is empty"));
    assert!(error_of(&[("log", b"")], &["log", "log"]).contains("given twice"));
    assert!(error_of(&[("log", b"a,b\n")], &["log"]).contains("first at log:1: not Envoy's"));
    assert!(error_of(&[("log", b"\x28\xb5\x2f\xfd")], &["log"]).contains("zstd -dc"));
    assert!(error_of(&[("log", b"\x1f\x8bnot gzip at all")], &["log"]).contains("cannot read log"));
    assert!(error_of(&[("log", b""), ("old", b"domain: [")], &["log", "--against=old"]).contains("old:"));
}

#[test]
fn every_damaged_line_is_replayed_or_counted() {
    let (mut random, mut log) = (StdRng::seed_from_u64(9), Vec::new());
    for turn in 0..20_000 {
        let mut line = ALL[turn % ALL.len()].0.replace("TIME", "00:01").replace("CLIENT", "192.0.2.1").into_bytes();
        for _ in 0..random.random_range(1..4) {
            let (at, pieces) =
                (random.random_range(0..line.len()), ["", "\"", " ", "\\x", "[", "99999999999999999999", "\u{e9}"]);
            let end = line.len().min(at + random.random_range(0..3));
            line.splice(at..end, pieces[random.random_range(0..pieces.len())].bytes());
        }
        log.extend(line.into_iter().chain(*b"\n"));
    }
    let report = replay(BUILT_IN, log, &[]);
    let skipped = report["log"]["skipped"].as_object().unwrap().values().map(|it| it["lines"].as_u64().unwrap());
    assert_eq!(skipped.sum::<u64>() + report["requests"].as_u64().unwrap(), 20_000);
}

#[test]
fn callers_stay_text_and_secrets_stay_hidden() {
    let policy = "domain: edge
facts: {key: {query: key, secret: true}, agent: {header: user-agent}}
limits: [{name: user, key: subject, rate: 0/s}, {name: key, key: key, rate: 0/s}, {name: agent, key: agent, rate: 0/s}]";
    let log =
        br#"192.0.2.1 - \x1b[2J ann [01/Mar/2026:00:00:00 +0000] "GET /?a&key=hunter2 HTTP/1.1" 200 1 "-" "curl""#;
    let text = printed(run(policy, &[("log", log)], &["log"]));
    assert!(
        text.contains(r#"subject="\u{1b}[2J ann""#) && text.contains("agent=curl") && text.contains("key=#"),
        "{text}"
    );
    assert!(!text.contains(['\x1b']) && !text.contains("hunter2"), "{text}");
    let report = replay(policy, log, &[]);
    assert!(rule(&report, "key")["result"]["refused"] == 1 && !report.to_string().contains("hunter2"));
}
