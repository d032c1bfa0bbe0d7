//! On any text, the rewriter must not panic or hang, must give every token a place in the text,
//! and must not touch SQL that has none of our joins.

#![no_main]
#![allow(dead_code, reason = "only the rewriter's entry point is used here")]

#[path = "../../datafusion-horizon/src/length.rs"]
mod length;
#[path = "../../datafusion-horizon/src/sql/tokens/mod.rs"]
mod tokens;

use libfuzzer_sys::fuzz_target;
use sqlparser::dialect::{Dialect, GenericDialect, MySqlDialect, PostgreSqlDialect};
use sqlparser::tokenizer::Tokenizer;

fuzz_target!(|sql: &str| {
    let dialects: [&dyn Dialect; 3] = [&GenericDialect, &PostgreSqlDialect {}, &MySqlDialect {}];
    for dialect in dialects {
        let Ok(written) = Tokenizer::new(dialect, sql).tokenize_with_location() else {
            continue;
        };
        let Ok(rewritten) = tokens::rewrite(written.clone(), dialect) else {
            continue;
        };
        if !rewritten.has_join && !sql.contains('_') {
            assert_eq!(rewritten.tokens, written);
        }
        assert!(
            rewritten
                .tokens
                .iter()
                .all(|token| token.span.start.line > 0)
        );
    }
});
