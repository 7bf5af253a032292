//! `RateLimitRequest` and `RateLimitResponse` straight from and to bytes, by the numbers in proto/ratelimit.proto.
//!
//! Generated code would copy or count a reference for every key and value, and allocate for every
//! header. Here a request borrows from its frame. Tests hold both directions equal to prost's.

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use envoy_types::pb::google::protobuf::Struct;
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

use crate::clock::SECOND;
use crate::engine::{Decision, Descriptor, MAX_DESCRIPTORS, Status};
use crate::limit::Period;
use crate::policy::UNITS;

/// Enough for the facts that Envoy sends, without growing.
const USUAL_ENTRIES: usize = 12;

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

/// Hands over each field's number and value. Gives nothing if the message is malformed.
fn read_fields<'a>(mut message: &'a [u8], mut take: impl FnMut(u64, Value<'a>) -> Option<()>) -> Option<()> {
    while !message.is_empty() {
        let key = decode_varint(&mut message).ok()?;
        let value = match key & 7 {
            0 => Value::Number(decode_varint(&mut message).ok()?),
            2 => {
                let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
                Value::Bytes(message.split_off(..length)?)
            }
            1 => message.split_off(..8).map(|_| Value::Other)?,
            5 => message.split_off(..4).map(|_| Value::Other)?,
            _ => return None,
        };
        take(key >> 3, value)?;
    }
    Some(())
}

/// The domain and the descriptors.
pub fn read_request(message: &[u8]) -> Option<(&[u8], Vec<Descriptor<'_>>)> {
    // The request's hits follow its descriptors, which fall back on them.
    let (mut domain, mut hits) = (&b""[..], 0);
    read_fields(message, |field, value| {
        match (field, value) {
            (1, Value::Bytes(bytes)) => domain = bytes,
            (3, Value::Number(number)) => hits = number as u32,
            _ => {}
        }
        Some(())
    })?;
    let mut descriptors = Vec::new();
    read_fields(message, |field, value| {
        // One too many is enough for the call to be refused.
        if let (2, Value::Bytes(bytes), ..=MAX_DESCRIPTORS) = (field, value, descriptors.len()) {
            descriptors.push(read_descriptor(bytes, hits.max(1).into())?);
        }
        Some(())
    })?;
    Some((domain, descriptors))
}

fn read_descriptor(message: &[u8], hits: u64) -> Option<Descriptor<'_>> {
    let entries = Vec::with_capacity(USUAL_ENTRIES.min(message.len() / 2));
    let mut descriptor = Descriptor { entries, hits, ..Descriptor::default() };
    read_fields(message, |field, value| {
        match (field, value) {
            (1, Value::Bytes(entry)) => descriptor.entries.push(read_entry(entry)?),
            (2, Value::Bytes(limit)) => {
                let [count, unit] = read_numbers(limit)?;
                descriptor.limit = period_of(unit).map(|period| (count as u32, period));
            }
            (3, Value::Bytes(wrapped)) => [descriptor.hits, _] = read_numbers(wrapped)?,
            (4, Value::Number(flag)) => descriptor.is_refund = flag != 0,
            _ => {}
        }
        Some(())
    })?;
    Some(descriptor)
}

fn read_entry(message: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts: [&[u8]; 2] = [b"", b""];
    read_fields(message, |field, value| {
        if let (1 | 2, Value::Bytes(bytes)) = (field, value) {
            parts[field as usize - 1] = bytes;
        }
        Some(())
    })?;
    Some(parts.into())
}

/// Fields 1 and 2.
fn read_numbers(message: &[u8]) -> Option<[u64; 2]> {
    let mut numbers = [0; 2];
    read_fields(message, |field, value| {
        if let (1 | 2, Value::Number(number)) = (field, value) {
            numbers[field as usize - 1] = number;
        }
        Some(())
    })?;
    Some(numbers)
}

/// In the order of [`UNITS`].
const WIRE_UNITS: [Unit; 7] = [Unit::Second, Unit::Minute, Unit::Hour, Unit::Day, Unit::Week, Unit::Month, Unit::Year];

fn period_of(unit: u64) -> Option<Period> {
    WIRE_UNITS.iter().position(|known| *known as u64 == unit).map(|index| UNITS[index].1)
}

/// The protocol has no unit for five minutes. The time until the reset is true all the same.
fn unit_of(period: Period) -> Unit {
    UNITS.iter().position(|(_, unit)| unit.length() == period.length()).map_or(Unit::Unknown, |index| WIRE_UNITS[index])
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn varint(&mut self, number: u64) {
        match u8::try_from(number) {
            Ok(small @ ..0x80) => self.0.push(small),
            _ => encode_varint(number, self.0),
        }
    }

    fn number(&mut self, field: u8, number: u64) {
        if number != 0 {
            self.0.push(field << 3);
            self.varint(number);
        }
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.0.push(field << 3 | 2);
            self.varint(bytes.len() as u64);
            self.0.extend_from_slice(bytes);
        }
    }

    /// Leaves one byte for the length, which is nearly always enough.
    fn message(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        self.0.extend_from_slice(&[field << 3 | 2, 0]);
        let start = self.0.len();
        write(self);
        let length = (self.0.len() - start) as u64;
        if encoded_len_varint(length) == 1 {
            self.0[start - 1] = length as u8;
        } else {
            let content = self.0.split_off(start);
            self.0.pop();
            self.varint(length);
            self.0.extend_from_slice(&content);
        }
    }

    fn code(&mut self, is_over: bool) {
        self.number(1, if is_over { Code::OverLimit } else { Code::Ok } as u64);
    }

    fn status(&mut self, status: &Status) {
        self.code(status.is_over);
        let Some(standing) = &status.standing else {
            return self.number(3, if status.is_unlimited { u32::MAX.into() } else { 0 });
        };
        self.message(2, |limit| {
            limit.number(1, standing.quota.limit.into());
            limit.number(2, unit_of(standing.quota.period) as u64);
            limit.bytes(3, standing.name.as_bytes());
        });
        self.number(3, standing.remaining.min(u32::MAX.into()));
        self.message(4, |reset| reset.number(1, standing.reset.div_ceil(SECOND)));
    }
}

