//! Reads an OTLP export request in place, without copying its strings.
//!
//! Every nested message is checked, so damage is an error and never a missing field.

mod catalog;
mod fields;

pub use self::catalog::Catalog;
use self::fields::Fields;

/// How deep arrays and maps may nest in an attribute. Stored records are read through here too,
/// so this limit and the next may rise and never fall.
pub const MAX_DEPTH: usize = 32;
/// How many attributes, elements, events and links one span may hold in all.
pub const MAX_VALUES: usize = 500_000;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum WireError {
    #[error("not an OTLP protobuf request: {0}")]
    Malformed(&'static str),
    #[error("an attribute nests more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a span holds more than {MAX_VALUES} values")]
    TooManyValues,
    #[error("a string is not UTF-8")]
    NotUtf8,
}

impl WireError {
    /// Whether the rest of the request can still be read: the fault is in a value, not in framing.
    pub fn spoils_only_its_span(&self) -> bool {
        !matches!(self, Self::Malformed(_))
    }
}

type Result<T> = std::result::Result<T, WireError>;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Empty,
    Text(&'a str),
    Bool(bool),
    Int(i64),
    Double(f64),
    Bytes(&'a [u8]),
    Array(Vec<Value<'a>>),
    Map(Vec<Attribute<'a>>),
}

pub type Attribute<'a> = (&'a str, Value<'a>);

#[derive(Debug, Default)]
pub struct Resource<'a> {
    pub attributes: Vec<Attribute<'a>>,
    /// How many attributes and elements it holds, at any depth.
    pub values: usize,
    scopes: Fields<'a>,
}

#[derive(Debug, Default)]
pub struct Scope<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub schema_url: &'a str,
    pub attributes: Vec<Attribute<'a>>,
    pub values: usize,
    spans: Fields<'a>,
}

#[derive(Debug, Default)]
pub struct Span<'a> {
    pub trace_id: &'a [u8],
    pub span_id: &'a [u8],
    pub parent_span_id: &'a [u8],
    pub trace_state: &'a str,
    pub flags: u64,
    pub name: &'a str,
    pub kind: u64,
    pub start_time: u64,
    pub end_time: u64,
    pub attributes: Vec<Attribute<'a>>,
    /// For each attribute, its number in the request's [`Catalog`], if it is short enough for one.
    pub catalog_numbers: Vec<Option<u32>>,
    pub events: Vec<Event<'a>>,
    pub links: Vec<Link<'a>>,
    pub dropped_attributes: u64,
    pub dropped_events: u64,
    pub dropped_links: u64,
    pub status_code: u64,
    pub status_message: &'a str,
    pub values: usize,
}

#[derive(Debug, Default)]
pub struct Event<'a> {
    pub time: u64,
    pub name: &'a str,
    pub attributes: Vec<Attribute<'a>>,
}

#[derive(Debug, Default)]
pub struct Link<'a> {
    pub trace_id: &'a [u8],
    pub span_id: &'a [u8],
    pub trace_state: &'a str,
    pub attributes: Vec<Attribute<'a>>,
}

pub fn resources(request: &[u8]) -> impl Iterator<Item = Result<Resource<'_>>> {
    Fields(request).messages(1).map(|fields| Reader::default().resource(fields?))
}

/// A copy of a request without the spans that a bad value spoils, and how many those were. A bad
/// value in a resource or a scope spoils all the spans under it.
pub fn without_spoiled_spans(request: &[u8]) -> Result<(Vec<u8>, usize)> {
    fn is_sound<T>(read: Result<T>) -> Result<bool> {
        match read {
            Err(cause) if cause.spoils_only_its_span() => Ok(false),
            other => other.map(|_| true),
        }
    }

    let (mut spoiled, mut spans) = (0, SpanReader::for_request(request));
    let copy = Fields(request).replacing(1, |resource| {
        let is_resource_sound = is_sound(Reader::default().resource(resource))?;
        let copy = resource.replacing(2, |scope| {
            let is_scope_sound = is_resource_sound && is_sound(Reader::default().scope(scope))?;
            let copy = scope.replacing(2, |span| {
                let is_span_sound = is_scope_sound && is_sound(spans.read(EncodedSpan(span)))?;
                spoiled += usize::from(!is_span_sound);
                Ok(is_span_sound.then(|| span.0.to_vec()))
            })?;
            Ok(is_scope_sound.then_some(copy))
        })?;
        Ok(is_resource_sound.then_some(copy))
    })?;
    Ok((copy, spoiled))
}

