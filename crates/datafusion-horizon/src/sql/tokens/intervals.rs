//! Reads intervals, and the `RANGE` and `LIST` clauses made of them.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::edits::call;
use super::{HORIZON_LIST, HORIZON_RANGE, error};
use crate::length::Length;

/// What may follow `INTERVAL '1'`, also with an `S`.
const FIELDS: [&str; 10] = [
    "YEAR",
    "MONTH",
    "WEEK",
    "DAY",
    "HOUR",
    "MINUTE",
    "SECOND",
    "MILLISECOND",
    "MICROSECOND",
    "NANOSECOND",
];

pub fn starts_interval(cursor: &Cursor) -> bool {
    match cursor.token() {
        Token::Plus | Token::Minus | Token::Placeholder(_) | Token::SingleQuotedString(_) => true,
        _ => cursor.is("INTERVAL") || number(cursor).is_some(),
    }
}

/// Some dialects read `5s` as one word.
fn number(cursor: &Cursor) -> Option<String> {
    let text = match cursor.token() {
        token @ (Token::Number(..) | Token::Word(_)) => token.to_string(),
        _ => return None,
    };
    text.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        .then_some(text)
}

/// Reads one interval, and gives the tokens of an expression for it.
pub fn interval(cursor: &mut Cursor) -> Result<Vec<Token>, ParserError> {
    let start = *cursor;
    if let token @ (Token::Placeholder(_) | Token::SingleQuotedString(_)) = cursor.token() {
        cursor.advance();
        return Ok(vec![token.clone()]);
    }
    let negative = !cursor.eat_token(&Token::Plus) && cursor.eat_token(&Token::Minus);
    if cursor.is("INTERVAL") {
        let sign = negative.then_some(Token::Minus);
        return Ok(sign.into_iter().chain(interval_literal(cursor)?).collect());
    }

    let Some(mut text) = number(cursor) else {
        return cursor.expected("an interval such as 0, 5s, -100ms or INTERVAL '1 minute'");
    };
    cursor.advance();
    if matches!(cursor.token(), Token::Word(_)) && cursor.gap() == cursor.range().start {
        text += &cursor.token().to_string();
        cursor.advance();
    }
    if negative {
        text.insert(0, '-');
    }
    match text.parse::<Length>() {
        Ok(_) => Ok(vec![Token::SingleQuotedString(text)]),
        Err(message) => error(message, start.span().start),
    }
}

fn interval_literal(cursor: &mut Cursor) -> Result<Vec<Token>, ParserError> {
    let mut tokens = vec![cursor.token().clone()];
    cursor.advance();
    if !matches!(
        cursor.token(),
        Token::SingleQuotedString(_) | Token::Number(..)
    ) {
        return cursor.expected("a quoted length after INTERVAL, such as '5 seconds'");
    }
    tokens.push(cursor.token().clone());
    cursor.advance();
    if FIELDS
        .iter()
        .any(|field| cursor.is(field) || cursor.is(&format!("{field}S")))
    {
        tokens.push(cursor.token().clone());
        cursor.advance();
    }
    Ok(tokens)
}

/// Reads `RANGE ...` or `LIST (...)`, and gives the call that stands for it.
pub fn offsets(cursor: &mut Cursor) -> Result<Vec<Token>, ParserError> {
    let mut arguments = vec![];
    if cursor.eat("RANGE") {
        for keyword in ["FROM", "TO", "STEP"] {
            if !cursor.eat(keyword) {
                return cursor.expected(&format!("{keyword}, as in RANGE FROM 0s TO 30s STEP 5s"));
            }
            arguments.push(interval(cursor)?);
        }
        return Ok(call(HORIZON_RANGE, arguments));
    }

    cursor.advance();
    let Some(mut list) = cursor.inside() else {
        return cursor.expected("offsets in parentheses, as in LIST (0, 1s, 5s)");
    };
    cursor.advance();
    loop {
        arguments.push(interval(&mut list)?);
        if list.is_done() {
            return Ok(call(HORIZON_LIST, arguments));
        }
        if !list.eat_token(&Token::Comma) {
            return list.expected("a comma between offsets, as in LIST (0, 1s, 5s)");
        }
    }
}
