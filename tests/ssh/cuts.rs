//! What a lost connection leaves of a file that is being written.

use crate::relay::{Mishap, Relay};
use crate::*;
use kit::Sshd;
use std::cell::Cell;
use std::os::unix::fs::MetadataExt;

const NO_COPY: &str = "ForceCommand internal-sftp -P copy-data,fsync";

/// Writes once undisturbed, and then once for each place to cut: the end of each of the last
/// packets, and offsets throughout. `check` gets the answer, the file, and the drafts.
fn cut_everywhere(
    directives: &str,
    (old, new): (Option<&str>, &str),
    mishap: Mishap,
    check: impl Fn(&Value, Option<&str>, &[String]),
) {
    let server = Sshd::start(directives);
    let relay = Relay::to(&server);
    let (_broker, mut agent) = relay.granted(&files(&server, ""));
    let (mut offsets, mut round, mut completed) = (vec![usize::MAX], 100, 0);
    while let Some(offset) = offsets.pop() {
        round += 1;
        let (folder, path) = (format!("root/{round}"), server.file(&format!("root/{round}/f"), ""));
        match old {
            Some(old) => std::fs::write(&path, old).unwrap(),
            None => std::fs::remove_file(&path).unwrap(),
        }
        let inode = || std::fs::metadata(&path).ok().map(|found| (found.ino(), found.mode()));
        let before = inode();
        let prepared = ready(&mut agent, "ssh_file", write(&format!("{round}/f"), new));
        relay.plan(offset, mishap);
        let answer = agent.execute(&prepared);
        let ends = relay.mend();
        if offset == usize::MAX {
            offsets.extend((1..8).map(|eighth| ends.last().unwrap() * eighth / 8));
            offsets.extend(ends.iter().rev().take(12));
        }
        let now = std::fs::read_to_string(&path).ok();
        let drafts = names(&server, &folder).into_iter().filter(|name| name != "f");
        let drafts = Vec::from_iter(drafts.map(|name| format!("{folder}/{name}")));
        eprintln!("cut at {offset}: {} {}, drafts {drafts:?}", answer["state"], answer["error"]);
        match answer["state"].as_str().unwrap() {
            "completed" => assert!(now.as_deref() == Some(new)),
            "failed" => assert!(now.as_deref() == old),
            state => assert_eq!(state, "indeterminate"),
        }
        completed += usize::from(answer["state"] == "completed");
        assert!(old.is_none() || inode() == before);
        for draft in &drafts {
            assert!(answer.to_string().contains(draft.rsplit('/').next().unwrap()), "not named");
            let mode = std::fs::metadata(server.dir().join(draft)).unwrap().mode();
            assert!(old.is_none() || mode & 0o077 == 0, "others can read the draft");
        }
        let drafts = Vec::from_iter(drafts.iter().map(|draft| read(&server, draft)));
        check(&answer, now.as_deref(), &drafts);
    }
    assert!((2..round - 102).contains(&completed), "the cuts fall on both sides of the change");
}

fn text(letter: char, lines: usize) -> String {
    String::from_iter((0..lines).map(|line| format!("{letter}{line:08}\n")))
}

fn stays_whole(directives: &str, old: Option<&str>, new: &str) {
    cut_everywhere(directives, (old, new), Mishap::Cut, |answer, now, drafts| {
        assert!(now == old || now == Some(new), "the file is neither old nor new");
        // Without `copy-data`, pieces of an unanswered overwrite may yet arrive.
        let kept = directives == NO_COPY && answer["state"] == "indeterminate";
        assert!(drafts == if kept { vec![new] } else { vec![] });
    });
}

// P19
#[test]
fn a_cut_at_any_offset_leaves_the_old_file_or_the_new_and_a_true_state() {
    stays_whole("", Some(&text('a', 20_000)), &text('b', 30_000));
    stays_whole("", Some(&text('a', 30_000)), &text('b', 20_000));
    stays_whole("", None, &text('b', 100));
}

#[test]
fn a_server_that_cannot_copy_also_keeps_the_old_file_or_the_new() {
    stays_whole(NO_COPY, Some(&text('a', 30_000)), &text('b', 20_000));
    stays_whole(NO_COPY, Some(&text('a', 100)), &text('b', 20_000));
}

#[test]
fn a_file_that_grows_stays_whole_though_the_host_stays_away() {
    let (old, new) = (text('a', 20_000), text('b', 30_000));
    cut_everywhere("", (Some(&old), &new), Mishap::Outage, |_, now, _| {
        assert!(now == Some(&old) || now == Some(&new), "the file is neither old nor new");
    });
}

#[test]
fn an_overwrite_that_cannot_be_finished_is_indeterminate_and_names_a_whole_copy() {
    let (old, new, torn) = (text('a', 100), text('b', 20_000), Cell::new(false));
    cut_everywhere(NO_COPY, (Some(&old), &new), Mishap::Outage, |answer, now, drafts| {
        if now != Some(&old) && now != Some(&new) {
            torn.set(true);
            assert!(error(answer, "indeterminate", "connection_lost").contains("whole copy"));
            assert!(drafts == [&*new]);
        }
    });
    assert!(torn.get(), "no cut fell inside the overwrite");
}

#[test]
fn a_change_by_someone_else_during_the_upload_is_kept() {
    let server = Sshd::start("");
    server.file("root/f", "old");
    let relay = Relay::to(&server);
    let (_broker, mut agent) = relay.granted(&files(&server, ""));
    let id = ready(&mut agent, "ssh_file", write("f", &text('b', 20_000)))["operation_id"].take();
    relay.plan(100_000, Mishap::Hold);
    let executing = agent.start("execute", json!({"operation_id": id}));
    relay.wait_until_held();
    server.file("root/f", "theirs");
    relay.mend();
    assert_eq!(agent.finish(executing)["error"]["code"], "stale_revision");
    assert_eq!(
        (read(&server, "root/f"), names(&server, "root")),
        ("theirs".into(), vec!["f".into()])
    );
}
