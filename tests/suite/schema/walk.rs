//! Pairs each value of a policy with the parts of the schema that describe it.

use serde_json::Value;

pub struct Spot<'a> {
    /// As a JSON pointer.
    pub at: String,
    pub value: &'a Value,
    parts: Vec<&'a Value>,
}

impl<'a> Spot<'a> {
    pub fn part_with(&self, keyword: &str) -> Option<&'a Value> {
        self.parts.iter().copied().find(|part| part.get(keyword).is_some())
    }
}

/// `schema` with all that it refers to or is made of.
pub fn parts<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let named = schema["$ref"].as_str().map(|name| root.pointer(&name[1..]).unwrap());
    let listed = ["allOf", "anyOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let inner = named.into_iter().chain(listed).chain(schema.get("else"));
    [schema].into_iter().chain(inner.flat_map(|inner| parts(root, inner))).collect()
}

pub fn spots<'a>(root: &'a Value, policy: &'a Value) -> Vec<Spot<'a>> {
    let (mut found, mut waiting) =
        (Vec::new(), vec![Spot { at: String::new(), value: policy, parts: parts(root, root) }]);
    while let Some(spot) = waiting.pop() {
        let entries = spot.value.as_object().into_iter().flatten().map(|(key, value)| {
            let named = spot.part_with("properties").map(|part| &part["properties"][key]);
            (key.clone(), value, named.or(spot.part_with("additionalProperties").map(|it| &it["additionalProperties"])))
        });
        let items = spot.value.as_array().into_iter().flatten().enumerate();
        let items =
            items.map(|(index, value)| (index.to_string(), value, spot.part_with("items").map(|it| &it["items"])));
        for (step, value, schema) in entries.chain(items) {
            let parts = schema.map(|schema| parts(root, schema)).unwrap_or_default();
            waiting.push(Spot { at: format!("{}/{step}", spot.at), value, parts });
        }
        found.push(spot);
    }
    found
}

/// The `properties` of each map that takes no other keys.
pub fn closed_maps(schema: &Value) -> Vec<&Value> {
    let inner =
        schema.as_object().into_iter().flat_map(|map| map.values()).chain(schema.as_array().into_iter().flatten());
    let own = Some(&schema["properties"]).filter(|_| schema["additionalProperties"] == false);
    own.into_iter().chain(inner.flat_map(closed_maps)).collect()
}
