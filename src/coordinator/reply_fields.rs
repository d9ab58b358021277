//! Several of a coordinator's commands reply with a map of text fields.

use crate::resp::Reply;

/// These are the names and values of a reply that is a map.
pub type ReplyFields = Vec<(&'static str, String)>;

pub fn write_fields(fields: &ReplyFields, reply: &mut Reply) {
    reply.map(fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}
