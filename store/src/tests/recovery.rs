//! Files that are damaged, removed or rolled back.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use super::*;

/// A stopped store with spans 1 and 2 in a segment each, and span 3 in the log.
fn small_store() -> TempDir {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    for id in [1, 2] {
        append(&store, &span(id, "step"));
        store.flush().unwrap();
    }
    append(&store, &span(3, "step"));
    folder
}

#[test]
fn a_manifest_that_is_old_damaged_or_missing_is_rebuilt_from_the_files() {
    let folder = small_store();
    let manifest = folder.path().join(MANIFEST_FILE);
    let old = fs::read(&manifest).unwrap();
    let store = open(&folder);
    for id in 4..=8 {
        append(&store, &span(id, "step"));
        store.flush().unwrap();
    }
    store.compact().unwrap();
    store.remove(&[1]).unwrap();
    drop(store);
    for contents in [Some(&old[..]), Some(b"{"), Some(b""), None] {
        contents.map_or_else(|| fs::remove_file(&manifest), |it| fs::write(&manifest, it)).unwrap();
        let store = open(&folder);
        assert_eq!((ids(&store), store.lost_records()), (vec![1, 3, 4, 5, 6, 7, 8], 0));
        assert!(!store.check().unwrap().repairs.is_empty());
    }
}

#[test]
fn a_file_that_is_away_is_reported_and_is_taken_back_when_it_returns() {
    for name in segment::names(0) {
        let folder = small_store();
        let (path, away) = (folder.path().join(name), folder.path().join("away"));
        fs::rename(&path, &away).unwrap();
        let store = open(&folder);
        assert_eq!((ids(&store), store.lost_records()), (vec![2, 3], 1));
        fs::rename(&away, &path).unwrap();
        assert_eq!(store.check().unwrap().losses, []);
        assert_eq!(ids(&store), [1, 2, 3]);
    }
}

#[test]
fn a_log_that_is_removed_or_emptied_is_reported_until_that_is_accepted() {
    let harms: [fn(&Path) -> std::io::Result<()>; 2] =
        [|path| fs::remove_file(path), |path| fs::write(path, "")];
    for harm in harms {
        let folder = small_store();
        harm(&files_in(&folder, "log")[0]).unwrap();
        append(&open(&folder), &span(4, "step"));
        let store = open(&folder);
        assert_eq!((ids(&store), store.lost_records()), (vec![1, 2, 4], 1));
        store.accept_losses().unwrap();
        drop(store);
        assert_eq!(open(&folder).losses(), []);
    }
}

#[test]
fn a_crash_before_the_old_files_are_deleted_does_not_undo_a_removal() {
    let folder = small_store();
    let store = open(&folder);
    append(&store, &span(4, "step"));
    store.flush().unwrap();
    let old = segment::paths(folder.path(), 2).map(|path| (fs::read(&path).unwrap(), path));
    store.remove(&[2]).unwrap();
    drop(store);
    old.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_eq!(ids(&open(&folder)), [1, 2, 4]);
    assert!(old.iter().all(|(_, path)| !path.exists()));
}

#[test]
fn each_copy_of_a_store_that_is_being_rewritten_is_whole() {
    let folder = small_store();
    let store = open(&folder);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for id in 4..=40 {
                append(&store, &span(id, "step"));
                store.flush().and_then(|_| store.compact()).unwrap();
            }
        });
        let mut is_writing = true;
        while is_writing {
            is_writing = !writer.is_finished();
            let copy = TempDir::new().unwrap();
            let records = copy_segments(folder.path(), copy.path()).unwrap().records();
            let copy = open(&copy);
            assert_eq!(ids(&copy), Vec::from_iter(1..=records));
            assert!(copy.check().unwrap().repairs.is_empty() && (is_writing || records == 40));
        }
    });
}

/// The contents of a store's files, by their paths within it.
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn read_files(store: &Path) -> Files {
    let folders = ["", "log", "spans", "content"].map(|name| store.join(name));
    let paths =
        folders.iter().flat_map(|it| fs::read_dir(it).unwrap()).map(|it| it.unwrap().path());
    let file = |path: PathBuf| Some((path.strip_prefix(store).ok()?.into(), fs::read(&path).ok()?));
    paths.filter_map(file).collect()
}

/// The spans that some intact log frame or pair of segment files holds, found without recovery.
fn spans_in_files(store: &Path, intact: &BTreeSet<Vec<u8>>) -> BTreeSet<u64> {
    let mut found = BTreeSet::new();
    for id in segment::ids_in(store).unwrap() {
        let is_intact = |path: &PathBuf| fs::read(path).is_ok_and(|bytes| intact.contains(&bytes));
        if segment::paths(store, id).iter().all(is_intact) {
            let entry = segment::describe::from_files(store, id).unwrap();
            for batch in Segment::listed(store, entry).rows(&rows::head_columns(), None).unwrap() {
                let rows = rows::Rows::new(&batch.unwrap());
                found.extend((0..rows.count()).map(|row| rows.head(row).span_id.0));
            }
        }
    }
    for (_, path) in Log::new(store.join("log")).files().unwrap() {
        let note = |frame: log::Frame| {
            found.insert(
                Batch::new(frame.request, frame.envelope).unwrap().rows().head(0).span_id.0,
            );
            Ok(())
        };
        log::read(&path, note).unwrap();
    }
    found
}

/// Damages or removes one file, or puts back one from the past.
fn harm(store: &Path, past: &[Files], random: &mut StdRng) {
    let (name, mut bytes) = read_files(store).into_iter().choose(random).unwrap();
    let (path, position) = (store.join(name), random.random_range(0..bytes.len().max(1)));
    match random.random_range(0..6) {
        0 => fs::remove_file(path).unwrap(),
        1 => fs::write(path, &bytes[..position]).unwrap(),
        2 if !bytes.is_empty() => {
            bytes[position] ^= 1 << random.random_range(0..8);
            fs::write(path, bytes).unwrap();
        }
        _ => {
            let files = past.iter().choose(random).unwrap();
            let (chosen, _) = files.iter().choose(random).unwrap();
            for (name, bytes) in files.iter().filter(|it| it.0.file_name() == chosen.file_name()) {
                fs::write(store.join(name), bytes).unwrap();
            }
        }
    }
}

/// `SWARM_SEEDS` sets how many stores are tried.
#[test]
fn whatever_befalls_its_files_no_record_that_one_still_holds_is_lost() {
    for seed in 0..std::env::var("SWARM_SEEDS").map_or(24, |seeds| seeds.parse().unwrap()) {
        let (mut random, folder) = (StdRng::seed_from_u64(seed), TempDir::new().unwrap());
        let (mut store, mut past, mut next_id) = (open(&folder), Vec::new(), 1..);
        for round in 0..4 {
            for id in next_id.by_ref().take(8) {
                append(&store, &span(id, "step").with("v", noise(id, 200)));
                past.push(read_files(folder.path()));
                if random.random_bool(0.4) {
                    store.flush().unwrap();
                    past.push(read_files(folder.path()));
                    store.compact().unwrap();
                }
            }
            drop(store);
            past.push(read_files(folder.path()));
            for _ in 0..random.random_range(1..=3) {
                harm(folder.path(), &past, &mut random);
            }
            let intact = past.iter().flat_map(|files| files.values().cloned()).collect();
            let held = spans_in_files(folder.path(), &intact);
            store = open(&folder);
            store.check().unwrap();
            let readable = BTreeSet::from_iter(ids(&store));
            assert_eq!(&held - &readable, BTreeSet::new(), "seed {seed}, round {round}");
        }
    }
}
