//! One connection from a bot, and the one place where its policy is applied.

use std::sync::Arc;
use std::time::SystemTime;

use http::{Method, Uri};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::reply::{self, Failure, Reply};
use super::upstream::Upstream;
use crate::BoxError;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::policy::{Asked, Refusal, Verdict};
use crate::process::Refresher;
use crate::reporter::Reporter;
use crate::settings::Settings;

/// What the connections of one bot share.
#[derive(Clone)]
pub struct Context {
    pub settings: watch::Receiver<Arc<Settings>>,
    pub reporter: Reporter,
    pub refresher: Refresher,
}

pub struct Session {
    context: Context,
    /// What the connection was last allowed to do. It is judged again at each change of policy.
    grant: Mutex<Option<(Arc<Upstream>, Purpose)>>,
    _place: OwnedSemaphorePermit,
}

pub enum Purpose {
    /// To open a tunnel, whose requests are each judged in turn.
    Inspect,
    /// To pass bytes on unread.
    Relay,
    Request(Box<Asked>),
}

impl Session {
    pub fn new(context: Context, place: OwnedSemaphorePermit) -> Arc<Self> {
        Arc::new(Self { context, grant: Mutex::default(), _place: place })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.context.settings.borrow().clone()
    }

    /// Runs a part of the connection until it ends, or is no longer allowed.
    pub fn spawn(
        self: Arc<Self>,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) {
        tokio::spawn(async move {
            tokio::select! {
                () = self.revoked() => {}
                outcome = work => if let Err(error) = outcome {
                    tracing::debug!(error, "a connection ended early");
                }
            }
        });
    }

    pub async fn begin_request(&self) {
        // The last request is over, so a change should get this one a 403, not a closed socket.
        *self.grant.lock() = None;
        self.context.refresher.refresh().await;
    }

    /// Finds a destination. One that the policy does not list is never looked up.
    pub async fn locate(&self, to: &Destination) -> Result<Arc<Upstream>, Failure> {
        let settings = self.settings();
        let route = settings.route(to);
        settings.policy.list(to, route.is_some())?;
        Ok(Upstream::find(to, route).await?.into())
    }

    /// Returns the settings under which `purpose` is allowed.
    pub fn authorize(
        &self,
        upstream: &Arc<Upstream>,
        purpose: Purpose,
    ) -> Result<Arc<Settings>, Refusal> {
        // Locked first, so that a change cannot fall between the judgement and its record.
        let mut grant = self.grant.lock();
        let settings = self.settings();
        if let Some(Refusal { rule, reason }) = judge(&settings, upstream, &purpose)? {
            let (bot, host) = (&settings.bot, &upstream.destination.host);
            tracing::warn!(bot, %host, rule, reason, "let through by `enforcement: audit`");
        }
        *grant = Some((upstream.clone(), purpose));
        Ok(settings)
    }

    async fn revoked(&self) {
        let mut settings = self.context.settings.clone();
        let is_allowed = || {
            let grant = self.grant.lock();
            grant
                .iter()
                .all(|(upstream, purpose)| judge(&self.settings(), upstream, purpose).is_ok())
        };
        while is_allowed() && settings.changed().await.is_ok() {}
    }

    /// The reply to a request that failed. A refusal is also reported.
    pub fn fail(&self, to: &Destination, method: &Method, uri: &Uri, failure: Failure) -> Reply {
        match failure {
            Failure::Unreachable(error) => reply::unreachable(to, &*error),
            Failure::Refused(refusal) => {
                let reply = reply::refused(&self.settings(), &refusal);
                self.report(to, (method != Method::CONNECT).then(|| (method, uri.path())), refusal);
                reply
            }
        }
    }

    pub fn report(&self, to: &Destination, request: Option<(&Method, &str)>, refusal: Refusal) {
        let denial = Denial {
            time: SystemTime::now(),
            host: to.host.to_string(),
            port: Some(to.port),
            rule: refusal.rule,
            reason: refusal.reason,
            method: request.map(|(method, _)| format!("{:.32}", method.as_str())),
            path: request.map(|(_, path)| format!("{path:.1024}")),
        };
        self.context.reporter.report(&self.settings().bot, denial);
    }
}

/// If the purpose is allowed, returns any refusal that `enforcement: audit` waived.
fn judge(
    settings: &Settings,
    upstream: &Upstream,
    purpose: &Purpose,
) -> Result<Option<Refusal>, Refusal> {
    let (to, is_routed) = (&upstream.destination, upstream.route.is_some());
    if settings.route(to) != upstream.route.as_ref() {
        return Err(Refusal::by_default(format!("the route to {to} has changed; connect again")));
    }
    let admitted = settings.policy.list(to, is_routed)?.admit(&upstream.ips(), is_routed)?;
    match purpose {
        Purpose::Inspect => Ok(None),
        // A secret can be added only to a request that the gateway reads.
        Purpose::Relay if admitted.skips_tls() && !settings.has_secret_for(to) => Ok(None),
        Purpose::Relay => Err(Refusal::by_default(format!("requests to {to} must be read"))),
        Purpose::Request(asked) => match admitted.judge(asked) {
            Verdict::Allow => Ok(None),
            Verdict::Audit(refusal) => Ok(Some(refusal)),
            Verdict::Deny(refusal) => Err(refusal),
        },
    }
}
