//! One spelling for all the names that a back end might take for the same account.
//!
//! Folding too much only makes two accounts share a count. Folding too little hands out fresh guesses.

use icu_casemap::CaseMapper;
use icu_normalizer::properties::CanonicalCombiningClassMap;
use icu_normalizer::{ComposingNormalizer, DecomposingNormalizer};
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

/// The name in NFKC, case-folded, without control or default-ignorable characters, trimmed, and with
/// each run of spaces as one (as LDAP has it). Folding the result again changes nothing.
pub fn fold_account(name: &str, fold_accents: bool) -> String {
    let mut name: String = name.chars().filter(|&c| !is_invisible(c)).collect();
    if name.is_ascii() {
        name.make_ascii_lowercase();
    } else {
        let decomposed = fold_letters(&caseless(&name), fold_accents);
        name = ComposingNormalizer::new_nfkc().normalize(&decomposed).into_owned();
    }
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn is_invisible(c: char) -> bool {
    c.is_control() || (!c.is_ascii() && CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c))
}

/// The compatibility caseless form (Unicode, section 3.13, D146): each step can undo the other once.
fn caseless(name: &str) -> String {
    let (case, nfkd) = (CaseMapper::new(), DecomposingNormalizer::new_nfkd());
    let round = |text: &str| nfkd.normalize(&case.fold_string(text)).into_owned();
    round(&round(&DecomposingNormalizer::new_nfd().normalize(name)))
}

/// Joins the Turkish `ı` and `İ` with `i`, as comparing in upper or lower case does. Accent folding
/// also covers the letters that collations equate although they do not decompose.
fn fold_letters(decomposed: &str, fold_accents: bool) -> String {
    let classes = CanonicalCombiningClassMap::new();
    let mut folded = String::with_capacity(decomposed.len());
    let mut on_i = false;
    for c in decomposed.chars() {
        if classes.get_u8(c) != 0 {
            if !(fold_accents || (on_i && c == '\u{307}')) {
                folded.push(c);
            }
            continue;
        }
        match (c, fold_accents) {
            ('ı', _) => folded.push('i'),
            ('ø', true) => folded.push('o'),
            ('ł', true) => folded.push('l'),
            ('đ' | 'ð', true) => folded.push('d'),
            ('ħ', true) => folded.push('h'),
            ('æ', true) => folded.push_str("ae"),
            ('œ', true) => folded.push_str("oe"),
            _ => folded.push(c),
        }
        on_i = folded.ends_with('i');
    }
    folded
}
