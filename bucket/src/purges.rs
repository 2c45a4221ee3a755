//! The orders that tell every collector what to purge.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::{Bucket, Result, new_name};

const FOLDER: &str = "purges";
const BRIEF_SUFFIX: &str = ".brief";
/// No command waits this long for the collectors, so an older brief order was left by one that died.
const BRIEF_AGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// It stays, for the collectors that are stopped and those that join later.
    Lasting,
    /// It is withdrawn once its command stops waiting.
    Brief,
}

pub struct PostedOrder {
    pub name: String,
    /// Whether the bucket keeps the old versions of what is deleted from it.
    pub is_versioned: bool,
}

impl Lifetime {
    pub fn of(order_name: &str) -> Self {
        if order_name.ends_with(BRIEF_SUFFIX) { Self::Brief } else { Self::Lasting }
    }
}

impl Bucket {
    pub async fn order_purge(&self, order: Vec<u8>, lifetime: Lifetime) -> Result<PostedOrder> {
        let name = new_name() + if lifetime == Lifetime::Brief { BRIEF_SUFFIX } else { "" };
        let version = self.put(&Path::from(FOLDER).join(&*name), order).await?;
        Ok(PostedOrder { name, is_versioned: version.is_some() })
    }

    /// Deletes an order if it is brief, along with any brief ones that were left behind.
    pub async fn withdraw_brief_orders(&self, own: &PostedOrder) -> Result<()> {
        let is_over = |order: &ObjectMeta| {
            let name = order.location.filename().unwrap_or_default();
            let age = SystemTime::from(order.last_modified).elapsed().unwrap_or_default();
            Lifetime::of(name) == Lifetime::Brief && (name == own.name || age > BRIEF_AGE)
        };
        let orders = self.list(&FOLDER.into()).await?;
        self.delete(Vec::from_iter(orders.into_iter().filter(is_over).map(|it| it.location))).await
    }

    pub(crate) async fn purge_names(&self) -> Result<Vec<String>> {
        let found = self.list(&FOLDER.into()).await?;
        let names = found.iter().filter_map(|it| it.location.filename());
        Ok(names.filter(|name| !name.starts_with('.')).map(Into::into).collect())
    }

    /// Nothing, if it has been withdrawn.
    pub async fn purge_order(&self, name: &str) -> Result<Option<Bytes>> {
        self.get(&Path::from(FOLDER).join(name)).await
    }
}
