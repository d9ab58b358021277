//! A setting can be listed, shown and changed by name, whatever the type of its field. The macro
//! `settings!` creates the settings from their declarations.

use super::endpoint::without_login;
use super::kind::ValueKind;

/// A setting describes one field of the configuration type `C`, and converts it to and from text.
pub struct SettingOf<C> {
    /// The flag without its dashes, which is also what `CONFIG` calls it.
    pub name: &'static str,
    /// A second name that `CONFIG` accepts, where Redis calls the setting something else.
    pub alias: Option<&'static str>,
    /// The name of the environment variable.
    pub variable: &'static str,
    /// The key in the TOML file, as `key` or `table.key`.
    pub key: &'static str,
    /// Whether `CONFIG SET` may change the setting.
    pub is_live: bool,
    pub(super) doc_comment: &'static str,
    pub(super) syntax: fn() -> ValueSyntax,
    pub(super) parse_into: fn(&mut C, &str) -> Option<()>,
    pub(super) to_text: fn(&C) -> String,
    /// Returns the value as text, with `auto` replaced by the number that it stands for.
    pub(super) in_force: fn(&C) -> String,
    pub(super) to_toml: fn(&C) -> toml_edit::Value,
}

/// The syntax is what a setting's kind says about its values.
pub(super) struct ValueSyntax {
    pub placeholder: &'static str,
    pub expected: String,
    pub is_secret: bool,
}

impl ValueSyntax {
    pub fn of<T, K: ValueKind<T>>(kind: K) -> Self {
        Self {
            placeholder: K::PLACEHOLDER,
            expected: kind.expected(),
            is_secret: K::IS_SECRET,
        }
    }
}

impl<C: Default> SettingOf<C> {
    pub fn help(&self) -> &'static str {
        self.doc_comment.trim()
    }

    /// Returns the values that the setting takes, in words.
    pub fn expected(&self) -> String {
        (self.syntax)().expected
    }

    pub(super) fn default_text(&self) -> String {
        let text = Some((self.to_text)(&C::default())).filter(|text| !text.is_empty());
        text.unwrap_or_else(|| "none".into())
    }

    pub fn is_secret(&self) -> bool {
        (self.syntax)().is_secret
    }

    /// Returns the setting's value in `config`. A secret shows only whether it is set.
    pub fn show(&self, config: &C) -> String {
        let text = (self.in_force)(config);
        if self.is_secret() && !text.is_empty() {
            "********".into()
        } else {
            text
        }
    }

    /// Changes the setting's value in `config`. The error says what is wrong with `text`.
    pub fn set(&self, config: &mut C, text: &[u8]) -> Result<(), String> {
        let Ok(text) = str::from_utf8(text) else {
            return Err("the value is not UTF-8".into());
        };
        (self.parse_into)(config, text).ok_or_else(|| {
            let syntax = (self.syntax)();
            if syntax.is_secret {
                return format!("expected {}", syntax.expected);
            }
            // The value is cut short, since a client can send one of any length.
            let text = without_login(text);
            format!("invalid value '{text:.128}': expected {}", syntax.expected)
        })
    }

    /// Returns whether the value in `config` is the word `auto`, which stands for a number.
    pub(super) fn is_automatic(&self, config: &C) -> bool {
        (self.to_text)(config) != (self.in_force)(config)
    }

    pub(super) fn is_same_in(&self, a: &C, b: &C) -> bool {
        (self.to_text)(a) == (self.to_text)(b)
    }
}

/// Defines `Config`, its `Default` and `SETTINGS`. A field's doc comment is its help text.
macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $default:expr, $kind:expr,
            flag $name:literal, $(alias $alias:literal,)?
            env $variable:literal, key $key:literal, live $is_live:literal
            $(, in force $in_force:path)?;
    )+) => {
        /// The configuration holds the value of every setting.
        #[derive(Clone, PartialEq, Eq)]
        pub struct Config {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        /// All settings, in the order of their declarations.
        pub static SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            alias: setting::alias!($($alias)?),
            variable: concat!("RUVIO_", $variable),
            key: $key,
            is_live: $is_live,
            doc_comment: concat!($($doc),+),
            syntax: || setting::ValueSyntax::of::<$type, _>($kind),
            parse_into: |config, text| $kind.parse(text).map(|value| config.$field = value),
            to_text: |config| $kind.show(&config.$field),
            in_force: |config| setting::in_force!(config, $kind, $field $(, $in_force)?),
            to_toml: |config| $kind.to_toml(&config.$field),
        },)+];
    };
}

/// Expands to the text of a setting's value, or of what its declaration computes in its place.
macro_rules! in_force {
    ($config:ident, $kind:expr, $field:ident) => {
        $kind.show(&$config.$field)
    };
    ($config:ident, $kind:expr, $field:ident, $compute:path) => {
        $compute($config).to_string()
    };
}

/// Expands to the value of `Setting::alias`, for a declaration with or without an alias.
macro_rules! alias {
    () => {
        None
    };
    ($alias:literal) => {
        Some($alias)
    };
}

pub(super) use {alias, in_force, settings};
