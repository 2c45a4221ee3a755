//! Runs statements, each prepared once.

use rusqlite::{Connection, Params, Row};

use crate::Result;

pub(crate) fn run(db: &Connection, statement: &str, values: impl Params) -> Result<()> {
    Ok(db.prepare_cached(statement)?.execute(values).map(drop)?)
}

pub(crate) fn select<T>(db: &Connection, query: &str, values: impl Params) -> Result<Vec<T>>
where
    T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
{
    let mut query = db.prepare_cached(query)?;
    Ok(query.query_map(values, |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
}

/// A query of one integer column.
pub(crate) fn numbers(db: &Connection, query: &str, values: impl Params) -> Result<Vec<i64>> {
    Ok(select(db, query, values)?.into_iter().map(|(number,)| number).collect())
}
