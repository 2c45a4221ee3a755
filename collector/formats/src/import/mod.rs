//! Reads files of any format as a stream of encoded OTLP requests.
//!
//! Memory depends on the largest single object in a file, never on the file's size. Damage costs
//! the line or the file that it is in, and the rest is still read.

mod batch;
mod file;
mod follow;
mod pieces;
mod protobuf;
mod sniff;
mod streams;

use std::fmt::Display;
use std::io::{self, BufReader, Cursor, Read};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use swarm_model::Source;
use walkdir::{DirEntry, WalkDir};

use self::file::File;
pub use self::follow::Follower;
use self::sniff::{Container, HEAD_BYTES};
use crate::atif::Family;
use crate::ids::Id;
use crate::notes::Notes;
use crate::transcript::{self, Delegations};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
/// How many layers of compression and archive are opened: a `.tar.gz` of `.gz` files has three.
const MAX_LAYERS: usize = 4;
const NO_TRACE: &str = "not a trace in any format that swarm reads";
const BUFFER_BYTES: usize = 64 << 10;

/// Something that came of reading a file.
#[derive(Debug)]
pub enum Item {
    /// An encoded `ExportTraceServiceRequest` of a few megabytes at most, unless one span or one
    /// resource of a protobuf file is larger.
    Batch { request: Bytes, source: Source },
    /// Something odd, which lost nothing.
    Note(String),
    /// Something that could not be imported.
    Problem(String),
    /// The file was found in a folder or an archive, and is no trace.
    Skipped,
}

/// Whoever takes the items wants no more.
#[derive(Debug)]
pub struct Stopped;

/// How a file came to be read. Only one that the user named has to be a trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chosen {
    Named,
    Found,
}

pub struct Input {
    pub path: PathBuf,
    pub chosen: Chosen,
    pub bytes: u64,
    pub modified: Option<SystemTime>,
}

/// The files at or below a path, following links. A folder's files come in order of name, and
/// before those of its folders. None is opened.
pub fn find(path: &Path) -> impl Iterator<Item = Result<Input, (PathBuf, io::Error)>> {
    let order = |it: &DirEntry| (it.file_type().is_dir(), it.file_name().to_owned());
    WalkDir::new(path).follow_links(true).sort_by_key(order).into_iter().filter_map(move |entry| {
        let found = entry.and_then(|entry| {
            let chosen = if entry.depth() == 0 { Chosen::Named } else { Chosen::Found };
            let metadata = entry.metadata()?;
            // A pipe can be named, but one that merely lies in a folder would block for ever.
            let is_wanted = metadata.is_file() || chosen == Chosen::Named && !metadata.is_dir();
            let (bytes, modified) = (metadata.len(), metadata.modified().ok());
            Ok(is_wanted.then(|| Input { path: entry.into_path(), chosen, bytes, modified }))
        });
        let explained = |error: walkdir::Error| {
            let place = error.path().unwrap_or(path).to_owned();
            (place, error.into_io_error().unwrap_or_else(|| io::Error::other("a loop of links")))
        };
        found.map_err(explained).transpose()
    })
}

/// Moves each subagent's transcript after that of the agent which started it, if that is beside it.
pub fn put_causes_first(inputs: &mut [Input]) {
    for of_one_folder in
        inputs.chunk_by_mut(|left, right| left.path.parent() == right.path.parent())
    {
        of_one_folder.sort_by_cached_key(|input| transcript::depth(&input.path));
    }
}

/// Takes the secrets out of a prompt that an id is made from. Ids are not masked, so a guess at a
/// secret could otherwise be tested against one.
pub type WithoutSecrets = fn(String) -> String;

type Sink<'a> = dyn FnMut(&Path, Item) -> Result<(), Stopped> + 'a;

/// One import, of any number of files.
pub struct Importer<'a> {
    bot: Option<String>,
    without_secrets: WithoutSecrets,
    sink: &'a mut Sink<'a>,
    family: Family,
    delegations: Delegations,
    awaited_cause: Option<Id>,
    /// What is odd about one transcript is odd about hundreds, so it is said once for them all.
    transcript_notes: Notes,
}

impl<'a> Importer<'a> {
    /// `bot` names the sender of ATOF events, in place of their file's name. `sink` is given each
    /// item with the path of its file.
    pub fn new(
        bot: Option<String>,
        without_secrets: WithoutSecrets,
        sink: &'a mut Sink<'a>,
    ) -> Self {
        let (family, delegations, awaited_cause, transcript_notes) = Default::default();
        Self { bot, without_secrets, sink, family, delegations, awaited_cause, transcript_notes }
    }