impl<'a> Resource<'a> {
    pub fn scopes(&self) -> impl Iterator<Item = Result<Scope<'a>>> {
        self.scopes.messages(2).map(|fields| Reader::default().scope(fields?))
    }
}

impl<'a> Scope<'a> {
    pub fn spans(&self) -> impl Iterator<Item = Result<EncodedSpan<'a>>> {
        self.spans.messages(2).map(|fields| fields.map(EncodedSpan))
    }
}

/// A span that is still to be read, by its request's [`SpanReader`].
pub struct EncodedSpan<'a>(Fields<'a>);

/// Reads the spans of one request, each into the memory of the last.
pub struct SpanReader<'a> {
    pub catalog: Catalog<'a>,
    span: Span<'a>,
}

impl<'a> SpanReader<'a> {
    pub fn for_request(request: &'a [u8]) -> Self {
        Self { catalog: Catalog::for_request(request), span: Span::default() }
    }

    pub fn read(&mut self, encoded: EncodedSpan<'a>) -> Result<&Span<'a>> {
        let Span { mut attributes, mut catalog_numbers, .. } = std::mem::take(&mut self.span);
        attributes.clear();
        catalog_numbers.clear();
        (self.span.attributes, self.span.catalog_numbers) = (attributes, catalog_numbers);
        Reader::default().span(encoded.0, &mut self.catalog, &mut self.span)?;
        Ok(&self.span)
    }
}

/// Reads one resource, scope or span, and counts its values against the limit.
#[derive(Default)]
struct Reader {
    values: usize,
}

impl Reader {
    fn count(&mut self) -> Result<()> {
        self.values += 1;
        if self.values > MAX_VALUES { Err(WireError::TooManyValues) } else { Ok(()) }
    }

