//! Reads a `.env` file. The format has no standard, and the libraries for it quote a bad line in
//! their errors and expand `$` in a secret, so this takes only what every dialect reads alike.

const SPACES: [char; 2] = [' ', '\t'];

#[derive(Default)]
pub struct Dotenv<'a> {
    pub variables: Vec<Variable<'a>>,
    pub skipped: Vec<Skipped<'a>>,
}

pub struct Variable<'a> {
    pub line: usize,
    pub name: &'a str,
    /// As it is written, less quotes and comment.
    pub text: &'a str,
    quote: Option<char>,
}

/// A line that is not one `NAME=VALUE`. Its text may be a secret, so it is never shown.
pub struct Skipped<'a> {
    pub line: usize,
    text: &'a str,
}

impl<'a> Variable<'a> {
    /// `None` where tools differ on how to read it.
    pub fn value(&self) -> Option<&'a str> {
        self.disputed().is_none().then_some(self.text)
    }

    /// The first character that tools read differently.
    pub fn disputed(&self) -> Option<char> {
        let special: &[char] = match self.quote {
            Some('"') => &['$', '\\', '`'],
            Some(_) => &[],
            None => &['$', '\\', '`', '#', '"', ';', ' ', '\t'],
        };
        self.text.chars().find(|c| special.contains(c))
    }

    pub fn ends_in_semicolon(&self) -> bool {
        self.quote.is_none() && self.text.ends_with(';')
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn is_empty(&self) -> bool {
        self.text.trim_matches('=').is_empty()
    }
}

impl Skipped<'_> {
    /// Whether some tool may take this line to give `name` a value.
    pub fn may_set(&self, name: &str) -> bool {
        let words = self.text.split_whitespace().take_while(|word| !word.starts_with('#'));
        let only_names = words.clone().all(is_name);
        let is_bare = words.clone().count() == 1 || words.clone().next() == Some("export");
        let mut parts = words.flat_map(|word| word.split(|c| !is_in_name(c) && c != '$'));
        !(only_names && is_bare) && parts.any(|part| part.eq_ignore_ascii_case(name))
    }

    /// Whether the value itself seems to be here.
    pub fn holds(&self, name: &str) -> bool {
        self.may_set(name) && !self.text.contains("${") && !self.text.trim().starts_with("unset ")
    }

    pub fn ends_with(&self, marks: &[char]) -> bool {
        self.text.split(" #").next().is_some_and(|code| code.trim_end().ends_with(marks))
    }
}

pub fn parse(text: &str) -> Dotenv<'_> {
    let mut file = Dotenv::default();
    let (mut rest, mut line) = (text, 1);
    while !rest.is_empty() {
        let (first, mut after) = first_line(rest);
        if let Some((variable, after_value)) = assignment(rest, line) {
            line += variable.text.matches(['\n', '\r']).count();
            file.variables.push(variable);
            after = after_value;
        } else if !is_blank(first) {
            file.skipped.push(Skipped { line, text: first });
        }
        (rest, line) = (after, line + 1);
    }
    file
}

/// The assignment that `text` starts with, and the lines after it.
fn assignment(text: &str, line: usize) -> Option<(Variable<'_>, &str)> {
    let (left, _) = first_line(text).0.split_once('=')?;
    let right = &text[left.len() + 1..];
    let name = match left.trim().split_once(SPACES) {
        Some(("export", name)) => name.trim_start(),
        _ => left.trim(),
    };
    if !is_name(name) {
        return None;
    }
    let mut opened = right.trim_start_matches(SPACES).chars();
    if let Some(quote @ ('"' | '\'')) = opened.next() {
        let (text, closed) = quoted(opened.as_str(), quote)?;
        let (tail, after) = first_line(closed);
        return is_blank(tail)
            .then_some((Variable { line, name, text, quote: Some(quote) }, after));
    }
    let (text, after) = first_line(right);
    let uncommented = [" #", "\t#"].iter().filter_map(|mark| text.find(mark)).min();
    let text = text[..uncommented.unwrap_or(text.len())].trim();
    // To a shell, `A=1 B=2` sets both.
    let sets_more = text.split_once([' ', '\t', ';']).is_some_and(|(_, more)| more.contains('='));
    (!sets_more).then_some((Variable { line, name, text, quote: None }, after))
}

/// Splits at the closing quote, which may be lines away.
fn quoted(text: &str, quote: char) -> Option<(&str, &str)> {
    let mut escaped = false;
    text.split_once(|c| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && quote == '"' && !escaped;
        closes
    })
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once(['\n', '\r']).unwrap_or((text, ""))
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

fn is_name(word: &str) -> bool {
    !word.is_empty() && word.chars().all(is_in_name)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

#[cfg(test)]
mod tests {
    use super::parse;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn every_way_of_writing_a_value_gives_the_same_bytes() {
        for line in [
            "KEY=a/b+c==",
            "  export\tKEY = a/b+c==  ",
            "KEY=a/b+c== # it's mine",
            "KEY=\"a/b+c==\"#mine",
            "KEY= 'a/b+c==' # \"mine\"",
            "# a\rKEY=a/b+c==\r",
        ] {
            let text = format!("OTHER=\"x\\\"\nKEY=y\"\n\n{line}\n");
            let variables = parse(&text).variables;
            assert_eq!(variables.len(), 2, "{line}");
            assert_eq!((variables[1].name, variables[1].value().unwrap()), ("KEY", "a/b+c=="));
        }
        assert_eq!(parse(r"KEY='a$b\ #c'").variables[0].value().unwrap(), r"a$b\ #c");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_other_line_hides_or_moves_a_key(
            before in prop::collection::vec("[a-c =\"'\\\\#;$é\t]{0,12}", 0..6),
            after in "[a-c =#;$\\\\\n]{0,40}",
        ) {
            let lines = String::from_iter(before.iter().map(|line| format!("{line}\n")));
            let text = format!("{lines}KEY=value\n{after}");
            let key = parse(&text).variables.into_iter().find(|one| one.is("KEY")).unwrap();
            prop_assert_eq!((key.line, key.value()), (before.len() + 1, Some("value")));
        }
    }
}
