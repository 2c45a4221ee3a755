//! Turns and calls as rows of `schema.sql`, in the order of its columns.

use rusqlite::types::{FromSql, Type};
use rusqlite::{Connection, Params, Row, params};
use serde::{Deserialize, Serialize};
use swarm_model::hermes::{self, HandoffToken};
use swarm_model::{Kind, SpanId, TraceId, Usage};
use swarm_stitcher::{
    Call, Cause, Claim, Form, Group, Link, Merged, Outcome, Text, Totals, Turn, TurnId, TurnStatus,
};

use crate::members::{self, Member};
use crate::{Result, Revision};

/// A turn as it is kept: with excerpts of its texts, and the records of its spans.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredTurn {
    pub turn: Turn,
    pub tree_id: TurnId,
    pub revision: Revision,
    pub(crate) is_nested: bool,
    pub(crate) packed_members: Vec<u8>,
}

impl StoredTurn {
    /// In order of start.
    pub fn members(&self) -> Vec<Member> {
        members::decode(&self.packed_members)
    }
}

pub(crate) fn sql(id: SpanId) -> i64 {
    id.0.cast_signed()
}

pub(crate) fn id(number: i64) -> SpanId {
    SpanId(number.cast_unsigned())
}

pub(crate) fn halves(trace: TraceId) -> (i64, i64) {
    ((trace.0 >> 64) as i64, sql(trace.tail()))
}

fn trace(head: i64, tail: i64) -> TraceId {
    TraceId(u128::from(head.cast_unsigned()) << 64 | u128::from(tail.cast_unsigned()))
}

/// What a handoff token and the call that it names have in common.
pub(crate) fn token_key(bot: &str, tool_call_id: &str) -> i64 {
    hermes::digest(&format!("{bot}\n{tool_call_id}")).cast_signed()
}

/// Runs a statement that will be run again.
pub(crate) fn run(db: &Connection, statement: &str, values: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(statement)?.execute(values)?)
}

pub(crate) fn select<T>(
    db: &Connection,
    query: &str,
    values: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(db.prepare_cached(query)?.query_map(values, read)?.collect::<rusqlite::Result<_>>()?)
}

pub(crate) fn ids(db: &Connection, query: &str, values: impl Params) -> Result<Vec<SpanId>> {
    select(db, query, values, |row| row.get(0).map(id))
}

/// The turns that `rest` selects, which follows `WHERE`.
pub(crate) fn turns(db: &Connection, rest: &str, values: impl Params) -> Result<Vec<StoredTurn>> {
    select(db, &format!("SELECT * FROM turns WHERE {rest}"), values, read_turn)
}

pub(crate) fn turn(db: &Connection, turn_id: TurnId) -> Result<Option<StoredTurn>> {
    Ok(turns(db, "id = ?", [sql(turn_id)])?.pop())
}

/// The calls that `rest` selects, each with the turn that was inferred for it.
pub(crate) fn calls(
    db: &Connection,
    rest: &str,
    values: impl Params,
) -> Result<Vec<(Call, Option<TurnId>)>> {
    select(db, &format!("SELECT * FROM calls WHERE {rest}"), values, read_call)
}

pub(crate) fn insert_turn(
    db: &Connection,
    revision: Revision,
    turn: &Turn,
    group: &Group<'_, '_>,
    packed_members: &[u8],
) -> Result<()> {
    let heads = || group.members.iter().map(|(span, _)| &span.head);
    let (trace_head, trace_tail) = halves(turn.trace_id);
    let (token, link) = match &turn.claim {
        Some(Claim::Token(token)) => (Some(token_key(&token.from_bot, &token.tool_call_id)), None),
        Some(Claim::SpanLink(trace, span)) => (None, Some((halves(*trace), sql(*span)))),
        None => (None, None),
    };
    let is_usual = |(span, is_model_call): &(&Merged<'_>, bool)| match span.head.kind {
        Kind::Llm => *is_model_call && span.head.bot == turn.bot,
        _ => !is_model_call,
    };
    let Totals { usage, .. } = turn.totals;
    let values = params![
        revision,
        sql(turn.turn_id),
        trace_head,
        trace_tail,
        turn.form.name(),
        turn.bot,
        turn.verified,
        turn.session_id,
        turn.start_time,
        turn.end_time - turn.start_time,
        turn.time_estimated,
        turn.message.as_ref().map(Text::excerpt),
        digest(turn.message.as_ref()),
        turn.reply.as_ref().map(Text::excerpt),
        digest(turn.reply.as_ref()),
        turn.status.name(),
        turn.totals.spans,
        turn.totals.errors,
        turn.totals.llm_calls,
        turn.totals.calls_without_usage,
        turn.totals.calls_without_cost,
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        turn.totals.cost_usd,
        token,
        link.map(|((head, _), _)| head),
        link.map(|((_, tail), _)| tail),
        link.map(|(_, span)| span),
        turn.cause.map(|cause| sql(cause.turn_id)),
        turn.cause.map(|cause| sql(cause.span_id)),
        turn.cause.and_then(|cause| cause.link).map(Link::name),
        turn.cause.is_some(),
        heads().map(|head| turn.start_time - head.start()).max(),
        heads().map(|head| head.end() - turn.end_time).max(),
        heads().any(|head| head.trace_id_guessed),
        !group.members.iter().all(is_usual),
        packed_members,
        None::<i64>,
    ];
    insert(db, "turns", values)
}

