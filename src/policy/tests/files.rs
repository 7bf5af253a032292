//! Policies as editors, Windows and Kubernetes save them.

use std::fs;

use super::{fault, layers, limit, load};
use crate::policy::{Policy, SourceFile, presets, read_sources};

fn names(policy: &Policy) -> Vec<&str> {
    layers(policy).rules().map(|rule| rule.name.as_str()).collect()
}

const CLEAN: &str = "domain: edge
limits:
  - name: api
    when:
      methods: [POST]
      paths: [/api/**]
    key: [ip]
    rate: [10/min]
    refuse:
      body: |
        Slow
        down
descriptors:
  - key: user
    value: ann
    rate_limit:
      requests_per_unit: 5
      unit: hour
";

/// All that `CLEAN` says, as it was understood.
fn meaning(policy: &Policy) -> String {
    let [limit] = layers(policy).limits.all() else { panic!("there should be one limit") };
    let (rule, paths) = (&limit.rule, Vec::from_iter(limit.rule.when.paths.iter().map(|path| path.text())));
    let tree = Vec::from_iter(policy.domain(b"edge").unwrap().tree.limits().map(|limit| (&limit.path, &limit.quotas)));
    format!("{:?}", (&rule.name, &rule.when.methods, paths, &limit.key.facts, &limit.quotas, &rule.refuse.body, tree))
}

fn encodings(text: &str) -> Vec<Vec<u8>> {
    let crlf = text.replace('\n', "\r\n");
    let encode = |text: String| {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.clone().into_bytes()]
    };
    [format!("\u{feff}{text}"), format!("\u{feff}{crlf}"), crlf].into_iter().flat_map(encode).collect()
}

/// The text begins on line 8.
fn manifest(text: &str) -> String {
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: policy\ndata:\n  NOTES.txt: ask the platform team";
    format!("{head}\n  edge.yaml: |\n    {}\n---\napiVersion: v1\nkind: Service\n", text.replace('\n', "\n    "))
}

#[test]
fn any_encoding_and_line_ending_gives_the_same_rules_and_lines() {
    let load_bytes = |bytes: &[u8]| Policy::load("policy", &[SourceFile::decode("policy".into(), bytes).unwrap()]);
    for bytes in encodings(presets::BUILT_IN) {
        assert_eq!(names(&load_bytes(&bytes).unwrap()), names(&load(presets::BUILT_IN)));
    }
    for bytes in encodings(&limit("rate: often")) {
        assert_eq!(load_bytes(&bytes).err().unwrap().at.line, 5);
    }
}

#[test]
fn each_way_to_type_and_save_a_policy_gives_the_clean_files_result() {
    let typed = [
        ("domain", "---\ndomain"),
        ("domain", "%YAML 1.2\n--- # the edge\ndomain"),
        ("10/min", "10 per minute"),
        ("10/min", "10 / Min"),
        ("POST", "post"),
        ("[POST]", "POST"),
        ("[/api/**]", "/api/**"),
        ("[ip]", "ip"),
        ("[10/min]", "10/min"),
        ("- name", "  name"),
        ("hour", "HOUR"),
    ];
    let clean = meaning(&load(CLEAN));
    for text in typed.map(|(old, new)| CLEAN.replace(old, new)).into_iter().chain([CLEAN.into()]) {
        assert_eq!(meaning(&load(&text)), clean, "{text}");
        for bytes in [encodings(&text), encodings(&manifest(&text))].concat() {
            let policy = Policy::load("policy", &[SourceFile::decode("policy".into(), &bytes).unwrap()]);
            assert_eq!(meaning(&policy.unwrap_or_else(|error| panic!("{error}\n{text}"))), clean, "{text}");
        }
    }
}

#[test]
fn another_encoding_is_refused_at_its_first_foreign_byte() {
    let error = SourceFile::decode("policy".into(), b"domain: edge\n# caf\xe9\n").unwrap_err();
    assert!(error.at.line == 2 && error.message.contains("save the file as UTF-8"), "{error}");
}

#[test]
fn json_is_a_policy_too() {
    let text = "{\n\t\"domain\":\"edge\",\n\t\"limits\":[{\"name\":\"api\",\"key\":\"ip\",\"rate\":\"1\\/s\"}]\n}";
    assert_eq!(names(&load(text)), ["api"]);
}

#[test]
fn a_config_map_manifest_loads_and_tells_its_own_lines() {
    assert_eq!(names(&load(&manifest(presets::BUILT_IN))), names(&load(presets::BUILT_IN)));
    for (text, line) in [(limit("rate: often"), 12), (format!("\n# a note\n{}", limit("rate: often")), 14)] {
        let error = fault(&manifest(&text));
        assert_eq!((error.file.as_str(), error.at.line), ("policy.yaml[edge.yaml]", line));
    }
    assert!(fault("apiVersion: v1\nkind: Service").message.contains("there is no policy here: a manifest needs"));
}

#[test]
fn a_list_from_kubectl_gives_the_policies_of_its_config_maps() {
    let config_map = serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"edge.yaml": CLEAN}});
    let text = format!("apiVersion: v1\nitems:\n- {{apiVersion: v1, kind: Service}}\n- {config_map}\nkind: List\n");
    assert_eq!(meaning(&load(&text)), meaning(&load(CLEAN)));
}

#[test]
fn a_folder_gives_its_policies_and_passes_over_other_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("team")).unwrap();
    let files =
        [("b.YAML", "domain: b"), ("team/c.yml", "domain: c"), ("a.yaml~", "]"), (".a.yaml", "]"), ("README.md", "]")];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let policy = Policy::load("folder", &read_sources(folder.path(), false).unwrap()).unwrap();
    assert_eq!(policy.domains().map(|domain| &*domain.name).collect::<Vec<_>>(), ["b", "c"]);
}

#[test]
fn a_file_over_the_size_limit_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len((32 << 20) + 1).unwrap();
    assert!(read_sources(file.path(), false).unwrap_err().message.contains("at most 32 MiB"));
}
