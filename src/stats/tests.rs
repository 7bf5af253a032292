use super::*;
use crate::policy::SourceFile;

fn exported(mappings: Mappings, max_series: usize) -> Stats {
    let settings = PrometheusSettings { address: ([127, 0, 0, 1], 0).into(), path: String::new(), mappings };
    Stats::new(StatsSettings { export: Export::Prometheus(settings), tags: Tags::new() }, max_series)
}

fn hit(stats: &Stats, path: impl AsRef<[u8]>) {
    stats.hits(path.as_ref(), &Hits { total: 1, ..Hits::default() });
}

fn samples(stats: &Stats, prefix: &str) -> Vec<String> {
    stats.render().lines().filter_map(|line| line.strip_prefix(prefix)).map(str::to_owned).collect()
}

#[test]
fn paths_that_map_to_one_series_are_summed_and_odd_bytes_cannot_break_a_line() {
    let stats = exported(Mappings::usual(false), 10);
    for path in [&b"d.a.b.one"[..], b"d.a.b.two", b"d.x:y", b"d.x|y", b"d.\"\\\n\xff"] {
        hit(&stats, path);
    }
    assert_eq!(
        samples(&stats, "ratelimit_service_rate_limit_total_hits"),
        [r#"{domain="d",key1="\"\\__"} 1"#, r#"{domain="d",key1="a",key2="b"} 2"#, r#"{domain="d",key1="x_y"} 2"#]
    );
}

#[test]
fn the_cap_holds_for_the_policys_paths_too_and_long_paths_take_no_room() {
    let stats = exported(Mappings::usual(false), 4);
    stats.rules.favour((0..10).map(|rule| format!("d.rule{rule}").into_bytes().into()).collect());
    hit(&stats, format!("d.{}", "x".repeat(100_000)));
    for kind in ["caller", "rule"] {
        (0..10).for_each(|number| hit(&stats, format!("d.{kind}{number}")));
    }
    let names = ["_overflow._overflow", "d.caller0", "d.caller1", "d.caller2", "d.rule0"];
    let expected = names.map(|name| format!("ratelimit.service.rate_limit.{name}.total_hits")).into_iter();
    assert_eq!(stats.totals(), expected.zip([17, 1, 1, 1, 1]).collect());
}

#[test]
fn a_mapping_file_renames_labels_scales_and_drops() {
    let file = r#"
mappings:
  - {match: ".", match_type: regex, action: drop}
  - {match: "ratelimit.service.rate_limit.*.*.total_hits", name: "${1}_hits", labels: {rule: "$2_rule"}}
  - {match: "ratelimit_server.*.*", match_metric_type: counter, name: calls}
  - {match: "ratelimit_server.*.*", name: time, scale: 0.5, histogram_options: {buckets: [8, 2]}}
"#;
    let stats = exported(Mappings::read(&SourceFile::new("mapper.yaml", file)).unwrap(), 10);
    hit(&stats, "shop.cart");
    hit(&stats, "shop.cart.deeper");
    stats.count(Event::Request);
    stats.time(Duration::from_millis(8));
    let expected = "# TYPE time histogram\ntime_bucket{le=\"2\"} 0\ntime_bucket{le=\"8\"} 1\n\
        time_bucket{le=\"+Inf\"} 1\ntime_sum 4\ntime_count 1\n\
        # TYPE calls counter\ncalls 1\n# TYPE shop_hits counter\nshop_hits{rule=\"cart_rule\"} 1\n";
    assert_eq!(stats.render(), expected);
}

#[test]
fn a_faulty_mapping_is_reported_with_its_line() {
    for mapping in
        ["{name: x}", "{match: a}", "{match: '(', match_type: regex, name: x}", "{match: a, name: x, scale: y}"]
    {
        let file = SourceFile::new("mapper.yaml", format!("mappings:\n- {mapping}"));
        assert_eq!(Mappings::read(&file).err().unwrap().at.line, 2, "{mapping}");
    }
}

#[test]
fn response_time_is_in_seconds_unless_milliseconds_are_asked_for() {
    for (in_millis, sum) in [(false, 2), (true, 2_000)] {
        let stats = exported(Mappings::usual(in_millis), 10);
        stats.time(Duration::from_secs(2));
        let expected = format!("{{grpc_method=\"ShouldRateLimit\"}} {sum}");
        assert_eq!(samples(&stats, "ratelimit_service_response_time_seconds_sum"), [expected]);
    }
}
