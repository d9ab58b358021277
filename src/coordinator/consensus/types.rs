//! This module names the types that openraft is used with.

use openraft::BasicNode;

use crate::coordinator::decision::Decision;

openraft::declare_raft_types!(
    /// These are the types that openraft is used with. The response to a decision says whether the
    /// decision has taken effect.
    pub RaftTypes:
        D = Decision,
        R = bool,
        NodeId = u64,
        Node = BasicNode,
        SnapshotData = std::io::Cursor<Vec<u8>>,
);
