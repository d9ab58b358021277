//! The coordinators agree on decisions through Raft. This folder is the only one that uses
//! openraft, and the rest of the coordinator sees it as the type [`Consensus`].

mod network;
mod node;
mod store;
mod types;

pub use self::network::{PeerClient, request_kind};
pub use self::node::{Consensus, ProposalError};
