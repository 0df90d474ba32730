//! `add`: show a credential's rules, then seal them with its secret.

pub use super::secrets::SecretFiles;

use crate::card::{self, Page};
use crate::client::vault;
use crate::draft::Draft;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{listed, say};
use crate::passphrase::Passphrase;
use crate::presets::{self, Preset};
use crate::{prompt, ssh};
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::keys::OwnerKeys;
use protocol::messages::owner::{Edit, Put, Refused, Supply, check_secret};
use protocol::request::Method;
use protocol::rules::ssh::SshAuth;
use protocol::rules::{Capability, Credential, Effect, Scope, Service};
use protocol::secret::Secret;
use protocol::text::Inert;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern add github --set repo=acme/app
  postern add github --name work --secret-file <(op read op://work/github/token)
  postern add billing.toml
  postern add --replace billing.toml")]
pub struct Args {
    /// A credential file, or a name from `postern presets`
    #[arg(value_name = "FILE.toml|PRESET")]
    rules: PathBuf,
    /// Store it under this name
    #[arg(long)]
    name: Option<CredentialName>,
    /// Fill one of a preset's blanks
    #[arg(long, value_name = "BLANK=VALUE", value_parser = presets::setting)]
    set: Vec<(String, String)>,
    /// Change the rules of a credential. Its secret stays, unless it would go somewhere new
    #[arg(long)]
    replace: bool,
    /// With --replace: do not ask before destroying an SSH key that the vault generated
    #[arg(long, requires = "replace")]
    discard_key: bool,
    #[command(flatten)]
    secret: SecretFiles,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn run(home: &Home, args: Args) -> Outcome {
    vault::unlocked(home)?;
    let (mut draft, question) = load(&args.rules, &args.set)?;
    if let Some(name) = &args.name {
        draft.rename(name);
    }
    let name = &draft.rules()?.name.clone();
    let old = vault::find(home, name)?;
    if old.is_some() && !args.replace {
        return Err(Refused::Taken(name.clone()).into());
    }
    ssh::pins::settle(&mut draft, old.as_ref())?;
    let shown = draft.rules()?;
    draft.read_certificates()?;
    let rules = draft.rules()?;
    let mut page = review(&shown);
    if let Some(old) = &old {
        page.heading("Against the rules that it has now");
        card::differences(&mut page, &old.source, &rules.source);
    }
    page.print()?;
    say("")?;
    let (supply, done) = match &old {
        None => (args.secret.supply(&rules, &question)?, format!("Added {name}.")),
        Some(old) if !args.secret.name_the_secret() && rules.may_keep_secret_of(old) => {
            (Supply::Keep, format!("Replaced the rules of {name}, and kept its secret."))
        }
        Some(_)
            if !args.secret.name_the_secret()
                && !prompt::at_terminal()
                && !is_generated(&rules) =>
        {
            return Err(Refused::NeedsSecret(name.clone()).into());
        }
        Some(old) => {
            confirm_loss(old, args.discard_key)?;
            (args.secret.supply(&rules, &question)?, format!("Replaced {name} and its secret."))
        }
    };
    let further = args.secret.further(&rules, &supply, old.as_ref())?;
    let put = Put { rules, supply, further, replace: args.replace };
    seal(home, &args.passphrase.keys(home)?, vec![put])?;
    say(done)
}

/// The rules, and what to call their secret.
fn load(source: &Path, blanks: &[(String, String)]) -> Outcome<(Draft, String)> {
    match Preset::named_by(source)? {
        Some(preset) => Ok((Draft::preset(&preset.render(blanks)?)?, preset.secret)),
        None if blanks.is_empty() => Ok((Draft::file(source)?, "Secret".into())),
        None => {
            Err(Exit::Usage
                .because("--set fills a preset's blanks, and this is a file; edit the file"))
        }
    }
}

/// The rules as they were written, since any line of them may matter, and then what matters most.
pub fn review(rules: &Credential) -> Page {
    let mut page = Page::to_print();
    page.title(format!("The rules of {}", rules.name));
    page.foreign(rules.source.trim());
    page.heading("In short");
    page.plain(format!("The secret is used only for {}", card::destinations(rules)));
    if let Service::Http(http) = &rules.service {
        if let Some(proxy) = &http.proxy {
            page.caution(format!("Connections go through the proxy {}", proxy.url()));
        }
        if http.ca.is_some() || http.ca_file.is_some() {
            page.caution("A private CA is trusted in place of the system's.");
        }
    }
    for capability in &rules.capabilities {
        describe(&mut page, &format!("{}.{}", rules.name, capability.name), capability);
    }
    page
}

fn describe(page: &mut Page, name: &str, capability: &Capability) {
    match (&capability.scope, capability.effect) {
        _ if capability.approve_each => page.plain(format!("{name} needs your approval each time")),
        (Scope::Files(root), Effect::Write) => {
            page.plain(format!("{name} needs your approval for each write"));
            page.caution(format!("It reads under {} at once, under a grant", root.as_str()));
        }
        (_, Effect::Write) => page.plain(format!("{name} needs your approval each time")),
        (scope, Effect::Read) => {
            page.plain(format!("{name} runs at once, under a grant"));
            let Scope::Http(http) = scope else { return };
            let safe = |method| matches!(method, Some(Method::Get | Method::Head));
            let others = listed(http.allow.iter().filter(|rule| !safe(rule.method)));
            if http.graphql.is_none() && !others.is_empty() {
                page.caution(format!("It counts as a read, but is not only GET: {others}"));
            }
        }
    }
}

/// Stores all of `puts`, or none, and prints the public half of each key that the vault made.
pub fn seal(home: &Home, keys: &OwnerKeys, puts: Vec<Put>) -> Outcome {
    for (name, key) in vault::edit(home, keys, &Edit::Put(puts))? {
        say(format!("The public key of {name}, for the host's authorized_keys:\n{}", Inert(key)))?;
    }
    Ok(())
}

pub fn check(rules: &Credential, what: &str, secret: &Secret) -> Outcome {
    check_secret(rules, secret.reveal()).map_err(|flaw| Failure::new(format!("the {what} {flaw}")))
}

/// Before `old` loses its secret. Of a generated key, the vault holds the only copy.
pub fn confirm_loss(old: &Credential, agreed: bool) -> Outcome {
    if agreed || !is_generated(old) {
        return Ok(());
    }
    let loss = format!(
        "this destroys the only copy of the key that the vault generated for {}, and you will need \
         another way into the host to authorize a new one",
        old.name
    );
    if !prompt::at_terminal() {
        return Err(Exit::Usage.because(format!("{loss}; to go on, pass --discard-key")));
    }
    let mut page = Page::to_print();
    page.caution(format!("Careful: {loss}."));
    page.print()?;
    match prompt::confirm("Destroy that key?")? {
        true => Ok(()),
        false => Err(Failure::new("the key was kept, and nothing was changed")),
    }
}

pub fn is_generated(rules: &Credential) -> bool {
    ssh::of(rules).is_some_and(|host| host.auth == SshAuth::Generate {})
}
