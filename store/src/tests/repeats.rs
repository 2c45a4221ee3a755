//! The log leaves out the long texts that its file already holds.

use super::*;

fn log_bytes(folder: &TempDir) -> usize {
    files_in(folder, "log").iter().map(|file| fs::read(file).unwrap().len()).sum()
}

/// Each span repeats the texts of those before it, and adds one.
fn session(calls: u64) -> Vec<handmade::Span> {
    let said = |id| Vec::from_iter((1..=id).map(|text| noise(text, 2000)));
    (1..=calls).map(|id| span(id, "step").with("v", json!(said(id)).to_string())).collect()
}

#[test]
fn a_text_that_every_request_repeats_is_not_written_each_time() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    session(40).iter().for_each(|span| append(&store, span));
    let sent = spans(&store);
    drop(store);
    assert!(log_bytes(&folder) < 3 * 40 * 2000, "{}", log_bytes(&folder));
    assert_eq!(spans(&open(&folder)), sent);
}

#[test]
fn damage_to_one_request_loses_no_other() {
    for damaged in 0..6 {
        let folder = TempDir::new().unwrap();
        let store = open(&folder);
        let ends = Vec::from_iter(session(6).iter().map(|span| {
            append(&store, span);
            log_bytes(&folder)
        }));
        let mut expected = spans(&store);
        drop(store);
        let log = files_in(&folder, "log").remove(0);
        let mut bytes = fs::read(&log).unwrap();
        bytes[ends[damaged] - 100] ^= 0x55;
        fs::write(log, bytes).unwrap();
        expected.remove(damaged);
        assert_eq!(spans(&open(&folder)), expected, "request {damaged}");
    }
}

#[test]
fn a_log_file_needs_nothing_of_the_one_before_it() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| session(20).iter().for_each(|span| append(&store, span)));
        }
        (0..5).for_each(|_| drop(store.flush().unwrap()));
    });
    store.flush().unwrap();
    append(&store, &session(20)[19]);
    let sent = spans(&store);
    drop(store);
    assert_eq!(spans(&open(&folder)), sent);
}
