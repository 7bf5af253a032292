//! What in an Envoy configuration would leave a policy unenforced.

mod config;

use indexmap::IndexSet;
use serde_json::Value;

pub use self::config::parse;
use self::config::{Matcher, Place, having, items, settings, text};
use super::Needs;
use super::needs::Defended;
use crate::policy::{Origin, Request};

#[derive(Default)]
pub struct Report {
    pub findings: IndexSet<String>,
    /// What may be right, or cannot be judged from the file.
    pub notes: IndexSet<String>,
}

/// A connection manager that asks edgeward about the domain.
struct Manager<'a> {
    name: String,
    fields: &'a Value,
    chain: &'a Value,
    filters: &'a [Value],
    /// The rate limit filter's position, and its settings.
    limiter: (usize, &'a Value),
    routes: &'a Value,
}

pub fn audit(needs: &Needs<'_>, documents: &[Value], is_behind_proxy: bool) -> Report {
    let (mut report, matcher, domain) = (Report::default(), Matcher::default(), &*needs.domain.name);
    let all = |key| documents.iter().flat_map(move |document| having(document, key));
    let mut managers = Vec::new();
    let chains = all("filters").flat_map(|chain| having(chain, "http_filters").into_iter().map(move |it| (chain, it)));
    for (chain, fields) in chains {
        let (name, filters) = (format!("{:?}", text(&fields["stat_prefix"])), items(&fields["http_filters"]));
        let limiters = filters.iter().enumerate().filter_map(|(at, it)| Some((at, settings(it, "v3.RateLimit")?)));
        let Some(limiter) = limiters.clone().find(|(_, limiter)| limiter["domain"] == domain) else {
            report
                .notes
                .insert(format!("the connection manager {name} does not ask about {domain:?}, and is not checked"));
            continue;
        };
        let named = || all("virtual_hosts").find(|routes| routes["name"] == fields["rds"]["route_config_name"]);
        match fields.get("route_config").or_else(named) {
            Some(routes) => managers.push(Manager { name, fields, chain, filters, limiter, routes }),
            None => {
                _ = report.findings.insert(format!("the routes of {name} are not in the file: check a config dump"))
            }
        }
    }
    if managers.is_empty() {
        if report.findings.is_empty() {
            let finding =
                format!("no rate limit filter has the domain {domain:?}: add one, as `edgeward envoy` prints it");
            report.findings.insert(finding);
        }
        return report;
    }
    for manager in &managers {
        manager.check_descriptors(needs, &mut report);
        manager.check_order(needs, &mut report);
        if !is_behind_proxy {
            manager.check_address(&mut report);
        }
        needs.defended.iter().for_each(|defended| manager.check_defence(defended, &matcher, &mut report));
    }
    check_labels(needs, &managers, &mut report);
    report
}

