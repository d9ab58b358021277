//! The ACL engine knows the users, and decides what each may do.
//!
//! Its rules are about commands, so it reads the command table. The `ACL` command is in `admin::acl`.

mod denials;
mod grants;
mod missing;
mod stored;
mod user;
mod users;

pub use self::denials::{Denials, DeniedAttempt};
pub use self::grants::Grants;
pub use self::missing::AccessContext;
pub use self::stored::{StoredUsers, stored_rules};
pub use self::user::{User, hash_password, may_stay_subscribed};
pub use self::users::{DEFAULT_USER, SharedUsers, UserId, Users};
