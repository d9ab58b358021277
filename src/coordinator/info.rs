//! This module writes a coordinator's `INFO`, which tells an operator the state of each group.

use std::fmt::Write;

use super::state::Coordinator;
use crate::config::Endpoint;
use crate::resp::REDIS_VERSION;

impl Coordinator {
    /// Returns the text of `INFO`.
    pub fn info(&self) -> String {
        let groups = self.groups.borrow().clone();
        let leader = self.leader().map(|id| id.to_string()).unwrap_or_default();
        let failovers: u64 = groups.values().map(|group| group.failovers).sum();
        let mut text = format!(
            "# Coordinator\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\n\
             coordinator_id:{}\r\nleader_id:{leader}\r\nis_leader:{}\r\nfailovers_total:{failovers}\r\n",
            self.settings.id,
            u8::from(self.is_leader()),
        );
        for (name, group) in groups.iter().filter(|(_, group)| !group.is_removed()) {
            let status = self.group_status(name, group);
            let state = status.state.name();
            // Clients split the line at commas and at equals signs.
            let reason = status.reason.map(|text| {
                format!(
                    ",reason={}",
                    text.replace(|it: char| it.is_control() || ",=".contains(it), " ")
                )
            });
            let reason = reason.unwrap_or_default();
            let primary = group.primary().map(Endpoint::to_string).unwrap_or_default();
            let answering = self.reports(name, group).len();
            let members = group.members.len();
            let epoch = group.epoch;
            write!(
                text,
                "group_{name}:primary={primary},epoch={epoch},members_answering={answering}/{members},state={state}{reason}\r\n"
            )
            .expect("a string takes every write");
        }
        text + "\r\n" + &self.sentinel_info()
    }
}
