//! Lets only the operator read.
//!
//! Programs send the token in a header. A browser brings it once in the URL, and gets a cookie with
//! a key that is derived from it. That key opens the pages, and never the API.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use hmac::{Hmac, Mac};
use http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN, SET_COOKIE};
use http::{HeaderMap, Method, StatusCode};
use sha2::Sha256;
use subtle::ConstantTimeEq;

const NEEDS_TOKEN: &str =
    "This needs the operator's token. `swarm ui` prints the address with it.\n";

pub(crate) struct Operator {
    pub token: String,
    /// Browsers share cookies between ports, so each collector's has a name of its own.
    pub cookie_name: String,
    pub is_tls: bool,
}

impl Operator {
    fn accepts(&self, token: &str) -> bool {
        is_same_secret(token, &self.token)
    }

    fn page_key(&self) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.token.as_bytes());
        let mac = mac.expect("HMAC takes a key of any length").chain_update(&self.cookie_name);
        hex::encode(mac.finalize().into_bytes())
    }

    fn has_cookie(&self, headers: &HeaderMap) -> bool {
        let cookies = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(';'));
        cookies.filter_map(|cookie| cookie.trim().split_once('=')).any(|(name, value)| {
            name == self.cookie_name && is_same_secret(value, &self.page_key())
        })
    }

    /// Moves a token from the URL into a cookie, and so out of the browser's history.
    fn sign_in(&self, request: &Request) -> Option<Response> {
        let pairs = url::form_urlencoded::parse(request.uri().query()?.as_bytes());
        let (tokens, others): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == "token");
        (request.method() == Method::GET && tokens.iter().any(|(_, token)| self.accepts(token)))
            .then(|| {
                let query = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(others)
                    .finish();
                let target =
                    format!("/{}?{query}", request.uri().path().trim_start_matches(['/', '\\']));
                let secure = if self.is_tls { "; Secure" } else { "" };
                let cookie = format!(
                    "{}={}; Path=/; HttpOnly; SameSite=Strict{secure}",
                    self.cookie_name,
                    self.page_key()
                );
                ([(SET_COOKIE, cookie)], Redirect::to(target.trim_end_matches('?'))).into_response()
            })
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
    let bearer = header(request.headers(), AUTHORIZATION.as_str())
        .and_then(|value| value.split_whitespace().last());
    let is_page = request.method().is_safe() && !request.uri().path().starts_with("/api/");
    if bearer.is_some_and(|token| operator.accepts(token))
        || is_page && operator.has_cookie(request.headers())
    {
        next.run(request).await
    } else {
        (StatusCode::UNAUTHORIZED, NEEDS_TOKEN).into_response()
    }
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
