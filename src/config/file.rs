//! These functions read the TOML file of settings, and save settings to it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use toml_edit::{Document, Item, TableLike, Value};

use super::declarations::{Config, SETTINGS, Setting};
use super::error::{ConfigError, SettingOrigin};
use super::loaded::LoadedConfig;
use super::text_file::{Readers, line, origin, read_text, replace_file};

/// A settings file has been parsed as TOML, and keeps its comments and layout.
pub struct SettingsFile<'a> {
    path: &'a Path,
    document: Document<String>,
}

impl<'a> SettingsFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self, ConfigError> {
        let text = read_text(path)?;
        // The parser's full report quotes the line, which may hold a password.
        let document = Document::parse(text.clone()).map_err(|error| {
            origin(path, &text, error.span()).error(format!("invalid TOML: {}", error.message()))
        })?;
        Ok(Self { path, document })
    }

    /// Copies the file's values into `config`. Returns the name and the origin of each setting in
    /// the file.
    pub fn apply_to(
        &self,
        config: &mut Config,
    ) -> Result<HashMap<&'static str, SettingOrigin>, ConfigError> {
        let mut origins = HashMap::new();
        for (key, item) in leaves(self.document.as_table()) {
            let origin = origin(self.path, self.document.raw(), item.span());
            let setting = SETTINGS.iter().find(|setting| setting.key == key);
            let setting = setting.ok_or_else(|| origin.error(unknown_key(&key)))?;
            set(setting, config, item).map_err(|cause| origin.error(format!("{key}: {cause}")))?;
            origins.insert(setting.name, origin);
        }
        Ok(origins)
    }
}

/// Reads a TOML file other than the server's settings. The error does not name the path.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    let text = read_text(path).map_err(|error| match error {
        ConfigError::Invalid {
            origin: SettingOrigin::File { line, .. },
            cause,
        } => format!("line {line}: {cause}"),
        ConfigError::Read { cause, .. } => cause.to_string(),
        other => other.to_string(),
    })?;
    // The parser's full report quotes the line, which may hold a password.
    toml_edit::de::from_str(&text)
        .map_err(|error| format!("line {}: {}", line(&text, error.span()), error.message()))
}

/// Returns everything in `table` by its dotted key, except for the tables that lead to keys.
fn leaves(table: &dyn TableLike) -> Vec<(String, &Item)> {
    let mut found = Vec::new();
    for (name, item) in table.iter() {
        let is_known = |setting: &Setting| split_key(setting.key).0 == Some(name);
        match item.as_table_like() {
            Some(inner) if !inner.is_empty() || SETTINGS.iter().any(is_known) => {
                let inner = leaves(inner).into_iter();
                found.extend(inner.map(|(key, item)| (format!("{name}.{key}"), item)));
            }
            _ => found.push((name.into(), item)),
        }
    }
    found
}

/// Returns the error for an unknown key. It has a hint if the key is in the wrong table, is spelled
/// like the flag, or has a typo.
fn unknown_key(key: &str) -> String {
    const SIMILARITY_MIN: f64 = 0.6;
    let plain = |text: &str| text.to_lowercase().replace('-', "_");
    let similarity = |setting: &Setting| {
        let word = plain(split_key(key).1);
        let pairs = [
            (&word, split_key(setting.key).1),
            (&word, setting.name),
            (&plain(key), setting.key),
        ];
        let each = pairs
            .map(|(given, known)| strsim::normalized_damerau_levenshtein(given, &plain(known)));
        each.into_iter().fold(0.0, f64::max)
    };
    let nearest = SETTINGS
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    let hint = nearest.filter(|setting| similarity(setting) >= SIMILARITY_MIN);
    match hint.map(|setting| split_key(setting.key)) {
        Some((Some(table), name)) => format!("unknown key {key}; write {name} under [{table}]"),
        Some((None, name)) => format!("unknown key {key}; write {name} above the first table"),
        None => format!("unknown key {key}"),
    }
}

fn split_key(key: &str) -> (Option<&str>, &str) {
    let parts = key.rsplit_once('.');
    parts.map_or((None, key), |(table, name)| (Some(table), name))
}

fn set(setting: &Setting, config: &mut Config, item: &Item) -> Result<(), String> {
    // A text setting needs quotes. Otherwise the password `1_000` would be read as an integer, and
    // become "1000".
    let needs_quotes = (setting.to_toml)(config).is_str() && !setting.is_automatic(config);
    let text = match item.as_value() {
        Some(Value::String(text)) => text.value().clone(),
        Some(Value::Integer(number)) if !needs_quotes => number.value().to_string(),
        Some(Value::Boolean(yes)) if !needs_quotes => yes.value().to_string(),
        _ => {
            let found = item.type_name();
            let expected = setting.expected();
            let advice = if needs_quotes { ", in quotes" } else { "" };
            return Err(format!("unexpected {found}: expected {expected}{advice}"));
        }
    };
    setting.set(config, text.as_bytes())
}

/// These are the passwords that came from flags and variables, by the name of their setting.
/// Whoever gave them that way has chosen to keep them out of the file.
#[derive(Clone, Default)]
pub struct ExternalPasswords(HashMap<&'static str, String>);

impl ExternalPasswords {
    pub fn of(loaded: &LoadedConfig) -> Self {
        let is_external = |setting: &&Setting| {
            let origin = loaded.origins.get(setting.name);
            setting.is_secret()
                && matches!(
                    origin,
                    Some(SettingOrigin::Flag(_) | SettingOrigin::Variable(_))
                )
        };
        let settings = SETTINGS.iter().filter(is_external);
        Self(HashMap::from_iter(settings.map(|setting| {
            (setting.name, (setting.to_text)(&loaded.config))
        })))
    }
}

/// Saves `config` to the file at `path`, apart from the `external` passwords. Only the values that
/// differ are changed.
pub fn rewrite(
    config: &Config,
    external: &ExternalPasswords,
    path: &Path,
) -> Result<(), ConfigError> {
    // Without this lock, two shards would write the same temporary file.
    static WRITING: Mutex<()> = Mutex::new(());
    let _guard = WRITING.lock().expect("no holder panics");
    let file = SettingsFile::read(path)?;
    let mut saved = Config::default();
    file.apply_to(&mut saved)?;

    let mut document = file.document.into_mut();
    let mut readers = Readers::AsBefore;
    for setting in SETTINGS {
        let text = (setting.to_text)(config);
        if setting.is_same_in(config, &saved) || external.0.get(setting.name) == Some(&text) {
            continue;
        }
        if setting.is_secret() && !text.is_empty() {
            readers = Readers::OwnerOnly;
        }
        let item = match split_key(setting.key) {
            (Some(table), name) => &mut document[table].or_insert(toml_edit::table())[name],
            (None, name) => &mut document[name],
        };
        let mut value = (setting.to_toml)(config);
        if let Some(old) = item.as_value() {
            // The decor holds the comment at the end of the line.
            *value.decor_mut() = old.decor().clone();
        }
        *item = value.into();
    }
    replace_file(path, &document.to_string(), readers)
}
