//! Reads the tree as leniently as the reference does, with a warning wherever it would stay silent.

use std::rc::Rc;

use wildcard::WildcardBuilder;

use super::scalars::{count, json, spelling};
use super::{Branch, Level, Tree, TreeLimit, UNITS};
use crate::limit::Quota;
use crate::policy::domain::KEYS as LAYER_KEYS;
use crate::policy::rules::{Context, read_quotas, read_rates};
use crate::policy::syntax::{Fields, Kind, Node, Parsed, Rate};

/// The reference takes each of these anywhere, and ignores it where it does not belong.
const FORMAT_KEYS: [&str; 16] = [
    "domain",
    "descriptors",
    "key",
    "value",
    "rate_limit",
    "shadow_mode",
    "quota_mode",
    "detailed_metric",
    "value_to_metric",
    "share_threshold",
    "metadata",
    "unit",
    "requests_per_unit",
    "unlimited",
    "name",
    "replaces",
];
const BRANCH_KEYS: &[&str] = FORMAT_KEYS.split_at(11).0.split_at(1).1;
const LIMIT_KEYS: &[&str] = FORMAT_KEYS.split_at(11).1;
/// Each limit keeps a copy of the keys and values above it.
const MAX_PATH_ABOVE: usize = 1_024;
const EXACT_KEYS: [&str; 4] = ["rate", "algorithm", "burst", "segments"];

/// Whether the document uses nothing beyond the reference's format.
pub fn is_reference_file(document: &Node) -> bool {
    let Kind::Map(entries) = &document.kind else { return false };
    entries.iter().all(|(key, _)| key.scalar().is_some_and(|key| FORMAT_KEYS.contains(&key)))
}

/// A document's keys, less those that the reference would ignore.
pub fn split_document(document: &Node, context: &mut Context) -> Node {
    let own = [&LAYER_KEYS[..], &["descriptors", "counting"]].concat();
    if is_reference_file(document) || document.entry("descriptors").is_some() {
        tidy(document, "a policy", &own, context)
    } else {
        document.clone()
    }
}

/// Drops nulls, all but the last of a repeated key, and keys of the format that are out of place.
fn tidy(node: &Node, what: &str, own: &[&str], context: &mut Context) -> Node {
    let Kind::Map(entries) = &node.kind else { return node.clone() };
    let mut kept: Vec<(Node, Node)> = Vec::new();
    for (key, value) in entries.iter() {
        // Some key is unknown or repeated by now, which the reader will report.
        if kept.len() > own.len() {
            break;
        }
        let name = key.scalar().unwrap_or_default();
        if FORMAT_KEYS.contains(&name) && !own.contains(&name) {
            // Envoy Gateway names each of its files.
            if (name, what) != ("name", "a policy") {
                let home = if LIMIT_KEYS.contains(&name) { "into `rate_limit`" } else { "beside a descriptor's `key`" };
                context.warn(key.at, format!("`{name}` is ignored in {what}: move it {home}, or remove it"));
            }
            continue;
        }
        let is_tolerated = FORMAT_KEYS.contains(&name);
        if is_tolerated && let Some(earlier) = kept.iter().position(|(other, _)| other.scalar() == Some(name)) {
            context.warn(kept.remove(earlier).0.at, format!("`{name}` is ignored here, since it is given again below"));
        }
        if !(is_tolerated && value.is_null()) {
            kept.push((key.clone(), value.clone()));
        }
    }
    Node { at: node.at, kind: Kind::Map(Rc::from(kept)) }
}

impl Tree {
    pub fn read(fields: &Fields<'_>, context: &mut Context) -> Parsed<Self> {
        let is_exact = fields.or("counting", false, |node| node.choice(&[("exact", true), ("reference", false)]))?;
        let mut tree = Self { is_exact, on_store_failure: context.on_store_failure, ..Self::default() };
        tree.override_number = context.take_number();
        let path = context.domain.to_string();
        tree.top = fields.or("descriptors", Level::default(), |node| read_level(node, &path, is_exact, context))?;
        Ok(tree)
    }

    /// Joins the top levels, as MERGE_DOMAIN_CONFIG does.
    pub fn merge(&mut self, other: Self, at: &Node) -> Parsed<()> {
        if (self.is_exact, self.on_store_failure) != (other.is_exact, other.on_store_failure) {
            return Err(
                at.fault("the files of this domain differ in `counting` or `on_store_failure`: make them agree")
            );
        }
        other.top.branches.into_iter().try_for_each(|branch| self.top.add(branch))
    }
}

impl Level {
    fn add(&mut self, branch: Branch) -> Parsed<()> {
        let (name, index) = (branch.name.as_bytes(), self.branches.len());
        if self.by_name.insert(name.into(), index).is_some() {
            return Err(branch.at.fault(format!("`{}` is declared twice at this level: join the two", branch.name)));
        }
        if name.contains(&b'*') {
            let glob = WildcardBuilder::from_owned(name.to_vec()).without_one_metasymbol().without_escape().build();
            self.wildcards.extend(glob.ok().map(|glob| (glob, index)));
        }
        self.branches.push(branch);
        Ok(())
    }
}

