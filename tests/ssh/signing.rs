//! The test plays a hostile ssh-exec, and the supervisor and the front, against the real, confined vault.

use crate::keys::{certified, certify, host_key_file};
use kit::{Process, Scratch, Sshd, command};
use protocol::ids::CredentialVersion;
use protocol::keys::OwnerKeys;
use protocol::messages::loan::{Answer, Ask, Lent, Loan};
use protocol::messages::owner::{self, Access, Announced, Edit, Greeting, Put, Salt, Supply};
use protocol::messages::{control::ToVault, keeper};
use protocol::rules::Credential;
use protocol::secret::Secret;
use protocol::wire::{self, Blocking, Door, Hello};
use russh::keys::signature::{Signer, Verifier};
use russh::keys::ssh_key::{Certificate, PrivateKey, Signature, encoding::Encode};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::{env, thread};

/// Set in a second run of the test, which is then the vault's process.
const FOLDER: &str = "POSTERN_TEST_VAULT";

// P4
#[test]
fn the_vault_signs_only_this_users_login_with_this_key_to_a_pinned_host() {
    if let Some(directory) = env::var_os(FOLDER) {
        be_the_vault(directory.into());
    }
    let [web, db] = ["", ""].map(Sshd::start);
    let by_password = web.credential("pw", "").replace("\"key\"", "\"password\"");
    let vault = Vault::holding(vec![
        (web.credential("web", ""), web.key()),
        (db.credential("db", ""), db.key()),
        (by_password, kit::CANARY.into()),
    ]);
    let (lent, mut executor) = vault.lend("web");
    assert!(matches!(lent, Lent::PublicKey(key) if key == kit::public_key(&web.key_file)));

    let load =
        |server: &Sshd, name| PrivateKey::read_openssh_file(server.dir().join(name)).unwrap();
    let (host, key) = (load(&web, "host_key"), load(&web, "user_key"));
    let (other_host, other_key) = (load(&db, "host_key"), load(&db, "user_key"));
    let (user, session, other_session) = (kit::user().name, [1; 32], [2; 32]);
    let (bound, ours) = (binding(&host, &host, &session), login(&session, &user, &key));

    let (long, mut signed) = ([3; 100], Vec::new());
    for (what, binding, login) in [
        ("other bytes", bound.clone(), b"SSHSIG\0\0\0\x03git".to_vec()),
        ("nothing", bound.clone(), Vec::new()),
        ("more bytes", bound.clone(), [&ours[..], &[0]].concat()),
        ("another user", bound.clone(), login(&session, "someone-else", &key)),
        ("another key", bound.clone(), login(&session, &user, &other_key)),
        ("another session", bound.clone(), login(&other_session, &user, &key)),
        ("another host", binding(&other_host, &other_host, &session), ours.clone()),
        ("a host that only claims the pin", binding(&host, &other_host, &session), ours.clone()),
        ("no session's ID", binding(&host, &host, &long), login(&long, &user, &key)),
        ("no host", Vec::new(), ours.clone()),
        ("half a proof", bound[..bound.len() / 2].to_vec(), ours.clone()),
    ] {
        signed.extend(sign(&mut executor, &binding, &login).map(|_| what));
    }
    assert_eq!(signed, [""; 0]);
    for name in ["db", "pw"] {
        assert!(sign(&mut vault.lend(name).1, &bound, &ours).is_none(), "{name} got web's login");
    }
    let signature = sign(&mut executor, &bound, &ours).expect("the proper login is signed");
    key.public_key().key_data().verify(&ours, &signature).unwrap();
}

