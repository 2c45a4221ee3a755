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

/// A backup of four segments with one span each, of which the first was deleted on purpose.
fn backup_with_a_gap() -> TempDir {
    let (folder, backup) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = open(&folder);
    flush_each(&store, 1..=4);
    store.remove(&[0]).unwrap();
    copy_segments(folder.path(), backup.path()).unwrap();
    backup
}

#[test]
fn records_that_are_lost_along_with_the_manifest_are_reported_until_they_return() {
    for id in 1..=3 {
        let [spans, content] = segment::names(id);
        for names in [vec![], vec![&spans], vec![&content], vec![&spans, &content]] {
            let folder = backup_with_a_gap();
            let paths = Vec::from_iter(names.iter().map(|name| folder.path().join(name)));
            let contents = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
            paths.iter().for_each(|path| fs::remove_file(path).unwrap());
            fs::remove_file(folder.path().join(MANIFEST_FILE)).unwrap();
            let store = open(&folder);
            assert_eq!(store.lost_records(), u64::from(!names.is_empty()), "{names:?}");
            paths.iter().zip(contents).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            assert_eq!(store.check().unwrap().losses, [], "{names:?}");
        }
    }
}

#[test]
fn a_segment_that_is_damaged_along_with_the_manifest_is_named() {
    let folder = backup_with_a_gap();
    fs::remove_file(folder.path().join(MANIFEST_FILE)).unwrap();
    fs::write(&segment::paths(folder.path(), 2)[0], "bit rot").unwrap();
    let loss = Loss { seqs: 2..3, records: 1, segment: Some(2) };
    assert_eq!(open(&folder).check().unwrap().losses, [loss]);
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

/// Stores each span in a segment of its own.
fn flush_each(store: &Store, ids: impl IntoIterator<Item = u64>) {
    for id in ids {
        append(store, &span(id, "step"));
        store.flush().unwrap();
    }
}

#[test]
fn a_file_whose_id_was_used_again_is_not_taken_for_one_that_was_merged() {
    let [original, restored] = [(); 2].map(|()| TempDir::new().unwrap());
    flush_each(&open(&original), [9]);
    let store = open(&restored);
    flush_each(&store, 1..=4);
    store.compact().unwrap();
    assert_eq!(store.segments().len(), 1);
    for name in segment::names(0) {
        fs::copy(original.path().join(&name), restored.path().join(&name)).unwrap();
    }
    store.check().unwrap();
    assert_eq!(ids(&store), [1, 2, 3, 4, 9]);
}

#[test]
fn a_loss_between_merged_segments_outlasts_the_manifest() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    flush_each(&store, 1..=7);
    segment::remove_files(&segment::paths(folder.path(), 1)).unwrap();
    store.check().and_then(|_| store.compact()).unwrap();
    drop(store);
    fs::remove_file(folder.path().join(MANIFEST_FILE)).unwrap();
    assert_eq!(open(&folder).lost_records(), 1);
}

#[test]
fn a_manifest_that_is_removed_under_an_open_store_is_not_copied_as_empty() {
    let (folder, copy) = (small_store(), TempDir::new().unwrap());
    let store = open(&folder);
    fs::remove_file(folder.path().join(MANIFEST_FILE)).unwrap();
    assert!(copy_segments(folder.path(), copy.path()).is_err());
    assert_eq!(store.check().unwrap().repairs, ["wrote the manifest again"]);
    assert_eq!(copy_segments(folder.path(), copy.path()).unwrap().records(), 2);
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
