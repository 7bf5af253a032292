//! Finds and decodes the files of a policy: one file, a folder, or a ConfigMap mount.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Notice;

const MAX_BYTES: u64 = 32 << 20;
const MAX_FILES: usize = 10_000;
const MAX_FOLDER_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

/// In a folder, takes every file whose name ends in `.yaml`, `.yml` or `.json`, or all with `any_extension`.
pub fn read_sources(path: &Path, any_extension: bool) -> Result<Vec<SourceFile>, Notice> {
    let mut found = Vec::new();
    if path.is_dir() {
        // The kubelet swaps this link. Resolving it once keeps all files of one version.
        let version = fs::canonicalize(path.join("..data")).unwrap_or_else(|_| path.to_owned());
        list(&version, path, any_extension, 0, &mut found)?;
        found.sort();
    } else {
        found.push((path.to_owned(), path.to_owned()));
    }
    let mut budget = MAX_BYTES;
    found.into_iter().map(|(shown, real)| read(&real, &shown, &mut budget)).collect()
}

pub fn is_policy_file(path: &Path) -> bool {
    path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

fn unreadable(path: &Path, error: std::io::Error) -> Notice {
    Notice::about(path.display(), format!("cannot be read ({error}): check the path and its permissions"))
}

fn list(
    folder: &Path,
    shown: &Path,
    any_extension: bool,
    depth: usize,
    found: &mut Vec<(PathBuf, PathBuf)>,
) -> Result<(), Notice> {
    for entry in fs::read_dir(folder).map_err(|error| unreadable(shown, error))? {
        let entry = entry.map_err(|error| unreadable(shown, error))?;
        let (real, shown) = (entry.path(), shown.join(entry.file_name()));
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if depth == MAX_FOLDER_DEPTH || found.len() == MAX_FILES {
            let limits = format!("{MAX_FILES} files in folders {MAX_FOLDER_DEPTH} deep");
            return Err(Notice::about(
                shown.display(),
                format!("a policy is at most {limits}: name a narrower folder"),
            ));
        } else if real.is_dir() {
            list(&real, &shown, any_extension, depth + 1, found)?;
        } else if is_policy_file(&real) || any_extension {
            found.push((shown, real));
        }
    }
    Ok(())
}

fn read(real: &Path, shown: &Path, budget: &mut u64) -> Result<SourceFile, Notice> {
    let mut bytes = Vec::new();
    let file = fs::File::open(real).map_err(|error| unreadable(shown, error))?;
    file.take(*budget + 1).read_to_end(&mut bytes).map_err(|error| unreadable(shown, error))?;
    let too_large = || Notice::about(shown.display(), format!("a policy is at most {} MiB in all", MAX_BYTES >> 20));
    *budget = budget.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
    SourceFile::decode(shown.display().to_string(), &bytes)
}

impl SourceFile {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// Reads UTF-8 and UTF-16, with or without a byte order mark.
    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, Notice> {
        let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
            (pairs, []) => String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok(),
            _ => None,
        };
        let text = match bytes {
            [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(u16::from_le_bytes),
            [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8(bytes.to_vec()).ok(),
        };
        match text.filter(|text| !text.contains('\0')) {
            Some(text) => Ok(Self::new(name, text.trim_start_matches('\u{feff}'))),
            None => {
                let valid = std::str::from_utf8(bytes).map_or_else(|error| error.valid_up_to(), |_| 0);
                let mut notice = Notice::about(name, "this is not UTF-8 or UTF-16 text: save the file as UTF-8");
                notice.at.line = bytes[..valid].iter().filter(|&&byte| byte == b'\n').count() as u32 + 1;
                notice.at.column = 1;
                Err(notice)
            }
        }
    }
}
