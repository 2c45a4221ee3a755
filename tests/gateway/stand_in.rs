//! A server that speaks HTTP and HTTPS on one port, and records what reaches it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rcgen::{CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

pub struct Seen {
    pub head: Parts,
    pub body: Bytes,
    pub is_https: bool,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

#[derive(Default)]
pub struct State {
    pub seen: Mutex<Vec<Seen>>,
    /// Lets `/stream` send its second line.
    pub release: Notify,
    /// How many requests to answer with 503.
    pub outages: AtomicUsize,
}

pub struct StandIn {
    pub address: SocketAddr,
    pub root_pem: String,
    pub state: Arc<State>,
    _runtime: Runtime,
}

impl StandIn {
    pub fn start(address: &str) -> Self {
        Self::start_with(address, false)
    }

    /// Its own certificate is its root, as `openssl req -x509` makes one.
    pub fn self_signed() -> Self {
        Self::start_with("127.0.0.1:0", true)
    }

    fn start_with(address: &str, is_self_signed: bool) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind(address)).unwrap();
        let (root_pem, tls) = certify(is_self_signed);
        let (address, state) = (listener.local_addr().unwrap(), Arc::<State>::default());
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, tls.clone(), shared.clone()));
            }
        });
        Self { address, root_pem, state, _runtime: runtime }
    }

    /// What has arrived since the last call.
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.state.seen.lock())
    }
}

fn certify(is_self_signed: bool) -> (String, TlsAcceptor) {
    let names = ["*.site.test", "192.0.2.7", "127.0.0.1"].map(String::from);
    let mut params = CertificateParams::new(names.clone()).unwrap();
    params.distinguished_name.push(DnType::CommonName, "stand-in root");
    params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    let root = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new(names).unwrap());
    params.use_authority_key_identifier_extension = true;
    let (leaf, key) = match is_self_signed {
        true => (root.der().clone(), root.key().serialize_der()),
        false => (params.signed_by(&key, &root).unwrap().into(), key.serialize_der()),
    };
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key);
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    (root.pem(), Arc::new(builder.with_single_cert(vec![leaf], key.into()).unwrap()).into())
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, state: Arc<State>) -> anyhow::Result<()> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    let is_https = first == [0x16];
    let stream =
        if is_https { Either::Left(tls.accept(stream).await?) } else { Either::Right(stream) };
    let service = hyper::service::service_fn(|request| answer(request, is_https, state.clone()));
    Ok(http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?)
}

async fn answer(
    mut request: Request<Incoming>,
    is_https: bool,
    state: Arc<State>,
) -> anyhow::Result<Response<Body>> {
    if state
        .outages
        .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1))
        .is_ok()
    {
        return Ok(Response::builder().status(503).body(Body::empty())?);
    }
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let (uri, body) = (head.uri.clone(), body.collect().await?.to_bytes());
    state.seen.lock().push(Seen { head, body, is_https });
    let reply = Response::builder();
    Ok(match uri.path() {
        "/redirect" => {
            reply.status(302).header("location", uri.query().unwrap()).body(Body::empty())
        }
        "/stream" => {
            let second = stream::once(async move {
                state.release.notified().await;
                "second\n"
            });
            let lines = stream::iter(["first\n"]).chain(second).map(Ok::<_, Infallible>);
            reply.body(Body::from_stream(lines))
        }
        "/cookies" => (0..300)
            .fold(reply, |reply, number| reply.header("set-cookie", number))
            .body("ok".into()),
        "/v1/chat/completions" => {
            reply.body(r#"{"usage": {"prompt_tokens": 90, "completion_tokens": 10}}"#.into())
        }
        "/echo-socket" => {
            tokio::spawn(async {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            reply.status(101).header("upgrade", "websocket").body(Body::empty())
        }
        _ => reply.body("ok".into()),
    }?)
}
