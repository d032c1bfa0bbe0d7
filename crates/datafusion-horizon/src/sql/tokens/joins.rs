//! Finds `HORIZON JOIN` and `ASOF JOIN` in one bracket level, and respells them.

use sqlparser::keywords::RESERVED_FOR_TABLE_ALIAS;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Token};

use super::cursor::Cursor;
use super::edits::{Edits, call, word};
use super::intervals::{interval, offsets, starts_interval};
use super::{ASOF_MATCH, HORIZON_MATCH, LEFT_TIME, RIGHT_TIME, TIEBREAK, TOLERANCE, error};

/// Words that end a join's condition when they follow an operand.
const CLAUSES: [&str; 17] = [
    "TOLERANCE",
    "RANGE",
    "LIST",
    "HORIZON",
    "ASOF",
    "JOIN",
    "WHERE",
    "GROUP",
    "HAVING",
    "WINDOW",
    "QUALIFY",
    "ORDER",
    "LIMIT",
    "UNION",
    "EXCEPT",
    "INTERSECT",
    "SELECT",
];

#[derive(Default)]
pub struct Found {
    pub has_join: bool,
    pub without_offsets: Option<Location>,
}

/// Where the parts of one join stand. They are judged only once the join is known to be ours.
struct Join<'a> {
    /// `HORIZON` or `ASOF`.
    keyword: Cursor<'a>,
    join: Cursor<'a>,
    timestamp: Option<Cursor<'a>>,
    after_table: Cursor<'a>,
    tolerance: Option<Cursor<'a>>,
}

pub fn rewrite_level(mut cursor: Cursor, edits: &mut Edits) -> Result<Found, ParserError> {
    let mut found = Found::default();
    // The TIMESTAMP(col) of the left, should the FROM item that starts here hold a join of ours.
    let mut left_time = skip_table(&mut cursor.ahead(0));
    let mut last_join_end = 0;
    while !cursor.is_done() {
        if starts_from_item(&cursor) {
            cursor.advance();
            left_time = skip_table(&mut cursor.ahead(0));
            continue;
        }
        if join_word(&cursor).is_none() {
            cursor.advance();
            continue;
        }
        // After an earlier join, TIMESTAMP(col) may follow that join's condition.
        let named_here = cursor.behind(2).filter(|before| {
            before.is_call("TIMESTAMP")
                && before.follows_operand()
                && before.range().start >= last_join_end
        });
        left_time = named_here.or(left_time);

        let start = cursor;
        let mut joins = vec![];
        while let Some(join) = join_word(&cursor)
            && (joins.is_empty() || start.is("HORIZON") && cursor.is("HORIZON"))
        {
            joins.push(skip_join(&mut cursor, join));
        }
        let has_offsets = cursor.is_any(&["RANGE", "LIST"]);
        if start.is("HORIZON") && !has_offsets {
            found.without_offsets.get_or_insert(start.span().start);
            continue;
        }
        if start.is("ASOF") && has_offsets {
            return error(
                "ASOF JOIN takes no offsets; write HORIZON JOIN",
                cursor.span().start,
            );
        }

        found.has_join = true;
        for join in &joins {
            respell_join(join, left_time.take(), edits)?;
        }
        if has_offsets {
            respell_offsets(&mut cursor, edits)?;
        }
        last_join_end = cursor.gap();
    }
    Ok(found)
}

fn starts_from_item(cursor: &Cursor) -> bool {
    let in_expression = |before: Cursor| before.is("DISTINCT") || *before.token() == Token::Period;
    matches!(cursor.token(), Token::Comma | Token::SemiColon)
        || cursor.is("FROM") && !cursor.behind(1).is_some_and(in_expression)
}

/// The `JOIN` of a `HORIZON JOIN` or `ASOF [LEFT [OUTER]] JOIN` that starts here.
fn join_word<'a>(cursor: &Cursor<'a>) -> Option<Cursor<'a>> {
    let mut rest = *cursor;
    if rest.eat("ASOF") {
        if rest.eat("LEFT") {
            rest.eat("OUTER");
        }
    } else if !rest.eat("HORIZON") {
        return None;
    }
    (rest.is("JOIN") && cursor.follows_operand()).then_some(rest)
}

fn skip_join<'a>(cursor: &mut Cursor<'a>, join: Cursor<'a>) -> Join<'a> {
    let keyword = *cursor;
    *cursor = join.ahead(1);
    let timestamp = skip_table(cursor);
    let after_table = *cursor;
    skip_to_clause(cursor);
    let tolerance = cursor.is("TOLERANCE").then_some(*cursor);
    if cursor.eat("TOLERANCE") {
        skip_to_clause(cursor);
    }
    Join {
        keyword,
        join,
        timestamp,
        after_table,
        tolerance,
    }
}

fn skip_to_clause(cursor: &mut Cursor) {
    while !(cursor.is_done()
        || matches!(cursor.token(), Token::Comma | Token::SemiColon)
        || cursor.is_any(&CLAUSES) && cursor.follows_operand())
    {
        cursor.advance();
    }
}

