//! Serves HTTP/1 to a bot, on its own connection or inside a tunnel.

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use super::reply::Reply;
use crate::socket::Stream;

/// How long a connection may go without starting a request. A reply may take any time.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// In a request or a reply. hyper's own limit is 100, which a site with many cookies passes.
pub const MAX_HEADERS: usize = 1000;
const MAX_DISCARDED_BYTES: usize = 256 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve<F>(stream: Stream, answer: impl Fn(Request<Incoming>) -> F) -> hyper::Result<()>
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
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
}

/// Reads the body of a request that will not be sent on.
///
/// Most clients send all of a body before they read the reply. If the connection closed under
/// them, they would report a broken pipe in place of the refusal.
pub async fn discard(request: Request<Incoming>) {
    // This client waits to be asked for its body, and reading would ask.
    if request.headers().contains_key(header::EXPECT) {
        return;
    }
    let mut body = Limited::new(request.into_body(), MAX_DISCARDED_BYTES);
    let read_to_end = async { while let Some(Ok(_)) = body.frame().await {} };
    // Past either limit, the reply is sent anyway.
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, read_to_end).await;
}
