//! YAML as a tree that keeps positions and each scalar's spelling, and is bounded in size and depth.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use super::{Parsed, Position};

/// Counted with aliases expanded, which is what an alias bomb relies on nobody doing.
const MAX_NODES: usize = 2_000_000;
const MAX_TEXT: usize = 64 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Position,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// `plain` is false for quoted and block text, which is never null, a number or a flag.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Node]>),
    /// In the file's order, repeated keys included, with `<<` merged.
    Map(Rc<[(Node, Node)]>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn scalar(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The last value of a key, if this is a map that has it.
    pub fn entry(&self, name: &str) -> Option<&Node> {
        let Kind::Map(entries) = &self.kind else { return None };
        entries.iter().rfind(|(key, _)| key.scalar() == Some(name)).map(|(_, value)| value)
    }
}

/// What a node adds to the tree each time that it is used.
#[derive(Clone, Copy, Default)]
pub struct Size {
    nodes: usize,
    text: usize,
    depth: usize,
}

/// A list or map that has not ended yet.
struct Open {
    at: Position,
    anchor: usize,
    items: Vec<Node>,
    size: Size,
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line() as u32, column: marker.col() as u32 + 1 }
}

/// Leaves out documents that are empty. If the first `is_last`, it stops there, and tells where a further one begins.
pub fn parse_documents(text: &str, is_last: fn(&Node) -> bool) -> Parsed<(Vec<Node>, Option<Position>)> {
    parse_within(text, is_last, &mut Size::default())
}

/// For one of several files that share the bounds. `total` is what they have used so far.
pub fn parse_within(text: &str, is_last: fn(&Node) -> bool, total: &mut Size) -> Parsed<(Vec<Node>, Option<Position>)> {
    let mut anchors: HashMap<usize, (Node, Size)> = HashMap::new();
    let (mut open, mut documents) = (Vec::<Open>::new(), Vec::new());
    for event in Parser::new_from_str(text) {
        if matches!(&documents[..], [first] if is_last(first)) {
            match event {
                Ok((Event::MappingStart(..) | Event::SequenceStart(..), span)) => {
                    return Ok((documents, Some(position(&span.start))));
                }
                Err(error) => return Ok((documents, Some(position(error.marker())))),
                Ok(_) => continue,
            }
        }
        let (event, span) = event.map_err(|error| syntax_fault(text, position(error.marker()), error.info()))?;
        let at = position(&span.start);
        let is_map = event == Event::MappingEnd;
        let (node, size, anchor, added) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let size = Size { nodes: 1, text: text.len(), depth: 0 };
                // A block's text begins on the line after its `|` or `>`.
                let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
                let at = if is_block { Position { line: at.line + 1, column: 1 } } else { at };
                let plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix != "str");
                (Node { at, kind: Kind::Scalar { text: text.into(), plain } }, size, anchor, size)
            }
            Event::Alias(anchor) => {
                let (node, size) = anchors.get(&anchor).ok_or_else(|| at.fault("an alias is used within itself"))?;
                (node.clone(), *size, 0, *size)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) if open.len() < MAX_DEPTH => {
                open.push(Open { at, anchor, items: Vec::new(), size: Size { nodes: 1, text: 0, depth: 1 } });
                continue;
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => return Err(too_deep(at)),
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { at, anchor, items, size }) = open.pop() else { continue };
                let kind = if is_map { Kind::Map(entries_of(items)?.into()) } else { Kind::List(items.into()) };
                (Node { at, kind }, size, anchor, Size { nodes: 1, ..Size::default() })
            }
            _ => continue,
        };
        (total.nodes, total.text) = (total.nodes + added.nodes, total.text + added.text);
        if total.nodes > MAX_NODES || total.text > MAX_TEXT {
            let limits = format!("{MAX_NODES} values or {} MiB", MAX_TEXT >> 20);
            return Err(at.fault(format!("with its aliases expanded, the YAML is over {limits}: make it smaller")));
        }
        if open.len() + size.depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), size));
        }
        match open.last_mut() {
            Some(Open { items, size: outer, .. }) => {
                items.push(node);
                let depth = outer.depth.max(size.depth + 1);
                *outer = Size { nodes: outer.nodes + size.nodes, text: outer.text + size.text, depth };
            }
            None if node.is_null() => {}
            None => documents.push(node),
        }
    }
    Ok((documents, None))
}

fn too_deep(at: Position) -> super::Fault {
    at.fault(format!("lists and maps are nested more than {MAX_DEPTH} deep: flatten them"))
}

fn syntax_fault(text: &str, at: Position, cause: &str) -> super::Fault {
    // The parser often stumbles some lines after a no-break space, which it took for text.
    let is_misread = |line: &str| line.split('#').next().is_some_and(|code| code.contains('\u{a0}'));
    if let Some((line, _)) = (1..=at.line).zip(text.lines()).find(|(_, line)| is_misread(line)) {
        let fix = "replace the no-break spaces on this line with plain ones";
        return Position { line, column: 1 }.fault(format!("this is not valid YAML: {fix}"));
    }
    let line = text.lines().nth((at.line as usize).saturating_sub(1)).unwrap_or_default();
    let fix = if line.contains('\t') {
        "indent with spaces, not tabs"
    } else if line.trim_start().starts_with("```") {
        "remove the Markdown fence"
    } else if cause.contains("anchor") || cause.contains("alias") {
        "put quotes round a value that begins with * or &"
    } else {
        "check the indentation, brackets and quotes here and on the line before"
    };
    at.fault(format!("this is not valid YAML ({cause}): {fix}"))
}

/// Pairs keys with values. A map's own keys beat merged ones, and an earlier merge beats a later.
fn entries_of(items: Vec<Node>) -> Parsed<Vec<(Node, Node)>> {
    let (pairs, _) = items.as_chunks();
    let is_merge = |key: &Node| matches!(&key.kind, Kind::Scalar { text, plain: true } if &**text == "<<");
    let own = pairs.iter().filter(|[key, _]| !is_merge(key));
    let mut entries: Vec<_> = own.map(|[key, value]| (key.clone(), value.clone())).collect();
    if entries.len() == pairs.len() {
        return Ok(entries);
    }
    let mut taken: HashSet<_> = entries.iter().map(|(key, _)| key.scalar().map(String::from)).collect();
    for [_, merged] in pairs.iter().filter(|[key, _]| is_merge(key)) {
        for map in merged.items() {
            let Kind::Map(inherited) = &map.kind else {
                return Err(map.at.fault("`<<` takes a map or a list of maps"));
            };
            entries.extend(inherited.iter().filter(|(key, _)| taken.insert(key.scalar().map(String::from))).cloned());
        }
    }
    Ok(entries)
}
