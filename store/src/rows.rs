//! The columns of stored records, in memory and in Parquet alike.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, ListArray, ListBuilder, RecordBatch, StringArray,
    StringBuilder, UInt32Builder, UInt64Array,
};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt32Type};
use swarm_model::time::Nanos;
use swarm_model::{Head, Kind, Purpose, Role, ServiceTier, Source, SpanId, Status, TraceId};

use crate::column::{Column, Instant, Named, Text};
use crate::{Result, Seq};

/// The columns that [`Rows`] does not need, which hold the body. They come last.
pub const BODY: &str = "body";
pub(crate) const PIECES: &str = "pieces";
/// With a record's pieces, these columns hold all of its text.
pub(crate) const TEXT_COLUMNS: [&str; 3] = ["as_sent", "name", BODY];

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let columns = RowsBuilder::for_request_of(0).columns();
    let field =
        |(name, values): &(&str, ArrayRef)| Field::new(*name, values.data_type().clone(), true);
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))))
});

/// The text columns that have few distinct values.
pub const DICTIONARY_COLUMNS: [&str; 9] =
    ["bot", "name", "kind", "source", "status", "model", "provider", "tool_name", "purpose"];

pub(crate) static SCHEMA_WITH_DICTIONARIES: LazyLock<SchemaRef> = LazyLock::new(|| {
    let field = |field: &FieldRef| match DICTIONARY_COLUMNS.contains(&field.name().as_str()) {
        true => {
            Arc::new(Field::new_dictionary(field.name(), DataType::Int32, DataType::Utf8, true))
        }
        false => field.clone(),
    };
    Arc::new(Schema::new(Vec::from_iter(SCHEMA.fields().iter().map(field))))
});

pub fn head_columns() -> Vec<usize> {
    Vec::from_iter(0..SCHEMA.fields().len() - 2)
}

pub(crate) fn all_columns() -> Vec<usize> {
    Vec::from_iter(0..SCHEMA.fields().len())
}

