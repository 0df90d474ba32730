//! A `ProxyCommand` that does what `ProxyJump` does: `ssh -W %h:%p bastion`, or `ssh bastion nc %h %p`.

/// ssh's options that take a value, and those that do not. Any other makes it more than a jump.
const VALUED: &str = "FJWceilmop";
const PLAIN: &str = "46ACKTXYakqvx";

#[derive(Debug, PartialEq, Eq)]
pub struct Jump {
    /// The jump host, as it was named to ssh.
    pub target: String,
    pub options: Vec<(char, String)>,
    /// Where the jump host connects to.
    pub host: String,
    pub port: u16,
}

/// `tokens` gives the value of `%h` and the like. Absent for any other command.
pub fn parse(command: &str, tokens: &[(char, &str)], home: &str) -> Option<Jump> {
    let command = expand(command.trim_end_matches("2>/dev/null"), tokens)?;
    let mut words = Vec::new();
    for word in shlex::split(&command)? {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|it| word.strip_prefix(it));
        // The shell would do more than run ssh.
        if in_home.unwrap_or(&word).contains([';', '|', '&', '<', '>', '(', '$', '`']) {
            return None;
        }
        words.push(in_home.map(|rest| format!("{home}/{rest}")).unwrap_or(word));
    }
    let mut words = words.iter().map(String::as_str).skip_while(|word| *word == "exec");
    (program(words.next()?) == "ssh").then_some(())?;

    let (mut target, mut options, mut remote) = (None, Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        match word.strip_prefix('-') {
            Some("-") => {}
            Some(letters) => {
                let mut rest = letters.trim_start_matches(|letter| PLAIN.contains(letter)).chars();
                let Some(letter) = rest.next() else { continue };
                VALUED.contains(letter).then_some(())?;
                let value =
                    Some(rest.as_str()).filter(|it| !it.is_empty()).or_else(|| words.next());
                options.push((letter, value?.to_owned()));
            }
            None if target.is_none() => target = Some(word),
            None => {
                remote.extend([word].into_iter().chain(&mut words).flat_map(str::split_whitespace))
            }
        }
    }
    let forwards = Vec::from_iter(options.extract_if(.., |(letter, _)| *letter == 'W'));
    let (host, port) = match (&forwards[..], &remote[..]) {
        ([(_, to)], []) => to.rsplit_once(':')?,
        ([], remote) => netcat(remote)?,
        _ => return None,
    };
    let host = host.trim_matches(['[', ']']).into();
    Some(Jump { target: target?.into(), options, host, port: port.parse().ok()? })
}

/// The host and the port, if this only connects to them.
fn netcat<'a>(words: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let [name, options @ .., host, port] = words.strip_prefix(&["exec"]).unwrap_or(words) else {
        return None;
    };
    // Time-outs with their seconds, and address families.
    let harmless = |word: &&str| {
        let rest = word.trim_end_matches(|c: char| c.is_ascii_digit());
        ["", "-", "-q", "-w", "-N"].contains(&rest)
    };
    let is_netcat = ["nc", "ncat", "netcat"].contains(&program(name));
    (is_netcat && options.iter().all(harmless)).then_some((host, port))
}

fn program(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn expand(text: &str, tokens: &[(char, &str)]) -> Option<String> {
    let (mut expanded, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next() {
        match (letter == '%').then(|| letters.next()) {
            None | Some(Some('%')) => expanded.push(letter),
            Some(token) => expanded.push_str(tokens.iter().find(|it| Some(it.0) == token)?.1),
        }
    }
    Some(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const TOKENS: [(char, &str); 2] = [('h', "::1"), ('p', "22")];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_jump_is_found_in_any_order_of_its_words_and_never_beside_another_command(
            parts in Just(vec!["bastion", "-qW '[%h]:%p'", "-l ann", "-4", "-A"]).prop_shuffle(),
            more in "[;|&<>`]\\PC{0,9}",
            noise in "ssh( (-?[Wlqé%hp'\"\\\\:-]{0,4}|nc)){0,6}",
        ) {
            let command = format!("exec /usr/bin/ssh {}", parts.join(" "));
            let (target, options) = ("bastion".into(), vec![('l', "ann".into())]);
            let jump = Jump { target, options, host: "::1".into(), port: 22 };
            prop_assert_eq!(parse(&command, &TOKENS, "/h"), Some(jump));
            prop_assert_eq!(parse(&format!("{command} {more}"), &TOKENS, "/h"), None);
            prop_assert!(parse(&noise, &TOKENS, "/h").is_none_or(|it| !it.target.starts_with('-')));
        }
    }
}
