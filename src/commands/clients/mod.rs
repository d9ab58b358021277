//! The subcommands of `CLIENT` that look at connections, end them and hold them up.

mod card;

use self::card::ClientType;
pub use self::card::{Card, listed_bytes};
use super::replication::timeout_ms;
use super::{Args, CommandError, Control, Result};
use crate::resp::{excerpt, parse_i64};

#[derive(Clone, Copy)]
pub struct Pause {
    /// An elapsed time.
    pub until_ms: u64,
    pub holds_reads: bool,
}

/// The one on file is from before the requests in hand.
fn own_card(cx: &Control) -> Card {
    let mut card = (cx.host.card(cx.client.id)).unwrap_or_else(|| Card::of(cx.client));
    card.update(cx.client, cx.reply.is_resp3(), cx.host.now_micros() / 1000);
    card.is_blocked = false;
    card
}

fn all_cards(cx: &Control) -> Vec<Card> {
    let mut cards = cx.host.cards();
    if let Some(own) = cards.iter_mut().find(|card| card.id == cx.client.id) {
        *own = own_card(cx);
    }
    cards
}

pub fn info(cx: &mut Control, _: Args) -> Result {
    let line = own_card(cx).line(cx.host);
    cx.reply.text(&(line + "\n"));
    Ok(())
}

pub fn list(cx: &mut Control, mut args: Args) -> Result {
    let mut cards = all_cards(cx);
    if args.len() == 2 && args.keyword("TYPE") {
        let wanted = parse_type(&mut args)?;
        cards.retain(|card| card.client_type(cx.host) == wanted);
    } else if args.len() >= 2 && args.keyword("ID") {
        let invalid = || CommandError::fixed("ERR Invalid client ID");
        let ids = args
            .by_ref()
            .map(|word| parse_i64(word).ok_or_else(invalid));
        let ids: std::collections::HashSet<_> = ids.collect::<Result<_>>()?;
        cards.retain(|card| ids.contains(&(card.id as i64)));
    }
    args.finish()?;
    let mut text = String::new();
    for card in cards {
        text = text + &card.line(cx.host) + "\n";
        if !cx.reply.has_room(text.len()) {
            break;
        }
    }
    cx.reply.text(&text);
    Ok(())
}

fn parse_type(args: &mut Args) -> Result<ClientType> {
    let types = [
        ("NORMAL", ClientType::Normal),
        ("REPLICA", ClientType::Replica),
        ("SLAVE", ClientType::Replica),
        ("MASTER", ClientType::Master),
        ("PUBSUB", ClientType::PubSub),
    ];
    args.one_of(&types).ok_or_else(|| {
        let name = excerpt(args.next().unwrap_or_default());
        CommandError::new(format!("ERR Unknown client type '{name}'"))
    })
}

pub fn kill(cx: &mut Control, mut args: Args) -> Result {
    let (mut cards, is_old_form) = (all_cards(cx), args.len() == 1);
    let mut spares_self = !is_old_form;
    if !is_old_form && !args.len().is_multiple_of(2) {
        return Err(CommandError::SYNTAX);
    }
    while !args.is_empty() {
        if is_old_form || args.keyword("ADDR") {
            let address = args.bytes()?;
            cards.retain(|card| card.address.to_string().as_bytes() == address);
        } else if args.keyword("LADDR") {
            let address = args.bytes()?;
            cards.retain(|card| card.local_address.to_string().as_bytes() == address);
        } else if args.keyword("ID") {
            let id = args.at_least(
                1,
                CommandError::fixed("ERR client-id should be greater than 0"),
            )?;
            cards.retain(|card| card.id == id as u64);
        } else if args.keyword("TYPE") {
            let wanted = parse_type(&mut args)?;
            cards.retain(|card| card.client_type(cx.host) == wanted);
        } else if args.keyword("USER") {
            let name = args.bytes()?;
            let missing = || CommandError::new(format!("ERR No such user '{}'", excerpt(name)));
            let user = cx.host.users().id_of(name).ok_or_else(missing)?;
            cards.retain(|card| card.user == user);
        } else if args.keyword("MAXAGE") {
            let age = args.at_least(
                1,
                CommandError::fixed("ERR maxage should be greater than 0"),
            )?;
            let now_ms = cx.host.now_micros() / 1000;
            cards.retain(|card| now_ms.saturating_sub(card.connected_at_ms) / 1000 >= age as u64);
        } else if args.keyword("SKIPME") {
            spares_self =
                (args.one_of(&[("YES", true), ("NO", false)])).ok_or(CommandError::SYNTAX)?;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    cards.retain(|card| !spares_self || card.id != cx.client.id);
    for card in &cards {
        match card.id == cx.client.id {
            true => cx.client.closing = true,
            false => cx.host.disconnect(card.id),
        }
    }
    match (is_old_form, cards.len()) {
        (true, 0) => return Err(CommandError::fixed("ERR No such client")),
        (true, _) => cx.reply.ok(),
        (false, count) => cx.reply.count(count),
    }
    Ok(())
}

/// As in Redis, a second pause can only make the first longer and stricter.
pub fn pause(cx: &mut Control, mut args: Args) -> Result {
    let ms = timeout_ms(&mut args)?;
    let holds_reads = args.optional_count(|args| {
        let mode = args.one_of(&[("WRITE", false), ("ALL", true)]);
        mode.ok_or(CommandError::fixed(
            "ERR CLIENT PAUSE mode must be WRITE or ALL",
        ))
    })?;
    let mut new = Pause {
        until_ms: cx.host.elapsed_ms() + ms,
        holds_reads: holds_reads.unwrap_or(true),
    };
    if let Some(old) = cx.host.pause() {
        new.until_ms = new.until_ms.max(old.until_ms);
        new.holds_reads |= old.holds_reads;
    }
    *cx.host.pause() = Some(new);
    cx.reply.ok();
    Ok(())
}

pub fn unpause(cx: &mut Control, _: Args) -> Result {
    *cx.host.pause() = None;
    cx.reply.ok();
    Ok(())
}
