//! The configuration and every file that it names, read and checked as one.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use url::Url;

use crate::authority::{Authority, Signer};
use crate::config::{self, Address, Config};
use crate::destination::{Destination, Host};
use crate::policy::{Asked, Enforcer, Policy};
use crate::{BoxError, Error};

/// All that the gateway needs to serve one bot.
pub struct Settings {
    pub bot: String,
    pub listen: Address,
    pub policy: Policy,
    pub policy_hint: String,
    pub ingest_token: Option<String>,
    secrets: Vec<Secret>,
    pub shared: Arc<Shared>,
}

pub struct Shared {
    pub signer: Signer,
    pub connector: TlsConnector,
    pub collector: Option<Url>,
    routes: Vec<(Host, Option<u16>, Address)>,
}

pub struct Secret {
    destination: Destination,
    is_https: bool,
    folder: String,
    pub header: HeaderName,
    pub value: HeaderValue,
}

impl Settings {
    pub fn route(&self, to: &Destination) -> Option<&Address> {
        let routes = self.shared.routes.iter();
        let fitting = routes
            .filter(|(host, port, _)| *host == to.host && port.is_none_or(|port| port == to.port));
        fitting.max_by_key(|(_, port, _)| *port).map(|(.., address)| address)
    }

    pub fn has_secret_for(&self, to: &Destination) -> bool {
        self.secrets.iter().any(|secret| secret.destination == *to)
    }

    /// The secrets that belong on a request, those with the longest path last.
    pub fn secrets_for(
        &self,
        to: &Destination,
        is_https: bool,
        asked: &Asked,
    ) -> impl Iterator<Item = &Secret> {
        // A server answers TRACE with the request's own headers.
        let is_echoed = asked.method.as_str().eq_ignore_ascii_case(Method::TRACE.as_str());
        self.secrets.iter().filter(move |secret| {
            secret.destination == *to
                && secret.is_https == is_https
                && asked.is_below(&secret.folder)
                && !is_echoed
        })
    }
}

/// Loads settings, and remembers what it read, to tell when they are out of date.
pub struct Loader {
    config_file: PathBuf,
    system_roots: RootCertStore,
    /// Contents, since times and sizes can miss a change. `None` for an unreadable file.
    seen: BTreeMap<PathBuf, Option<String>>,
}

impl Loader {
    pub fn new(config_file: &Path) -> Result<Self, Error> {
        let mut system_roots = RootCertStore::empty();
        system_roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let absolute = std::path::absolute(config_file).map_err(bad(config_file))?;
        Ok(Self { config_file: absolute, system_roots, seen: BTreeMap::new() })
    }

    pub fn is_stale(&self) -> bool {
        self.seen.iter().any(|(path, text)| fs::read_to_string(path).ok() != *text)
    }

    pub fn load(&mut self) -> Result<Vec<Settings>, Error> {
        self.seen.clear();
        let file = self.config_file.clone();
        let config: Config = self.read(&file, |text| toml::from_str(text))?;
        let shared = Arc::new(self.shared(&config)?);
        let mut all: Vec<Settings> = Vec::new();
        for (name, bot) in config.bots {
            let settings = self.bot(name, bot, &shared)?;
            // Binding a Unix socket would take it over, and with it the other bot's identity.
            let is_unix = matches!(settings.listen, Address::Unix(_));
            if is_unix && all.iter().any(|other| other.listen == settings.listen) {
                return Err(bad(&file)(format!("two bots listen on {}", settings.listen)));
            }
            all.push(settings);
        }
        Ok(all)
    }

    fn shared(&mut self, config: &Config) -> Result<Shared, Error> {
        let certificate_pem =
            self.read(&config.ca_certificate, |pem| certificates(pem).map(|_| pem.to_owned()))?;
        let signer = self.read(&config.ca_key, |pem| {
            Authority { certificate_pem, key_pem: pem.into() }.signer()
        })?;
        let mut roots = self.system_roots.clone();
        for file in &config.extra_roots {
            self.read(file, |pem| {
                certificates(pem)?
                    .into_iter()
                    .try_for_each(|root| roots.add(root).map_err(BoxError::from))
            })?;
        }
        let client = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(bad(&self.config_file))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let route = |route: &config::Route| match Host::parse(&route.host) {
            Some(host) => Ok((host, route.port, self.locate_socket(&route.to))),
            None => Err(bad(&self.config_file)(format!("bad host {:?} in a route", route.host))),
        };
        let routes = config.routes.iter().map(route).collect::<Result<_, _>>()?;
        let connector = Arc::new(client).into();
        Ok(Shared { signer, connector, collector: config.collector.clone(), routes })
    }

    fn bot(
        &mut self,
        name: String,
        bot: config::Bot,
        shared: &Arc<Shared>,
    ) -> Result<Settings, Error> {
        let secrets = bot.secrets.iter().map(|secret| self.secret(secret));
        let mut secrets = secrets.collect::<Result<Vec<_>, _>>()?;
        secrets.sort_by_key(|secret| secret.folder.len());
        Ok(Settings {
            bot: name,
            listen: self.locate_socket(&bot.listen),
            policy: self.read(&bot.policy, |text| Policy::parse(text, Enforcer::Gateway))?,
            policy_hint: bot.policy_hint.unwrap_or_else(|| bot.policy.display().to_string()),
            ingest_token: bot.ingest_token.map(|file| self.read(&file, key)).transpose()?,
            secrets,
            shared: shared.clone(),
        })
    }

    fn secret(&mut self, secret: &config::Secret) -> Result<Secret, Error> {
        let config::Secret { name, file, url, header, prefix } = secret;
        let key = self.read(file, key)?;
        let wrong = |field| bad(&self.config_file)(format!("secret {name:?} has a bad {field}"));
        let host = url.host_str().and_then(Host::parse);
        let (Some(host), Some(port), "http" | "https") =
            (host, url.port_or_known_default(), url.scheme())
        else {
            return Err(wrong("url"));
        };
        let mut value =
            HeaderValue::try_from(format!("{prefix}{key}")).map_err(|_| wrong("prefix"))?;
        value.set_sensitive(true);
        Ok(Secret {
            destination: Destination { host, port },
            is_https: url.scheme() == "https",
            folder: url.path().into(),
            header: header.parse().map_err(|_| wrong("header"))?,
            value,
        })
    }

    fn read<T, E: Display>(
        &mut self,
        file: &Path,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Error> {
        let path = self.locate(file);
        let text = fs::read_to_string(&path);
        // Of two readings the first is kept, so that a change between them is noticed.
        self.seen.entry(path.clone()).or_insert_with(|| text.as_ref().ok().cloned());
        parse(text.map_err(bad(&path))?.trim_start_matches('\u{feff}')).map_err(bad(&path))
    }

    fn locate(&self, file: &Path) -> PathBuf {
        self.config_file.with_file_name("").join(file)
    }

    fn locate_socket(&self, address: &Address) -> Address {
        match address {
            Address::Unix(path) => Address::Unix(self.locate(path)),
            tcp => tcp.clone(),
        }
    }
}

fn bad<E: Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |fault| Error::File { path: path.into(), fault: fault.to_string() }
}

fn key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    let is_one_line = !key.is_empty() && !key.contains(char::is_control);
    is_one_line.then(|| key.into()).ok_or("expected a secret on one line")
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    if found.is_empty() { Err("expected a PEM certificate".into()) } else { Ok(found) }
}