    pub fn read(
        &mut self,
        path: &Path,
        chosen: Chosen,
        input: &mut dyn Read,
    ) -> Result<(), Stopped> {
        self.read_layer(path, chosen, input, 0)
    }

    /// Links the trajectories that refer to one another. These items have an empty path.
    pub fn finish(mut self) -> Result<(), Stopped> {
        let (nowhere, family) = (Path::new(""), mem::take(&mut self.family));
        let is_full = family.is_full;
        let (links, unanswered) = family.into_links();
        let mut file = File::new(&mut self, nowhere);
        file.add(links.into_request(), Source::Atif)?;
        file.finish()?;
        for note in mem::take(&mut self.transcript_notes).into_lines() {
            self.emit(nowhere, Item::Note(note))?;
        }
        if is_full {
            let note = "too many trajectories to link them all across files\n\
                        hint: import those that refer to other files a folder at a time";
            self.emit(nowhere, Item::Note(note.into()))?;
        }
        if unanswered > 0 {
            let note = format!("references to trajectories outside this import: {unanswered}");
            self.emit(nowhere, Item::Note(note))?;
        }
        Ok(())
    }

    fn read_layer(
        &mut self,
        path: &Path,
        chosen: Chosen,
        input: &mut dyn Read,
        layers: usize,
    ) -> Result<(), Stopped> {
        let mut head = Vec::new();
        if let Err(error) = input.take(HEAD_BYTES).read_to_end(&mut head) {
            // What came before the damage may hold whole lines.
            self.read_layer(path, Chosen::Found, &mut &head[..], layers)?;
            return self.problem(path, error);
        }
        let container = Container::of(&head);
        let mut input = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(head).chain(input));
        let mut file = File::new(self, path);
        match container {
            Container::Gzip | Container::Zstd | Container::Tar if layers == MAX_LAYERS => {
                return self
                    .problem(path, format_args!("packed more than {MAX_LAYERS} layers deep"));
            }
            Container::Gzip => {
                return self.read_layer(path, chosen, &mut MultiGzDecoder::new(input), layers + 1);
            }
            Container::Zstd => {
                return match zstd::Decoder::with_buffer(input) {
                    Ok(mut unpacked) => self.read_layer(path, chosen, &mut unpacked, layers + 1),
                    Err(error) => self.problem(path, error),
                };
            }
            Container::Tar => return self.read_archive(path, &mut input, layers + 1),
            Container::Protobuf => file.read_protobuf(|| protobuf::next_field(&mut input))?,
            Container::FramedProtobuf => file.read_protobuf(|| protobuf::next_frame(&mut input))?,
            Container::Text => file.read_json(&mut input)?,
            Container::Empty | Container::Utf16Json | Container::Unknown => {}
        }
        if file.is_trace {
            return file.finish();
        }
        match (container, chosen) {
            (Container::Utf16Json, _) => self.problem(path, "UTF-16 text\nhint: save it as UTF-8"),
            _ if transcript::is_facts_of_subagent(path) => Ok(()),
            (_, Chosen::Found) => self.emit(path, Item::Skipped),
            (Container::Empty, _) => self.problem(path, "empty"),
            _ => self.problem(path, NO_TRACE),
        }
    }

    /// Members are only read, so their names matter only to messages and references.
    fn read_archive(
        &mut self,
        path: &Path,
        input: &mut dyn Read,
        layers: usize,
    ) -> Result<(), Stopped> {
        let mut archive = tar::Archive::new(input);
        let members = match archive.entries() {
            Ok(members) => members,
            Err(error) => return self.problem(path, error),
        };
        for member in members {
            let mut member = match member {
                Ok(member) => member,
                Err(error) => return self.problem(path, error),
            };
            if member.header().entry_type().is_file() {
                let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
                let inner = path.join(name.trim_start_matches('/'));
                self.read_layer(&inner, Chosen::Found, &mut member, layers)?;
            }
        }
        // The checksum of a compressed archive comes after its last member.
        match io::copy(&mut archive.into_inner(), &mut io::sink()) {
            Ok(_) => Ok(()),
            Err(error) => self.problem(path, error),
        }
    }

    pub fn problem(&mut self, path: &Path, cause: impl Display) -> Result<(), Stopped> {
        self.emit(path, Item::Problem(cause.to_string()))
    }

    fn emit(&mut self, path: &Path, item: Item) -> Result<(), Stopped> {
        (self.sink)(path, item)
    }
}
