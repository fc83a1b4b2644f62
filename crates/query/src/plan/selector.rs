//! Recognises the conditions that bitmaps can answer: AND, OR and NOT over tests of one attribute.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field, Schema};
use cellcube_cube::scan::{Key, KeyRange, Selector, Test, Wanted};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;

use super::expr::{Physical, TableExpr};

/// With a longer list, trying each of a segment's values is quicker than looking each item up.
const MAX_LOOKED_UP: usize = 64;

/// `expr` counts columns as `schema` does, and `ids` gives the table's own for each.
pub(super) fn selector(expr: &Physical, schema: &Schema, ids: &[usize]) -> Option<Selector> {
    Reader { schema, ids }.read(expr, false)
}

struct Reader<'a> {
    schema: &'a Schema,
    ids: &'a [usize],
}

impl Reader<'_> {
    /// With `negated`, it finds the rows for which `expr` is false.
    fn read(&self, expr: &Physical, negated: bool) -> Option<Selector> {
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return self.read(not.arg(), !negated);
        }
        if let Some(both) = expr.downcast_ref::<BinaryExpr>()
            && matches!(both.op(), Operator::And | Operator::Or)
        {
            let parts = vec![self.read(both.left(), negated)?, self.read(both.right(), negated)?];
            return Some(joined(parts, (*both.op() == Operator::And) != negated));
        }
        let [column] = &Vec::from_iter(collect_columns(expr))[..] else { return None };
        let (id, data_type) =
            (self.ids[column.index()], self.schema.field(column.index()).data_type());
        if data_type.is_list() {
            return elements(expr, id, negated);
        }
        let (test, entry) = of_value(expr, matches!(data_type, DataType::Map(..)))?;
        let data_type = if entry.is_some() { &DataType::Utf8 } else { data_type };
        let wanted = match ranges(&test, data_type) {
            Some((ranges, outside)) => wanted(ranges, outside != negated),
            None => {
                let test = if negated { Arc::new(NotExpr::new(test)) } else { test };
                let schema = Schema::new(vec![Field::new("value", data_type.clone(), true)]);
                Wanted::Passing(TableExpr::compile(&test, &schema).ok()?)
            }
        };
        Some(Selector::Test(Test { column: id, entry, wanted }))
    }
}

fn joined(parts: Vec<Selector>, all: bool) -> Selector {
    if all { Selector::All(parts) } else { Selector::Any(parts) }
}

fn wanted(ranges: Vec<KeyRange>, outside: bool) -> Wanted {
    if outside { Wanted::Outside(ranges) } else { Wanted::Within(ranges) }
}

/// The test as one of a first column, which stands for its own or for one entry of its map.
fn of_value(test: &Physical, is_map: bool) -> Option<(Physical, Option<String>)> {
    let (mut entries, mut whole) = (Vec::new(), false);
    let replace = |node: Physical| {
        let entry =
            node.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == "get_field");
        match entry.map(ScalarFunctionExpr::args) {
            Some([map, key]) if map.is::<Column>() => entries.push(literal(key).cloned()),
            _ if node.is::<Column>() => whole = true,
            _ => return Ok(Transformed::no(node)),
        }
        Ok(Transformed::yes(Arc::new(Column::new("value", 0)) as Physical))
    };
    let test = test.clone().transform_down(replace).data().ok()?;
    entries.dedup();
    match &entries[..] {
        [] if !is_map => Some((test, None)),
        [Some(ScalarValue::Utf8(Some(key)))] if !whole => Some((test, Some(key.clone()))),
        _ => None,
    }
}

/// The ranges that a test of a column asks for, and whether it wants the values outside them.
fn ranges(test: &Physical, data_type: &DataType) -> Option<(Vec<KeyRange>, bool)> {
    let key = |expr| literal(expr).filter(|value| value.data_type() == *data_type).and_then(key);
    if let Some(list) = test.downcast_ref::<InListExpr>() {
        (list.expr().is::<Column>() && list.len() <= MAX_LOOKED_UP).then_some(())?;
        let points = list.list().iter().map(|item| key(item).map(point));
        return Some((points.collect::<Option<_>>()?, list.negated()));
    }
    let both = test.downcast_ref::<BinaryExpr>()?;
    let (operator, key) = match (both.left().is::<Column>(), both.right().is::<Column>()) {
        (true, _) => (*both.op(), key(both.right())?),
        (_, true) => (both.op().swap()?, key(both.left())?),
        _ => return None,
    };
    let range = match operator {
        Operator::Eq | Operator::NotEq => point(key),
        Operator::Lt => (Unbounded, Excluded(key)),
        Operator::LtEq => (Unbounded, Included(key)),
        Operator::Gt => (Excluded(key), Unbounded),
        Operator::GtEq => (Included(key), Unbounded),
        _ => return None,
    };
    Some((vec![range], operator == Operator::NotEq))
}

/// `IS NULL`, and `array_has` and its kin, on a list of text.
fn elements(test: &Physical, column: usize, negated: bool) -> Option<Selector> {
    let is_null = test.downcast_ref::<IsNullExpr>().map(|test| (test.arg(), true));
    if let Some((list, is_null)) =
        is_null.or(test.downcast_ref::<IsNotNullExpr>().map(|test| (test.arg(), false)))
    {
        let wanted = if is_null == negated { Wanted::Outside(Vec::new()) } else { Wanted::Null };
        return list.is::<Column>().then_some(Selector::Test(Test { column, entry: None, wanted }));
    }
    let call = test.downcast_ref::<ScalarFunctionExpr>()?;
    let [list, sought] = call.args() else { return None };
    let words: Vec<&str> = match (call.name(), literal(sought).filter(|_| list.is::<Column>())?) {
        ("array_has", ScalarValue::Utf8(word)) => vec![word.as_deref()?],
        ("array_has_any" | "array_has_all", ScalarValue::List(words)) if words.is_valid(0) => {
            let all = words.values().as_string_opt::<i32>()?.iter();
            let own =
                all.skip(words.value_offsets()[0] as usize).take(words.value_length(0) as usize);
            own.collect::<Option<_>>()?
        }
        _ => return None,
    };
    let test = |word: &&str| {
        let wanted = wanted(vec![point(Key::Text((*word).to_owned()))], negated);
        Selector::Test(Test { column, entry: None, wanted })
    };
    let all = (call.name() == "array_has_all") != negated;
    (!words.is_empty()).then(|| joined(words.iter().map(test).collect(), all))
}

fn literal(expr: &Physical) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

fn key(value: &ScalarValue) -> Option<Key> {
    match value {
        ScalarValue::Utf8(text) => text.clone().map(Key::Text),
        ScalarValue::Int64(whole) | ScalarValue::TimestampMicrosecond(whole, _) => {
            whole.map(Key::Whole)
        }
        ScalarValue::Date32(days) => days.map(|days| Key::Whole(days.into())),
        _ => None,
    }
}

fn point(key: Key) -> KeyRange {
    (Included(key.clone()), Included(key))
}
