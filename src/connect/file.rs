//! A client's configuration file, of which we change one entry and keep all else.

use super::{Entry, NAME, State};
use crate::files::{self, unless_missing};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

#[derive(Clone, Copy)]
pub enum Format {
    /// With comments. `typed` entries also say `"type": "stdio"`.
    Json {
        servers: &'static str,
        typed: bool,
    },
    Toml,
}

/// Says where, and never what: these files hold other servers' secrets.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("line {0} does not parse")]
    Syntax(usize),
    #[error("{0} is not a table of settings")]
    Shape(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Format {
    /// What `text` says of `entry`, and the text that has it.
    pub fn edit(self, text: &str, entry: &Entry) -> Result<(State, String), Fault> {
        let body = text.trim_start_matches('\u{feff}');
        let (state, mut edited) = match self {
            Self::Json { servers, typed } => edit_json(body, servers, typed, entry)?,
            Self::Toml => edit_toml(body, entry)?,
        };
        if text.contains("\r\n") {
            edited = edited.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        Ok((state, [text.strip_suffix(body).unwrap_or_default(), &edited].concat()))
    }
}

/// A file that is not there yet reads as empty.
pub fn read(path: &Path) -> io::Result<String> {
    unless_missing(fs::read_to_string(path)).map(Option::unwrap_or_default)
}

/// Replaces the file in one step. Its mode stays, and so does a link to it.
pub fn write(path: &Path, text: &str) -> io::Result<()> {
    let path = if path.is_symlink() { path.canonicalize()? } else { path.into() };
    let mode = match unless_missing(path.metadata())?.map(|old| old.permissions()) {
        Some(old) if old.readonly() => return Err(io::ErrorKind::PermissionDenied.into()),
        Some(old) => old.mode(),
        None => 0o600,
    };
    files::replace(&path, mode, text.as_bytes())
}

/// What editors allow beyond JSON, and no more.
const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

fn edit_json(
    text: &str,
    servers: &'static str,
    typed: bool,
    entry: &Entry,
) -> Result<(State, String), Fault> {
    let root = CstRootNode::parse(text, &JSONC).map_err(|e| Fault::Syntax(e.line_display()))?;
    let top = root.object_value_or_create().ok_or(Fault::Shape("the whole"))?;
    let servers = object(&top, servers)?;
    let known = property(&servers, NAME).is_some();
    let ours = object(&servers, NAME)?;
    let value = |key| property(&ours, key)?.value();
    let command = value("command").and_then(|node| node.as_string_lit()?.decoded_value().ok());
    let args = value("args").and_then(|node| {
        let words = node.as_array()?.elements();
        words.iter().map(|word| word.as_string_lit()?.decoded_value().ok()).collect()
    });
    let set = |key, value| match property(&ours, key) {
        Some(old) => old.set_value(value),
        None => drop(ours.append(key, value)),
    };
    if typed {
        set("type", "stdio".into());
    }
    set("command", (&entry.command).into());
    set("args", CstInputValue::Array(entry.args.iter().map(Into::into).collect()));
    Ok((entry.compare(known, command, args), root.to_string()))
}

/// Of two with one name, clients take the last.
fn property(object: &CstObject, name: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|found| found.decoded_name().as_deref() == Some(name))
}

fn object(parent: &CstObject, name: &'static str) -> Result<CstObject, Fault> {
    let new = || parent.append(name, CstInputValue::Object(Vec::new()));
    property(parent, name).unwrap_or_else(new).object_value().ok_or(Fault::Shape(name))
}

fn edit_toml(text: &str, entry: &Entry) -> Result<(State, String), Fault> {
    let mut document = text.parse::<DocumentMut>().map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        Fault::Syntax(1 + before.filter(|&byte| byte == b'\n').count())
    })?;
    let servers = table(document.as_table_mut(), "mcp_servers")?;
    let known = servers.contains_key(NAME);
    let ours = table(servers, NAME)?;
    let command = ours.get("command").and_then(|item| item.as_str().map(String::from));
    let args = ours.get("args").and_then(|item| {
        item.as_array()?.iter().map(|word| word.as_str().map(String::from)).collect()
    });
    let words: Array = entry.args.iter().collect();
    for (key, mut value) in
        [("command", toml_edit::Value::from(&entry.command)), ("args", words.into())]
    {
        match ours.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => drop(ours.insert(key, value.into())),
        }
    }
    Ok((entry.compare(known, command, args), document.to_string()))
}

fn table<'a>(
    parent: &'a mut dyn TableLike,
    name: &'static str,
) -> Result<&'a mut dyn TableLike, Fault> {
    if !parent.contains_key(name) {
        let mut new = Table::new();
        new.set_implicit(true);
        parent.insert(name, new.into());
    }
    parent.get_mut(name).and_then(Item::as_table_like_mut).ok_or(Fault::Shape(name))
}
