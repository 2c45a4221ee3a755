//! Attribute values and numbers, by protobuf's rules for JSON.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, KeyValueList};
use serde_json::value::RawValue;

use super::wire;

pub fn each<T, U>(list: wire::List<T>, convert: impl FnMut(T) -> U) -> Vec<U> {
    list.into_iter().flatten().map(convert).collect()
}

pub fn attributes(list: wire::List<wire::KeyValue>) -> Vec<KeyValue> {
    each(list, |pair| KeyValue {
        key: pair.key.unwrap_or_default(),
        value: Some(any_value(pair.value)),
        key_strindex: 0,
    })
}

pub fn any_value(value: Option<wire::AnyValue>) -> AnyValue {
    AnyValue { value: value.and_then(typed) }
}

/// A value that does not fit its stated type is kept as text.
fn typed(value: wire::AnyValue) -> Option<Value> {
    let scalar = |raw: wire::Raw, read: fn(&str) -> Option<Value>| {
        raw.map(unquoted).map(|text| read(text).unwrap_or_else(|| Value::StringValue(text.into())))
    };
    let bytes = |text: String| base64(&text).map_or(Value::StringValue(text), Value::BytesValue);
    let array = |list: wire::Values<_>| ArrayValue { values: each(list.values, any_value) };
    let object = |list: wire::Values<_>| KeyValueList { values: attributes(list.values) };
    (value.string_value.map(Value::StringValue))
        .or_else(|| scalar(value.int_value, |text| integer(text).map(Value::IntValue)))
        .or_else(|| scalar(value.double_value, |text| text.parse().ok().map(Value::DoubleValue)))
        .or_else(|| scalar(value.bool_value, |text| text.parse().ok().map(Value::BoolValue)))
        .or_else(|| value.bytes_value.map(bytes))
        .or_else(|| value.array_value.map(array).map(Value::ArrayValue))
        .or_else(|| value.kvlist_value.map(object).map(Value::KvlistValue))
}

pub fn unquoted(raw: &RawValue) -> &str {
    raw.get().trim_matches('"')
}

/// Also reads whole numbers that were printed as floats, such as `5.0` and `1.7e18`.
pub fn integer<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| text.parse::<f64>().ok()?.to_string().parse().ok())
}

/// Reads either alphabet, padded or not.
pub fn base64(text: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(text.trim_end_matches('=').replace('-', "+").replace('_', "/")).ok()
}
