//! Loads any bytes as a policy file: it loads or is refused, with a message that is safe to print.
//! docs/reliability.md has the command.

#![no_main]

use edgeward::policy::{LoadOptions, Notice, Policy, SourceFile};

fn print(notice: &Notice) {
    assert!(!Notice { file: String::new(), ..notice.clone() }.to_string().contains(char::is_control));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let as_reference = data.len() % 2 == 1;
    let options = LoadOptions { as_reference, merge_domains: as_reference, ..LoadOptions::default() };
    match SourceFile::decode("policy".into(), data).and_then(|file| Policy::load_with("policy", &[file], options)) {
        Ok(policy) => policy.remarks.iter().for_each(print),
        Err(notice) => print(&notice),
    }
});
