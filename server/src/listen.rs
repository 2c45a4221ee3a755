//! Accepts connections, plain or over TLS, in HTTP/1 or HTTP/2.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Error, Result};

/// How long a connection may take over its handshake or first byte.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than a client keeps an idle connection. Closing one first could lose a batch in flight.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a request may go on once the server is stopping.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn bind(
    address: SocketAddr,
    flag: &'static str,
) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address)
        .await
        .and_then(|listener| Ok((listener.local_addr()?, listener)));
    bound.map(|(address, listener)| (listener, address)).map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => Error::PortInUse { address, flag },
        _ => Error::Listen { address, cause },
    })
}

pub(crate) fn tls(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(Error::file(certificate))?;
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(Error::file(key))?;
    let mut config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
    .map_err(Error::file(certificate))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// The server's tasks, and the signal for them to end.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub tracker: TaskTracker,
    pub stop: CancellationToken,
}

impl Tasks {
    /// Runs a job until the server stops.
    pub fn spawn(&self, job: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(job));
    }

    pub fn serve(&self, listener: TcpListener, routes: Router, tls: Option<TlsAcceptor>) {
        let tasks = self.clone();
        self.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tasks.tracker.spawn(tasks.clone().greet(
                        stream,
                        routes.clone(),
                        tls.clone(),
                    ))),
                    Err(cause) => {
                        // Usually too many open files, which passes.
                        tracing::warn!(%cause, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                }
            }
        });
    }

    pub async fn finish(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }

    async fn greet(
        self,
        stream: TcpStream,
        routes: Router,
        tls: Option<TlsAcceptor>,
    ) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        if let Some(tls) = tls {
            let handshake =
                self.stop.run_until_cancelled(timeout(GREETING_TIMEOUT, tls.accept(stream)));
            self.converse(handshake.await?.ok()?.ok()?, routes).await;
        } else {
            self.stop
                .run_until_cancelled(timeout(IDLE_TIMEOUT, stream.readable()))
                .await?
                .ok()?
                .ok()?;
            self.converse(stream, routes).await;
        }
        Some(())
    }

    /// A connection that fails has nobody left to tell.
    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        routes: Router,
    ) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(256 << 10);
        let mut connection = std::pin::pin!(
            builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        );
        if self.stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(STOP_TIMEOUT, connection).await;
        }
    }
}
