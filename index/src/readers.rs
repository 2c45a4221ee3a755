//! Connections for reading. A few are kept open, since a new one must parse the schema and each
//! statement, which takes as long as a small read does.

use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use crate::Result;

const MAX_IDLE: usize = 4;

type Idle = Mutex<Vec<Connection>>;

#[derive(Default)]
pub(crate) struct Readers(Arc<Idle>);

/// A connection inside a transaction. Its first read fixes what it sees.
pub(crate) struct Reader {
    /// Absent only while it is dropped.
    db: Option<Connection>,
    idle: Weak<Idle>,
}

impl Readers {
    pub fn begin(&self, path: &Path) -> Result<Reader> {
        let idle = self.0.lock().pop();
        let db = idle.map_or_else(|| connect(path), Ok)?;
        db.execute_batch("BEGIN")?;
        Ok(Reader { db: Some(db), idle: Arc::downgrade(&self.0) })
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    db.pragma_update(None, "temp_store", "MEMORY")?;
    Ok(db)
}

impl Deref for Reader {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.db.as_ref().expect("it has not been dropped")
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let ended = self.db.take().filter(|db| db.execute_batch("ROLLBACK").is_ok());
        if let Some(idle) = self.idle.upgrade() {
            let mut idle = idle.lock();
            idle.extend(ended);
            idle.truncate(MAX_IDLE);
        }
    }
}
