//! Each setting has a kind of value, which says how the value is spelled and checked.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// A value kind reads and writes values of type `T`.
pub trait ValueKind<T> {
    /// The word that stands for the value in `--help`.
    const PLACEHOLDER: &str;
    const IS_SECRET: bool = false;

    /// Returns what `parse` accepts, worded to follow "expected".
    fn expected(&self) -> String;

    fn parse(&self, text: &str) -> Option<T>;

    /// Returns text that `parse` turns back into `value`.
    fn show(&self, value: &T) -> String;

    fn to_toml(&self, value: &T) -> toml_edit::Value {
        self.show(value).into()
    }
}

/// This kind takes an integer within a range.
pub struct Integer(pub RangeInclusive<u64>);

impl<T: Number> ValueKind<T> for Integer {
    const PLACEHOLDER: &str = "NUMBER";

    fn expected(&self) -> String {
        format!("an integer from {} to {}", self.0.start(), self.0.end())
    }

    fn parse(&self, text: &str) -> Option<T> {
        T::within(&self.0, text.trim().parse().ok()?)
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn to_toml(&self, value: &T) -> toml_edit::Value {
        value.to_toml()
    }
}

/// This kind takes a number from 0 on, or -1 for no threshold, as Redis does.
pub struct OptionalThreshold;

impl ValueKind<Option<u64>> for OptionalThreshold {
    const PLACEHOLDER: &str = "NUMBER";

    fn expected(&self) -> String {
        "an integer from -1 on".into()
    }

    fn parse(&self, text: &str) -> Option<Option<u64>> {
        let number: i64 = text.trim().parse().ok()?;
        (number >= -1).then(|| number.try_into().ok())
    }

    fn show(&self, value: &Option<u64>) -> String {
        self.to_toml(value).to_string()
    }

    fn to_toml(&self, value: &Option<u64>) -> toml_edit::Value {
        value.map_or(-1, u64::cast_signed).into()
    }
}

/// This kind takes a number of bytes within a range, with or without a unit.
pub struct ByteSize(pub RangeInclusive<u64>);

impl<T: Number> ValueKind<T> for ByteSize {
    const PLACEHOLDER: &str = "SIZE";

    fn expected(&self) -> String {
        let (min, max) = (with_unit(*self.0.start()), with_unit(*self.0.end()));
        format!("a size from {min} to {max}")
    }

    fn parse(&self, text: &str) -> Option<T> {
        // As in Redis, `1kb` is 1024 and `1k` is 1000.
        let text = text.trim();
        let units = if text.ends_with(['b', 'B']) {
            parse_size::Config::new().with_binary()
        } else {
            parse_size::Config::new().with_decimal()
        };
        T::within(&self.0, units.parse_size(text).ok()?)
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn to_toml(&self, value: &T) -> toml_edit::Value {
        value.to_toml()
    }
}

/// Returns `bytes` in the largest unit that divides it.
fn in_largest_unit(bytes: u64) -> (u64, &'static str) {
    const UNITS: [&str; 7] = ["", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.max(1).trailing_zeros() / 10;
    (bytes >> (10 * power), UNITS[power as usize])
}

fn with_unit(bytes: u64) -> String {
    let (count, unit) = in_largest_unit(bytes);
    format!("{count}{unit}")
}

pub fn size_in_words(bytes: usize) -> String {
    match in_largest_unit(bytes as u64) {
        (count, "") => format!("{count} bytes"),
        (count, unit) => format!("{count} {unit}"),
    }
}

trait Number: Copy + ToString + TryFrom<u64> + TryInto<i64> {
    fn within(range: &RangeInclusive<u64>, number: u64) -> Option<Self> {
        let fitting = Self::try_from(number).ok();
        fitting.filter(|_| range.contains(&number))
    }

    fn to_toml(self) -> toml_edit::Value {
        // TOML's integers are signed.
        let signed: Result<i64, _> = self.try_into();
        signed.map_or_else(|_| self.to_string().into(), Into::into)
    }
}

impl Number for u16 {}
impl Number for u64 {}
impl Number for usize {}

/// This kind takes one of some words, in any case. A value is shown as the first word that stands
/// for it.
pub struct OneOf<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> ValueKind<T> for OneOf<T> {
    const PLACEHOLDER: &str = "NAME";

    fn expected(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|(word, _)| *word).collect();
        format!("one of {}", words.join(", "))
    }

    fn parse(&self, text: &str) -> Option<T> {
        let mut choices = self.0.iter();
        let (_, value) = choices.find(|(word, _)| word.eq_ignore_ascii_case(text.trim()))?;
        Some(*value)
    }

    fn show(&self, value: &T) -> String {
        let choice = self.0.iter().find(|(_, meaning)| meaning == value);
        choice.expect("every value has a word").0.into()
    }
}

/// This kind takes `yes` or `no`, or one of their usual synonyms.
pub struct YesOrNo;

const YES_OR_NO_WORDS: OneOf<bool> = OneOf(&[
    ("yes", true),
    ("no", false),
    ("true", true),
    ("false", false),
    ("on", true),
    ("off", false),
    ("1", true),
    ("0", false),
]);

impl ValueKind<bool> for YesOrNo {
    const PLACEHOLDER: &str = "yes|no";

