//! A command's declaration has three sets of flags, and the rights that it needs on keys.

bitflags::bitflags! {
    /// The flags that Redis has too. `COMMAND INFO` shows them under these names.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Flags: u8 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// The command can add data, so `maxmemory` can refuse it.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        /// The command takes constant or logarithmic time.
        const FAST = 1 << 4;
        const NO_AUTH = 1 << 5;
        const NO_MULTI = 1 << 6;
        const BLOCKING = 1 << 7;
    }
}

bitflags::bitflags! {
    /// The situations that refuse most commands, and in which this command is still accepted.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Allowed: u8 {
        /// A replica's data is incomplete, as during a full resync.
        const WHILE_LOADING = 1;
        /// The connection is subscribed under RESP2, where replies look like messages.
        const WHILE_SUBSCRIBED = 1 << 1;
        /// The connection has run `CHANGES SUBSCRIBE`.
        const WHILE_FOLLOWING_CHANGES = 1 << 2;
        /// `CLIENT PAUSE ALL` is in force. Commands with `ADMIN` or `NO_AUTH` need not say this.
        const WHILE_PAUSED = 1 << 3;
        /// The connection is to the port that serves only replicas.
        const ON_REPLICA_PORT = 1 << 4;
        /// A script calls the command. Data commands need not say this.
        const IN_SCRIPTS = 1 << 5;
    }
}

bitflags::bitflags! {
    /// Further properties of a command that the shard or the server acts on.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Traits: u8 {
        /// The command changes the connection's subscriptions, so it cannot be undone and run again.
        const CHANGES_SUBSCRIPTIONS = 1;
        /// The command's reply is sent even under `CLIENT REPLY OFF` or `SKIP`.
        const ALWAYS_REPLIES = 1 << 1;
        /// The server stops once the command has closed its connection on all shards.
        const STOPS_SERVER = 1 << 2;
        /// Of all shards' replies the client gets the greatest. Otherwise it gets the least, which
        /// is that of the shard that has got least far.
        const GREATEST_REPLY_WINS = 1 << 3;
        /// `INFO` counts the command under `get_commands`.
        const COUNTED_AS_GET = 1 << 4;
        /// `INFO` counts the command under `set_commands`.
        const COUNTED_AS_SET = 1 << 5;
    }
}

bitflags::bitflags! {
    /// The permissions that an ACL user can have on a key.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Rights: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}
