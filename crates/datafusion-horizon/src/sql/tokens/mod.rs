//! Rewrites the tokens of our clauses into ones that sqlparser accepts.
//!
//! ```text
//! t TIMESTAMP(ts) HORIZON JOIN q ON (sym) TOLERANCE 3s LIST (0, 1s) AS h
//!
//! t ASOF JOIN q MATCH_CONDITION (horizon_match(left_time(ts), tolerance('3s'))) ON (sym)
//!   CROSS JOIN horizon_list('0', '1s') AS h
//! ```
//!
//! Every token keeps or inherits a place in the original text, so errors point there. The work
//! is linear and has no recursion. The fuzz target includes this module by path, so it may use
//! only sqlparser and `crate::length`.

mod cursor;
mod edits;
mod intervals;
mod joins;
mod numbers;

use sqlparser::dialect::Dialect;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, TokenWithSpan};

use cursor::{Cursor, is_word, nest};
use edits::Edits;
use numbers::join_digits;

// The names in the spelling that stock DataFusion parses.
pub const ASOF_MATCH: &str = "asof_match";
pub const HORIZON_MATCH: &str = "horizon_match";
pub const HORIZON_LIST: &str = "horizon_list";
pub const HORIZON_RANGE: &str = "horizon_range";
pub const LEFT_TIME: &str = "left_time";
pub const RIGHT_TIME: &str = "right_time";
pub const TIEBREAK: &str = "tiebreak";
pub const TOLERANCE: &str = "tolerance";

pub struct Rewritten {
    pub tokens: Vec<TokenWithSpan>,
    /// Whether the tokens hold one of our joins.
    pub has_join: bool,
    /// A `HORIZON JOIN` without offsets, which was left as an ordinary join on an alias.
    pub without_offsets: Option<Location>,
}

pub fn rewrite(
    tokens: Vec<TokenWithSpan>,
    dialect: &dyn Dialect,
) -> Result<Rewritten, ParserError> {
    let tokens = join_digits(tokens, dialect)?;
    let mut edits = Edits::default();
    let mut without_offsets = None;
    let mut has_join = false;
    if tokens
        .iter()
        .any(|t| is_word(&t.token, "ASOF") || is_word(&t.token, "HORIZON"))
    {
        let levels = nest(&tokens);
        for level in &levels {
            let found = joins::rewrite_level(Cursor::new(&tokens, &levels, level), &mut edits)?;
            has_join |= found.has_join;
            without_offsets = without_offsets.or(found.without_offsets);
        }
    }
    Ok(Rewritten {
        tokens: edits.apply(tokens),
        has_join,
        without_offsets,
    })
}

fn error<T>(message: impl std::fmt::Display, place: Location) -> Result<T, ParserError> {
    Err(ParserError::ParserError(format!("{message}{place}")))
}
