use super::lineage::{Lineage, Standing, choices};
use crate::presets::Preset;
use protocol::rules::Credential;
use toml::Table;

/// The rules for every choice of blanks that the preset takes.
fn every_filling(preset: &Preset) -> Vec<(Vec<(String, String)>, Credential)> {
    let fill = |choice: Vec<&str>| {
        let set = |name: &str| (name.into(), preset.blanks[name].example.clone());
        let sets = Vec::from_iter(choice.into_iter().map(set));
        let text = preset.render(&sets).ok()?;
        Some((sets, Credential::parse(&text).unwrap()))
    };
    let all = Vec::from_iter(choices(preset).into_iter().filter_map(fill));
    assert!(!all.is_empty(), "{}", preset.name);
    all
}

#[test]
fn every_released_preset_is_recognized_and_upgraded_with_any_of_its_blanks() {
    let lineage = Lineage::new().unwrap();
    for preset in Preset::released().unwrap() {
        for (sets, sealed) in every_filling(&preset) {
            let upgraded = match lineage.standing(&sealed).unwrap() {
                Standing::Current => sealed,
                Standing::Behind(_, rules) => rules,
                Standing::Stuck(..) | Standing::Edited(_) => panic!("{} {sets:?}", preset.name),
            };
            let fresh = Preset::find(preset.name).unwrap().render(&sets).unwrap();
            assert_eq!(upgraded.source.parse::<Table>(), fresh.parse(), "{sets:?}");
            for gone in sets.iter().flat_map(|(name, _)| &preset.blanks[name].drops) {
                assert!(upgraded.capability(&gone.parse().unwrap()).is_none(), "{gone} is back");
            }
        }
    }
}

#[test]
fn every_present_preset_is_recognized_as_current_with_any_of_its_blanks() {
    let lineage = Lineage::new().unwrap();
    for preset in Preset::all().unwrap() {
        for (sets, sealed) in every_filling(&preset) {
            let standing = lineage.standing(&sealed).unwrap();
            assert!(matches!(standing, Standing::Current), "{} {sets:?}", preset.name);
        }
    }
}

#[test]
fn any_edit_of_a_released_preset_makes_the_rules_the_owners() {
    let lineage = Lineage::new().unwrap();
    let github = Preset::released().unwrap().into_iter().find(|it| it.name == "github").unwrap();
    let text = github.render(&[("repo".into(), "acme/app".into())]).unwrap();
    let (start, end) = (text.find("[capabilities.read]"), text.find("[capabilities.issues]"));
    let read = &text[start.unwrap()..end.unwrap()];
    for edited in [
        text.replacen("acme/app", "acme/other", 1),
        text.replace("git = [\"acme/app\"]", "git = [\"acme/app\", \"acme/lib\"]"),
        text.replace("acme/app", "*/app"),
        text.replace("api.github.com", "github.example.com"),
        text.replace("[http]", "[http]\nproxy = \"http://proxy.example.com:3128\""),
        text.replace("[capabilities.read]", "[capabilities.read]\napproval = \"each\""),
        text.replace("GitHub issues", "Our issues").replace("name = \"github\"", "name = \"ours\""),
        text.replace(read, ""),
        text.replace(read, "") + read,
        // By hand, so the capabilities that the blank drops are still there.
        github.render(&[]).unwrap().replace("*/*", "acme/app"),
    ] {
        let standing = lineage.standing(&Credential::parse(&edited).unwrap()).unwrap();
        assert!(matches!(standing, Standing::Edited("github")), "{edited}");
    }
}

#[test]
fn a_blank_gives_other_placeholders_their_values_only_when_it_is_set() {
    let text = r#"url = "https://<host><prefix>/x"
        [preset.blanks]
        host = { about = "", example = "", pattern = ".+" }
        id = { about = "", example = "", pattern = ".+", default = "", sets = { host = "api", prefix = "/ex/<id>" } }"#;
    let preset = Preset::read(&("test", text)).unwrap();
    let render = |sets: &[(&str, &str)]| {
        let sets = Vec::from_iter(sets.iter().map(|&(name, value)| (name.into(), value.into())));
        preset.render(&sets).map_or_else(|error| error.to_string(), |text| text.trim().into())
    };
    assert_eq!(render(&[("host", "site")]), r#"url = "https://site/x""#);
    assert_eq!(render(&[("id", "7")]), r#"url = "https://api/ex/7/x""#);
    assert_eq!(render(&[("host", "site"), ("id", "7")]), r#"url = "https://api/ex/7/x""#);
    assert!(render(&[]).contains("needs --set host="));
    assert!(render(&[("prefix", "/y")]).contains("no blank named"));
}
