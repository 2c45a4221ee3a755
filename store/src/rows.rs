//! The columns of stored records, in memory and in Parquet alike.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray,
    BooleanBuilder, Float64Array, Float64Builder, Int64Array, Int64Builder, ListArray, ListBuilder,
    RecordBatch, StringArray, StringBuilder, TimestampNanosecondArray, TimestampNanosecondBuilder,
    UInt32Builder, UInt64Array, UInt64Builder,
};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt32Type};
use swarm_model::time::Nanos;
use swarm_model::{Head, Kind, Source, SpanId, Status, TraceId, Usage};

use crate::{Result, Seq};

/// The columns that [`Rows`] does not need, which hold the body. They come last.
pub(crate) const BODY: &str = "body";
pub(crate) const PIECES: &str = "pieces";

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let columns = RowsBuilder::for_request_of(0).columns();
    let field =
        |(name, values): &(&str, ArrayRef)| Field::new(*name, values.data_type().clone(), true);
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))))
});

/// The text columns that have few distinct values.
pub const LABELS: [&str; 8] =
    ["bot", "name", "kind", "source", "status", "model", "provider", "tool_name"];

pub(crate) static SCHEMA_WITH_VIEWS: LazyLock<SchemaRef> = LazyLock::new(|| {
    let field = |field: &FieldRef| match LABELS.contains(&field.name().as_str()) {
        true => Arc::new(Field::new(field.name(), DataType::Utf8View, true)),
        false => field.clone(),
    };
    Arc::new(Schema::new(Vec::from_iter(SCHEMA.fields().iter().map(field))))
});

pub fn head_columns() -> Vec<usize> {
    Vec::from_iter(0..SCHEMA.fields().len() - 2)
}

/// Declares each column of a head once: its name, its builder and its array.
macro_rules! columns {
    ($($name:ident: $array:ty = $builder:ty,)+) => {
        pub(crate) struct RowsBuilder {
            $($name: $builder,)+
            body: StringBuilder,
            pieces: ListBuilder<UInt32Builder>,
        }

        impl RowsBuilder {
            pub fn for_request_of(bytes: usize) -> Self {
                let rows = (bytes / 400).min(512);
                Self {
                    $($name: <$builder as WithRoom>::with_room(rows),)+
                    body: StringBuilder::with_capacity(rows, bytes.min(512 * rows)),
                    pieces: ListBuilder::with_capacity(UInt32Builder::with_capacity(2 * rows), rows),
                }
            }

            fn columns(mut self) -> Vec<(&'static str, ArrayRef)> {
                vec![
                    $((stringify!($name), ArrayBuilder::finish(&mut self.$name)),)+
                    (BODY, ArrayBuilder::finish(&mut self.body)),
                    (PIECES, ArrayBuilder::finish(&mut self.pieces)),
                ]
            }
        }

        /// A batch of records, read one head at a time.
        pub struct Rows { $($name: $array,)+ }

        impl Rows {
            /// `batch` starts with the columns of [`SCHEMA`]; those of the body may be left off.
            pub fn new(batch: &RecordBatch) -> Self {
                let mut columns = batch.columns().iter();
                let mut next = || columns.next().expect("a column for each field").to_data();
                Self { $($name: next().into(),)+ }
            }
        }
    };
}

