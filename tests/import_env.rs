//! `postern import env`. These credentials name real services, so no test here calls one.
#![cfg(test)]

use kit::{Broker, CANARY, Output};

fn import(broker: &Broker, text: &str, more: &[&str]) -> Output {
    let output = broker.signed(&[&["import", "env", &broker.file(".env", text)], more].concat());
    assert!(!format!("{output:?}").contains("canary"), "a secret is in {output:?}");
    output
}

fn stored(broker: &Broker) -> Vec<String> {
    let list = broker.cli(&["list", "--json"]).ok().json();
    list.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().into()).collect()
}

#[test]
fn known_variables_are_imported_together_and_the_rest_are_named() {
    let broker = Broker::start();
    let text = format!(
        "\u{feff}export GITHUB_TOKEN=\"{CANARY}\" # mine\r\n\r\n# Jira\r\nJIRA_API_TOKEN='{CANARY}'\r\n\
         JIRA_BASE_URL=https://acme.atlassian.net/\r\nJIRA_EMAIL=ann@example.com\r\n\
         TITLE=Bob's $5 shop\r\nPEM=\"canary\r\nSTRIPE_API_KEY=canary\"\r\nOPENAI_API_KEY=\r\n"
    );
    let said = import(&broker, &text, &[]).ok().stdout;
    assert_eq!(stored(&broker), ["github", "jira"]);
    let jira = broker.cli(&["show", "jira"]).ok().stdout;
    assert!(jira.contains("\"https://acme.atlassian.net\"") && jira.contains("ann@example.com"));
    for part in [
        "https://api.github.com",
        "TITLE, PEM",
        "still holds",
        "GITHUB_TOKEN (line 1)",
        "JIRA_API_TOKEN (line 4)",
    ] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
    assert_eq!(std::fs::read_to_string(broker.dir().join(".env")).unwrap(), text);
}

/// Imports `text` beside a good key, which alone must be stored. Gives what was said, on one line.
#[track_caller]
fn beside_a_good_key(broker: &Broker, text: &str) -> String {
    let said = import(broker, &format!("NOTION_TOKEN={CANARY}\n\n{text}\n"), &[]).ok().stdout;
    assert_eq!(stored(broker), ["notion"], "{text}");
    broker.signed(&["remove", "notion"]).ok();
    Vec::from_iter(said.split_whitespace()).join(" ")
}

#[test]
fn shell_lines_are_skipped_and_named_by_number_and_the_keys_around_them_are_imported() {
    let broker = Broker::start();
    let text = format!(
        "set -a\nVARIABLE\nalias ll='ls {CANARY}'\nGITHUB_TOKEN={CANARY}\nexport GITHUB_TOKEN\n\
         if [ \"$A\" = b ]; then\n  source ./more\nfi\n{CANARY}\nNAME=\"open\n\
         OPENAI_API_KEY={CANARY}\nalias ai='curl $OPENAI_BASE_URL'\n"
    );
    let said = import(&broker, &text, &[]).ok().stdout;
    assert_eq!(stored(&broker), ["github", "openai"]);
    let lines = [1, 2, 3, 5, 6, 7, 8, 9, 10, 12].map(|line| format!("line {line}")).join(", ");
    assert!(Vec::from_iter(said.split_whitespace()).join(" ").contains(&lines), "{said}");
    assert!(!said.contains("VARIABLE") && !said.contains("alias"), "{said}");
}

