//! Holds a shard's connections to what their users may do.

use super::{Session, Shard};
use crate::commands::{Card, Command, Context, Result, Users, check_access, may_stay_subscribed};
use crate::resp::Request;

impl Shard {
    #[inline]
    pub fn needs_auth(&self, session: &Session) -> bool {
        !session.client.authenticated && !self.host.users.is_open()
    }

    #[inline]
    pub(super) fn check_access(
        &self,
        session: &Session,
        context: Context,
        command: &Command,
        request: Request,
    ) -> Result {
        match self.host.users.skips_checks(session.client.user) {
            true => Ok(()),
            false => check_access(&self.host, &session.client, context, command, request),
        }
    }

    /// Learns of changes to the users. Every connection's card must be up to date, as it is before
    /// its requests run.
    #[inline]
    pub fn update_users(&mut self) {
        if self.host.commons.users.is_newer_than(&self.host.users) {
            self.take_latest_users(None);
        }
    }

    /// The same after a command of this connection, which may have made the change.
    pub(super) fn update_users_for(&mut self, session: &mut Session) {
        if self.host.commons.users.is_newer_than(&self.host.users) {
            self.take_latest_users(Some(session));
        }
    }

    #[cold]
    fn take_latest_users(&mut self, running: Option<&mut Session>) {
        let old = std::mem::replace(&mut self.host.users, self.host.commons.users.latest());
        let running_id = running.as_ref().map(|session| session.client.id);
        for card in self.roster().cards() {
            if Some(card.id) != running_id && !self.may_stay(&card, &old) {
                self.roster().disconnect(card.id);
            }
        }
        if let Some(Session { client, .. }) = running {
            client.closing |= !self.may_stay(&Card::of(client), &old);
        }
    }

    /// What is sent without a request was checked only when it was asked for.
    fn may_stay(&self, card: &Card, old: &Users) -> bool {
        let Some(user) = self.host.users.get(card.user) else {
            return false;
        };
        old.get(card.user)
            .is_some_and(|old| old.grants == user.grants)
            || (card.link.is_none()
                && !card.follows_changes
                && may_stay_subscribed(&self.host.commons.broker, card.id, user))
    }
}
