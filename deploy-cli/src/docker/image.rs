//! Builds the bots' image. It holds Hermes but nothing of ours, so it outlasts swarm's upgrades.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::process::Command;
use std::{env, io};

use bollard::query_parameters::{BuildImageOptionsBuilder, PruneImagesOptionsBuilder};
use futures::{TryStreamExt, future};
use swarm_model::text::root_cause;

use super::engine::Engine;
use crate::error::{Error, Result};
use crate::progress::{Progress, Reporter};
use crate::settings::Images;
use crate::state::digest;

const DOCKERFILE: &str = include_str!("../../image/hermes.Dockerfile");
const INSTALLER: &str = include_str!("../../image/install-hermes.sh");
/// How the installer begins the lines in which it says why it gave up.
const REASON_PREFIX: &str = "swarm: ";
const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];
/// The settings that say where packages come from. The others concern the host's own Python.
const PIP_VARIABLES: [&str; 11] = [
    "PIP_CERT",
    "PIP_CLIENT_CERT",
    "PIP_DEFAULT_TIMEOUT",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_INDEX_URL",
    "PIP_NO_INDEX",
    "PIP_PROXY",
    "PIP_RETRIES",
    "PIP_TIMEOUT",
    "PIP_TRUSTED_HOST",
];

/// A name that changes with anything that the image is made from.
pub(super) fn name(images: &Images) -> String {
    let Images { base_image, hermes_ref, hermes_repository, .. } = images;
    let recipe = (DOCKERFILE, INSTALLER, base_image, hermes_ref, hermes_repository);
    format!("swarm-hermes:{}", digest(&recipe))
}

pub(super) async fn build(
    engine: &Engine,
    images: &Images,
    roots_pem: &str,
    report: &Reporter,
) -> Result<()> {
    let context = context(images, roots_pem).map_err(Error::trying("copy pip's files"))?;
    let proxies = PROXY_VARIABLES.iter().filter_map(|name| Some((*name, env::var(name).ok()?)));
    let ours = [("BASE", images.base_image.clone()), ("OWNER", engine.owner.clone())];
    let options = BuildImageOptionsBuilder::new()
        .t(&name(images))
        .buildargs(&proxies.chain(ours).collect())
        // So that whatever index or proxy the host's pip reaches, this one does.
        .networkmode("host")
        .forcerm(true);
    let body = Some(bollard::body_full(context.into()));
    let mut reasons = Vec::new();
    let built = engine.api.build_image(options.build(), None, body).try_for_each(|step| {
        // Docker colours whatever a step writes to standard error.
        let text = step.stream.unwrap_or_default().replace("\x1b[91m", "").replace("\x1b[0m", "");
        let lines = text.lines().filter_map(|line| line.trim_end().rsplit('\r').next());
        for line in lines.filter(|line| !line.is_empty()) {
            report(Progress::Detail(line));
            reasons.extend(line.strip_prefix(REASON_PREFIX).map(str::to_owned));
        }
        future::ok(())
    });
    let built = built.await.map_err(|error| match error {
        _ if !reasons.is_empty() => Error::Build(reasons.join("; ")),
        bollard::errors::Error::DockerStreamError { error } => Error::Build(error),
        other => Error::Build(root_cause(&other)),
    });
    // Whether or not it worked, the stage that saw the pip settings must go.
    let stage = HashMap::from([("label", vec![format!("swarm.scratch={}", engine.owner)])]);
    let pruned =
        engine.api.prune_images(Some(PruneImagesOptionsBuilder::new().filters(&stage).build()));
    built.and(pruned.await.map(drop).map_err(Error::from))
}

/// The build's files, as a tar archive. They appear under `/build`.
fn context(images: &Images, roots_pem: &str) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut settings = BTreeMap::from([
        ("HERMES_REF".to_string(), images.hermes_ref.clone()),
        ("HERMES_REPOSITORY".into(), images.hermes_repository.clone()),
        ("GIT_SSL_CAINFO".into(), "/build/roots.pem".into()),
        ("PIP_CERT".into(), "/build/roots.pem".into()),
    ]);
    for (name, value) in pip_settings(&host_pip_config(), env::vars()) {
        let words = value.split_whitespace().map(|word| carry(word, &mut archive));
        settings.insert(name, words.collect::<io::Result<Vec<_>>>()?.join(" "));
    }
    let export =
        |(name, value): (_, &String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
    let settings: String = settings.iter().map(export).collect();
    for (name, text) in [
        ("Dockerfile", DOCKERFILE),
        ("install-hermes.sh", INSTALLER),
        ("roots.pem", roots_pem),
        ("settings.sh", &settings),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, text.as_bytes())?;
    }
    archive.into_inner()
}

/// If `word` names a file or folder of the host's, copies it into the build and returns its place.
fn carry(word: &str, archive: &mut tar::Builder<Vec<u8>>) -> io::Result<String> {
    let path = Path::new(word.trim_start_matches("file://"));
    if !path.is_absolute() || !path.exists() {
        return Ok(word.into());
    }
    let inside = format!("host{}", path.display());
    match path.is_dir() {
        true => archive.append_dir_all(&inside, path)?,
        false => archive.append_path_with_name(path, &inside)?,
    }
    Ok(format!("/build/{inside}"))
}

/// pip knows best where its files are. A host with no pip has none.
fn host_pip_config() -> String {
    let listed = Command::new("pip3").args(["config", "list"]).output();
    listed.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

/// The lines of `pip config list` as environment variables, beneath those already set.
fn pip_settings(
    config: &str,
    environment: impl Iterator<Item = (String, String)>,
) -> BTreeMap<String, String> {
    let in_section = |section: &'static str| {
        config.lines().filter_map(move |line| {
            let (key, value) = line.strip_prefix(section)?.split_once('=')?;
            let name = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
            Some((name, value.trim_matches(['\'', '"']).replace(r"\n", " ")))
        })
    };
    let settings = in_section("global.").chain(in_section("install.")).chain(environment);
    settings.filter(|(name, _)| PIP_VARIABLES.contains(&name.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pip_settings_keep_pips_precedence_and_leave_out_what_is_about_the_host() {
        let config = "global.index-url='https://a.test'\nglobal.retries='1'\nglobal.user='true'\n\
                      global.trusted-host='a.test\\nb.test'\ninstall.index-url='https://b.test'";
        let environment = [("PIP_RETRIES".into(), "9".into()), ("PIP_TARGET".into(), "/x".into())];
        let settings = pip_settings(config, environment.into_iter());
        let lines: Vec<_> =
            settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            lines,
            ["PIP_INDEX_URL=https://b.test", "PIP_RETRIES=9", "PIP_TRUSTED_HOST=a.test b.test"]
        );
    }
}
