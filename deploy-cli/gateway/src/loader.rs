//! Reads the configuration and every file that it names.
//!
//! A fault reaches no further than the file that it is in. A bad policy closes its own bot, a bad
//! secret closes the URL that it is for, and every other file is still read and put in force.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use crate::authority::Authority;
use crate::config::{self, Address, Config};
use crate::destination::Host;
use crate::error::{BoxError, Error};
use crate::policy::{Enforcer, Policy};
use crate::settings::{BaseUrl, Model, Secret, Settings, Shared};
use crate::trust;

/// Loads settings, and remembers what it read, to tell when they are out of date.
pub struct Loader {
    files: Files,
    system_roots: RootCertStore,
    /// The last configuration that could be used, with the files that all bots share.
    config: Config,
    shared: Arc<Shared>,
}

struct Files {
    config_file: PathBuf,
    /// Contents, since times and sizes can miss a change. `None` for an unreadable file.
    seen: BTreeMap<PathBuf, Option<String>>,
}

impl Loader {
    pub fn new(config_file: &Path) -> Result<Self, Error> {
        let mut system_roots = RootCertStore::empty();
        system_roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let config_file = std::path::absolute(config_file).map_err(Error::in_file(config_file))?;
        let mut files = Files { config_file, seen: BTreeMap::new() };
        let (config, shared) = files.config(&system_roots)?;
        Ok(Self { files, system_roots, config, shared })
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    pub fn is_stale(&self) -> bool {
        self.files.seen.iter().any(|(path, text)| fs::read_to_string(path).ok() != *text)
    }

    /// Reads every file again, and logs those that cannot be used.
    pub fn load(&mut self) -> Vec<Settings> {
        self.files.seen.clear();
        match self.files.config(&self.system_roots) {
            Ok(good) => (self.config, self.shared) = good,
            Err(error) => tracing::error!("keeping the last good configuration: {error}"),
        }
        let bots = self.config.bots.iter();
        bots.map(|(name, bot)| self.files.bot(name, bot, &self.shared)).collect()
    }
}

impl Files {
    fn config(&mut self, system_roots: &RootCertStore) -> Result<(Config, Arc<Shared>), Error> {
        let config: Config = self.read(&self.config_file.clone(), |text| toml::from_str(text))?;
        let addresses = config.bots.values().map(|bot| self.locate_socket(&bot.listen));
        let sockets = Vec::from_iter(addresses.filter(|it| matches!(it, Address::Unix(_))));
        // Binding a Unix socket would take it over, and with it the other bot's identity.
        if let Some(at) = (0..sockets.len()).find(|at| sockets[..*at].contains(&sockets[*at])) {
            return Err(self.fault(format!("two bots listen on {}", sockets[at])));
        }
        let shared = self.shared(&config, system_roots)?;
        Ok((config, shared.into()))
    }

    fn shared(&mut self, config: &Config, system_roots: &RootCertStore) -> Result<Shared, Error> {
        let certificate_pem =
            self.read(&config.ca_certificate, |pem| certificates(pem).map(|_| pem.to_owned()))?;
        let signer = self.read(&config.ca_key, |pem| {
            Authority { certificate_pem, key_pem: pem.into() }.signer()
        })?;
        let mut extra_roots = Vec::new();
        for file in &config.extra_roots {
            extra_roots.extend(self.read(file, certificates)?);
        }
        let tls = trust::client_config(system_roots.clone(), extra_roots)
            .map_err(|error| self.fault(format!("`extra_roots`: {error}")))?;
        let collector_client =
            reqwest::Client::builder().no_proxy().use_preconfigured_tls(tls.clone()).build();
        let route = |route: &config::Route| match Host::parse(&route.host) {
            Some(host) => Ok((host, route.port, self.locate_socket(&route.to))),
            None => Err(self.fault(format!("bad host {:?} in a route", route.host))),
        };
        let mut apis = BTreeMap::new();
        for (name, url) in
            config.bots.iter().filter_map(|(name, bot)| Some((name, bot.api.as_ref()?)))
        {
            apis.insert(name.clone(), self.base_url(url)?.destination);
        }
        if !config.proxies.are_plain_http() {
            return Err(self.fault("a proxy's URL must start with http://"));
        }
        let config::Proxies { http, https, no_proxy } = &config.proxies;
        Ok(Shared {
            signer,
            connector: Arc::new(tls).into(),
            collector: config.collector.clone(),
            collector_client: collector_client.map_err(|error| self.fault(error))?,
            routes: config.routes.iter().map(route).collect::<Result<_, _>>()?,
            proxies: Matcher::builder().http(http).https(https).no(no_proxy).build_lossy(),
            apis,
            limits: config.limits,
            prices: config.prices.clone(),
            control_folder: config.control_folder.as_ref().map(|folder| self.locate(folder)),
        })
    }

