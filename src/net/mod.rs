//! The server and the coordinator share this networking code: TLS, accepting and dialling
//! connections, and the framed links between servers.

pub mod dial;
pub mod frame;
pub mod link;
pub mod listener;
pub mod socket_options;
mod timeout;
pub mod tls;
