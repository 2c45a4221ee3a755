//! Accepts connections, plain or over TLS, in HTTP/1 or HTTP/2.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use url::Url;

use crate::connections::{Connection, Connections};
use crate::{Error, Result};

/// How many connections may wait to be accepted. A team's bots all connect at once after a restart.
const BACKLOG: u32 = 4096;
/// How long a connection may take over its handshake.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than a client keeps an idle connection. Closing one first could lose a batch in flight.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a request may go on once its connection is to close.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(10);

/// A bound address.
pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    /// `flag` is the one that sets the address.
    pub fn bind(address: SocketAddr, flag: &'static str, tls: Option<TlsAcceptor>) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            io::Result::Ok(Self {
                address: socket.local_addr()?,
                socket: socket.listen(BACKLOG)?,
                tls,
            })
        };
        listen().map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => Error::PortInUse { address, flag },
            _ => Error::Listen { address, cause },
        })
    }

    pub fn is_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    /// Where this machine reaches it.
    pub fn url(&self) -> Url {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let ip = Some(self.address.ip()).filter(|ip| !ip.is_unspecified());
        let address =
            SocketAddr::new(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), self.address.port());
        Url::parse(&format!("{scheme}://{address}")).expect("a socket address is a valid host")
    }
}

/// The server's tasks, and the signal for them to end.
#[derive(Clone)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
    connections: Arc<Connections>,
}

impl Tasks {
    /// They are told to end when the guard is dropped.
    pub fn new() -> (Self, DropGuard) {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        (Self { tracker: TaskTracker::new(), stop, connections: Connections::new() }, guard)
    }

    /// Runs a job until the server stops.
    pub fn spawn(&self, job: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(job));
    }

    pub fn serve(&self, listener: Listener, routes: Router) {
        let tasks = self.clone();
        self.spawn(async move {
            loop {
                match listener.socket.accept().await {
                    Ok((stream, _)) => {
                        let connection = tasks.connections.admit().await;
                        let session = Session { connection, stop: tasks.stop.clone() };
                        tasks.tracker.spawn(session.run(
                            stream,
                            routes.clone(),
                            listener.tls.clone(),
                        ));
                    }
                    Err(cause) => {
                        tracing::warn!(%cause, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                }
            }
        });
    }

    /// Waits for the requests in progress, once the guard has been dropped.
    pub async fn finish(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// One connection's life. If it fails, there is nobody left to tell.
struct Session {
    connection: Connection,
    stop: CancellationToken,
}

impl Session {
    async fn run(self, stream: TcpStream, routes: Router, tls: Option<TlsAcceptor>) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        if let Some(tls) = tls {
            let handshake = self.unless_closing(timeout(GREETING_TIMEOUT, tls.accept(stream)));
            let stream = handshake.await?.ok()?.ok()?;
            self.converse(stream, routes).await;
        } else {
            self.unless_closing(timeout(IDLE_TIMEOUT, stream.readable())).await?.ok()?.ok()?;
            self.converse(stream, routes).await;
        }
        Some(())
    }

    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        routes: Router,
    ) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(256 << 10);
        let session = Arc::new(self);
        let service = routes.map_request({
            let session = session.clone();
            move |request: http::Request<_>| {
                session.connection.note_request();
                request
            }
        });
        let mut serving = std::pin::pin!(
            builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
        );
        if session.unless_closing(serving.as_mut()).await.is_none() {
            serving.as_mut().graceful_shutdown();
            let _ = timeout(CLOSING_TIMEOUT, serving).await;
        }
    }

    /// Nothing, if the server stops or the connection is evicted first.
    async fn unless_closing<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let work = self.connection.evicted.run_until_cancelled(work);
        self.stop.run_until_cancelled(work).await.flatten()
    }
}
