//! Whether the collector could reach each export and the webhook.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use swarm_model::error::Problem;
use swarm_model::text::{one_line, root_cause};
use swarm_server::Destination;
use url::Url;

use super::check::{Check, expect, problem};
use crate::address;
use crate::docker::Docker;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How a proxy says that it did not reach the server.
const NOT_REACHED: [StatusCode; 4] = [
    StatusCode::PROXY_AUTHENTICATION_REQUIRED,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

/// Whether a server answers this process. It sends no key and no body, so nothing is stored.
pub async fn reach(url: &Url) -> Result<(), Problem> {
    let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
    let client = if address::is_loopback(url) { client.no_proxy() } else { client };
    let ask = async { client.build()?.head(url.clone()).send().await };
    let status = ask.await.map_err(|error| problem(root_cause(&error)))?.status();
    expect(!NOT_REACHED.contains(&status), format!("it, or a proxy before it, answered {status}"))
}

/// `docker` is given if swarm is known to run in its containers.
pub(super) async fn check(destination: &Destination, docker: Option<&Docker<'_>>) -> Check {
    // The rest of the URL may be a secret.
    let origin = destination.url.origin().ascii_serialization();
    let claim = format!("the collector reaches {origin}, for {}", destination.name);
    let Some(docker) = docker else {
        let from_here = async { reach(&origin.parse().map_err(problem)?).await };
        let doubt = problem("it answers this machine, but was not tried from a container");
        return match from_here.await {
            Ok(()) => Check::failure(claim, doubt).advisory(),
            Err(failure) => Check::failure(claim, failure),
        };
    };
    let mut failure = match docker.failure_to_reach(&origin).await {
        Ok(None) => return Check::fact(claim),
        Ok(Some(log)) => problem(one_line(log.trim_start_matches("error: "), 400)),
        Err(error) => problem(error),
    };
    if address::is_loopback(&destination.url) && !docker.is_virtual() {
        failure =
            failure.hint("the collector runs in a container, so listen on Docker's bridge too");
    }
    Check::failure(claim, failure)
}