columns! {
    seq: UInt64Array = UInt64Builder,
    received: TimestampNanosecondArray = TimestampNanosecondBuilder,
    trace_id: BinaryArray = BinaryBuilder,
    span_id: UInt64Array = UInt64Builder,
    parent_span_id: UInt64Array = UInt64Builder,
    sender: StringArray = StringBuilder,
    service: StringArray = StringBuilder,
    bot: StringArray = StringBuilder,
    name: StringArray = StringBuilder,
    kind: StringArray = StringBuilder,
    source: StringArray = StringBuilder,
    start_time: TimestampNanosecondArray = TimestampNanosecondBuilder,
    // The end, counted from the start if there is one. It packs smaller than an instant.
    duration_ns: Int64Array = Int64Builder,
    time_estimated: BooleanArray = BooleanBuilder,
    trace_id_guessed: BooleanArray = BooleanBuilder,
    status: StringArray = StringBuilder,
    session_id: StringArray = StringBuilder,
    turn_key: StringArray = StringBuilder,
    model: StringArray = StringBuilder,
    provider: StringArray = StringBuilder,
    input_tokens: Int64Array = Int64Builder,
    output_tokens: Int64Array = Int64Builder,
    cache_read_tokens: Int64Array = Int64Builder,
    cache_write_tokens: Int64Array = Int64Builder,
    stated_cost_usd: Float64Array = Float64Builder,
    tool_name: StringArray = StringBuilder,
    tool_call_id: StringArray = StringBuilder,
    has_content: BooleanArray = BooleanBuilder,
}

impl RowsBuilder {
    pub fn len(&self) -> usize {
        self.seq.len()
    }

    /// Adds a record. Its `seq` is its position, until the store admits it.
    pub fn push(&mut self, head: &Head<&str>, received: Nanos, body: &str, pieces: &[u32]) {
        self.seq.append_value(self.len() as Seq);
        self.received.append_value(received);
        self.trace_id.append_value(head.trace_id.to_bytes());
        self.span_id.append_value(head.span_id.0);
        self.parent_span_id.append_option(head.parent_span_id.map(|id| id.0));
        self.sender.append_option(head.sender);
        self.service.append_value(head.service);
        self.bot.append_value(head.bot);
        self.name.append_value(head.name);
        self.kind.append_value(head.kind.name());
        self.source.append_value(head.source.name());
        self.start_time.append_option(head.start_time);
        self.duration_ns.append_option(head.end_time.map(|end| end - head.start_time.unwrap_or(0)));
        self.time_estimated.append_value(head.time_estimated);
        self.trace_id_guessed.append_value(head.trace_id_guessed);
        self.status.append_value(head.status.name());
        self.session_id.append_option(head.session_id);
        self.turn_key.append_option(head.turn_key);
        self.model.append_option(head.model);
        self.provider.append_option(head.provider);
        self.input_tokens.append_option(head.usage.input_tokens);
        self.output_tokens.append_option(head.usage.output_tokens);
        self.cache_read_tokens.append_option(head.usage.cache_read_tokens);
        self.cache_write_tokens.append_option(head.usage.cache_write_tokens);
        self.stated_cost_usd.append_option(head.stated_cost_usd);
        self.tool_name.append_option(head.tool_name);
        self.tool_call_id.append_option(head.tool_call_id);
        self.has_content.append_value(head.has_content);
        self.body.append_value(body);
        self.pieces.values().append_slice(pieces);
        self.pieces.append(true);
    }

    pub fn finish(self) -> RecordBatch {
        let shrunk = |(_, mut column): (_, ArrayRef)| {
            column.shrink_to_fit();
            column
        };
        batch(self.columns().into_iter().map(shrunk).collect())
    }
}

impl Rows {
    pub fn count(&self) -> usize {
        self.seq.len()
    }

    pub fn seq(&self, row: usize) -> Seq {
        self.seq.value(row)
    }

    pub fn received(&self, row: usize) -> Nanos {
        self.received.value(row)
    }

