//! Judges a request and sends it on. Bodies stream both ways, and a redirect is only passed back.

use std::sync::Arc;

use futures::FutureExt;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::Authority;
use http::{Method, Request, StatusCode, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tower::util::BoxCloneSyncService;

use super::reply::{Failure, Reply};
use super::session::{Purpose, Session};
use super::upstream::Upstream;
use crate::BoxError;
use crate::destination::Destination;
use crate::policy::{Asked, Refusal};
use crate::socket::Stream;

/// Headers that describe one connection, and so stop at a proxy.
const HOP_BY_HOP: [HeaderName; 8] = [
    header::CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

type Dialler = BoxCloneSyncService<http::Uri, TokioIo<Stream>, std::io::Error>;

/// The way from one connection of a bot to one upstream.
pub struct Link {
    session: Arc<Session>,
    upstream: Arc<Upstream>,
    is_https: bool,
    client: Client<Dialler, Incoming>,
}

impl Link {
    pub fn new(session: &Arc<Session>, upstream: Arc<Upstream>, is_https: bool) -> Self {
        let tls = is_https.then(|| session.settings().shared.connector.clone());
        let dialled = upstream.clone();
        let dialler = tower::service_fn(move |_| {
            let (upstream, tls) = (dialled.clone(), tls.clone());
            async move { upstream.dial(tls.as_ref()).await.map(TokioIo::new) }.boxed()
        });
        let client = Client::builder(TokioExecutor::new())
            .http1_preserve_header_case(true)
            .build(Dialler::new(dialler));
        Self { session: session.clone(), upstream, is_https, client }
    }

    pub async fn forward(&self, mut request: Request<Incoming>) -> Result<Reply, Failure> {
        let to = &self.upstream.destination;
        check_target(&request, to)?;
        let asked = Asked::new(request.method(), request.uri(), request.headers());
        let settings =
            self.session.authorize(&self.upstream, Purpose::Request(asked.clone().into()))?;

        self.address(&mut request)?;
        strip_hop_by_hop(request.headers_mut(), asked.wants_websocket);
        for secret in settings.secrets_for(to, self.is_https, &asked) {
            request.headers_mut().insert(&secret.header, secret.value.clone());
        }
        let bot = asked.wants_websocket.then(|| hyper::upgrade::on(&mut request));

        let mut reply = self.client.request(request).await.map_err(Failure::unreachable)?;
        let is_switching = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(bot) = bot.filter(|_| is_switching) {
            self.session.clone().spawn(splice(bot, hyper::upgrade::on(&mut reply)));
        }
        strip_hop_by_hop(reply.headers_mut(), is_switching);
        Ok(reply.map(Either::Left))
    }

    /// Names the destination as it was judged. The client makes `Host` from that.
    fn address(&self, request: &mut Request<Incoming>) -> Result<(), Failure> {
        let (scheme, to) =
            (if self.is_https { "https" } else { "http" }, &self.upstream.destination);
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let uri = format!("{scheme}://{to}{}{query}", request.uri().path());
        *request.uri_mut() = uri.parse::<http::Uri>().map_err(Failure::unreachable)?;
        *request.version_mut() = Version::HTTP_11;
        request.headers_mut().remove(header::HOST);
        Ok(())
    }
}

/// One address can serve many hosts, so a request must name the one that was allowed.
fn check_target(request: &Request<Incoming>, to: &Destination) -> Result<(), Refusal> {
    if request.method() == Method::CONNECT || !request.uri().path().starts_with('/') {
        return Err(Refusal::by_default("the request is not for a path"));
    }
    let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let mut names =
        request.headers().get_all(header::HOST).iter().map(HeaderValue::as_bytes).chain(in_uri);
    let named = |name: &[u8]| Destination::parse(&Authority::try_from(name).ok()?, to.port);
    match names.find(|name| named(name).as_ref() != Some(to)) {
        None => Ok(()),
        Some(other) => {
            let other = String::from_utf8_lossy(other);
            Err(Refusal::by_default(format!(
                "the request names {other:.255}, but was sent to {to}"
            )))
        }
    }
}

fn strip_hop_by_hop(headers: &mut HeaderMap, is_websocket: bool) {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        // Two ways of telling where a body ends would let a second request hide in it.
        headers.remove(header::CONTENT_LENGTH);
    }
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let listed = lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok());
    for name in listed.chain(HOP_BY_HOP).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

async fn splice(bot: OnUpgrade, server: OnUpgrade) -> Result<(), BoxError> {
    let (bot, server) = tokio::try_join!(bot, server)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(bot), &mut TokioIo::new(server)).await?;
    Ok(())
}