#[test]
fn a_bad_key_is_named_with_its_cause_and_stops_no_other() {
    let broker = Broker::start();
    let aws = format!("AWS_SECRET_ACCESS_KEY={CANARY}\nAWS_ACCESS_KEY_ID");
    for (mistake, cause) in [
        (format!("OPENAI_API_KEY {CANARY}"), "KEY (line 3) is left out: its line is not"),
        (
            format!("OPENAI_API_KEY=\"{CANARY}\nA=\"b\""),
            "KEY (line 3) is left out: its line is not",
        ),
        (format!("OPENAI_API_KEY={CANARY}$TAIL"), "value on line 3, which has `$`"),
        (format!("OPENAI_API_KEY={CANARY};"), "line 3 ends with `;`; remove that."),
        (format!("OPENAI_API_KEY='{CANARY}';"), "line 3 ends with `;`; remove that."),
        (format!("OPENAI_API_KEY={CANARY};more"), "line 3, which has `;`"),
        (format!("OPENAI_API_KEY=“{CANARY}”"), "line 3 is in curly quotes"),
        (format!("OPENAI_API_KEY=« {CANARY} »"), "line 3 is in curly quotes"),
        (format!("TWILIO_AUTH_TOKEN=‘{CANARY}’"), "line 3 is in curly quotes"),
        ("OPENAI_API_KEY=op://canary/do/token".into(), "a reference to a password manager"),
        ("OPENAI_API_KEY=op://canary/a b/c".into(), "add openai --secret-file <(op read …)"),
        (format!("OPENAI_API_KEY='{CANARY}\nmore'"), "more than one line"),
        ("OPENAI_API_KEY=vault://canary/item/key".into(), "only stands for a secret"),
        (format!("GITHUB_TOKEN={CANARY}\nGITHUB_TOKEN=other-{CANARY}"), "lines 3 and 4"),
        (format!("TWILIO_AUTH_TOKEN={CANARY}"), "needs TWILIO_ACCOUNT_SID"),
        (format!("TWILIO_ACCOUNT_SID={CANARY}\nTWILIO_AUTH_TOKEN={CANARY}"), "on line 3"),
        (format!("{aws}=ASIAQ7R2M4K9T1B6X3ZD"), "temporary"),
        (format!("{aws}=AKIAQ7R2M4K9T1B6X3ZD\nAWS_SESSION_TOKEN={CANARY}"), "temporary"),
        (format!("GITLAB_TOKEN={CANARY}\nGITLAB_HOST=gitlab.your-company.com"), "placeholder"),
    ] {
        let said = beside_a_good_key(&broker, &mistake);
        assert!(said.contains(cause), "{cause} is not in {said}");
    }
    import(&broker, "PORT=80\n", &[]).fails(1, "no variable");
}

#[test]
fn a_placeholder_is_named_and_never_sealed() {
    let broker = Broker::start();
    let placeholders = "your-openai-api-key|<token>|xxx|changeme|sk-...||\"\"|sk-proj-XXXXXXXX|TODO|\
        YOUR_KEY_HERE|'paste it here'|[api key]|{{ key }}|sk-|********|OPENAI_API_KEY|ReplaceMe|null|\
        sk-0000000000|xoxb-1234567890-your-token|sk-ant-api03-…|sk-你的密钥";
    let text =
        String::from_iter(placeholders.split('|').map(|it| format!("OPENAI_API_KEY={it}\n")));
    let said = beside_a_good_key(&broker, &text);
    for (line, placeholder) in (3..).zip(placeholders.split('|')) {
        let named =
            format!("OPENAI_API_KEY (line {line}) is left out: it is empty, or a placeholder");
        assert!(said.contains(&named), "{placeholder}: {said}");
    }
    let text = format!("GITHUB_TOKEN=changeme\nGH_TOKEN={CANARY}\n");
    assert!(import(&broker, &text, &[]).ok().stdout.contains("from GH_TOKEN"));
}

#[test]
fn a_name_that_is_taken_is_left_as_it_is_and_stops_no_other() {
    let broker = Broker::start();
    let text = format!("GITHUB_TOKEN={CANARY}\nOPENAI_API_KEY={CANARY}\n");
    import(&broker, &text, &["--only", "openai"]).ok();
    assert!(import(&broker, &text, &[]).ok().stdout.contains("openai is in the vault"));
    assert_eq!(stored(&broker), ["github", "openai"]);
    assert!(broker.journal().iter().all(|line| line["event"] != "credential_replaced"));
}

