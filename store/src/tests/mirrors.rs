//! A store that follows another, and fetches its text.

use swarm_model::error::{ErrorKind, Problem};

use super::rereading::aged_store;
use super::*;

const LARGE_CACHE: u64 = 1 << 20;

fn mirror(own: &TempDir, theirs: &TempDir, cache_bytes: u64) -> Store {
    let (mut mirror, theirs) = (open(own), theirs.path().to_owned());
    let fetch = move |file: &Wanted| {
        let contents = fs::read(theirs.join(&file.name));
        contents.map(Into::into).map_err(|cause| Problem::new(ErrorKind::Unavailable, cause))
    };
    mirror.follow(Box::new(fetch), cache_bytes).unwrap();
    mirror
}

fn download(segments: &Manifest, theirs: &TempDir, with_content: bool) -> TempDir {
    let folder = TempDir::new().unwrap();
    for file in segments.wanted(folder.path(), with_content).unwrap() {
        file.save(&fs::read(theirs.path().join(&file.name)).unwrap()).unwrap();
    }
    folder
}

/// Returns whether anything changed.
fn catch_up(mirror: &Store, theirs: &TempDir) -> bool {
    let published = Manifest::read(theirs.path()).unwrap().unwrap();
    let (next, lacking) = mirror.mirror_of([("east", &published)].into_iter());
    let change = mirror.prepare(next, download(&lacking, theirs, false).path()).unwrap();
    change.map(|change| mirror.apply(&change).unwrap()).is_some()
}

fn read(snapshot: &Snapshot) -> Vec<Span> {
    let seqs = Vec::from_iter(snapshot.parts().iter().flat_map(Part::seqs));
    Vec::from_iter(snapshot.spans(&seqs).unwrap().into_iter().map(|(_, span)| span))
}

#[test]
fn a_mirror_reads_stale_segments_again_once_and_keeps_none_of_their_text_beyond_its_cache() {
    let ((theirs, sent), own) = (aged_store(), TempDir::new().unwrap());
    assert!(catch_up(&mirror(&own, &theirs, 0), &theirs));

    let mirror = mirror(&own, &theirs, 0);
    assert_eq!(read(&mirror.snapshot()), sent);
    assert!(!catch_up(&mirror, &theirs) && files_in(&own, "content").is_empty());

    let excerpt = mirror.excerpt(&mirror.snapshot().parts()[..2]).unwrap();
    let executor = download(&excerpt, &theirs, excerpt.has_stale_segments());
    assert_eq!(read(&excerpt.snapshot(executor.path()).unwrap()), sent);
}

#[test]
fn an_upgraded_mirror_takes_its_segments_in_afresh_even_if_their_files_were_replaced() {
    let ((theirs, sent), own) = (aged_store(), TempDir::new().unwrap());
    catch_up(&mirror(&own, &theirs, LARGE_CACHE), &theirs);
    let mut manifest = Manifest::read(own.path()).unwrap().unwrap();
    manifest.segments.iter_mut().for_each(|entry| entry.reading -= 1);
    manifest.save(own.path()).unwrap();
    open(&theirs).upgrade().unwrap();

    let mirror = mirror(&own, &theirs, LARGE_CACHE);
    mirror.upgrade().unwrap();
    catch_up(&mirror, &theirs);
    assert_eq!(read(&mirror.snapshot()), sent);
}

#[test]
fn a_slow_reader_does_not_put_the_text_of_a_deleted_segment_back_in_the_cache() {
    let (theirs, own) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = open(&theirs);
    append(&store, &chat(1));
    store.flush().unwrap();
    let mirror = mirror(&own, &theirs, LARGE_CACHE);
    catch_up(&mirror, &theirs);
    let (slow, sent) = (mirror.snapshot(), spans(&store));

    // A bucket has the file for a moment after the manifest that leaves it out.
    let content = files_in(&theirs, "content").remove(0);
    let bytes = fs::read(&content).unwrap();
    store.remove(&[0]).unwrap();
    fs::write(content, bytes).unwrap();
    catch_up(&mirror, &theirs);
    assert_eq!(read(&slow), sent);
    assert!(files_in(&own, "content").is_empty());
}
