//! The `.toml` profiles, read into types. An unknown key, call or constant is an error.

use crate::Role;
use landlock::{AccessFs, AccessNet};
use serde::Deserialize;
use std::collections::BTreeMap;

/// The two files that make up a role's profile.
pub fn sources(role: Role) -> [&'static str; 2] {
    let own = match role {
        Role::Front => include_str!("../../front.toml"),
        Role::Vault => include_str!("../../vault.toml"),
        Role::HttpExec => include_str!("../../http-exec.toml"),
        Role::SshExec => include_str!("../../ssh-exec.toml"),
    };
    [include_str!("../../every-role.toml"), own]
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub directory: BTreeMap<FileRight, Reason>,
    pub ports: BTreeMap<PortRight, Reason>,
    /// A call is allowed if any rule for it holds.
    #[serde(deserialize_with = "pairs")]
    pub allow: Vec<(Call, Allow)>,
    /// Otherwise these fail, and all others kill.
    #[serde(deserialize_with = "pairs")]
    pub refuse: Vec<(Call, Refuse)>,
}

impl Profile {
    pub fn of(role: Role) -> Result<Self, toml::de::Error> {
        let [shared, own] = sources(role).map(toml::from_str::<Self>);
        let (mut own, shared) = (own?, shared?);
        own.directory.extend(shared.directory);
        own.ports.extend(shared.ports);
        own.allow.extend(shared.allow);
        own.refuse.extend(shared.refuse);
        Ok(own)
    }
}

fn pairs<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    table: D,
) -> Result<Vec<(Call, T)>, D::Error> {
    BTreeMap::<Call, T>::deserialize(table).map(Vec::from_iter)
}

/// For people: it must be there, and is not kept.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Reason;

impl TryFrom<String> for Reason {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() { Err("every grant needs its reason") } else { Ok(Self) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileRight {
    ReadDir,
    ReadFile,
    MakeReg,
    WriteFile,
    Truncate,
    RemoveFile,
}

impl FileRight {
    pub fn access(self) -> AccessFs {
        match self {
            Self::ReadDir => AccessFs::ReadDir,
            Self::ReadFile => AccessFs::ReadFile,
            Self::MakeReg => AccessFs::MakeReg,
            Self::WriteFile => AccessFs::WriteFile,
            Self::Truncate => AccessFs::Truncate,
            Self::RemoveFile => AccessFs::RemoveFile,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortRight {
    ConnectTcp,
}

impl PortRight {
    pub fn access(self) -> AccessNet {
        match self {
            Self::ConnectTcp => AccessNet::ConnectTcp,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allow {
    /// For a call that the C library makes on one architecture only.
    pub only: Option<Arch>,
    pub arg0: Option<Test>,
    pub arg1: Option<Test>,
    pub arg2: Option<Test>,
    pub arg3: Option<Test>,
    #[serde(rename = "why")]
    _why: Reason,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refuse {
    pub errno: Constant,
    #[serde(rename = "why")]
    _why: Reason,
}

/// On an argument's low 32 bits, which are all that the kernel heeds of those that we test.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    OneOf(Vec<Constant>),
    /// No flag but these.
    Within(Vec<Constant>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    #[cfg(target_arch = "x86_64")]
    pub const HERE: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const HERE: Self = Self::Aarch64;
}

/// A system call's name. Words after it tell two rules for one call apart.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Call(String);

impl Call {
    pub fn number(&self, arch: Arch) -> Option<u32> {
        let number = match (arch, self.0.split(' ').next()?) {
            (Arch::X86_64, name) => name.parse::<syscalls::x86_64::Sysno>().ok()?.id(),
            (Arch::Aarch64, "newfstatat") => syscalls::aarch64::Sysno::fstatat.id(),
            (Arch::Aarch64, name) => name.parse::<syscalls::aarch64::Sysno>().ok()?.id(),
        };
        Some(number.cast_unsigned())
    }
}

impl TryFrom<String> for Call {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let call = Self(name);
        call.number(Arch::X86_64).map(|_| call).ok_or("no such system call")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub enum Constant {
    Number(u32),
    OwnPid,
}

impl TryFrom<String> for Constant {
    type Error = &'static str;

    fn try_from(names: String) -> Result<Self, Self::Error> {
        if names == "SELF" {
            return Ok(Self::OwnPid);
        }
        let joined = names.split('|').try_fold(0, |all, name| Some(all | constant(name)?));
        joined.map(Self::Number).ok_or("no such constant")
    }
}

fn constant(name: &str) -> Option<u32> {
    use libc::*;
    /// The flags with which glibc starts a thread.
    const THREAD: c_int = CLONE_VM
        | CLONE_FS
        | CLONE_FILES
        | CLONE_SIGHAND
        | CLONE_THREAD
        | CLONE_SYSVSEM
        | CLONE_SETTLS
        | CLONE_PARENT_SETTID
        | CLONE_CHILD_CLEARTID;
    macro_rules! named {
        ($($known:ident)*) => {
            match name { $(stringify!($known) => Some($known as u32),)* _ => None }
        };
    }
    named! {
        THREAD EPERM EINVAL ENOSYS PR_SET_NAME
        O_CLOEXEC O_WRONLY O_APPEND O_CREAT O_EXCL O_TRUNC O_DIRECTORY O_NONBLOCK
        F_GETFD F_GETFL F_SETFL F_DUPFD_CLOEXEC FIONBIO
        PROT_READ PROT_WRITE MADV_DONTNEED
        AF_INET AF_INET6 SOCK_STREAM SOCK_CLOEXEC IPPROTO_TCP MSG_NOSIGNAL
        SOL_SOCKET SO_ERROR SO_KEEPALIVE
        TCP_NODELAY TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT
    }
}
