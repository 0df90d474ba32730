//! git's packet lines, and the commands with which a push starts.

use crate::request::{GitAction, RefUpdate};
use std::collections::{HashMap, HashSet};

pub const FLUSH: &[u8] = b"0000";
/// What a push's input starts with, unless it is empty.
pub const PACK: &[u8] = b"PACK";
/// The most data in one packet.
pub const LONGEST: usize = 65516;

/// The feature by which options follow the commands.
const OPTIONS: &str = "push-options";
/// None of these lets the input say more than a pack does.
const FEATURES: [&str; 9] = [
    "agent",
    "atomic",
    "delete-refs",
    "object-format",
    "ofs-delta",
    "quiet",
    "report-status",
    "report-status-v2",
    "side-band-64k",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("git's packet lines are malformed")]
pub struct Malformed;

#[derive(Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Data(&'a [u8]),
    Flush,
    /// Version 2's delimiter or end of response.
    Mark,
}

/// The start of a push.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commands {
    /// Empty for the probe that git sends before a large push.
    pub updates: Vec<RefUpdate>,
    pub features: Vec<String>,
    pub options: Vec<String>,
    pub shallow: Vec<String>,
}

impl From<Commands> for GitAction {
    fn from(Commands { updates, features, options, shallow }: Commands) -> Self {
        Self::Push { updates, features, options: options.into(), shallow: shallow.into() }
    }
}

/// Appends `data` as one packet, or as several if it is past [`LONGEST`].
pub fn write(data: &[u8], into: &mut Vec<u8>) {
    data.chunks(LONGEST).for_each(|part| write_one(part, into));
}

fn write_one(data: &[u8], into: &mut Vec<u8>) {
    into.extend(format!("{:04x}", data.len() + 4).bytes());
    into.extend(data);
}

/// The first packet and what follows it. Absent until the packet is whole.
pub fn read(bytes: &[u8]) -> Result<Option<(Packet<'_>, &[u8])>, Malformed> {
    let Some((digits, rest)) = bytes.split_first_chunk::<4>() else { return Ok(None) };
    let mut length = [0; 2];
    hex::decode_to_slice(digits, &mut length).map_err(|_| Malformed)?;
    Ok(match usize::from(u16::from_be_bytes(length)) {
        0 => Some((Packet::Flush, rest)),
        1 | 2 => Some((Packet::Mark, rest)),
        3 => return Err(Malformed),
        length => rest.split_at_checked(length - 4).map(|(data, rest)| (Packet::Data(data), rest)),
    })
}

/// What an executor sends before the pack: all that was approved, the harmless features, and the flush
/// after which a server takes nothing but the pack. Empty for any action but a push.
pub fn write_commands(push: &GitAction) -> Vec<u8> {
    let mut bytes = Vec::new();
    let GitAction::Push { updates, features, options, shallow } = push else { return bytes };
    let known = |feature: &&str| FEATURES.contains(&feature.split('=').next().unwrap_or(""));
    let features = features.iter().map(String::as_str).filter(known);
    let features = features.chain((!options.is_empty()).then_some(OPTIONS));
    let features = features.fold("\0".to_owned(), |all, one| all + " " + one);
    for commit in shallow {
        write(format!("shallow {commit}\n").as_bytes(), &mut bytes);
    }
    for (index, RefUpdate { old, new, name }) in updates.iter().enumerate() {
        let features = if index == 0 { &*features } else { "" };
        write(format!("{old} {new} {name}{features}").as_bytes(), &mut bytes);
    }
    bytes.extend(FLUSH);
    if !options.is_empty() {
        options.iter().for_each(|option| write_one(option.as_bytes(), &mut bytes));
        bytes.extend(FLUSH);
    }
    bytes
}

/// The commands and options of a client's push, and what follows them. Absent until they are whole.
pub fn read_commands(mut bytes: &[u8]) -> Result<Option<(Commands, &[u8])>, Malformed> {
    let mut commands = Commands::default();
    let Some(lines) = take_lines(&mut bytes)? else { return Ok(None) };
    for line in lines {
        let (command, features) = line.split_once('\0').unwrap_or((line, ""));
        commands.features.extend(features.split_ascii_whitespace().map(String::from));
        match Vec::from_iter(command.split(' '))[..] {
            ["shallow", commit] => commands.shallow.push(commit.into()),
            [old, new, name] => commands.updates.push(RefUpdate {
                old: old.into(),
                new: new.into(),
                name: name.into(),
            }),
            _ => return Err(Malformed),
        }
    }
    if commands.features.iter().any(|feature| feature == OPTIONS) {
        let Some(options) = take_lines(&mut bytes)? else { return Ok(None) };
        commands.options.extend(options.into_iter().map(String::from));
    }
    Ok(Some((commands, bytes)))
}

