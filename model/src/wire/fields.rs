//! Protobuf's encoding, apart from what any field means.

use super::{Result, WireError};

const CUT_SHORT: WireError = WireError::Malformed("it ends in the middle of a field");

/// The fields of one protobuf message that are still to be read.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fields<'a>(pub &'a [u8]);

#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(u64, Field<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let field = match tag & 7 {
            _ if tag < 8 => return Err(WireError::Malformed("a field has number 0")),
            0 => Field::Number(self.varint()?),
            1 => Field::Number(u64::from_le_bytes(self.fixed()?)),
            2 => {
                let length = usize::try_from(self.varint()?).map_err(|_| CUT_SHORT)?;
                Field::Bytes(self.0.split_off(..length).ok_or(CUT_SHORT)?)
            }
            5 => Field::Number(u32::from_le_bytes(self.fixed()?).into()),
            _ => return Err(WireError::Malformed("a field has an unknown wire type")),
        };
        Ok(Some((tag >> 3, field)))
    }

    /// The messages in the repeated field `wanted`. An error is the last item.
    pub fn messages(mut self, wanted: u64) -> impl Iterator<Item = Result<Self>> {
        std::iter::from_fn(move || {
            loop {
                match self.next().transpose()? {
                    Ok((number, field)) if number == wanted => return Some(field.message()),
                    Ok(_) => {}
                    Err(error) => {
                        self.0 = &[];
                        return Some(Err(error));
                    }
                }
            }
        })
    }

    /// A copy in which each message of the repeated field `wanted` is replaced, or left out.
    pub fn replacing(
        mut self,
        wanted: u8,
        mut replace: impl FnMut(Self) -> Result<Option<Vec<u8>>>,
    ) -> Result<Vec<u8>> {
        let mut copy = Vec::with_capacity(self.0.len());
        loop {
            let rest = self.0;
            let Some((number, field)) = self.next()? else { return Ok(copy) };
            if number != u64::from(wanted) {
                copy.extend(&rest[..rest.len() - self.0.len()]);
            } else if let Some(message) = replace(field.message()?)? {
                copy.push(wanted << 3 | 2);
                let mut length = message.len();
                while length >= 0x80 {
                    copy.push(length as u8 | 0x80);
                    length >>= 7;
                }
                copy.push(length as u8);
                copy.extend(message);
            }
        }
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(CUT_SHORT)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(WireError::Malformed("a number is too long"))
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

impl<'a> Field<'a> {
    const MISTYPED: WireError = WireError::Malformed("a field has the wrong type");

    pub fn number(self) -> Result<u64> {
        if let Self::Number(number) = self { Ok(number) } else { Err(Self::MISTYPED) }
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Self::MISTYPED) }
    }

    pub fn message(self) -> Result<Fields<'a>> {
        self.bytes().map(Fields)
    }

    #[inline]
    pub fn text(self) -> Result<&'a str> {
        simdutf8::basic::from_utf8(self.bytes()?).map_err(|_| WireError::NotUtf8)
    }
}
