//! Follows a handoff or a model call from its request to the end of its reply, for the ledger.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Response, header};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use swarm_model::{Prices, time};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::idle::InUse;
use crate::destination::Destination;
use crate::error::BoxError;
use crate::limits::{Caller, Handoff, Label, Ledger, Meter, ModelCall, Turn};
use crate::policy::{Refusal, RequestLine};
use crate::settings::Settings;

/// Names the session in which Hermes does the work of a request.
const HERMES_SESSION: &str = "x-hermes-session-id";

pub type RequestBody = BoxBody<Bytes, hyper::Error>;

/// A call that the limits apply to.
pub enum Call {
    Handoff(Handoff),
    Model(Box<Metered>),
}

/// A model call, which is charged when it is dropped, however it ended.
pub struct Metered {
    call: ModelCall,
    /// `None` once the call is known to have failed, and so to have cost nothing.
    meter: Option<Meter>,
    prices: Arc<Prices>,
    model: String,
}

impl Drop for Metered {
    fn drop(&mut self) {
        if let Some(meter) = &mut self.meter {
            self.call.charge(meter.finish(&self.prices, &self.model, time::now()));
        }
    }
}

impl Call {
    /// Enters a request in the ledger if it is a handoff or a model call, unless a limit refuses it.
    pub fn begin(
        ledger: &Arc<Ledger>,
        settings: &Settings,
        to: &Destination,
        line: &RequestLine,
        label: Option<Label>,
        headers: &mut HeaderMap,
    ) -> Result<Option<Self>, Refusal> {
        let caller = Caller { bot: &settings.bot, label, limits: &settings.shared.limits };
        if let Some(receiver) = settings.receiver_of(to, line) {
            // Hermes would otherwise choose a name, and the receiver's calls could not be placed.
            let session = headers.get(HERMES_SESSION).filter(|name| !name.is_empty()).cloned();
            let session = session.unwrap_or_else(|| rand::random::<u64>().into());
            let handoff = ledger.begin_handoff(caller, receiver, Label::id(session.as_bytes()))?;
            headers.insert(HERMES_SESSION, session);
            return Ok(Some(Self::Handoff(handoff)));
        }
        let Some(model) = settings.model_called_by(to, line) else { return Ok(None) };
        // The meter cannot read a compressed reply.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Ok(Some(Self::Model(Box::new(Metered {
            call: ledger.begin_model_call(caller)?,
            meter: Some(Meter::default()),
            prices: settings.shared.prices.clone(),
            model: model.name.clone(),
        }))))
    }

    pub fn turn(&self) -> &Arc<Turn> {
        match self {
            Self::Handoff(handoff) => handoff.turn(),
            Self::Model(metered) => metered.call.turn(),
        }
    }

    /// The body to send on. That of a model call is measured as it goes.
    pub fn measure(&self, body: Incoming) -> RequestBody {
        let Self::Model(metered) = self else { return body.boxed() };
        let sent =
            metered.meter.as_ref().map(|meter| meter.request_bytes.clone()).unwrap_or_default();
        let count = move |frame: Frame<Bytes>| {
            sent.fetch_add(frame.data_ref().map_or(0, Bytes::len) as u64, Ordering::Relaxed);
            frame
        };
        body.map_frame(count).boxed()
    }

    /// Takes note of the head of the reply, or that the server gave none.
    pub fn read_head(&mut self, reply: Option<&Response<Incoming>>) {
        let Self::Model(metered) = self else { return };
        match (reply.filter(|reply| reply.status().is_success()), &mut metered.meter) {
            (Some(reply), Some(meter)) => {
                let kind = reply.headers().get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
                meter.is_stream = kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
            }
            _ => metered.meter = None,
        }
    }

    fn read(&mut self, chunk: &[u8]) {
        if let Self::Model(metered) = self
            && let Some(meter) = &mut metered.meter
        {
            meter.read(chunk);
        }
    }

    fn complete(mut self) {
        if let Self::Handoff(handoff) = &mut self {
            handoff.is_answered = true;
        }
    }
}

/// A server's reply on its way to the bot. It breaks off if the turn that it is for is stopped.
pub struct ReplyBody {
    body: Incoming,
    call: Option<(Call, Pin<Box<WaitForCancellationFutureOwned>>)>,
    _in_use: InUse,
}

impl ReplyBody {
    pub fn new(body: Incoming, call: Option<Call>, in_use: InUse) -> Self {
        let stopped = call.as_ref().map(|call| Box::pin(call.turn().until_stopped()));
        let mut reply = Self { body, call: call.zip(stopped), _in_use: in_use };
        // An empty body is never polled.
        reply.complete_if(reply.body.is_end_stream());
        reply
    }

    fn complete_if(&mut self, has_ended: bool) {
        if let Some((call, _)) = self.call.take_if(|_| has_ended) {
            call.complete();
        }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if let Some((call, stopped)) = &mut this.call
            && stopped.poll_unpin(context).is_ready()
        {
            return Poll::Ready(Some(Err(call.turn().why_stopped().reason.into())));
        }
        let frame = ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()?;
        if let Some((call, _)) = &mut this.call
            && let Some(chunk) = frame.as_ref().and_then(Frame::data_ref)
        {
            call.read(chunk);
        }
        // The call is charged before its last bytes leave, so the bot's next one sees the charge.
        this.complete_if(frame.is_none() || this.body.is_end_stream());
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
