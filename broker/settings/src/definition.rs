//! How a setting is declared: its name, type, default, check, text and what Klamm does with it.

use crate::value::{Type, Value};

/// The default of a setting whose value Klamm works out at start.
pub(crate) const AUTO: &str = "auto";

/// Kafka's limit, which is what older versions of the config APIs can carry.
pub(crate) const MAX_VALUE_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Definition {
    pub name: &'static str,
    pub kind: Type,
    pub default: Option<&'static str>,
    /// Replaces `default`, which is for one replica, given [`crate::Layers::replicas`].
    pub scaled: Option<fn(usize) -> usize>,
    pub check: Check,
    /// What it does, or why it does nothing.
    pub text: &'static str,
    pub usage: Usage,
    /// Whether the config APIs can change it.
    pub dynamic: bool,
    /// Left out of the manual, and out of DescribeConfigs unless it is set.
    pub hidden: bool,
    /// The broker settings that give a topic setting its default, strongest first.
    pub synonyms: [Option<Synonym>; 3],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Check {
    Any,
    Between(i64, i64),
    /// From 0 to 1.
    Ratio,
    /// For a list, each item.
    OneOf(&'static [&'static str]),
    Custom {
        allowed: &'static str,
        holds: fn(&Value) -> bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Used,
    Ignored,
    /// Only its default, or nothing, is accepted: another value would be unsafe to ignore.
    Refused,
}

/// A broker setting that gives a topic setting its default.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Synonym {
    pub name: &'static str,
    pub default: Option<&'static str>,
    pub unit: Unit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// That of the topic setting.
    Same,
    Minutes,
    Hours,
}

impl Unit {
    /// Converts to the topic setting's milliseconds. A negative time means no limit.
    pub fn convert(self, value: Value) -> Value {
        match (self, value) {
            (Self::Minutes | Self::Hours, Value::Integer(..0)) => Value::Integer(-1),
            (Self::Minutes, Value::Integer(minutes)) => Value::Integer(minutes * 60_000),
            (Self::Hours, Value::Integer(hours)) => Value::Integer(hours * 3_600_000),
            (_, value) => value,
        }
    }
}

/// Declares a setting with a default.
pub(crate) const fn setting(name: &'static str, kind: Type, default: &'static str) -> Definition {
    Definition {
        default: Some(default),
        ..optional(name, kind)
    }
}

/// Declares a setting without a default.
pub(crate) const fn optional(name: &'static str, kind: Type) -> Definition {
    Definition {
        name,
        kind,
        default: None,
        scaled: None,
        check: Check::Any,
        text: "",
        usage: Usage::Used,
        dynamic: false,
        hidden: false,
        synonyms: [None; 3],
    }
}

impl Definition {
    pub const fn check(self, check: Check) -> Self {
        Self { check, ..self }
    }

    pub const fn at_least(self, least: i64) -> Self {
        self.between(least, i64::MAX)
    }

    pub const fn between(self, least: i64, most: i64) -> Self {
        self.check(Check::Between(least, most))
    }

