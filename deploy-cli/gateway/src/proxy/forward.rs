//! Judges a request and sends it on. Bodies stream both ways, and a redirect is only passed back.

use std::sync::Arc;

use futures::FutureExt;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::Authority;
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tower::util::BoxCloneSyncService;

use super::idle::InUse;
use super::metered::{Call, ReplyBody, RequestBody};
use super::reply::{Failure, Reply};
use super::server::{self, MAX_HEADERS};
use super::session::{Purpose, Session};
use super::upstream::Upstream;
use crate::destination::Destination;
use crate::error::BoxError;
use crate::limits::Label;
use crate::policy::{Refusal, RequestLine};
use crate::socket::Dialled;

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

type Dialler = BoxCloneSyncService<http::Uri, TokioIo<Dialled>, std::io::Error>;

/// The way from one connection of a bot to one upstream.
pub struct Link {
    session: Arc<Session>,
    upstream: Arc<Upstream>,
    is_https: bool,
    client: Client<Dialler, RequestBody>,
}

impl Link {
    pub fn new(session: &Arc<Session>, upstream: Arc<Upstream>, is_https: bool) -> Self {
        let tls = is_https.then(|| session.settings().shared.connector.clone());
        let dialled = upstream.clone();
        let dialler = tower::service_fn(move |_| {
            let (upstream, tls) = (dialled.clone(), tls.clone());
            async move { upstream.dial_http(tls.as_ref()).await.map(TokioIo::new) }.boxed()
        });
        let client = Client::builder(TokioExecutor::new())
            .http1_preserve_header_case(true)
            .http1_max_headers(MAX_HEADERS)
            .build(Dialler::new(dialler));
        Self { session: session.clone(), upstream, is_https, client }
    }

    pub async fn forward(&self, mut request: Request<Incoming>) -> Result<Reply, Failure> {
        let line = RequestLine::new(request.method(), request.uri(), request.headers());
        let mut call = match self.admit(&line, &mut request) {
            Ok(call) => call,
            Err(failure) => {
                server::discard(request).await;
                return Err(failure);
            }
        };
        let bot = line.wants_websocket.then(|| hyper::upgrade::on(&mut request));

        let mut reply = self.send(request, call.as_mut()).await?;
        let in_use = || self.session.idle_clock.begin_use();
        let is_switching = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(bot) = bot.filter(|_| is_switching) {
            self.session.clone().spawn(splice(bot, hyper::upgrade::on(&mut reply), in_use()));
        }
        strip_hop_by_hop(reply.headers_mut(), is_switching);
        Ok(reply.map(|body| Either::Left(ReplyBody::new(body, call, in_use()))))
    }

    /// Holds a request to the policy and the limits, and makes it ready to send.
    fn admit(
        &self,
        line: &RequestLine,
        request: &mut Request<Incoming>,
    ) -> Result<Option<Call>, Failure> {
        let to = &self.upstream.destination;
        check_target(request, to)?;
        let settings =
            self.session.authorize(&self.upstream, Purpose::Request(line.clone().into()))?;

        self.address(request)?;
        let headers = request.headers_mut();
        let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
        strip_hop_by_hop(headers, line.wants_websocket);
        if is_chunked {
            // Without this, hyper takes a GET of unknown length to have no body.
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // Over HTTPS they go with the tunnel, and must not reach the server.
        if let Some(credentials) = self.upstream.proxy_credentials().filter(|_| !self.is_https) {
            headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
        }
        for secret in settings.secrets_for(to, self.is_https, line) {
            let unreadable =
                || Refusal::by_default(format!("the secret {:?} cannot be read", secret.name));
            headers.insert(&secret.header, secret.value.clone().ok_or_else(unreadable)?);
        }
        let label = Label::take_from(headers);
        let turn = label.as_ref().and_then(|label| label.turn.clone());
        Call::begin(self.session.ledger(), &settings, to, line, label, headers)
            .map_err(|refusal| Failure::Limited { refusal, turn })
    }

    /// Waits for the head of the reply, unless the turn that makes the call is stopped first.
    async fn send(
        &self,
        request: Request<Incoming>,
        call: Option<&mut Call>,
    ) -> Result<Response<Incoming>, Failure> {
        let Some(call) = call else {
            let sending = self.client.request(request.map(BodyExt::boxed));
            return sending.await.map_err(Failure::unreachable);
        };
        let sending = self.client.request(request.map(|body| call.measure(body)));
        let reply = tokio::select! {
            biased;
            () = call.turn().until_stopped() => {
                let (refusal, turn) = (call.turn().why_stopped(), call.turn().own_id().cloned());
                return Err(Failure::Limited { refusal, turn });
            }
            reply = sending => reply,
        };
        call.read_head(reply.as_ref().ok());
        reply.map_err(Failure::unreachable)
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

async fn splice(bot: OnUpgrade, server: OnUpgrade, _in_use: InUse) -> Result<(), BoxError> {
    let (bot, server) = tokio::try_join!(bot, server)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(bot), &mut TokioIo::new(server)).await?;
    Ok(())
}
