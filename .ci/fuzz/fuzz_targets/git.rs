//! The commands that an executor writes are the ones that were checked, and nothing follows them.
#![no_main]

use protocol::pktline::{pushed_refs, read_commands, write_commands};
use protocol::request::{GitRequest, Request};
use protocol::rules::Credential;
use std::sync::LazyLock;

static RULES: LazyLock<Credential> = LazyLock::new(|| {
    let file = r#"name = "api"
        http = { origin = "https://git.test", auth.kind = "bearer" }
        capabilities.push = { effect = "write", git = ["a/b"], refs = ["refs/heads/ok/*"] }"#;
    Credential::parse(file).unwrap()
});

fn check(bytes: &[u8]) {
    let Ok(Some((commands, _))) = read_commands(bytes) else { return };
    let updates = &commands.updates;
    // A server's list of refs is read back only for the refs that were pushed.
    for line in pushed_refs(bytes, updates).unwrap_or_default().split_terminator('\n') {
        assert!(updates.iter().any(|update| line.ends_with(&*update.name)));
    }
    let action = commands.clone().into();
    let written = write_commands(&action);
    let request = Request::Git(GitRequest { repository: "a/b".into(), version_2: false, action });
    if RULES.clear(&"push".parse().unwrap(), &request).is_ok() {
        let (sent, rest) = read_commands(&written).unwrap().unwrap();
        assert!(sent.updates == *updates && rest.is_empty());
        assert!(sent.options == commands.options && sent.shallow == commands.shallow);
        assert!(updates.iter().all(|update| update.name.starts_with("refs/heads/ok/")));
        let more_input = sent.features.iter().filter(|feature| feature.starts_with("push-"));
        assert_eq!(more_input.count(), usize::from(!sent.options.is_empty()));
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check(data);
    // Again as the ends of well-framed commands, which chance would seldom make.
    let (start, mut framed) = (format!("{0} {0} refs/heads/", "0".repeat(40)), Vec::new());
    for end in data.split(|byte| *byte == 0xff) {
        protocol::pktline::write(&[start.as_bytes(), end].concat(), &mut framed);
    }
    check(&[&framed, protocol::pktline::FLUSH].concat());
    // And as options.
    let mut framed = Vec::new();
    protocol::pktline::write(format!("{start}ok/a\0push-options").as_bytes(), &mut framed);
    framed.extend(protocol::pktline::FLUSH);
    for option in data.split(|byte| *byte == 0xff) {
        protocol::pktline::write(option, &mut framed);
    }
    check(&[&framed, protocol::pktline::FLUSH].concat());
});