    fn resource<'a>(&mut self, fields: Fields<'a>) -> Result<Resource<'a>> {
        let mut attributes = Vec::new();
        for inner in fields.messages(1) {
            for pair in inner?.messages(1) {
                attributes.push(self.attribute(pair?, 0)?);
            }
        }
        Ok(Resource { attributes, values: self.values, scopes: fields })
    }

    fn scope<'a>(&mut self, mut fields: Fields<'a>) -> Result<Scope<'a>> {
        let mut scope = Scope { spans: fields, ..Scope::default() };
        while let Some((number, field)) = fields.next()? {
            match number {
                1 => {
                    let mut inner = field.message()?;
                    while let Some((number, field)) = inner.next()? {
                        match number {
                            1 => scope.name = field.text()?,
                            2 => scope.version = field.text()?,
                            3 => scope.attributes.push(self.attribute(field.message()?, 0)?),
                            _ => {}
                        }
                    }
                }
                3 => scope.schema_url = field.text()?,
                _ => {}
            }
        }
        Ok(Scope { values: self.values, ..scope })
    }

    fn span<'a>(
        &mut self,
        mut fields: Fields<'a>,
        catalog: &mut Catalog<'a>,
        span: &mut Span<'a>,
    ) -> Result<()> {
        while let Some((number, field)) = fields.next()? {
            match number {
                1 => span.trace_id = field.bytes()?,
                2 => span.span_id = field.bytes()?,
                3 => span.trace_state = field.text()?,
                4 => span.parent_span_id = field.bytes()?,
                5 => span.name = field.text()?,
                6 => span.kind = field.number()?,
                7 => span.start_time = field.number()?,
                8 => span.end_time = field.number()?,
                9 => self.span_attribute(field.bytes()?, catalog, span)?,
                10 => span.dropped_attributes = field.number()?,
                11 => span.events.push(self.event(field.message()?)?),
                12 => span.dropped_events = field.number()?,
                13 => span.links.push(self.link(field.message()?)?),
                14 => span.dropped_links = field.number()?,
                15 => {
                    let mut status = field.message()?;
                    while let Some((number, field)) = status.next()? {
                        match number {
                            2 => span.status_message = field.text()?,
                            3 => span.status_code = field.number()?,
                            _ => {}
                        }
                    }
                }
                16 => span.flags = field.number()?,
                _ => {}
            }
        }
        span.values = self.values;
        Ok(())
    }

    /// Adds an attribute to a span, and reads it only if no earlier span had it.
    #[inline(always)]
    fn span_attribute<'a>(
        &mut self,
        encoded: &'a [u8],
        catalog: &mut Catalog<'a>,
        span: &mut Span<'a>,
    ) -> Result<()> {
        if let Some((number, attribute)) = catalog.find(encoded) {
            span.attributes.push(attribute.clone());
            span.catalog_numbers.push(Some(number));
            return self.count();
        }
        let attribute = self.attribute(Fields(encoded), 0)?;
        span.catalog_numbers.push(catalog.add(encoded, &attribute));
        span.attributes.push(attribute);
        Ok(())
    }

    fn event<'a>(&mut self, mut fields: Fields<'a>) -> Result<Event<'a>> {
        self.count()?;
        let mut event = Event::default();
        while let Some((number, field)) = fields.next()? {
            match number {
                1 => event.time = field.number()?,
                2 => event.name = field.text()?,
                3 => event.attributes.push(self.attribute(field.message()?, 0)?),
                _ => {}
            }
        }
        Ok(event)
    }

    fn link<'a>(&mut self, mut fields: Fields<'a>) -> Result<Link<'a>> {
        self.count()?;
        let mut link = Link::default();
        while let Some((number, field)) = fields.next()? {
            match number {
                1 => link.trace_id = field.bytes()?,
                2 => link.span_id = field.bytes()?,
                3 => link.trace_state = field.text()?,
                4 => link.attributes.push(self.attribute(field.message()?, 0)?),
                _ => {}
            }
        }
        Ok(link)
    }

    #[inline(always)]
    fn attribute<'a>(&mut self, mut fields: Fields<'a>, depth: usize) -> Result<Attribute<'a>> {
        self.count()?;
        let mut attribute = Attribute::default();
        while let Some((number, field)) = fields.next()? {
            match number {
                1 => attribute.0 = field.text()?,
                2 => attribute.1 = self.value(field.message()?, depth)?,
                _ => {}
            }
        }
        Ok(attribute)
    }

    #[inline(always)]
    fn value<'a>(&mut self, mut fields: Fields<'a>, depth: usize) -> Result<Value<'a>> {
        let mut value = Value::Empty;
        while let Some((number, field)) = fields.next()? {
            value = match number {
                1 => Value::Text(field.text()?),
                2 => Value::Bool(field.number()? != 0),
                3 => Value::Int(field.number()?.cast_signed()),
                4 => Value::Double(f64::from_bits(field.number()?)),
                5 | 6 if depth == MAX_DEPTH => return Err(WireError::TooDeep),
                5 => self.array(field.message()?, depth + 1)?,
                6 => self.map(field.message()?, depth + 1)?,
                7 => Value::Bytes(field.bytes()?),
                _ => continue,
            };
        }
        Ok(value)
    }

    #[inline(never)]
    fn array<'a>(&mut self, fields: Fields<'a>, depth: usize) -> Result<Value<'a>> {
        let items = fields.messages(1).map(|item| self.count().and(self.value(item?, depth)));
        items.collect::<Result<_>>().map(Value::Array)
    }

    #[inline(never)]
    fn map<'a>(&mut self, fields: Fields<'a>, depth: usize) -> Result<Value<'a>> {
        let pairs = fields.messages(1).map(|pair| self.attribute(pair?, depth));
        pairs.collect::<Result<_>>().map(Value::Map)
    }
}
