//! From source files to a [`Policy`]. One fault rejects the whole.

use std::sync::Arc;

use super::descriptors::{Tree, is_reference_file, split_document};
use super::domain::{KEYS, Layers};
use super::rules::Context;
use super::syntax::{Node, Notice, Parsed, Position, Severity, Size, SourceFile, is_policy_file, parse_within};
use super::{Domain, Policy};
use crate::limit::OnFailure;

/// Blank lines put before the files of manifests. A ConfigMap holds 1 MiB, so real ones need far fewer.
const MAX_PADDING: usize = 16 << 20;

const MAX_REMARKS: usize = 1_000;

/// What the files so far have used of the bounds on a whole policy.
#[derive(Default)]
struct Spent {
    yaml: Size,
    padding: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    /// Files may share a domain; their descriptors are joined.
    pub merge_domains: bool,
    /// As for envoyproxy/ratelimit, no file at all is a policy without rules.
    pub as_reference: bool,
    /// For files that do not say.
    pub on_store_failure: OnFailure,
}

impl Policy {
    /// `origin` names the whole in a message.
    pub fn load(origin: &str, sources: &[SourceFile]) -> Result<Self, Notice> {
        Self::load_with(origin, sources, LoadOptions::default())
    }

    pub fn load_with(origin: &str, sources: &[SourceFile], options: LoadOptions) -> Result<Self, Notice> {
        let (mut policy, mut spent) = (Self::default(), Spent::default());
        sources.iter().try_for_each(|source| policy.add_file(source, true, options, &mut spent))?;
        if policy.domains.is_empty() {
            let fix = match sources {
                [] => "add a .yaml file, such as `edgeward init` prints",
                _ => "a manifest needs an object of `kind: ConfigMap`, with the policy in its `data`",
            };
            let notice = Notice::about(origin, format!("there is no policy here: {fix}"));
            if !options.as_reference {
                return Err(notice);
            }
            policy.remarks.push(Notice { severity: Severity::Warning, ..notice });
        }
        Ok(policy)
    }

    pub fn from_text(name: &str, text: &str) -> Result<Self, Notice> {
        Self::load(name, &[SourceFile::new(name, text)])
    }

    fn add_file(
        &mut self,
        source: &SourceFile,
        may_be_manifest: bool,
        options: LoadOptions,
        spent: &mut Spent,
    ) -> Result<(), Notice> {
        let located = |fault: super::syntax::Fault| fault.in_file(&source.name, Severity::Error);
        let is_last = |first: &Node| first.entry("descriptors").is_some() && is_reference_file(first);
        let (documents, ignored) = parse_within(&source.text, is_last, &mut spent.yaml).map_err(located)?;
        let warning = "only the first document of a descriptors file is read: move this one to a file of its own";
        self.remarks.extend(ignored.map(|at| at.fault(warning).in_file(&source.name, Severity::Warning)));
        if documents.is_empty() {
            let start = Position { line: 1, column: 1 };
            return Err(located(start.fault("the file is empty: begin with `domain: edge`, or see `edgeward init`")));
        }
        for document in &documents {
            if may_be_manifest && document.entry("apiVersion").is_some() {
                files_in_manifest(document, &source.name, &mut spent.padding)
                    .map_err(located)?
                    .iter()
                    .try_for_each(|file| self.add_file(file, false, options, spent))?;
            } else {
                self.add_document(document, &source.name, options).map_err(located)?;
            }
        }
        Ok(())
    }

    fn add_document(&mut self, document: &Node, file: &str, options: LoadOptions) -> Parsed<()> {
        let mut context = Context::new("", self.rule_count, options.on_store_failure);
        let document = split_document(document, &mut context);
        let fields = document.fields("a policy", &[&KEYS[..], &["descriptors", "counting"]].concat())?;
        let name = fields.required("domain", "edge")?;
        context.domain = name.text()?.into();
        let layers = Layers::read(&fields, &mut context)?;
        let mut tree = Tree::read(&fields, &mut context)?;
        tree.headers = fields.get("headers").map(|_| layers.headers);
        let has_layers = layers.rules().next().is_some() || !layers.block.all().is_empty();
        if !has_layers && tree.limits().next().is_none() {
            context.warn(document.at, "the policy has no rules, so every request passes");
        }
        self.rule_count = context.next_number;
        let remarks = context.remarks.into_iter().take(MAX_REMARKS.saturating_sub(self.remarks.len()));
        self.remarks.extend(remarks.map(|(severity, fault)| fault.in_file(file, severity)));
        let needs_redis = |at: Position| {
            at.fault("`store: shared` needs Redis: start with --redis URL, or remove it").in_file(file, Severity::Error)
        };
        self.needs_redis = self.needs_redis.take().or(context.first_shared.map(needs_redis));
        match self.domains.get_mut(context.domain.as_bytes()) {
            Some(other) if options.merge_domains && !has_layers && layers.exempt.all().is_empty() => {
                other.tree.merge(tree, name)
            }
            Some(other) => {
                Err(name.fault(format!("{} has the domain `{}` too: join them, or rename one", other.file, other.name)))
            }
            None => {
                let domain = Domain { name: Arc::clone(&context.domain), file: file.to_owned(), layers, tree };
                self.domains.insert(context.domain.as_bytes().into(), domain);
                Ok(())
            }
        }
    }
}

/// The files of a ConfigMap, padded so that messages give lines of the manifest. Other objects have none.
fn files_in_manifest(manifest: &Node, name: &str, padded: &mut usize) -> Parsed<Vec<SourceFile>> {
    let kind = manifest.entry("kind").and_then(Node::scalar);
    // `kubectl get` prints several objects so.
    if let (Some("List"), Some(list)) = (kind, manifest.entry("items")) {
        let files = list.items().iter().map(|item| files_in_manifest(item, name, padded));
        return Ok(files.collect::<Parsed<Vec<_>>>()?.concat());
    }
    let (Some("ConfigMap"), Some(data)) = (kind, manifest.entry("data")) else { return Ok(Vec::new()) };
    let file = |(key, _, value): (&str, &Node, &Node)| {
        let lines = (value.at.line as usize).saturating_sub(1);
        *padded += lines;
        // Past the bound, messages count lines from the start of the inner file.
        let padding = "\n".repeat(if *padded <= MAX_PADDING { lines } else { 0 });
        Ok(SourceFile::new(format!("{name}[{key:.253}]"), padding + value.text()?))
    };
    let mut entries = data.pairs("a ConfigMap's `data`")?;
    // As in the mounted folder, other files beside the policy are passed over.
    if entries.iter().any(|(key, ..)| is_policy_file(key.as_ref())) {
        entries.retain(|(key, ..)| is_policy_file(key.as_ref()));
    }
    entries.into_iter().map(file).collect()
}
