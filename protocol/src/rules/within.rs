//! Whether new rules allow nothing that the old ones did not, so that a grant of the old may stay.
//!
//! The two files are compared key by key. A key that is not named here must be equal, so one that is
//! added to the format counts as wider until someone says how it narrows.

use super::paths::matches;
use super::{Credential, Rate, Span};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// Of a key's new value and its old one.
type Narrows = fn(&str, Option<&Value>, Option<&Value>) -> Option<bool>;

impl Credential {
    /// False unless it is plain.
    pub fn is_within(&self, old: &Self) -> bool {
        match (self.source.parse(), old.source.parse()) {
            (Ok(new), Ok(old)) => each_key(&new, &old, credential_key),
            _ => false,
        }
    }
}

fn each_key(new: &Table, old: &Table, narrows: Narrows) -> bool {
    new.keys().chain(old.keys()).all(|key| {
        let (new, old) = (new.get(key), old.get(key));
        new == old || narrows(key, new, old) == Some(true)
    })
}

/// Each of the new tables was there before, under its name.
fn each_table(new: Option<&Value>, old: Option<&Value>, narrows: Narrows) -> Option<bool> {
    for (name, table) in new.and_then(Value::as_table).into_iter().flatten() {
        if !each_key(table.as_table()?, old?.get(name)?.as_table()?, narrows) {
            return Some(false);
        }
    }
    Some(true)
}

fn credential_key(key: &str, new: Option<&Value>, old: Option<&Value>) -> Option<bool> {
    match key {
        "description" | "env" => Some(true),
        "capabilities" => each_table(new, old, capability_key),
        _ => None,
    }
}

fn capability_key(key: &str, new: Option<&Value>, old: Option<&Value>) -> Option<bool> {
    Some(match key {
        "description" => true,
        "allow" => covered(new, old, allows)?,
        "refs" | "fields" if old.is_none_or(Value::is_str) => true,
        "git" | "refs" | "fields" => covered(Some(new?), old, str::eq)?,
        "request_headers" | "response_headers" => covered(new, old, str::eq)?,
        "deny" | "deny_query" | "deny_body" | "ask_if" | "withhold" => covered(old, new, str::eq)?,
        "approval" | "calls_per_grant" | "rate" if old.is_none() => true,
        "calls_per_grant" => new?.as_integer()? <= old?.as_integer()?,
        "rate" => {
            let (new, old) = (read::<Rate>(new)?, read::<Rate>(old)?);
            new.count <= old.count && new.period.0 >= old.period.0
        }
        "approval_ttl" | "timeout" => read::<Span>(new)?.0 <= read::<Span>(old)?.0,
        "stdin" => new.is_none_or(|new| new.as_bool() == Some(false)),
        "params" => each_table(new, old, parameter_key)?,
        _ => false,
    })
}

fn parameter_key(key: &str, new: Option<&Value>, old: Option<&Value>) -> Option<bool> {
    Some(match key {
        "description" => true,
        "one_of" => covered(Some(new?), old, str::eq)?,
        "min" => new?.as_integer()? >= old?.as_integer()?,
        "max" | "max_length" => new?.as_integer()? <= old?.as_integer()?,
        _ => false,
    })
}

fn read<T: DeserializeOwned>(value: Option<&Value>) -> Option<T> {
    value?.clone().try_into().ok()
}

/// Whether each item of `part` has one in `all` that covers it. A missing list is empty.
fn covered(
    part: Option<&Value>,
    all: Option<&Value>,
    covers: fn(&str, &str) -> bool,
) -> Option<bool> {
    let items = |list: Option<&Value>| list.map_or(Some(Vec::<String>::new()), |_| read(list));
    let (part, all) = (items(part)?, items(all)?);
    Some(part.iter().all(|item| all.iter().any(|wide| covers(wide, item))))
}

/// Whether the rule `wide` allows every request that `narrow` does.
fn allows(wide: &str, narrow: &str) -> bool {
    let (method, path) = method_and_path(wide);
    let (its_method, its_path) = method_and_path(narrow);
    let pattern = Vec::from_iter(path.split('/').skip(1));
    // Only `**` covers `**`, as only it matches an empty segment.
    let segments = its_path.split('/').skip(1).map(|part| if part == "**" { "" } else { part });
    let is_plain = !pattern.contains(&"") && !path.contains('%') && !its_path.contains('%');
    (method == "*" || method.eq_ignore_ascii_case(its_method))
        && (path == its_path || (is_plain && matches(&pattern, &Vec::from_iter(segments))))
}

