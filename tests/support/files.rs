//! Looks inside the files of a store.

use std::fs;
use std::io::Read;
use std::path::Path;

use arrow::util::pretty::pretty_format_batches;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

/// The files of a store that hold some text, even when it is compressed.
pub fn files_holding(store: &Path, text: &str) -> Vec<String> {
    let files = walkdir::WalkDir::new(store)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file());
    let holding = files
        .filter(|file| memchr::memmem::find(&unpacked(file.path()), text.as_bytes()).is_some());
    holding.map(|file| file.path().strip_prefix(store).unwrap().display().to_string()).collect()
}

fn unpacked(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("parquet") => {
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes))
                .unwrap()
                .build()
                .unwrap();
            pretty_format_batches(&Vec::from_iter(reader.map(Result::unwrap)))
                .unwrap()
                .to_string()
                .into()
        }
        Some(kind @ ("log" | "sqlite" | "sqlite-wal")) => {
            let mut plain = bytes.clone();
            for start in memchr::memmem::find_iter(&bytes, &[0x28, 0xb5, 0x2f, 0xfd]) {
                let mut frame = zstd::Decoder::new(&bytes[start..]).unwrap().single_frame();
                // SQLite breaks a frame up across pages. The log never does.
                assert!(frame.read_to_end(&mut plain).is_ok() || kind != "log");
            }
            plain
        }
        _ => bytes,
    }
}
