//! Says where a directive came from and why it stops the start.

use std::fmt::{self, Display};

/// Where a directive was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A command-line argument.
    Flag(String),
    /// A line of a file or of standard input, with its text made safe to print.
    Line {
        file: String,
        number: usize,
        text: String,
    },
}

/// Why the configuration cannot be used.
#[derive(Debug)]
pub struct LoadError {
    origin: Option<Origin>,
    reason: String,
}

impl LoadError {
    /// An error in the directive given at `origin`.
    pub fn at(origin: &Origin, reason: impl Display) -> Self {
        Self {
            origin: Some(origin.clone()),
            reason: reason.to_string(),
        }
    }

    /// An error that belongs to no one directive.
    pub fn general(reason: impl Display) -> Self {
        Self {
            origin: None,
            reason: reason.to_string(),
        }
    }
}

impl Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = &self.reason;
        match &self.origin {
            None => f.write_str(reason),
            Some(Origin::Flag(flag)) => write!(f, "Bad argument '{flag}': {reason}"),
            Some(Origin::Line { file, number, text }) => {
                writeln!(f, "*** FATAL CONFIG FILE ERROR ***")?;
                write!(
                    f,
                    "Reading {file}, at line {number}\n>>> '{text}'\n{reason}"
                )
            }
        }
    }
}

impl std::error::Error for LoadError {}
