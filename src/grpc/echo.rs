//! The dynamic metadata that the reference returns: the request again, and the passing rules' `metadata`.

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{self, ListValue, Struct};
use serde_json::{Map, Value};

use super::wire::ratelimit::{Descriptor, RateLimitRequest};

pub fn echo(request: &RateLimitRequest, metadata: Map<String, Value>) -> Struct {
    let mut fields = Map::new();
    fields.insert("domain".into(), String::from_utf8_lossy(&request.domain).into());
    fields.insert("descriptors".into(), request.descriptors.iter().map(describe).collect());
    fields.extend((request.hits_addend != 0).then(|| ("hitsAddend".into(), request.hits_addend.into())));
    fields.extend((!metadata.is_empty()).then(|| ("metadata".into(), metadata.into())));
    to_struct(fields)
}

fn describe(descriptor: &Descriptor) -> Value {
    let entries = descriptor
        .entries
        .iter()
        .map(|entry| [&entry.key[..], &entry.value[..]].map(String::from_utf8_lossy).join("="));
    let mut fields = Map::from_iter([("entries".into(), entries.collect())]);
    if let Some(limit) = &descriptor.limit {
        let count = (limit.requests_per_unit != 0).then(|| format!("requests_per_unit:{}", limit.requests_per_unit));
        let unit = (limit.unit() != Unit::Unknown).then(|| format!("unit:{}", limit.unit().as_str_name()));
        fields.insert("limit".into(), count.into_iter().chain(unit).collect::<Vec<_>>().join(" ").into());
    }
    fields.extend(descriptor.hits_addend.map(|hits| ("hitsAddend".into(), hits.into())));
    fields.into()
}

fn to_struct(fields: Map<String, Value>) -> Struct {
    Struct { fields: fields.into_iter().map(|(name, value)| (name, to_value(value))).collect() }
}

fn to_value(value: Value) -> protobuf::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(ListValue { values: items.into_iter().map(to_value).collect() }),
        Value::Object(fields) => Kind::StructValue(to_struct(fields)),
    };
    protobuf::Value { kind: Some(kind) }
}
