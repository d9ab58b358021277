//! Published messages travel between servers on links of their own, one for each pair of servers.
//!
//! A replica dials the server that it follows, and in a cluster a server that follows none dials
//! every other group. `pubsub::Router` decides which messages go on which link. Nothing is stored
//! or sent again, so a message that is published while a link is down does not cross it.

mod accept;
mod delivery;
mod dialer;
mod link;
mod sources;
mod wire;
mod write_barrier;

pub use self::accept::{serve_link, take_link_request};
pub use self::dialer::start;
