//! `CONNECT`: a tunnel whose requests are read, or under `tls: skip` one that is only relayed.

use std::sync::Arc;

use http::Request;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustls::AlertDescription;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::forward::Link;
use super::reply::{self, Failure, Reply};
use super::server::{IDLE_TIMEOUT, serve};
use super::session::{Purpose, Session};
use super::upstream::Upstream;
use crate::destination::{Destination, Host};
use crate::error::BoxError;
use crate::policy::Refusal;
use crate::socket::Stream;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_HTTP_1: &str = "the tunnel does not carry HTTP/1; other protocols need `tls: skip`";

pub async fn open(
    session: &Arc<Session>,
    upstream: Arc<Upstream>,
    request: Request<Incoming>,
) -> Result<Reply, Failure> {
    let bot = hyper::upgrade::on(request);
    if session.authorize(&upstream, Purpose::Relay).is_ok() {
        let server = upstream.dial().await?;
        session.clone().spawn(relay(session.clone(), upstream, bot, server));
    } else {
        session.authorize(&upstream, Purpose::Inspect)?;
        session.clone().spawn(inspect(session.clone(), upstream, bot));
    }
    Ok(reply::empty())
}

async fn inspect(
    session: Arc<Session>,
    upstream: Arc<Upstream>,
    bot: OnUpgrade,
) -> Result<(), BoxError> {
    let to = &upstream.destination;
    let mut bot = BufReader::new(TokioIo::new(bot.await?));
    let is_https = timeout(IDLE_TIMEOUT, bot.fill_buf()).await??.first() == Some(&TLS_HANDSHAKE);
    let mut bot: Stream = Box::new(bot);
    if is_https {
        let acceptor = TlsAcceptor::from(session.settings().shared.signer.server_for(&to.host)?);
        let accepted = timeout(IDLE_TIMEOUT, acceptor.accept(bot)).await?;
        if let Some(reason) = accepted.as_ref().err().and_then(why_unreadable) {
            session.report(to, None, Refusal::by_default(reason));
        }
        bot = Box::new(accepted?);
    }
    let link = Link::new(&session, upstream.clone(), is_https);
    let served = serve(bot, |request| async {
        let _in_use = session.begin_request().await;
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let outcome = link.forward(request).await;
        outcome.unwrap_or_else(|failure| session.fail(to, &method, &uri, failure))
    });
    let outcome = served.await;
    if outcome.as_ref().is_err_and(hyper::Error::is_parse) {
        session.report(to, None, Refusal::by_default(NOT_HTTP_1));
    }
    Ok(outcome?)
}

/// Why a handshake failed, if that was because the gateway insists on reading the tunnel.
fn why_unreadable(error: &std::io::Error) -> Option<&'static str> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::NoApplicationProtocol => Some(NOT_HTTP_1),
        rustls::Error::AlertReceived(
            AlertDescription::UnknownCA | AlertDescription::BadCertificate,
        ) => Some("the program does not trust the gateway's certificate, so it needs `tls: skip`"),
        _ => None,
    }
}

async fn relay(
    session: Arc<Session>,
    upstream: Arc<Upstream>,
    bot: OnUpgrade,
    server: Stream,
) -> Result<(), BoxError> {
    let _in_use = session.idle_clock.begin_use();
    let (mut from_bot, mut to_bot) = tokio::io::split(TokioIo::new(bot.await?));
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        let (opening, server_name) = read_opening(&mut from_bot).await?;
        check_server_name(&session, &upstream.destination, server_name)?;
        tokio::io::copy(&mut opening.as_slice().chain(from_bot), &mut to_server).await?;
        Ok::<_, BoxError>(to_server.shutdown().await?)
    };
    // This does not wait for the check, since in some protocols the server speaks first.
    let inward = async {
        tokio::io::copy(&mut from_server, &mut to_bot).await?;
        Ok(to_bot.shutdown().await?)
    };
    tokio::try_join!(outward, inward).map(drop)
}

/// One address can serve many hosts, and the server name picks among them.
fn check_server_name(
    session: &Session,
    to: &Destination,
    name: Option<String>,
) -> Result<(), BoxError> {
    let Some(name) = name.filter(|name| Host::parse(name).as_ref() != Some(&to.host)) else {
        return Ok(());
    };
    let reason = format!("the TLS server name {name} differs from the tunnel's {to}");
    session.report(to, None, Refusal::by_default(&reason));
    Err(reason.into())
}

/// Reads a client's first bytes: if they are TLS, its whole hello, with the server name in it.
async fn read_opening(
    client: &mut (impl AsyncRead + Unpin),
) -> Result<(Vec<u8>, Option<String>), BoxError> {
    let (mut opening, mut parsed) = (Vec::new(), 0);
    // The acceptor refuses a hello of more than 64 KiB, which bounds the loop.
    let mut acceptor = Acceptor::default();
    while client.read_buf(&mut opening).await? > 0 && opening[0] == TLS_HANDSHAKE {
        while parsed < opening.len() {
            parsed += acceptor.read_tls(&mut &opening[parsed..])?;
            if let Some(hello) = acceptor.accept().map_err(|(error, _)| error)? {
                return Ok((opening, hello.client_hello().server_name().map(String::from)));
            }
        }
    }
    Ok((opening, None))
}
