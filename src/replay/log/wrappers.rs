//! What kubectl, container runtimes and Compose put around a line.

use serde::Deserialize;

use super::lines::MAX_LINE;
use super::text::split_once;

/// Docker cuts a longer line into pieces of this size.
const DOCKER_PIECE: usize = 16 << 10;

#[derive(Deserialize)]
struct DockerLine {
    log: String,
}

#[derive(Default)]
pub struct Unwrapper {
    /// The pieces so far of a line that the runtime has cut up.
    joined: Vec<u8>,
    is_open: bool,
}

impl Unwrapper {
    /// The line as the proxy wrote it, or nothing while more of it is to come.
    pub fn unwrap<'a>(&'a mut self, line: &'a [u8]) -> Option<&'a [u8]> {
        if line.starts_with(br#"{"log":"#)
            && let Ok(DockerLine { log }) = serde_json::from_str(&String::from_utf8_lossy(line))
        {
            return self.join(log.as_bytes(), log.len() < DOCKER_PIECE || log.ends_with('\n'));
        }
        let line = without_source(line);
        let Some(line) = after_timestamp(line) else { return Some(line) };
        let of_stream = line.strip_prefix(b"stdout ").or_else(|| line.strip_prefix(b"stderr "));
        match of_stream {
            Some([tag @ (b'F' | b'P'), rest @ ..]) => self.join(rest.get(1..).unwrap_or_default(), *tag == b'F'),
            _ => Some(line),
        }
    }

    fn join(&mut self, piece: &[u8], is_last: bool) -> Option<&[u8]> {
        if !self.is_open {
            self.joined.clear();
        }
        if self.joined.len() < MAX_LINE {
            self.joined.extend_from_slice(piece);
        }
        self.is_open = !is_last;
        is_last.then_some(&self.joined)
    }
}

/// Drops `[pod/name/container] ` or `service-1  | `.
fn without_source(line: &[u8]) -> &[u8] {
    match split_once(line, b" ") {
        _ if line.starts_with(b"{") => line,
        Some((first, rest)) if first.starts_with(b"[pod/") => rest,
        Some((_, rest)) => rest.trim_ascii_start().strip_prefix(b"|").map_or(line, <[u8]>::trim_ascii_start),
        None => line,
    }
}

/// Istio's own messages begin with a time too, but a tab follows theirs.
fn after_timestamp(line: &[u8]) -> Option<&[u8]> {
    let [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..] = line else { return None };
    match line.iter().position(u8::is_ascii_whitespace) {
        Some(end) => line[end..].strip_prefix(b" "),
        None => Some(b""),
    }
}
