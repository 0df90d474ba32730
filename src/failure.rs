//! How a command fails: a cause, a next step and an exit code.

use crate::output::{Style, paint, remark};
use os::home::ConnectError;
use protocol::messages::{desk, owner};
use protocol::text::Inert;
use protocol::wire::WireError;
use std::any::Any;
use std::fmt;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

pub type Outcome<T = ()> = Result<T, Failure>;

/// Any error converts into one. What follows the first `; ` of its message is the hint.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed,
    Usage,
    Unavailable,
    Locked,
    /// Another program's code, or one whose cause has been printed.
    Code(u8),
}

impl Exit {
    pub fn because(self, message: impl fmt::Display) -> Failure {
        Failure { exit: self, message: message.to_string() }
    }

    pub fn silently(self) -> Failure {
        self.because("")
    }
}

impl Failure {
    pub fn new(message: impl fmt::Display) -> Self {
        Exit::Failed.because(message)
    }

    pub fn report(&self) -> ExitCode {
        let (cause, hint) = self.message.split_once("; ").unwrap_or((&self.message, ""));
        for (style, label, text) in
            [(Style::Removed, "error:", cause), (Style::Title, "hint:", hint)]
        {
            if !text.is_empty() {
                let label = paint(style, label, io::stderr().is_terminal());
                remark(format!("{label} {}", Inert(text)));
            }
        }
        ExitCode::from(match self.exit {
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Unavailable => 3,
            Exit::Locked => 4,
            Exit::Code(code) => code,
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Inert(&self.message).fmt(f)
    }
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let any: &dyn Any = &error;
        if any.is::<WireError>() {
            return Exit::Unavailable.because(format!(
                "no answer came from the broker ({error}); see `postern status`, and check whether \
                 the command took effect"
            ));
        }
        let exit = match (any.downcast_ref(), any.downcast_ref(), any.downcast_ref()) {
            (Some(ConnectError::Home(_)), ..) => Exit::Failed,
            (Some(_), ..) => Exit::Unavailable,
            (_, Some(desk::Refused::Locked), _)
            | (.., Some(owner::Refused::Locked | owner::Refused::Locking)) => Exit::Locked,
            _ => Exit::Failed,
        };
        exit.because(error)
    }
}