    pub const fn one_of(self, words: &'static [&'static str]) -> Self {
        self.check(Check::OneOf(words))
    }

    pub const fn scaled(self, default: fn(usize) -> usize) -> Self {
        Self {
            scaled: Some(default),
            ..self
        }
    }

    pub const fn text(self, text: &'static str) -> Self {
        Self {
            text: text.trim_ascii(),
            ..self
        }
    }

    pub const fn ignored(self, why: &'static str) -> Self {
        Self {
            usage: Usage::Ignored,
            ..self.text(why)
        }
    }

    pub const fn refused(self, why: &'static str) -> Self {
        Self {
            usage: Usage::Refused,
            ..self.text(why)
        }
    }

    pub const fn dynamic(self) -> Self {
        Self {
            dynamic: true,
            ..self
        }
    }

    pub const fn hidden(self) -> Self {
        Self {
            hidden: true,
            ..self
        }
    }

    /// Names the broker setting, alike in all but its name, that this topic setting falls back on.
    pub const fn broker(self, name: &'static str) -> Self {
        self.synonym(name, self.default, Unit::Same)
    }

    /// Adds a broker setting that is weaker than those named so far.
    pub const fn synonym(
        mut self,
        name: &'static str,
        default: Option<&'static str>,
        unit: Unit,
    ) -> Self {
        let mut free = 0;
        while self.synonyms[free].is_some() {
            free += 1;
        }
        self.synonyms[free] = Some(Synonym {
            name,
            default,
            unit,
        });
        self
    }

    /// The broker settings behind this topic setting, strongest first. Only that one is dynamic.
    pub fn broker_synonyms(self) -> impl Iterator<Item = (Definition, Unit)> {
        let synonyms = self.synonyms.into_iter().flatten().enumerate();
        synonyms.map(
            move |(
                rank,
                Synonym {
                    name,
                    default,
                    unit,
                },
            )| {
                let kind = if unit == Unit::Same {
                    self.kind
                } else {
                    Type::Int
                };
                (
                    Self {
                        name,
                        kind,
                        default,
                        dynamic: rank == 0,
                        ..self
                    },
                    unit,
                )
            },
        )
    }

    pub fn is_secret(&self) -> bool {
        self.kind == Type::Password
    }

    pub fn default_value(&self) -> Value {
        self.default.map_or(Value::Unset, |text| {
            self.parse(text).expect("a default passes its own check")
        })
    }

    /// The value, or why it is wrong. The reason does not repeat the text, which may be secret.
    pub fn parse(&self, text: &str) -> Result<Value, String> {
        if text.len() > MAX_VALUE_BYTES && !self.is_secret() {
            return Err(format!("it must be at most {MAX_VALUE_BYTES} bytes long"));
        }
        let text = text.trim();
        if self.default == Some(AUTO)
            && self.kind != Type::String
            && text.eq_ignore_ascii_case(AUTO)
        {
            return Ok(Value::Unset);
        }
        let value = self.kind.parse(text).filter(|value| self.holds(value));
        let value =
            value.ok_or_else(|| format!("it must be {}{}", self.allowed(), self.hint(text)))?;
        let harmless = |value: &Value| {
            text.is_empty()
                || self.default.and_then(|text| self.kind.parse(text)).as_ref() == Some(value)
        };
        if self.usage == Usage::Refused && !harmless(&value) {
            return Err(format!(
                "it must be {}. {}",
                self.allowed(),
                self.text.trim_end_matches('.')
            ));
        }
        Ok(value)
    }

    fn holds(&self, value: &Value) -> bool {
        match (self.check, value) {
            (_, Value::List(items)) if items.iter().any(String::is_empty) => false,
            (Check::Between(least, most), Value::Integer(integer)) => {
                (least..=most).contains(integer)
            }
            (Check::Ratio, Value::Real(real)) => (0.0..=1.0).contains(real),
            (Check::OneOf(words), Value::Text(text)) => words.contains(&text.as_str()),
            (Check::OneOf(words), Value::List(items)) => {
                items.iter().all(|item| words.contains(&item.as_str()))
            }
            (Check::Custom { holds, .. }, _) => holds(value),
            _ => true,
        }
    }

    /// Names the cause where wrong text looks right.
    fn hint(&self, text: &str) -> &'static str {
        let is_word = |words: &[&str], item: &str| {
            words
                .iter()
                .any(|word| word.eq_ignore_ascii_case(item.trim()))
        };
        match self.check {
            Check::OneOf(words)
                if text.split(',').all(|item| is_word(words, item))
                    && text.contains(char::is_uppercase) =>
            {
                " (letter case matters)"
            }
            Check::OneOf(words) if is_word(words, text) => " (letter case matters)",
            Check::Custom { holds, .. }
                if self
                    .kind
                    .parse(&text.to_lowercase())
                    .is_some_and(|it| holds(&it)) =>
            {
                " (letter case matters)"
            }
            _ => text.split(',').find_map(misreading).unwrap_or_default(),
        }
    }

    /// What is allowed, as words that can follow "it must be".
    pub fn allowed(&self) -> String {
        let allowed = match (self.check, self.kind) {
            _ if self.usage == Usage::Refused => match self.default {
                None | Some("") => "unset".to_owned(),
                Some(default) => default.to_owned(),
            },
            (Check::Custom { allowed, .. }, _) => allowed.to_owned(),
            (Check::Ratio, _) => "a number from 0 to 1".to_owned(),
            (Check::OneOf(words), Type::List) => format!("a list of: {}", words.join(", ")),
            (Check::OneOf(words), _) => format!("one of: {}", words.join(", ")),
            (_, Type::Boolean) if self.default == Some(AUTO) => {
                return format!("{AUTO}, true or false");
            }
            (_, Type::Boolean) => "true or false".to_owned(),
            (_, Type::Double) => "a number".to_owned(),
            (_, Type::List) => "a comma-separated list without empty items".to_owned(),
            (check, kind) => match (check, kind.bounds()) {
                (Check::Between(least, i64::MAX), Some((_, i64::MAX))) => {
                    format!("a whole number, {least} or more")
                }
                (Check::Between(least, most), Some((_, greatest))) => {
                    format!("a whole number from {least} to {}", most.min(greatest))
                }
                (_, Some((_, i64::MAX))) => "a whole number".to_owned(),
                (_, Some((_, greatest))) => format!("a whole number up to {greatest}"),
                (_, None) => "any text".to_owned(),
            },
        };
        match (self.default, self.check) {
            (Some(AUTO), Check::Any | Check::Between(..)) => format!("{AUTO}, or {allowed}"),
            _ => allowed,
        }
    }
}

