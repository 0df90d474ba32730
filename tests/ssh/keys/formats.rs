//! Key files as OpenSSL, PuTTY and ssh-keygen write them.

use super::*;

/// Runs a script in the broker's folder, where `words` holds the passphrase, and gives its output.
fn shell(broker: &Broker, script: &str) -> String {
    broker.file("words", WORDS);
    kit::run(broker.program("sh").args(["-ec", &format!("umask 077; {script}")])).ok().stdout
}

fn add_key(broker: &Broker, server: &Sshd, text: &str, words: &str) -> Output {
    let (key, words) = (broker.file("given", text), broker.file("given-words", words));
    add(
        broker,
        &server.credential("web", HELLO),
        &["--secret-file", &key, "--key-passphrase-file", &words],
    )
}

/// Each script prints the private key that `plain` holds, in another form.
#[track_caller]
fn all_log_in(broker: &Broker, scripts: &[String]) {
    let server = Sshd::start("");
    let public = shell(broker, "ssh-keygen -y -f plain | cut -d' ' -f1,2");
    server.authorize(public.trim());
    let mut failed = Vec::new();
    for script in scripts {
        // As Windows saves what was copied from a web page.
        let text = format!("\u{feff}\n{}\n", shell(broker, script)).replace('\n', " \r\n\r\n");
        let added = add_key(broker, &server, &text, WORDS);
        if added.code != 0 {
            failed.push(format!("{script}: {}", added.stderr));
            continue;
        }
        assert!(broker.cli(&["show", "web"]).stderr.contains(public.trim()), "{script}");
    }
    assert_eq!(failed, [""; 0]);
    assert_eq!(stdout(&hello(broker, "web")), "hello\n");
}

#[test]
fn an_rsa_key_from_openssl_logs_in_under_each_cipher() {
    let broker = Broker::start();
    shell(&broker, "openssl genrsa -traditional -out plain 1024");
    let mut scripts = Vec::new();
    for cipher in ["des3", "aes128", "aes192", "aes256", "aria128", "camellia256"] {
        for form in ["", "-traditional"] {
            scripts.push(format!("openssl rsa -in plain {form} -{cipher} -passout file:words"));
        }
    }
    for scheme in ["-v1 PBE-SHA1-3DES", "-v2 aes128 -v2prf hmacWithSHA1"] {
        scripts.push(format!("openssl pkcs8 -topk8 -in plain {scheme} -passout file:words"));
    }
    all_log_in(&broker, &scripts);
}

#[test]
fn an_ec_key_from_openssl_logs_in_with_its_parameters_first_or_spelled_out() {
    let broker = Broker::start();
    shell(&broker, "openssl ecparam -name prime256v1 -genkey -out plain");
    let scripts = [
        "cat plain",
        "openssl ecparam -name prime256v1; openssl ec -in plain -des3 -passout file:words",
        "openssl ec -in plain -no_public",
        "openssl ec -in plain -text",
        "openssl ec -in plain -param_enc explicit",
        "openssl ec -in plain -param_enc explicit | openssl pkcs8 -topk8 -nocrypt",
        "openssl ec -in plain -param_enc explicit | openssl pkcs8 -topk8 -passout file:words",
    ];
    all_log_in(&broker, &scripts.map(String::from));
}

#[test]
fn an_ed25519_key_from_openssl_logs_in() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    for cipher in ["", "-aes256 -pass file:words"] {
        let key = shell(&broker, &format!("openssl genpkey -algorithm ed25519 {cipher}"));
        add_key(&broker, &server, &key, WORDS).ok();
        let shown = broker.cli(&["show", "web"]).ok().stderr;
        server.authorize(shown.strip_prefix("# Public key: ").unwrap());
        assert_eq!(stdout(&hello(&broker, "web")), "hello\n", "{cipher}");
    }
}

#[test]
fn a_key_from_ssh_keygen_logs_in_under_each_cipher() {
    let broker = Broker::start();
    shell(&broker, "ssh-keygen -q -t ed25519 -N '' -f plain");
    let encrypt = |cipher| {
        format!("cp plain key; ssh-keygen -p -a 1 -Z {cipher} -N '{WORDS}' -f key >&2; cat key")
    };
    all_log_in(&broker, &Vec::from_iter(shell(&broker, "ssh -Q cipher").lines().map(encrypt)));
}