    fn expected(&self) -> String {
        "yes or no".into()
    }

    fn parse(&self, text: &str) -> Option<bool> {
        YES_OR_NO_WORDS.parse(text)
    }

    fn show(&self, value: &bool) -> String {
        YES_OR_NO_WORDS.show(value)
    }

    fn to_toml(&self, value: &bool) -> toml_edit::Value {
        (*value).into()
    }
}

/// This kind takes what `K` takes, or the empty text for no value.
pub struct Optional<K>(pub K);

impl<T, K: ValueKind<T>> ValueKind<Option<T>> for Optional<K> {
    const PLACEHOLDER: &str = K::PLACEHOLDER;

    fn expected(&self) -> String {
        self.0.expected()
    }

    fn parse(&self, text: &str) -> Option<Option<T>> {
        match text.trim() {
            "" => Some(None),
            text => self.0.parse(text).map(Some),
        }
    }

    fn show(&self, value: &Option<T>) -> String {
        value
            .as_ref()
            .map(|value| self.0.show(value))
            .unwrap_or_default()
    }
}

/// This kind takes an IP address and a port.
pub struct IpAndPort;

impl ValueKind<SocketAddr> for IpAndPort {
    const PLACEHOLDER: &str = "IP:PORT";

    fn expected(&self) -> String {
        "an IP address and a port, as in 127.0.0.1:6379 or [::1]:6379".into()
    }

    fn parse(&self, text: &str) -> Option<SocketAddr> {
        text.trim().parse().ok()
    }

    fn show(&self, value: &SocketAddr) -> String {
        value.to_string()
    }
}

/// This kind takes a host name or an IP address.
pub struct HostName;

impl ValueKind<String> for HostName {
    const PLACEHOLDER: &str = "HOST";

    fn expected(&self) -> String {
        "a host name or an IP address, without a port".into()
    }

    fn parse(&self, text: &str) -> Option<String> {
        let host = text.trim();
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let is_name = (1..=255).contains(&host.len()) && host.chars().all(is_allowed);
        (is_name || host.parse::<IpAddr>().is_ok()).then(|| host.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// This kind takes the path of a directory.
pub struct Directory;

impl ValueKind<PathBuf> for Directory {
    const PLACEHOLDER: &str = "DIR";

    fn expected(&self) -> String {
        "a path".into()
    }

    fn parse(&self, text: &str) -> Option<PathBuf> {
        (!text.is_empty()).then(|| text.into())
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }
}

/// This kind takes the path of a file.
pub struct FileName;

impl ValueKind<PathBuf> for FileName {
    const PLACEHOLDER: &str = "FILE";

    fn expected(&self) -> String {
        Directory.expected()
    }

    fn parse(&self, text: &str) -> Option<PathBuf> {
        Directory.parse(text)
    }

    fn show(&self, value: &PathBuf) -> String {
        Directory.show(value)
    }
}

/// Returns whether `name` is a valid name for a replication group.
pub fn is_group_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=255).contains(&name.len()) && name.chars().all(is_allowed)
}

/// This kind takes the name of a replication group.
pub struct GroupName;

impl ValueKind<String> for GroupName {
    const PLACEHOLDER: &str = "NAME";

    fn expected(&self) -> String {
        "a name of letters, digits and -_.".into()
    }

    fn parse(&self, text: &str) -> Option<String> {
        is_group_name(text).then(|| text.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// Returns whether `text` is a valid user name. A name must be one word in the ACL file and in
/// `CLIENT LIST`.
pub fn is_user_name(text: &str) -> bool {
    (1..=256).contains(&text.len())
        && !text.contains(|letter: char| letter.is_whitespace() || letter.is_control())
}

/// This kind takes the name of an ACL user.
pub struct UserName;

impl ValueKind<String> for UserName {
    const PLACEHOLDER: &str = "NAME";

    fn expected(&self) -> String {
        "a name without spaces".into()
    }

    fn parse(&self, text: &str) -> Option<String> {
        is_user_name(text).then(|| text.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }
}

/// This kind takes a secret, which is never shown. The empty text means no password.
pub struct Password;

impl ValueKind<Option<String>> for Password {
    const PLACEHOLDER: &str = "PASSWORD";
    const IS_SECRET: bool = true;

    fn expected(&self) -> String {
        "text".into()
    }

    fn parse(&self, text: &str) -> Option<Option<String>> {
        Some((!text.is_empty()).then(|| text.into()))
    }

    fn show(&self, value: &Option<String>) -> String {
        value.clone().unwrap_or_default()
    }
}
