//! Writes a resource as a descriptors file, so that one loader judges rules from every source. JSON is YAML.

use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{self, Any, Struct};
use envoy_types::pb::ratelimit::config::ratelimit::v3::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy};
use prost::Message;
use serde_json::{Value, json};

use crate::policy::SourceFile;

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

pub fn as_file(resource: &Any) -> Result<SourceFile, String> {
    if resource.type_url != TYPE_URL {
        return Err(format!("a resource has the type `{}`: send only {TYPE_URL}", resource.type_url));
    }
    // The decoder bounds the depth, and with it the recursion below.
    let config = RateLimitConfig::decode(&resource.value[..])
        .map_err(|error| format!("a resource is not a RateLimitConfig: {error}"))?;
    let file = json!({"domain": config.domain, "descriptors": descriptors(&config.descriptors)});
    let name = if config.name.is_empty() { config.domain } else { config.name };
    Ok(SourceFile::new(name, file.to_string()))
}

fn descriptors(list: &[RateLimitDescriptor]) -> Value {
    let descriptor = |rule: &RateLimitDescriptor| {
        without_defaults(json!({
            "key": rule.key,
            "value": rule.value,
            "rate_limit": rule.rate_limit.as_ref().map(rate_limit),
            "descriptors": descriptors(&rule.descriptors),
            "shadow_mode": rule.shadow_mode,
            "quota_mode": rule.quota_mode,
            "detailed_metric": rule.detailed_metric,
            "metadata": rule.metadata.as_ref().map(object),
        }))
    };
    list.iter().map(descriptor).collect()
}

fn rate_limit(limit: &RateLimitPolicy) -> Value {
    without_defaults(json!({
        "unit": (i32::from(limit.unit()) != 0).then(|| limit.unit().as_str_name()),
        "requests_per_unit": limit.requests_per_unit,
        "unlimited": limit.unlimited,
        "name": limit.name,
        "replaces": limit.replaces.iter().map(|replaced| json!({"name": replaced.name})).collect::<Value>(),
    }))
}

fn without_defaults(mut map: Value) -> Value {
    if let Some(fields) = map.as_object_mut() {
        fields.retain(|_, value| ![Value::Null, json!(false), json!(""), json!([])].contains(value));
    }
    map
}

fn object(map: &Struct) -> Value {
    map.fields.iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

fn value(field: &protobuf::Value) -> Value {
    match &field.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => json!(flag),
        Some(Kind::NumberValue(number)) => json!(number),
        Some(Kind::StringValue(text)) => json!(text),
        Some(Kind::ListValue(list)) => list.values.iter().map(value).collect(),
        Some(Kind::StructValue(map)) => object(map),
    }
}