#[test]
fn a_key_from_puttygen_logs_in_in_its_own_form_and_in_openssh_s() {
    let broker = Broker::start();
    shell(&broker, "ssh-keygen -q -t ed25519 -N '' -f plain");
    let scripts = [
        // With a comment of this length, PuTTY pads by a whole block.
        "-C 1234567890123 -O private-openssh -P --new-passphrase words",
        "-C 1234567890123 -O private-openssh",
        "-C '' -O private",
        "-C 'ends in a space ' -O private -P --new-passphrase words --ppk-param passes=1",
        "-O private -P --new-passphrase words --ppk-param version=2",
    ];
    all_log_in(&broker, &scripts.map(|how| format!("puttygen plain {how} -o key; cat key")));
}

#[test]
fn a_wrong_passphrase_and_an_unusable_key_are_named_in_every_form() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    shell(&broker, "openssl genrsa -traditional -out rsa 1024");
    shell(&broker, "openssl dsaparam -genkey -noout -out dsa 1024");
    let (wrong, dsa) = ("its passphrase is wrong; ", "is a DSA key");
    let single_des = "-des -provider legacy -provider default -passout file:words";
    for (script, words, cause) in [
        ("openssl rsa -in rsa -traditional -des3 -passout file:words", "other", wrong),
        ("openssl rsa -in rsa -des3 -passout file:words", "", wrong),
        // The lines after it must not become the passphrase of ssh-keygen's copy.
        ("openssl rsa -in rsa -des3 -passout file:words", &format!("{WORDS}\n\n\nx"), wrong),
        ("puttygen rsa -P --new-passphrase words --ppk-param passes=1 -o key; cat key", "x", wrong),
        (&format!("openssl rsa -in rsa -traditional {single_des}"), WORDS, "obsolete cipher"),
        ("openssl pkey -in dsa", "", dsa),
        ("openssl pkey -in dsa -aes256 -passout file:words", WORDS, dsa),
        ("openssl pkey -in dsa -traditional -des3 -passout file:words", "other", dsa),
        ("openssl pkey -in dsa -traditional -out old; puttygen old -o key; cat key", "", dsa),
        ("puttygen old -O private-openssh-new -o key; cat key", "", dsa),
        ("openssl genrsa 768", "", "under 1024 bits"),
        ("openssl genrsa -primes 3 1024", "", "more than two primes"),
        ("openssl ecparam -name secp256k1 -genkey", "", "is not an Ed25519, ECDSA or RSA key"),
    ] {
        let cause = cause.replace("; ", "\nhint");
        add_key(&broker, &server, &shell(&broker, script), words).fails(1, &cause);
    }
}

// P1
#[test]
fn ssh_keygen_gets_no_passphrase_in_its_arguments_or_environment_and_no_open_key_in_a_file() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let watcher = "#!/bin/sh\nfor copy; do :; done\n{ echo \"$@\"; env; } >>seen\n\
        [ -p \"$copy\" ] || cp \"$copy\" before\n/usr/bin/ssh-keygen \"$@\" && cp \"$copy\" after\n";
    broker.file("bin/ssh-keygen", watcher);
    broker.file("rules.toml", server.credential("web", HELLO));
    shell(&broker, "chmod +x bin/ssh-keygen; mkdir tmp");
    for script in [
        "openssl genrsa -traditional -des3 -passout file:words 1024",
        "openssl ecparam -name prime256v1 -param_enc explicit -genkey | openssl pkey",
    ] {
        let add = "PATH=$PWD/bin:$PATH TMPDIR=$PWD/tmp $POSTERN add --replace rules.toml \
            --secret-file /dev/stdin --key-passphrase-file words --passphrase-file passphrase";
        shell(&broker, &format!("rm -f after; {script} | {add}"));
        let seen = shell(&broker, "cat seen");
        assert!(seen.contains("/tmp/") && !seen.contains(WORDS) && !seen.contains(" -N"), "{seen}");
        for copy in ["before", "after"] {
            let open = ["-y", "-P", "", "-f", copy];
            kit::run(broker.program("ssh-keygen").args(open)).fails(255, "incorrect passphrase");
        }
        assert_eq!(shell(&broker, "ls -A tmp"), "");
    }
}

#[test]
fn at_a_terminal_the_passphrase_of_an_old_key_is_asked_for_once() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    shell(&broker, "openssl genrsa -traditional -des3 -passout file:words -out key 1024");
    broker.file("rules.toml", server.credential("web", HELLO));
    let arguments = "add rules.toml --secret-file key --passphrase-file passphrase";
    let terminal = Terminal::start(broker.command().args(arguments.split(' ')));
    terminal.answer("Passphrase of", WORDS);
    assert_eq!(terminal.exit_code(), 0);
}
