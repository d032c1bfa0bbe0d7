//! Empties lines of nothing but spaces, which Arrow's reader would take for rows of one field.

use bytes::Bytes;

/// Works through a file's chunks in order, from the start of a line.
#[derive(Default)]
pub struct BlankLines {
    quoted: bool,
    /// Whether the current line has more than blanks.
    filled: bool,
    /// The blanks that it starts with, held back until that is known.
    indent: Vec<u8>,
}

fn is_blank(byte: u8) -> bool {
    (byte == b' ') | (byte == b'\t')
}

fn ends_line(byte: u8) -> bool {
    (byte == b'\n') | (byte == b'\r')
}

impl BlankLines {
    pub fn strip(&mut self, chunk: Bytes) -> Bytes {
        let (Some(&first), Some(&last)) = (chunk.first(), chunk.last()) else {
            return chunk;
        };
        // Most chunks have no indented line. Without branches, the search for one vectorises.
        let indented = (chunk.iter().zip(&chunk[1..])).fold(is_blank(first), |any, (&a, &b)| {
            any | (ends_line(a) & is_blank(b))
        });
        if !indented && self.indent.is_empty() {
            self.quoted = (chunk.iter()).fold(self.quoted, |quoted, &byte| quoted ^ (byte == b'"'));
            self.filled = self.quoted || !ends_line(last);
            return chunk;
        }
        let mut kept = Vec::with_capacity(chunk.len());
        for &byte in &chunk {
            if !self.filled && is_blank(byte) {
                self.indent.push(byte);
                continue;
            }
            if ends_line(byte) {
                self.indent.clear();
            }
            kept.append(&mut self.indent);
            kept.push(byte);
            self.quoted ^= byte == b'"';
            self.filled = self.quoted || !ends_line(byte);
        }
        kept.into()
    }
}
