//! What `doctor` and `status` say of a home that cannot be written.
#![cfg(test)]

use kit::Broker;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

#[test]
fn doctor_and_status_name_a_folder_that_cannot_be_written_until_it_can() {
    let broker = Broker::start();
    broker.cli(&["log", "verify"]).ok();
    for (path, part) in [("journal", "journal"), ("vault", "vault"), ("vault/checkpoint", "vault")]
    {
        let path = broker.home().join(path);
        let usual = path.metadata().unwrap().permissions();
        fs::set_permissions(&path, Permissions::from_mode(0o500)).unwrap();
        let cause = format!("the {part} cannot be written, because its permissions");
        assert!(broker.cli(&["doctor"]).fails(1, "").stdout.contains(&cause));
        assert!(broker.cli(&["status"]).stdout.contains(&cause));
        assert!(broker.status()["storage"].as_str().unwrap().contains(&cause));
        fs::set_permissions(&path, usual).unwrap();
        assert!(broker.status()["storage"].is_null());
        broker.cli(&["doctor"]).ok();
    }
}
