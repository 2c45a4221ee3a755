//! What a model call is known by, so that a second record of it is found in another trace.

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_model::{Head, Purpose, Status};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Form;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct CallMark {
    /// Two records of one call have the same key.
    pub(crate) key: u32,
    /// Set where the key is made of tokens or a failure alone, which two calls may well share.
    setting: Option<Setting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
struct Setting {
    recorder: u32,
    start: Nanos,
    end: Nanos,
    has_response_id: bool,
}

impl CallMark {
    /// The marks of a call in a turn of some form. A lone call has both, since the other record of
    /// it may or may not have an id.
    pub(crate) fn of(
        call: &Head<&str>,
        form: Form,
        is_lone: bool,
    ) -> impl Iterator<Item = Self> + use<> {
        let by_response = Self::by_response(call);
        // A producer that declares its turns is the only instrumentor of its process.
        let needs_usage = is_lone || by_response.is_none() && form != Form::Declared;
        by_response.into_iter().chain(needs_usage.then(|| Self::by_usage(call)).flatten())
    }

    /// The output tokens are left out, since instrumentors add up a stream's differently.
    fn by_response(call: &Head<&str>) -> Option<Self> {
        let tokens = call.usage.input_tokens.or(call.usage.output_tokens)?.cast_unsigned();
        let key = xxh3_64_with_seed(call.response_id?.as_bytes(), tokens) as u32;
        Some(Self { key, setting: None })
    }

    fn by_usage(call: &Head<&str>) -> Option<Self> {
        // A failed call has no tokens, so it is known by its time alone.
        let of_failure = (call.status == Status::Error).then_some((0, 0));
        let (input, output) =
            call.usage.input_tokens.zip(call.usage.output_tokens).or(of_failure)?;
        let tokens = (input.rotate_left(32) ^ output).cast_unsigned();
        let setting = Setting {
            recorder: recorder(call),
            start: call.start(),
            end: call.end(),
            has_response_id: call.response_id.is_some(),
        };
        let key = xxh3_64_with_seed(call.service.as_bytes(), tokens) as u32;
        call.duration().map(|_| Self { key, setting: Some(setting) })
    }

    /// When the call began, where that is part of what it is known by.
    pub(crate) fn start(&self) -> Option<Nanos> {
        Some(self.setting?.start)
    }

    /// Whether this is a second record of the call that `first` records.
    pub(crate) fn repeats(&self, first: &Self) -> bool {
        self.key == first.key
            && self.setting.zip(first.setting).is_none_or(|(inner, outer)| {
                // Both are of one process, so their clocks agree.
                let is_inside = outer.start <= inner.start && inner.end <= outer.end;
                let ids_decide = inner.has_response_id && outer.has_response_id;
                is_inside && inner.recorder != outer.recorder && !ids_decide
            })
    }
}

/// The tokens and the time of one model call. Some logs and traces give nothing else to know it by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct CallTokens {
    pub(crate) input: i64,
    pub(crate) output: Option<i64>,
    pub(crate) is_conversation: bool,
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
}

impl CallTokens {
    pub(crate) fn of(call: &Head<&str>) -> Option<Self> {
        Some(Self {
            input: call.usage.input_tokens?,
            output: call.usage.output_tokens,
            is_conversation: call.purpose == Purpose::Conversation,
            start: call.start(),
            end: call.end(),
        })
    }
}

/// Stands for the instrumentor that made a span.
pub(crate) fn recorder(span: &Head<&str>) -> u32 {
    let scope = xxh3_64_with_seed(span.service.as_bytes(), span.scope.unwrap_or(0));
    // A span's name may hold its model. With no tokens to tell them apart, the failed calls to two
    // models would then pass for two records of one call.
    if span.scope.is_some() && span.status == Status::Error {
        return scope as u32;
    }
    xxh3_64_with_seed(span.name.as_bytes(), scope) as u32
}
