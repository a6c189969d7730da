//! Typed values, and how text becomes one.

use std::fmt;
use std::path::PathBuf;

/// A setting's type. The numbers are those of the DescribeConfigs response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Type {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    /// A secret. Its value is never shown.
    Password = 9,
}

impl Type {
    /// The least and the greatest value of an integer type.
    pub(crate) fn bounds(self) -> Option<(i64, i64)> {
        match self {
            Self::Short => Some((i16::MIN.into(), i16::MAX.into())),
            Self::Int => Some((i32::MIN.into(), i32::MAX.into())),
            Self::Long => Some((i64::MIN, i64::MAX)),
            _ => None,
        }
    }

    /// Reads trimmed text as Kafka does. A list loses its repeated items.
    pub(crate) fn parse(self, text: &str) -> Option<Value> {
        Some(match self {
            Self::Boolean => Value::Boolean(text.to_ascii_lowercase().parse().ok()?),
            Self::Short => Value::Integer(text.parse::<i16>().ok()?.into()),
            Self::Int => Value::Integer(text.parse::<i32>().ok()?.into()),
            Self::Long => Value::Integer(text.parse().ok()?),
            Self::Double => Value::Real(text.parse().ok().filter(|real: &f64| real.is_finite())?),
            Self::String | Self::Class | Self::Password => Value::Text(text.to_owned()),
            Self::List if text.is_empty() => Value::List(Vec::new()),
            Self::List => Value::List(distinct(text.split(',').map(str::trim))),
        })
    }
}

/// The first appearance of each item, in order.
pub(crate) fn distinct<'a>(items: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    items
        .filter(|item| seen.insert(*item))
        .map(str::to_owned)
        .collect()
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Unset,
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    List(Vec<String>),
}

impl Value {
    /// The text that DescribeConfigs reports.
    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::Unset => None,
            Self::Boolean(boolean) => Some(boolean.to_string()),
            Self::Integer(integer) => Some(integer.to_string()),
            Self::Real(real) => Some(format!("{real:?}").replace('e', "E")),
            Self::Text(text) => Some(text.clone()),
            Self::List(items) => Some(items.join(",")),
        }
    }

    pub fn items(&self) -> &[String] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    /// A list's items, or the one text.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().map(String::as_str).chain(self.text())
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// A type that a field of a settings struct can have.
pub(crate) trait FromValue: Sized {
    /// `None` if the value is not of this type, which a setting's check rules out.
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! integers_from_value {
    ($($integer:ty),*) => {$(
        impl FromValue for $integer {
            fn from_value(value: &Value) -> Option<Self> {
                match value {
                    Value::Integer(integer) => Self::try_from(*integer).ok(),
                    _ => None,
                }
            }
        }
    )*};
}
integers_from_value!(i16, i32, i64, u32, u64, usize);

impl FromValue for bool {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Boolean(boolean) => Some(*boolean),
            // One of a few words, as where the choice is between `auto` and `false`.
            Value::Text(word) => Some(word != "false"),
            _ => None,
        }
    }
}

impl FromValue for f64 {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Real(real) => Some(*real),
            _ => None,
        }
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Option<Self> {
        value.text().map(str::to_owned)
    }
}

impl FromValue for PathBuf {
    fn from_value(value: &Value) -> Option<Self> {
        value.text().map(Self::from)
    }
}

/// Unset, empty, `auto` and Kafka's negative numbers for "no limit" are all `None`.
impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Unset | Value::Integer(..0) => Some(None),
            Value::Text(text) if text.is_empty() => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

/// Someone's text inside a message: in quotes, on one line, and cut if it is long.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_BYTES: usize = 256;
        let shown = &self.0[..self.0.floor_char_boundary(MAX_BYTES)];
        let cut = if shown.len() < self.0.len() {
            "..."
        } else {
            ""
        };
        write!(out, "{shown:?}{cut}")
    }
}