impl<'a> Manager<'a> {
    fn places(&self) -> impl Iterator<Item = Place<'a>> {
        let config = self.routes;
        let hosts = items(&config["virtual_hosts"]).iter();
        hosts.flat_map(move |host| items(&host["routes"]).iter().map(move |route| Place([route, host, config])))
    }

    /// The actions of the descriptor of this kind, if it is sent here and at the right time.
    fn actions(&self, place: Place<'a>, kind: &str) -> Option<&'a [Value]> {
        let descriptors = place.descriptors(&self.filters[self.limiter.0], self.limiter.1).iter();
        let timely =
            descriptors.filter(|descriptor| (descriptor["apply_on_stream_done"] == true) != (kind == "request"));
        timely.map(|descriptor| items(&descriptor["actions"])).find(|actions| {
            let first = actions.first().map(|action| &action["generic_key"]);
            first.is_some_and(|first| first["descriptor_key"] == "edgeward" && first["descriptor_value"] == kind)
        })
    }

    /// Whether that descriptor also has an entry from this key of the metadata.
    fn sends(&self, place: Place<'a>, kind: &str, key: &str) -> bool {
        let reads = |action: &Value| action["metadata"]["metadata_key"]["path"][0]["key"] == key;
        self.actions(place, kind).is_some_and(|actions| actions.iter().any(reads))
    }

    /// Whether that descriptor has an entry of this name, from whatever source.
    fn names(&self, place: Place<'a>, kind: &str, entry: &str) -> bool {
        let actions = self.actions(place, kind).unwrap_or_default().iter();
        actions.flat_map(|action| having(action, "descriptor_key")).any(|action| action["descriptor_key"] == entry)
    }

    fn check_descriptors(&self, needs: &Needs<'_>, report: &mut Report) {
        let has_rules = needs.layers.keyed_rules().next().is_some() || !needs.layers.block.all().is_empty();
        if has_rules && self.places().all(|place| self.actions(place, "request").is_none()) {
            report.findings.insert(format!("{} has no `request` descriptor, so nothing is limited: add it", self.name));
        }
        for (entry, is_needed) in [("location", needs.location), ("cookies", needs.cookies)] {
            let lacks = |place| self.actions(place, "outcome").is_some() && !self.names(place, "outcome", entry);
            if is_needed && self.places().any(lacks) {
                let cause = format!("sends no `{entry}` with an outcome, so logins are misjudged");
                report.findings.insert(format!("{} {cause}: add that entry", self.name));
            }
        }
        let declared = needs.layers.facts.iter().filter(|source| source.origin != Origin::ResponseHeader);
        for fact in declared.map(|source| source.fact.as_str()).chain(["host", "upgrade"]) {
            let is_sent = |place| self.actions(place, "request").is_none() || self.names(place, "request", fact);
            if has_rules && needs.is_limited_by(fact) && !self.places().all(is_sent) {
                let cause = format!("does not send the fact {fact:?}, so its rules never apply");
                report.findings.insert(format!("{} {cause}: add that entry", self.name));
            }
        }
        if needs.releases && !self.places().any(|place| self.sends(place, "release", "lease")) {
            let cause = "has no `release` descriptor, so slots stay taken and nothing is charged afterwards";
            report.findings.insert(format!("{} {cause}: add it", self.name));
        }
    }

    fn check_order(&self, needs: &Needs<'_>, report: &mut Report) {
        let cause = match self.filters.iter().position(|filter| settings(filter, "v3.JwtAuthentication").is_some()) {
            Some(at) if at > self.limiter.0 && needs.reads_tokens() => {
                "has the rate limit filter before authentication"
            }
            None if needs.depends_on_tokens() => "verifies no token",
            _ => return,
        };
        let fix = "put jwt_authn before the rate limit filter";
        report.findings.insert(format!("{} {cause}, so every caller is anonymous: {fix}", self.name));
    }

    fn check_address(&self, report: &mut Report) {
        let ranges = ["source_prefix_ranges", "direct_source_prefix_ranges"].iter();
        let ranges: Vec<_> = ranges.flat_map(|key| items(&self.chain["filter_chain_match"][key])).collect();
        if !ranges.is_empty() && ranges.iter().all(|range| range["prefix_len"].as_u64().is_some_and(|bits| bits > 0)) {
            return;
        }
        let extensions = items(&self.fields["original_ip_detection_extensions"]);
        let has = |key| extensions.iter().any(|extension| extension["typed_config"].get(key).is_some());
        let (name, networks) = (&self.name, "match the chain on `source_prefix_ranges`, or pass --behind-proxy");
        let hops = self.fields["xff_num_trusted_hops"].as_u64().unwrap_or(0);
        if has("header_name") {
            let cause = "takes the client address from any peer's header, so callers can forge it";
            report.findings.insert(format!("{name} {cause}: {networks}"));
        } else if hops > 0 || has("xff_num_trusted_hops") {
            let cause =
                "trusts X-Forwarded-For from any peer, so callers who reach it directly can forge their address";
            report.findings.insert(format!("{name} {cause}: {networks}"));
        } else if self.fields["use_remote_address"] != true && !has("xff_trusted_cidrs") {
            let cause = "takes the client address from X-Forwarded-For, so callers can forge it";
            report.findings.insert(format!("{name} {cause}: set `use_remote_address: true`"));
        }
    }

    fn check_defence(&self, defended: &Defended<'_>, matcher: &Matcher, report: &mut Report) {
        let (name, listed) = (&self.name, defended.path.text());
        let method = defended.methods.first().map_or("GET", String::as_str);
        let hosts = items(&self.routes["virtual_hosts"]).iter().filter(|host| may_serve(host, defended));
        for host in hosts {
            let places = self.spellings(defended).into_iter().flat_map(|path| {
                let routes =
                    matcher.routes(host, method, &path).into_iter().filter(|route| route.get("route").is_some());
                routes.map(move |route| (path.clone(), Place([route, host, self.routes])))
            });
            for (path, place) in places {
                let mut checks =
                    self.filters.iter().filter(|filter| place.runs(filter) && !matcher.skips(filter, &path));
                let Some(check) =
                    checks.find_map(|filter| settings(filter, "v3.ExtAuthz").filter(|it| self.is_ours(it)))
                else {
                    report.findings.insert(format!(
                        "{name} lets {path:?} through the virtual host {:?} without ext_authz, so {listed:?} is \
                         undefended: add the route that `edgeward envoy --fragments` prints",
                        text(&host["name"])
                    ));
                    break;
                };
                if check.get("filter_enabled_metadata").is_some() {
                    report
                        .notes
                        .insert(format!("{name} switches ext_authz on by metadata: see that it covers {listed:?}"));
                }
                if defended.has_outcome && !self.sends(place, "outcome", "attempt") {
                    let cause = "so every attempt there counts as a failure";
                    report
                        .findings
                        .insert(format!("{name} has no `outcome` descriptor for {listed:?}, {cause}: add it"));
                }
            }
        }
    }

    /// Whether an ext_authz filter calls edgeward, and not some other service.
    fn is_ours(&self, check: &Value) -> bool {
        let target = |holder: &Value| {
            let service = &holder["grpc_service"];
            [&service["envoy_grpc"]["cluster_name"], &service["google_grpc"]["target_uri"]].map(text).concat()
        };
        target(check) == target(&self.limiter.1["rate_limit_service"]) || target(check).contains("edgeward")
    }

    /// Ways to write the path that the service matches, as they reach Envoy's routes.
    fn spellings(&self, defended: &Defended<'_>) -> Vec<String> {
        let listed = super::paths::written_stem(defended.path).replace('*', "x");
        let stem = listed.trim_end_matches('/');
        let (parent, last) = stem.rsplit_once('/').unwrap_or_default();
        let mut paths = vec![listed.clone(), format!("{stem}/"), stem.into(), stem.to_ascii_uppercase()];
        paths.extend([format!("{stem};x"), format!("{stem}.json"), format!("{parent}/x/..;/{last}")]);
        paths.push(format!("{stem}/below"));
        if self.fields["merge_slashes"] != true {
            paths.push(format!("{parent}//{last}"));
        }
        if self.fields["normalize_path"] != true {
            paths.push(format!("/x/..{stem}"));
        }
        if matches!(text(&self.fields["path_with_escaped_slashes_action"]), "" | "KEEP_UNCHANGED") {
            paths.push(format!("{parent}%2f{last}"));
        }
        paths.retain(|path| {
            let facts = [(&b"path"[..], path.as_bytes())];
            path.starts_with('/') && Request::new(&facts).path.is_some_and(|path| defended.path.matches(&path))
        });
        paths
    }
}

fn may_serve(host: &Value, defended: &Defended<'_>) -> bool {
    let is_listed = |domain: &str| defended.when.has_host(&Request::new(&[(&b"host"[..], domain.as_bytes())]));
    items(&host["domains"]).iter().map(text).any(|domain| domain.contains('*') || is_listed(domain))
}

fn check_labels(needs: &Needs<'_>, managers: &[Manager<'_>], report: &mut Report) {
    let places = managers.iter().flat_map(|it| it.places().filter(|&place| it.sends(place, "request", "label")));
    let labels = places.map(|place| text(&place.0[0]["metadata"]["filter_metadata"]["edgeward"]["label"]));
    let carried: IndexSet<_> = labels.flat_map(|labels| labels.split(',')).map(str::trim).collect();
    let (enforcing, lifting) = (needs.enforcing_labels(), needs.lifting_labels());
    for label in enforcing.union(&lifting).filter(|label| !carried.contains(label.as_str())) {
        let cause = format!("no route carries the label {label:?} to edgeward");
        if enforcing.contains(label) {
            report
                .findings
                .insert(format!("{cause}, so its rules never apply: label a route, and send the `label` entry"));
        } else {
            report.notes.insert(format!("{cause}, so it exempts nothing"));
        }
    }
}
