//! What the verified facts on a card do not establish.

use super::Broker;
use super::cards::{Card, Topic};
use protocol::caller::{Executable, OnDisk};
use protocol::ids::OperationId;
use protocol::messages::desk::{Caution, Who};
use protocol::outcome::State;

/// By file name, without a version. A name earns a caution, never trust.
const GENERIC: [(Caution, &str); 3] = [
    (Caution::Shell, "ash bash busybox csh dash elvish fish ksh mksh nu pwsh sh tcsh zsh"),
    (
        Caution::Launcher,
        "bwrap cargo disclaimer doas env firejail flatpak-spawn gmake init launchd login make nice nohup npm npx \
         runuser screen script setsid sshd sshd-session su sudo systemd time timeout tmux uv uvx xargs",
    ),
    (
        Caution::Interpreter,
        "bun deno dotnet electron java lua node nodejs osascript perl php pypy python ruby tclsh",
    ),
];

impl Broker {
    pub(super) fn cautions(&self, card: &Card, who: &Who) -> Vec<Caution> {
        let executable = who.verified.executable.as_ref();
        let mut cautions = executable.map_or_else(|| vec![Caution::Unreadable], of_executable);
        let mut others =
            self.sessions.iter().filter(|(id, session)| **id != card.session && !session.revoked);
        if !matches!(card.topic, Topic::Settle(_))
            && others.any(|(_, other)| other.who.verified.pid == who.verified.pid)
        {
            cautions.push(Caution::SecondSession);
        }
        if matches!(card.topic, Topic::Operation(id) if self.repeats(id) == Some(true)) {
            cautions.push(Caution::Repeat);
        }
        cautions
    }

    fn repeats(&self, id: OperationId) -> Option<bool> {
        let operation = self.operations.get(&id)?;
        let (session, (_, request)) =
            (self.sessions.get(&operation.session)?, operation.object.and(operation.hash)?);
        let mut earlier =
            session.ended.iter().chain(&session.open).filter_map(|id| self.operations.get(id));
        Some(earlier.any(|earlier| {
            earlier.hash.is_some_and(|(_, sent)| sent == request)
                && matches!(earlier.state(), State::Executing | State::Completed)
        }))
    }
}

fn of_executable(executable: &Executable) -> Vec<Caution> {
    let file = executable.path.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let name = file.split(|c: char| c.is_ascii_digit() || c == '.').next().unwrap_or_default();
    let generic = GENERIC.iter().filter(|(_, names)| names.split(' ').any(|known| known == name));
    let on_disk = match executable.on_disk {
        OnDisk::Same => None,
        OnDisk::Deleted => Some(Caution::Deleted),
        OnDisk::Replaced => Some(Caution::Replaced),
    };
    let writable = executable.user_writable.then_some(Caution::UserWritable);
    generic.map(|(caution, _)| *caution).chain(writable).chain(on_disk).collect()
}
