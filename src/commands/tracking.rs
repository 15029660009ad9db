//! Client-side caching (Redis: `tracking.c`). Some clients turn it on without being asked.
//!
//! No key is ever read or changed here, so the only invalidation is the one that follows a flush.

use super::arguments::{SYNTAX_ERROR, integer, keyword, shown};
use crate::client::{Client, ClientId, Tracking, TrackingMode};
use crate::command_table::CommandId;
use crate::output::Bin;
use crate::resp::{Argv, Protocol};
use crate::server::{Outcome, Server, Stop};

/// Each prefix is compared with every other.
const MOST_PREFIXES: usize = 256;
const MOST_PREFIX_BYTES: usize = 64 * 1024;

/// The options of CLIENT TRACKING, as they were given.
#[derive(Default)]
struct Options<'a> {
    redirect: Option<u64>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

/// `CLIENT TRACKING ON|OFF [REDIRECT id] [PREFIX prefix]... [BCAST] [OPTIN] [OPTOUT] [NOLOOP]`
/// (Redis: `enableTracking`).
///
/// Asks to be told when cached keys change. With no keys here, only a flush ever sends such news,
/// but a library that caches cannot connect without this.
pub fn tracking(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let options = parse_options(server, argv)?;
    let client = &mut server.clients[id];
    if argv.is(2, "on") {
        turn_on(client, &options)?;
    } else if argv.is(2, "off") {
        client.tracking = None;
    } else {
        return Err(SYNTAX_ERROR.into());
    }
    server.clients.reply(id).ok();
    Ok(())
}

/// As in Redis, the options are read before the ON or OFF, so their errors come first.
fn parse_options<'a>(server: &Server, argv: &Argv<'a>) -> Result<Options<'a>, Stop> {
    let mut options = Options::default();
    let mut words = argv.from(3);
    while let Some(word) = words.next() {
        const NAMES: [&str; 6] = ["redirect", "prefix", "bcast", "optin", "optout", "noloop"];
        match keyword(word, &NAMES).ok_or(SYNTAX_ERROR)? {
            "redirect" => {
                let number = words.next().ok_or(SYNTAX_ERROR)?;
                if options.redirect.is_some() {
                    return Err("ERR A client can only redirect to a single other client".into());
                }
                let number = integer(number)?.cast_unsigned();
                if server.clients.by_number(number).is_none() {
                    return Err("ERR The client ID you want redirect to does not exist".into());
                }
                options.redirect = Some(number);
            }
            "prefix" => options.prefixes.push(words.next().ok_or(SYNTAX_ERROR)?),
            "bcast" => options.broadcast = true,
            "optin" => options.opt_in = true,
            "optout" => options.opt_out = true,
            _ => options.no_loop = true,
        }
    }
    Ok(options)
}

/// Tracking that is already on takes the new options, and adds the new prefixes to its own.
fn turn_on(client: &mut Client, options: &Options) -> Outcome {
    let current = client.tracking.as_deref();
    let mode = choose_mode(current.map(|tracking| tracking.mode), options)?;
    check_prefixes(current, &options.prefixes)?;

    let tracking = client.tracking.get_or_insert_default();
    tracking.mode = mode;
    tracking.no_loop = options.no_loop;
    tracking.redirect = options.redirect;
    tracking.is_redirect_broken = false;
    for prefix in &options.prefixes {
        tracking.prefixes.insert(prefix.to_vec());
    }
    // The empty prefix stands for all keys.
    if options.broadcast && options.prefixes.is_empty() {
        tracking.prefixes.insert(Vec::new());
    }
    Ok(())
}

