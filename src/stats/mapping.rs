//! Turns a dotted name into a name with labels: statsd_exporter's mapping files, and DogStatsD's mogrifiers.

use regex::{Captures, Regex};

use super::Tags;
use crate::policy::{Node, Notice, Parsed, Severity, SourceFile, parse_documents};

/// Prometheus's usual ones.
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Clone)]
pub struct Mapping {
    pattern: Regex,
    /// In the name and the labels' values, `$1` and `${1}` stand for the pattern's groups.
    name: String,
    labels: Tags,
    is_dropped: bool,
    only: Option<String>,
    scale: f64,
    buckets: Option<Vec<f64>>,
}

pub struct Mapped {
    pub name: String,
    pub labels: Tags,
    pub scale: f64,
    pub buckets: Vec<f64>,
}

impl Mapping {
    pub fn new(pattern: &str, name: &str, labels: Tags) -> Result<Self, String> {
        let pattern = Regex::new(pattern).map_err(|error| format!("the pattern is not understood: {error}"))?;
        Ok(Self { pattern, name: name.into(), labels, is_dropped: false, only: None, scale: 1.0, buckets: None })
    }

    /// Also says whether it is a regular expression.
    fn read(node: &Node, defaults: Option<&Node>) -> Parsed<(bool, Self)> {
        let text = |key| node.entry(key).and_then(Node::scalar);
        let match_type = text("match_type").or_else(|| defaults?.entry("match_type")?.scalar());
        let is_regex = match_type == Some("regex");
        let pattern = text("match").ok_or_else(|| node.fault("a mapping needs `match`"))?;
        let pattern = if is_regex {
            pattern.to_owned()
        } else {
            format!("^{}$", regex::escape(pattern).replace(r"\*", "([^.]*)"))
        };
        let is_dropped = text("action") == Some("drop");
        let name = text("name").or(is_dropped.then_some("")).ok_or_else(|| node.fault("a mapping needs `name`"))?;
        let mut labels = Tags::new();
        for (label, _, value) in node.entry("labels").map_or(Ok(Vec::new()), |labels| labels.pairs("`labels`"))? {
            labels.push((label.into(), value.text()?.into()));
        }
        let buckets = [Some(node), defaults].into_iter().flatten();
        let buckets =
            buckets.filter_map(|node| node.entry("histogram_options").unwrap_or(node).entry("buckets")).next();
        let mapping = Self {
            is_dropped,
            only: text("match_metric_type").map(|kind| kind.replace("timer", "observer")),
            scale: node.entry("scale").map_or(Ok(1.0), number)?,
            buckets: buckets.map(|buckets| buckets.each(number)).transpose()?,
            ..Self::new(&pattern, name, labels).map_err(|error| node.fault(error))?
        };
        Ok((is_regex, mapping))
    }
}

fn number(node: &Node) -> Parsed<f64> {
    node.parse(|text| text.parse().ok().filter(|n: &f64| n.is_finite()).ok_or("write a number, such as 0.25".into()))
}

/// The first that matches applies. A name that none matches stays as it is.
#[derive(Clone, Default)]
pub struct Mappings(pub Vec<Mapping>);

impl Mappings {
    /// The names and labels that dashboards for envoyproxy/ratelimit expect.
    pub fn usual(time_in_millis: bool) -> Self {
        let mapping = |pattern: &str, name: &str, labels: &[(&str, &str)]| {
            let labels = labels.iter().map(|&(label, value)| (label.into(), value.into())).collect();
            Mapping::new(pattern, name, labels).expect("the pattern is valid")
        };
        let by_rule = concat!(
            r"^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)(?:\.([^.]*)(?:\..*)?)?",
            r"\.(total_hits|within_limit|near_limit|over_limit|shadow_mode|total_negative_hits)$"
        );
        let method = [("grpc_method", "$1")];
        let time =
            mapping(r"^ratelimit_server\.(.*)\.response_time$", "ratelimit_service_response_time_seconds", &method);
        Self(vec![
            mapping(by_rule, "ratelimit_service_rate_limit_$4", &[("domain", "$1"), ("key1", "$2"), ("key2", "$3")]),
            mapping(
                r"^ratelimit\.service\.call\.should_rate_limit\.(.*)$",
                "ratelimit_service_should_rate_limit_error",
                &[("err_type", "$1")],
            ),
            mapping(r"^ratelimit_server\.(.*)\.total_requests$", "ratelimit_service_total_requests", &method),
            Mapping { scale: if time_in_millis { 1.0 } else { 1e-3 }, ..time },
        ])
    }

    /// Reads a mapping file of statsd_exporter, in which globs come before regular expressions.
    pub fn read(file: &SourceFile) -> Result<Self, Notice> {
        let read = || -> Parsed<_> {
            let (documents, _) = parse_documents(&file.text, |_| true)?;
            let section = |name| documents.first().and_then(|document| document.entry(name));
            section("mappings")
                .map_or(Ok(Vec::new()), |list| list.each(|node| Mapping::read(node, section("defaults"))))
        };
        let mut mappings = read().map_err(|fault| fault.in_file(&file.name, Severity::Error))?;
        mappings.sort_by_key(|(is_regex, _)| *is_regex);
        Ok(Self(mappings.into_iter().map(|(_, mapping)| mapping).collect()))
    }

    /// `kind` is `counter` or `observer`. Gives nothing for a name that is to be dropped.
    pub(super) fn apply(&self, name: &str, kind: &str) -> Option<Mapped> {
        let mut fitting = self.0.iter().filter(|mapping| mapping.only.as_ref().is_none_or(|only| only == kind));
        let Some((mapping, groups)) = fitting.find_map(|mapping| Some((mapping, mapping.pattern.captures(name)?)))
        else {
            return Some(Mapped { name: name.into(), labels: Tags::new(), scale: 1.0, buckets: BUCKETS.into() });
        };
        let labels = mapping.labels.iter().map(|(label, value)| (label.clone(), expand(value, &groups)));
        (!mapping.is_dropped).then(|| Mapped {
            name: expand(&mapping.name, &groups),
            labels: labels.filter(|(_, value)| !value.is_empty()).collect(),
            scale: mapping.scale,
            buckets: mapping.buckets.clone().unwrap_or_else(|| BUCKETS.into()),
        })
    }
}

/// Unlike the regex crate's own, this reads `$1_total` as a group and then text.
fn expand(template: &str, groups: &Captures) -> String {
    let mut pieces = template.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let braced = piece.strip_prefix('{').and_then(|piece| piece.split_once('}'));
        let (digits, rest) = braced.unwrap_or(piece.split_at(piece.bytes().take_while(u8::is_ascii_digit).count()));
        match digits.parse() {
            Ok(group) => expanded.extend([groups.get(group).map_or("", |group| group.as_str()), rest]),
            Err(_) => expanded.extend(["$", piece]),
        }
    }
    expanded
}
