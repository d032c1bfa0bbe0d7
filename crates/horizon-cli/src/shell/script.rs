//! Splits text into statements as it arrives.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// One statement, indented to the column at which it began.
pub struct Statement {
    pub sql: String,
    pub first_line: usize,
}

/// The text that no semicolon has ended yet.
pub struct Script {
    pending: String,
    first_line: usize,
}

impl Script {
    pub fn new() -> Self {
        Self {
            pending: String::new(),
            first_line: 1,
        }
    }

    /// Adds `text`, and gives the statements that it completes.
    pub fn push(&mut self, text: &str) -> Vec<Statement> {
        self.pending.push_str(text);
        if !text.contains(';') {
            return Vec::new();
        }
        // An unfinished string or comment is an error, and the tokens before it still count.
        let mut tokens = Vec::new();
        let _ = Tokenizer::new(&GenericDialect, &self.pending)
            .tokenize_with_location_into_buf(&mut tokens);
        let mut ends = (tokens.iter())
            .filter(|token| token.token == Token::SemiColon)
            .map(|token| {
                (
                    token.span.start.line as usize,
                    token.span.start.column as usize,
                )
            })
            .peekable();

        let mut statements = Vec::new();
        let (mut line, mut column) = (1, 1);
        let top = self.first_line;
        for c in std::mem::take(&mut self.pending).chars() {
            if ends.next_if_eq(&(line, column)).is_some() {
                statements.extend(self.finish());
                self.first_line = top + line - 1;
                self.pending = " ".repeat(column.min(MAX_INDENT));
            } else {
                self.pending.push(c);
            }
            (line, column) = if c == '\n' {
                (line + 1, 1)
            } else {
                (line, column + 1)
            };
        }
        statements
    }

    /// Gives what is left as a statement, unless it is only space and comments.
    pub fn finish(&mut self) -> Option<Statement> {
        let sql = std::mem::take(&mut self.pending);
        let tokens = Tokenizer::new(&GenericDialect, &sql).tokenize();
        let blank = tokens.is_ok_and(|all| all.iter().all(|t| matches!(t, Token::Whitespace(_))));
        (!blank).then_some(Statement {
            sql,
            first_line: self.first_line,
        })
    }
}

/// Keeps a line of many statements from costing the square of its length.
const MAX_INDENT: usize = 1000;
