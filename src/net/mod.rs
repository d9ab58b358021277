//! The server and the coordinator share this networking code: TLS, accepting and dialling
//! connections, the framed links between servers, and the HTTP endpoints for monitoring.

pub mod dial;
pub mod frame;
pub mod http;
pub mod link;
pub mod listener;
pub mod socket_options;
pub mod timeout;
pub mod tls;
