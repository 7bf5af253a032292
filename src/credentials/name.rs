//! Field names, and the other spellings that some server takes for them.

use super::fold::is_invisible;

const MAX_PATH: usize = 16;

/// A field that a policy names. `user.email` is also `user[email]`.
#[derive(Clone, Debug)]
pub struct FieldName {
    written: String,
    path: Vec<String>,
    dotted: String,
    bracketed: String,
    folded_path: Vec<String>,
    /// What PHP makes of the dotted spelling.
    underscored: String,
}

/// What a key in a request is to a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Exact,
    /// Some servers take the key for the field and others do not.
    Variant,
    /// The key makes the field an array or an object, or replaces its parent.
    Reshapes,
}

impl FieldName {
    /// The error gives the cause and the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        let dotted = text.replace('[', ".").replace(']', "");
        let path: Vec<&str> = dotted.split('.').collect();
        if path.iter().any(|step| step.is_empty()) {
            return Err(format!(
                "the field name {text:?} is empty or has an empty part; write it like `email` or `user.email`"
            ));
        }
        if text.chars().any(is_invisible) || path.iter().any(|step| step.trim() != *step) {
            return Err(format!("the field name {text:?} has a stray space or invisible character; remove it"));
        }
        if path.len() > MAX_PATH {
            return Err(format!("the field name {text:?} is nested too deeply; use at most {MAX_PATH} parts"));
        }
        let name = Self::from_path(&path);
        if text != name.dotted && text != name.bracketed {
            return Err(format!(
                "the field name {text:?} has a stray bracket or mixes brackets with dots; write `{}` or `{}`",
                name.dotted, name.bracketed
            ));
        }
        Ok(Self { written: text.to_owned(), ..name })
    }

    /// The name as the policy wrote it.
    pub fn as_str(&self) -> &str {
        &self.written
    }

    pub(super) fn from_path(path: &[&str]) -> Self {
        let folded_path: Vec<String> = path.iter().map(|step| fold_key(step)).collect();
        let bracket = |(index, step): (usize, &&str)| if index == 0 { step.to_string() } else { format!("[{step}]") };
        Self {
            written: path.join("."),
            path: path.iter().map(|step| step.to_string()).collect(),
            dotted: path.join("."),
            bracketed: path.iter().enumerate().map(bracket).collect(),
            underscored: folded_path.join("_").replace(' ', "_"),
            folded_path,
        }
    }

    pub(super) fn depth(&self) -> usize {
        self.path.len()
    }

    /// `email` for `user.email`.
    pub(super) fn without_prefix(&self) -> Option<Self> {
        let rest: Vec<&str> = self.path.iter().skip(1).map(String::as_str).collect();
        (!rest.is_empty()).then(|| Self::from_path(&rest))
    }

    /// How a key of a JSON object relates to one step of the path.
    pub(super) fn relate_step(&self, step: usize, key: &str) -> Option<Relation> {
        if self.path.get(step)? == key {
            return Some(Relation::Exact);
        }
        (*self.folded_path.get(step)? == fold_key(key)).then_some(Relation::Variant)
    }

    /// How a key of a form or a query relates to the whole path.
    pub(super) fn relate(&self, key: &str) -> Option<Relation> {
        if key == self.dotted || key == self.bracketed {
            return Some(Relation::Exact);
        }
        let key = fold_key(key);
        let php_key = php_key(&key);
        // Spring reads `!email` as the default of `email`.
        let relation = compare(steps(key.trim_start_matches('!')), &self.folded_path)
            .or_else(|| compare(steps(&php_key), &self.folded_path))
            .or_else(|| compare(steps(&php_key), std::slice::from_ref(&self.underscored)))?;
        Some(if key.contains("[]") { Relation::Reshapes } else { relation })
    }

    /// Whether the key is this name behind one more step, as `model.email` is for `email`.
    pub(super) fn is_prefixed_in(&self, key: &str) -> bool {
        steps(&fold_key(key)).skip(1).eq(&self.folded_path)
    }
}

/// Upper case, then lower, joins all that Go, Java and .NET match: `ſ`, `ı` and the Kelvin sign too.
/// PHP and C libraries stop at a NUL.
fn fold_key(key: &str) -> String {
    let key = key.split('\0').next().unwrap_or_default();
    key.chars()
        .filter(|&c| !is_invisible(c))
        .map(|c| if c == 'İ' { 'i' } else { c })
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// Rack and qs skip stray brackets; Spring allows quotes inside them.
fn steps(key: &str) -> impl Iterator<Item = &str> {
    key.split(['[', ']', '.']).map(|step| step.trim_matches([' ', '\'', '"'])).filter(|step| !step.is_empty())
}

/// PHP drops leading spaces, and turns a space, a dot or an unclosed bracket into an underscore.
fn php_key(key: &str) -> String {
    let key = key.trim_start_matches(' ');
    let (base, indices) = match (key.find('['), key.rfind(']')) {
        (Some(open), Some(close)) if open < close => key.split_at(open),
        _ => (key, ""),
    };
    base.replace([' ', '.', '['], "_") + indices
}

fn compare<'a>(mut steps: impl Iterator<Item = &'a str>, path: &[String]) -> Option<Relation> {
    for (index, wanted) in path.iter().enumerate() {
        match steps.next() {
            Some(step) if step == wanted => {}
            None if index > 0 => return Some(Relation::Reshapes),
            _ => return None,
        }
    }
    Some(if steps.next().is_some() { Relation::Reshapes } else { Relation::Variant })
}
