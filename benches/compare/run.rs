//! The loopback API of `postern run`, beside nono's reverse proxy and a direct client.
//!
//! Only a descendant of the run may connect, so the measuring is done by a second copy of this
//! program, started as the run's command.

use std::io::{Read, Write};
use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, thread};

use kit::{Broker, CANARY, Process, Request, Response, Server, Value, command, json, wait_for};

use crate::http::Client;
use crate::measure::Unit::{Bytes, PerSecond, Seconds};
use crate::measure::*;

const DIRECT: &str = "a direct client";

pub fn run() {
    heading("`postern run`");
    let (nginx, broker, _) = crate::granted();
    nginx.file("small", document(1024));
    let (mut huge, block) = (fs::File::create(nginx.file("huge.bin", "")).unwrap(), document(MIB));
    (0..download_mib()).for_each(|_| huge.write_all(block.as_bytes()).unwrap());
    huge.sync_all().unwrap();

    let repository = repository(&broker);
    let server = Server::tls(move |request| stream(request, &repository));
    let fetch = "[capabilities.fetch]\neffect = \"read\"\ngit = [\"org/repo\"]";
    broker.add(&format!("{}\n{fetch}", server.credential("streams")), CANARY);

    let mut nono = broker.program(kit::installed("nono/bin/python"));
    nono.arg(broker.file("proxy.py", include_bytes!("nono.py"))).env("SECRET", CANARY);
    let nono = Process::spawn(nono.args([&nginx.origin(), &nginx.certificate.ca_file]));
    let ready = wait_for("nono", || {
        Some(nono.log().split_once("ready ")?.1.split_once('\n')?.0.to_owned())
    });
    let (port, token) = ready.split_once(' ').unwrap();

    let setting = json!({
        "nginx": [nginx.origin(), CANARY, nginx.certificate.ca_file],
        "streams": [server.origin(), CANARY, server.ca_file()],
        "nono": [format!("http://127.0.0.1:{port}/api"), token],
        "broker": broker.pid_of("supervisor"),
    });
    let mut run = broker.command();
    run.args(["run", "--with", "api", "--with", "streams", "--"]).arg(env::current_exe().unwrap());
    run.envs(env::vars().filter(|(name, _)| name == "POSTERN_BENCH_ONLY"));
    let run = run.args(["inside", &setting.to_string(), full_or_quick("--full", "--quick")]);
    let run = run.stderr(Stdio::piped()).spawn().unwrap();
    for _ in ["api", "streams"] {
        broker.approve(&broker.wait_for_card("grant"));
    }
    let ended = run.wait_with_output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
}

pub fn inside(setting: &Value) {
    let client = |name: &str| {
        let word = |index: usize| setting[name][index].as_str();
        Client::new(word(0).unwrap(), word(1).unwrap(), word(2))
    };
    let [url, token] = ["POSTERN_URL", "POSTERN_TOKEN"].map(|name| env::var(name).unwrap());
    let through = |credential: &str| Client::new(&format!("{url}/{credential}"), &token, None);
    let (mut ours, mut nono, mut direct) = (through("api"), client("nono"), client("nginx"));

    let (small, count) = (document(1024), full_or_quick(500, 5));
    compare(
        "1 KiB read",
        Seconds,
        &mut || p50(count, || ours.once("/small", &small)),
        vec![
            ("nono", &mut || p50(count, || nono.once("/small", &small))),
            (DIRECT, &mut || p50(count, || direct.once("/small", &small))),
        ],
    );
    let rate = |client: &Client| client.rate("/small", &small, 4 * count);
    compare(
        "1 KiB read, 16 at once",
        PerSecond,
        &mut || rate(&ours),
        vec![("nono", &mut || rate(&nono)), (DIRECT, &mut || rate(&direct))],
    );
    compare(
        "An event, from server to client",
        Seconds,
        &mut || event_delay(through("streams")),
        vec![(DIRECT, &mut || event_delay(client("streams")))],
    );
    compare(
        &format!("A download of {} MiB", download_mib()),
        Seconds,
        &mut || download(&mut ours),
        vec![(DIRECT, &mut || download(&mut direct))],
    );
    compare(
        &format!("A clone of {} MiB", repository_mib()),
        Seconds,
        &mut || clone(&setting["streams"], true),
        vec![("git itself", &mut || clone(&setting["streams"], false))],
    );
    let all =
        kit::family(setting["broker"].as_u64().unwrap() as u32).into_iter().chain([parent_id()]);
    let peaks: Option<Vec<_>> = all.map(|pid| memory(pid, "status", "VmHWM:")).collect();
    match peaks.and_then(|peaks| peaks.into_iter().reduce(f64::max)) {
        Some(peak) => row("Peak memory of the largest process, over all this", Bytes, peak, None),
        None => println!("| Peak memory | needs Linux | | | |"),
    }
}