fn read_turn(row: &Row<'_>) -> rusqlite::Result<StoredTurn> {
    let mut next = Columns { row, position: 0 };
    let revision = next.value()?;
    let (turn_id, trace_id) = (id(next.value()?), trace(next.value()?, next.value()?));
    let (form, bot, verified) = (next.named(Form::from_name)?, next.value()?, next.value()?);
    let (session_id, start_time): (Option<String>, _) = (next.value()?, next.value()?);
    let turn = Turn {
        turn_id,
        trace_id,
        form,
        bot,
        verified,
        start_time,
        end_time: start_time + next.value::<i64>()?,
        time_estimated: next.value()?,
        message: next.text()?,
        reply: next.text()?,
        status: next.named(TurnStatus::from_name)?,
        totals: Totals {
            spans: next.value()?,
            errors: next.value()?,
            llm_calls: next.value()?,
            calls_without_usage: next.value()?,
            calls_without_cost: next.value()?,
            usage: Usage {
                input_tokens: next.value()?,
                output_tokens: next.value()?,
                cache_read_tokens: next.value()?,
                cache_write_tokens: next.value()?,
            },
            cost_usd: next.value()?,
        },
        claim: match (next.value::<Option<i64>>()?, next.value()?, next.value()?, next.value()?) {
            (Some(_), ..) => session_id.as_deref().and_then(HandoffToken::parse).map(Claim::Token),
            (_, Some(head), Some(tail), Some(span)) => {
                Some(Claim::SpanLink(trace(head, tail), id(span)))
            }
            _ => None,
        },
        cause: match (next.value()?, next.value()?, next.value::<Option<String>>()?) {
            (Some(turn), Some(span), link) => Some(Cause {
                turn_id: id(turn),
                span_id: id(span),
                link: link.as_deref().and_then(Link::from_name),
            }),
            _ => None,
        },
        session_id,
    };
    let is_nested = next.value()?;
    // `before`, `after`, `guessed` and `unusual` serve only to select.
    next.position += 4;
    let (packed_members, tree) = (next.value()?, next.value::<Option<i64>>()?);
    Ok(StoredTurn { turn, tree_id: tree.map_or(turn_id, id), revision, is_nested, packed_members })
}

pub(crate) fn insert_call(db: &Connection, call: &Call) -> Result<()> {
    let values = params![
        sql(call.from_turn_id),
        sql(call.call_span_id),
        call.from_bot,
        call.to_bot,
        call.tool_name,
        call.tool_call_id,
        call.start_time,
        call.end_time.map(|end| end - call.start_time),
        call.time_estimated,
        call.message.as_ref().map(Text::excerpt),
        digest(call.message.as_ref()),
        call.reply.as_ref().map(Text::excerpt),
        digest(call.reply.as_ref()),
        call.outcome.name(),
        call.from_turn_ended,
        call.link.name(),
        call.evidence,
        call.tool_call_id.as_ref().map(|call_id| token_key(&call.from_bot, call_id)),
        None::<i64>,
    ];
    insert(db, "calls", values)
}

fn read_call(row: &Row<'_>) -> rusqlite::Result<(Call, Option<TurnId>)> {
    let mut next = Columns { row, position: 0 };
    let start_time = row.get(6)?;
    let call = Call {
        from_turn_id: id(next.value()?),
        call_span_id: id(next.value()?),
        from_bot: next.value()?,
        to_bot: next.value()?,
        tool_name: next.value()?,
        tool_call_id: next.value()?,
        start_time: next.value()?,
        end_time: next
            .value::<Option<i64>>()?
            .map(|length| i64::saturating_add(start_time, length)),
        time_estimated: next.value()?,
        message: next.text()?,
        reply: next.text()?,
        outcome: next.named(Outcome::from_name)?,
        from_turn_ended: next.value()?,
        link: next.named(Link::from_name)?,
        evidence: next.value()?,
    };
    Ok((call, row.get::<_, Option<i64>>(next.position + 1)?.map(id)))
}

fn insert(db: &Connection, table: &str, values: &[&dyn rusqlite::ToSql]) -> Result<()> {
    let statement = format!("INSERT INTO {table} VALUES (?{})", ",?".repeat(values.len() - 1));
    run(db, &statement, values).map(drop)
}

/// Stored only where the excerpt may not be the whole text.
fn digest(text: Option<&Text>) -> Option<i64> {
    text.filter(|text| text.may_be_cut()).map(|text| text.digest.cast_signed())
}

/// Reads a row from left to right.
struct Columns<'r, 's> {
    row: &'r Row<'s>,
    position: usize,
}

impl Columns<'_, '_> {
    fn value<T: FromSql>(&mut self) -> rusqlite::Result<T> {
        self.position += 1;
        self.row.get(self.position - 1)
    }

    fn named<T>(&mut self, from_name: fn(&str) -> Option<T>) -> rusqlite::Result<T> {
        let name = self.value::<String>()?;
        from_name(&name).ok_or(rusqlite::Error::InvalidColumnType(
            self.position - 1,
            name,
            Type::Text,
        ))
    }

    fn text(&mut self) -> rusqlite::Result<Option<Text>> {
        Ok(match (self.value::<Option<String>>()?, self.value::<Option<i64>>()?) {
            (Some(text), Some(digest)) => Some(Text { text, digest: digest.cast_unsigned() }),
            (whole, _) => whole.map(Text::from),
        })
    }
}