// P4
#[test]
fn the_vault_signs_a_login_under_an_authority_only_for_a_good_certificate_of_this_host() {
    if let Some(directory) = env::var_os(FOLDER) {
        be_the_vault(directory.into());
    }
    let (web, ca) = certified(&["-h"]);
    let [other_ca, stolen] = ["other", "stolen"].map(|name| web.keygen(name, &["-t", "ed25519"]));
    let [authority, revoked] = [&ca, &stolen].map(|file| kit::public_key(file));
    let pins = format!("@cert-authority {authority}\", \"@revoked {revoked}");
    let vault =
        Vault::holding(vec![(web.credential("web", "").replace(&web.host_key, &pins), web.key())]);
    let (mut executor, host, session) = (vault.lend("web").1, host_key_file(&web), [1; 32]);
    let load = |file: &str| PrivateKey::read_openssh_file(file).unwrap();
    let ours = login(&session, &kit::user().name, &load(&web.key_file));
    let issue = |ca: &str, key: &str, options: &str| {
        let file = certify(ca, key, &Vec::from_iter(options.split(' ')));
        Certificate::read_file(file.as_ref()).unwrap().to_bytes().unwrap()
    };
    let good = issue(&ca, &host, "-h -n 127.0.0.1");
    let mut forged = good.clone();
    // In the nonce, which only the signature covers.
    forged[45] ^= 1;
    let mut signed = Vec::new();
    for (what, shown, signer) in [
        ("a good certificate", good.clone(), &host),
        ("another's certificate", good, &other_ca),
        ("a forged one", forged, &host),
        ("another authority", issue(&other_ca, &host, "-h -n 127.0.0.1"), &host),
        ("a user's", issue(&ca, &host, "-O clear -n 127.0.0.1"), &host),
        ("another host's", issue(&ca, &host, "-h -n db"), &host),
        ("any host's", issue(&ca, &host, "-h"), &host),
        ("an expired one", issue(&ca, &host, "-h -n 127.0.0.1 -V -2d:-1d"), &host),
        ("an early one", issue(&ca, &host, "-h -n 127.0.0.1 -V +1d:+2d"), &host),
        ("a critical option", issue(&ca, &host, "-h -n 127.0.0.1 -O critical:x@a.test"), &host),
        ("a revoked key", issue(&ca, &stolen, "-h -n 127.0.0.1"), &stolen),
        ("no certificate", load(&host).public_key().to_bytes().unwrap(), &host),
        ("the authority as a host", load(&ca).public_key().to_bytes().unwrap(), &ca),
    ] {
        let signature: Signature = load(signer).try_sign(&session).unwrap();
        let binding = strings(&[&shown, &session, &signature.encode_vec().unwrap()]);
        signed.extend(sign(&mut executor, &binding, &ours).map(|_| what));
    }
    assert_eq!(signed, ["a good certificate"]);
}

fn sign(executor: &mut Blocking, binding: &[u8], login: &[u8]) -> Option<Signature> {
    let ask = Ask::Sign { binding: binding.to_vec().into(), login: login.to_vec().into() };
    executor.send(&ask).unwrap();
    match executor.receive().unwrap() {
        Answer::Signed(signature) => Some(Signature::try_from(&signature[..]).unwrap()),
        _ => None,
    }
}

fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| part.encode_vec().unwrap()).collect()
}

fn binding(claimed: &PrivateKey, signer: &PrivateKey, session: &[u8]) -> Vec<u8> {
    let signature: Signature = signer.try_sign(session).unwrap();
    strings(&[&claimed.public_key().to_bytes().unwrap(), session, &signature.encode_vec().unwrap()])
}

fn login(session: &[u8], user: &str, key: &PrivateKey) -> Vec<u8> {
    let who = strings(&[user.as_bytes(), b"ssh-connection", b"publickey"]);
    let with = strings(&[b"ssh-ed25519", &key.public_key().to_bytes().unwrap()]);
    [strings(&[session]), vec![50], who, vec![1], with].concat()
}

fn be_the_vault(directory: std::path::PathBuf) -> ! {
    let control = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let grants = profiles::Grants { directory: Some(directory.clone()), ports: Vec::new() };
    let confined = profiles::confine(profiles::Role::Vault, &grants).unwrap();
    let serving = vault::serve(confined, control, directory);
    std::process::exit(tokio::task::LocalSet::new().block_on(&runtime, serving).is_err().into())
}

