//! What a Parquet file's footer says about its columns. The latest are remembered, since to parse
//! one takes as long as to read a few rows.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::Fields;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Encoding;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData};
use quick_cache::sync::Cache;

use super::FileId;
use crate::parquet_file::ParquetFile;

/// Each takes about 40 KB.
const FILES_REMEMBERED: usize = 256;

static CACHE: LazyLock<Cache<FileId, Arc<Layout>>> = LazyLock::new(|| Cache::new(FILES_REMEMBERED));

pub(super) struct Layout {
    pub metadata: Arc<ParquetMetaData>,
    pub fields: Fields,
    /// For each field, whether it is known to hold only nulls. Producers leave many empty, and to
    /// open a column has a fixed cost, which a read of a few rows would feel.
    pub are_empty: Vec<bool>,
}

impl Layout {
    pub fn of(id: FileId, file: &ParquetFile) -> Result<Arc<Self>> {
        CACHE.get_or_insert_with(&id, || Self::read(file).map(Arc::new))
    }

    /// Whether a column has all its values in one dictionary. The writer gives up on a large one.
    pub fn is_one_dictionary(&self, name: &str) -> bool {
        let (Some((at, _)), [group]) = (self.fields.find(name), self.metadata.row_groups()) else {
            return false;
        };
        let encodings = group.column(at).page_encoding_stats_mask();
        encodings.is_some_and(|encodings| encodings.is_only(Encoding::RLE_DICTIONARY))
    }

    /// False too where the file does not say.
    pub fn has_no_nulls(&self, name: &str) -> bool {
        let Some((at, _)) = self.fields.find(name) else { return false };
        self.metadata.row_groups().iter().all(|group| nulls_in(group.column(at)) == Some(0))
    }

    fn read(file: &ParquetFile) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Required);
        let footer = ArrowReaderMetadata::load(file, options)?;
        let (metadata, fields) = (footer.metadata().clone(), footer.schema().fields().clone());
        // No field is a struct, so each has one column.
        let is_empty = |at| metadata.row_groups().iter().all(|it| has_only_nulls(it.column(at)));
        Ok(Self { are_empty: (0..fields.len()).map(is_empty).collect(), metadata, fields })
    }
}

fn has_only_nulls(chunk: &ColumnChunkMetaData) -> bool {
    nulls_in(chunk) == Some(chunk.num_values().cast_unsigned())
}

fn nulls_in(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}