/// The mode that the options ask for. A client that already tracks cannot change to a contrary one,
/// as its cache was filled under the old.
fn choose_mode(current: Option<TrackingMode>, options: &Options) -> Result<TrackingMode, Stop> {
    use TrackingMode::{Broadcast, OptIn, OptOut, Read};
    let cannot_switch = |what| {
        Stop::from(format!(
            "ERR You can't switch {what} before disabling tracking for this client, and then \
             re-enabling it with a different mode."
        ))
    };
    if !options.broadcast && !options.prefixes.is_empty() {
        return Err("ERR PREFIX option requires BCAST mode to be enabled".into());
    }
    if current.is_some_and(|mode| (mode == Broadcast) != options.broadcast) {
        return Err(cannot_switch("BCAST mode on/off"));
    }
    match (options.broadcast, options.opt_in, options.opt_out) {
        (true, false, false) => Ok(Broadcast),
        (true, _, _) => Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into()),
        (_, true, true) => Err("ERR You can't specify both OPTIN mode and OPTOUT mode".into()),
        (_, true, _) if current != Some(OptOut) => Ok(OptIn),
        (_, _, true) if current != Some(OptIn) => Ok(OptOut),
        (_, false, false) => Ok(Read),
        _ => Err(cannot_switch("OPTIN/OPTOUT mode")),
    }
}

/// No prefix of a client may begin with another, or one change of a key would be told twice.
fn check_prefixes(current: Option<&Tracking>, new: &[&[u8]]) -> Outcome {
    let existing = current.iter().flat_map(|tracking| &tracking.prefixes);
    let existing = Vec::from_iter(existing.map(Vec::as_slice));
    let bytes: usize = existing.iter().chain(new).map(|prefix| prefix.len()).sum();
    if existing.len() + new.len() > MOST_PREFIXES || bytes > MOST_PREFIX_BYTES {
        let limits = format!("{MOST_PREFIXES} prefixes, of {MOST_PREFIX_BYTES} bytes in all");
        return Err(format!("ERR A client can track at most {limits}").into());
    }
    for (at, prefix) in new.iter().enumerate() {
        check_overlap(prefix, &existing, "an existing")?;
        check_overlap(prefix, &new[at + 1..], "another provided")?;
    }
    Ok(())
}

/// `which` is what the error calls the `others`.
fn check_overlap(prefix: &[u8], others: &[&[u8]], which: &str) -> Outcome {
    let overlaps = |other: &&&[u8]| other.starts_with(prefix) || prefix.starts_with(other);
    let Some(other) = others.iter().find(overlaps) else {
        return Ok(());
    };
    let parts = [
        b"ERR Prefix '",
        shown(prefix, MOST_PREFIX_BYTES),
        b"' overlaps with ",
        which.as_bytes(),
        b" prefix '",
        shown(other, MOST_PREFIX_BYTES),
        b"'. Prefixes for a single client must not overlap.",
    ];
    Err(parts.concat().into())
}

/// `CLIENT CACHING YES|NO`.
///
/// Makes the next command an exception to OPTIN or OPTOUT.
pub fn caching(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let tracking = server.clients[id].tracking.as_mut().ok_or(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
         OPTOUT mode enabled",
    )?;
    let only_valid = |answer, mode| {
        let condition = format!("tracking is enabled in {mode} mode");
        format!("ERR CLIENT CACHING {answer} is only valid when {condition}.").into()
    };
    match (keyword(&argv[2], &["yes", "no"]), tracking.mode) {
        (Some("yes"), TrackingMode::OptIn) | (Some("no"), TrackingMode::OptOut) => {}
        (Some("yes"), _) => return Err(only_valid("YES", "OPTIN")),
        (Some(_), _) => return Err(only_valid("NO", "OPTOUT")),
        (None, _) => return Err(SYNTAX_ERROR.into()),
    }
    tracking.has_exception = true;
    server.clients.reply(id).ok();
    Ok(())
}

/// What CLIENT CACHING said holds for one command or one transaction, CLIENT's own aside.
#[inline]
pub fn end_exception(server: &mut Server, id: ClientId, number: CommandId) {
    let client = &mut server.clients[id];
    if let Some(tracking) = &mut client.tracking
        && !client.phase.is_in_transaction()
        && !server.commands[number].name.starts_with("client|")
    {
        tracking.has_exception = false;
    }
}

