//! How one right table is to be matched, before anything is resolved.

use datafusion::common::Column;
use datafusion::logical_expr::Expr;

use super::interval::Interval;

/// How a right table is matched. By default a left row takes the newest right row at or before
/// its time, with no keys, on each side's only timestamp column.
///
/// A column given as text is parsed as DataFusion's `col` parses it.
#[derive(Debug, Clone, Default)]
pub struct MatchOptions {
    pub(crate) left_time: Option<Column>,
    pub(crate) right_time: Option<Column>,
    /// The last column of `USING`, which stands for an inequality.
    pub(crate) shared_time: Option<Column>,
    pub(crate) tiebreak: Option<Column>,
    pub(crate) tolerance: Option<Interval>,
    pub(crate) conditions: Vec<Expr>,
    pub(super) keys: Vec<Key<Expr>>,
    pub(super) direction: Direction,
    pub(super) left_filters: Vec<Expr>,
    pub(super) right_filters: Vec<Expr>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct Key<T> {
    pub left: T,
    pub right: T,
    pub null_equals_null: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct Direction {
    pub forward: bool,
    pub strict: bool,
}

impl MatchOptions {
    /// The default match.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds keys that have one name on both sides.
    pub fn on(self, columns: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        let keys = columns
            .into_iter()
            .map(|column| Expr::Column(column.into()));
        keys.fold(self, |options, key| options.key(key.clone(), key))
    }

    /// Adds a key with an expression for each side.
    pub fn key(mut self, left: Expr, right: Expr) -> Self {
        self.keys.push(Key {
            left,
            right,
            null_equals_null: false,
        });
        self
    }

    /// Adds a key on which NULL matches NULL.
    pub fn null_safe_key(mut self, left: Expr, right: Expr) -> Self {
        self.keys.push(Key {
            left,
            right,
            null_equals_null: true,
        });
        self
    }

    /// Names the time column of both sides.
    pub fn time(self, column: impl Into<Column>) -> Self {
        let column = column.into();
        self.left_time(column.clone()).right_time(column)
    }

    /// Names the left's time column.
    pub fn left_time(self, column: impl Into<Column>) -> Self {
        Self {
            left_time: Some(column.into()),
            ..self
        }
    }

    /// Names the right's time column.
    pub fn right_time(self, column: impl Into<Column>) -> Self {
        Self {
            right_time: Some(column.into()),
            ..self
        }
    }

    /// Breaks ties in time by a right column: the greatest wins, or the least looking forward.
    pub fn tiebreak(self, column: impl Into<Column>) -> Self {
        Self {
            tiebreak: Some(column.into()),
            ..self
        }
    }

    /// Takes the oldest row at or after the time instead.
    pub fn forward(mut self) -> Self {
        self.direction.forward = true;
        self
    }

    /// Passes over rows at exactly the time.
    pub fn strict(mut self) -> Self {
        self.direction.strict = true;
        self
    }

    /// Treats a match further away than this as no match.
    pub fn tolerance(self, interval: impl Into<Interval>) -> Self {
        Self {
            tolerance: Some(interval.into()),
            ..self
        }
    }

    /// Leaves unmatched the left rows that fail `predicate`.
    pub fn left_filter(mut self, predicate: Expr) -> Self {
        self.left_filters.push(predicate);
        self
    }

    /// Matches only the right rows that pass `predicate`.
    pub fn right_filter(mut self, predicate: Expr) -> Self {
        self.right_filters.push(predicate);
        self
    }

    /// Adds predicates over both sides, which are read as those in SQL's `ON` are.
    pub fn condition(mut self, predicate: Expr) -> Self {
        self.conditions.push(predicate);
        self
    }
}
