//! No `ProxyCommand` or `host_keys` line causes a panic, and a pin reads back as it was sealed.
#![no_main]

#[path = "../../../src/ssh/proxy_command.rs"]
mod proxy_command;

use protocol::rules::ssh::Pin;

libfuzzer_sys::fuzz_target!(|line: &str| {
    if let Some(jump) = proxy_command::parse(line, &[('h', "web"), ('p', "22")], "/home") {
        assert!(!jump.target.starts_with('-'));
    }
    if let Some(pin) = Pin::parse(line) {
        assert_eq!(Pin::parse(&pin.line()), Some(pin));
    }
});