/// Takes the lines up to a flush off `bytes`. Absent until that has come.
fn take_lines<'a>(bytes: &mut &'a [u8]) -> Result<Option<Vec<&'a str>>, Malformed> {
    let mut lines = Vec::new();
    while let Some((packet, rest)) = read(bytes)? {
        *bytes = rest;
        let line = match packet {
            Packet::Data(line) => str::from_utf8(line).map_err(|_| Malformed)?,
            Packet::Flush => return Ok(Some(lines)),
            Packet::Mark => return Err(Malformed),
        };
        lines.push(line.strip_suffix('\n').unwrap_or(line));
    }
    Ok(None)
}

/// The lines of an advertisement that name a ref of this push: a commit and the name. Absent unless
/// the list is whole, since a ref that is missing from part of it would look deleted.
pub fn pushed_refs(mut advertisement: &[u8], updates: &[RefUpdate]) -> Option<String> {
    let pushed = HashSet::<_>::from_iter(updates.iter().map(|update| update.name.as_str()));
    let (mut lines, mut begun) = (String::new(), false);
    loop {
        let (packet, rest) = read(advertisement).ok()??;
        advertisement = rest;
        let line = match packet {
            Packet::Flush if begun => return Some(lines),
            Packet::Data(line) if line.starts_with(b"ERR ") => return None,
            Packet::Data(line) => String::from_utf8_lossy(line),
            _ => continue,
        };
        // The features follow the first ref, also in an empty repository.
        begun |= line.contains('\0');
        let line = line.split(['\0', '\n']).next().unwrap_or_default();
        if line.split_once(' ').is_some_and(|(_, name)| pushed.contains(name)) {
            lines.extend([line, "\n"]);
        }
    }
}

/// Whether these [`pushed_refs`] show each ref at its new commit, or gone if it was deleted.
pub fn are_applied(updates: &[RefUpdate], refs: &str) -> bool {
    let lines = refs.lines().filter_map(|line| line.split_once(' '));
    let now = HashMap::<_, _>::from_iter(lines.map(|(commit, name)| (name, commit)));
    updates.iter().all(|RefUpdate { new, name, .. }| match now.get(&**name) {
        Some(commit) => commit.eq_ignore_ascii_case(new),
        None => new.bytes().all(|digit| digit == b'0'),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::test_runner::{Config, RngSeed};
    use proptest::{collection::vec, proptest};

    #[test]
    fn only_a_whole_advertisement_says_where_refs_stand() {
        let (old, new) = ("1".repeat(40), "0".repeat(40));
        let line = format!("{old} refs/heads/old\n");
        let deletion = [RefUpdate { old: old.clone(), new, name: "refs/heads/old".into() }];
        let mut list = b"001f# service=git-receive-pack\n0000".to_vec();
        write(format!("{old} refs/heads/main\0atomic\n").as_bytes(), &mut list);
        let failed = [&list[..], b"0008ERR 0000"].concat();
        write(line.as_bytes(), &mut list);
        list.extend(FLUSH);
        assert_eq!(pushed_refs(&list, &deletion), Some(line));
        let parts = (0..list.len()).map(|end| &list[..end]);
        for other in parts.chain([&failed[..], b"<html>Sign in</html>"]) {
            assert_eq!(pushed_refs(other, &deletion), None);
        }
    }

    #[test]
    fn commands_read_back_as_written_but_for_features_that_take_more_input() {
        let config = Config { rng_seed: RngSeed::Fixed(1), cases: 64, ..Config::default() };
        let parts =
            (vec("refs/[a-z/]{1,9}", 1..4), vec("[ -~é]{0,9}", 0..4), vec("[0-9]{40}", 0..3));
        proptest!(config, |((names, options, shallow) in parts)| {
            let update = |name| RefUpdate { old: "0".repeat(40), new: "a".repeat(40), name };
            let updates = Vec::from_iter(names.into_iter().map(update));
            let features = ["agent=git/2", "push-cert=1", OPTIONS].map(String::from).into();
            let mut commands = Commands { updates, features, options, shallow };
            let bytes = [&write_commands(&commands.clone().into()), PACK].concat();
            commands.features = vec!["agent=git/2".into()];
            commands.features.extend((!commands.options.is_empty()).then(|| OPTIONS.into()));
            assert_eq!(read_commands(&bytes), Ok(Some((commands, PACK))));
            assert!((0..bytes.len() - 4).all(|cut| read_commands(&bytes[..cut]) == Ok(None)));
        });
    }

    #[test]
    fn a_bad_length_or_a_signed_push_is_malformed() {
        for bytes in ["0003", "+004", "PACK", "0001", "000dpush-cert0000"] {
            assert_eq!(read_commands(bytes.as_bytes()), Err(Malformed), "{bytes}");
        }
    }
}
