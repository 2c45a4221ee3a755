//! The HTTP proxy that a bot talks to.
//!
//! ```text
//! GET http://host/path ────────────────────────────┐
//! CONNECT host:port ─┬─ decrypt, for each request ─┴─ judge, add secrets, forward
//!                    └─ `tls: skip`: check the server name, relay bytes
//! ```

mod forward;
mod reply;
mod session;
mod tunnel;
mod upstream;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::OwnedSemaphorePermit;

use crate::destination::Destination;
use crate::socket::Stream;
use forward::Link;
use reply::{Failure, Reply};
pub use session::Context;
use session::Session;

/// How long a connection may go without starting a request. A reply may take any time.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Serves one connection from a bot, which keeps its `place` for as long as it is open.
pub fn spawn(stream: Stream, context: Context, place: OwnedSemaphorePermit) {
    let session = Session::new(context, place);
    session.clone().spawn(async move {
        serve(stream, |request| answer(&session, request)).await.map_err(Into::into)
    });
}

async fn answer(session: &Arc<Session>, request: Request<Incoming>) -> Reply {
    session.begin_request().await;
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let is_https = uri.scheme_str() == Some("https");
    let default_port = match (uri.scheme_str(), method == Method::CONNECT) {
        (None, true) | (Some("https"), false) => Some(443),
        (Some("http"), false) => Some(80),
        _ => None,
    };
    let target = uri.authority().zip(default_port);
    let Some(to) = target.and_then(|(authority, port)| Destination::parse(authority, port)) else {
        return reply::not_a_proxy_request();
    };
    let outcome = async {
        let upstream = session.locate(&to).await?;
        if method == Method::CONNECT {
            return tunnel::open(session, upstream, request).await;
        }
        Link::new(session, upstream, is_https).forward(request).await
    };
    outcome.await.unwrap_or_else(|failure: Failure| session.fail(&to, &method, &uri, failure))
}

async fn serve<F>(stream: Stream, answer: impl Fn(Request<Incoming>) -> F) -> hyper::Result<()>
where
    F: Future<Output = Reply>,
{
    let service = service_fn(|request| {
        let reply = answer(request);
        async { Ok::<_, Infallible>(reply.await) }
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .preserve_header_case(true)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
}
