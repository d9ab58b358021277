//! One setting, whatever the type of its field.

use super::Config;
use super::endpoint::without_login;

pub struct Setting {
    /// The flag without its dashes, which is also what `CONFIG` calls it.
    pub name: &'static str,
    /// A second name that `CONFIG` accepts, where Redis calls the setting something else.
    pub alias: Option<&'static str>,
    pub variable: &'static str,
    /// In the file: `key` or `table.key`.
    pub key: &'static str,
    /// Whether `CONFIG SET` may change it.
    pub is_live: bool,
    pub(super) doc_comment: &'static str,
    pub(super) form: fn() -> Form,
    pub(super) parse_into: fn(&mut Config, &str) -> Option<()>,
    pub(super) to_text: fn(&Config) -> String,
    /// Like `to_text`, but with the value that `auto` stands for.
    pub(super) in_force: fn(&Config) -> String,
    pub(super) to_toml: fn(&Config) -> toml_edit::Value,
}

/// What a setting's kind says of its values.
pub(super) struct Form {
    pub placeholder: &'static str,
    pub expected: String,
    pub is_secret: bool,
}

impl Form {
    pub fn of<T, K: super::Kind<T>>(kind: K) -> Self {
        Self {
            placeholder: K::PLACEHOLDER,
            expected: kind.expected(),
            is_secret: K::IS_SECRET,
        }
    }
}

impl Setting {
    pub fn help(&self) -> &'static str {
        self.doc_comment.trim()
    }

    /// The values that it takes, in words.
    pub fn expected(&self) -> String {
        (self.form)().expected
    }

    pub(super) fn default_text(&self) -> String {
        let text = Some((self.to_text)(&Config::default())).filter(|text| !text.is_empty());
        text.unwrap_or_else(|| "none".into())
    }

    pub fn is_secret(&self) -> bool {
        (self.form)().is_secret
    }

    /// Its value in `config`. A secret shows only whether it is set.
    pub fn show(&self, config: &Config) -> String {
        let text = (self.in_force)(config);
        match self.is_secret() && !text.is_empty() {
            true => "********".into(),
            false => text,
        }
    }

    /// Changes its value in `config`, or says what is wrong with `text`.
    pub fn set(&self, config: &mut Config, text: &[u8]) -> Result<(), String> {
        let Ok(text) = str::from_utf8(text) else {
            return Err("the value is not UTF-8".into());
        };
        (self.parse_into)(config, text).ok_or_else(|| {
            let (form, text) = ((self.form)(), without_login(text));
            match form.is_secret {
                true => format!("expected {}", form.expected),
                // A client's value can be of any length.
                false => format!("invalid value '{text:.128}': expected {}", form.expected),
            }
        })
    }

    /// Whether its value in `config` is the word `auto`, which stands for a number.
    pub(super) fn is_automatic(&self, config: &Config) -> bool {
        (self.to_text)(config) != (self.in_force)(config)
    }

    pub(super) fn is_same_in(&self, a: &Config, b: &Config) -> bool {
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
        #[derive(Clone, PartialEq, Eq)]
        pub struct Config {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        pub static SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            alias: setting::alias!($($alias)?),
            variable: concat!("RUVIO_", $variable),
            key: $key,
            is_live: $is_live,
            doc_comment: concat!($($doc),+),
            form: || setting::Form::of::<$type, _>($kind),
            parse_into: |config, text| $kind.parse(text).map(|value| config.$field = value),
            to_text: |config| $kind.show(&config.$field),
            in_force: |config| setting::in_force!(config, $kind, $field $(, $in_force)?),
            to_toml: |config| $kind.to_toml(&config.$field),
        },)+];
    };
}

/// The text of a setting's value, or of what its declaration computes in place of that.
macro_rules! in_force {
    ($config:ident, $kind:expr, $field:ident) => {
        $kind.show(&$config.$field)
    };
    ($config:ident, $kind:expr, $field:ident, $compute:path) => {
        $compute($config).to_string()
    };
}

/// The value of `Setting::alias`, for a declaration with or without an alias.
macro_rules! alias {
    () => {
        None
    };
    ($alias:literal) => {
        Some($alias)
    };
}

pub(super) use {alias, in_force, settings};
