//! Walks the tokens of one bracket level, stepping over spaces and over inner levels.

use std::ops::Range;

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::error;

/// Words that an operand or a table's name must follow.
const OPERATORS: [&str; 19] = [
    "AND", "OR", "XOR", "NOT", "IS", "IN", "LIKE", "ILIKE", "BETWEEN", "CASE", "WHEN", "THEN",
    "ELSE", "SELECT", "FROM", "JOIN", "ON", "AS", "WHERE",
];

/// One token, or a pair of brackets with all that they hold.
pub struct Item {
    tokens: Range<usize>,
    /// The level inside the brackets.
    inner: Option<usize>,
}

/// The items of every bracket level, outermost first. Unpaired brackets are the parser's to report.
pub fn nest(tokens: &[TokenWithSpan]) -> Vec<Vec<Item>> {
    let mut levels: Vec<Vec<Item>> = vec![vec![]];
    let mut outer = vec![];
    let mut level = 0;
    for (at, token) in tokens.iter().enumerate() {
        match token.token {
            Token::Whitespace(_) | Token::EOF => {}
            Token::LParen | Token::LBracket | Token::LBrace => {
                let inner = levels.len();
                levels[level].push(Item {
                    tokens: at..tokens.len(),
                    inner: Some(inner),
                });
                levels.push(vec![]);
                outer.push(std::mem::replace(&mut level, inner));
            }
            Token::RParen | Token::RBracket | Token::RBrace if level != 0 => {
                level = outer.pop().unwrap_or(0);
                if let Some(brackets) = levels[level].last_mut() {
                    brackets.tokens.end = at + 1;
                }
            }
            _ => levels[level].push(Item {
                tokens: at..at + 1,
                inner: None,
            }),
        }
    }
    levels
}

pub fn is_word(token: &Token, name: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(name))
}

/// A place in a level. It is cheap to copy, which is how callers look ahead.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    tokens: &'a [TokenWithSpan],
    levels: &'a [Vec<Item>],
    items: &'a [Item],
    at: usize,
    /// The bracket that closes this level, where it is known.
    closing: Option<usize>,
}

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [TokenWithSpan], levels: &'a [Vec<Item>], items: &'a [Item]) -> Self {
        Self {
            tokens,
            levels,
            items,
            at: 0,
            closing: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.at >= self.items.len()
    }

    pub fn ahead(mut self, items: usize) -> Self {
        self.at += items;
        self
    }

    pub fn behind(mut self, items: usize) -> Option<Self> {
        self.at = self.at.checked_sub(items)?;
        Some(self)
    }

    pub fn advance(&mut self) {
        self.at += 1;
    }

    /// The current item's tokens; past the last item, the empty range after it.
    pub fn range(&self) -> Range<usize> {
        match self.items.get(self.at) {
            Some(item) => item.tokens.clone(),
            None => {
                let end = self.items.last().map_or(0, |item| item.tokens.end);
                end..end
            }
        }
    }

    /// Where the item before this one ends.
    pub fn gap(&self) -> usize {
        self.behind(1).map_or(0, |before| before.range().end)
    }

    /// The current token, or the opening one of a pair of brackets.
    pub fn token(&self) -> &'a Token {
        const END: &Token = &Token::EOF;
        self.items
            .get(self.at)
            .map_or(END, |item| &self.tokens[item.tokens.start].token)
    }

    pub fn span(&self) -> Span {
        let range = self.range();
        if !self.is_done() {
            return self.tokens[range.start].span;
        }
        if let Some(closing) = self.closing {
            return self.tokens[closing].span;
        }
        let last = self.tokens[..range.end].last();
        last.map_or(Span::empty(), |last| {
            Span::new(last.span.end, last.span.end)
        })
    }

    /// The start of the level inside the current parentheses.
    pub fn inside(&self) -> Option<Self> {
        let item = self
            .items
            .get(self.at)
            .filter(|_| *self.token() == Token::LParen)?;
        let items = &self.levels[item.inner?];
        Some(Self {
            items,
            at: 0,
            closing: Some(item.tokens.end - 1),
            ..*self
        })
    }

    pub fn is(&self, word: &str) -> bool {
        is_word(self.token(), word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// Whether this is `word(...)`.
    pub fn is_call(&self, word: &str) -> bool {
        self.is(word) && self.ahead(1).inside().is_some()
    }

    pub fn eat(&mut self, word: &str) -> bool {
        let found = self.is(word);
        self.at += usize::from(found);
        found
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        let found = self.token() == token;
        self.at += usize::from(found);
        found
    }

    /// Whether a complete name or value precedes. Only there can a word start a clause; elsewhere
    /// it is a name, as in `t.list` or `x = tolerance`.
    pub fn follows_operand(&self) -> bool {
        let Some(before) = self.behind(1) else {
            return false;
        };
        match before.token() {
            Token::Word(_) => {
                !before.is_any(&OPERATORS)
                    || self
                        .behind(2)
                        .is_some_and(|dot| *dot.token() == Token::Period)
            }
            Token::LParen | Token::LBracket | Token::LBrace => true,
            Token::Number(..) | Token::Placeholder(_) => true,
            // Every kind of string literal.
            other => other.to_string().ends_with(['\'', '"', '$']),
        }
    }

    pub fn expected<T>(&self, what: &str) -> Result<T, ParserError> {
        let found = match self.closing {
            Some(closing) if self.is_done() => &self.tokens[closing].token,
            _ => self.token(),
        };
        error(
            format!("Expected: {what}, found: {found}"),
            self.span().start,
        )
    }
}
