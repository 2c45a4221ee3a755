//! The deployment's certificate authority, with which the gateway reads a bot's HTTPS.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;

use crate::destination::Host;
use crate::error::BoxError;

/// Bots trust the certificate. Only the gateway may hold the key.
pub struct Authority {
    pub certificate_pem: String,
    pub key_pem: String,
}

impl Authority {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "swarm egress gateway");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { certificate_pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
    }

    pub(crate) fn signer(&self) -> Result<Signer, BoxError> {
        let key = KeyPair::from_pem(&self.key_pem)?;
        let certificate = CertificateDer::from_pem_slice(self.certificate_pem.as_bytes())?;
        let private_key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        CertifiedKey::from_der(
            vec![certificate.clone()],
            private_key,
            &aws_lc_rs::default_provider(),
        )
        .map_err(|_| "this is not the key of `ca_certificate`")?;
        Ok(Signer(Issuer::from_ca_cert_der(&certificate, key)?))
    }
}

pub(crate) struct Signer(Issuer<'static, KeyPair>);

impl Signer {
    /// The TLS settings of a server that bots will take for `host`.
    pub fn server_for(&self, host: &Host) -> Result<Arc<ServerConfig>, BoxError> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([host.to_string()])?;
        params.distinguished_name.push(DnType::CommonName, "a host behind the swarm gateway");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python, from 3.13, refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.0)?;
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())?;
        // A client that speaks only HTTP/2 then fails in the handshake, where it can be reported.
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        Ok(config.into())
    }
}
