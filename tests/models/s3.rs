use crate::run::Run;
use kit::{CANARY, Process, Scratch};
use std::net::TcpStream;

const CLIENT: &str = include_str!("clients/s3.py");

fn start(sets: &[&str]) -> (Run, Process) {
    let (port, folder) = (kit::free_port(), Scratch::new());
    let script = folder.file("server.py", include_str!("s3_server.py"));
    let mut python = kit::command(kit::installed("models-python/bin/python"));
    let mut server = Process::spawn(python.args([&script, &port.to_string(), CANARY]));
    kit::eventually("the S3 server", || {
        assert!(server.running(), "the S3 server exited");
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let preset = ["aws-s3", "--set", "access_key_id=AKIAEXAMPLE", "--set", "region=eu-west-1"];
    (Run::new(&[&preset, sets].concat(), &format!("http://127.0.0.1:{port}")), server)
}

/// Runs one function of the client, which makes its own assertions. Gives the cards.
#[track_caller]
fn boto3(function: &str) -> Vec<String> {
    let (run, _server) = start(&[]);
    run.python(CLIENT, function)
}

#[test]
fn boto3_finds_its_region_and_puts_copies_gets_deletes_and_pages() {
    let writes =
        ["PUT /reports/a.txt", "PUT /reports/a.txt", "PUT /reports/b.txt", "DELETE /reports/a.txt"];
    assert_eq!(boto3("quickstart"), writes);
}

#[test]
fn the_typescript_sdk_puts_gets_and_pages() {
    let (run, _server) = start(&[]);
    assert_eq!(run.node(include_str!("clients/s3.mjs")), ["PUT /reports/a%20b.txt"]);
}

#[test]
fn the_cli_moves_a_large_file_in_parts_despite_a_session_token() {
    let (run, _server) = start(&[]);
    let (output, cards) = run.attended(
        "set -e; export AWS_SESSION_TOKEN=another; head -c 9000000 /dev/urandom >large
        $BIN/aws s3 cp --quiet large s3://reports/large
        $BIN/aws s3 cp --quiet s3://reports/large back
        cmp large back
        $BIN/aws s3 ls reports",
    );
    assert!(output.stdout.contains("9000000 large"), "{output:?}");
    assert_eq!(cards, ["POST", "PUT", "PUT", "POST"].map(|verb| format!("{verb} /reports/large")));
}

#[test]
fn a_gzip_object_keeps_its_bytes_headers_and_checksum_both_ways() {
    assert_eq!(boto3("same_bytes"), ["PUT /reports/a.csv"]);
}

#[test]
fn an_object_and_a_range_of_it_come_with_their_lengths() {
    assert!(boto3("ranges").is_empty());
}

#[test]
fn an_object_may_have_the_odd_names_that_s3_allows() {
    assert_eq!(boto3("names").len(), 11);
}

#[test]
fn without_list_bucket_a_new_object_is_put_and_an_unreadable_one_is_kept() {
    let writes = [
        "PUT /unlisted/new",
        "PUT /unlisted/private",
        "DELETE /unlisted/never",
        "PUT /reports/seen",
    ];
    assert_eq!(boto3("without_listing"), writes);
}

#[test]
fn the_expected_owner_reaches_the_server() {
    assert_eq!(boto3("expected_owner"), ["PUT /reports/private"]);
}

#[test]
fn settings_acls_and_locks_are_out_of_reach() {
    assert_eq!(boto3("settings"), ["PUT /reports/private"]);
}

#[test]
fn no_copy_reaches_out_of_the_one_bucket() {
    let (run, _server) = start(&["--set", "bucket=reports"]);
    assert_eq!(run.python(CLIENT, "one_bucket"), ["PUT /reports/copy"]);
    run.assert_refused("PUT", "/reports/a?X-Amz-Copy-Source=other/private");
    run.assert_refused("PUT", "/reports//");
    run.assert_refused("GET", "/reports/%2E%2E/other/private");
}
