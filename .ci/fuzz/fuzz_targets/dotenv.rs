//! No `.env` file causes a panic, and each line is read at most once, under its own number.
#![no_main]
#![allow(dead_code)]

#[path = "../../../src/import/dotenv.rs"]
mod dotenv;
#[path = "../../../src/import/env/placeholder.rs"]
mod placeholder;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (file, lines) = (dotenv::parse(text), Vec::from_iter(text.split(['\n', '\r'])));
    for variable in &file.variables {
        assert!(lines[variable.line - 1].contains(variable.name));
        placeholder::for_secret(variable.text);
    }
    for skipped in &file.skipped {
        assert!(file.variables.iter().all(|variable| variable.line != skipped.line));
        assert!(!skipped.may_set("a") || lines[skipped.line - 1].contains(['a', 'A']));
    }
});
