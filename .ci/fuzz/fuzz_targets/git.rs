//! The commands that an executor writes are the ones that were checked, and nothing follows them.
#![no_main]

use protocol::pktline::{Commands, pushed_refs, read_commands, write_commands};
use protocol::request::{GitAction, GitRequest, Request};
use protocol::rules::Credential;
use std::sync::LazyLock;

static RULES: LazyLock<Credential> = LazyLock::new(|| {
    let file = r#"name = "api"
        http = { origin = "https://git.test", auth.kind = "bearer" }
        capabilities.push = { effect = "write", git = ["a/b"], refs = ["refs/heads/ok/*"] }"#;
    Credential::parse(file).unwrap()
});

fn check(bytes: &[u8]) {
    let Ok(Some((Commands { updates, features }, _))) = read_commands(bytes) else { return };
    // A server's list of refs is read back only for the refs that were pushed.
    for line in pushed_refs(bytes, &updates).unwrap_or_default().split_terminator('\n') {
        assert!(updates.iter().any(|update| line.ends_with(&*update.name)));
    }
    let action = GitAction::Push { updates: updates.clone(), features: features.clone() };
    let request = Request::Git(GitRequest { repository: "a/b".into(), version_2: false, action });
    if RULES.clear(&"push".parse().unwrap(), &request).is_ok() {
        let written = write_commands(&updates, &features);
        let (sent, rest) = read_commands(&written).unwrap().unwrap();
        assert!(sent.updates == updates && rest.is_empty());
        assert!(updates.iter().all(|update| update.name.starts_with("refs/heads/ok/")));
        assert!(!sent.features.iter().any(|feature| feature.starts_with("push-")));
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
});
