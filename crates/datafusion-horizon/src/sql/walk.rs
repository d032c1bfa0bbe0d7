//! The one visitor of syntax trees. Each visitor type compiles a walk of the whole grammar, about
//! a megabyte of code, so every pass shares this one.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, ObjectName, Query, Select, TableFactor, VisitMut, VisitorMut};

pub enum Visited<'a> {
    BeforeQuery(&'a mut Query),
    AfterQuery(&'a mut Query),
    AfterSelect(&'a mut Select),
    BeforeTable(&'a mut TableFactor),
    TableName(&'a mut ObjectName),
    AfterExpr(&'a mut Expr),
}

pub fn walk(node: &mut impl VisitMut, mut visit: impl FnMut(Visited<'_>)) {
    let _ = node.visit(&mut Walker(&mut visit));
}

struct Walker<'a>(&'a mut dyn FnMut(Visited<'_>));

macro_rules! forward {
    ($($method:ident($node:ty) => $variant:ident,)*) => {$(
        fn $method(&mut self, node: &mut $node) -> ControlFlow<()> {
            (self.0)(Visited::$variant(node));
            ControlFlow::Continue(())
        }
    )*};
}

impl VisitorMut for Walker<'_> {
    type Break = ();

    forward! {
        pre_visit_query(Query) => BeforeQuery,
        post_visit_query(Query) => AfterQuery,
        post_visit_select(Select) => AfterSelect,
        pre_visit_table_factor(TableFactor) => BeforeTable,
        pre_visit_relation(ObjectName) => TableName,
        post_visit_expr(Expr) => AfterExpr,
    }
}
