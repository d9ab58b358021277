//! The setting `notify-keyspace-events` names classes of keyspace notification by letters.

use super::kind::ValueKind;

bitflags::bitflags! {
    /// This is a set of classes of notification. The bits are in the order of `LETTERS`.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct EventClasses: u16 {
        const GENERIC = 1;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const ZSET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        /// JSON and Bloom filters, which are modules in Redis.
        const MODULE = 1 << 9;
        const NEW = 1 << 10;
        const KEYSPACE = 1 << 11;
        const KEYEVENT = 1 << 12;
        const KEY_MISS = 1 << 13;
    }
}

const LETTERS: &str = "g$lshzxetdnKEm";
/// The classes that the letter `A` stands for.
const USUAL: &str = "g$lshzxetd";

/// This kind takes Redis's letters for [`EventClasses`].
pub struct EventLetters;

impl ValueKind<EventClasses> for EventLetters {
    const PLACEHOLDER: &str = "LETTERS";

    fn expected(&self) -> String {
        format!("letters from A{LETTERS}")
    }

    fn parse(&self, text: &str) -> Option<EventClasses> {
        let class = |letter| Some(EventClasses::from_bits_retain(1 << LETTERS.find(letter)?));
        text.trim().replace('A', USUAL).chars().map(class).collect()
    }

    fn show(&self, value: &EventClasses) -> String {
        let letters = LETTERS
            .char_indices()
            .filter(|(bit, _)| value.bits() >> bit & 1 == 1);
        String::from_iter(letters.map(|(_, letter)| letter)).replace(USUAL, "A")
    }
}
