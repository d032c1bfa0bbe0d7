//! Empties lines of nothing but spaces, which Arrow's reader would take for rows of one field.

use bytes::Bytes;

/// Where a byte falls. As in Arrow's reader, a quote opens only at the start of a field.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    LineStart,
    /// Or just after a closing quote, where another one opens the value again.
    FieldStart,
    Bare,
    Quoted,
}

/// Works through a file's chunks in order, from the start of a line.
pub struct BlankLines {
    delimiter: u8,
    place: Place,
    /// The blanks that the line starts with, held back until more follows.
    indent: Vec<u8>,
}

fn is_blank(byte: u8) -> bool {
    (byte == b' ') | (byte == b'\t')
}

fn ends_line(byte: u8) -> bool {
    (byte == b'\n') | (byte == b'\r')
}

impl BlankLines {
    pub fn new(delimiter: u8) -> Self {
        Self {
            delimiter,
            place: Place::LineStart,
            indent: Vec::new(),
        }
    }

    pub fn strip(&mut self, chunk: Bytes) -> Bytes {
        let (Some(&first), Some(&last)) = (chunk.first(), chunk.last()) else {
            return chunk;
        };
        // Most chunks have no indent and no quote. Without branches, the search for one vectorises.
        let pairs = chunk.iter().zip(&chunk[1..]);
        let unusual = pairs.fold(is_blank(first) | (first == b'"'), |any, (&a, &b)| {
            any | (ends_line(a) & is_blank(b)) | (b == b'"')
        });
        if !unusual && self.indent.is_empty() {
            self.pass(last);
            return chunk;
        }
        let (mut kept, mut rest) = (Vec::with_capacity(chunk.len()), &chunk[..]);
        while let Some(&first) = rest.first() {
            let at_line_start = self.place == Place::LineStart;
            if at_line_start && is_blank(first) {
                self.indent.push(first);
                rest = &rest[1..];
                continue;
            }
            let indent = std::mem::take(&mut self.indent);
            if !ends_line(first) {
                indent.last().inspect(|&&blank| self.pass(blank));
                kept.extend(indent);
            }
            let end = rest.iter().position(|&byte| {
                self.pass(byte);
                self.place == Place::LineStart
            });
            let line;
            (line, rest) = rest.split_at(end.map_or(rest.len(), |end| end + 1));
            kept.extend_from_slice(line);
        }
        kept.into()
    }

    fn pass(&mut self, byte: u8) {
        self.place = match (self.place, byte) {
            (Place::Quoted, b'"') => Place::FieldStart,
            (Place::Quoted, _) | (Place::LineStart | Place::FieldStart, b'"') => Place::Quoted,
            _ if ends_line(byte) => Place::LineStart,
            _ if byte == self.delimiter => Place::FieldStart,
            _ => Place::Bare,
        };
    }
}
