//! From source files to a [`Policy`]. One fault rejects the whole.

use std::sync::Arc;

use super::domain::{KEYS, Layers};
use super::rules::Context;
use super::syntax::{Node, Notice, Parsed, Position, Severity, SourceFile, parse_documents};
use super::{Domain, Policy};

impl Policy {
    /// `origin` names the whole in a message.
    pub fn load(origin: &str, sources: &[SourceFile]) -> Result<Self, Notice> {
        let mut policy = Self::default();
        sources.iter().try_for_each(|source| policy.add_file(source, true))?;
        if policy.domains.is_empty() {
            return Err(Notice::about(
                origin,
                "there is no policy here: add a .yaml file, such as `edgeward init` prints",
            ));
        }
        Ok(policy)
    }

    pub fn from_text(name: &str, text: &str) -> Result<Self, Notice> {
        Self::load(name, &[SourceFile::new(name, text)])
    }

    fn add_file(&mut self, source: &SourceFile, may_be_manifest: bool) -> Result<(), Notice> {
        let located = |fault: super::syntax::Fault| fault.in_file(&source.name, Severity::Error);
        let documents = parse_documents(&source.text).map_err(located)?;
        if documents.is_empty() {
            let start = Position { line: 1, column: 1 };
            return Err(located(start.fault("the file is empty: begin with `domain: edge`, or see `edgeward init`")));
        }
        for document in &documents {
            if may_be_manifest && document.entry("apiVersion").is_some() {
                files_in_manifest(document, &source.name)
                    .map_err(located)?
                    .iter()
                    .try_for_each(|file| self.add_file(file, false))?;
            } else {
                self.add_document(document, &source.name).map_err(located)?;
            }
        }
        Ok(())
    }

    fn add_document(&mut self, document: &Node, file: &str) -> Parsed<()> {
        let fields = document.fields("a policy", &KEYS)?;
        let name = fields.required("domain", "edge")?;
        if let Some(other) = self.domain(name.text()?.as_bytes()) {
            return Err(
                name.fault(format!("{} has the domain `{}` too: join them, or rename one", other.file, other.name))
            );
        }
        let mut context = Context::new(name.text()?, self.rule_count, Default::default());
        let layers = Layers::read(&fields, &mut context)?;
        if layers.rules().next().is_none() && layers.block.all().is_empty() {
            context.warn(document.at, "the policy has no rules, so every request passes");
        }
        self.rule_count = context.next_number;
        self.remarks.extend(context.remarks.into_iter().map(|(severity, fault)| fault.in_file(file, severity)));
        let needs_redis = |at: Position| {
            at.fault("`store: shared` needs Redis: start with --redis URL, or remove it").in_file(file, Severity::Error)
        };
        self.needs_redis = self.needs_redis.take().or(context.first_shared.map(needs_redis));
        let domain = Domain { name: Arc::clone(&context.domain), file: file.to_owned(), layers };
        self.domains.insert(context.domain.as_bytes().into(), domain);
        Ok(())
    }
}

/// The files of a ConfigMap, padded so that messages give lines of the manifest. Other objects have none.
fn files_in_manifest(manifest: &Node, name: &str) -> Parsed<Vec<SourceFile>> {
    let is_config_map = manifest.entry("kind").and_then(Node::scalar) == Some("ConfigMap");
    let Some(data) = manifest.entry("data").filter(|_| is_config_map) else { return Ok(Vec::new()) };
    let file = |(key, _, value): (&str, &Node, &Node)| {
        let padding = "\n".repeat((value.at.line as usize).saturating_sub(1));
        Ok(SourceFile::new(format!("{name}[{key}]"), padding + value.text()?))
    };
    data.pairs("a ConfigMap's `data`")?.into_iter().map(file).collect()
}
