//! Tells `SLOWLOG` and `MONITOR` of the commands that run.

use super::{Session, Shard};
use crate::commands::{Command, Flags, Scope, monitor_line, note_slow};
use crate::resp::Request;

impl Shard {
    /// A command that runs on all shards is shown by that of its client.
    fn shows(&self, session: &Session, command: &Command) -> bool {
        !matches!(command.scope, Scope::Server | Scope::ServerInTurn)
            || self.commons().home_of(session.client.id) == self.index()
    }

    /// To be called before the command runs. The line goes with its messages, and so is dropped if
    /// it is undone or has to run again. Gives the size of the line.
    #[inline]
    pub(super) fn tell_monitors(
        &mut self,
        session: &Session,
        is_in_script: bool,
        command: &Command,
        request: Request,
    ) -> usize {
        if !self.host.commons.broker.has_monitors()
            || command.flags.contains(Flags::ADMIN)
            || session.client.waiting.is_some()
            || !self.shows(session, command)
        {
            return 0;
        }
        let line = monitor_line(
            &session.client,
            is_in_script,
            command,
            request,
            self.now_micros,
        );
        let len = line.payload.len();
        self.draft.messages.push(line);
        len
    }

    /// A command's time starts where that of the one before it ended, which saves reading the clock twice.
    #[inline]
    pub(super) fn time_command(&mut self, session: &Session, command: &Command, request: Request) {
        let Some(slow_micros) = self.config().slowlog_log_slower_than else {
            return;
        };
        let now = self.host.clock.elapsed_micros();
        let micros = now - std::mem::replace(&mut self.command_start_micros, now);
        if micros >= slow_micros && self.shows(session, command) {
            note_slow(&self.host, &session.client, command, request, micros);
        }
    }
}