/// `CLIENT GETREDIR`.
///
/// The id of the client that gets the invalidations: 0 for the caller itself, -1 if it does not
/// track.
pub fn getredir(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let redirect = server.clients[id].tracking_redirect();
    server.clients.reply(id).integer(redirect);
    Ok(())
}

/// `CLIENT TRACKINGINFO`.
///
/// The options that CLIENT TRACKING was given, as a map.
pub fn trackinginfo(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let client = &server.clients[id];
    let redirect = client.tracking_redirect();
    let flags = client.tracking.as_deref().map_or(vec!["off"], flags_of);
    let prefixes = client.tracking.iter().flat_map(|it| it.prefixes.clone());
    let prefixes = Vec::from_iter(prefixes);

    let mut reply = server.clients.reply(id);
    reply.map(3).bulk("flags").set(flags.len());
    for flag in flags {
        reply.bulk(flag);
    }
    reply.bulk("redirect").integer(redirect);
    reply.bulk("prefixes").bulks(prefixes);
    Ok(())
}

/// A client's options, in the words of TRACKINGINFO.
fn flags_of(tracking: &Tracking) -> Vec<&'static str> {
    let mut flags = vec!["on"];
    flags.extend_from_slice(match (tracking.mode, tracking.has_exception) {
        (TrackingMode::Read, _) => &[],
        (TrackingMode::Broadcast, _) => &["bcast"],
        (TrackingMode::OptIn, false) => &["optin"],
        (TrackingMode::OptIn, true) => &["optin", "caching-yes"],
        (TrackingMode::OptOut, false) => &["optout"],
        (TrackingMode::OptOut, true) => &["optout", "caching-no"],
    });
    flags.extend(tracking.no_loop.then_some("noloop"));
    flags.extend(tracking.is_redirect_broken.then_some("broken_redirect"));
    flags
}

/// Tells every tracking client to drop its whole cache (Redis: `trackingInvalidateKeysOnFlush`).
pub fn invalidate_all(server: &mut Server) {
    for id in server.clients.select(|client| client.tracking.is_some()) {
        invalidate(server, id);
    }
}

/// Tells one client, or the one that it redirects to (Redis: `sendTrackingMessage`).
fn invalidate(server: &mut Server, id: ClientId) {
    let client = &server.clients[id];
    let redirect = client.tracking.as_ref().and_then(|it| it.redirect);
    let speaks_resp3 = client.protocol == Protocol::Resp3;
    // The list of keys is a null, spelt in the protocol of the client that tracks.
    let all_keys = if speaks_resp3 { "_\r\n" } else { "$-1\r\n" };

    let receiver = match redirect.map(|number| (number, server.clients.by_number(number))) {
        None => id,
        Some((_, Some(receiver))) => receiver,
        Some((number, None)) => {
            // The receiver is gone, so the client must learn that its cache can no longer be
            // trusted.
            if let Some(tracking) = &mut server.clients[id].tracking {
                tracking.is_redirect_broken = true;
            }
            if speaks_resp3 {
                let frame = format!(">2\r\n$21\r\ntracking-redir-broken\r\n:{number}\r\n");
                push(server, id, &frame);
            }
            return;
        }
    };
    // RESP2 has no pushes, so there it goes as a message, and only to a subscriber.
    let head = match server.clients[receiver].protocol {
        Protocol::Resp3 => ">2\r\n$10\r\ninvalidate\r\n",
        Protocol::Resp2 if redirect.is_some() && server.clients[receiver].is_subscribed() => {
            "*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n"
        }
        Protocol::Resp2 => return,
    };
    push(server, receiver, &[head, all_keys].concat());
}

/// Sends a frame the way that a message goes: within the limits, and never inside EXEC's reply.
fn push(server: &mut Server, id: ClientId, frame: &str) {
    let clients = &mut server.clients;
    if clients.receiving(id).is_some() {
        let write = |block: &mut Vec<u8>| block.extend_from_slice(frame.as_bytes());
        let span = clients.blocks.store(Bin::SCRAPS, frame.len(), write);
        clients.send_shared(id, span);
        clients.blocks.release(span);
    }
}