fn read_level(list: &Node, path: &str, is_exact: bool, context: &mut Context) -> Parsed<Level> {
    if path.len() > MAX_PATH_ABOVE {
        let above = "the domain, keys and values above these descriptors";
        return Err(list.fault(format!("{above} are over {MAX_PATH_ABOVE} bytes together: shorten them, or use `*`")));
    }
    let mut level = Level::default();
    for node in list.items() {
        level.add(read_branch(node, path, is_exact, context)?)?;
    }
    Ok(level)
}

fn read_branch(node: &Node, parent: &str, is_exact: bool, context: &mut Context) -> Parsed<Branch> {
    let node = tidy(node, "a descriptor", BRANCH_KEYS, context);
    let fields = node.fields("a descriptor", BRANCH_KEYS)?;
    let key = fields.required("key", "remote_address")?;
    let name = match (spelling(key)?, fields.or("value", "", spelling)?) {
        ("", _) => return Err(key.fault("the key is empty: name the descriptor's entry")),
        (key, "") => key.to_owned(),
        (key, value) => format!("{key}_{value}"),
    };
    let flag = |name| fields.or(name, false, Node::flag);
    if flag("share_threshold")? && !name.contains('*') {
        fields.forbid("share_threshold", "needs a `*` in the value: add one, or remove it")?;
    }
    let path = format!("{parent}.{name}");
    let metadata = match fields.get("metadata").map(|node| (node, json(node))) {
        Some((_, Ok(serde_json::Value::Object(map)))) => map,
        Some((node, other)) => return other.and(Err(node.fault("`metadata` must be a map: write `key: value` lines"))),
        None => serde_json::Map::new(),
    };
    let mut limit = None;
    if let Some(node) = fields.get("rate_limit") {
        let (name, quotas, replaces) = read_limit(node, is_exact, context)?;
        let (shadow, quota_mode, detailed_metric) =
            (flag("shadow_mode")?, flag("quota_mode")?, flag("detailed_metric")?);
        let (path, number) = (path.clone(), context.take_number());
        limit = Some(TreeLimit { path, name, number, quotas, replaces, shadow, quota_mode, metadata, detailed_metric });
    } else {
        for key in ["shadow_mode", "quota_mode", "detailed_metric"] {
            if flag(key)? {
                context
                    .warn(node.at, format!("`{key}` is ignored here: it holds only beside a `rate_limit`, not below"));
            }
        }
    }
    Ok(Branch {
        name,
        at: node.at,
        limit,
        below: fields.or("descriptors", Level::default(), |list| read_level(list, &path, is_exact, context))?,
        share_threshold: flag("share_threshold")?,
        value_to_metric: flag("value_to_metric")?,
    })
}

/// The limit's name, its quotas, and the names that it replaces.
fn read_limit(node: &Node, is_exact: bool, context: &mut Context) -> Parsed<(String, Vec<Quota>, Vec<String>)> {
    let keys = [LIMIT_KEYS, &EXACT_KEYS].concat();
    let node = tidy(node, "`rate_limit`", &keys, context);
    let fields = node.fields("`rate_limit`", &keys)?;
    if !is_exact {
        EXACT_KEYS.iter().try_for_each(|key| fields.forbid(key, "needs `counting: exact` at the top of the file"))?;
    }
    let name = fields.or("name", "", spelling)?;
    let mut replaces = Vec::new();
    for item in fields.get("replaces").map_or(&[][..], Node::items) {
        let item = tidy(item, "an item of `replaces`", &["name"], context);
        match spelling(item.fields("an item of `replaces`", &["name"])?.required("name", "other-limit")?)? {
            other if other.is_empty() || other == name => return Err(item.fault("name another limit to replace")),
            other => replaces.push(other.to_owned()),
        }
    }
    let limit = fields.or("requests_per_unit", 0, count)?;
    let rates = if fields.or("unlimited", false, Node::flag)? {
        if fields.get("unit").is_some_and(|unit| unit.choice(&UNITS).is_ok()) {
            fields.forbid("unit", "contradicts `unlimited: true`: remove one of them")?;
        }
        EXACT_KEYS
            .iter()
            .try_for_each(|key| fields.forbid(key, "contradicts `unlimited: true`: remove one of them"))?;
        Vec::new()
    } else if let Some(rate) = fields.get("rate") {
        ["unit", "requests_per_unit"].iter().try_for_each(|key| fields.forbid(key, "repeats `rate`: remove one"))?;
        read_rates(rate)?
    } else {
        if fields.get("requests_per_unit").is_none() {
            context.warn(node.at, "without `requests_per_unit` the limit is 0, which refuses every request");
        }
        vec![Rate { limit, period: fields.required("unit", "minute")?.choice(&UNITS)? }]
    };
    Ok((name.to_owned(), read_quotas(&rates, &fields)?, replaces))
}
