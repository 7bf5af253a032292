mod faults;
mod files;
mod matching;
mod values;

use super::{Layers, Notice, Policy};

fn load(text: &str) -> Policy {
    Policy::from_text("policy.yaml", text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn fault(text: &str) -> Notice {
    Policy::from_text("policy.yaml", text).err().unwrap_or_else(|| panic!("this should not load:\n{text}"))
}

fn layers(policy: &Policy) -> &Layers {
    &policy.domain(b"edge").unwrap().layers
}

/// A policy of one limit, with `rest` from line 5 on.
fn limit(rest: &str) -> String {
    format!("domain: edge\nlimits:\n  - name: api\n    key: ip\n    {}\n", rest.replace('\n', "\n    "))
}
