//! A running server can be read over the network, as if its data directory were a read-only disk.
//! So `backup` and `repair --from` work on a server with the code that works on a directory.

mod disk;
mod url;

pub use self::disk::RemoteServer;
pub use self::url::is_server_url;
