//! The log leaves out the long texts that its file already holds.

use std::ops::Range;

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
    assert!(log_bytes(&folder) < 4 * 40 * 2000, "{}", log_bytes(&folder));
    assert_eq!(spans(&open(&folder)), sent);
}

/// Zeroes some bytes of the log, given where each request ends. Returns the ids of the spans that are lost.
fn lost_by_damage(sent: &[handmade::Span], damage: impl Fn(&[usize]) -> Range<usize>) -> Vec<u64> {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let ends = Vec::from_iter(sent.iter().map(|span| {
        append(&store, span);
        log_bytes(&folder)
    }));
    let before = spans(&store);
    drop(store);
    let log = files_in(&folder, "log").remove(0);
    let mut bytes = fs::read(&log).unwrap();
    bytes[damage(&ends)].fill(0);
    fs::write(log, bytes).unwrap();
    let after = spans(&open(&folder));
    assert!(after.iter().all(|span| before.contains(span)));
    (1..).zip(&before).filter(|(_, span)| !after.contains(span)).map(|(id, _)| id).collect()
}

#[test]
fn a_bad_block_loses_only_the_requests_that_it_touches() {
    for (first, id) in (0..10).zip(1..) {
        let within = |ends: &[usize]| ends[first] - 100..ends[first] - 90;
        assert_eq!(lost_by_damage(&session(12), within), [id]);
        let across = |ends: &[usize]| ends[first] - 1000..ends[first] + 1000;
        assert_eq!(lost_by_damage(&session(12), across), [id, id + 1]);
    }
}

#[test]
fn a_request_that_lacks_a_lost_text_still_gives_its_own_to_later_ones() {
    let saying = |id, texts: &[u64]| {
        let said = Vec::from_iter(texts.iter().map(|text| noise(*text, 20_000)));
        span(id, "step").with("v", json!(said).to_string())
    };
    let texts: [&[u64]; 8] = [&[1], &[1], &[1], &[1], &[1, 2], &[1, 2], &[1, 2], &[2]];
    let sent = Vec::from_iter((1..).zip(texts).map(|(id, texts)| saying(id, texts)));
    assert_eq!(lost_by_damage(&sent, |ends| 0..ends[3]), [1, 2, 3, 4, 5, 6, 7]);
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

#[test]
fn an_inbox_that_outgrows_a_file_gives_back_every_request_in_order() {
    let folder = TempDir::new().unwrap();
    let inbox = Inbox::try_open(folder.path(), Options::default()).unwrap().unwrap();
    let text = "word ".repeat(4 << 20);
    let requests =
        Vec::from_iter((1..=6).map(|id| {
            handmade::request([&span(id, "step").with("v", text.as_str())]).encode_to_vec()
        }));
    requests.iter().for_each(|request| inbox.append(&batch(request.clone()).unwrap()).unwrap());
    assert_eq!(Inbox::files(folder.path()).unwrap().len(), 2);
    let mut drained = Vec::new();
    let keep = |batch: Batch| {
        drained.push(batch.request().to_vec());
        Ok(())
    };
    inbox.drain(keep).unwrap();
    assert!(drained == requests);
}
