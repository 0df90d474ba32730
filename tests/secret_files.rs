//! Secret and passphrase files, as people save them.
#![cfg(test)]

use kit::{Broker, CANARY, PASSPHRASE, Response, Server};

const AROUND: [(&str, &str); 5] = [
    ("", "\n\n"),
    ("", "\r\n\r\n\r\n"),
    ("\n\n", ""),
    ("\u{feff}\r\n", "\r\n \t\r\n"),
    (" \n", "\r\r"),
];

#[test]
fn blank_lines_around_a_secret_are_no_part_of_it() {
    let (broker, server) = (Broker::start(), Server::plain(|_| Response::text("ok")));
    let mut agent = broker.agent();
    for (number, (before, after)) in AROUND.into_iter().enumerate() {
        let name = format!("api{number}");
        broker.add(&server.credential(&name), format!("{before}{CANARY}{after}"));
        agent.grant(&name);
        assert_eq!(agent.get(&format!("{name}.read"), "/")["state"], "completed");
        let sent = format!("Bearer {CANARY}");
        assert_eq!(server.requests()[number].header("authorization"), Some(&*sent));
    }
}

#[test]
fn blank_lines_around_a_passphrase_are_no_part_of_it_and_spaces_beside_it_are() {
    let broker = Broker::start();
    let unlock =
        |text: String| broker.cli(&["unlock", "--passphrase-file", &broker.file("saved", text)]);
    for (before, after) in AROUND {
        unlock(format!("{before}{PASSPHRASE}{after}")).ok();
    }
    unlock(format!("\n{PASSPHRASE} \n\n")).fails(1, "wrong");
    unlock(format!("\n {PASSPHRASE}\n\n")).fails(1, "wrong");
    unlock(format!("{PASSPHRASE}\n\nmore\n\n")).fails(1, "more than one line");
}

#[test]
fn blank_lines_never_hide_that_a_file_goes_on() {
    let (broker, server) = (Broker::start(), Server::plain(|_| Response::text("ok")));
    let gap = "\n".repeat(30_000);
    for secret in [format!("{CANARY}{gap}{gap}more"), gap + &CANARY.repeat(500)] {
        broker.try_add(&server.credential("api"), secret).fails(1, "past 32 KiB");
    }
}

#[test]
fn a_token_in_quotes_of_any_kind_is_refused() {
    let (broker, server) = (Broker::start(), Server::plain(|_| Response::text("ok")));
    for (open, close) in [('"', '"'), ('“', '”'), ('‘', '’'), ('«', '»'), ('„', '“'), ('"', '”')]
    {
        let secret = format!("{open}{CANARY}{close}\n");
        broker.try_add(&server.credential("api"), secret).fails(1, "is in quotes");
    }
}
