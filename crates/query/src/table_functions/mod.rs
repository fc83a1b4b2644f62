//! Functions that stand in `FROM` and tell of a table: `scenarios`, `history` and `misfits`.

mod history;
mod misfits;
mod scenarios;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use cellcube_cube::{Cube, TableInfo};
use datafusion::catalog::{MemTable, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionState;
pub(crate) use history::HistoryTable;

use crate::context::Context;
use crate::error::external;

/// These need the rows of a declared table, which alone show its slices and its misfits.
pub(crate) const READING_ROWS: [&str; 3] = ["scenarios", "misfits", "history"];

type Provider = Result<Arc<dyn TableProvider>>;

/// The snapshot's table that the first argument names, and the other arguments.
struct Call<'a> {
    cube: &'a Arc<Cube>,
    context: &'a Context,
    table: &'a TableInfo,
    rest: &'a [&'a str],
}

struct Function {
    example: &'static str,
    reads_rows: bool,
    run: fn(Call<'_>) -> Provider,
    cube: Arc<Cube>,
    context: Arc<Context>,
}

pub(crate) fn register(state: &mut SessionState, cube: &Arc<Cube>, context: &Arc<Context>) {
    let mut add = |name, example, run| {
        let (cube, context) = (cube.clone(), context.clone());
        state.register_udtf(
            name,
            Arc::new(Function {
                example,
                reads_rows: READING_ROWS.contains(&name),
                run,
                cube,
                context,
            }),
        );
    };
    add("scenarios", "a table and a column: scenarios('trades', 'pnl')", scenarios::call);
    add("history", "a table: history('trades')", history::call);
    add("misfits", "a table: misfits('trips')", misfits::call);
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, args: TableFunctionArgs) -> Provider {
        let texts: Option<Vec<&str>> =
            args.exprs().iter().map(|arg| arg.as_literal()?.try_as_str()?).collect();
        let texts = texts.filter(|texts| texts.len() == self.example.split(", ").count());
        let texts =
            texts.ok_or_else(|| plan_datafusion_err!("the function takes {}", self.example))?;
        let table = self.context.snapshot.info(&texts[0].to_lowercase()).map_err(external)?;
        if self.reads_rows
            && table.declared.is_some()
            && !self.context.snapshot.loaded.contains_key(&table.schema.name)
        {
            return Err(plan_datafusion_err!(
                "name the table by a plain string; the function takes {}",
                self.example
            ));
        }
        self.context.visible(&table.schema.name).map_err(external)?;
        (self.run)(Call { cube: &self.cube, context: &self.context, table, rest: &texts[1..] })
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.example)
    }
}

fn in_memory<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Provider {
    let batch = RecordBatch::try_from_iter(columns)?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}
