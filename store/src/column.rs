//! How each type of field is kept in an Arrow column.

use std::marker::PhantomData;

use arrow::array::{
    Array, ArrayBuilder, ArrayData, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder,
    Float64Array, Float64Builder, Int64Array, Int64Builder, StringArray, StringBuilder,
    TimestampNanosecondArray, TimestampNanosecondBuilder, UInt32Array, UInt32Builder, UInt64Array,
    UInt64Builder,
};
use swarm_model::time::Nanos;
use swarm_model::{Kind, Purpose, Role, ServiceTier, Source, SpanId, Status, TraceId};

/// A column that a file lacks is all nulls, which read as `None`, zero, false or empty text.
pub(crate) trait Column {
    type Value<'a>;
    type Builder: ArrayBuilder;
    type Array: Array + From<ArrayData>;

    /// A builder's default size is far too large for a request of one span.
    fn builder(rows: usize) -> Self::Builder;
    /// Rows are written in order. Nulls may be left for the next value, or for `fill_up`, to add.
    fn write(builder: &mut Self::Builder, row: usize, value: Self::Value<'_>);
    /// Adds nulls until there are so many rows.
    fn fill_up(builder: &mut Self::Builder, rows: usize);
    fn read(array: &Self::Array, row: usize) -> Self::Value<'_>;
}

pub(crate) struct Text;
pub(crate) struct Instant;
/// An enum, stored by its variants' names.
pub(crate) struct Named<T>(PhantomData<T>);

/// Implements [`Column`], given how a value is turned into what the array holds, and back.
macro_rules! column {
    ($column:ty: $value:ty, $array:ty, $builder:ty $(, $bytes_per_row:literal)?; $store:expr, $load:expr) => {
        impl Column for $column {
            type Value<'a> = $value;
            type Builder = $builder;
            type Array = $array;

            fn builder(rows: usize) -> Self::Builder {
                <$builder>::with_capacity(rows $(, $bytes_per_row * rows)?)
            }

            #[inline]
            fn write(builder: &mut Self::Builder, _: usize, value: Self::Value<'_>) {
                builder.append_value($store(value));
            }

            #[inline]
            fn fill_up(builder: &mut Self::Builder, rows: usize) {
                if builder.len() < rows {
                    builder.append_nulls(rows - builder.len());
                }
            }

            #[inline]
            fn read(array: &Self::Array, row: usize) -> Self::Value<'_> {
                $load(array.value(row))
            }
        }
    };
}

/// Each enum comes with what to read a name as that only a later version knows.
macro_rules! named_columns {
    ($($name:ident::$unknown:ident),+) => {$(
        column!(Named<$name>: $name, StringArray, StringBuilder, 8;
            $name::name, |name| $name::from_name(name).unwrap_or($name::$unknown));
    )+};
}

column!(Text: &'a str, StringArray, StringBuilder, 16; same, same);
column!(Instant: Nanos, TimestampNanosecondArray, TimestampNanosecondBuilder; same, same);
column!(bool: bool, BooleanArray, BooleanBuilder; same, same);
column!(i64: i64, Int64Array, Int64Builder; same, same);
column!(u32: u32, UInt32Array, UInt32Builder; same, same);
column!(u64: u64, UInt64Array, UInt64Builder; same, same);
column!(f64: f64, Float64Array, Float64Builder; same, same);
column!(SpanId: SpanId, UInt64Array, UInt64Builder; |id: SpanId| id.0, SpanId);
column!(TraceId: TraceId, BinaryArray, BinaryBuilder, 16;
    TraceId::to_bytes, |bytes| TraceId::from_bytes(bytes).unwrap_or_default());
named_columns!(Kind::Other, Source::Otlp, Status::Unset, Purpose::Conversation);
named_columns!(Role::Bookkeeping, ServiceTier::Priority);

impl<C: Column> Column for Option<C> {
    type Value<'a> = Option<C::Value<'a>>;
    type Builder = C::Builder;
    type Array = C::Array;

    fn builder(rows: usize) -> Self::Builder {
        C::builder(rows)
    }

    #[inline]
    fn write(builder: &mut Self::Builder, row: usize, value: Self::Value<'_>) {
        if let Some(value) = value {
            C::fill_up(builder, row);
            C::write(builder, row, value);
        }
    }

    fn fill_up(builder: &mut Self::Builder, rows: usize) {
        C::fill_up(builder, rows);
    }

    #[inline]
    fn read(array: &Self::Array, row: usize) -> Self::Value<'_> {
        array.is_valid(row).then(|| C::read(array, row))
    }
}

fn same<T>(value: T) -> T {
    value
}
