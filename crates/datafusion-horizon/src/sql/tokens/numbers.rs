//! Reads `1_000` as a number, where sqlparser sees `1` with the alias `_000`.

use sqlparser::dialect::Dialect;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};

use super::error;

/// Removes the underscores between the digits of every number.
pub fn join_digits(
    tokens: Vec<TokenWithSpan>,
    dialect: &dyn Dialect,
) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut joined = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter().peekable();
    while let Some(mut first) = rest.next() {
        let Token::Number(digits, long) = &mut first.token else {
            joined.push(first);
            continue;
        };
        // Some dialects take the underscores into the number.
        digits.retain(|c| c != '_');
        if *long
            || !rest
                .peek()
                .is_some_and(|next| continues_digits(&next.token))
        {
            joined.push(first);
            continue;
        }

        let mut text = std::mem::take(digits);
        let mut end = first.span.end;
        while let Some(next) = rest.next_if(|next| extends(&text, &next.token)) {
            text += &next.token.to_string();
            end = next.span.end;
        }
        let span = Span::new(first.span.start, end);
        let pieces =
            without_separators(&text).map(|plain| Tokenizer::new(dialect, &plain).tokenize());
        let Some(Ok(pieces)) = pieces else {
            let message = format!("an underscore goes between two digits, unlike in '{text}'");
            return error(message, span.start);
        };
        joined.extend(
            pieces
                .into_iter()
                .map(|token| TokenWithSpan::new(token, span)),
        );
    }
    Ok(joined)
}

fn continues_digits(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none()
        && matches!(word.value.as_bytes(), [b'_', b'0'..=b'9', ..]))
}

/// Whether `next`, with no space before it, belongs to the number that starts as `text`.
fn extends(text: &str, next: &Token) -> bool {
    match next {
        Token::Number(..) | Token::Period => true,
        Token::Word(word) => word.quote_style.is_none() && !text.ends_with(['+', '-']),
        Token::Plus | Token::Minus => matches!(text.as_bytes(), [.., b'0'..=b'9', b'e' | b'E']),
        _ => false,
    }
}

/// A unit or alias may follow the number, and keeps its own underscores.
fn without_separators(text: &str) -> Option<String> {
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || "_.".contains(c));
    let number = &text[..text.len() - suffix.len()];
    let is_digit = |c: char| c.is_ascii_digit();
    let between_digits = number
        .match_indices('_')
        .all(|(at, _)| number[..at].ends_with(is_digit) && number[at + 1..].starts_with(is_digit));
    between_digits.then(|| number.replace('_', "") + suffix)
}
