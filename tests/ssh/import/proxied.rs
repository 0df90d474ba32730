//! Hosts behind a `ProxyCommand`.

use super::*;

#[test]
fn a_proxy_command_that_is_a_jump_is_imported_as_one_in_each_spelling() {
    let ([bastion, web], broker) = (["", ""].map(Sshd::start), Broker::start());
    let (user, port, key) = (kit::user().name, bastion.port, &bastion.key_file);
    broker.file("bastion key", bastion.key());
    let mut blocks = block("bastion", &bastion, "");
    let commands = [
        ("ssh -W %h:%p bastion".into(), "bastion"),
        ("exec /usr/bin/ssh -q -W '[%h]:%p' bastion 2>/dev/null".into(), "bastion"),
        ("ssh bastion -qW%h:%p".into(), "bastion"),
        ("ssh -A bastion nc %h %p".into(), "bastion"),
        ("ssh bastion \"nc -q0 -w 60 %h %p\"".into(), "bastion"),
        (format!("ssh -l %r -p {port} -i {key} -W %h:%p gate"), "gate"),
        (format!("ssh -o Port={port} -i ~/'bastion key' {user}@door -W %h:{}", web.port), "door"),
    ];
    for (number, (command, _)) in commands.iter().enumerate() {
        blocks += &block(&format!("web{number}"), &web, &format!("ProxyCommand {command}"));
    }
    configure(&broker, &blocks, &[&bastion, &web]);
    for (number, (command, jump)) in commands.iter().enumerate() {
        assert_eq!(works(&broker, &format!("web{number}"), &[])["jump"], *jump, "{command}");
    }
}

#[test]
fn any_other_proxy_command_is_refused_by_its_program_and_never_run() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    for (command, program) in [
        ("nc -X connect -P ann:hunter2 -x 127.0.0.1:1 %h %p", "nc"),
        ("TOKEN=hunter2 touch ran", "touch"),
        ("ssh bastion -W %h:%p; touch ran", "ssh"),
        ("ssh -W $(touch ran):%p bastion", "ssh"),
        ("ssh bastion sudo nc %h %p", "ssh"),
        ("ssh bastion nc -x 127.0.0.1:1 %h %p", "ssh"),
        ("ssh -L 1:%h:%p -W %h:%p bastion", "ssh"),
        ("ssh bastion", "ssh"),
    ] {
        let proxied = block("web", &server, &format!("ProxyCommand {command}"));
        configure(&broker, &(block("bastion", &server, "") + &proxied), &[&server]);
        let said = refused(&broker, "web", &format!("ProxyCommand that runs {program} ")).stderr;
        assert!(!said.contains("hunter2"), "{said}");
    }
    assert!(names(&broker).is_empty() && !broker.dir().join("ran").exists());
}