fn download_mib() -> usize {
    full_or_quick(1024, 2)
}

fn repository_mib() -> usize {
    full_or_quick(500, 2)
}

fn events() -> usize {
    full_or_quick(50, 3)
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn event_delay(mut client: Client) -> f64 {
    let (mut delays, mut pending) = (Vec::new(), String::new());
    client.get("/events", |part| {
        let arrived = now();
        pending += str::from_utf8(part).unwrap();
        while let Some((event, rest)) = pending.split_once("\n\n") {
            delays.push(arrived - event.strip_prefix("data: ").unwrap().parse::<f64>().unwrap());
            pending = rest.into();
        }
    });
    assert_eq!(delays.len(), events());
    median(delays)
}

fn download(client: &mut Client) -> f64 {
    let (expected, mut length) = (document(MIB).repeat(2), 0);
    let (seconds, ()) = timed(|| {
        client.get("/huge.bin", |part| {
            assert!(expected.as_bytes()[length % MIB..].starts_with(part));
            length += part.len();
        });
    });
    assert_eq!(length, download_mib() * MIB);
    seconds
}

fn clone(server: &Value, through_the_run: bool) -> f64 {
    // The run's variables send git to the broker. The kit's commands do not have them.
    let mut git = if through_the_run { std::process::Command::new("git") } else { command("git") };
    if !through_the_run {
        git.env("GIT_SSL_CAINFO", server[2].as_str().unwrap());
        git.args(["-c", &format!("http.extraHeader=Authorization: Bearer {CANARY}")]);
    }
    git.args([
        "clone",
        "-q",
        "--bare",
        &format!("{}/org/repo.git", server[0].as_str().unwrap()),
        "copy",
    ]);
    let (seconds, status) = timed(|| git.status().unwrap());
    assert!(status.success());
    let head =
        |folder| kit::run(command("git").args(["-C", folder, "rev-parse", "HEAD"])).ok().stdout;
    assert_eq!(head("copy"), head("repository"));
    fs::remove_dir_all("copy").unwrap();
    seconds
}

/// One packed commit of bytes that do not compress.
fn repository(broker: &Broker) -> std::path::PathBuf {
    let script = "git init -q repository && cd repository && git config core.compression 0 &&
        for n in $(seq $0); do head -c 1048576 /dev/urandom >$n; done && git add . &&
        git -c user.name=n -c user.email=n@localhost commit -qm files && git repack -qad --window=0";
    let made = broker.program("sh").args(["-c", script, &repository_mib().to_string()]).status();
    assert!(made.unwrap().success());
    broker.dir().join("repository")
}

/// Serves dated events, and the repository.
fn stream(request: &Request, repository: &Path) -> Response {
    if request.header("authorization").is_none_or(|given| !given.ends_with(CANARY)) {
        return Response::new(403, "");
    }
    if request.path == "/events" {
        let dated = (0..events()).map(|_| format!("data: {}\n\n", now()));
        let head = Response::new(200, "").header("content-type", "text/event-stream");
        return head.drip(dated, Duration::from_millis(10));
    }
    let mut git = command("git");
    git.args(["upload-pack", "--stateless-rpc"]);
    if request.method == "GET" {
        let refs = kit::run(git.arg("--advertise-refs").arg(repository)).ok().stdout;
        return Response::new(200, format!("001e# service=git-upload-pack\n0000{refs}"))
            .header("content-type", "application/x-git-upload-pack-advertisement");
    }
    let mut git = git.arg(repository).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(&request.body).unwrap();
    let (mut pack, mut buffer) = (git.stdout.take().unwrap(), vec![0; 1 << 16]);
    thread::spawn(move || git.wait());
    let parts = std::iter::from_fn(move || {
        let length = pack.read(&mut buffer).unwrap();
        (length > 0).then(|| buffer[..length].to_vec())
    });
    let head =
        Response::new(200, "").header("content-type", "application/x-git-upload-pack-result");
    head.drip(parts, Duration::ZERO)
}
