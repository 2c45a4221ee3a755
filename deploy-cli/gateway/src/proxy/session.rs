//! One connection from a bot, and the one place where its policy is applied.

use std::sync::Arc;
use std::time::SystemTime;

use http::{Method, Uri};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, watch};

use super::idle::{IdleClock, InUse};
use super::reply::{self, Failure, Reply};
use super::upstream::Upstream;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::error::BoxError;
use crate::limits::Ledger;
use crate::policy::{Listed, Refusal, RequestLine, Verdict};
use crate::refresh::Refresher;
use crate::reporter::Reporter;
use crate::settings::Settings;

/// What the connections of one bot share.
#[derive(Clone)]
pub struct Context {
    pub settings: watch::Receiver<Arc<Settings>>,
    pub reporter: Reporter,
    pub refresher: Refresher,
    pub ledger: Arc<Ledger>,
    /// Signalled when the bot has as many connections as it may, so that idle ones close.
    pub crowded: Arc<Notify>,
}

pub struct Session {
    context: Context,
    /// What the connection was last allowed to do. It is judged again at each change of policy.
    grant: Mutex<Option<(Arc<Upstream>, Purpose)>>,
    pub idle_clock: IdleClock,
    _slot: OwnedSemaphorePermit,
}

pub enum Purpose {
    /// To open a tunnel, whose requests are each judged in turn.
    Inspect,
    /// To pass bytes on unread.
    Relay,
    Request(Box<RequestLine>),
}

impl Session {
    pub fn new(context: Context, slot: OwnedSemaphorePermit) -> Arc<Self> {
        Arc::new(Self {
            context,
            grant: Mutex::default(),
            idle_clock: IdleClock::start(),
            _slot: slot,
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.context.settings.borrow().clone()
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.context.ledger
    }

    /// Runs a part of the connection until it ends, is no longer allowed, or must make way.
    pub fn spawn(
        self: Arc<Self>,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) {
        tokio::spawn(async move {
            tokio::select! {
                () = self.revoked() => {}
                () = self.displaced() => {}
                outcome = work => if let Err(error) = outcome {
                    tracing::debug!(error, "a connection ended early");
                }
            }
        });
    }

    pub async fn begin_request(&self) -> InUse {
        let in_use = self.idle_clock.begin_use();
        // The last request is over, so a change should get this one a 403, not a closed socket.
        *self.grant.lock() = None;
        self.context.refresher.refresh().await;
        in_use
    }

    /// Finds a destination. One that the policy does not list is never looked up.
    pub async fn locate(&self, to: &Destination, scheme: &str) -> Result<Arc<Upstream>, Failure> {
        let settings = self.settings();
        let route = settings.route(to);
        list(&settings, to, route.is_some())?;
        Ok(Upstream::find(to, route, settings.proxy(to, scheme)).await?.into())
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

    /// Returns once a change of policy forbids what the connection was last allowed to do.
    async fn revoked(&self) {
        let mut settings = self.context.settings.clone();
        while self.is_still_allowed() && settings.changed().await.is_ok() {}
    }

    fn is_still_allowed(&self) -> bool {
        let grant = self.grant.lock();
        let Some((upstream, purpose)) = &*grant else { return true };
        let Err(refusal) = judge(&self.settings(), upstream, purpose) else { return true };
        // Closing a connection that carries nothing denies the bot nothing.
        if self.idle_clock.is_in_use() {
            let request = match purpose {
                Purpose::Request(line) => Some((&line.method, line.path.as_str())),
                Purpose::Inspect | Purpose::Relay => None,
            };
            let reason = format!("cut off by a change of policy: {}", refusal.reason);
            self.report(&upstream.destination, request, Refusal { reason, ..refusal });
        }
        false
    }

    /// Returns once the bot needs room for a new connection while this one is idle.
    async fn displaced(&self) {
        loop {
            self.context.crowded.notified().await;
            if self.idle_clock.is_idle() {
                return;
            }
        }
    }

    /// The reply to a request that failed. A refusal is also reported.
    pub fn fail(&self, to: &Destination, method: &Method, uri: &Uri, failure: Failure) -> Reply {
        let (reply, refusal, turn) = match failure {
            Failure::Unreachable(error) => return reply::unreachable(to, &*error),
            Failure::Refused(refusal) => {
                (reply::refused(&self.settings(), &refusal), refusal, None)
            }
            Failure::Limited { refusal, turn } => (reply::limited(&refusal), refusal, turn),
        };
        let request = (method != Method::CONNECT).then(|| (method, uri.path()));
        let denial = Denial { turn, ..denial(to, request, refusal) };
        self.context.reporter.report(&self.settings().bot, denial);
        reply
    }

    pub fn report(&self, to: &Destination, request: Option<(&Method, &str)>, refusal: Refusal) {
        self.context.reporter.report(&self.settings().bot, denial(to, request, refusal));
    }
}

fn denial(to: &Destination, request: Option<(&Method, &str)>, refusal: Refusal) -> Denial {
    Denial {
        time: SystemTime::now(),
        host: to.host.to_string(),
        port: Some(to.port),
        rule: refusal.rule,
        reason: refusal.reason,
        method: request.map(|(method, _)| format!("{:.32}", method.as_str())),
        path: request.map(|(_, path)| format!("{path:.1024}")),
        turn: None,
    }
}

fn list<'a>(
    settings: &'a Settings,
    to: &Destination,
    is_routed: bool,
) -> Result<Listed<'a>, Refusal> {
    let closed = || Refusal::by_default("this bot's policy cannot be read, so it reaches nothing");
    settings.policy.as_ref().ok_or_else(closed)?.list(to, is_routed)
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
    let admitted = list(settings, to, is_routed)?.admit(&upstream.ips(), is_routed)?;
    match purpose {
        Purpose::Inspect => Ok(None),
        // A secret can be added only to a request that the gateway reads.
        Purpose::Relay if admitted.skips_tls() && !settings.has_secret_for(to) => Ok(None),
        Purpose::Relay => Err(Refusal::by_default(format!("requests to {to} must be read"))),
        Purpose::Request(line) => match admitted.judge(line) {
            Verdict::Allow => Ok(None),
            Verdict::Audit(refusal) => Ok(Some(refusal)),
            Verdict::Deny(refusal) => Err(refusal),
        },
    }
}
