//! The HTTP proxy that a bot talks to.
//!
//! ```text
//! GET http://host/path ────────────────────────────┐
//! CONNECT host:port ─┬─ decrypt, for each request ─┴─ judge, add secrets, forward
//!                    └─ `tls: skip`: check the server name, relay bytes
//! ```

mod forward;
mod idle;
mod metered;
mod reply;
mod server;
mod session;
mod tunnel;
mod upstream;

use std::sync::Arc;

use http::{Method, Request};
use hyper::body::Incoming;
use tokio::sync::OwnedSemaphorePermit;

use crate::destination::Destination;
use crate::socket::Stream;
use forward::Link;
use reply::Reply;
pub use session::Context;
use session::Session;

/// Serves one connection from a bot, which keeps its `slot` for as long as it is open.
pub fn spawn(stream: Stream, context: Context, slot: OwnedSemaphorePermit) {
    let session = Session::new(context, slot);
    session.clone().spawn(async move {
        server::serve(stream, |request| answer(&session, request)).await.map_err(Into::into)
    });
}

async fn answer(session: &Arc<Session>, request: Request<Incoming>) -> Reply {
    let _in_use = session.begin_request().await;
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
    let outcome = match session.locate(&to, uri.scheme_str().unwrap_or("https")).await {
        Ok(upstream) if method == Method::CONNECT => tunnel::open(session, upstream, request).await,
        Ok(upstream) => Link::new(session, upstream, is_https).forward(request).await,
        Err(failure) => {
            server::discard(request).await;
            Err(failure)
        }
    };
    outcome.unwrap_or_else(|failure| session.fail(&to, &method, &uri, failure))
}
