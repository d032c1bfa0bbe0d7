//! Changes to a list of tokens, gathered while reading it and applied at the end.

use std::collections::BTreeMap;
use std::ops::Range;

use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

#[derive(Default)]
pub struct Edits {
    /// What goes before the token at each index.
    insertions: BTreeMap<usize, Vec<TokenWithSpan>>,
    removals: Vec<Range<usize>>,
}

impl Edits {
    pub fn insert(&mut self, before: usize, span: Span, tokens: impl IntoIterator<Item = Token>) {
        let placed = tokens
            .into_iter()
            .map(|token| TokenWithSpan::new(token, span));
        self.insertions.entry(before).or_default().extend(placed);
    }

    pub fn remove(&mut self, tokens: Range<usize>) {
        self.removals.push(tokens);
    }

    pub fn apply(mut self, tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
        if self.insertions.is_empty() && self.removals.is_empty() {
            return tokens;
        }
        let mut removed = vec![false; tokens.len()];
        for range in self.removals {
            removed[range].fill(true);
        }
        let mut edited = Vec::with_capacity(tokens.len());
        for (at, token) in tokens.into_iter().enumerate() {
            edited.extend(self.insertions.remove(&at).unwrap_or_default());
            if !removed[at] {
                edited.push(token);
            }
        }
        edited.extend(self.insertions.into_values().flatten());
        edited
    }
}

pub fn word(name: &str) -> Token {
    Token::make_word(name, None)
}

/// `name(argument, ...)`.
pub fn call(name: &str, arguments: impl IntoIterator<Item = Vec<Token>>) -> Vec<Token> {
    let mut tokens = vec![word(name), Token::LParen];
    tokens.extend(
        arguments
            .into_iter()
            .collect::<Vec<_>>()
            .join(&Token::Comma),
    );
    tokens.push(Token::RParen);
    tokens
}
