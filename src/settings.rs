//! `swarm.env`, and the settings that several commands share.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use reqwest::Url;
use swarm_bucket::Address;
use swarm_model::error::Problem;
use swarm_server::Location;

const FILE_NAME: &str = "swarm.env";

/// The settings file in force, if there is one.
pub fn file() -> Option<PathBuf> {
    // Found once, since loading the file can change the variables that lead to it.
    static FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let configured = dirs::config_dir().map(|folder| folder.join("swarm").join(FILE_NAME));
        let usual = [Some(FILE_NAME.into()), file_of_deployment(), configured];
        let named = env::var_os("SWARM_ENV").map(PathBuf::from);
        named.or_else(|| usual.into_iter().flatten().find(|path| path.is_file()))
    });
    FILE.clone()
}

/// The settings file that `swarm up` last used.
fn file_of_deployment() -> Option<PathBuf> {
    let state = path(&env::var("SWARM_STATE").unwrap_or("~/.swarm".into())).ok()?;
    let line = fs::read_to_string(state.join("settings-file")).ok()?;
    Some(line.trim_end_matches(['\r', '\n']).into())
}

/// Adds the file's settings to the environment, beneath what is already set there. LangSmith's and
/// Phoenix's names gain `SWARM_`, which tells them from those that the shell has for other programs.
pub fn load() -> anyhow::Result<()> {
    let Some(path) = file() else { return Ok(()) };
    let text = fs::read_to_string(&path)
        .with_context(|| Problem::input(format!("cannot read {}", path.display())))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let settings: Vec<_> =
        dotenvy::from_read_iter(text.as_bytes()).try_collect().map_err(|error| {
            // The library's message quotes the line, which may hold a key.
            let dotenvy::Error::LineParse(part, _) = error else { return Problem::input(error) };
            let part = part.lines().next().unwrap_or_default().trim();
            let is_setting_with_part =
                |line: &str| !line.trim_start().starts_with('#') && line.contains(part);
            let line = text.lines().position(is_setting_with_part).unwrap_or_default() + 1;
            Problem::input(format!("{}:{line} cannot be read", path.display()))
                .hint("write NAME=value, and quote a value with spaces")
        })?;
    // A name with no value is not set. Setting a variable is unsafe, so the library does it.
    let lines = settings.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| {
        let escaped = value.replace('\\', r"\\").replace('"', r#"\""#).replace('$', r"\$");
        format!("{}=\"{escaped}\"\n", swarm_server::own_name(name))
    });
    Ok(dotenvy::from_read(String::from_iter(lines).as_bytes())?)
}

/// Parses a path as a shell would.
pub fn path(text: &str) -> anyhow::Result<PathBuf> {
    swarm_server::settings::path(text).map_err(anyhow::Error::msg)
}

/// Parses one of an enum's names, which the help then lists.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name_of: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |name: String| all.iter().copied().find(|it| name_of(*it) == name);
    PossibleValuesParser::new(all.iter().copied().map(name_of))
        .try_map(move |name| named(name).context("there is no such choice"))
}

/// A setting that `NAME=` turns off, even where `swarm.env` sets it. Clap would unwrap an `Option`.
pub type Blankable<T> = Option<T>;

pub fn unless_blank<T, E>(
    parse: fn(&str) -> Result<T, E>,
) -> impl Fn(&str) -> Result<Blankable<T>, E> + Clone {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

/// Parses a scheduler's address, which may lack its scheme.
pub fn scheduler(text: &str) -> anyhow::Result<Url> {
    let address = text.trim().trim_start_matches("http://").trim_start_matches("df://");
    let url = Url::parse(&format!("http://{address}")).ok();
    url.filter(|url| url.port().is_some() && url.path() == "/").context("write http://HOST:PORT")
}

/// Where the spans are kept.
#[derive(clap::Args, Clone)]
pub struct Data {
    /// The store's folder [default: swarm in your data folder]
    #[arg(long = "data", env = "SWARM_DATA", value_name = "DIR", value_parser = path, global = true)]
    folder: Option<PathBuf>,
}

impl Data {
    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        let usual = || dirs::data_dir().map(|folder| folder.join("swarm"));
        self.folder
            .clone()
            .or_else(usual)
            .context(Problem::input("no data folder").hint("name one with --data"))
    }

    /// For the commands to which an absent store is no empty one.
    pub fn existing_store(&self) -> anyhow::Result<Location> {
        existing(Location::from(self.folder()?.as_path()))
    }
}

/// Refuses a location that has no store.
pub fn existing(location: Location) -> anyhow::Result<Location> {
    let absent = || Problem::input(format!("there is no store in {location}"));
    anyhow::ensure!(!location.is_vacant(), absent().hint("name its folder with --data"));
    Ok(location)
}

/// Where the spans are kept, and where they are shared.
#[derive(clap::Args, Clone)]
pub struct Spans {
    #[command(flatten)]
    data: Data,
    /// The store that several collectors share: s3://BUCKET/PREFIX or file:///FOLDER
    #[arg(long, env = "SWARM_STORE", value_name = "URL", global = true)]
    #[arg(default_value = "", hide_default_value = true, value_parser = unless_blank(str::parse::<Address>))]
    pub store: Blankable<Address>,
}

impl Spans {
    pub fn to_write(&self) -> anyhow::Result<Location> {
        Ok(Location::to_write(self.folder()?, self.store.clone()))
    }

    pub fn to_read(&self) -> anyhow::Result<Location> {
        Ok(Location::to_read(self.folder()?, self.store.clone()))
    }

    fn folder(&self) -> anyhow::Result<PathBuf> {
        let folder = self.data.folder()?;
        if self.store.is_none() && swarm_bucket::has_published(&folder) {
            crate::terminal::note(
                "warning: this is one part of a shared store, but no --store is given",
            );
        }
        Ok(folder)
    }

    /// A location to read, with a warning if there is no store.
    pub fn to_show(&self) -> anyhow::Result<Location> {
        let location = self.to_read()?;
        if location.is_vacant() {
            let hint = "`swarm collect` or `swarm import` makes one, or --store names a shared one";
            crate::terminal::note(format_args!("warning: there is no store in {location}; {hint}"));
        }
        Ok(location)
    }
}