fn method_and_path(rule: &str) -> (&str, &str) {
    let mut words = rule.split_whitespace().rev();
    let path = words.next().unwrap_or_default();
    (words.next().unwrap_or("*"), path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::{HttpRequest, Method, Request};
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    const HTTP: &str = r#"name = "api"
http = { origin = "https://api.example.com", auth = { kind = "bearer" } }
[capabilities.one]
effect = "read"
allow = ["GET /a/**"]
fields = "all"
"#;
    const SSH: &str = r#"name = "web"
ssh = { host = "example.com", user = "ann", auth = { kind = "key" } }
[capabilities.one]
effect = "read"
command = ["show", "{unit}", "{count}"]
params = { unit = { one_of = ["a", "b"] }, count = { min = 1, max = 9 } }
[capabilities.push]
effect = "write"
git = ["a/b", "a/c"]
"#;

    /// Whether the changed rules are within the first, and the first within them.
    fn compare(rules: &str, from: &str, to: &str) -> (bool, bool) {
        assert!(rules.contains(from));
        let [old, new] =
            [rules, &rules.replacen(from, to, 1)].map(|text| Credential::parse(text).unwrap());
        (new.is_within(&old), old.is_within(&new))
    }

    #[test]
    fn each_way_to_narrow_is_within_and_its_reverse_is_not() {
        for added in [
            r#"deny = ["/a/keys"]"#,
            r#"deny_query = ["sudo"]"#,
            r#"ask_if = ["tools"]"#,
            r#"withhold = ["key"]"#,
            r#"approval = "each""#,
            r#"rate = "5/1m""#,
            "calls_per_grant = 5",
        ] {
            assert_eq!(compare(HTTP, "fields", &format!("{added}\nfields")), (true, false));
        }
        let limited = format!("{HTTP}rate = \"5/1m\"\ncalls_per_grant = 7\ntimeout = \"9s\"\n");
        for (rules, from, to) in [
            (HTTP, "/a/**", "/a/*/b"),
            (HTTP, "\"all\"", "[\"id\"]"),
            (&limited, "5/1m", "4/2m"),
            (&limited, "= 7", "= 6"),
            (&limited, "9s", "8s"),
            (SSH, ", \"b\"", ""),
            (SSH, "min = 1", "min = 2"),
            (SSH, "max = 9", "max = 8"),
            (SSH, ", \"a/c\"", ""),
            (SSH, "git =", "refs = [\"refs/heads/x\"]\ngit ="),
            (SSH, "[capabilities.push]\neffect = \"write\"\ngit = [\"a/b\", \"a/c\"]", ""),
        ] {
            assert_eq!(compare(rules, from, to), (true, false), "{to}");
        }
    }

    #[test]
    fn any_other_change_is_wider_both_ways_and_a_comment_is_none() {
        for (rules, from, to) in [
            (HTTP, "api.example", "other.example"),
            (HTTP, "http = {", "http = { encoded_slashes = true,"),
            (HTTP, "\"read\"", "\"write\""),
            (HTTP, "GET", "HEAD"),
            (HTTP, "allow = [\"GET /a/**\"]\nfields = \"all\"", "git = [\"a/b\"]"),
            (HTTP, "capabilities.one", "capabilities.two"),
            (SSH, "\"ann\"", "\"root\""),
            (SSH, "\"show\"", "\"drop\""),
            (SSH, "one_of = [\"a\", \"b\"]", "pattern = \".*\""),
            (SSH, "git = [\"a/b\", \"a/c\"]", "script = true"),
        ] {
            assert_eq!(compare(rules, from, to), (false, false), "{to}");
        }
        assert_eq!(compare(HTTP, "fields", "# A note\ndescription = \"x\"\nfields"), (true, true));
    }

    #[test]
    fn rules_that_are_within_allow_no_new_path() {
        let path = |parts: &'static [&'static str]| {
            prop::collection::vec(select(parts), 1..4).prop_map(|all| format!("/{}", all.join("/")))
        };
        let rule = || path(&["a", "ab", "a*", "*b", "*", "**"]);
        let asked = prop::collection::vec(path(&["a", "b", "ab", "abb"]), 30);
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() };
        let narrowed = std::cell::Cell::new(0);
        proptest!(config, |(old in rule(), new in rule(), asked in asked)| {
            let [old, new] = [old, new].map(|it| Credential::parse(&HTTP.replace("/a/**", &it)).unwrap());
            let name = "one".parse().unwrap();
            if new.is_within(&old) {
                narrowed.set(narrowed.get() + 1);
                for path in asked {
                    let request = Request::Http(HttpRequest::new(Method::Get, path));
                    prop_assert!(new.clear(&name, &request).is_err() || old.clear(&name, &request).is_ok());
                }
            }
        });
        assert!(narrowed.get() > 10);
    }
}