/// Declares the columns. Those under `head` each hold the field of [`Head`] that follows the `=`.
macro_rules! columns {
    (
        record { $($own:ident: $own_type:ty,)+ }
        head { $($name:ident: $type:ty = $($field:ident).+,)+ }
    ) => {
        columns!($($own: $own_type,)+ $($name: $type,)+);

        impl RowsBuilder {
            fn push_fields(&mut self, row: usize, head: &Head<&str>) {
                $(<$type>::write(&mut self.$name, row, head.$($field).+);)+
            }
        }

        impl Rows {
            fn fields(&self, row: usize) -> Head<&str> {
                let mut head = Head::default();
                $(head.$($field).+ = <$type>::read(&self.$name, row);)+
                head
            }
        }
    };
    ($($name:ident: $type:ty,)+) => {
        pub(crate) struct RowsBuilder {
            $($name: <$type as Column>::Builder,)+
            body: StringBuilder,
            pieces: ListBuilder<UInt32Builder>,
        }

        impl RowsBuilder {
            pub fn for_request_of(bytes: usize) -> Self {
                let rows = (bytes / 400).min(512);
                Self {
                    $($name: <$type>::builder(rows),)+
                    body: StringBuilder::with_capacity(rows, bytes.min(512 * rows)),
                    pieces: ListBuilder::with_capacity(UInt32Builder::with_capacity(2 * rows), rows),
                }
            }

            fn columns(mut self) -> Vec<(&'static str, ArrayRef)> {
                let rows = self.len();
                $(<$type>::fill_up(&mut self.$name, rows);)+
                vec![
                    $((stringify!($name), ArrayBuilder::finish(&mut self.$name)),)+
                    (BODY, ArrayBuilder::finish(&mut self.body)),
                    (PIECES, ArrayBuilder::finish(&mut self.pieces)),
                ]
            }
        }

        /// A batch of records, read one head at a time.
        pub struct Rows { $($name: <$type as Column>::Array,)+ }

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

// To add a column, add its line under `head`, and raise `READING_VERSION`.
columns! {
    record {
        seq: u64,
        received: Instant,
        // The end, counted from the start if there is one. It packs smaller than an instant.
        duration_ns: Option<i64>,
        // JSON of the ids, name, times and status that were sent, where the head differs from them.
        as_sent: Option<Text>,
    }
    head {
        trace_id: TraceId = trace_id,
        span_id: SpanId = span_id,
        parent_span_id: Option<SpanId> = parent_span_id,
        sender: Option<Text> = sender,
        service: Text = service,
        bot: Text = bot,
        name: Text = name,
        kind: Named<Kind> = kind,
        source: Named<Source> = source,
        start_time: Option<Instant> = start_time,
        time_estimated: bool = time_estimated,
        trace_id_guessed: bool = trace_id_guessed,
        status: Named<Status> = status,
        session_id: Option<Text> = session_id,
        turn_key: Option<Text> = turn_key,
        model: Option<Text> = model,
        provider: Option<Text> = provider,
        input_tokens: Option<i64> = usage.input_tokens,
        output_tokens: Option<i64> = usage.output_tokens,
        cache_read_tokens: Option<i64> = usage.cache_read_tokens,
        cache_write_tokens: Option<i64> = usage.cache_write_tokens,
        stated_cost_usd: Option<f64> = stated_cost_usd,
        tool_name: Option<Text> = tool_name,
        tool_call_id: Option<Text> = tool_call_id,
        has_content: bool = has_content,
        instance: Option<u64> = instance,
        scope: Option<u64> = scope,
        role: Option<Named<Role>> = role,
        purpose: Named<Purpose> = purpose,
        is_cut: bool = is_cut,
        response_id: Option<Text> = response_id,
        reasoning_tokens: Option<i64> = usage.reasoning_tokens,
        hour_cache_write_tokens: Option<u32> = billing.hour_cache_write_tokens,
        audio_input_tokens: Option<u32> = billing.audio_input_tokens,
        audio_output_tokens: Option<u32> = billing.audio_output_tokens,
        call_count: Option<u32> = billing.call_count,
        service_tier: Option<Named<ServiceTier>> = billing.service_tier,
        revision: Option<u32> = revision,
    }
}

/// What a record holds besides its head.
#[derive(Default)]
pub(crate) struct Remainder<'a> {
    pub received: Nanos,
    pub as_sent: Option<&'a str>,
    pub body: &'a str,
    pub pieces: &'a [u32],
}

impl RowsBuilder {
    pub fn len(&self) -> usize {
        self.seq.len()
    }

    /// Adds a record. Its `seq` is its position, until the store admits it.
    pub fn push(&mut self, head: &Head<&str>, remainder: &Remainder<'_>) {
        let row = self.len();
        self.seq.append_value(row as Seq);
        self.received.append_value(remainder.received);
        self.duration_ns.append_option(head.end_time.map(|end| end - head.start_time.unwrap_or(0)));
        <Option<Text>>::write(&mut self.as_sent, row, remainder.as_sent);
        self.push_fields(row, head);
        self.body.append_value(remainder.body);
        self.pieces.values().append_slice(remainder.pieces);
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
        let mut head = self.fields(row);
        let duration = <Option<i64>>::read(&self.duration_ns, row);
        head.end_time = duration.map(|duration| head.start_time.unwrap_or(0) + duration);
        head
    }

    pub(crate) fn as_sent(&self, row: usize) -> Option<&str> {
        <Option<Text>>::read(&self.as_sent, row)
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

    fn all_references(&self) -> &'a [u32] {
        self.pieces.values().as_primitive::<UInt32Type>().values()
    }
}

/// Heads in the stored columns, with empty bodies.
pub fn of_heads<'a>(heads: impl Iterator<Item = Head<&'a str>>) -> RecordBatch {
    let mut rows = RowsBuilder::for_request_of(0);
    heads.for_each(|head| rows.push(&head, &Remainder::default()));
    rows.finish()
}

/// The `seq` column of a batch that starts with it.
pub fn seqs(batch: &RecordBatch) -> &[Seq] {
    batch.column(0).as_primitive::<arrow::datatypes::UInt64Type>().values()
}

/// Puts a `seq` column before the others, counting on from `next`.
pub(crate) fn with_counted_seqs(batch: RecordBatch, next: &mut Seq) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    let first = *next;
    *next += rows as Seq;
    columns.insert(0, Arc::new(UInt64Array::from(Vec::from_iter(first..*next))));
    let fields = SCHEMA.fields().iter().take(1).chain(schema.fields()).cloned();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(Vec::from_iter(fields))), columns)?)
}

/// Adds `base` to the `seq` column of a batch that starts with it.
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
