//! The coordinators agree on decisions through Raft. This folder is the only one that uses
//! openraft, and the rest of the coordinator sees it as the type [`Consensus`].
//!
//! | Part | Files |
//! |---|---|
//! | The Raft node | `node`, `types` |
//! | Coming back with an empty or an old directory | `recovery` |
//! | Storage | `store` is openraft's view, `file` writes, and `stored` and `stored_v1` are the formats |
//! | Calls | `network` is openraft's view, and `peer_client` keeps the connections |

mod file;
mod network;
mod node;
mod peer_client;
mod recovery;
mod store;
mod stored;
mod stored_v1;
mod types;

pub use self::node::{Consensus, ProposalError};
pub use self::peer_client::request_kind;