/// What the writer of this text seems to expect of a properties file, which it does not do.
pub(crate) fn misreading(text: &str) -> Option<&'static str> {
    let text = text.trim();
    if text.starts_with('#') || text.contains(" #") || text.contains("\t#") {
        Some(" (a comment needs a line of its own)")
    } else if text.starts_with(['"', '\'', '“', '‘']) {
        Some(" (quotes count as part of the value)")
    } else if text.starts_with(['~', '$']) || text.contains("${") {
        Some(" (~ and $NAME are not expanded; write ${env:NAME})")
    } else if text.contains(char::is_control) {
        Some(" (it holds a control character, perhaps from a backslash)")
    } else {
        None
    }
}

/// Declares settings together with the struct that holds their typed values.
///
/// The fields in the first block are worked out from several settings. In the second, each line
/// declares a setting and its field, and the doc comment is also its text in the manual and in
/// DescribeConfigs.
macro_rules! typed_settings {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $($(#[$derived_attribute:meta])* $visibility:vis $derived:ident: $derived_type:ty,)*
        }
        const $table:ident {
            $($(#[doc = $text:literal])+ $field:ident: $field_type:ty = $definition:expr;)*
        }
    ) => {
        $(#[$attribute])*
        pub struct $name {
            $($(#[$derived_attribute])* $visibility $derived: $derived_type,)*
            $($(#[doc = $text])+ pub $field: $field_type,)*
        }

        const $table: &[Definition] = &[$($definition.text(concat!($($text),+))),*];

        impl $name {
            #[allow(clippy::too_many_arguments, reason = "one for each derived field")]
            fn from_values(value_of: impl Fn(&Definition) -> Value, $($derived: $derived_type),*) -> Self {
                let mut values = $table.iter().map(value_of);
                Self {
                    $($derived,)*
                    $($field: values
                        .next()
                        .and_then(|value| FromValue::from_value(&value))
                        .expect(concat!("a checked value fits `", stringify!($field), "`")),)*
                }
            }
        }
    };
}
pub(crate) use typed_settings;