    pub fn head(&self, row: usize) -> Head<&str> {
        let start_time = optional(&self.start_time, row);
        Head {
            trace_id: TraceId::from_bytes(self.trace_id.value(row)).unwrap_or_default(),
            span_id: SpanId(self.span_id.value(row)),
            parent_span_id: optional(&self.parent_span_id, row).map(SpanId),
            sender: optional(&self.sender, row),
            service: self.service.value(row),
            bot: self.bot.value(row),
            name: self.name.value(row),
            kind: Kind::from_name(self.kind.value(row)).unwrap_or_default(),
            source: Source::from_name(self.source.value(row)).unwrap_or_default(),
            start_time,
            end_time: optional(&self.duration_ns, row).map(|ns| start_time.unwrap_or(0) + ns),
            time_estimated: self.time_estimated.value(row),
            trace_id_guessed: self.trace_id_guessed.value(row),
            status: Status::from_name(self.status.value(row)).unwrap_or_default(),
            session_id: optional(&self.session_id, row),
            turn_key: optional(&self.turn_key, row),
            model: optional(&self.model, row),
            provider: optional(&self.provider, row),
            usage: Usage {
                input_tokens: optional(&self.input_tokens, row),
                output_tokens: optional(&self.output_tokens, row),
                cache_read_tokens: optional(&self.cache_read_tokens, row),
                cache_write_tokens: optional(&self.cache_write_tokens, row),
            },
            stated_cost_usd: optional(&self.stated_cost_usd, row),
            tool_name: optional(&self.tool_name, row),
            tool_call_id: optional(&self.tool_call_id, row),
            has_content: self.has_content.value(row),
        }
    }
}

/// The body columns of a batch that ends with them.
pub(crate) struct Bodies<'a> {
    pub json: &'a StringArray,
    pub pieces: &'a ListArray,
}

impl<'a> Bodies<'a> {
    pub fn of(batch: &'a RecordBatch) -> Self {
        let last = batch.num_columns() - 1;
        Self { json: batch.column(last - 1).as_string(), pieces: batch.column(last).as_list() }
    }

    pub fn references(&self, row: usize) -> &'a [u32] {
        let ends = self.pieces.value_offsets();
        &self.all_references()[ends[row] as usize..ends[row + 1] as usize]
    }

    pub fn all_references(&self) -> &'a [u32] {
        self.pieces.values().as_primitive::<UInt32Type>().values()
    }
}

/// Heads in the stored columns, with empty bodies.
pub fn of_heads<'a>(heads: impl Iterator<Item = Head<&'a str>>) -> RecordBatch {
    let mut rows = RowsBuilder::for_request_of(0);
    heads.for_each(|head| rows.push(&head, 0, "", &[]));
    rows.finish()
}

/// The `seq` column of a batch that starts with it.
pub fn seqs(batch: &RecordBatch) -> &[Seq] {
    batch.column(0).as_primitive::<arrow::datatypes::UInt64Type>().values()
}

/// Adds `base` to that column.
pub(crate) fn renumbered(batch: RecordBatch, base: Seq) -> Result<RecordBatch> {
    if base == 0 {
        return Ok(batch);
    }
    let seqs = UInt64Array::from_iter_values(seqs(&batch).iter().map(|seq| base + seq));
    let (schema, mut columns, _) = batch.into_parts();
    columns[0] = Arc::new(seqs);
    Ok(RecordBatch::try_new(schema, columns)?)
}

pub(crate) fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    RecordBatch::try_new(SCHEMA.clone(), columns).expect("the schema is made from these columns")
}

fn optional<A: arrow::array::ArrayAccessor>(column: A, row: usize) -> Option<A::Item> {
    column.is_valid(row).then(|| column.value(row))
}

/// A builder's default size is far too large for a request of one span.
trait WithRoom {
    fn with_room(rows: usize) -> Self;
}

impl<T: arrow::datatypes::ArrowPrimitiveType> WithRoom for arrow::array::PrimitiveBuilder<T> {
    fn with_room(rows: usize) -> Self {
        Self::with_capacity(rows)
    }
}

impl<T: arrow::datatypes::ByteArrayType> WithRoom for arrow::array::GenericByteBuilder<T> {
    fn with_room(rows: usize) -> Self {
        Self::with_capacity(rows, 16 * rows)
    }
}

impl WithRoom for BooleanBuilder {
    fn with_room(rows: usize) -> Self {
        Self::with_capacity(rows)
    }
}
