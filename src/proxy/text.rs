//! Pieces of YAML.

use crate::clock::Millis;

pub const TYPES: &str = "type.googleapis.com/envoy";

/// A scalar that YAML 1.1 and 1.2 both read as this very string, on one line.
pub fn quote(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-/".contains(c));
    let keywords = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    if is_word && !keywords.contains(&&*text.to_ascii_lowercase()) {
        return text.into();
    }
    if text.chars().all(|c| matches!(c, ' '..='~')) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        '\0'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

pub fn quote_all<T: AsRef<str>>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(|item| quote(item.as_ref())).collect::<Vec<_>>().join(", "))
}

pub fn indent(spaces: usize, text: &str) -> String {
    text.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("{:spaces$}{line}\n", "") }).collect()
}

/// A map as an item of a list.
pub fn item(map: &str) -> String {
    format!("- {}", indent(2, map).trim_start())
}

pub fn comment(text: &str) -> String {
    text.lines().map(|line| format!("# {line}\n")).collect()
}

pub fn seconds(millis: Millis) -> String {
    format!("{}s", millis as f64 / 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::parse_documents;

    #[test]
    fn quoted_text_reads_back_as_itself() {
        for text in ["edge", "no", "12", "", "a: b #c", "it's", "x}, {y", "a\nb: \"c\\", "\u{85}\u{2028}é😀", "*a"] {
            let (documents, _) = parse_documents(&format!("{{key: {}}}", quote(text)), |_| false).unwrap();
            assert_eq!(documents[0].entry("key").unwrap().scalar(), Some(text));
            assert!(quote(text).chars().all(|c| matches!(c, ' '..='~')));
        }
    }
}
