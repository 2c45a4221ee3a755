//! Lets only the operator read.
//!
//! Programs send the token in a header. A browser brings it once in the URL, and from then on uses
//! keys that are derived from it, which open the pages and never the API.
//!
//! A browser sends a cookie to every port of a host, so a cookie must not be enough for long. The
//! first page installs a service worker, which adds a key to the requests to this port alone. The
//! first such request has its cookie replaced by one that is of no use without that key.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use hmac::{Hmac, Mac};
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, COOKIE, HOST, ORIGIN, SET_COOKIE};
use http::{HeaderMap, Method, StatusCode};
use sha2::Sha256;
use subtle::ConstantTimeEq;

const NEEDS_TOKEN: &str = "This needs the operator's token. `swarm ui` prints the address with it.\n\
                           If you were signed in, reload the page without Shift.\n";
const WORKER_PATH: &str = "/sign-in.js";
const WORKER_HEADER: &str = "swarm-page-key";

pub(crate) struct Operator {
    pub token: String,
    /// Browsers share cookies between ports, so each collector's has a name of its own.
    pub cookie_name: String,
    pub is_tls: bool,
}

/// The keys that a browser is given. None can be worked out from another.
#[derive(Clone, Copy)]
enum Key {
    /// Enough by itself. A browser that has no service workers keeps it.
    FirstCookie,
    /// Needed beside [`Key::Worker`], since only a cookie is withheld from other sites' links.
    LaterCookie,
    Worker,
}

impl Operator {
    fn accepts(&self, token: &str) -> bool {
        is_same_secret(token, &self.token)
    }

    fn key(&self, key: Key) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.token.as_bytes());
        let mac = mac.expect("HMAC takes a key of any length").chain_update([key as u8]);
        hex::encode(mac.finalize().into_bytes())
    }

    fn has_cookie(&self, headers: &HeaderMap, key: Key) -> bool {
        let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
        let mut cookies =
            lines.flat_map(|line| line.split(';')).filter_map(|it| it.trim().split_once('='));
        cookies
            .any(|(name, value)| name == self.cookie_name && is_same_secret(value, &self.key(key)))
    }

    fn with_cookie(&self, key: Key, response: impl IntoResponse) -> Response {
        let (name, value) = (&self.cookie_name, self.key(key));
        let secure = if self.is_tls { "; Secure" } else { "" };
        let cookie = format!("{name}={value}; Path=/; HttpOnly; SameSite=Strict{secure}");
        (AppendHeaders([(SET_COOKIE, cookie)]), response).into_response()
    }

    /// Swaps a token in the URL for a cookie, which keeps it out of the browser's history.
    fn sign_in(&self, request: &Request) -> Option<Response> {
        let pairs = url::form_urlencoded::parse(request.uri().query()?.as_bytes());
        let (tokens, others): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == "token");
        if request.method() != Method::GET || !tokens.iter().any(|(_, token)| self.accepts(token)) {
            return None;
        }
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        let target = format!("/{}?{query}", request.uri().path().trim_start_matches(['/', '\\']));
        Some(self.with_cookie(Key::FirstCookie, Redirect::to(target.trim_end_matches('?'))))
    }

    fn service_worker(&self) -> Response {
        let script = include_str!("sign-in.js").replace("%KEY%", &self.key(Key::Worker));
        ([(CONTENT_TYPE, "text/javascript"), (CACHE_CONTROL, "no-store")], script).into_response()
    }
}

pub(crate) async fn guard(
    State(operator): State<Arc<Operator>>,
    request: Request,
    next: Next,
) -> Response {
    if let Some(signed_in) = operator.sign_in(&request) {
        return signed_in;
    }
    if is_from_other_origin(&request) {
        return (StatusCode::FORBIDDEN, "Pages of other origins may not use this address.\n")
            .into_response();
    }
    let (headers, path) = (request.headers(), request.uri().path());
    let bearer =
        header(headers, AUTHORIZATION.as_str()).and_then(|it| it.split_whitespace().last());
    if bearer.is_some_and(|token| operator.accepts(token)) {
        return next.run(request).await;
    }
    if request.method().is_safe() && !path.starts_with("/api/") {
        let is_through_worker = header(headers, WORKER_HEADER)
            .is_some_and(|key| is_same_secret(key, &operator.key(Key::Worker)));
        if operator.has_cookie(headers, Key::FirstCookie) {
            // No page can send this header, so none can load the key as its own script.
            if path == WORKER_PATH && headers.contains_key("service-worker") {
                return operator.service_worker();
            }
            let page = next.run(request).await;
            return if is_through_worker {
                operator.with_cookie(Key::LaterCookie, page)
            } else {
                page
            };
        }
        if is_through_worker && operator.has_cookie(headers, Key::LaterCookie) {
            return next.run(request).await;
        }
    }
    (StatusCode::UNAUTHORIZED, NEEDS_TOKEN).into_response()
}

/// A page on another port of this host is the same site, and so gets the cookie sent for it. It may
/// link to ours, and nothing else.
fn is_from_other_origin(request: &Request) -> bool {
    let headers = request.headers();
    let host = header(headers, HOST.as_str())
        .or(request.uri().authority().map(|authority| authority.as_str()));
    let is_link =
        request.method() == Method::GET && header(headers, "sec-fetch-dest") == Some("document");
    match header(headers, "sec-fetch-site") {
        Some(site) => !matches!(site, "same-origin" | "none") && !is_link,
        None => header(headers, ORIGIN.as_str())
            .is_some_and(|origin| origin.split_once("://").map(|(_, rest)| rest) != host),
    }
}

fn is_same_secret(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
