//! The ingest ports. They serve no reads.

mod admission;
mod atof;
mod grpc;
mod heartbeat;
mod http;
mod logs;

use std::sync::Arc;

use ::http::HeaderMap;
use ::http::header::{AUTHORIZATION, ORIGIN};
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use prost::Message;
use swarm_formats::Decoded;
use swarm_model::{Source, time};

use self::admission::{Admission, Share};
use crate::tokens::PREFIX;
use crate::{Intake, Receipt, Refusal, Tokens};

/// Who may send to a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Anyone,
    TokenHolders,
}

/// Makes the routes of each listener. They all share one memory budget.
#[derive(Clone)]
pub struct Receiver(Arc<Shared>);

struct Shared {
    intake: Arc<Intake>,
    tokens: Tokens,
    admission: Admission,
    atof_streams: atof::Streams,
}

/// One listener's state.
#[derive(Clone)]
struct Port {
    shared: Arc<Shared>,
    access: Access,
}

impl Receiver {
    pub fn new(intake: Arc<Intake>) -> Self {
        let tokens = Tokens::new(&intake.folder);
        Self(Arc::new(Shared {
            intake,
            tokens,
            admission: Admission::default(),
            atof_streams: Default::default(),
        }))
    }

    /// OTLP/HTTP, ATIF, ATOF and heartbeats.
    pub fn http(&self, access: Access) -> Router {
        self.serve(http::routes(), access)
    }

    pub fn grpc(&self, access: Access) -> Router {
        self.serve(grpc::routes(), access)
    }

    fn serve(&self, routes: Router<Port>, access: Access) -> Router {
        let port = Port { shared: self.0.clone(), access };
        routes.layer(middleware::from_fn_with_state(port.clone(), see_through)).with_state(port)
    }
}

/// Goes on with a request even if its sender hangs up, so that it is either stored or counted.
async fn see_through(State(port): State<Port>, request: Request, next: Next) -> Response {
    let outcome = tokio::spawn(next.run(request)).await;
    outcome.unwrap_or_else(|panic| port.answer(http::Encoding::Json, Err(panic.into())))
}

impl Port {
    /// The bot that a request's token belongs to, with the body if it may be read.
    fn identify(&self, headers: &HeaderMap, body: Body) -> Result<(Option<String>, Body), Refusal> {
        match self.sender(headers) {
            Ok(sender) => Ok((sender, body)),
            Err(refusal) => {
                admission::discard(body);
                Err(refusal)
            }
        }
    }

    fn sender(&self, headers: &HeaderMap) -> Result<Option<String>, Refusal> {
        // Browsers send this with every POST, and exporters never do.
        if headers.contains_key(ORIGIN) {
            return Err(Refusal::FromWebPage);
        }
        let token = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_whitespace().last());
        // Another product's key, left in an exporter's settings, is no claim to be anyone.
        match token.filter(|token| token.starts_with(PREFIX)) {
            Some(token) => {
                let owner = self.shared.tokens.owner(token).map_err(|_| Refusal::Busy)?;
                owner.map(Some).ok_or(Refusal::Unauthenticated)
            }
            None if self.access == Access::Anyone => Ok(None),
            None => Err(Refusal::Unauthenticated),
        }
    }

    /// Decodes and stores off the async threads.
    async fn work(
        &self,
        share: Share,
        store: impl FnOnce(&Shared) -> Result<Receipt, Refusal> + Send + 'static,
    ) -> Result<Receipt, Refusal> {
        let shared = self.shared.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _held = share;
            store(&shared)
        });
        task.await?
    }

    fn count(&self, refusal: &Refusal) {
        self.shared.intake.metrics.count_refusal(refusal);
    }
}

impl Shared {
    fn store_decoded(
        &self,
        decoded: Decoded,
        sender: Option<&str>,
        source: Source,
    ) -> Result<Receipt, Refusal> {
        let Decoded { request, notes } = decoded;
        let encoded = request.encode_to_vec();
        drop(request);
        let mut receipt = self.intake.ingest(encoded.into(), sender, source, time::now())?;
        let said = [receipt.message].into_iter().chain(notes).filter(|note| !note.is_empty());
        receipt.message = Vec::from_iter(said).join("; ");
        Ok(receipt)
    }
}

#[cfg(test)]
mod tests {
    use ::http::StatusCode;

    use super::*;
    use crate::Secrets;

    #[tokio::test]
    async fn a_panic_while_storing_asks_the_sender_to_try_again() {
        let folder = tempfile::tempdir().unwrap();
        let intake = Intake::new(folder.path(), Secrets::default(), None).unwrap();
        let port = Port { shared: Receiver::new(intake.into()).0, access: Access::Anyone };
        let stored = port.work(Share::default(), |_| panic!("on purpose")).await;
        let response = port.answer(http::Encoding::Json, stored);
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