    fn bot(&mut self, name: &str, bot: &config::Bot, shared: &Arc<Shared>) -> Settings {
        let token = bot.ingest_token.as_ref().map(|file| self.read(file, key)).transpose();
        let unsigned =
            |error: &Error| tracing::error!("{name}'s denials go with no token: {error}");
        let mut settings = Settings {
            bot: name.into(),
            listen: self.locate_socket(&bot.listen),
            policy: None,
            policy_hint: (bot.policy_hint.clone())
                .unwrap_or_else(|| bot.policy.display().to_string()),
            ingest_token: token.inspect_err(unsigned).unwrap_or_default(),
            secrets: Vec::new(),
            model: None,
            shared: shared.clone(),
        };
        if let Err(error) = self.open(&mut settings, bot) {
            tracing::error!("{name} is closed: {error}");
        }
        settings
    }

    /// Gives a bot its policy, which comes last so that any fault leaves the bot closed.
    fn open(&mut self, settings: &mut Settings, bot: &config::Bot) -> Result<(), Error> {
        for secret in &bot.secrets {
            settings.secrets.push(self.secret(secret)?);
        }
        settings.secrets.sort_by_key(|secret| secret.url.path.len());
        if let Some(config::Model { url, name }) = &bot.model {
            settings.model = Some(Model { url: self.base_url(url)?, name: name.clone() });
        }
        settings.policy =
            Some(self.read(&bot.policy, |text| Policy::parse(text, Enforcer::Gateway))?);
        Ok(())
    }

    fn secret(&mut self, secret: &config::Secret) -> Result<Secret, Error> {
        let config::Secret { name, file, url, header, prefix } = secret;
        let value = self.read(file, |text| {
            let mut value = HeaderValue::try_from(format!("{prefix}{}", key(text)?))?;
            value.set_sensitive(true);
            Ok::<_, BoxError>(value)
        });
        let bad_header = |_| self.fault(format!("secret {name:?} has a bad header"));
        Ok(Secret {
            name: name.clone(),
            url: self.base_url(url)?,
            header: header.parse().map_err(bad_header)?,
            value: value.inspect_err(|error| tracing::error!("{url} is closed: {error}")).ok(),
        })
    }

    fn base_url(&self, url: &Url) -> Result<BaseUrl, Error> {
        BaseUrl::new(url).ok_or_else(|| self.fault(format!("{url} is no http or https URL")))
    }

    fn fault(&self, fault: impl Display) -> Error {
        Error::in_file(&self.config_file)(fault)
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
        let text = text.map_err(Error::in_file(&path))?;
        parse(text.trim_start_matches('\u{feff}')).map_err(Error::in_file(&path))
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

fn key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    let is_one_line = !key.is_empty() && !key.contains(char::is_control);
    is_one_line.then(|| key.into()).ok_or("expected a secret on one line")
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    if found.is_empty() { Err("expected a PEM certificate".into()) } else { Ok(found) }
}
