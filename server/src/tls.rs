//! The certificates that the server presents.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use swarm_model::error::{ErrorKind, Problem};
use tokio_rustls::TlsAcceptor;

use crate::{Error, Result};

/// Presents the user's certificate, and its successor once its files are replaced.
pub(crate) fn from_files(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let files = Files { certificate: certificate.into(), key: key.into() };
    let loaded = (files.modified(), files.load()?);
    acceptor(Renewable { files, loaded: Mutex::new(loaded) })
}

/// Makes a certificate for 127.0.0.1, and returns it as PEM for commands to trust. The user's own
/// may name a host that they cannot reach, or come from an authority that they do not know.
pub(crate) fn for_local_commands() -> Result<(TlsAcceptor, String)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).map_err(internal)?;
    let (chain, key) = (vec![made.cert.der().clone()], made.signing_key.serialize_der());
    let key = CertifiedKey::from_der(chain, PrivateKeyDer::Pkcs8(key.into()), &default_provider());
    Ok((acceptor(SingleCertAndKey::from(key.map_err(internal)?))?, made.cert.pem()))
}

fn acceptor(certificates: impl ResolvesServerCert + 'static) -> Result<TlsAcceptor> {
    let builder = rustls::ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(internal)?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(certificates));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn internal(cause: impl ToString) -> Problem {
    Problem::new(ErrorKind::Internal, cause)
}

#[derive(Debug)]
struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

type Modified = [Option<SystemTime>; 2];

impl Files {
    fn modified(&self) -> Modified {
        [&self.certificate, &self.key].map(|path| fs::metadata(path).ok()?.modified().ok())
    }

    fn load(&self) -> Result<Arc<CertifiedKey>> {
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .map_err(Error::file(&self.certificate))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(Error::file(&self.key))?;
        let certified = CertifiedKey::from_der(chain, key, &default_provider());
        certified.map(Arc::new).map_err(Error::file(&self.certificate))
    }
}

#[derive(Debug)]
struct Renewable {
    files: Files,
    loaded: Mutex<(Modified, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Renewable {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (last_modified, key) = &mut *self.loaded.lock();
        let modified = self.files.modified();
        if std::mem::replace(last_modified, modified) != modified {
            match self.files.load() {
                Ok(renewed) => *key = renewed,
                // As when only one of the two files has been replaced so far.
                Err(cause) => tracing::warn!(%cause, "keeping the earlier certificate"),
            }
        }
        Some(key.clone())
    }
}