// P3
#[test]
fn a_key_is_left_out_if_a_skipped_line_may_aim_it_at_another_server() {
    let broker = Broker::start();
    for aim in [
        "declare -x OPENAI_BASE_URL=https://llm.example",
        "OPENAI_BASE_URL: https://llm.example",
        "OPENAI_BASE_URL=\"https://llm.example",
        "export A=1 OPENAI_BASE_URL=https://llm.example",
        "setenv OPENAI_BASE_URL llm.example",
    ] {
        let said = beside_a_good_key(&broker, &format!("OPENAI_API_KEY={CANARY}\n{aim}"));
        assert!(said.contains("line 4 may set OPENAI_BASE_URL"), "{said}");
    }
}

// P3
#[test]
fn a_key_for_another_server_is_not_sealed_to_the_presets_origin() {
    let broker = Broker::start();
    let text = format!(
        "OPENAI_API_KEY={CANARY}\nOPENAI_BASE_URL=https://api.openai.com.example/v1\n\
         ANTHROPIC_API_KEY={CANARY}\nANTHROPIC_BASE_URL=https://api.anthropic.com/\n"
    );
    assert!(import(&broker, &text, &[]).ok().stdout.contains("OPENAI_BASE_URL"));
    assert_eq!(stored(&broker), ["anthropic"]);
}

// P3
#[test]
fn a_self_hosted_token_is_sealed_to_its_own_host_or_left_out() {
    let broker = Broker::start();
    for (token, aim) in [
        ("GITLAB_TOKEN", "GITLAB_API_URL=https://git.example/api/v4"),
        ("GITLAB_TOKEN", "CI_API_V4_URL=https://git.example/api/v4"),
        ("GH_TOKEN", "GITHUB_HOST=https://git.example"),
        ("GH_TOKEN", "GH_HOST=github.com.example"),
        ("SENTRY_AUTH_TOKEN", "SENTRY_HOST=sentry.example"),
    ] {
        import(&broker, &format!("{token}={CANARY}\n{aim}\n"), &[]).fails(1, "no variable");
    }
    let text = format!(
        "GH_TOKEN={CANARY}\nGH_HOST=GitHub.com\nSENTRY_AUTH_TOKEN={CANARY}\nSENTRY_HOST=sentry.io\n\
         GITLAB_TOKEN={CANARY}\nGITLAB_HOST=git.example\nCI_API_V4_URL=https://git.example/api/v4\n"
    );
    import(&broker, &text, &[]).ok();
    assert_eq!(stored(&broker), ["github", "gitlab", "sentry"]);
}

#[test]
fn of_two_secrets_for_one_preset_its_first_variable_is_taken_and_the_other_is_to_be_kept() {
    let broker = Broker::start();
    let text = format!("SLACK_USER_TOKEN=other-{CANARY}\nSLACK_BOT_TOKEN={CANARY}\n");
    let said = import(&broker, &text, &[]).ok().stdout;
    let (taken, rest) = said.split_once("Not imported").unwrap();
    assert!(taken.contains("from SLACK_BOT_TOKEN") && rest.contains("SLACK_USER_TOKEN"), "{said}");
    assert!(rest.contains("plain text: SLACK_BOT_TOKEN (line 2)."), "{said}");
}

#[test]
fn each_name_is_explained_once_and_every_key_that_stays_is_listed_at_the_end() {
    let text = format!(
        "VERCEL_TOKEN: {CANARY}\nGH_TOKEN={CANARY}\nGH_TOKEN=other-{CANARY}\nPORT=1\nPORT=2\n\
         OPENAI_API_KEY=changeme\necho ${{STRIPE_API_KEY}}"
    );
    let said = beside_a_good_key(&Broker::start(), &text);
    for part in [
        "VERCEL_TOKEN (line 3) is left out",
        "NAME=VALUE: line 9 Other variables: PORT Added",
        "plain text: NOTION_TOKEN (line 1).",
        "not imported: VERCEL_TOKEN (line 3), GH_TOKEN (line 4), GH_TOKEN (line 5).",
    ] {
        assert!(said.contains(part), "{part} is not in {said}");
    }
}
