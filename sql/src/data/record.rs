//! A row's values by name, as JSON that loses nothing.

use super::Value;
use crate::{Error, Result};
use serde_json::{Value as Json, json};

/// A value that the source did not send is absent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record(pub Vec<(String, Value<'static>)>);

impl Record {
    pub fn get(&self, name: &str) -> Option<&Value<'static>> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// It keeps the order of the columns.
    pub fn to_json(&self) -> String {
        let mut text = String::new();
        for (name, value) in &self.0 {
            let value = match value {
                Value::Null => Json::Null,
                Value::Boolean(value) => json!(value),
                Value::Integer(value) => json!(value),
                Value::Text(text) => json!(text),
                Value::Float(_) => json!({"float": value.to_string()}),
                Value::Decimal(number) => json!({"decimal": number}),
                Value::Bytes(bytes) => json!({"hex": hex::encode(bytes)}),
                Value::Time(time) => json!({"time": time.to_string()}),
            };
            text += &format!("{}{}:{value}", if text.is_empty() { "" } else { "," }, json!(name));
        }
        format!("{{{text}}}")
    }

    pub fn from_json(text: &str) -> Result<Self> {
        let tagged = |tag: &str, text: &str| match tag {
            "float" => text.parse().ok().map(Value::Float),
            "decimal" => Some(Value::Decimal(text.to_owned().into())),
            "hex" => hex::decode(text).ok().map(|bytes| Value::Bytes(bytes.into())),
            _ => text.parse().ok().map(Value::Time),
        };
        let value = |json: Json| match json {
            Json::Null => Some(Value::Null),
            Json::Bool(value) => Some(Value::Boolean(value)),
            Json::Number(number) => number.as_i64().map(Value::Integer),
            Json::String(text) => Some(text.into()),
            Json::Object(one) => one.iter().next().and_then(|(tag, text)| tagged(tag, text.as_str()?)),
            Json::Array(_) => None,
        };
        let pairs = serde_json::from_str::<serde_json::Map<String, Json>>(text)?
            .into_iter()
            .map(|(name, json)| Some((name, value(json)?)));
        pairs.collect::<Option<_>>().map(Self).ok_or_else(|| Error::unexpected("value in a stored row"))
    }
}

impl std::fmt::Display for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.to_json())
    }
}