struct Vault {
    control: UnixStream,
    versions: Vec<(String, CredentialVersion)>,
    _process: Process,
    _folder: Scratch,
}

impl Vault {
    fn holding(credentials: Vec<(String, Vec<u8>)>) -> Self {
        let (folder, keys) = (Scratch::new(), OwnerKeys::from_derived(&[[1; 32], [2; 32]]));
        let opening = || Secret::new(keys.opening.reveal());
        let access =
            Access { salt: Salt([0; 16]), opening: opening(), owner: keys.signer.public() };
        vault::create(folder.path(), &access).unwrap();
        let (control, theirs) = UnixStream::pair().unwrap();
        let mut again = command(env::current_exe().unwrap());
        again.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        // glibc would give the test's thread an arena of its own, and grow it by `mprotect`.
        again.env(FOLDER, folder.path()).env("MALLOC_ARENA_MAX", "1");
        let _process = Process::spawn(again.stdin(OwnedFd::from(theirs)));
        let mut vault = Self { control, versions: Vec::new(), _process, _folder: folder };
        let listed = vault.play_the_front();

        let (mut wire, _) = vault.visit();
        wire.send(&owner::Ask::Unlock(opening())).unwrap();
        assert!(matches!(wire.receive().unwrap(), owner::Answer::Done));
        let put = |(rules, secret): &(String, Vec<u8>)| Put {
            rules: Credential::parse(rules).unwrap(),
            supply: Supply::given(Secret::new(secret)),
            further: Default::default(),
            replace: false,
        };
        let edit = Edit::Put(credentials.iter().map(put).collect());
        let (mut wire, Greeting(nonce)) = vault.visit();
        let announced = Announced { nonce, edit: edit.digest() };
        wire.send(&owner::Ask::Edit(announced, keys.signer.sign(&announced))).unwrap();
        wire.send(&edit).unwrap();
        assert!(matches!(wire.receive().unwrap(), owner::Answer::Edited(_)));
        let all = listed.try_iter().map(|it| (it.credential.name.to_string(), it.version));
        vault.versions = all.collect();
        vault
    }

    fn play_the_front(&self) -> mpsc::Receiver<keeper::Listed> {
        let (mut link, (sender, listed)) = (self.link(&ToVault::Front), mpsc::channel());
        thread::spawn(move || {
            while let Ok(message) = link.receive() {
                if let keeper::FromVault::Changed { catalog, .. } = message {
                    catalog.put.into_iter().for_each(|one| sender.send(one).unwrap());
                }
                link.send(&keeper::ToVault::Done(true)).ok();
            }
        });
        listed
    }

    fn visit(&self) -> (Blocking, Greeting) {
        let mut wire = self.link(&ToVault::Owner);
        wire.send(&Hello::new(Door::Vault)).unwrap();
        wire.receive::<Hello>().unwrap();
        let greeting = wire.receive().unwrap();
        (wire, greeting)
    }

    fn lend(&self, name: &str) -> (Lent, Blocking) {
        let (_, version) = *self.versions.iter().find(|(known, _)| known == name).unwrap();
        let mut wire = self.link(&ToVault::Executor { credential: name.parse().unwrap(), version });
        (wire.receive::<Loan>().unwrap().lent, wire)
    }

    /// Hands the vault one end of a new socket, as the supervisor would.
    fn link(&self, order: &ToVault) -> Blocking {
        let ((ours, theirs), mut body) = (UnixStream::pair().unwrap(), Vec::new());
        wire::encode(order, &mut body);
        let frame = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        os::descriptors::send(self.control.as_fd(), &frame, theirs.as_fd()).unwrap();
        std::io::Read::read_exact(&mut &self.control, &mut [0; 4]).unwrap();
        ours.set_read_timeout(Some(kit::PATIENCE)).unwrap();
        Blocking(ours)
    }
}
