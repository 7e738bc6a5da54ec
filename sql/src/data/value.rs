use super::Position;
use crate::{Error, Result};
use jiff::Timestamp;
use std::borrow::Cow;
use std::fmt;

/// A value outside any engine: what crosses between unlike columns, and what control tables hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// Every digit, as text.
    Decimal(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Time(Timestamp),
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(value) => Value::Boolean(value),
            Self::Integer(value) => Value::Integer(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(value) => Value::Decimal(value.into_owned().into()),
            Self::Text(value) => Value::Text(value.into_owned().into()),
            Self::Bytes(value) => Value::Bytes(value.into_owned().into()),
            Self::Time(value) => Value::Time(value),
        }
    }
}

/// Text that reads back as the same value.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) if value.is_infinite() => {
                f.write_str(if *value < 0.0 { "-Infinity" } else { "Infinity" })
            }
            Self::Float(value) => value.fmt(f),
            Self::Decimal(value) | Self::Text(value) => f.write_str(value),
            Self::Bytes(value) => write!(f, "\\x{}", hex::encode(value)),
            Self::Time(value) => value.strftime("%Y-%m-%d %H:%M:%S%.6f").fmt(f),
        }
    }
}

macro_rules! value_from {
    ($($type:ty => |$value:ident| $make:expr,)*) => {$(
        impl From<$type> for Value<'static> {
            fn from($value: $type) -> Self {
                $make
            }
        }
    )*};
}

value_from! {
    i64 => |value| Self::Integer(value),
    i32 => |value| Self::Integer(value.into()),
    u64 => |value| Self::Integer(value as i64),
    usize => |value| Self::Integer(value as i64),
    bool => |value| Self::from(if value { "Y" } else { "N" }),
    String => |value| Self::Text(value.into()),
    &String => |value| Self::from(value.clone()),
    &str => |value| Self::from(value.to_owned()),
    Position => |value| Self::Bytes(value.to_bytes().to_vec().into()),
    Timestamp => |value| Self::Time(value),
}

impl<T: Into<Value<'static>>> From<Option<T>> for Value<'static> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub trait FromValue: Sized {
    fn from_value(value: &Value<'_>) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty { $($pattern:pat => $make:expr,)* })*) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value<'_>) -> Option<Self> {
                match value {
                    $($pattern => $make,)*
                    _ => None,
                }
            }
        }
    )*};
}

from_value! {
    i64 { Value::Integer(value) => Some(*value), }
    i32 { Value::Integer(value) => (*value).try_into().ok(), }
    u32 { Value::Integer(value) => (*value).try_into().ok(), }
    u64 { Value::Integer(value) => (*value).try_into().ok(), }
    String { Value::Text(value) => Some(value.to_string()), }
    Vec<u8> { Value::Bytes(value) => Some(value.to_vec()), }
    Position { Value::Bytes(value) => Position::from_bytes(value), }
    bool {
        Value::Boolean(value) => Some(*value),
        Value::Integer(value) => Some(*value != 0),
        Value::Text(value) => Some(value.eq_ignore_ascii_case("Y")),
    }
    Timestamp {
        Value::Time(value) => Some(*value),
        Value::Text(value) => value.parse().or_else(|_| format!("{value}Z").parse()).ok(),
    }
}

impl FromValue for Value<'static> {
    fn from_value(value: &Value<'_>) -> Option<Self> {
        Some(value.clone().into_owned())
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value<'_>) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

/// A row of a query's result, read from left to right.
#[derive(Clone, Debug)]
pub struct Row(std::vec::IntoIter<Value<'static>>);

impl Row {
    pub fn new(values: Vec<Value<'static>>) -> Self {
        Self(values.into_iter())
    }

    pub fn get<T: FromValue>(&mut self) -> Result<T> {
        let value = self.0.next().ok_or_else(|| Error::unexpected("end of a row"))?;
        T::from_value(&value).ok_or_else(|| {
            Error::unexpected(format_args!("value {value} in a control or catalog table"))
                .fix("if the row was written by hand, correct it")
        })
    }

    /// A Y or N that may be NULL.
    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.get::<Option<bool>>()?.unwrap_or(false))
    }

    /// Blank counts as NULL.
    pub fn text(&mut self) -> Result<Option<String>> {
        Ok(self.get::<Option<String>>()?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn table_name(&mut self) -> Result<super::TableName> {
        Ok(super::TableName { schema: self.get()?, name: self.get()? })
    }

    pub fn into_values(self) -> impl Iterator<Item = Value<'static>> {
        self.0
    }
}
