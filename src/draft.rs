//! A credential file on its way into the vault. The broker opens none of the owner's files, so those
//! that the rules name are read into them here.

use crate::failure::{Failure, Outcome};
use crate::files::{self, mistake};
use base64::{Engine, engine::general_purpose::STANDARD};
use protocol::ids::CredentialName;
use protocol::rules::Credential;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::path::{Path, PathBuf};
use toml_edit::{DocumentMut, Item, TableLike, value};

pub struct Draft {
    pub document: DocumentMut,
    /// Relative paths start beside it.
    path: PathBuf,
}

impl Draft {
    pub fn file(path: &Path) -> Outcome<Self> {
        Self::new(&files::text(path)?, path)
    }

    pub fn preset(text: &str) -> Outcome<Self> {
        Self::new(text, Path::new("the preset"))
    }

    pub fn new(text: &str, path: &Path) -> Outcome<Self> {
        // First, because these errors never quote a line, in which a secret may have been put.
        Credential::parse(text).map_err(|error| mistake(path, error))?;
        let document = text.parse().map_err(|_| mistake(path, "it is not TOML"))?;
        Ok(Self { document, path: path.into() })
    }

    pub fn rules(&self) -> Outcome<Credential> {
        Credential::parse(&self.document.to_string()).map_err(|error| mistake(&self.path, error))
    }

    pub fn rename(&mut self, name: &CredentialName) {
        self.document["name"] = value(name.as_str());
    }

    /// Turns `ca_file` into `ca`, and `cert_file` into `cert`.
    pub fn read_certificates(&mut self) -> Outcome {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        inline(self.document.get_mut("http"), folder, "ca", authorities)?;
        let auth = self.document.get_mut("ssh").and_then(Item::as_table_like_mut);
        inline(auth.and_then(|ssh| ssh.get_mut("auth")), folder, "cert", ssh_certificate)
    }
}

/// `extract` must take nothing but certificates: rules are no secret, and a key often shares the file.
fn inline(
    table: Option<&mut Item>,
    folder: &Path,
    key: &str,
    extract: fn(&str) -> Result<String, &'static str>,
) -> Outcome {
    let Some(table): Option<&mut dyn TableLike> = table.and_then(Item::as_table_like_mut) else {
        return Ok(());
    };
    let file = table.remove(&format!("{key}_file"));
    let (text, origin) =
        match (file.as_ref().and_then(Item::as_str), table.get(key).and_then(Item::as_str)) {
            (None, None) => return Ok(()),
            (None, Some(text)) => (text.to_owned(), format!("`{key}`")),
            (Some(name), None) => {
                let in_home = name.strip_prefix("~/").zip(std::env::home_dir());
                let path =
                    in_home.map_or_else(|| folder.join(name), |(rest, home)| home.join(rest));
                (files::text(&path)?, path.display().to_string())
            }
            (Some(_), Some(_)) => {
                return Err(Failure::new(format!(
                    "the rules have both `{key}` and `{key}_file`; keep one"
                )));
            }
        };
    let certificates = extract(&text).map_err(|flaw| Failure::new(format!("{origin} {flaw}")))?;
    table.insert(key, value(certificates));
    Ok(())
}

fn authorities(pem: &str) -> Result<String, &'static str> {
    const DAMAGED: &str = "holds a damaged certificate; export it again, as PEM";
    let mut kept = String::new();
    for der in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        let der = der.map_err(|_| DAMAGED)?;
        let lines = String::from_iter(der.chunks(48).map(|line| STANDARD.encode(line) + "\n"));
        rustls::RootCertStore::empty().add(der).map_err(|_| DAMAGED)?;
        kept += &format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
    }
    if kept.is_empty() {
        return Err("holds no certificate; it should have a line -----BEGIN CERTIFICATE-----");
    }
    Ok(kept)
}

fn ssh_certificate(text: &str) -> Result<String, &'static str> {
    let is_certificate = |line: &&str| line.contains("-cert-v01@openssh.com ");
    let line = text.lines().find(is_certificate).map(|line| line.trim().into());
    line.ok_or("holds no OpenSSH certificate; name the file that ends in -cert.pub")
}
