//! Words an error for a person, and points at its place in the SQL.

use std::fmt::Write;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

/// Characters of a long line of SQL that are shown on each side of the error.
const MARGIN: usize = 60;

/// A stretch of one line. Lines and columns count from 1.
struct Place {
    line: usize,
    column: usize,
    width: usize,
}

/// The message for `error`, which came from `sql`. The statement began at `first_line` of its
/// script, counting from 1.
pub fn describe(error: &DataFusionError, sql: &str, first_line: usize) -> String {
    let mut message = cause(error);
    let mut place = take_place(&mut message);
    for mut hint in hints(error) {
        place = place.or(take_place(&mut hint));
        message = format!("{hint}\n  {message}");
    }
    let place = place.or_else(|| diagnosed_place(error));
    if let Some(place) = place
        && let Some(line) = sql.lines().nth(place.line - 1)
    {
        let hidden = place.column.saturating_sub(MARGIN);
        let shown: String = (line.chars().skip(hidden).take(2 * MARGIN))
            .map(|c| if c == '\t' { ' ' } else { c })
            .collect();
        let before: String = shown.chars().take(place.column - 1 - hidden).collect();
        let _ = write!(
            message,
            "\n  at line {}, column {}\n  | {shown}\n  | {}{}",
            first_line + place.line - 1,
            place.column,
            " ".repeat(console::measure_text_width(&before)),
            "^".repeat(place.width.clamp(1, MARGIN)),
        );
    }
    message
}

/// The innermost message, without the names of the layers that passed it on.
fn cause(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SQL(parser, _) => match parser.as_ref() {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => text.clone(),
            other => other.to_string(),
        },
        DataFusionError::Collection(errors) if !errors.is_empty() => cause(&errors[0]),
        DataFusionError::ResourcesExhausted(text) => {
            format!("the query needs more than the memory limit; raise the limit. {text}")
        }
        root @ DataFusionError::NotImplemented(_) => root.strip_backtrace(),
        root => root.message().into_owned(),
    }
}

/// What the layers added on the way, innermost first, other than which planning rule failed.
fn hints(error: &DataFusionError) -> Vec<String> {
    match error {
        DataFusionError::Context(hint, inner) => {
            let names_a_rule = !hint.contains(' ') || hint.starts_with("Optimizer rule");
            let mut hints = hints(inner);
            hints.extend((!names_a_rule).then(|| hint.clone()));
            hints
        }
        DataFusionError::Diagnostic(_, inner) => hints(inner),
        DataFusionError::Shared(inner) => hints(inner),
        DataFusionError::Collection(errors) => errors.first().map(hints).unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// Removes the parser's ` at Line: 1, Column: 8` from `message`.
fn take_place(message: &mut String) -> Option<Place> {
    const MARK: &str = " at Line: ";
    let start = message.rfind(MARK)?;
    let (line, rest) = message[start + MARK.len()..].split_once(", Column: ")?;
    let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let place = Place {
        line: line.parse().ok().filter(|&line| line > 0)?,
        column: (rest[..rest.len() - after.len()].parse().ok()).filter(|&column| column > 0)?,
        width: 1,
    };
    let end = message.len() - after.len();
    message.replace_range(start..end, "");
    Some(place)
}

fn diagnosed_place(error: &DataFusionError) -> Option<Place> {
    let span = error.iter().find_map(|error| error.diagnostic()?.span)?;
    let on_one_line = span.end.line == span.start.line;
    (span.start.line > 0 && span.start.column > 0).then(|| Place {
        line: span.start.line as usize,
        column: span.start.column as usize,
        width: match on_one_line {
            true => span.end.column.saturating_sub(span.start.column) as usize,
            false => 1,
        },
    })
}
