//! A column of scalars: how Parquet stores its type, and how text becomes one of its values.

use flumen_component::choice;
use jiff::SignedDuration;
use jiff::tz::TimeZone;
use parquet::basic::{LogicalType, TimeUnit, Type as Physical};
use parquet::schema::types::{PrimitiveTypeBuilder, Type};

use super::Fault;
use super::numbers::{self, Digits, OUT_OF_RANGE};
use super::schema::Scalar;
use super::times::TimeFormat;

const DAY_SECONDS: i64 = 86_400;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

choice! {
    /// How a timestamp is stored.
    pub(crate) enum TimestampType { Micros = "micros", Nanos = "nanos", Int96 = "int96" }
}

pub(super) struct Leaf {
    pub scalar: Scalar,
    pub time_format: TimeFormat,
    pub timestamp_type: TimestampType,
    pub zone: TimeZone,
}

/// Room for any value of a fixed size.
pub(super) type Scratch = [u8; 16];

impl Leaf {
    pub(super) fn describe<'a>(&self, name: &'a str) -> PrimitiveTypeBuilder<'a> {
        let of = |physical, logical| Type::primitive_type_builder(name, physical).with_logical_type(logical);
        let instant = |unit| of(Physical::INT64, Some(LogicalType::timestamp(true, unit)));
        match (self.scalar, self.timestamp_type) {
            (Scalar::Boolean, _) => of(Physical::BOOLEAN, None),
            (Scalar::Integer { bits: 64 }, _) => of(Physical::INT64, None),
            (Scalar::Integer { bits: 32 }, _) => of(Physical::INT32, None),
            (Scalar::Integer { bits }, _) => {
                of(Physical::INT32, Some(LogicalType::integer(bits as i8, true)))
            }
            (Scalar::Float, _) => of(Physical::FLOAT, None),
            (Scalar::Double, _) => of(Physical::DOUBLE, None),
            // Of the four ways to store a decimal, this is the one that Hive and Impala write themselves.
            (Scalar::Decimal { precision, scale }, _) => {
                of(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale.into(), precision.into())))
                    .with_length(decimal_bytes(precision) as i32)
                    .with_precision(precision.into())
                    .with_scale(scale.into())
            }
            (Scalar::Text { .. }, _) => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
            (Scalar::Binary, _) => of(Physical::BYTE_ARRAY, None),
            (Scalar::Date, _) => of(Physical::INT32, Some(LogicalType::Date)),
            (Scalar::Timestamp, TimestampType::Micros) => instant(TimeUnit::MICROS),
            (Scalar::Timestamp, TimestampType::Nanos) => instant(TimeUnit::NANOS),
            (Scalar::Timestamp, TimestampType::Int96) => of(Physical::INT96, None),
        }
    }

    /// The value that `text` spells, in Parquet's plain encoding. `None` for null.
    pub(super) fn read<'a>(
        &self,
        text: &'a [u8],
        now_ms: i64,
        scratch: &'a mut Scratch,
    ) -> Result<Option<&'a [u8]>, Fault> {
        let word = text.trim_ascii();
        Ok(Some(match self.scalar {
            Scalar::Binary => text,
            Scalar::Text { max_chars } => {
                let chars = str::from_utf8(text)
                    .map_err(|_| "is not UTF-8; a binary column takes any bytes")?
                    .chars();
                if max_chars.is_some_and(|most| chars.count() > most) {
                    return Err("is longer than its type allows");
                }
                text
            }
            _ if is_null(word) => return Ok(None),
            Scalar::Boolean => {
                let is_any =
                    |words: [&str; 4]| words.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
                match () {
                    () if is_any(["true", "t", "yes", "1"]) => &[1],
                    () if is_any(["false", "f", "no", "0"]) => &[0],
                    () => return Err("is neither true nor false"),
                }
            }
            Scalar::Integer { bits } => {
                let number = Digits::parse(word)?.scaled(0)?;
                if !matches!(number >> (bits - 1), 0 | -1) {
                    return Err(OUT_OF_RANGE);
                }
                *scratch = number.to_le_bytes();
                &scratch[..if bits == 64 { 8 } else { 4 }]
            }
            Scalar::Float => keep(numbers::float::<f32>(word, f32::DIGITS)?.to_le_bytes(), scratch),
            Scalar::Double => keep(numbers::float::<f64>(word, f64::DIGITS)?.to_le_bytes(), scratch),
            Scalar::Decimal { precision, scale } => {
                let units = Digits::parse(word)?.scaled(scale)?;
                if units.abs() >= 10_i128.pow(precision.into()) {
                    return Err(OUT_OF_RANGE);
                }
                *scratch = units.to_be_bytes();
                &scratch[size_of::<Scratch>() - decimal_bytes(precision)..]
            }
            Scalar::Date => match days_and_nanos(self.time_format.read(word, &TimeZone::UTC, now_ms)?) {
                (days, 0) => keep((days as i32).to_le_bytes(), scratch),
                _ => return Err("has a time of day, which a date cannot keep"),
            },
            Scalar::Timestamp => self.store(self.time_format.read(word, &self.zone, now_ms)?, scratch)?,
        }))
    }

    fn store<'a>(&self, time: SignedDuration, scratch: &'a mut Scratch) -> Result<&'a [u8], Fault> {
        let count = match self.timestamp_type {
            TimestampType::Micros if time.subsec_nanos() % 1000 != 0 => {
                return Err("has nanoseconds, which need another parquet.timestampType");
            }
            TimestampType::Micros => time.as_micros(),
            TimestampType::Nanos => time.as_nanos(),
            TimestampType::Int96 => {
                let (days, nanos) = days_and_nanos(time);
                *scratch = (i128::from(days + JULIAN_DAY_OF_1970) << 64 | i128::from(nanos)).to_le_bytes();
                return Ok(&scratch[..12]);
            }
        };
        Ok(keep(i64::try_from(count).map_err(|_| OUT_OF_RANGE)?.to_le_bytes(), scratch))
    }
}

/// Whether trimmed text stands for null, in a column that is not text.
pub(super) fn is_null(word: &[u8]) -> bool {
    word.is_empty() || word.eq_ignore_ascii_case(b"null")
}

fn keep<const N: usize>(bytes: [u8; N], scratch: &mut Scratch) -> &[u8] {
    scratch[..N].copy_from_slice(&bytes);
    &scratch[..N]
}

fn days_and_nanos(time: SignedDuration) -> (i64, i64) {
    let day_nanos = i128::from(DAY_SECONDS) * 1_000_000_000;
    (time.as_nanos().div_euclid(day_nanos) as i64, time.as_nanos().rem_euclid(day_nanos) as i64)
}

/// The fewest that hold so many digits and a sign.
fn decimal_bytes(precision: u8) -> usize {
    (10_u128.pow(precision.into()).ilog2() as usize + 2).div_ceil(8)
}
