//! What is wrong with a policy, and where.

use std::fmt;

/// Counted from 1. Line 0 stands for the file as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// A fault within a file. The message names the cause, then the fix.
#[derive(Debug)]
pub struct Fault {
    pub at: Position,
    pub message: String,
}

pub type Parsed<T> = Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub severity: Severity,
    pub file: String,
    pub at: Position,
    pub message: String,
}

impl Position {
    pub fn fault(self, message: impl Into<String>) -> Fault {
        Fault { at: self, message: message.into() }
    }
}

impl Fault {
    pub fn in_file(self, file: &str, severity: Severity) -> Notice {
        Notice { severity, file: file.to_owned(), at: self.at, message: self.message }
    }
}

impl Notice {
    pub fn about(file: impl fmt::Display, message: impl Into<String>) -> Self {
        Position::default().fault(message).in_file(&file.to_string(), Severity::Error)
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        if self.at.line > 0 {
            write!(f, ":{}:{}", self.at.line, self.at.column)?;
        }
        let severity = match self.severity {
            Severity::Error => "",
            Severity::Warning => "warning: ",
            Severity::Note => "note: ",
        };
        write!(f, ": {severity}")?;
        // Messages quote the file, and a terminal would obey its control characters.
        self.message
            .chars()
            .try_for_each(|c| if c.is_control() { write!(f, "{}", c.escape_default()) } else { write!(f, "{c}") })
    }
}

impl std::error::Error for Notice {}