/// Steps over a table and its alias, and gives its `TIMESTAMP(...)`.
fn skip_table<'a>(cursor: &mut Cursor<'a>) -> Option<Cursor<'a>> {
    cursor.eat("LATERAL");
    if !cursor.eat_token(&Token::LParen) {
        cursor.advance();
        while cursor.eat_token(&Token::Period) {
            cursor.advance();
        }
        cursor.eat_token(&Token::LParen);
    }
    let before_alias = skip_timestamp(cursor);
    if cursor.eat("AS") || is_alias(cursor) {
        cursor.advance();
        cursor.eat_token(&Token::LParen);
    }
    before_alias.or_else(|| skip_timestamp(cursor))
}

fn skip_timestamp<'a>(cursor: &mut Cursor<'a>) -> Option<Cursor<'a>> {
    let found = cursor.is_call("TIMESTAMP").then_some(*cursor)?;
    *cursor = cursor.ahead(2);
    Some(found)
}

/// Our words are aliases too, unless what follows makes them a clause.
fn is_alias(cursor: &Cursor) -> bool {
    let Token::Word(name) = cursor.token() else {
        return matches!(
            cursor.token(),
            Token::SingleQuotedString(_) | Token::DoubleQuotedString(_)
        );
    };
    let next = cursor.ahead(1);
    let lists_offsets = |list: Cursor| starts_interval(&list) || cursor.ahead(2).is("AS");
    let is_clause = cursor.is("HORIZON") && next.is("JOIN")
        || cursor.is_any(&["TOLERANCE", "RANGE"]) && (starts_interval(&next) || next.is("FROM"))
        || cursor.is("LIST") && next.inside().is_some_and(lists_offsets);
    !is_clause && !RESERVED_FOR_TABLE_ALIAS.contains(&name.keyword)
}

fn respell_join(
    join: &Join,
    left_time: Option<Cursor>,
    edits: &mut Edits,
) -> Result<(), ParserError> {
    let span = join.keyword.span();
    edits.remove(join.keyword.range().start..join.join.range().start);
    edits.insert(join.join.range().start, span, [word("ASOF")]);

    let mut options = vec![];
    if let Some(timestamp) = left_time {
        options.extend(time_options(timestamp, &[LEFT_TIME], edits)?);
    }
    if let Some(timestamp) = join.timestamp {
        options.extend(time_options(timestamp, &[RIGHT_TIME, TIEBREAK], edits)?);
    }
    if let Some(keyword) = join.tolerance {
        let mut rest = keyword.ahead(1);
        options.push(call(TOLERANCE, [interval(&mut rest)?]));
        if rest.is_any(&["ON", "USING", "AND"]) {
            return error(
                "TOLERANCE goes after the whole ON or USING clause",
                keyword.span().start,
            );
        }
        edits.remove(keyword.range().start..rest.gap());
    }

    let is_horizon = join.keyword.is("HORIZON");
    let name = if is_horizon {
        HORIZON_MATCH
    } else {
        ASOF_MATCH
    };
    if !join.after_table.is_call("MATCH_CONDITION") {
        edits.insert(
            join.after_table.gap(),
            span,
            call("MATCH_CONDITION", [call(name, options)]),
        );
    } else if is_horizon || !options.is_empty() {
        let condition = join.after_table.ahead(1).range();
        let after_commas = options
            .into_iter()
            .flat_map(|option| [vec![Token::Comma], option]);
        edits.insert(condition.start + 1, span, [word(name), Token::LParen]);
        edits.insert(
            condition.end - 1,
            span,
            after_commas.flatten().chain([Token::RParen]),
        );
    }
    Ok(())
}

/// Turns each column of `TIMESTAMP(...)` into a call of the name at its place.
fn time_options(
    timestamp: Cursor,
    names: &[&str],
    edits: &mut Edits,
) -> Result<Vec<Vec<Token>>, ParserError> {
    const FORMS: &str = "TIMESTAMP(col), or on the right TIMESTAMP(col, tiebreak)";
    let Some(mut columns) = timestamp.ahead(1).inside() else {
        return timestamp.expected(FORMS);
    };
    edits.remove(timestamp.range().start..timestamp.ahead(1).range().end);
    let mut options = vec![];
    for name in names {
        if !options.is_empty() && !columns.eat_token(&Token::Comma) {
            break;
        }
        let parts = if *columns.ahead(1).token() == Token::Period {
            3
        } else {
            1
        };
        let last = columns.ahead(parts - 1);
        if !matches!(
            (columns.token(), last.token()),
            (Token::Word(_), Token::Word(_))
        ) {
            return columns.expected(FORMS);
        }
        let column = (0..parts)
            .map(|part| columns.ahead(part).token().clone())
            .collect();
        options.push(call(name, [column]));
        columns = last.ahead(1);
    }
    if columns.is_done() {
        Ok(options)
    } else {
        columns.expected(FORMS)
    }
}

fn respell_offsets(cursor: &mut Cursor, edits: &mut Edits) -> Result<(), ParserError> {
    let start = *cursor;
    let table = offsets(cursor)?;
    if !cursor.is("AS") || !matches!(cursor.ahead(1).token(), Token::Word(_)) {
        return cursor.expected("a name for the offsets, as in AS h");
    }
    edits.remove(start.range().start..cursor.gap());
    let tokens = [word("CROSS"), word("JOIN")].into_iter().chain(table);
    edits.insert(start.range().start, start.span(), tokens);
    Ok(())
}
