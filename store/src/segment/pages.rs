//! Gives Parquet's decoders their pages.
//!
//! Parquet's own reader sets zstd up afresh for each column that it opens, which costs more than to
//! read a few rows does. And one answer often reads the same rows more than once: their heads, and
//! then their bodies. So pages are unpacked here, and the latest are kept for a while.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use zstd::bulk::Decompressor;
use zstd::zstd_safe::get_frame_content_size;

use super::FileId;
use crate::parquet_file::ParquetFile;

const CACHE_BYTES: u64 = 16 << 20;
const USUAL_PAGE_BYTES: u64 = 64 << 10;

static CACHE: LazyLock<Cache<PageId, Page, ByBytes>> = LazyLock::new(|| {
    // Pages are large, and one that was just unpacked is the likeliest to be wanted again. By
    // default new items share 3% of one small shard, so each page would push out the last.
    let options = OptionsBuilder::new()
        .shards(1)
        .hot_allocation(0.25)
        .weight_capacity(CACHE_BYTES)
        .estimated_items_capacity((CACHE_BYTES / USUAL_PAGE_BYTES) as usize)
        .build()
        .expect("the capacity is set");
    Cache::with_options(options, ByBytes, Default::default(), Default::default())
});

thread_local! {
    static ZSTD: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PageId {
    file: FileId,
    row_group: usize,
    column: usize,
    /// Its position among the pages of that column, the dictionary included.
    position: usize,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<PageId, Page> for ByBytes {
    fn weight(&self, _: &PageId, page: &Page) -> u64 {
        (size_of::<Page>() + page.buffer().len()) as u64
    }
}

/// The pages of one file, for one read.
pub(super) struct Pages {
    pub id: FileId,
    pub file: ParquetFile,
    pub metadata: Arc<ParquetMetaData>,
    /// False for a scan, which would only push the pages of other reads out of the cache.
    pub are_kept: bool,
}

impl Pages {
    fn of_column(&self, row_group: usize, column: usize) -> Result<Box<dyn PageReader>> {
        let group = self.metadata.row_group(row_group);
        // The reader then passes each page on as it is stored.
        let chunk = group.column(column).clone().into_builder();
        let chunk = chunk.set_compression(Compression::UNCOMPRESSED).build()?;
        let offsets = self.metadata.offset_index().map(|index| &index[row_group][column]);
        let locations = offsets.map(|offsets| offsets.page_locations().clone());
        let (file, rows) = (Arc::new(self.file.clone()), group.num_rows() as usize);
        Ok(Box::new(ColumnPages {
            stored: SerializedPageReader::new(file, &chunk, rows, locations)?,
            next: PageId { file: self.id, row_group, column, position: 0 },
            are_packed: group.column(column).compression() != Compression::UNCOMPRESSED,
            unpacked_bytes: group.column(column).uncompressed_size().cast_unsigned(),
            are_kept: self.are_kept,
        }))
    }
}

impl RowGroups for Pages {
    fn num_rows(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        let chunks = (0..self.metadata.num_row_groups()).map(|group| self.of_column(group, column));
        Ok(Box::new(Chunks(Vec::from_iter(chunks).into_iter())))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

/// One column in each row group.
struct Chunks(std::vec::IntoIter<Result<Box<dyn PageReader>>>);

impl Iterator for Chunks {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl PageIterator for Chunks {}

/// One column in one row group.
struct ColumnPages {
    stored: SerializedPageReader<ParquetFile>,
    next: PageId,
    are_packed: bool,
    /// The size of all its pages together.
    unpacked_bytes: u64,
    are_kept: bool,
}

impl PageReader for ColumnPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if let Some(page) = CACHE.get(&self.next) {
            return self.skip_next_page().map(|()| Some(page));
        }
        let Some(mut page) = self.stored.get_next_page()? else { return Ok(None) };
        let (Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) = &mut page else {
            return Err(ParquetError::General("swarm writes no pages of version 2".into()));
        };
        if self.are_packed {
            *buf = unpacked(buf, self.unpacked_bytes)?;
        }
        if self.are_kept {
            CACHE.insert(self.next, page.clone());
        }
        self.next.position += 1;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.next.position += 1;
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}

impl Iterator for ColumnPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// No format of the store packs a page with anything but zstd.
fn unpacked(packed: &[u8], most_bytes: u64) -> Result<Bytes> {
    // A damaged size must not be allocated.
    let size = get_frame_content_size(packed).ok().flatten().filter(|size| *size <= most_bytes);
    let size = size.ok_or_else(|| ParquetError::General("a page is damaged".into()))?;
    Ok(ZSTD.with_borrow_mut(|zstd| zstd.decompress(packed, size as usize))?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_whose_size_is_damaged_is_an_error() {
        let page = Vec::from_iter((0..1000_u32).map(|number| (number * number) as u8));
        let mut packed = zstd::bulk::compress(&page, 1).unwrap();
        assert_eq!(unpacked(&packed, 1000).unwrap(), page);
        // This bit of a frame's header widens its size to eight bytes.
        packed[4] |= 0x80;
        assert!(unpacked(&packed, 1000).is_err());
    }
}