pub fn write_reply(decision: &Decision, metadata: Option<&Struct>, out: &mut Vec<u8>) {
    let mut reply = Writer(out);
    reply.code(decision.is_refused);
    decision.statuses.iter().for_each(|status| reply.message(2, |writer| writer.status(status)));
    for (name, value) in &decision.headers {
        reply.message(3, |header| {
            header.bytes(1, name.as_bytes());
            header.bytes(2, value.as_bytes());
        });
    }
    reply.bytes(5, decision.body.as_bytes());
    metadata.iter().for_each(|metadata| prost::encoding::message::encode(6, *metadata, out));
}

#[cfg(test)]
mod tests {
    use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
    use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::RateLimit;
    use prost::Message;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::engine::Standing;
    use crate::grpc::wire::ratelimit::{self as wire, RateLimitRequest, descriptor::Entry};
    use crate::limit::{Algorithm, Quota};

    fn random_request(random: &mut StdRng) -> RateLimitRequest {
        let text = |random: &mut StdRng| (0..random.random_range(0..200)).map(|_| random.random::<u8>()).collect();
        let descriptor = |random: &mut StdRng| wire::Descriptor {
            entries: (0..random.random_range(0..4)).map(|_| Entry { key: text(random), value: text(random) }).collect(),
            limit: random.random_bool(0.5).then(|| RateLimit {
                requests_per_unit: random.random(),
                unit: random.random_range(0..9),
                name: String::new(),
            }),
            hits_addend: [None, Some(0), Some(random.random())][random.random_range(0..3)],
            is_negative_hits: random.random(),
        };
        let descriptors = (0..random.random_range(0..4)).map(|_| descriptor(random)).collect();
        RateLimitRequest { domain: text(random), descriptors, hits_addend: random.random_range(0..3) }
    }

    #[test]
    fn a_request_reads_as_prost_wrote_it_and_a_cut_one_as_prost_reads_it() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..300 {
            let request = random_request(&mut random);
            // With unknown fields of each kind.
            let bytes = [&request.encode_to_vec()[..], b"\x48\x01\x52\x01a\x5d1234\x6112345678"].concat();
            let (domain, descriptors) = read_request(&bytes).unwrap();
            assert_eq!((domain, descriptors.len()), (&request.domain[..], request.descriptors.len()));
            for (read, sent) in descriptors.iter().zip(&request.descriptors) {
                assert!(read.entries.iter().copied().eq(sent.entries.iter().map(|e| (&e.key[..], &e.value[..]))));
                assert_eq!(read.hits, sent.hits_addend.unwrap_or(request.hits_addend.max(1).into()));
                assert_eq!(read.is_refund, sent.is_negative_hits);
                let limit = sent.limit.as_ref().filter(|limit| limit.unit() != Unit::Unknown);
                let limit = limit.map(|limit| (limit.requests_per_unit, limit.unit()));
                assert_eq!(read.limit.map(|(count, period)| (count, unit_of(period))), limit);
            }
            let cut = &bytes[..random.random_range(0..bytes.len())];
            assert_eq!(read_request(cut).is_some(), RateLimitRequest::decode(cut).is_ok());
        }
    }

    #[test]
    fn units_keep_their_names() {
        assert_eq!(WIRE_UNITS.map(|unit| unit.as_str_name()), UNITS.map(|(name, _)| name));
    }

    #[test]
    fn a_reply_is_the_bytes_that_prost_would_write() {
        for length in [0, 1, 100, 127, 128, 20_000] {
            let text = "x".repeat(length);
            let quota = Quota { limit: u32::MAX, period: Period::Month, algorithm: Algorithm::FixedWindow };
            let standing = Standing { name: text.clone(), quota, remaining: length as u64, reset: 1_001 };
            let statuses = [Status { standing: Some(standing), ..Status::default() }].into();
            let headers = vec![("name".into(), text.clone())];
            let mut bytes = Vec::new();
            write_reply(&Decision { statuses, headers, body: text.clone(), ..Decision::default() }, None, &mut bytes);
            let reply = RateLimitResponse::decode(&bytes[..]).unwrap();
            assert_eq!(reply.encode_to_vec(), bytes);
            let limit = RateLimit { name: text.clone(), requests_per_unit: u32::MAX, unit: Unit::Month.into() };
            assert_eq!(reply.statuses[0].current_limit, Some(limit));
            assert_eq!((&reply.response_headers_to_add[0].value, &reply.raw_body[..]), (&text, text.as_bytes()));
        }
    }
}
