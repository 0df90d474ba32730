//! `postern run`: the command, its session and the loopback API.
#![cfg(test)]

use kit::{
    Broker, CANARY, MARKER, Output, Process, Response, Server, Shell, Terminal, Value, eventually,
    json,
};
use nix::sys::signal::Signal;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

const CURL: &str = r#"curl -sS -H "Authorization: Bearer $POSTERN_TOKEN""#;
const MIB: usize = 1 << 20;

fn inside(rules: &str) -> (Broker, Shell) {
    let broker = Broker::start();
    broker.add(rules, CANARY);
    let shell = broker.shell(&["api"]);
    (broker, shell)
}

fn ok() -> Server {
    Server::plain(|_| Response::json(json!({"ok": true})))
}

/// For the output of `curl -i`.
#[track_caller]
fn assert_refused(output: &Output, status: u16, code: &str) -> Value {
    let (head, body) =
        output.stdout.rsplit_once("\r\n\r\n").unwrap_or_else(|| panic!("{output:?}"));
    assert!(
        head.contains(&format!("HTTP/1.1 {status}"))
            && head.contains(&format!("postern-error: {code}")),
        "{output:?}"
    );
    serde_json::from_str(body).unwrap()
}

// P1, P6
#[test]
fn one_grant_serves_curl_and_call_from_new_shells_and_no_secret_is_in_reach() {
    let server = Server::tls(|request| {
        Response::text(request.header("authorization").unwrap()).header("set-cookie", "a=b")
    });
    let (broker, shell) = inside(&server.credential("api"));
    let output = shell.sh(&format!("{CURL} -i -H 'X-Stainless-Lang: a' $POSTERN_URL/api/a $POSTERN_URL/api/b -w '%{{num_connects}}'")).ok();
    assert!(
        output.stdout.ends_with(&format!("Bearer {MARKER}0")) && !output.stdout.contains("cookie"),
        "{output:?}"
    );
    let seen = server.wait_for("GET");
    assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {CANARY}")));
    assert_eq!(seen.header("x-stainless-lang"), None);

    let called = shell
        .sh(r#"$POSTERN call http_request '{"capability": "api.read", "path": "/", "wait_s": 0}'"#);
    assert_eq!(called.ok().json()["state"], "completed");
    assert_eq!(broker.sessions().len(), 1);
    assert!(!shell.sh("env; cat $(dirname $POSTERN_SOCKET)/*").stdout.contains(CANARY));
    let outside = json!({"capability": "api.read", "path": "/", "wait_s": 0});
    assert_eq!(broker.agent().call("http_request", outside)["waiting_for"], "grant");
}

#[test]
fn an_mcp_server_inside_the_run_joins_it_even_with_another_home_flag() {
    let (server, broker) = (ok(), Broker::start());
    broker.add(&server.credential("api"), CANARY);
    let mut run = broker.command();
    run.env_remove("POSTERN_HOME").arg("--home").arg(broker.home());
    let mut agent = kit::Agent::spawn(
        &broker,
        run.args(["run", "--with", "api", "--", "sh", "-c", "$POSTERN mcp; :"]),
    );
    broker.approve(&broker.wait_for_card("grant"));
    agent.initialize();
    let read =
        agent.call("http_request", json!({"capability": "api.read", "path": "/", "wait_s": 0}));
    assert_eq!(read["state"], "completed");
}

// P6
#[test]
fn a_stolen_token_is_useless_outside_the_run_and_in_another_run() {
    let server = ok();
    let (broker, shell) = inside(&server.credential("api"));
    let [url, token, socket] =
        ["POSTERN_URL", "POSTERN_TOKEN", "POSTERN_SOCKET"].map(|name| shell.variable(name));
    let other = broker.shell(&[]);
    for to in [format!("{url}/api/x"), format!("--unix-socket {socket} http://localhost/api/x")] {
        let script = format!("curl -sSi -H 'Authorization: Bearer {token}' {to}");
        assert_refused(&kit::run(broker.program("sh").args(["-c", &script])), 403, "not_allowed");
        assert_refused(&other.sh(&script), 403, "not_allowed");
        assert!(shell.sh(&script).stdout.starts_with("HTTP/1.1 200"));
    }
    assert_eq!(server.requests().len(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn connections_from_outside_do_not_cost_a_thread_each() {
    let server = ok();
    let (_broker, shell) = inside(&server.credential("api"));
    let address = shell.variable("POSTERN_URL").replace("http://", "");
    let _idle: Vec<_> = (0..400).map(|_| TcpStream::connect(&address).unwrap()).collect();
    shell.sh(&format!("{CURL} -f $POSTERN_URL/api/x")).ok();
    let threads = std::fs::read_dir(format!("/proc/{}/task", shell.process.pid())).unwrap().count();
    assert!(threads < 40, "{threads} threads");
}

#[test]
fn a_missing_token_a_foreign_host_and_a_browsers_origin_are_refused() {
    let server = ok();
    let (_broker, shell) = inside(&server.credential("api"));
    let refused = [
        "curl -sS".into(),
        "curl -sS -H 'Authorization: Bearer postern_00'".into(),
        format!("{CURL} -H 'Host: rebound.invalid'"),
        format!("{CURL} -H 'Host: localhost:1'"),
        format!("{CURL} -H 'Origin: https://page.invalid'"),
        format!("{CURL} -H 'X-HTTP-Method-Override: DELETE'"),
    ];
    for curl in refused {
        assert_refused(&shell.sh(&format!("{curl} -i $POSTERN_URL/api/x")), 403, "not_allowed");
    }
    for path in ["", "nobody/x"] {
        assert_refused(
            &shell.sh(&format!("{CURL} -i $POSTERN_URL/{path}")),
            403,
            "unknown_capability",
        );
    }
    assert!(server.requests().is_empty());
}

#[test]
fn the_token_may_stand_where_the_tool_puts_its_key_and_never_reaches_the_server() {
    let server = ok();
    let rules = server
        .credential("api")
        .replace("allow = [\"GET", "request_headers = ['x-*']\nallow = [\"GET");
    let (_broker, shell) = inside(&rules);
    for way in
        ["-H \"X-Api-Key: $POSTERN_TOKEN\"", "-u user:$POSTERN_TOKEN", "-G -d key=$POSTERN_TOKEN"]
    {
        assert_eq!(shell.sh(&format!("curl -sS {way} $POSTERN_URL/api?a=1")).json()["ok"], true);
    }
    assert!(
        server
            .requests()
            .iter()
            .all(|seen| seen.target == "/?a=1" && !kit::contains(&seen.raw, "postern_"))
    );
}

// P21
#[test]
fn the_port_is_on_loopback_and_ends_with_the_command_as_do_the_socket_and_the_grant() {
    let server = ok();
    let (mut broker, mut shell) = inside(&server.credential("api"));
    let (url, socket) = (shell.variable("POSTERN_URL"), shell.variable("POSTERN_SOCKET"));
    let address = url.strip_prefix("http://").unwrap();
    if cfg!(target_os = "linux") {
        let port: u16 = address.strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
        let listeners = |pid: u32| {
            // The roles are hidden, but a table of all sockets is not.
            let table = std::fs::read_to_string(format!("/proc/{pid}/net/tcp")).unwrap();
            Vec::from_iter(
                table
                    .lines()
                    .filter(|row| row.contains(&format!(":{port:04X} 00000000:0000 0A")))
                    .map(String::from),
            )
        };
        let rows = listeners(broker.supervisor().pid());
        assert!(rows.len() == 1 && rows[0].contains(": 0100007F:"), "{rows:?}");
    }
    // An orphan still belongs to the run, and gets nothing once that has ended.
    shell.sh(&format!("(sleep 0.2; {CURL} $POSTERN_URL/api/orphan) &")).ok();
    if cfg!(target_os = "linux") {
        assert_eq!(server.wait_for("GET").path, "/orphan");
    }
    let late = shell.start(
        r#"until [ -e ended ]; do sleep 0.05; done
        $POSTERN call http_request '{"capability": "api.read", "path": "/", "wait_s": 0}'"#,
    );
    assert_eq!(shell.exit(), 0);
    assert!(TcpStream::connect(address).is_err());
    assert!(!std::path::Path::new(&socket).parent().unwrap().exists());
    eventually("the session's end", || broker.sessions().is_empty());
    broker.file("ended", "");
    assert_eq!(late.finish().json()["waiting_for"], "grant");
}

#[test]
fn input_output_limits_and_exit_codes_pass_through() {
    let broker = Broker::start();
    let sh = |script: &str| kit::run(broker.program("sh").args(["-c", script]));
    let output =
        sh("echo in | $POSTERN run -- sh -c 'cat; echo err >&2; echo three >&3; exit 7' 3>&1");
    assert_eq!((output.code, &*output.stdout, &*output.stderr), (7, "in\nthree\n", "err\n"));
    let limits = "sh -c 'ulimit -Hc; ulimit -Sn; umask'";
    assert_eq!(
        sh(&format!("ulimit -Sn 300; $POSTERN run -- {limits}")).stdout,
        sh(&format!("ulimit -Sn 300; {limits}")).stdout
    );
    assert_eq!(sh("trap '' HUP; $POSTERN run sh -c 'kill -HUP $$; echo alive'").stdout, "alive\n");
    broker.cli(&["run", "--", "no-such-program"]).fails(127, "no-such-program");
    broker.cli(&["run", "--", &broker.passphrase_file()]).fails(126, "cannot run");
}

#[test]
fn signals_reach_the_command_and_its_death_is_ours() {
    let broker = Broker::start();
    let start = |script: &str| {
        let process = Process::spawn(broker.command().args(["run", "--", "sh", "-c", script]));
        eventually("the command", || process.log().ends_with('\n'));
        process
    };
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let mut trapping = start("trap 'exit 9' TERM HUP USR1; echo; while :; do sleep 0.05; done");
        trapping.signal(signal);
        assert_eq!(trapping.wait(), 9);
    }
    let mut plain = start("echo; exec sleep 600");
    plain.signal(Signal::SIGTERM);
    assert_eq!(plain.child.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
    if cfg!(target_os = "linux") {
        let mut killed = start("echo $$ $POSTERN_SOCKET; exec sleep 600");
        let log = killed.log();
        let (pid, socket) = log.trim().split_once(' ').unwrap();
        killed.signal(Signal::SIGKILL);
        eventually("the command's end", || !kit::alive(pid.parse().unwrap()));
        std::fs::remove_dir_all(std::path::Path::new(socket).parent().unwrap()).unwrap();
    }
}

#[test]
fn ctrl_c_reaches_the_command_once_even_if_it_leaves_our_group() {
    let broker = Broker::start();
    // The run is held until the first has been taken, or a second would merge with it.
    let app = "import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
os.kill(os.getppid(), signal.SIGSTOP)
print('ready', os.getppid(), flush=True)
signal.sigwait([signal.SIGINT])
os.system(f'kill -CONT {os.getppid()}; sleep 0.2; kill -USR1 {os.getppid()}')
signal.sigwait([signal.SIGUSR1])
print('again:', signal.SIGINT in signal.sigpending(), flush=True)
os.setpgid(0, 0)
print('left', flush=True)
sys.exit(signal.sigwait([signal.SIGINT]) + 40)";
    let terminal =
        Terminal::start(broker.command().arg("run").arg(kit::python()).args(["-c", app]));
    terminal.wait_for("ready");
    terminal.press("C-c");
    assert!(terminal.wait_for("left").contains("again: False"));
    terminal.press("C-c");
    assert_eq!(terminal.exit_code(), 42);
}

#[test]
fn the_command_has_the_terminal_and_ctrl_z_and_fg_work() {
    let broker = Broker::start();
    let terminal = Terminal::start(broker.program("bash").args(["--norc", "-i"]));
    terminal.enter(
        "$POSTERN run -- sh -c '[ -t 0 -a -t 1 ] && echo rea\\dy; read word; echo got $word'",
    );
    terminal.wait_for("ready");
    terminal.press("C-z");
    terminal.wait_for("Stopped");
    terminal.enter("fg");
    terminal.enter("more");
    terminal.wait_for("got more");
}

#[test]
fn the_command_does_not_start_without_its_broker_or_its_grant() {
    let (server, mut broker) = (ok(), Broker::start());
    broker.add(&server.credential("api"), CANARY);
    let run = ["run", "--with", "api", "--", "touch", "ran"];
    broker.cli(&["run", "--with", "nobody", "--", "touch", "ran"]).fails(1, "nobody");
    let mut denied = Process::spawn(broker.command().args(run));
    let card = broker.wait_for_card("grant");
    assert_eq!(card["claimed"]["command"], "touch");
    broker.deny(&card);
    assert_eq!(denied.wait(), 1);
    broker.cli(&["lock"]).ok();
    broker.cli(&run).fails(4, "postern unlock");
    broker.stop();
    broker.cli(&run).fails(3, "postern serve");
    assert!(!broker.dir().join("ran").exists());
}

#[test]
fn links_to_the_origin_point_back_at_the_run_and_others_stay() {
    let server = Server::plain(|request| {
        let origin = format!("http://{}", request.header("host").unwrap());
        let links = format!(
            "<{origin}/p?n=2>; rel=\"next\", </last>; rel=\"last\", <{origin}0/x>, <//cdn.invalid/>"
        );
        Response::new(201, "")
            .header("link", links)
            .header("link", format!("<{origin}>"))
            .header("location", origin + "/new")
    });
    let (_broker, shell) = inside(&server.credential("api"));
    let (base, origin) = (shell.variable("POSTERN_URL") + "/api", server.origin());
    let head = shell.sh(&format!("{CURL} -i $POSTERN_URL/api/p")).stdout;
    for expected in [
        format!(
            "link: <{base}/p?n=2>; rel=\"next\", <{base}/last>; rel=\"last\", <{origin}0/x>, <//cdn.invalid/>\r\n"
        ),
        format!("link: <{base}>\r\n"),
        format!("location: {base}/new\r\n"),
    ] {
        assert!(head.contains(&expected), "{head}");
    }
}

// P18
#[test]
fn a_write_waits_for_its_card_and_one_whose_client_has_left_is_withdrawn() {
    let server = ok();
    let (broker, shell) = inside(&server.credential("api"));
    let post = format!(
        "printf abc | gzip | {CURL} -i -H 'Content-Encoding: gzip' --data-binary @- $POSTERN_URL/api/x"
    );
    let denied = shell.start(&post);
    broker.deny(&broker.wait_for_card("operation"));
    assert_eq!(assert_refused(&denied.finish(), 403, "owner_denied")["state"], "denied");

    let leaving = shell.start(&format!("{CURL} -d a $POSTERN_URL/api/x & echo $!; wait"));
    broker.wait_for_card("operation");
    kit::kill(kit::wait_for("curl's pid", || leaving.stdout().trim().parse().ok()));
    eventually("the card's end", || broker.pending().is_empty());
    assert_eq!(server.count("POST"), 0);

    let (output, cards) = shell.attended(&post);
    assert!(output.stdout.starts_with("HTTP/1.1 200") && cards.len() == 1, "{output:?}");
    assert_eq!(server.wait_for("POST").header("content-encoding"), Some("gzip"));
}

#[test]
fn a_failure_is_a_502_a_servers_refusal_is_its_own_and_a_cut_answer_is_broken_off() {
    let server = Server::plain(|request| match &*request.path {
        "/own" => Response::json(json!({"why": "x".repeat(9000)})).status(403),
        "/cut" => {
            Response::raw(|wire| wire.send("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\npart"))
        }
        _ => Response::hang_up(),
    });
    let (_broker, shell) = inside(&server.credential("api"));
    assert_refused(&shell.sh(&format!("{CURL} -i $POSTERN_URL/api/gone")), 502, "connection_lost");
    let own = shell.sh(&format!("{CURL} -i $POSTERN_URL/api/own")).ok().stdout;
    assert!(
        own.starts_with("HTTP/1.1 403") && own.contains("why") && !own.contains("postern-error")
    );
    assert_ne!(shell.sh(&format!("{CURL} -f $POSTERN_URL/api/cut")).code, 0);
}

#[test]
fn a_client_that_stalls_slows_only_its_own_server_and_then_gets_every_byte() {
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let server = Server::plain(move |request| {
        let counter = counter.clone();
        let parts = (0..96).map(move |_| (counter.fetch_add(1, SeqCst), vec![b'x'; MIB]).1);
        if request.path == "/big" {
            Response::text("").drip(parts, Duration::ZERO)
        } else {
            Response::text("ok")
        }
    });
    let (broker, shell) = inside(&server.credential("api"));
    let stalled = shell.start(&format!(
        "{CURL} $POSTERN_URL/api/big | (until [ -e go ]; do sleep 0.05; done; wc -c)"
    ));
    let mut before = 0;
    eventually("the server's stall", || {
        assert_eq!(shell.sh(&format!("sleep 1; {CURL} $POSTERN_URL/api/small")).stdout, "ok");
        std::mem::replace(&mut before, sent.load(SeqCst)) == before && before > 0
    });
    assert!(before < 48, "{before} MiB went to a client that reads nothing");
    broker.file("go", "");
    assert_eq!(stalled.finish().ok().stdout.trim(), (96 * MIB).to_string());
}

fn openai(server: &Server) -> String {
    server.credential("api")
        + r#"
[capabilities.generate]
effect = "read"
allow = ["POST /v1/chat/completions"]
fields = "all"

[env]
OPENAI_BASE_URL = "{url}/v1"
OPENAI_API_KEY = "{token}"
"#
}

fn python(program: &str) -> String {
    format!(
        "{} -u - <<'END'\nimport openai\nclient = openai.OpenAI()\n{program}\nEND",
        kit::python().display()
    )
}

#[test]
fn the_openai_sdk_gets_each_event_at_once_whatever_proxy_is_set() {
    let (next, words) = mpsc::channel::<&str>();
    let words = Mutex::new(Some(words));
    let server = Server::tls(move |_| {
        let event = |word| {
            format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": word}}]}))
        };
        let events = words
            .lock()
            .unwrap()
            .take()
            .unwrap()
            .into_iter()
            .map(event)
            .chain(["data: [DONE]\n\n".into()]);
        Response::new(200, "")
            .header("content-type", "text/event-stream")
            .drip(events, Duration::ZERO)
    });
    let (proxy, broker) = (ok(), Broker::start());
    broker.add(&openai(&server), CANARY);
    let shell = broker.shell_by(
        broker.command().env("http_proxy", proxy.origin()).env("OPENAI_API_KEY", "old"),
        &["api"],
    );
    let job = shell.start(&python(
        "for event in client.chat.completions.create(model='m', messages=[], stream=True):\n    print(event.choices[0].delta.content)",
    ));
    for word in ["one", "two"] {
        next.send(word).unwrap();
        eventually(word, || job.stdout().contains(word));
    }
    drop(next);
    assert_eq!(job.finish().ok().stdout, "one\ntwo\n");
    assert_eq!(server.wait_for("POST").header("authorization"), Some(&*format!("Bearer {CANARY}")));
    assert!(proxy.requests().is_empty());
}

// P19, P20
#[test]
fn a_write_whose_answer_is_lost_is_not_sent_again_by_the_sdk_or_by_its_user() {
    let server = Server::plain(|_| Response::hang_up());
    let (_broker, shell) = inside(&openai(&server));
    let (output, cards) = shell.attended(&python(
        "for _ in range(2):
    try: client.batches.cancel('b')
    except openai.PermissionDeniedError as error: print(error.response.json()['state'], error.response.headers['postern-error'])",
    ));
    assert_eq!(output.ok().stdout, "indeterminate connection_lost\ndenied unsettled_write\n");
    assert_eq!((cards.len(), server.count("POST")), (1, 1));
}

// P11, P19
#[test]
fn losing_the_broker_leaves_a_write_indeterminate_and_the_run_asks_again() {
    let server = Server::plain(|request| {
        if request.path == "/later" { Response::text("ok") } else { Response::stall() }
    });
    let (mut broker, shell) = inside(&server.credential("api"));
    let read = shell.start(&format!("{CURL} -i $POSTERN_URL/api/x"));
    let write = shell.start(&format!("{CURL} -i -d a $POSTERN_URL/api/x"));
    broker.approve(&broker.wait_for_card("operation"));
    eventually("both requests", || server.requests().len() == 2);
    kit::kill(broker.pid_of("front"));
    assert_eq!(assert_refused(&read.finish(), 502, "connection_lost")["state"], "failed");
    assert_eq!(assert_refused(&write.finish(), 403, "connection_lost")["state"], "indeterminate");
    broker.restart();
    let (output, cards) = shell.attended(&format!("{CURL} $POSTERN_URL/api/later"));
    assert_eq!((&*output.stdout, &cards[0]["kind"]), ("ok", &json!("grant")));
}

// P19
#[test]
fn a_write_that_the_sdk_gave_up_waiting_for_is_not_made_again_by_its_retry() {
    let (answer, wait) = mpsc::channel::<()>();
    let wait = Mutex::new(wait);
    let server = Server::plain(move |_| (wait.lock().unwrap().recv(), Response::text("done")).1);
    let (broker, shell) = inside(&server.credential("api"));
    let post = format!("{CURL} -i -d a $POSTERN_URL/api/x");
    let leaving = shell.start(&format!("{post} & echo $!; wait"));
    broker.approve(&broker.wait_for_card("operation"));
    server.wait_for("POST");
    kit::kill(kit::wait_for("curl's pid", || leaving.stdout().trim().parse().ok()));
    leaving.finish();
    let (retry, cards) = shell.attended(&format!("{post} --max-time 20"));
    assert_refused(&retry, 403, "unsettled_write");
    assert_eq!((cards.len(), server.count("POST")), (0, 1));
    drop(answer);
    let (on_purpose, cards) = shell.attended(&post);
    assert!(on_purpose.stdout.ends_with("done") && cards.len() == 1, "{on_purpose:?}");
}

// P19
#[test]
fn a_write_whose_answer_is_cut_is_not_made_again_by_the_sdk() {
    let half =
        "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n{\"id\":";
    let server = Server::plain(move |_| Response::raw(move |wire| wire.send(half)));
    let (_broker, shell) = inside(&openai(&server));
    let (output, cards) = shell.attended(&python(
        "try: client.batches.cancel('b')
except openai.PermissionDeniedError as error: print(error.response.headers['postern-error'])",
    ));
    assert_eq!((&*output.stdout, cards.len(), server.count("POST")), ("unsettled_write\n", 1, 1));
}

#[test]
fn an_upload_that_moves_may_outlast_the_time_out() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("origin = 'http://{}'", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        // Four seconds for the first two thirds. The rest is past what the sockets hold.
        for _ in 0..40 {
            socket.read_exact(&mut vec![0; MIB]).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        }
        socket.read_exact(&mut vec![0; 20 * MIB]).unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\ndone").unwrap();
        std::io::copy(&mut socket, &mut std::io::sink()).ok();
    });
    let upload = "[capabilities.upload]\neffect = 'read'\nallow = ['POST /up']\nfields = 'all'\ntimeout = '3s'\n";
    let (_broker, shell) = inside(&(kit::credential("api", &origin) + upload));
    let send =
        format!("head -c {} /dev/zero | {CURL} --data-binary @- $POSTERN_URL/api/up", 60 * MIB);
    assert_eq!(shell.sh(&send).ok().stdout, "done");
}
